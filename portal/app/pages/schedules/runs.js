// How a schedule's runs have gone.
import { hasEnded } from "../../core/follow.js";
import { moment } from "../../core/format.js";
import { useList } from "../../core/resource.js";
import { card, link } from "../../ui/layout.js";
import { empty } from "../../ui/states.js";
import { pagedTable } from "../../ui/table.js";
import { outcomeColumns } from "../transfers/list.js";

/**
 * The run that is under way, or else the latest that has ended or could not begin.
 * @type {(schedule: Api.Schedule) => Api.Schema<"RunResult"> | null | undefined}
 */
export const latestRun = ({ last_run, last_result }) =>
  last_run && !hasEnded(last_run) ? { ...last_run, transfer_id: last_run.id } : last_result;

/** @param {Api.Schema<"RunResult">} run */
export const runLink = ({ transfer_id, scheduled_at }) =>
  transfer_id ? link(moment(scheduled_at), `/transfers/${transfer_id}`) : moment(scheduled_at);

/** @param {{id: string}} props */
export function Runs({ id }) {
  return card(
    "Runs",
    pagedTable(
      useList("/v1/transfers", { schedule_id: id, limit: 10 }, { every: 3000 }),
      [["Run", (it) => link(moment(it.created_at, true), `/transfers/${it.id}`), "wide"], ...outcomeColumns()],
      empty("calendar-clock", "It has not run yet"),
    ),
  );
}
