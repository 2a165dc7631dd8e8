// Adding, changing and removing one link. The API takes the whole topology, on the condition that it is still as it was read.
import { call, change, everything, Problem, readToEdit } from "../../core/api.js";
import { asQuantity, invalid } from "../../core/form.js";
import { ask, edit } from "../../ui/dialog.js";
import { checkbox, disclosure, input, quantity, select, sideBySide } from "../../ui/fields.js";
import { announce, askToRemove, impactView } from "./impact.js";

/** @typedef {import("../../core/form.js").Form} Form */
/** @typedef {Api.Schema<"Link">} Link */
/** @typedef {Api.Schema<"Topology">} Topology */

const controllerNames = async () => (await everything("/v1/controllers")).map(({ name }) => name);

/** @type {(form: Form, topology: Topology, controllers: string[]) => View} */
function linkFields(form, topology, controllers) {
  const sites = topology.sites.map(({ name }) => name).sort();
  return [
    sideBySide(select(form, "from", "Between", sites), select(form, "between", "And", sites)),
    sideBySide(
      quantity(form, "capacity_bps", "Capacity", "Gbit/s", { hint: "In each direction." }),
      input(form, "delay_us", "One-way delay in ms", { inputmode: "decimal", hint: "About 1 ms for 200 km." }),
    ),
    select(form, "controller", "Controller", [["", "None: the agents pace themselves"], ...controllers]),
    disclosure(
      "Addresses, base rate, risk groups and sharing",
      input(form, "addresses", "Addresses", {
        optional: true,
        hint: "The two gateways' own on this link, in the order of the sites, such as 10.77.1.1, 10.77.1.2.",
      }),
      quantity(form, "base_rate_bps", "Base rate", "Mbit/s", {
        optional: true,
        hint: "What it carries when nothing is booked.",
      }),
      input(form, "risk_groups", "Risk groups", {
        optional: true,
        hint: "Links that share one, such as duct-7, can fail together.",
      }),
      checkbox(form, "shared", "Others use it too", "No deadline is promised on it unless their traffic is forecast."),
    ),
  ];
}

/** @type {(form: Form, name: string) => Link} */
function linkOf(form, name) {
  const addresses = form.list("addresses");
  if (![0, 2].includes(addresses.length)) throw invalid("addresses", "give two, one for each end, or none");
  return {
    name,
    between: [form.need("text", "from"), form.need("text", "between")],
    capacity_bps: form.need("number", "capacity_bps"),
    delay_us: Math.round(1000 * form.need("number", "delay_us")),
    controller: form.text("controller"),
    addresses: addresses.length > 0 ? addresses : null,
    base_rate_bps: form.number("base_rate_bps"),
    risk_groups: form.list("risk_groups"),
    shared: Boolean(form.values.shared),
  };
}

/**
 * The broker names a field by its place in the whole topology, and the form by its key alone.
 * @type {(send: typeof call, topology: Topology, dry_run: true | undefined, unchanged: import("../../core/api.js").Condition) => Promise<Api.Schema<"AppliedTopology">>}
 */
export const applyTopology = (send, topology, dry_run, unchanged) =>
  send("put", "/v1/topology", { dry_run }, topology, unchanged).catch((/** @type {Problem} */ error) => {
    const field = error.field?.match(/^(?:links|sites)\[\d+\]\.(\w+)/)?.[1];
    throw field ? invalid(field, error.message.replace(/^link \S+: /, "")) : error;
  });

/**
 * With what differs among its effects.
 * @param {Api.Schema<"AppliedTopology">} applied
 */
const impactOf = ({ changes, impact }) => ({
  ...impact,
  effects: changes.flatMap(({ kind, name, change, details }) =>
    details.length > 0
      ? details.map((it) => it.replace(/^\S+/, (key) => key.replace("_", " ")))
      : `${kind} ${name} is ${change}`,
  ),
});

export async function addLink() {
  const [topology, controllers] = await Promise.all([call("get", "/v1/topology"), controllerNames()]);
  const sites = topology.sites.map(({ name }) => name).sort();
  if (sites.length < 2) throw new Problem({ detail: "a link joins two sites, so add those first" });
  ask({
    title: "Add a link",
    verb: "Add link",
    initial: { from: sites[0], between: sites[1] },
    fields: (form) => [input(form, "name", "Name"), linkFields(form, topology, controllers)],
    async run(form) {
      const added = linkOf(form, form.need("text", "name").toLowerCase());
      const [{ sites, links }, unchanged] = await readToEdit("/v1/topology");
      if (links.some(({ name }) => name === added.name)) throw invalid("name", "there is a link of this name");
      const { impact } = await applyTopology(change, { sites, links: [...links, added] }, undefined, unchanged);
      announce("The link is added.", impact);
    },
  });
}

/** @param {string} name */
async function readWithLink(name) {
  const found = await readToEdit("/v1/topology");
  if (!found[0].links.some((it) => it.name === name))
    throw new Problem({ detail: `the topology no longer has a link named ${name}` });
  return found;
}

/** @param {string} name */
export async function changeLink(name) {
  const controllers = await controllerNames();
  return edit(
    () => readWithLink(name),
    (topology, unchanged) => {
      const [old] = topology.links.filter((it) => it.name === name);
      /** @param {Form} form */
      const edited = (form) => ({
        ...topology,
        links: topology.links.map((it) => (it === old ? linkOf(form, name) : it)),
      });
      return {
        title: `Change the link ${name}`,
        verb: "Change link",
        initial: {
          from: old.between[0],
          between: old.between[1],
          capacity_bps: asQuantity(old.capacity_bps, "rate"),
          delay_us: String(old.delay_us / 1000),
          controller: old.controller,
          addresses: old.addresses?.join(", "),
          base_rate_bps: asQuantity(old.base_rate_bps, "rate"),
          risk_groups: old.risk_groups?.join(", "),
          shared: old.shared,
        },
        fields: (form) => linkFields(form, topology, controllers),
        async review(form) {
          const applied = await applyTopology(call, edited(form), true, unchanged);
          if (applied.changes.length === 0) throw new Problem({ detail: "you have changed nothing" });
          return impactView(impactOf(applied));
        },
        run: async (form) =>
          announce("The link is changed.", (await applyTopology(change, edited(form), undefined, unchanged)).impact),
      };
    },
  );
}

/** @param {string} name */
export const removeLink = (name) =>
  askToRemove({
    kind: "link",
    name,
    text: "Its tasks move to other paths, where there is room. To take it out of use for a while, drain it instead.",
    async remove(send, { dry_run }) {
      const [{ sites, links }, unchanged] = await readWithLink(name);
      const rest = { sites, links: links.filter((it) => it.name !== name) };
      return impactOf(await applyTopology(send, rest, dry_run, unchanged));
    },
  });
