// One endpoint: how its promises have held, and the figures that new ones count on.
import { change } from "../../core/api.js";
import { count, plural, rate } from "../../core/format.js";
import { replace } from "../../core/location.js";
import { isOperator, may } from "../../core/permissions.js";
import { useGet } from "../../core/resource.js";
import { button } from "../../ui/buttons.js";
import { confirm } from "../../ui/dialog.js";
import { ago, card, code, facts, muted, page, twoLines } from "../../ui/layout.js";
import { loaded } from "../../ui/states.js";
import { badge } from "../../ui/status.js";
import { table } from "../../ui/table.js";
import { agentColumns } from "./agents.js";
import { deadlineStats } from "./deadlines.js";
import { inviteAgent, invitesCard, mayInvite } from "./invites.js";
import { changeEndpoint, overrideLimits, removeEndpoint } from "./settings.js";

/** @typedef {Api.Schema<"Capacity">} Capacity */

/** @param {number} value */
const fileRate = (value) => `${count(value)} files/s`;

/** @type {Record<Capacity["figure"], {name: string, meaning: string, format: (value: number) => string}>} */
const FIGURES = {
  packets: { name: "Packets", meaning: "What one gateway can encrypt and send, or receive", format: rate },
  hashing: { name: "Hashing", meaning: "The holes of sparse files, which are not sent", format: rate },
  reading: { name: "Reading", meaning: "Data from its storage", format: rate },
  writing: { name: "Writing", meaning: "Data to its storage", format: rate },
  reading_files: { name: "Reading files", meaning: "Files from its storage", format: fileRate },
  writing_files: { name: "Writing files", meaning: "Files to its storage", format: fileRate },
  listing: { name: "Listing", meaning: "The scan before a copy", format: fileRate },
};

/** @param {Capacity} capacity */
const sourceOf = ({ source, samples }) =>
  ({
    declared: "Declared by an operator",
    assumed: "Assumed",
    self_test: "Its agent's self-test",
    reached: "Reached by a transfer",
    transfers: `${plural(samples, "measurement")} of transfers`,
  })[source];

/** @type {import("../../ui/table.js").Column<Capacity>[]} */
const COLUMNS = [
  ["Figure", ({ figure }) => twoLines(FIGURES[figure].name, FIGURES[figure].meaning), "wide"],
  ["Planned", ({ figure, planned }) => FIGURES[figure].format(planned), "number"],
  ["From", sourceOf],
  [
    "Last measured",
    ({ figure, measured, measured_at }) =>
      measured == null ? muted("Not measured") : twoLines(FIGURES[figure].format(measured), ago(measured_at)),
    "number",
  ],
];

/** @param {Api.Endpoint} endpoint */
export const endpointBadge = ({ online, agents }) =>
  badge(online ? "online" : agents.length > 0 ? "offline" : "no_agent");

/** @param {Api.Endpoint} endpoint */
const reset = ({ id, tenant, name }) =>
  confirm({
    title: `Reset the measurements of ${tenant}/${name}?`,
    text: "What transfers have shown is forgotten, and its agents test themselves again once they are idle, unless both its rate and its files per second are declared. What is declared stays. A promise that no longer fits is put at risk.",
    verb: "Reset measurements",
    run: () => change("delete", "/v1/endpoints/{id}/capacity", { id }),
    done: "The measurements are reset.",
  });

/** @param {Api.Endpoint} it */
const details = (it) =>
  facts({
    Id: code(it.id),
    Agents: `${count(it.agents.filter((agent) => agent.online).length)} of ${count(it.agents.length)} online`,
    "Most tasks at once": it.max_tasks == null ? "Not known until an agent connects" : count(it.max_tasks),
  });

/** @param {{id: string}} props */
export function EndpointPage({ id }) {
  const endpoint = useGet("/v1/endpoints/{id}", { id }, { every: 3000 });
  const { data } = endpoint;
  const operates = isOperator() && may("admin", "endpoints");
  const actions = data &&
    operates && [
      button("Change", () => changeEndpoint(id), { icon: "pencil" }),
      button("Remove", () => removeEndpoint(data, () => replace(`/tenants/${data.tenant}`)), {
        icon: "trash-2",
        kind: "danger",
      }),
    ];
  return page(
    {
      title: data?.name ?? "Endpoint",
      lead: data && `At site ${data.site}`,
      parent: isOperator() ? data && [data.tenant, `/tenants/${data.tenant}`] : ["Endpoints", "/endpoints"],
      badges: data && endpointBadge(data),
      actions,
    },
    loaded(endpoint, (it) => [
      card(
        {
          title: "Deadlines",
          lead: "Transfers from and to it that were promised one. Rates are of those that succeeded.",
        },
        deadlineStats(it),
      ),
      card(
        {
          title: "Capacity",
          lead: "What promises count on. A measurement is used with a margin, and a declaration overrides it.",
          actions: operates && [
            button("Override", () => overrideLimits(id), { icon: "pencil", kind: "small" }),
            button("Reset measurements", () => reset(it), { icon: "rotate-cw", kind: "small danger" }),
          ],
        },
        table(it.capacity ?? [], COLUMNS),
      ),
      card(
        {
          title: "Agents",
          actions:
            operates &&
            mayInvite() &&
            button("Invite an agent", () => inviteAgent(it), { icon: "plus", kind: "small" }),
        },
        table(it.agents, agentColumns(operates), muted("None has enrolled.")),
      ),
      operates && invitesCard({ tenant: it.tenant, endpoint: it.name }),
      card("Details", details(it)),
    ]),
  );
}
