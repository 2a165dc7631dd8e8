// Between cron expressions and the words for the common ones.
import { input, oneOf, select, sideBySide } from "../../ui/fields.js";

const DAYS = ["Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday"];

/** @typedef {import("../../core/form.js").Form} Form */

/** @param {string} cron */
export function recurrence(cron) {
  const [, minute, hour, weekday] = cron.match(/^(\d+) (\d+|\*) \* \* ([0-7*])$/) ?? [];
  if (!minute || (hour === "*" && weekday !== "*")) return null;
  if (hour === "*") return `Every hour at :${minute.padStart(2, "0")}`;
  return `Every ${weekday === "*" ? "day" : DAYS[Number(weekday) % 7]} at ${hour.padStart(2, "0")}:${minute.padStart(2, "0")}`;
}

export const initialRecurrence = () => ({
  repeat: "daily",
  at: "02:00",
  weekday: "1",
  time_zone: Intl.DateTimeFormat().resolvedOptions().timeZone,
});

/** @param {Form} form */
export function recurrenceFields(form) {
  const { repeat, time_zone } = form.values;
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
  ];
}

/** @param {Form} form */
export function cronOf(form) {
  const { repeat, weekday } = form.values;
  if (repeat === "cron") return form.need("text", "cron");
  if (repeat === "hourly") return "0 * * * *";
  const [hour, minute] = form.need("text", "at").split(":").map(Number);
  return `${minute} ${hour} * * ${repeat === "weekly" ? weekday : "*"}`;
}
