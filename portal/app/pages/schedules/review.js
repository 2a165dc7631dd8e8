// What a schedule would delete now, and the most that each of its runs may.
import { hasEnded } from "../../core/follow.js";
import { useForm } from "../../core/form.js";
import { html } from "../../core/html.js";
import { button } from "../../ui/buttons.js";
import { closeDialog, dialogButtons, openDialog } from "../../ui/dialog.js";
import { checkbox, formError, formOf, input, submitButton } from "../../ui/fields.js";
import { stats } from "../../ui/layout.js";
import { notice } from "../../ui/status.js";
import { explained, warningsOf } from "../../ui/wording.js";
import { h } from "../../vendor/preact.js";
import { finished, mostDeletions, scanOf, useMeasurement } from "../transfers/measure.js";
import { isBounded } from "../transfers/options.js";
import { cautions, comparing, copyStat, deletedNames, deletionStat, fromAndTo } from "../transfers/rehearsal.js";

/** @typedef {import("../../core/form.js").Form} Form */
/**
 * @typedef {object} Props
 * @property {Parameters<typeof scanOf>[0]} copy
 * @property {Api.Schedule} [checked] The broker's dry run of the schedule itself.
 * @property {(options: Api.Schema<"CopyOptions">) => Promise<unknown>} save
 */

export const LIMIT = "options.max_delete";

/** @type {(form: Form, copy: {destinations?: unknown[]}) => View} */
export const limitField = (form, { destinations = [] }) =>
  input(form, LIMIT, "Most deletions in a run", {
    inputmode: "numeric",
    hint: `Runs do not ask again. One that would delete more deletes nothing, and does not succeed.${destinations.length > 1 ? " Each destination counts by itself." : ""}`,
  });

/** @param {Form} form */
export const uncheckedField = (form) =>
  checkbox(form, "unchecked", "Skip the checks", "For a source or an agent that is yet to come.");

/** @param {Props & {scan?: Api.Transfer}} props */
function Limit({ copy, save, scan }) {
  const { options } = copy;
  const form = useForm({ [LIMIT]: String(options?.max_delete ?? mostDeletions(scan)) });
  return formOf(
    form,
    () => save({ ...options, max_delete: isBounded(options) ? form.need("number", LIMIT) : undefined }),
    scan && [
      cautions(scan),
      stats(deletionStat(scan, "To delete now"), copyStat(scan, "To copy now")),
      deletedNames(scan),
    ],
    isBounded(options) && limitField(form, copy),
    formError(form),
    dialogButtons(
      button("Go back", closeDialog),
      submitButton(form, options?.delete ? "Schedule the mirror" : "Schedule it", "primary danger"),
    ),
  );
}

/** @param {Props} props */
function Review(props) {
  const { copy, checked = {} } = props;
  const measurement = useMeasurement(() => scanOf(copy));
  const { scan, error } = measurement ?? {};
  // The source may not exist yet, which is no reason to refuse a schedule.
  return [
    html`<p>${fromAndTo(copy)}</p>`,
    warningsOf(checked),
    error && notice("warn", html`<p>What it would delete now is not known. ${explained(error.message)}</p>`),
    error || (scan && hasEnded(scan))
      ? h(Limit, { ...props, scan: finished(measurement) })
      : [comparing(scan), dialogButtons(button("Go back", closeDialog))],
  ];
}

/** @param {Props} props */
export const reviewDeletions = (props) =>
  openDialog(
    props.copy.options?.delete ? "Schedule this mirror?" : "Schedule this copy, which deletes?",
    h(Review, props),
  );
