import { count, rate } from "../../core/format.js";
import { useList } from "../../core/resource.js";
import { button, linkButton } from "../../ui/buttons.js";
import { card, page, panel, present } from "../../ui/layout.js";
import { empty, loaded } from "../../ui/states.js";
import { showMore, table } from "../../ui/table.js";
import { browse } from "../transfers/browser.js";
import { agentColumns } from "./agents.js";
import { deadlineStats } from "./deadlines.js";
import { inviteAgent, invitesCard, mayInvite } from "./invites.js";

/** @param {Api.Endpoint} endpoint */
function endpointCard(endpoint) {
  const { id, name, site, max_rate_bps, max_files_per_s, agents } = endpoint;
  const limits = [
    max_rate_bps && `up to ${rate(max_rate_bps)}`,
    max_files_per_s && `${count(max_files_per_s)} files/s`,
  ];
  const actions = [
    linkButton("Capacity", `/endpoints/${id}`, { kind: "small", of: `of ${name}` }),
    agents.some((agent) => agent.online && agent.host?.has_root) &&
      button("Browse", () => browse({ endpoint: name }), { icon: "folder", kind: "small", of: name }),
    mayInvite() &&
      button("Invite an agent", () => inviteAgent(endpoint), { icon: "plus", kind: "small", of: `to ${name}` }),
  ];
  return card(
    { title: name, lead: present([`At site ${site}`, ...limits]).join(", "), actions },
    deadlineStats(endpoint),
    table(
      agents,
      agentColumns(),
      empty("server", "No agent has enrolled", "An admin's invite lets one run on this site's gateway."),
    ),
  );
}

export function Endpoints() {
  const endpoints = useList("/v1/endpoints", { limit: 25 }, { every: 3000 });
  return page(
    { title: "Endpoints", lead: "Your places on the network, and the agents that serve them." },
    loaded(endpoints, ({ items }) =>
      items.length === 0
        ? panel(empty("server", "No endpoints", "Ask your operator to add an endpoint at each of your sites."))
        : [items.map(endpointCard), showMore(endpoints), invitesCard()],
    ),
  );
}
