// What became of a transfer's files.
import { hasEnded } from "../../core/follow.js";
import { count, inert, sentence, size } from "../../core/format.js";
import { html } from "../../core/html.js";
import { useList } from "../../core/resource.js";
import { button } from "../../ui/buttons.js";
import { openDialog } from "../../ui/dialog.js";
import { card, muted, stats, twoLines } from "../../ui/layout.js";
import { empty } from "../../ui/states.js";
import { badge } from "../../ui/status.js";
import { pagedTable, table } from "../../ui/table.js";

/** @type {(file: {path: string, reason?: string | null}) => View} */
const nameAndReason = ({ path, reason }) => twoLines(html`<bdi>${inert(path)}</bdi>`, reason && sentence(reason));

/** @param {{id: string}} props */
function Report({ id }) {
  return pagedTable(
    useList("/v1/transfers/{id}/report", { id, limit: 200 }),
    [
      ["File", nameAndReason, "wide"],
      ["Result", (file) => badge(file.result)],
      ["Size", (file) => size(file.size_bytes), "number"],
    ],
    empty("file", "No files"),
  );
}

/** @param {Api.Transfer} transfer */
export function filesCard(transfer) {
  const { id, files, problems, files_deleted, source } = transfer;
  const hasReport = hasEnded(transfer) && files.found > 0 && source.path != null;
  const unlisted = files.failed + files.skipped - problems.length;
  return card(
    {
      title: "Files",
      actions:
        hasReport &&
        button("Every file", () => openDialog("Every file", html`<${Report} id=${id} />`), { kind: "small" }),
    },
    stats(
      { label: "Found", value: count(files.found) },
      { label: "Copied", value: count(files.copied) },
      { label: "Unchanged", value: count(files.unchanged) },
      { label: "Skipped", value: count(files.skipped) },
      { label: "Failed", value: count(files.failed), tone: files.failed && "bad" },
      files_deleted && { label: "Deleted", value: count(files_deleted) },
    ),
    table(problems, [
      ["File", nameAndReason, "wide"],
      ["Result", (file) => badge(file.skipped ? "skipped" : "failed")],
    ]),
    problems.length > 0 && unlisted > 0 && muted(`And ${count(unlisted)} more.`),
  );
}
