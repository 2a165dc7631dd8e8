// Badges and notices.
import { words } from "../core/format.js";
import { html } from "../core/html.js";
import { icon } from "./icon.js";

/** @typedef {"good" | "busy" | "warn" | "bad" | "plain"} Tone */

/** @type {Record<string, string[]>} */
const STATES = {
  good: ["succeeded", "up", "online", "active", "delivered", "ok", "copied", "answering", "current"],
  busy: ["running", "scanning", "connecting", "pending"],
  warn: ["paused", "partial", "at_risk", "degraded", "recovering", "warning", "drained", "suspect", "skipped"],
  bad: ["failed", "refused", "late", "down", "offline", "failing", "expired"],
};

/** @param {string} state */
export function badge(state) {
  const tone = Object.keys(STATES).find((tone) => STATES[tone].includes(state)) ?? "plain";
  return html`<span class="badge ${tone}">${words(state)}</span>`;
}

/** @param {{state: string, at_risk?: boolean, late?: boolean}} task */
export const taskBadges = (task) =>
  html`<span class="badges">${badge(task.state)}${task.late ? badge("late") : task.at_risk && badge("at_risk")}</span>`;

/**
 * @param {Tone} tone
 * @param {View[]} content
 */
export const notice = (
  tone,
  ...content
) => html`<div class="notice ${tone}" role=${tone === "bad" ? "alert" : "status"}>
  ${icon(tone === "good" ? "circle-check" : tone === "warn" ? "triangle-alert" : "circle-alert")}
  <div>${content}</div>
</div>`;
