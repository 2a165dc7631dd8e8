// What became of a transfer's files.
import { hasEnded } from "../../core/follow.js";
import { count, endpointOf, plural } from "../../core/format.js";
import { button } from "../../ui/buttons.js";
import { card, muted, stats } from "../../ui/layout.js";
import { badge } from "../../ui/status.js";
import { table } from "../../ui/table.js";
import { downloadReport, nameAndReason, showReport } from "./report.js";

const MOST_PROBLEMS = 10;

/**
 * Such as "6 of 8 files failed".
 * @param {Pick<Api.Transfer, "files"> & {dry_run?: boolean}} transfer
 */
export const failedFiles = ({ files: { failed, found }, dry_run }) =>
  failed > 0 && `${count(failed)} of ${plural(found, "file")} ${dry_run ? "would fail" : "failed"}`;

/** @param {Api.Transfer} transfer */
export const hasSeveral = ({ destinations = [] }) => destinations.length > 1;

/**
 * Such as "2 of 8 destinations did not succeed: oslo, rome".
 * @param {Api.Transfer} transfer
 */
export function shortfall({ destinations = [], state }) {
  const short = destinations.filter((it) => ["partial", "failed", "cancelled"].includes(it.state));
  if (short.length === 0 || destinations.length < 2 || state === "cancelled") return false;
  return `${short.length} of ${destinations.length} destinations did not succeed: ${short.map(endpointOf).join(", ")}`;
}

/** @param {Api.Transfer} transfer */
function reportButtons(transfer) {
  const { id, files, files_to_delete, source } = transfer;
  return (
    hasEnded(transfer) &&
    !hasSeveral(transfer) &&
    Boolean(files.found || files_to_delete) &&
    source.path != null && [
      files.failed > 0 && button("Failed files", () => showReport(transfer, "failed"), { kind: "small" }),
      button("Every file", () => showReport(transfer), { kind: "small" }),
      button("Download report", () => downloadReport(id), { icon: "download", kind: "small" }),
    ]
  );
}

/** @param {Api.Transfer} transfer */
export function filesCard(transfer) {
  const { files, files_deleted, dry_run, verify } = transfer;
  // Until there is a report, these are all that can be named.
  const problems = transfer.problems
    .toSorted((a, b) => Number(a.skipped) - Number(b.skipped))
    .slice(0, hasEnded(transfer) ? MOST_PROBLEMS : undefined);
  const unlisted = files.failed + files.skipped - problems.length;
  return card(
    {
      title: "Files",
      lead: hasSeveral(transfer) && "Summed over the destinations, each of which has its own report.",
      actions: reportButtons(transfer),
    },
    stats(
      { label: dry_run ? "Would fail" : "Failed", value: count(files.failed), tone: files.failed && "bad" },
      { label: "Found", value: count(files.found) },
      !dry_run && !verify && { label: "Copied", value: count(files.copied) },
      { label: verify ? "Identical" : "Unchanged", value: count(files.unchanged) },
      { label: "Skipped", value: count(files.skipped) },
      files_deleted && { label: "Deleted", value: count(files_deleted) },
    ),
    table(problems, [
      ["File", nameAndReason, "wide"],
      ["Result", (file) => badge(file.skipped ? "skipped" : "failed")],
    ]),
    problems.length > 0 && unlisted > 0 && muted(`And ${count(unlisted)} more.`),
  );
}
