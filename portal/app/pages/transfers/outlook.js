// A transfer's progress, and its estimate against its deadline.
import { hasEnded } from "../../core/follow.js";
import {
  count,
  DASH,
  moment,
  money,
  ms,
  percent,
  plural,
  prose,
  rate,
  relative,
  size,
  span,
} from "../../core/format.js";
import { html } from "../../core/html.js";
import { useNow } from "../../core/resource.js";
import { panel, stats } from "../../ui/layout.js";
import { priceStat, useUsage } from "../task-price.js";
import { hasSeveral, shortfall } from "./files.js";
import { progressBar, shareDone } from "./list.js";
import { deletes } from "./options.js";
import { copyStat, deletionStat } from "./rehearsal.js";

/** @type {(start: number, now: number, finish: number, deadline: number, isWhole: boolean) => View} */
function timeline(start, now, finish, deadline, isWhole) {
  const at = (/** @type {number} */ time) =>
    `${Math.max(0, (100 * (time - start)) / (Math.max(finish, deadline) - start))}%`;
  const verdict =
    finish <= deadline
      ? `${span(finish, deadline)} before the deadline`
      : `${span(deadline, finish)} after the deadline`;
  return html`<div class="timeline ${finish > deadline ? "bad" : isWhole ? "good" : "plain"}">
    <div class="track" aria-hidden="true">
      <div class="expected" style=${{ width: at(finish) }}></div>
      <div class="elapsed" style=${{ width: at(Math.min(now, finish)) }}></div>
      <div class="deadline" style=${{ left: at(deadline) }}></div>
    </div>
    <div class="row spread small">
      <span class="muted">Start ${moment(start)}</span>
      <strong>${finish > now ? "Expected" : isWhole ? "Finished" : "Ended incomplete"} ${verdict}</strong>
      <span class="muted">${finish <= deadline ? `Deadline ${moment(deadline)}` : `Finish ${moment(finish)}`}</span>
    </div>
  </div>`;
}

/**
 * A dry run has sent nothing, and so has no rate and no progress.
 * @param {Api.Transfer} scan
 */
export const dryRunOutlook = (scan) =>
  hasEnded(scan) &&
  scan.size_bytes != null &&
  panel(
    stats(
      deletes(scan.options) && deletionStat(scan, "Would delete"),
      copyStat(scan, "Would copy"),
      scan.quote?.price && { label: "Would cost", value: money(scan.quote.price) },
    ),
  );

/** @param {Api.Transfer} transfer */
function copied(transfer) {
  const { files, size_bytes, transferred_bytes, verify } = transfer;
  if (verify) return { label: "Identical", value: plural(files.unchanged, "file") };
  if (files.failed)
    return { label: "Copied", value: plural(files.copied, "file"), note: `${size(transferred_bytes)} sent` };
  return {
    label: "Copied",
    value: percent(Math.floor(100 * shareDone(transfer)) / 100),
    note: size_bytes == null ? "Not measured yet" : `${size(transferred_bytes)} of ${size(size_bytes)}`,
  };
}

/** @type {(transfer: Api.Transfer) => Parameters<typeof stats>[0]} */
function destinationsStat(transfer) {
  const { destinations = [] } = transfer;
  const value = `${destinations.filter(({ state }) => state === "succeeded").length} of ${destinations.length}`;
  return { label: "Destinations done", value, tone: shortfall(transfer) && "bad" };
}

/**
 * Nothing unless it has saved a hundredth or more.
 * @param {Api.Transfer} transfer
 */
function onTheWan({ transferred_bytes, wan_bytes = transferred_bytes }) {
  const hundredths = Math.floor((100 * (transferred_bytes - wan_bytes)) / Math.max(1, transferred_bytes));
  return hundredths > 0 && { label: "On the WAN", value: size(wan_bytes), note: `${hundredths}% less` };
}

/** @type {(transfer: Api.Transfer, start: number) => Parameters<typeof stats>[0]} */
const rateStat = ({ state, transferred_bytes, finished_at, rate_bps, rate_limit }, start) =>
  finished_at
    ? { label: "Average rate", value: rate((transferred_bytes * 8000) / Math.max(1, ms(finished_at) - start)) }
    : {
        label: "Rate",
        value: state === "running" ? rate(rate_bps) : DASH,
        note: rate_limit && `Limited by ${prose(rate_limit.what)}`,
      };

/** @param {{transfer: Api.Transfer}} props */
export function Outlook({ transfer }) {
  const now = useNow(1000);
  const { state, files, finished_at, estimated_finish, deadline, quote } = transfer;
  const usage = useUsage(transfer);
  const isWhole = !files.failed && state !== "partial";
  const start = ms(transfer.start ?? transfer.created_at);
  const completed = ["succeeded", "partial"].includes(state);
  const finish = hasEnded(transfer) ? completed && finished_at : estimated_finish;
  return panel(
    stats(
      files.failed && {
        label: "Failed",
        value: plural(files.failed, "file"),
        note: `Of ${count(files.found)}`,
        tone: "bad",
      },
      hasSeveral(transfer) && destinationsStat(transfer),
      copied(transfer),
      onTheWan(transfer),
      !transfer.verify && rateStat(transfer, start),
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
      priceStat(quote?.price, usage),
    ),
    html`<div class="gauges">
      <span class="muted small">Data</span>${progressBar(transfer)}
      ${
        finish &&
        deadline &&
        html`<span class="muted small">Time</span>
          ${timeline(start, finished_at ? Infinity : now, finished_at ? ms(finish) : Math.max(ms(finish), now + 1), ms(deadline), isWhole)}`
      }
    </div>`,
  );
}
