// Carriers' circuits: what is in force, what is ordered, and what stands in the way.
import { clock, count, DASH, day, delay, duration, moment, ms, rate, sentence } from "../../core/format.js";
import { html } from "../../core/html.js";
import { card, facts, link, muted, stats, twoLines } from "../../ui/layout.js";
import { badge, notice } from "../../ui/status.js";
import { table } from "../../ui/table.js";

/** @typedef {Api.Schema<"Controller">} Controller */
/** @typedef {Api.Schema<"Circuit">} Circuit */

const SHARING = "The carrier enforces only a circuit's whole rate. The agents' pacing shares it out among tasks.";
/** The broker gives no more steps than this. */
const MOST_STEPS = 100;

/** @param {Controller} controller */
export function leadTime({ lead_time_ms }) {
  if (!lead_time_ms) return "None";
  return lead_time_ms < 60_000 ? delay(lead_time_ms * 1000) : duration(lead_time_ms / 1000);
}

/** @param {Controller} controller */
const hasCalendar = ({ driver }) => driver === "nsi";

/** @param {number} bps */
const carried = (bps) => (bps ? rate(bps) : "Nothing");

/** @param {Circuit} circuit */
function stateOf({ error, refusal, rate_bps, ordered_bps }) {
  if (error) return "failing";
  if (rate_bps !== ordered_bps) return rate_bps < ordered_bps ? "raising" : "lowering";
  return refusal ? "refused" : "steady";
}

/** @param {Circuit} circuit */
const progressOf = ({ error, rate_bps, ordered_bps }) => !error && rate_bps !== ordered_bps && "A change is under way";

/** @param {Circuit} circuit */
const refusalOf = ({ refusal }) => refusal && sentence(`the carrier has refused ${refusal}`);

/** @param {Api.Schema<"RateStep">} step */
function periodOf({ start, end }) {
  if (ms(start) <= Date.now()) return `until ${moment(end)}`;
  return `from ${moment(start)} to ${day(start) === day(end) ? clock(end) : moment(end)}`;
}

/** @type {(steps: Circuit["planned"], most: number) => View} */
function stepList(steps, most) {
  if (steps.length === 0) return muted("None");
  const left = steps.length - most;
  return html`<ul class="raises">
    ${steps.slice(0, most).map((it) => html`<li><span>${rate(it.rate_bps)}</span> ${muted(periodOf(it))}</li>`)}
    ${left > 0 && html`<li class="muted small">And ${steps.length >= MOST_STEPS && "at least "}${count(left)} more</li>`}
  </ul>`;
}

/**
 * Those of all carriers, with the troubled ones first.
 * @param {Controller[]} controllers
 */
export function circuitsCard(controllers) {
  const rows = controllers.flatMap((carrier) => (carrier.circuits ?? []).map((it) => ({ ...it, carrier })));
  const rank = (/** @type {Circuit} */ it) => (it.error ? 0 : it.refusal ? 1 : 2);
  return (
    rows.length > 0 &&
    card(
      { title: "Circuits", lead: SHARING },
      table(
        rows.toSorted((a, b) => rank(a) - rank(b)),
        [
          ["Link", (it) => twoLines(link(it.link, `/links/${it.link}`), it.carrier.name)],
          ["State", (it) => twoLines(badge(stateOf(it)), it.error ? sentence(it.error) : refusalOf(it)), "fifth"],
          ["In force", (it) => carried(it.rate_bps), "number"],
          ["Ordered", (it) => twoLines(carried(it.ordered_bps), progressOf(it)), "number"],
          ["Raises", (it) => stepList(it.planned, 3)],
          rows.some((it) => hasCalendar(it.carrier)) && [
            "Confirmed",
            (it) => (hasCalendar(it.carrier) ? stepList(it.booked, 3) : DASH),
          ],
        ],
      ),
    )
  );
}

/** @param {Controller} controller */
const tierList = ({ carrier }) => html`<ul class="raises">
  ${carrier?.tiers
    .toSorted((a, b) => a.rate_bps - b.rate_bps)
    .map((it) => html`<li><span>${rate(it.rate_bps)}</span> ${muted(`at ${it.price_per_hour} an hour`)}</li>`)}
</ul>`;

/**
 * One link's, if its controller is a carrier.
 * @type {(controller: Controller, name: string) => View}
 */
export function circuitCard(controller, name) {
  const circuit = controller.circuits?.find((it) => it.link === name);
  if (!circuit) return null;
  const period = controller.carrier?.min_period_ms;
  return card(
    { title: "Circuit", lead: SHARING, actions: badge(stateOf(circuit)) },
    circuit.error && notice("bad", sentence(circuit.error)),
    circuit.refusal && notice("bad", refusalOf(circuit)),
    stats(
      { label: "In force", value: carried(circuit.rate_bps), note: "As the carrier last said" },
      { label: "Ordered", value: carried(circuit.ordered_bps), note: progressOf(circuit) },
      { label: "Lead time", value: leadTime(controller), note: "For each change" },
      {
        label: "Minimum period",
        value: period ? duration(period / 1000) : "None",
        note: period ? "Billed for each raise" : null,
      },
    ),
    facts({
      Raises: stepList(circuit.planned, 10),
      Confirmed: hasCalendar(controller) && stepList(circuit.booked, 10),
      Tiers: tierList(controller),
    }),
  );
}
