import { DASH, moment, money, ms, rate, span, words } from "../../core/format.js";
import { isOperator, mayCreate } from "../../core/permissions.js";
import { linkButton } from "../../ui/buttons.js";
import { labelLinks } from "../../ui/labels.js";
import { link, page, twoLines } from "../../ui/layout.js";
import { empty } from "../../ui/states.js";
import { taskBadges } from "../../ui/status.js";
import { useTaskList } from "../task-list.js";

/** @param {Api.Reservation} reservation */
export const reservationName = ({ endpoints }) =>
  endpoints.length > 4
    ? `${endpoints.slice(0, 3).join(" ↔ ")} and ${endpoints.length - 3} more`
    : endpoints.join(" ↔ ");

/**
 * As far as it was held.
 * @param {Api.Reservation} reservation
 */
function windowOf({ start, end, finished_at, refusal }) {
  const asked = `${moment(start)} to ${moment(end)}`;
  if (!finished_at || ms(finished_at) >= ms(end)) return twoLines(asked, span(start, end));
  if (refusal || ms(finished_at) <= ms(start)) return twoLines(asked, "Never held");
  return twoLines(`${moment(start)} to ${moment(finished_at)}`, `${span(start, finished_at)} of ${span(start, end)}`);
}

/** @returns {import("../../ui/table.js").Column<Api.Reservation>[]} */
export const reservationColumns = () => [
  [
    "Between",
    (it) => [
      twoLines(link(reservationName(it), `/reservations/${it.id}`), it.purpose && words(it.purpose)),
      labelLinks(it.labels, "/reservations"),
    ],
    "wide",
  ],
  isOperator() && ["Tenant", (it) => it.tenant],
  ["State", taskBadges, "fifth"],
  ["Window", windowOf],
  ["Rate", (it) => twoLines(rate(it.rate_bps), it.protect && "Protected"), "number"],
  ["Price", (it) => (it.price ? money(it.price) : DASH), "number"],
];

/** @param {{query: Record<string, string>}} props */
export function Reservations({ query }) {
  const label = mayCreate("reservations") ? "New reservation" : "See what is free";
  const create = !isOperator() && linkButton(label, "/reservations/new", { icon: "plus", kind: "primary" });
  return page(
    { title: "Reservations", lead: "Guaranteed rates between endpoints, newest first.", actions: create },
    useTaskList(
      "reservations",
      query,
      reservationColumns(),
      empty(
        "calendar-range",
        "No reservations",
        "A reservation guarantees a rate for a window, for training, inference or remote access.",
      ),
    ),
  );
}
