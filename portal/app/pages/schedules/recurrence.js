// When a schedule runs and by when each run ends: as a form's fields, in a request, and in words.
import { asQuantity } from "../../core/form.js";
import { duration } from "../../core/format.js";
import { input, oneOf, quantity, select, sideBySide } from "../../ui/fields.js";

const DAYS = ["Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday"];

/** @typedef {import("../../core/form.js").Form} Form */
/** @typedef {Pick<Api.Schedule, "cron" | "time_zone" | "within_s" | "by">} Timing */

const HOURLY = "0 * * * *";
const BOOKED_AHEAD =
  "Room is booked ahead for what earlier runs suggest, but a run is admitted only when its time comes.";

/** @param {string} cron */
const partsOf = (cron) => cron.match(/^(\d+) (\d+|\*) \* \* ([0-7*])$/)?.slice(1) ?? [];

/** @param {string} cron */
export function recurrence(cron) {
  const [minute, hour, weekday] = partsOf(cron);
  if (!minute || (hour === "*" && weekday !== "*")) return null;
  if (hour === "*") return `Every hour at :${minute.padStart(2, "0")}`;
  return `Every ${weekday === "*" ? "day" : DAYS[Number(weekday) % 7]} at ${hour.padStart(2, "0")}:${minute.padStart(2, "0")}`;
}

/** @param {Timing} timing */
export const runDeadline = ({ within_s, by }) =>
  by ? `The next ${by} after each start` : within_s ? `${duration(within_s)} after each start` : "None";

/** @param {Timing} timing */
export function timingValues({ cron, time_zone, within_s, by }) {
  const [minute, hour, weekday] = partsOf(cron);
  const hasTime = minute && hour !== "*";
  return {
    repeat: hasTime ? (weekday === "*" ? "daily" : "weekly") : cron === HOURLY ? "hourly" : "cron",
    at: hasTime ? `${hour.padStart(2, "0")}:${minute.padStart(2, "0")}` : "02:00",
    weekday: hasTime && weekday !== "*" ? String(Number(weekday) % 7) : "1",
    cron,
    time_zone,
    due: by ? "by" : within_s ? "within" : "none",
    within_s: asQuantity(within_s, "duration"),
    by: by ?? "06:00",
  };
}

/** @param {Form} form */
export function timingFields(form) {
  const { repeat, time_zone, due } = form.values;
  const zones = [...new Set(["UTC", time_zone, ...Intl.supportedValuesOf("timeZone")])].sort();
  return [
    oneOf(form, "repeat", "Repeat", [
      ["hourly", "Hourly"],
      ["daily", "Daily"],
      ["weekly", "Weekly"],
      ["cron", "Cron"],
    ]),
    sideBySide(
      repeat === "weekly" &&
        select(
          form,
          "weekday",
          "On",
          DAYS.map((day, index) => [String(index), day]),
        ),
      (repeat === "daily" || repeat === "weekly") && input(form, "at", "At", { type: "time" }),
      repeat === "cron" &&
        input(form, "cron", "Cron expression", {
          placeholder: "30 2 * * 1-5",
          hint: "Minute, hour, day, month and weekday.",
        }),
      select(form, "time_zone", "Time zone", zones),
    ),
    oneOf(form, "due", "Each run's deadline", [
      ["none", "None"],
      ["by", "By a time of day"],
      ["within", "Within"],
    ]),
    due === "by" && input(form, "by", "Finish by", { type: "time", hint: `In that zone. ${BOOKED_AHEAD}` }),
    due === "within" && quantity(form, "within_s", "Finish within", "hours", { hint: BOOKED_AHEAD }),
  ];
}

/** @param {Form} form */
function cronOf(form) {
  const { repeat, weekday } = form.values;
  if (repeat === "cron") return form.need("text", "cron");
  if (repeat === "hourly") return HOURLY;
  const [hour, minute] = form.need("text", "at").split(":").map(Number);
  return `${minute} ${hour} * * ${repeat === "weekly" ? weekday : "*"}`;
}

/** @type {(form: Form) => Timing} */
export const timingOf = (form) => ({
  cron: cronOf(form),
  time_zone: form.values.time_zone,
  within_s: form.values.due === "within" ? form.need("number", "within_s") : undefined,
  by: form.values.due === "by" ? form.need("text", "by") : undefined,
});
