import { hasEnded } from "../../core/follow.js";
import { DASH, journey, moment, ms, rate, relative, size } from "../../core/format.js";
import { html } from "../../core/html.js";
import { isOperator, mayCreate } from "../../core/permissions.js";
import { linkButton } from "../../ui/buttons.js";
import { labelLinks } from "../../ui/labels.js";
import { link, meter, muted, page, twoLines } from "../../ui/layout.js";
import { empty } from "../../ui/states.js";
import { taskBadges } from "../../ui/status.js";
import { useTaskList } from "../task-list.js";
import { failedFiles } from "./files.js";

/** @typedef {Api.Branch & Partial<Pick<Api.Transfer, "at_risk" | "late">> | Api.Transfer} Progressing */

/**
 * How much of it has arrived. A file that fails in the scan is no part of the size, so failures count by number.
 * @param {Progressing} transfer
 */
export function shareDone({ state, transferred_bytes, size_bytes, files }) {
  if (state === "succeeded") return 1;
  const sent = size_bytes ? Math.min(1, transferred_bytes / size_bytes) : Number(state === "partial");
  return Math.min(sent, 1 - files.failed / (files.found || 1));
}

/** @param {Progressing} transfer */
export function toneOf({ state, files, at_risk, late }) {
  if (files.failed || state === "partial" || state === "failed") return "bad";
  if (state === "succeeded") return "good";
  if (hasEnded({ state }) || state === "paused") return "plain";
  return at_risk || late ? "warn" : "";
}

/** @param {Progressing} transfer */
export const progressBar = (transfer) => meter(shareDone(transfer), "Progress", toneOf(transfer));

/** @param {Progressing} transfer */
export function progress(transfer) {
  if (transfer.size_bytes == null) return muted(hasEnded(transfer) ? DASH : "Not measured yet");
  const amount = failedFiles(transfer) || `${size(transfer.transferred_bytes)} of ${size(transfer.size_bytes)}`;
  const speed = transfer.state === "running" ? ` · ${rate(transfer.rate_bps)}` : "";
  return html`<div class="progress">${progressBar(transfer)}<span class="muted small">${amount}${speed}</span></div>`;
}

/** @param {Api.Transfer} transfer */
function finish({ finished_at, estimated_finish, deadline }) {
  const when = finished_at
    ? moment(finished_at)
    : estimated_finish
      ? relative(Math.max(ms(estimated_finish), Date.now() + 1000))
      : DASH;
  return twoLines(when, deadline ? `Due ${moment(deadline)}` : "No deadline");
}

/** @returns {import("../../ui/table.js").Column<Api.Transfer>[]} */
export const outcomeColumns = () => [
  ["State", taskBadges, "fifth"],
  ["Progress", progress, "fifth"],
  ["Finish", finish],
];

/** @returns {import("../../ui/table.js").Column<Api.Transfer>[]} */
export const transferColumns = () => [
  [
    "Transfer",
    (it) => [
      twoLines(link(journey(it), `/transfers/${it.id}`), `Submitted ${relative(it.created_at)}`),
      labelLinks(it.labels, "/transfers"),
    ],
    "wide",
  ],
  isOperator() && ["Tenant", (it) => it.tenant],
  ...outcomeColumns(),
];

/** @param {{query: Record<string, string>}} props */
export function Transfers({ query }) {
  const create =
    !isOperator() &&
    linkButton(mayCreate("transfers") ? "New transfer" : "Get a quote", "/transfers/new", {
      icon: "plus",
      kind: "primary",
    });
  return page(
    { title: "Transfers", lead: "Datasets on their way, newest first.", actions: create },
    useTaskList(
      "transfers",
      query,
      transferColumns(),
      empty(
        "send",
        "No transfers",
        "A transfer copies a directory between two endpoints, by a deadline if you give one.",
      ),
    ),
  );
}
