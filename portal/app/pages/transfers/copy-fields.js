// From where to where: the part of the form that transfers and schedules share.
import { everything } from "../../core/api.js";
import { invalid } from "../../core/form.js";
import { inert } from "../../core/format.js";
import { html } from "../../core/html.js";
import { me } from "../../core/permissions.js";
import { useResource } from "../../core/resource.js";
import { button } from "../../ui/buttons.js";
import { anyOf, disclosure, input, select, sideBySide } from "../../ui/fields.js";
import { panel, row } from "../../ui/layout.js";
import { empty, loaded } from "../../ui/states.js";
import { useLayoutEffect, useRef } from "../../vendor/hooks.js";
import { browse, isWritable } from "./browser.js";
import { optionsOf, optionValues, savingFields } from "./options.js";

const MOST_DESTINATIONS = 32;

/**
 * @typedef {import("../../core/form.js").Form} Form
 * @typedef {string} End The API's name for it: `source`, `destination`, or one such as `destinations[2]`.
 * @typedef {object} Place
 * @property {string} key Its endpoint's name. A further inbox at one endpoint has a colon and its path too.
 * @property {string} name
 * @property {string} label
 * @property {string} top
 * @property {boolean} writable
 * @property {boolean} foreign
 */

/** @returns {Promise<Place[]>} */
async function readPlaces() {
  const [endpoints, inboxes] = await Promise.all([everything("/v1/endpoints"), everything("/v1/inboxes")]);
  const own = endpoints.map((it) => ({
    key: it.name,
    name: it.name,
    label: it.online ? it.name : `${it.name} (offline)`,
    top: "/",
    writable: isWritable(it),
    foreign: false,
  }));
  const lent = inboxes
    .filter((inbox) => inbox.guest === me().tenant)
    .map(({ host, endpoint, path }) => ({
      name: `${host}/${endpoint}`,
      label: `${host}/${endpoint}:${inert(path ?? "/")} (inbox)`,
      top: path ?? "/",
      writable: true,
      foreign: true,
    }))
    .map((it, _, all) => ({
      ...it,
      key: it === all.find(({ name }) => name === it.name) ? it.name : `${it.name}:${it.top}`,
    }));
  return [...own, ...lent];
}

/**
 * Shows a form once there are two places to copy between.
 * @param {(places: Place[]) => View} show
 */
export function usePlaces(show) {
  return loaded(useResource("places", readPlaces), (places) =>
    places.length < 2 || places[0].foreign
      ? panel(
          empty("server", "A copy needs two endpoints", "Ask your operator to add an endpoint at each of your sites."),
        )
      : show(places),
  );
}

/** @param {Place[]} places */
export function initialCopy(places) {
  const source = places.find((place) => !place.writable) ?? places[0];
  const others = places.filter((place) => place !== source);
  const destination = others.find((place) => place.writable) ?? others[0];
  return {
    destination_count: 1,
    via: [],
    "source.endpoint": source.key,
    "destination.endpoint": destination.key,
    "destination.path": destination.foreign ? destination.top : "",
    ...optionValues(),
  };
}

/** @type {(form: Form, places: Place[], end: End) => Place} */
const chosenPlace = (form, places, end) =>
  places.find(({ key }) => key === form.values[`${end}.endpoint`]) ?? places[0];

/** @type {(count: number) => End[]} */
export const endsFor = (count) =>
  Array.from({ length: count }, (_, index) => (count === 1 ? "destination" : `destinations[${index}]`));
/** @param {Form} form */
const destinationEnds = (form) => endsFor(form.values.destination_count);
/** @type {(form: Form, end: End) => string} */
const endpointAt = (form, end) => String(form.values[`${end}.endpoint`]).split(":")[0];
/** The source's comes first. @param {Form} form */
const endpointsInUse = (form) => ["source", ...destinationEnds(form)].map((end) => endpointAt(form, end));

/**
 * One that has since become the source or a destination is no relay.
 * @param {Form} form
 */
function relaysOf(form) {
  const via = /** @type {string[]} */ (form.values.via).filter((name) => !endpointsInUse(form).includes(name));
  return via.length > 0 ? via : undefined;
}

/** @type {(form: Form, places: Place[], end: End, picked?: () => void, among?: {number: number, remove: () => void}) => View} */
function locationFields(form, places, end, picked, among) {
  const number = among ? ` ${among.number}` : "";
  const isSource = end === "source";
  const place = chosenPlace(form, places, end);
  /** @param {string} path */
  function choose(path) {
    form.set({ [`${end}.path`]: path });
    picked?.();
  }
  /** @param {{currentTarget: HTMLSelectElement}} event */
  function move({ currentTarget }) {
    const next = places.find(({ key }) => key === currentTarget.value);
    const path = String(form.values[`${end}.path`] ?? "");
    // An inbox can be written only below its own directory.
    if (next?.foreign && !`${path}/`.startsWith(next.top.replace(/\/?$/, "/"))) form.set({ [`${end}.path`]: next.top });
    picked?.();
  }
  const open = () => browse({ endpoint: place.name, top: place.top, choose, files: isSource });
  const choices = places.filter(({ foreign }) => !(isSource && foreign));
  return sideBySide(
    select(
      form,
      `${end}.endpoint`,
      isSource ? "From" : `To${number}`,
      choices.map(({ key, label }) => [key, label]),
      { onChange: move },
    ),
    input(form, `${end}.path`, isSource ? "Source path" : `Destination path${number}`, {
      onChange: picked,
      placeholder: place.foreign ? place.top : isSource ? "/samples" : "/train",
      after: [
        button("Browse", open, { icon: "folder", of: among ? `destination${number}` : `the ${end}` }),
        among && button(`Remove destination${number}`, among.remove, { icon: "x", kind: "quiet bare" }),
      ],
    }),
  );
}

/**
 * The source, the destinations and the relays.
 * @type {(form: Form, places: Place[], picked?: () => void) => View}
 */
export function useRouteFields(form, places, picked) {
  const ends = destinationEnds(form);
  const rows = ends.map((end) => ({ key: form.values[`${end}.endpoint`], path: form.values[`${end}.path`] ?? "" }));
  const free = places.filter(({ name }) => !endpointsInUse(form).includes(name));
  const list = useRef(/** @type {HTMLElement | null} */ (null));
  // The button that was pressed may have gone, so the focus goes to the row that is new, or that has moved up.
  const focused = useRef(-1);
  useLayoutEffect(() => list.current?.querySelectorAll("select")[focused.current]?.focus(), [ends.length]);

  /** @type {(next: typeof rows, focus: number) => void} */
  function setRows(next, focus) {
    const values = endsFor(next.length).flatMap((end, index) => [
      [`${end}.endpoint`, next[index].key],
      [`${end}.path`, next[index].path],
    ]);
    focused.current = Math.min(focus, next.length - 1);
    form.set({ destination_count: next.length, ...Object.fromEntries(values) });
  }
  function add() {
    const place = free.find(({ writable }) => writable) ?? free[0];
    setRows([...rows, { key: place.key, path: place.foreign ? place.top : rows[rows.length - 1].path }], rows.length);
  }
  /** @param {number} index */
  const among = (index) => ({ number: index + 1, remove: () => setRows(rows.toSpliced(index, 1), index) });
  const relays = free.filter(({ foreign }) => !foreign);
  return [
    locationFields(form, places, "source", picked),
    html`<div class="stack" ref=${list}>
      ${ends.map((end, index) => locationFields(form, places, end, picked, ends.length > 1 ? among(index) : undefined))}
    </div>`,
    free.length > 0 &&
      ends.length < MOST_DESTINATIONS &&
      row(button("Add destination", add, { icon: "plus", kind: "small" })),
    relays.length > 0 &&
      disclosure(
        "Relays",
        anyOf(
          form,
          "via",
          "May pass through",
          relays.map(({ name, label }) => [name, label]),
          {
            optional: true,
            hint: "Up to 8 more of your endpoints, which pass the data on where that is faster. They store none of it.",
          },
        ),
      ),
  ];
}

/** @type {(form: Form, places: Place[]) => View} */
export const browsableSavingFields = (form, places) =>
  savingFields(form, (end, name, of) => {
    const { name: endpoint, top } = chosenPlace(form, places, end === "source" ? end : destinationEnds(form)[0]);
    const open = () => browse({ endpoint, top, choose: (path) => form.set({ [name]: path }), files: true });
    return button("Browse", open, { icon: "folder", of });
  });

/**
 * Not trimmed, since a name may end with a space.
 * @type {(form: Form, end: End) => string}
 */
export function pathOf(form, end) {
  form.need("text", `${end}.path`);
  return String(form.values[`${end}.path`]);
}

/**
 * As a request names its destinations.
 * @template T
 * @param {T[]} all
 * @returns {{destination?: T, destinations?: T[]}}
 */
export const oneOrSeveral = (all) => (all.length === 1 ? { destination: all[0] } : { destinations: all });

/** @param {Form} form */
export const endpointsOf = (form) => ({
  source: endpointAt(form, "source"),
  ...oneOrSeveral(destinationEnds(form).map((end) => endpointAt(form, end))),
  via: relaysOf(form),
});

/** @param {Form} form */
export function copyRequest(form) {
  const location = (/** @type {End} */ end) => ({ endpoint: endpointAt(form, end), path: pathOf(form, end) });
  const [source, ends] = [location("source"), destinationEnds(form)];
  const taken = endpointsInUse(form);
  const repeated = ends.length > 1 && ends.find((_, index) => taken.indexOf(taken[index + 1]) <= index);
  if (repeated) throw invalid(`${repeated}.endpoint`, "this endpoint is in the copy already: choose another");
  return { source, ...oneOrSeveral(ends.map(location)), via: relaysOf(form), options: optionsOf(form) };
}
