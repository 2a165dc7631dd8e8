import { hasEnded, useTask } from "../../core/follow.js";
import { journey, moment, place, rate, relative } from "../../core/format.js";
import { html } from "../../core/html.js";
import { isOperator, may, mayCreate } from "../../core/permissions.js";
import { button } from "../../ui/buttons.js";
import { labelLinks } from "../../ui/labels.js";
import { card, code, columns, facts, link, page, stats } from "../../ui/layout.js";
import { loaded } from "../../ui/states.js";
import { failureIn, notice, taskBadges } from "../../ui/status.js";
import { explanation } from "../../ui/wording.js";
import { h } from "../../vendor/preact.js";
import { cancelButton, History, pauseButton, taskNotices } from "../tasks.js";
import { optionFacts } from "../transfers/options.js";
import { changeSchedule } from "./change.js";
import { Expected, riskOf, scheduleBadges } from "./expected.js";
import { recurrence, runDeadline } from "./recurrence.js";
import { dryRun, runNow } from "./run.js";
import { latestRun, runLink, Runs } from "./runs.js";

/** @param {Api.Schedule} schedule */
function summary(schedule) {
  const [{ cron, time_zone, next_run_at }, run] = [schedule, latestRun(schedule)];
  return stats(
    { label: "Repeats", value: recurrence(cron) ?? code(cron), note: time_zone },
    {
      label: "Next run",
      value: next_run_at ? moment(next_run_at) : "None",
      note: next_run_at && relative(next_run_at),
    },
    { label: "Last run", value: run ? runLink(run) : "None yet", note: run && taskBadges(run) },
  );
}

/** @param {Api.Schedule} schedule */
function lastTrouble(schedule) {
  const { cause, scheduled_at = 0 } = schedule.last_result ?? {};
  return cause && explanation(failureIn(schedule) ? "bad" : "warn", `the run of ${moment(scheduled_at)}: ${cause}`);
}

/** @param {Api.Schedule} schedule */
const actions = (schedule) =>
  !hasEnded(schedule) &&
  may("member", "transfers") && [
    mayCreate("transfers") && [
      button("Run now", () => runNow(schedule), { icon: "send" }),
      button("Dry run", () => dryRun(schedule)),
    ],
    button("Change", () => changeSchedule(schedule.id), { icon: "pencil" }),
    pauseButton("schedule", schedule),
    cancelButton("schedule", schedule.id, "No more runs start. One that is under way goes on."),
  ];

/** @param {Api.Schedule} it */
const details = (it) =>
  facts({
    Id: code(it.id),
    Tenant: isOperator() && link(it.tenant, `/tenants/${it.tenant}`),
    Destinations: it.destinations?.[1] && it.destinations.map((end) => html`<div><bdi>${place(end)}</bdi></div>`),
    Relays: it.via?.join(", "),
    Labels: labelLinks(it.labels, "/schedules"),
    Created: moment(it.created_at),
    Cron: code(it.cron),
    Deadline: runDeadline(it),
    "Rate limit": it.max_rate_bps && rate(it.max_rate_bps),
    ...optionFacts(it),
  });

/** @param {{id: string}} props */
export function SchedulePage({ id }) {
  const task = useTask("schedule", id);
  const { data } = task;
  return page(
    {
      title: data ? journey(data) : "Schedule",
      parent: ["Schedules", "/schedules"],
      badges: data && scheduleBadges(data),
      actions: data && actions(data),
    },
    loaded(task, (schedule) => [
      taskNotices(schedule, task.interrupted),
      lastTrouble(schedule),
      riskOf(schedule) && notice("warn", riskOf(schedule)),
      summary(schedule),
      h(Expected, { schedule }),
      h(Runs, { id: schedule.id }),
      columns(h(History, { events: task.events }), card("Details", details(schedule))),
    ]),
  );
}
