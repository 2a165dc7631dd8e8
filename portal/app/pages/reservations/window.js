// A reservation's rate and window, in the form that makes one and the one that changes it.
import { asLocalTime, asQuantity } from "../../core/form.js";
import { ms } from "../../core/format.js";

/**
 * The form's values for an alternative. The form has a length where an alternative has an end.
 * @param {Record<string, any>} change
 * @param {number} start The present one.
 */
export function valuesFor(change, start) {
  const seconds = change.end && Math.floor((ms(change.end) - ms(change.start ?? start)) / 1000);
  return {
    ...(change.rate_bps && { rate_bps: asQuantity(change.rate_bps, "rate") }),
    ...(change.start && { start: asLocalTime(change.start) }),
    ...(seconds && {
      duration_s: asQuantity(seconds > 600 && !change.start ? seconds - (seconds % 60) - 60 : seconds, "duration"),
    }),
    ...("protect" in change && { protect: change.protect }),
    ...("max_rtt_us" in change && { max_rtt_us: "" }),
  };
}
