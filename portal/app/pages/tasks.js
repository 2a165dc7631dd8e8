// What transfers, reservations and schedules have in common on screen.
import { change } from "../core/api.js";
import { hasEnded } from "../core/follow.js";
import {
  DASH,
  delay,
  ID,
  moment,
  percent,
  phrase,
  prose,
  rate,
  route,
  sentence,
  shortId,
  size,
} from "../core/format.js";
import { html } from "../core/html.js";
import { useState } from "../vendor/hooks.js";
import { button } from "../ui/buttons.js";
import { confirm } from "../ui/dialog.js";
import { card, code, link, twoLines } from "../ui/layout.js";
import { empty } from "../ui/states.js";
import { notice, pathBadge } from "../ui/status.js";
import { table } from "../ui/table.js";

const FIRST_EVENTS = 8;
const ENFORCERS = {
  controller: "Enforced by the controller",
  agents: "Paced by the agents",
  none: "Shared, not enforced",
};

/** @typedef {"transfer" | "reservation" | "schedule"} Kind */

/** @type {(kind: Kind, id: string, verb: "pause" | "resume" | "cancel") => Promise<unknown>} */
const steer = (kind, id, verb) => change("post", `/v1/${kind}s/{id}/${verb}`, { id });

/**
 * A transfer that waits for an agent is paused too, but goes on by itself.
 * @type {(kind: Kind, task: {id: string, state: string, paused_on_request?: boolean}) => View}
 */
export const pauseButton = (kind, { id, state, paused_on_request = state === "paused" }) =>
  paused_on_request
    ? button("Resume", () => steer(kind, id, "resume"), { icon: "play" })
    : button("Pause", () => steer(kind, id, "pause"), { icon: "pause" });

/** @type {(kind: Kind, id: string, consequence: string) => View} */
export function cancelButton(kind, id, text) {
  const question = {
    title: `Cancel this ${kind}?`,
    text,
    verb: `Cancel ${kind}`,
    run: () => steer(kind, id, "cancel"),
  };
  return button("Cancel", () => confirm(question), { icon: "x", kind: "danger" });
}

/** @type {(task: {state: Api.Schema<"State">, notice?: string | null, at_risk?: boolean}, interrupted: boolean) => View} */
export const taskNotices = (task, interrupted) => [
  interrupted && notice("warn", "Live updates are interrupted. Reconnecting…"),
  task.notice && !hasEnded(task) && notice(task.at_risk ? "warn" : "busy", sentence(task.notice)),
];

/** @type {(paths: Api.Path[], ended: boolean) => View} */
export const pathsTable = (paths, ended) =>
  table(
    paths,
    [
      paths.some((path) => path.from) && ["Hop", (path) => `${path.from} → ${path.to}`, "fifth"],
      [
        "Path",
        (path) =>
          twoLines(route(path), path.controller_error ? sentence(path.controller_error) : ENFORCERS[path.enforced_by]),
        "wide",
      ],
      !ended && ["State", pathBadge],
      [
        "Transport",
        (path) =>
          twoLines(
            (path.transport ?? "quic").toUpperCase(),
            path.transport === "rdma" ? path.transport_note : path.tcp_note,
          ),
      ],
      !ended && ["Reserved", (path) => rate(path.granted_bps), "number"],
      ["Round trip", (path) => (path.rtt_us && path.state !== "unknown" ? delay(path.rtt_us) : DASH), "number"],
      ["Loss", (path) => (path.sent_packets ? percent(path.lost_packets / path.sent_packets) : DASH), "number"],
      ["Delivered", (path) => size(path.delivered_bytes), "number"],
    ],
    empty("cable", ended ? "It holds no path" : "It holds no path yet"),
  );

/**
 * Pairs and paths, as the rest of the page writes them.
 * @param {string} text
 */
const withArrows = (text) => text.replace(/^(\S+) - /, "$1 ↔ ").replace(/\b\+\b/g, " › ");

/**
 * A message about a destination or a hop begins with an endpoint's name, which takes no capital.
 * @param {Api.Event} event
 */
function wording({ kind, message }) {
  const text = kind === "destination_ended" || /^\S+ to \S+: /.test(message) ? prose(message) : phrase(message);
  return kind === "path_changed" ? withArrows(text) : text;
}

/**
 * Its message, with ids cut short. Those of a schedule's runs lead to their transfers.
 * @param {Api.Event} event
 */
const story = (event) =>
  wording(event)
    .split(ID)
    .map((part, index) =>
      index % 2 === 0
        ? part
        : event.kind.startsWith("run_")
          ? link(shortId(part), `/transfers/${part}`)
          : code(shortId(part)),
    );

/** @param {{events: Api.Event[]}} props */
export function History({ events }) {
  const [complete, setComplete] = useState(false);
  const newest = events.toReversed();
  const shown = complete ? newest : newest.filter((event) => event.kind !== "rate_changed").slice(0, FIRST_EVENTS);
  const toggle = () => setComplete(!complete);
  const actions =
    (complete || shown.length < events.length) &&
    button(complete ? "Show fewer" : `Show all ${events.length}`, toggle, { kind: "small" });
  return card(
    { title: "History", actions },
    events.length === 0
      ? empty("scroll-text", "Nothing has happened yet")
      : html`<ol class="history">
        ${shown.map(
          (event) => html`<li key=${event.id}>
            <time class="muted" datetime=${event.at}>${moment(event.at, true)}</time>
            <span>${story(event)}</span>
          </li>`,
        )}
      </ol>`,
  );
}
