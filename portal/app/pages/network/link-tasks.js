// Who uses a link and when, and what has become of the tasks that it has lost.
import { call, firstPages } from "../../core/api.js";
import {
  count,
  DASH,
  destinationsOf,
  endpointOf,
  firstOf,
  iso,
  moment,
  rate,
  route,
  sentence,
} from "../../core/format.js";
import { may } from "../../core/permissions.js";
import { useResource } from "../../core/resource.js";
import { linkButton } from "../../ui/buttons.js";
import { card, muted, present, twoLines } from "../../ui/layout.js";
import { empty, loaded } from "../../ui/states.js";
import { badge } from "../../ui/status.js";
import { table } from "../../ui/table.js";
import { taskLink } from "./impact.js";

const MOST_OF_A_KIND = 50;
const AHEAD_MS = 365 * 86_400_000;
/** The calendar lists no more bookings than this. */
const MOST_BOOKINGS = 100;

/**
 * @typedef {object} Use
 * @property {string} id
 * @property {string} kind
 * @property {string} tenant
 * @property {Api.Schema<"LinkBooking">} [booking]
 * @property {Api.Transfer | Api.Reservation} [task] Not for a schedule, or without the scope for its kind.
 * @property {string} [ends]
 * @property {number} granted On this link, now.
 * @property {Api.Path[]} elsewhere Its paths in use, if none of them is over this link.
 */

/** @type {(link: string, task: Api.Transfer | Api.Reservation, booking?: Api.Schema<"LinkBooking">) => Use} */
function useOf(link, task, booking) {
  const isTransfer = "paths" in task;
  const paths = isTransfer ? task.paths : task.pairs.flatMap((pair) => pair.paths);
  const inUse = paths.filter((path) => path.granted_bps > 0 && path.state !== "down");
  const here = inUse.filter((path) => path.links.includes(link));
  return {
    id: task.id,
    kind: isTransfer ? "transfer" : "reservation",
    tenant: task.tenant,
    booking,
    task,
    ends: isTransfer
      ? `${endpointOf(task.source)} → ${firstOf(destinationsOf(task).map(endpointOf))}`
      : task.endpoints.join(" ↔ "),
    granted: here.reduce((sum, path) => sum + path.granted_bps, 0),
    elsewhere: here.length > 0 ? [] : inUse,
  };
}

/** @param {Use} use */
const hasMoved = ({ task, booking, elsewhere }) => !task?.at_risk && !booking && elsewhere.length > 0;
/** @param {Use} use */
const urgency = (use) => (use.task?.at_risk ? 0 : hasMoved(use) ? 1 : use.granted > 0 ? 2 : 3);

/** @param {string} name */
async function read(name) {
  const filter = { link: name, unfinished: true, limit: MOST_OF_A_KIND };
  const [calendar, ...lists] = await Promise.all([
    call("get", "/v1/links/{name}/calendar", { name, end: iso(Date.now() + AHEAD_MS), steps: 1 }),
    may("viewer", "reservations") && firstPages("/v1/reservations", filter, 1),
    may("viewer", "transfers") && firstPages("/v1/transfers", filter, 1),
  ]);
  const bookings = new Map(calendar.tasks.map((it) => [it.id, it]));
  const listed = lists.flatMap((list) => (list ? list.items.map((it) => useOf(name, it, bookings.get(it.id))) : []));
  /** @type {Use[]} */
  const onlyBooked = calendar.tasks
    .filter(({ id }) => !listed.some((it) => it.id === id))
    .map((booking) => ({ ...booking, booking, granted: 0, elsewhere: [] }));
  return {
    uses: [...listed, ...onlyBooked].sort(
      (a, b) => urgency(a) - urgency(b) || Date.parse(a.booking?.start ?? "") - Date.parse(b.booking?.start ?? "") || 0,
    ),
    hasMore: calendar.tasks.length >= MOST_BOOKINGS || lists.some((list) => list && list.hasMore),
  };
}

/** @param {Use} use */
function standing(use) {
  const { task, elsewhere } = use;
  const detour = elsewhere.length > 0 && `Now on ${[...new Set(elsewhere.map(route))].join(" and ")}`;
  if (task?.at_risk) return twoLines(badge("at_risk"), task.notice ? sentence(task.notice) : detour);
  return twoLines(badge(hasMoved(use) ? "moved" : (task?.state ?? "booked")), detour);
}

/** @type {import("../../ui/table.js").Column<Use>[]} */
const COLUMNS = [
  ["Task", (it) => twoLines(taskLink(it), it.ends), "wide"],
  ["State", standing],
  ["Granted now", (it) => (it.granted > 0 ? rate(it.granted) : DASH), "number"],
  ["Booked", ({ booking }) => (booking ? rate(booking.peak_rate_bps) : DASH), "number"],
  ["From", ({ booking }) => (booking ? moment(booking.start) : DASH), "number"],
  ["Until", ({ booking }) => (booking ? moment(booking.end) : DASH), "number"],
];

/** @param {{name: string}} props */
export function LinkTasks({ name }) {
  const found = useResource(name, () => read(name), { every: 2000 });
  const uses = found.data?.uses ?? [];
  const [atRisk, moved] = [uses.filter((it) => it.task?.at_risk).length, uses.filter(hasMoved).length];
  const trouble = present([atRisk && `${count(atRisk)} at risk`, moved && `${count(moved)} moved off it`]).join(", ");
  const lists = /** @type {const} */ (["transfers", "reservations"]).filter((kind) => may("viewer", kind));
  return card(
    {
      title: "Tasks",
      lead: trouble ? `${trouble}.` : "Those that use it now, are booked on it, or have had to leave it.",
      actions: lists.map((kind) => linkButton(`All its ${kind}`, `/${kind}?link=${name}`, { kind: "small" })),
    },
    loaded(found, ({ hasMore }) => [
      table(uses, COLUMNS, empty("calendar-range", "No task uses it, or is booked on it")),
      hasMore && muted("There are more than these. The lists of its transfers and reservations have them all."),
    ]),
  );
}
