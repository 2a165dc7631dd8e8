// The sites, links and controllers that the broker plans on.
import { call, everything } from "../../core/api.js";
import { count, delay, inert, rate } from "../../core/format.js";
import { html } from "../../core/html.js";
import { may } from "../../core/permissions.js";
import { useResource } from "../../core/resource.js";
import { button, download } from "../../ui/buttons.js";
import { card, link, muted, page, row, twoLines } from "../../ui/layout.js";
import { empty, loaded } from "../../ui/states.js";
import { table } from "../../ui/table.js";
import { useState } from "../../vendor/hooks.js";
import { h } from "../../vendor/preact.js";
import { addController, changeController, DRIVERS, removeController } from "./controllers.js";
import { addLink, changeLink, removeLink } from "./link-form.js";
import { addSite, removeSite, renameSite } from "./sites.js";

const FIRST_ROWS = 20;

const read = () =>
  Promise.all([call("get", "/v1/topology"), everything("/v1/controllers"), everything("/v1/endpoints")]);

const exportFile = async () => download("topology.toml", (await call("get", "/v1/topology/file")).toml);

/**
 * @template {{name: string}} T
 * @typedef {object} Listing
 * @property {string} kind
 * @property {T[]} rows
 * @property {import("../../ui/table.js").Column<T>[]} columns
 * @property {View} whenEmpty
 * @property {() => unknown} add
 * @property {[label: string, action: (row: T) => unknown]} edit
 * @property {(row: T) => unknown} remove
 */

/**
 * @template {{name: string}} T
 * @param {Listing<T> & {title: string}} props
 */
function Part({ title, kind, rows, columns, whenEmpty, add, edit: [label, edit], remove }) {
  const [complete, setComplete] = useState(false);
  const admin = may("admin", "network");
  const sorted = rows.toSorted((a, b) => a.name.localeCompare(b.name, "en", { numeric: true }));
  /** @param {T} it */
  const actions = (it) =>
    row(
      button(label, () => edit(it), { kind: "small", of: `${kind} ${it.name}` }),
      button("Remove", () => remove(it), { kind: "small danger", of: `${kind} ${it.name}` }),
    );
  return card(
    { title, actions: admin && button(`Add a ${kind}`, add, { icon: "plus", kind: "small" }) },
    table(
      complete ? sorted : sorted.slice(0, FIRST_ROWS),
      [...columns, admin && ["Actions", actions, "actions"]],
      whenEmpty,
    ),
    !complete &&
      rows.length > FIRST_ROWS &&
      html`<div class="more">${button(`Show all ${count(rows.length)}`, () => setComplete(true), { of: `${kind}s` })}</div>`,
  );
}

/** @type {<T extends {name: string}>(title: string, listing: Listing<T>) => View} */
const part = (title, listing) => h(/** @type {any} */ (Part), { title, ...listing });

/** @param {Awaited<ReturnType<typeof read>>} found */
const parts = ([{ sites, links }, controllers, endpoints]) => [
  part("Sites", {
    kind: "site",
    rows: sites,
    columns: [
      ["Site", (it) => it.name, "wide"],
      ["Links", ({ name }) => count(links.filter((it) => it.between.includes(name)).length), "number"],
      ["Endpoints", ({ name }) => count(endpoints.filter((it) => it.site === name).length), "number"],
    ],
    whenEmpty: empty("building", "No sites", "A site is a place where links end."),
    add: addSite,
    edit: ["Rename", ({ name }) => renameSite(name)],
    remove: ({ name }) => removeSite(name),
  }),
  part("Links", {
    kind: "link",
    rows: links,
    columns: [
      ["Link", (it) => twoLines(link(it.name, `/links/${it.name}`), it.between.join(" ↔ ")), "wide"],
      ["Controller", (it) => it.controller ?? muted("None")],
      ["Capacity", (it) => twoLines(rate(it.capacity_bps), it.shared && "Shared"), "number"],
      ["Delay", (it) => delay(it.delay_us), "number"],
    ],
    whenEmpty: empty("cable", "No links", "A link joins two sites, with a capacity in each direction."),
    add: addLink,
    edit: ["Change", ({ name }) => changeLink(name)],
    remove: ({ name }) => removeLink(name),
  }),
  part("Controllers", {
    kind: "controller",
    rows: controllers,
    columns: [
      ["Controller", (it) => twoLines(it.name, inert(it.url)), "wide"],
      ["Driver", (it) => DRIVERS[it.driver].name],
      ["Links", ({ name }) => count(links.filter((it) => it.controller === name).length), "number"],
    ],
    whenEmpty: empty("wrench", "No controllers", "Without one, only the agents' pacing enforces rates."),
    add: addController,
    edit: ["Change", changeController],
    remove: removeController,
  }),
];

export const Topology = () =>
  page(
    {
      title: "Topology",
      lead: "The sites and links that the broker plans on, and the controllers that provision them.",
      actions: button("Export", exportFile, { icon: "download" }),
    },
    loaded(useResource("topology", read, { every: 10_000 }), parts),
  );
