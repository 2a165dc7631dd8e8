import { journey, moment } from "../../core/format.js";
import { isOperator, mayCreate } from "../../core/permissions.js";
import { useList } from "../../core/resource.js";
import { linkButton } from "../../ui/buttons.js";
import { ago, code, link, muted, page, panel, twoLines } from "../../ui/layout.js";
import { empty } from "../../ui/states.js";
import { taskBadges } from "../../ui/status.js";
import { pagedTable } from "../../ui/table.js";
import { listFilter, listParams } from "../tasks.js";
import { riskOf, scheduleBadges } from "./expected.js";
import { recurrence } from "./recurrence.js";

/** @param {{query: Record<string, string>}} props */
export function Schedules({ query }) {
  const schedules = useList("/v1/schedules", listParams(query), { every: 5000 });
  const create =
    mayCreate("transfers") && linkButton("New schedule", "/schedules/new", { icon: "plus", kind: "primary" });
  return page(
    {
      title: "Schedules",
      lead: "Transfers that recur. Each run copies only what has changed.",
      actions: [listFilter("/schedules", query.show), create],
    },
    panel(
      pagedTable(
        schedules,
        [
          [
            "Schedule",
            (it) =>
              twoLines(link(journey(it), `/schedules/${it.id}`), [
                recurrence(it.cron) ?? code(it.cron),
                `, ${it.time_zone}`,
              ]),
            "wide",
          ],
          isOperator() && ["Tenant", (it) => it.tenant],
          ["State", scheduleBadges],
          ["Next run", (it) => twoLines(ago(it.next_run_at), riskOf(it))],
          [
            "Last run",
            ({ last_run }) =>
              last_run ? twoLines(taskBadges(last_run), moment(last_run.scheduled_at)) : muted("None yet"),
          ],
        ],
        empty("calendar-clock", "No schedules", "A schedule keeps a copy up to date, each night for example."),
      ),
    ),
  );
}
