// A deadline as a length of time, as a time of day, or as none.
import { asLocalTime, asQuantity } from "../../core/form.js";
import { oneOf, quantity, timeInput } from "../../ui/fields.js";

/** @typedef {import("../../core/form.js").Form} Form */

/** @type {(form: Form, optional: boolean) => View} */
export const deadlineFields = (form, optional) => [
  oneOf(form, "due", "Deadline", [
    ["within", "Within"],
    ["by", "By a time"],
    ...(optional ? [/** @type {[string, string]} */ (["none", "None"])] : []),
  ]),
  form.values.due === "within" && quantity(form, "within_s", "Finish within", "hours"),
  form.values.due === "by" && timeInput(form, "deadline", "Finish by"),
];

/** @param {Form} form */
export const deadlineOf = (form) => ({
  within_s: form.values.due === "within" ? form.need("number", "within_s") : undefined,
  deadline: form.values.due === "by" ? form.need("time", "deadline") : undefined,
});

/**
 * The form's values for an alternative.
 * @param {Record<string, any>} change
 */
export function valuesFor(change) {
  const { deadline, within_s, max_rate_bps, size_bytes } = change;
  return {
    ...("deadline" in change && { due: deadline ? "by" : within_s ? "within" : "none" }),
    ...(deadline && { deadline: asLocalTime(deadline) }),
    ...(within_s && { within_s: asQuantity(within_s, "duration") }),
    ...("max_rate_bps" in change && { max_rate_bps: asQuantity(max_rate_bps || null, "rate") }),
    ...(size_bytes && { size_bytes: asQuantity(size_bytes, "size") }),
  };
}
