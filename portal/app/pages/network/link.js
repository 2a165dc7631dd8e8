// One link: its load, its circuit, its tasks, its calendar and its drain.
import { stepPoints, timeChart } from "../../charts/time-chart.js";
import { call, everything, Problem } from "../../core/api.js";
import { delay, moment, ms, percent, plural, rate } from "../../core/format.js";
import { html } from "../../core/html.js";
import { may } from "../../core/permissions.js";
import { useResource } from "../../core/resource.js";
import { button } from "../../ui/buttons.js";
import { switcher } from "../../ui/fields.js";
import { card, code, facts, link, page, stats } from "../../ui/layout.js";
import { failure, loaded } from "../../ui/states.js";
import { badge, notice } from "../../ui/status.js";
import { useState } from "../../vendor/hooks.js";
import { h } from "../../vendor/preact.js";
import { horizon, HORIZONS } from "../reservations/availability.js";
import { circuitCard } from "./circuits.js";
import { DRIVERS } from "./controllers.js";
import { drain, undrain } from "./drain.js";
import { changeLink } from "./link-form.js";
import { LinkTasks } from "./link-tasks.js";
import { carried, conditionOf, hasDrain, isUnheard, loadOf, useNetwork } from "./links.js";

/** @typedef {Api.Answer<"get", "/v1/links/{name}/calendar">} Calendar */

/** @type {(calendar: Calendar, link: Api.Link, way: number) => View} */
function direction({ steps, between, capacity_bps }, { drain }, way) {
  const [start, end] = [ms(steps[0].start), ms(steps[steps.length - 1].end)];
  const name = `${between[way]} → ${between[1 - way]}`;
  return html`<div class="path-chart">
    <h3>${name}</h3>
    ${timeChart({
      label: `Bookings from ${name}`,
      start,
      end,
      height: 160,
      series: [
        { name: "Booked", style: "area", points: stepPoints(steps, (step) => step.booked_bps[way]) },
        { name: "Of which cannot move", style: "strong", points: stepPoints(steps, (step) => step.fixed_bps[way]) },
        { name: "Capacity", style: "limit", points: [[start, capacity_bps]] },
      ],
      boxes:
        drain && ms(drain.end ?? end) > start
          ? [{ start: ms(drain.start ?? start), end: ms(drain.end ?? end), label: "Drained", tone: "warn" }]
          : [],
    })}
  </div>`;
}

/** @param {{target: Api.Link}} props */
function Bookings({ target }) {
  const [hours, setHours] = useState("24");
  const { name } = target;
  const calendar = useResource(
    [name, hours],
    () => call("get", "/v1/links/{name}/calendar", { name, ...horizon(hours) }),
    { every: 5000 },
  );
  return card(
    {
      title: "Calendar",
      lead: `What is ${target.forecast_bps == null ? "guaranteed" : "booked, with what is forecast for others"}. Spare capacity is handed out on top.`,
      actions: switcher("Period", HORIZONS, hours, setHours),
    },
    loaded(calendar, (it) => [0, 1].map((way) => direction(it, target, way))),
  );
}

/** @param {Api.Link} it */
const notices = (it) => [
  it.down && notice("bad", "Its controller reports it down."),
  conditionOf(it) === "suspect" &&
    notice("warn", "Agents report every path over this link down, though no controller does."),
  conditionOf(it) === "unknown" &&
    notice(
      "plain",
      isUnheard(it)
        ? "No agent reports on this link, so its state is unknown. The agents of its tasks may be away, or not yet connected."
        : "No task is trying this link, so its state is unknown.",
    ),
  hasDrain(it) &&
    notice(
      "warn",
      `Drained ${it.drain?.start ? `from ${moment(it.drain.start)} ` : ""}until ${it.drain?.end ? moment(it.drain.end) : "an operator lifts it"}.`,
    ),
];

/** @param {Api.Link} it */
const summary = (it) =>
  stats(
    {
      label: "Granted now",
      value: rate(it.granted_bps),
      note: it.tasks > 0 && `${percent(loadOf(it))}, to ${plural(it.tasks, "task")}`,
    },
    { label: "Carrying", value: carried(it), note: "In the busier direction" },
    {
      label: it.forecast_bps == null ? "Guaranteed now" : "Booked now",
      value: rate(it.booked_bps),
      note: it.peak_booked_bps ? `At most ${rate(it.peak_booked_bps)} ahead` : "Nothing is booked ahead",
    },
    it.shared && {
      label: "Forecast for others",
      value: it.forecast_bps == null ? "None" : rate(it.forecast_bps),
      note: it.forecast_bps == null ? "It takes a week of readings" : "Now. It counts as booked",
    },
    {
      label: "Capacity",
      value: rate(it.capacity_bps),
      note: it.reported_capacity_bps != null ? `Its controller reports ${rate(it.reported_capacity_bps)}` : "Each way",
    },
  );

/** @type {(it: Api.Link, controller?: Api.Schema<"Controller">) => View} */
const details = (it, controller) =>
  facts({
    "One-way delay": delay(it.delay_us),
    Controller: it.controller
      ? [link(it.controller, "/health"), controller && ` (${DRIVERS[controller.driver].name})`]
      : "None: the agents pace themselves",
    "Base rate": it.base_rate_bps && rate(it.base_rate_bps),
    "Risk groups": it.risk_groups?.join(", "),
    Addresses: it.addresses?.join(", "),
    Shared: it.shared && [
      it.forecast_bps == null
        ? "Others use it too, so nothing is guaranteed until their traffic can be forecast. "
        : "Others use it too. A deadline over it counts on their sending no more than is forecast. ",
      "Report what they have sent with ",
      code("spanlease link traffic readings.csv"),
      ".",
    ],
  });

/** @param {{id: string}} props */
export function LinkPage({ id }) {
  const network = useNetwork();
  const target = network.data?.links.find(({ name }) => name === id);
  const owner = target?.controller;
  const read = async () => (owner ? everything("/v1/controllers") : []);
  const controller = useResource(["controller", owner], read, { every: 2000 }).data?.find(({ name }) => name === owner);
  const actions = target &&
    may("member", "network") && [
      hasDrain(target) && button("Lift drain", () => undrain(target), { icon: "play" }),
      button(hasDrain(target) ? "Change drain" : "Drain", () => drain(target), { icon: "wrench" }),
      may("admin", "network") && button("Change", () => changeLink(id), { icon: "pencil", of: "link" }),
    ];
  return page(
    {
      title: id,
      lead: target?.between.join(" ↔ "),
      parent: ["Network", "/"],
      badges: target && badge(conditionOf(target)),
      actions,
    },
    loaded(network, () =>
      target
        ? [
            notices(target),
            summary(target),
            controller && circuitCard(controller, id),
            h(LinkTasks, { name: id }),
            h(Bookings, { target }),
            card("Details", details(target, controller)),
          ]
        : failure(new Problem({ status: 404, detail: "the topology has no such link" }), network.reload),
    ),
  );
}
