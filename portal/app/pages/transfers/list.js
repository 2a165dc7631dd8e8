import { hasEnded } from "../../core/follow.js";
import { DASH, journey, moment, ms, rate, relative, size } from "../../core/format.js";
import { html } from "../../core/html.js";
import { isOperator, mayCreate } from "../../core/permissions.js";
import { useList } from "../../core/resource.js";
import { linkButton } from "../../ui/buttons.js";
import { link, meter, muted, page, panel, twoLines } from "../../ui/layout.js";
import { empty } from "../../ui/states.js";
import { taskBadges } from "../../ui/status.js";
import { pagedTable } from "../../ui/table.js";
import { listFilter, listParams } from "../tasks.js";

/** @param {Api.Transfer} transfer */
export function progressBar({ state, transferred_bytes, size_bytes, at_risk, late }) {
  const tone =
    state === "succeeded"
      ? "good"
      : hasEnded({ state }) || state === "paused"
        ? "plain"
        : at_risk || late
          ? "warn"
          : "";
  return meter(state === "succeeded" ? 1 : transferred_bytes / (size_bytes || Infinity), "Progress", tone);
}

/** @param {Api.Transfer} transfer */
function progress(transfer) {
  if (transfer.size_bytes == null) return muted(hasEnded(transfer) ? DASH : "Not measured yet");
  const speed = transfer.state === "running" ? ` · ${rate(transfer.rate_bps)}` : "";
  return html`<div class="progress">
    ${progressBar(transfer)}
    <span class="muted small">${size(transfer.transferred_bytes)} of ${size(transfer.size_bytes)}${speed}</span>
  </div>`;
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
export const transferColumns = () => [
  [
    "Transfer",
    (it) => twoLines(link(journey(it), `/transfers/${it.id}`), `Submitted ${relative(it.created_at)}`),
    "wide",
  ],
  isOperator() && ["Tenant", (it) => it.tenant],
  ["State", taskBadges, "fifth"],
  ["Progress", progress, "fifth"],
  ["Finish", finish],
];

/** @param {{query: Record<string, string>}} props */
export function Transfers({ query }) {
  const transfers = useList("/v1/transfers", listParams(query), { every: 2000 });
  const create =
    !isOperator() &&
    linkButton(mayCreate("transfers") ? "New transfer" : "Get a quote", "/transfers/new", {
      icon: "plus",
      kind: "primary",
    });
  return page(
    {
      title: "Transfers",
      lead: "Datasets on their way, newest first.",
      actions: [listFilter("/transfers", query.show), create],
    },
    panel(
      pagedTable(
        transfers,
        transferColumns(),
        empty(
          "send",
          "No transfers",
          "A transfer copies a directory between two endpoints, by a deadline if you give one.",
        ),
      ),
    ),
  );
}
