// What a schedule's next run is expected to copy, and whether there is room for it.
import { hasEnded } from "../../core/follow.js";
import { count, plural, sentence, size } from "../../core/format.js";
import { card, stats } from "../../ui/layout.js";
import { taskBadges } from "../../ui/status.js";
import { monthStat, useMonthOf } from "./cost.js";

/** @param {Api.Schedule} schedule */
const expectedOf = (schedule) => (schedule.next_run_at && !hasEnded(schedule) ? schedule.expected : null);

/** @param {Api.Schedule} schedule */
export function riskOf(schedule) {
  const risk = expectedOf(schedule)?.risk;
  return risk && sentence(risk);
}

/** @param {Api.Schedule} schedule */
export const scheduleBadges = (schedule) => taskBadges({ ...schedule, at_risk: Boolean(riskOf(schedule)) });

/** @type {(schedule: Api.Schedule, expected: Api.Schema<"ExpectedRun">) => string} */
function bookingNote({ within_s, by, last_run, destinations = [], via = [] }, { booked, risk }) {
  if (booked) return "It is no promise until the run is admitted";
  if (risk) return "That much does not fit";
  if (destinations.length > 1 || via.length > 0) return "Only one with a single destination and no relay books ahead";
  if (!within_s && !by) return "Only a schedule with a deadline books ahead";
  return last_run && !hasEnded(last_run) ? "A run is under way" : "";
}

/** @param {{schedule: Api.Schedule}} props */
export function Expected({ schedule }) {
  const expected = expectedOf(schedule);
  const month = useMonthOf(schedule, expected?.size_bytes, expected?.files);
  if (!expected) return null;
  const { size_bytes, files, runs, booked, risk } = expected;
  return card(
    {
      title: "Expected of the next run",
      lead: `Going by its last ${runs === 1 ? "run" : plural(runs, "run")}, with a margin.`,
    },
    stats(
      { label: "Size", value: `Up to ${size(size_bytes)}` },
      { label: "Files", value: `Up to ${count(files)}` },
      {
        label: "Room",
        value: booked ? "Booked" : "Not booked",
        note: bookingNote(schedule, expected),
        tone: risk ? "warn" : null,
      },
      monthStat(month),
    ),
  );
}
