// The steps from an empty broker to its first transfer. Each is ticked off by what the broker has, not by what was clicked.
import { call, everything, firstPages } from "../core/api.js";
import { count, plural } from "../core/format.js";
import { html } from "../core/html.js";
import { useResource } from "../core/resource.js";
import { button, linkButton } from "../ui/buttons.js";
import { icon } from "../ui/icon.js";
import { muted, page, panel } from "../ui/layout.js";
import { loaded } from "../ui/states.js";
import { notice } from "../ui/status.js";
import { addUser } from "./access/users.js";
import { inviteAgent } from "./endpoints/invites.js";
import { addEndpoint } from "./endpoints/settings.js";
import { addController } from "./network/controllers.js";
import { addLink } from "./network/link-form.js";
import { addSite } from "./network/sites.js";
import { createTenant } from "./tenants/list.js";

async function read() {
  const [topology, controllers, tenants, endpoints, operators, transfers] = await Promise.all([
    call("get", "/v1/topology"),
    everything("/v1/controllers"),
    everything("/v1/tenants"),
    everything("/v1/endpoints"),
    everything("/v1/users"),
    firstPages("/v1/transfers", { state: "succeeded", limit: 1 }, 1),
  ]);
  const ownedBy = (/** @type {string} */ name) => endpoints.filter((it) => it.tenant === name);
  // The steps follow the tenant that has come furthest.
  const progress = (/** @type {string} */ name) => ownedBy(name).reduce((sum, it) => sum + (it.online ? 2 : 1), 0);
  const tenant = tenants.map(({ name }) => name).sort((a, b) => progress(b) - progress(a))[0];
  const users = tenant ? await everything("/v1/users", { tenant }) : [];
  return { ...topology, controllers, tenant, endpoints: ownedBy(tenant), operators, users, first: transfers.items[0] };
}

/**
 * @typedef {object} Step
 * @property {string} title
 * @property {string} text
 * @property {boolean} done
 * @property {boolean} [optional]
 * @property {import("../ui/layout.js").Maybe<string>} [found] What there is so far.
 * @property {import("../ui/layout.js").Maybe<[label: string, action: () => unknown]>} [action]
 */

/** @param {{name: string}[]} all */
const named = (all) =>
  all.length > 4 ? `${all[0].name} and ${count(all.length - 1)} more` : all.map(({ name }) => name).join(", ");

/**
 * @param {Awaited<ReturnType<typeof read>>} broker
 * @returns {Step[]}
 */
function stepsOf({ sites, links, controllers, tenant, endpoints, operators, users, first }) {
  const online = endpoints.filter((it) => it.online);
  const unserved = endpoints.find((it) => !it.online);
  const [admins, members] = [operators.filter((it) => it.role === "admin"), users.filter((it) => it.role !== "viewer")];
  return [
    {
      title: "Your own user",
      text: "A sign-in link works once. With a user that is an admin, you can come back without one.",
      done: admins.length > 0,
      found: named(admins),
      action: ["Add an operator", () => addUser(undefined, "admin")],
    },
    {
      title: "Two sites",
      text: "The places where links end.",
      done: sites.length >= 2,
      found: named(sites),
      action: ["Add a site", addSite],
    },
    {
      title: "A controller",
      text: "It provisions bandwidth on links. Without one, the agents pace themselves.",
      done: controllers.length > 0,
      optional: true,
      found: named(controllers),
      action: ["Add a controller", addController],
    },
    {
      title: "A link",
      text: "It joins two sites, with a capacity that the broker books.",
      done: links.length > 0,
      found: named(links),
      action: sites.length >= 2 && ["Add a link", addLink],
    },
    {
      title: "A tenant",
      text: "A customer, with its own users, endpoints and statement.",
      done: Boolean(tenant),
      found: tenant,
      action: ["Add a tenant", () => createTenant()],
    },
    {
      title: "Two endpoints",
      text: "The tenant's gateways, one at each site. Each comes with an invite for its agent.",
      done: endpoints.length >= 2,
      found: named(endpoints),
      action: tenant && sites.length > 0 && ["Add an endpoint", () => addEndpoint(tenant)],
    },
    {
      title: "Their agents",
      text: "On each gateway, run the command that came with its invite.",
      done: online.length >= 2,
      found: endpoints.length > 0 && `${count(online.length)} of ${plural(endpoints.length, "endpoint")} online`,
      action: unserved && [`New invite for ${unserved.name}`, () => inviteAgent(unserved)],
    },
    {
      title: "A user of the tenant",
      text: "Tenants start transfers, and operators only steer them.",
      done: members.length > 0,
      found: named(members),
      action: tenant && ["Add a user", () => addUser(tenant)],
    },
    {
      title: "The first transfer",
      text: "Sign in as that user, in a private window or after signing out here, and choose New transfer.",
      done: Boolean(first),
      found: first && `A transfer of ${first.tenant} has succeeded`,
    },
  ];
}

/** @type {(step: Step, number: number, isNext: boolean) => View} */
const stepView = ({ title, text, done, optional, found, action }, number, isNext) =>
  html`<li key=${title} class=${done ? "done" : ""} aria-current=${isNext ? "step" : undefined}>
    <span class="mark" role="img" aria-label=${done ? "Done" : "To do"}>${done ? icon("check") : number}</span>
    <div>
      <strong>${title}</strong> ${optional && muted("(optional)")}
      <p class="muted">${text}</p>
      ${found && html`<p>${found}</p>`}
    </div>
    ${action && button(...action, { kind: isNext ? "small primary" : "small" })}
  </li>`;

export const Setup = () =>
  page(
    {
      title: "Set-up",
      lead: "From an empty broker to its first transfer.",
      actions: linkButton("Set prices", "/tariffs", { icon: "tags" }),
    },
    loaded(useResource("setup", read, { every: 2000 }), (broker) => {
      const steps = stepsOf(broker);
      const next = steps.find((it) => !it.done && !it.optional);
      return [
        !next && notice("good", "The broker is set up."),
        panel(html`<ol class="steps">${steps.map((it, index) => stepView(it, index + 1, it === next))}</ol>`),
      ];
    }),
  );
