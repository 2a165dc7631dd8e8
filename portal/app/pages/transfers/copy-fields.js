// What to copy and how: the part of the form that transfers and schedules share.
import { everything } from "../../core/api.js";
import { me } from "../../core/permissions.js";
import { useResource } from "../../core/resource.js";
import { button } from "../../ui/buttons.js";
import { anyOf, checkbox, input, quantity, select, sideBySide, textArea } from "../../ui/fields.js";
import { panel } from "../../ui/layout.js";
import { empty, loaded } from "../../ui/states.js";
import { browse } from "./browser.js";

/**
 * @typedef {import("../../core/form.js").Form} Form
 * @typedef {{name: string, label: string, top: string, writable: boolean, foreign: boolean}} Place
 */

/** @returns {Promise<Place[]>} */
async function readPlaces() {
  const [endpoints, inboxes] = await Promise.all([everything("/v1/endpoints"), everything("/v1/inboxes")]);
  const own = endpoints.map(({ name, online, agents }) => ({
    name,
    label: online ? name : `${name} (offline)`,
    top: "/",
    writable: agents.length === 0 || agents.some((agent) => !agent.host?.read_only),
    foreign: false,
  }));
  const lent = inboxes
    .filter((inbox) => inbox.guest === me().tenant)
    .map(({ host, endpoint, path }) => ({
      name: `${host}/${endpoint}`,
      label: `${host}/${endpoint} (inbox)`,
      top: path ?? "/",
      writable: true,
      foreign: true,
    }));
  return [...own, ...new Map(lent.map((place) => [place.name, place])).values()];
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
    "source.endpoint": source.name,
    "destination.endpoint": destination.name,
    "destination.path": destination.foreign ? destination.top : "",
    compare: "size_and_time",
    overwrite: "always",
    metadata: [],
  };
}

/** @type {(form: Form, places: Place[], end: "source" | "destination", picked?: () => void) => View} */
export function locationFields(form, places, end, picked) {
  const isSource = end === "source";
  const place = places.find(({ name }) => name === form.values[`${end}.endpoint`]) ?? places[0];
  /** @param {string} path */
  function choose(path) {
    form.set({ [`${end}.path`]: path });
    picked?.();
  }
  const open = () => browse({ endpoint: place.name, top: place.top, choose, files: isSource });
  const choices = places.filter(({ foreign }) => !(isSource && foreign));
  return sideBySide(
    select(
      form,
      `${end}.endpoint`,
      isSource ? "From" : "To",
      choices.map(({ name, label }) => [name, label]),
      { onChange: picked },
    ),
    input(form, `${end}.path`, isSource ? "Source path" : "Destination path", {
      onChange: picked,
      placeholder: place.foreign ? place.top : isSource ? "/samples" : "/train",
      after: button("Browse", open, { icon: "folder", of: `the ${end}` }),
    }),
  );
}

/** @type {["owner" | "acls" | "xattrs", string][]} */
const METADATA = [
  ["owner", "Owner and group"],
  ["acls", "ACLs"],
  ["xattrs", "Extended attributes"],
];

/** @param {Api.Schema<"CopyOptions"> | null} [options] */
export const metadataOf = (options) =>
  METADATA.filter(([name]) => options?.[name])
    .map(([, label]) => label)
    .join(", ");

/** @param {Form} form */
export const optionFields = (form) => [
  quantity(form, "max_rate_bps", "Rate limit", "Gbit/s", { optional: true }),
  sideBySide(
    select(form, "compare", "Skip a file with the same", [
      ["size_and_time", "Size and time"],
      ["checksum", "Checksum"],
      ["size", "Size"],
      ["existence", "Name"],
    ]),
    select(form, "overwrite", "Replace a file that differs", [
      ["always", "Always"],
      ["unless_newer", "Unless it is newer"],
      ["never", "Never"],
    ]),
  ),
  textArea(form, "options.filters", "Leave out", {
    optional: true,
    hint: "One pattern on each line, such as *.tmp or logs/.",
  }),
  checkbox(form, "delete", "Mirror", "Deletes what the source does not have. You are shown how much first."),
  checkbox(form, "atomic", "Atomic", "The destination must be new, and appears only when it is complete."),
  anyOf(form, "metadata", "Also keep", METADATA, {
    hint: "Each works only where the destination's agent allows it, with --allow-metadata.",
  }),
];

/** @param {Form} form */
export function copyRequest(form) {
  /** @param {string} end */
  function location(end) {
    form.need("text", `${end}.path`);
    // Not trimmed: a name may end with a space.
    return { endpoint: form.need("text", `${end}.endpoint`), path: String(form.values[`${end}.path`]) };
  }
  const { compare, overwrite, atomic, delete: mirror } = form.values;
  const patterns =
    form
      .text("options.filters")
      ?.split("\n")
      .map((line) => line.trim())
      .filter(Boolean) ?? [];
  const kept = Object.fromEntries(METADATA.map(([name]) => [name, form.values.metadata.includes(name)]));
  return {
    source: location("source"),
    destination: location("destination"),
    options: { compare, overwrite, atomic, delete: mirror, ...kept, filters: patterns.map((exclude) => ({ exclude })) },
  };
}
