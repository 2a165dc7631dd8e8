// Badges and notices.
import { count, words } from "../core/format.js";
import { html } from "../core/html.js";
import { icon } from "./icon.js";

/** @typedef {"good" | "busy" | "warn" | "bad" | "plain"} Tone */

/** @type {Record<string, string[]>} */
const STATES = {
  good: ["succeeded", "up", "online", "active", "delivered", "ok", "copied", "answering", "current", "steady"],
  busy: ["running", "scanning", "connecting", "pending", "raising", "lowering"],
  warn: ["paused", "partial", "at_risk", "degraded", "recovering", "warning", "drained", "suspect", "skipped"],
  bad: ["failed", "refused", "late", "down", "offline", "failing", "expired"],
};

/** @param {string} state */
export function badge(state) {
  const tone = Object.keys(STATES).find((tone) => STATES[tone].includes(state)) ?? "plain";
  return html`<span class="badge ${tone}">${words(state)}</span>`;
}

/**
 * A path that has no lanes is not being dialled yet.
 * @param {Api.Path} path
 */
export const pathBadge = ({ state, lanes }) => badge(lanes || state !== "connecting" ? state : "waiting");

/** @typedef {{state: string, at_risk?: boolean, late?: boolean, dry_run?: boolean} & Partial<Pick<Api.Transfer, "files">> & Partial<Pick<Api.Schedule, "last_result">>} Status */

/**
 * What has failed in a task, in a few words.
 * @param {Status} task
 */
export function failureIn({ files, dry_run, state, last_result }) {
  if (files?.failed) return `${count(files.failed)} ${dry_run ? "would fail" : "failed"}`;
  const wentWrong = last_result && ["failed", "partial", "refused"].includes(last_result.state);
  return wentWrong && state !== "cancelled" ? "Last run failed" : null;
}

/**
 * A task's status, wherever it is shown. Failures come first.
 * @param {Status} task
 */
export function taskBadges(task) {
  const failure = failureIn(task);
  const isRehearsed = task.dry_run && ["succeeded", "partial"].includes(task.state);
  return html`<span class="badges">
    ${failure && html`<span class="badge bad">${failure}</span>`}
    ${task.dry_run && badge("dry_run")}
    ${!isRehearsed && badge(task.state)}
    ${task.late ? badge("late") : task.at_risk && badge("at_risk")}
  </span>`;
}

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
