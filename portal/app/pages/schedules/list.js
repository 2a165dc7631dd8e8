import { journey, moment, relative } from "../../core/format.js";
import { isOperator, mayCreate } from "../../core/permissions.js";
import { linkButton } from "../../ui/buttons.js";
import { labelLinks } from "../../ui/labels.js";
import { code, link, muted, page, row, twoLines } from "../../ui/layout.js";
import { empty } from "../../ui/states.js";
import { taskBadges } from "../../ui/status.js";
import { explained } from "../../ui/wording.js";
import { useTaskList } from "../task-list.js";
import { riskOf, scheduleBadges } from "./expected.js";
import { recurrence } from "./recurrence.js";
import { runLink } from "./runs.js";

/** @param {Api.Schedule} it */
const name = (it) => [
  twoLines(link(journey(it), `/schedules/${it.id}`), [
    recurrence(it.cron) ?? code(it.cron),
    it.by && `, done by ${it.by}`,
    `, ${it.time_zone}`,
  ]),
  labelLinks(it.labels, "/schedules"),
];

/** @param {Api.Schedule} schedule */
const lastResult = ({ last_result: it }) =>
  it ? twoLines(row(taskBadges(it), runLink(it)), it.cause && explained(it.cause)) : muted("None yet");

/** @param {Api.Schedule} it */
const nextRun = (it) =>
  it.next_run_at ? twoLines(moment(it.next_run_at), riskOf(it) || relative(it.next_run_at)) : muted("None");

/** @param {{query: Record<string, string>}} props */
export function Schedules({ query }) {
  const create =
    mayCreate("transfers") && linkButton("New schedule", "/schedules/new", { icon: "plus", kind: "primary" });
  return page(
    { title: "Schedules", lead: "Transfers that recur. Each run copies only what has changed.", actions: create },
    useTaskList(
      "schedules",
      query,
      [
        ["Schedule", name, "wide"],
        isOperator() && ["Tenant", (it) => it.tenant],
        ["State", scheduleBadges],
        ["Last result", lastResult],
        ["Next run", nextRun, "fifth"],
      ],
      empty("calendar-clock", "No schedules", "A schedule keeps a copy up to date, each night for example."),
    ),
  );
}
