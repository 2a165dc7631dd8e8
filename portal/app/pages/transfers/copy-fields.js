// From where to where: the part of the form that transfers and schedules share.
import { everything } from "../../core/api.js";
import { inert } from "../../core/format.js";
import { me } from "../../core/permissions.js";
import { useResource } from "../../core/resource.js";
import { button } from "../../ui/buttons.js";
import { input, select, sideBySide } from "../../ui/fields.js";
import { panel } from "../../ui/layout.js";
import { empty, loaded } from "../../ui/states.js";
import { browse, isWritable } from "./browser.js";
import { optionsOf, optionValues, savingFields } from "./options.js";

/**
 * @typedef {import("../../core/form.js").Form} Form
 * @typedef {"source" | "destination"} End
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
    "source.endpoint": source.key,
    "destination.endpoint": destination.key,
    "destination.path": destination.foreign ? destination.top : "",
    ...optionValues(),
  };
}

/** @type {(form: Form, places: Place[], end: End) => Place} */
const chosenPlace = (form, places, end) =>
  places.find(({ key }) => key === form.values[`${end}.endpoint`]) ?? places[0];

/** @type {(form: Form, places: Place[], end: End, picked?: () => void) => View} */
export function locationFields(form, places, end, picked) {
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
      isSource ? "From" : "To",
      choices.map(({ key, label }) => [key, label]),
      { onChange: move },
    ),
    input(form, `${end}.path`, isSource ? "Source path" : "Destination path", {
      onChange: picked,
      placeholder: place.foreign ? place.top : isSource ? "/samples" : "/train",
      after: button("Browse", open, { icon: "folder", of: `the ${end}` }),
    }),
  );
}

/** @type {(form: Form, places: Place[]) => View} */
export const browsableSavingFields = (form, places) =>
  savingFields(form, (end, name, of) => {
    const { name: endpoint, top } = chosenPlace(form, places, end);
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

/** @param {Form} form */
export const endpointsOf = (form) => ({
  source: String(form.values["source.endpoint"]),
  destination: String(form.values["destination.endpoint"]).split(":")[0],
});

/** @param {Form} form */
export function copyRequest(form) {
  const location = (/** @type {End} */ end) => ({ endpoint: endpointsOf(form)[end], path: pathOf(form, end) });
  return { source: location("source"), destination: location("destination"), options: optionsOf(form) };
}
