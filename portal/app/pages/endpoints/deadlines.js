// How the deadlines of the last 30 days have held, at one endpoint and at all of them.
import { count, DASH, rate } from "../../core/format.js";
import { stats } from "../../ui/layout.js";

/** @typedef {{kept: number, missed: number, failed: number}} Outcomes */

const NONE = { kept: 0, missed: 0, failed: 0, delivered_bytes: 0, promised_ms: 0, taken_ms: 0 };

/**
 * Rounded down, so that 100% means that none was missed.
 * @param {Outcomes} outcomes
 */
const shareKept = ({ kept, missed }) =>
  kept + missed > 0 ? `${Math.floor((1000 * kept) / (kept + missed)) / 10}%` : DASH;

/** @param {Outcomes} outcomes */
const tally = ({ kept, missed, failed }) =>
  kept + missed + failed > 0
    ? `${count(kept)} kept, ${count(missed)} missed and ${count(failed)} failed in 30 days`
    : "None kept, missed or failed in 30 days";

/** @param {Outcomes} outcomes */
export const keptStat = (outcomes = NONE) => ({
  label: "Deadlines kept",
  value: shareKept(outcomes),
  note: tally(outcomes),
  tone: outcomes.missed + outcomes.failed > 0 && /** @type {const} */ ("warn"),
});

/**
 * A transfer counts at both of its endpoints, so this is right only if both are among those given.
 * @param {Api.Endpoint[]} endpoints
 * @returns {Outcomes}
 */
export function outcomesOf(endpoints) {
  /** @param {keyof Outcomes} outcome */
  const total = (outcome) => Math.ceil(endpoints.reduce((sum, it) => sum + (it.deadlines?.[outcome] ?? 0), 0) / 2);
  return { kept: total("kept"), missed: total("missed"), failed: total("failed") };
}

/**
 * Without counts, which would be too low if an inbox has been closed in those 30 days.
 * @param {Outcomes} outcomes
 */
export function shareStat(outcomes) {
  const stat = keptStat(outcomes);
  if (outcomes.failed > 0) return { ...stat, note: "In 30 days, without those that failed" };
  return outcomes.kept + outcomes.missed > 0 ? { ...stat, note: "In 30 days" } : stat;
}

/** @param {Api.Endpoint} endpoint */
export function deadlineStats({ deadlines = NONE }) {
  const { delivered_bytes, promised_ms, taken_ms } = deadlines;
  const over = (/** @type {number} */ ms) => rate((delivered_bytes * 8000) / Math.max(1, ms));
  return stats(
    keptStat(deadlines),
    delivered_bytes > 0 && { label: "Promised", value: over(promised_ms), note: "Average, from start to deadline" },
    delivered_bytes > 0 && { label: "Delivered", value: over(taken_ms), note: "Average, from start to end" },
  );
}
