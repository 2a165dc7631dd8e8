import { DASH, moment, money, rate, span, words } from "../../core/format.js";
import { isOperator, mayCreate } from "../../core/permissions.js";
import { useList } from "../../core/resource.js";
import { linkButton } from "../../ui/buttons.js";
import { link, page, panel, twoLines } from "../../ui/layout.js";
import { empty } from "../../ui/states.js";
import { taskBadges } from "../../ui/status.js";
import { pagedTable } from "../../ui/table.js";
import { listFilter, listParams } from "../tasks.js";

/** @param {Api.Reservation} reservation */
export const reservationName = ({ endpoints }) =>
  endpoints.length > 4
    ? `${endpoints.slice(0, 3).join(" ↔ ")} and ${endpoints.length - 3} more`
    : endpoints.join(" ↔ ");

/** @returns {import("../../ui/table.js").Column<Api.Reservation>[]} */
export const reservationColumns = () => [
  [
    "Between",
    (it) => twoLines(link(reservationName(it), `/reservations/${it.id}`), it.purpose && words(it.purpose)),
    "wide",
  ],
  isOperator() && ["Tenant", (it) => it.tenant],
  ["State", taskBadges, "fifth"],
  ["Window", (it) => twoLines(`${moment(it.start)} to ${moment(it.end)}`, span(it.start, it.end))],
  ["Rate", (it) => twoLines(rate(it.rate_bps), it.protect && "Protected"), "number"],
  ["Price", (it) => (it.price ? money(it.price) : DASH), "number"],
];

/** @param {{query: Record<string, string>}} props */
export function Reservations({ query }) {
  const reservations = useList("/v1/reservations", listParams(query), { every: 3000 });
  const label = mayCreate("reservations") ? "New reservation" : "See what is free";
  const create = !isOperator() && linkButton(label, "/reservations/new", { icon: "plus", kind: "primary" });
  return page(
    {
      title: "Reservations",
      lead: "Guaranteed rates between endpoints, newest first.",
      actions: [listFilter("/reservations", query.show), create],
    },
    panel(
      pagedTable(
        reservations,
        reservationColumns(),
        empty(
          "calendar-range",
          "No reservations",
          "A reservation guarantees a rate for a window, for training, inference or remote access.",
        ),
      ),
    ),
  );
}
