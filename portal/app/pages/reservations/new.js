import { everything } from "../../core/api.js";
import { asLocalTime, draft, invalid, useForm } from "../../core/form.js";
import { ms } from "../../core/format.js";
import { mayCreate } from "../../core/permissions.js";
import { useResource } from "../../core/resource.js";
import {
  anyOf,
  checkbox,
  disclosure,
  formError,
  formOf,
  input,
  oneOf,
  quantity,
  select,
  sideBySide,
  submitButton,
  timeInput,
} from "../../ui/fields.js";
import { labelsField } from "../../ui/labels.js";
import { aside, card, columns, page, panel } from "../../ui/layout.js";
import { refusal } from "../../ui/refusal.js";
import { empty, loaded, trial } from "../../ui/states.js";
import { notice } from "../../ui/status.js";
import { h } from "../../vendor/preact.js";
import { Availability } from "./availability.js";
import { reserve, reviewReservation, summary, tryOut } from "./review.js";
import { valuesFor } from "./window.js";

/** @typedef {import("../../core/form.js").Form} Form */

/** @type {(endpoints: string[], shape: string) => string[][]} */
function pairsOf(endpoints, shape) {
  if (shape === "ring" && endpoints.length > 2)
    return endpoints.map((name, index) => [name, endpoints[(index + 1) % endpoints.length]]);
  return endpoints.flatMap((first, index) => endpoints.slice(index + 1).map((second) => [first, second]));
}

/** @type {(form: Form, endpoints: string[]) => Record<string, string[]>} */
export const prefixesOf = (form, endpoints) =>
  Object.fromEntries(
    endpoints.map((name) => [name, form.list(`prefixes.${name}`)]).filter(([, list]) => list.length > 0),
  );

/** @param {Form} form */
function requestOf(form) {
  const { endpoints, shape, protect, purpose } = form.values;
  if (endpoints.length < 2) throw invalid("endpoints", "choose at least two");
  const roundTrip = form.number("max_rtt_us");
  return {
    endpoints,
    shape: endpoints.length > 2 ? shape : undefined,
    rate_bps: form.need("number", "rate_bps"),
    duration_s: form.need("number", "duration_s"),
    start: form.time("start"),
    burst_bps: form.number("burst_bps"),
    max_rtt_us: roundTrip && Math.round(roundTrip * 1000),
    protect,
    purpose: purpose || undefined,
    prefixes: /** @type {any} */ (prefixesOf(form, endpoints)),
    dscp: form.number("dscp"),
  };
}

/** @param {Form} form */
const optionFields = (form) => [
  sideBySide(
    quantity(form, "burst_bps", "Burst up to", "Gbit/s", {
      optional: true,
      hint: "In total, while capacity is spare.",
    }),
    input(form, "max_rtt_us", "Longest round trip in ms", { optional: true, inputmode: "decimal" }),
  ),
  select(form, "purpose", "Purpose", [
    ["", "Not stated"],
    ["training", "Training"],
    ["inference", "Inference"],
    ["access", "Remote access"],
  ]),
  form.values.endpoints.map((/** @type {string} */ name) =>
    input(form, `prefixes.${name}`, `Prefixes at ${name}`, {
      optional: true,
      hint: "Hosts whose traffic the network serves directly, such as RoCE.",
    }),
  ),
  input(form, "dscp", "DSCP of that traffic", { optional: true, inputmode: "numeric" }),
];

/** @param {{names: string[]}} props */
function ReservationForm({ names }) {
  const form = useForm({ endpoints: names.slice(0, 2), shape: "mesh", duration_s: "4 hours" });
  const request = draft(() => requestOf(form));
  const offer = useResource(request, async () => (request ? tryOut(request) : undefined), {
    settle: 250,
    every: 15_000,
  });
  const start = ms(draft(() => form.time("start")) ?? Date.now());
  const priced = !offer.busy && !offer.error && offer.data && !offer.data.refusal;
  const submit = async () =>
    (priced ? reserve : reviewReservation)({ ...requestOf(form), labels: form.labels("labels") });

  const terms = card(
    "What",
    anyOf(form, "endpoints", "Between", names),
    form.values.endpoints.length > 2 &&
      oneOf(form, "shape", "Join", [
        ["mesh", "Every pair"],
        ["ring", "In a ring"],
      ]),
    sideBySide(
      quantity(form, "rate_bps", "Rate", "Gbit/s", { hint: "Guaranteed each way." }),
      quantity(form, "duration_s", "For", "hours"),
    ),
    timeInput(form, "start", "Start", { optional: true, hint: "Leave it empty to start as soon as the network can." }),
    checkbox(form, "protect", "Protect", "Books the full rate on two paths that cannot fail together."),
    labelsField(form),
    disclosure("More options", optionFields(form)),
  );
  const quote = request
    ? trial(offer, (it) =>
        it.refusal ? refusal(it.refusal, (change) => form.set(valuesFor(change, start))) : summary(it),
      )
    : empty("receipt", "No quote yet", "Give two endpoints, a rate and a length.");
  return formOf(
    form,
    submit,
    h(Availability, {
      pairs: pairsOf(form.values.endpoints, form.values.shape),
      protect: Boolean(form.values.protect),
      wanted: request && {
        start,
        end: start + request.duration_s * 1000,
        value: request.rate_bps,
        fits: !offer.data?.refusal && !offer.error,
      },
      pick: (at) => form.set({ start: at > Date.now() ? asLocalTime(at) : "" }),
    }),
    columns(
      terms,
      aside(
        card("Quote", quote),
        formError(form),
        mayCreate("reservations")
          ? submitButton(form, "Reserve", "primary large")
          : notice("busy", "Viewers can get quotes. Reserving takes a member."),
      ),
    ),
  );
}

export function NewReservation() {
  const endpoints = useResource("endpoints", () => everything("/v1/endpoints"));
  return page(
    { title: "New reservation", parent: ["Reservations", "/reservations"] },
    loaded(endpoints, (all) =>
      all.length < 2
        ? panel(
            empty(
              "server",
              "A reservation needs two endpoints",
              "Ask your operator to add an endpoint at each of your sites.",
            ),
          )
        : h(ReservationForm, { names: all.map(({ name }) => name) }),
    ),
  );
}
