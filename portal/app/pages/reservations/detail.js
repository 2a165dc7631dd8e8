import { PathCharts } from "../../charts/path-charts.js";
import { call, change, readToEdit } from "../../core/api.js";
import { hasEnded, useTask } from "../../core/follow.js";
import { asLocalTime, asQuantity } from "../../core/form.js";
import { delay, duration, moment, ms, rate, relative, span, words } from "../../core/format.js";
import { html } from "../../core/html.js";
import { isOperator, may, mayCreate } from "../../core/permissions.js";
import { useNow } from "../../core/resource.js";
import { button } from "../../ui/buttons.js";
import { ask, edit } from "../../ui/dialog.js";
import { checkbox, quantity, sideBySide, timeInput } from "../../ui/fields.js";
import { labelLinks } from "../../ui/labels.js";
import { card, code, columns, facts, link, meter, page, panel, stats, twoLines } from "../../ui/layout.js";
import { amended, refusal } from "../../ui/refusal.js";
import { loaded } from "../../ui/states.js";
import { taskBadges } from "../../ui/status.js";
import { table } from "../../ui/table.js";
import { h } from "../../vendor/preact.js";
import { priceStat, useUsage } from "../task-price.js";
import { cancelButton, History, pathsTable, pauseButton, taskNotices } from "../tasks.js";
import { reservationName } from "./list.js";
import { reviewReservation, summary } from "./review.js";
import { servicesCard } from "./services.js";
import { valuesFor } from "./window.js";

/** @param {import("../../core/form.js").Form} form */
function editsOf(form) {
  const rate_bps = form.need("number", "rate_bps");
  return form.edits({
    rate_bps,
    // A burst that is no higher than the rate ends bursting.
    burst_bps: form.number("burst_bps") ?? rate_bps,
    duration_s: form.need("number", "duration_s"),
    start: form.need("time", "start"),
  });
}

/** @param {string} id */
const changeTerms = (id) =>
  edit(
    () => readToEdit("/v1/reservations/{id}", { id }),
    (reservation, unchanged) => {
      const { rate_bps, burst_bps, start, end } = reservation;
      return {
        title: "Change the rate or the window",
        verb: "Change",
        initial: {
          rate_bps: asQuantity(rate_bps, "rate"),
          burst_bps: asQuantity(burst_bps, "rate"),
          duration_s: asQuantity(Math.round((ms(end) - ms(start)) / 1000), "duration"),
          start: asLocalTime(start),
        },
        fields: (form) => [
          sideBySide(
            quantity(form, "rate_bps", "Rate", "Gbit/s"),
            quantity(form, "burst_bps", "Burst up to", "Gbit/s", { optional: true }),
          ),
          ms(start) > Date.now() && timeInput(form, "start", "Start"),
          quantity(form, "duration_s", "For", "hours", { hint: "Counted from the start." }),
        ],
        adopt: (change) => valuesFor(change, ms(start)),
        review: async (form) =>
          summary(
            await call("patch", "/v1/reservations/{id}", { id, dry_run: true }, editsOf(form), unchanged),
            reservation,
          ),
        run: (form) => change("patch", "/v1/reservations/{id}", { id }, editsOf(form), unchanged),
        done: "The reservation is changed.",
      };
    },
  );

/** @type {(reservation: Api.Reservation, refused: Api.Refusal) => View} */
function refusedReservation(reservation, refused) {
  const { endpoints, rate_bps, burst_bps, start, end, protect, max_rtt_us, purpose, prefixes, dscp } = reservation;
  const pairs = reservation.pairs.length > 0 ? reservation.pairs.map((pair) => pair.between) : null;
  const window = ms(start) > Date.now() ? { start, end } : { duration_s: Math.round((ms(end) - ms(start)) / 1000) };
  const request = { endpoints, pairs, rate_bps, burst_bps, protect, max_rtt_us, purpose, prefixes, dscp, ...window };
  const choose = (/** @type {object} */ change) =>
    reviewReservation(amended({ ...request, labels: reservation.labels }, change));
  return refusal(refused, mayCreate("reservations") && choose);
}

/** @param {Api.Reservation} reservation */
function actions(reservation) {
  const { id } = reservation;
  const release = () =>
    ask({
      title: "Release this reservation?",
      verb: "Release",
      danger: true,
      fields: (form) => [
        html`<p>Copies that it carries finish first. It then ends, its connections are reset, and its bandwidth is given back.</p>`,
        checkbox(form, "force", "End it now", "Its copies fail. The files that have arrived stay."),
      ],
      run: (form) => change("post", "/v1/reservations/{id}/release", { id, force: Boolean(form.values.force) }),
    });
  return (
    !hasEnded(reservation) &&
    may("member", "reservations") && [
      pauseButton("reservation", reservation),
      button("Change", () => changeTerms(id), { icon: "pencil" }),
      reservation.state === "scheduled"
        ? cancelButton("reservation", id, "Its window is given back, and others may book it.")
        : button("Release", release, { icon: "x", kind: "danger" }),
    ]
  );
}

/** @param {Api.Schema<"TaskUsage">["held"]} held */
const heldCard = (held) =>
  card(
    { title: "What was held", lead: "The guaranteed rates that are charged, summed over its pairs and paths." },
    table(held, [
      ["From", (step) => moment(step.start, true)],
      ["For", (step) => span(step.start, step.end), "number"],
      ["Rate", (step) => rate(step.rate_bps), "number"],
    ]),
  );

/** @param {{reservation: Api.Reservation}} props */
function Window({ reservation }) {
  const { rate_bps, burst_bps, pairs, start, end, finished_at, price, at_risk } = reservation;
  const now = useNow(1000);
  const inForce = Math.min(...pairs.map((pair) => pair.in_force_bps));
  const usage = useUsage(reservation, inForce);
  const held = usage?.held ?? [];
  const isEarly = finished_at && ms(finished_at) < ms(end);
  const figures = panel(
    stats(
      { label: "Guaranteed", value: rate(rate_bps), note: burst_bps ? `Bursts to ${rate(burst_bps)}` : "Each way" },
      !finished_at && {
        label: "In force",
        value: rate(inForce),
        tone: at_risk && "warn",
        note: pairs.length > 1 && "For the slowest pair",
      },
      { label: "Start", value: moment(start), note: relative(start) },
      {
        label: finished_at ? "Ended" : "End",
        value: moment(finished_at ?? end),
        note: isEarly ? `${span(finished_at, end)} early` : relative(finished_at ?? end),
      },
      priceStat(price, usage),
    ),
    meter((ms(finished_at ?? now) - ms(start)) / (ms(end) - ms(start)), "Window used", finished_at ? "plain" : ""),
  );
  return [figures, held.length > (finished_at ? 0 : 1) && heldCard(held)];
}

/** @param {Api.Reservation} reservation */
function leaseOf({ lapses_at, lease_s, extend_s }) {
  if (!lapses_at || !lease_s) return null;
  const extension = extend_s
    ? ` One near the end adds up to ${duration(extend_s)} to the window, if there is room.`
    : "";
  return twoLines(
    `It will be cancelled at ${moment(lapses_at, true)}, unless it is renewed`,
    `Each renewal lasts ${duration(lease_s)}.${extension}`,
  );
}

/** @param {Api.Reservation} it */
const details = (it) =>
  facts({
    Id: code(it.id),
    Tenant: isOperator() && link(it.tenant, `/tenants/${it.tenant}`),
    Labels: labelLinks(it.labels, "/reservations"),
    Submitted: moment(it.created_at, true),
    Endpoints: it.endpoints.join(", "),
    Purpose: it.purpose && words(it.purpose),
    Protection: it.protect ? "Two disjoint paths" : "None",
    Lease: leaseOf(it),
    "Longest round trip": it.max_rtt_us && delay(it.max_rtt_us),
    Prefixes: Object.entries(it.prefixes)
      .map(([name, list]) => `${name} ${list}`)
      .join("; "),
    DSCP: it.dscp,
  });

/** @param {{id: string}} props */
export function ReservationPage({ id }) {
  const task = useTask("reservation", id);
  const { data, events } = task;
  return page(
    {
      title: data ? reservationName(data) : "Reservation",
      parent: ["Reservations", "/reservations"],
      badges: data && taskBadges(data),
      actions: data && actions(data),
    },
    loaded(task, (reservation) => [
      taskNotices(reservation, task.interrupted),
      reservation.refusal
        ? refusedReservation(reservation, reservation.refusal)
        : [
            h(Window, { reservation }),
            servicesCard(reservation),
            h(PathCharts, { task: reservation, paths: reservation.pairs.flatMap((pair) => pair.paths), events }),
            reservation.pairs
              .filter((pair) => pair.paths.length > 0)
              .map(({ between, paths }) =>
                card(`Paths between ${between.join(" and ")}`, pathsTable(paths, hasEnded(reservation))),
              ),
          ],
      columns(h(History, { events }), card("Details", details(reservation))),
    ]),
  );
}
