// A transfer's progress, and its estimate against its deadline.
import { hasEnded } from "../../core/follow.js";
import { DASH, moment, money, ms, percent, prose, rate, relative, size, span } from "../../core/format.js";
import { html } from "../../core/html.js";
import { useNow } from "../../core/resource.js";
import { panel, stats } from "../../ui/layout.js";
import { progressBar } from "./list.js";

/** @type {(start: number, now: number, finish: number, deadline: number) => View} */
function timeline(start, now, finish, deadline) {
  const at = (/** @type {number} */ time) =>
    `${Math.max(0, (100 * (time - start)) / (Math.max(finish, deadline) - start))}%`;
  const verdict =
    finish <= deadline
      ? `${span(finish, deadline)} before the deadline`
      : `${span(deadline, finish)} after the deadline`;
  return html`<div class="timeline ${finish <= deadline ? "good" : "bad"}">
    <div class="track" aria-hidden="true">
      <div class="expected" style=${{ width: at(finish) }}></div>
      <div class="elapsed" style=${{ width: at(Math.min(now, finish)) }}></div>
      <div class="deadline" style=${{ left: at(deadline) }}></div>
    </div>
    <div class="row spread small">
      <span class="muted">Start ${moment(start)}</span>
      <strong>${finish <= now ? "Finished" : "Expected"} ${verdict}</strong>
      <span class="muted">${finish <= deadline ? `Deadline ${moment(deadline)}` : `Finish ${moment(finish)}`}</span>
    </div>
  </div>`;
}

/** @param {{transfer: Api.Transfer}} props */
export function Outlook({ transfer }) {
  const now = useNow(1000);
  const { size_bytes, transferred_bytes, finished_at, estimated_finish, deadline, quote, rate_limit } = transfer;
  const start = ms(transfer.start ?? transfer.created_at);
  const completed = ["succeeded", "partial"].includes(transfer.state);
  const finish = hasEnded(transfer) ? completed && finished_at : estimated_finish;
  const share =
    transfer.state === "succeeded" ? 1 : Math.floor((100 * transferred_bytes) / (size_bytes || Infinity)) / 100;
  return panel(
    stats(
      {
        label: "Copied",
        value: percent(Math.min(1, share)),
        note: size_bytes == null ? "Not measured yet" : `${size(transferred_bytes)} of ${size(size_bytes)}`,
      },
      finished_at
        ? { label: "Average rate", value: rate((transferred_bytes * 8000) / Math.max(1, ms(finished_at) - start)) }
        : { label: "Rate", value: rate(transfer.rate_bps), note: rate_limit && `Limited by ${prose(rate_limit.what)}` },
      finished_at
        ? { label: "Ended", value: moment(finished_at), note: `After ${span(start, finished_at)}` }
        : {
            label: "Estimated finish",
            value: finish ? moment(finish) : DASH,
            note: finish && relative(Math.max(ms(finish), now + 1000)),
          },
      {
        label: "Deadline",
        value: deadline ? moment(deadline) : "None",
        note: deadline && !finished_at && relative(deadline),
        tone: transfer.late ? "bad" : transfer.at_risk && "warn",
      },
      quote?.price && { label: "Quoted price", value: money(quote.price) },
    ),
    html`<div class="gauges">
      <span class="muted small">Data</span>${progressBar(transfer)}
      ${
        finish &&
        deadline &&
        html`<span class="muted small">Time</span>
          ${timeline(start, finished_at ? Infinity : now, finished_at ? ms(finish) : Math.max(ms(finish), now + 1), ms(deadline))}`
      }
    </div>`,
  );
}
