// What a dry run has found, wherever one is shown.
import { hasEnded } from "../../core/follow.js";
import { count, destinationsOf, endpointOf, inert, plural, sentence, size } from "../../core/format.js";
import { html } from "../../core/html.js";
import { useResource } from "../../core/resource.js";
import { nameList, present } from "../../ui/layout.js";
import { notice } from "../../ui/status.js";
import { explained, warningsOf } from "../../ui/wording.js";
import { h } from "../../vendor/preact.js";
import { failedFiles, hasSeveral } from "./files.js";
import { firstResults } from "./report.js";

const MOST_NAMES = 20;

/** @param {Api.Schema<"Location">} location */
export const placeOf = ({ endpoint, path }) => html`<strong><bdi>${endpoint}:${inert(path)}</bdi></strong>`;

/** @param {Pick<Api.Schema<"NewTransfer">, "source" | "destination" | "destinations" | "via">} copy */
export function fromAndTo(copy) {
  const places = destinationsOf(copy).map((it, index) => [index > 0 && ", ", placeOf(it)]);
  const relays = copy.via?.length ? ` It may pass through ${copy.via.join(", ")}.` : "";
  return html`From ${placeOf(copy.source)} to ${places}.${relays}`;
}

/** @param {Api.Transfer} [scan] */
export const comparing = (scan) =>
  notice(
    "busy",
    `Comparing listings… ${plural(scan?.files.found ?? 0, "file")} so far. `,
    scan?.notice && sentence(scan.notice),
  );

/**
 * In one line.
 * @param {import("./measure.js").Measurement} measurement
 */
export function describe({ scan, error }) {
  if (error) return ["It could not be measured. ", explained(error.message)];
  if (!scan || !hasEnded(scan)) return `Comparing listings… ${plural(scan?.files.found ?? 0, "file")} so far.`;
  const parts = present([
    scan.files.failed && `${count(scan.files.failed)} would fail`,
    `${size(scan.size_bytes ?? 0)} in ${plural(scan.files_to_copy ?? 0, "file")} to copy`,
    scan.files.unchanged && `${count(scan.files.unchanged)} already there`,
    scan.files_to_delete && `${count(scan.files_to_delete)} to delete`,
  ]);
  return `${parts.join(", ")}${hasSeveral(scan) ? ", over all destinations" : ""}.`;
}

/**
 * What would fail, and what may not be as it was meant.
 * @type {(scan?: Api.Transfer) => View}
 */
export function cautions(scan) {
  if (!scan) return null;
  const first = scan.problems.find((problem) => !problem.skipped);
  const failed = hasSeveral(scan) ? scan.destinations?.filter(({ state }) => state === "failed") : [];
  return [
    failed?.map((it) =>
      notice(
        "bad",
        html`<strong>It would fail at ${endpointOf(it)}</strong>`,
        it.notice && html`<p>${explained(it.notice)}</p>`,
      ),
    ),
    failedFiles(scan) &&
      notice(
        "bad",
        html`<strong>${failedFiles(scan)}</strong>`,
        first && html`<p><bdi>${inert(first.path)}</bdi>: ${sentence(first.reason)}</p>`,
        scan.options?.delete && html`<p>Nothing is deleted in a run in which one does.</p>`,
      ),
    warningsOf(scan),
  ];
}

/** @type {(scan: Api.Transfer, label?: string) => {label: string, value: View, note: string, tone: 0 | "bad"}} */
export const deletionStat = ({ files_to_delete = 0, options }, label = "To delete") => ({
  label,
  value: count(files_to_delete),
  note: !options?.keep ? "Files and directories" : options.replace ? "Files, directories and versions" : "Old versions",
  tone: files_to_delete ? "bad" : 0,
});

/** @type {(scan: Api.Transfer, label?: string) => {label: string, value: View, note: string}} */
export const copyStat = ({ size_bytes, files_to_copy }, label = "To copy") => ({
  label,
  value: size(size_bytes ?? 0),
  note: plural(files_to_copy ?? 0, "file"),
});

/** @param {{scan: Api.Transfer, label: string}} props */
function Deletions({ scan: { id, files_to_delete = 0 }, label }) {
  const { data } = useResource(id, () => firstResults(id, "would_delete", Math.min(MOST_NAMES, files_to_delete)));
  const names = data?.items.map(({ path }) => inert(path)) ?? [];
  return nameList(label, names, files_to_delete);
}

/**
 * The first names of what it would delete.
 * @type {(scan?: import("./measure.js").Scan) => View}
 */
export function deletedNames(scan) {
  if (!scan?.files_to_delete) return null;
  if (!scan.parts) return h(Deletions, { scan, label: "What is deleted" });
  return scan.parts
    .filter((part) => part.files_to_delete)
    .map((part) => h(Deletions, { scan: part, label: `What is deleted at ${endpointOf(part.destination)}` }));
}
