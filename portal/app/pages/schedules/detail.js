import { hasEnded, useTask } from "../../core/follow.js";
import { count, duration, journey, moment, rate, relative } from "../../core/format.js";
import { isOperator, may } from "../../core/permissions.js";
import { card, code, columns, facts, link, page, stats } from "../../ui/layout.js";
import { loaded } from "../../ui/states.js";
import { notice, taskBadges } from "../../ui/status.js";
import { h } from "../../vendor/preact.js";
import { cancelButton, History, pauseButton, taskNotices } from "../tasks.js";
import { metadataOf } from "../transfers/copy-fields.js";
import { expectedCard, riskOf, scheduleBadges } from "./expected.js";
import { recurrence } from "./recurrence.js";

/** @param {Api.Schedule} schedule */
const summary = ({ cron, time_zone, next_run_at, last_run }) =>
  stats(
    { label: "Repeats", value: recurrence(cron) ?? code(cron), note: time_zone },
    {
      label: "Next run",
      value: next_run_at ? moment(next_run_at) : "None",
      note: next_run_at && relative(next_run_at),
    },
    {
      label: "Last run",
      value: last_run ? link(moment(last_run.scheduled_at), `/transfers/${last_run.id}`) : "None yet",
      note: last_run && taskBadges(last_run),
    },
  );

/** @param {Api.Schedule} it */
const details = (it) =>
  facts({
    Id: code(it.id),
    Tenant: isOperator() && link(it.tenant, `/tenants/${it.tenant}`),
    Created: moment(it.created_at),
    Cron: code(it.cron),
    Deadline: it.within_s ? `${duration(it.within_s)} after each start` : "None",
    "Rate limit": it.max_rate_bps && rate(it.max_rate_bps),
    Kind: it.options && (it.options.delete ? "Mirror" : "Copy"),
    "Also keeps": metadataOf(it.options),
    "Most deletions in a run": it.options?.max_delete != null && count(it.options.max_delete),
  });

/** @param {{id: string}} props */
export function SchedulePage({ id }) {
  const task = useTask("schedule", id);
  const { data } = task;
  const actions = data &&
    !hasEnded(data) &&
    may("member", "transfers") && [
      pauseButton("schedule", data),
      cancelButton("schedule", id, "No more runs start. One that is under way goes on."),
    ];
  return page(
    {
      title: data ? journey(data) : "Schedule",
      parent: ["Schedules", "/schedules"],
      badges: data && scheduleBadges(data),
      actions,
    },
    loaded(task, (schedule) => [
      taskNotices(schedule, task.interrupted),
      riskOf(schedule) && notice("warn", riskOf(schedule)),
      summary(schedule),
      expectedCard(schedule),
      columns(h(History, { events: task.events }), card("Details", details(schedule))),
    ]),
  );
}
