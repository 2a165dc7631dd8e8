// Measures the copy that a form describes.
import { draft } from "../../core/form.js";
import { useState } from "../../vendor/hooks.js";
import { copyRequest } from "./copy-fields.js";
import { finished, scanOf, useMeasurement } from "./measure.js";

const TYPING_MS = 500;

/** @typedef {{copy: ReturnType<typeof copyRequest> | null, round: number}} Asked */

/** @param {Asked["copy"]} copy */
const placesIn = (copy) => JSON.stringify([copy?.source, copy?.destination, copy?.destinations]);

/**
 * A scan reads whole directories, so other paths are measured only on request, and never while they are typed. The
 * same paths are measured again when an option changes.
 * @param {import("../../core/form.js").Form} form
 * @param {boolean} wanted
 */
export function useFormMeasurement(form, wanted) {
  const copy = draft(() => copyRequest(form));
  const [asked, setAsked] = useState(/** @type {Asked} */ ({ copy: null, round: 0 }));
  // A request is for the values of the next drawing, which has the edit that came with it.
  const [request, setRequest] = useState(/** @type {"if new" | "again" | null} */ (null));
  if (request) {
    setAsked({ copy, round: asked.round + Number(request === "again") });
    setRequest(null);
  }
  const measurement = useMeasurement(
    wanted && copy && placesIn(copy) === placesIn(asked.copy) ? () => scanOf(copy) : null,
    [copy, asked.round],
    JSON.stringify(copy) === JSON.stringify(asked.copy) ? 0 : TYPING_MS,
  );
  const hasResult = measurement?.error || finished(measurement);
  return {
    measurement,
    measure: () => setRequest("if new"),
    measureAgain: () => setRequest(hasResult ? "again" : "if new"),
  };
}
