// Endpoints as operators see them: those of one tenant, or of all.
import { count, rate } from "../../core/format.js";
import { may } from "../../core/permissions.js";
import { useList } from "../../core/resource.js";
import { button } from "../../ui/buttons.js";
import { link, page, panel, row, twoLines } from "../../ui/layout.js";
import { empty } from "../../ui/states.js";
import { pagedTable } from "../../ui/table.js";
import { keptStat } from "./deadlines.js";
import { endpointBadge } from "./detail.js";
import { inviteAgent, invitesCard, mayInvite } from "./invites.js";
import { addEndpoint, changeEndpoint, removeEndpoint } from "./settings.js";

/**
 * @param {boolean} ofAllTenants
 * @returns {import("../../ui/table.js").Column<Api.Endpoint>[]}
 */
export function endpointColumns(ofAllTenants) {
  /** @param {Api.Endpoint} it */
  function actions(it) {
    const of = ofAllTenants ? `${it.tenant}/${it.name}` : it.name;
    return row(
      mayInvite() && button("Invite", () => inviteAgent(it), { kind: "small", of: `an agent to ${of}` }),
      button("Change", () => changeEndpoint(it.id), { kind: "small", of }),
      button("Remove", () => removeEndpoint(it), { kind: "small danger", of }),
    );
  }
  return [
    ["Endpoint", (it) => twoLines(link(it.name, `/endpoints/${it.id}`), `At site ${it.site}`)],
    ofAllTenants && ["Tenant", (it) => link(it.tenant, `/tenants/${it.tenant}`)],
    [
      "State",
      (it) => twoLines(endpointBadge(it), it.agents.some((agent) => agent.problem) && "An agent has a problem"),
    ],
    [
      "Deadlines kept",
      (it) => {
        const { value, note } = keptStat(it.deadlines);
        return twoLines(value, note);
      },
    ],
    ["Highest rate", (it) => (it.max_rate_bps ? rate(it.max_rate_bps) : "Not declared"), "number"],
    ["Files/s", (it) => (it.max_files_per_s ? count(it.max_files_per_s) : "Not declared"), "number"],
    may("admin", "endpoints") && ["Actions", actions, "actions"],
  ];
}

export const AllEndpoints = () =>
  page(
    {
      title: "Endpoints",
      lead: "Every tenant's places on the network.",
      actions: mayInvite() && button("Add an endpoint", () => addEndpoint(), { icon: "plus", kind: "primary" }),
    },
    panel(
      pagedTable(
        useList("/v1/endpoints", { limit: 50 }, { every: 3000 }),
        endpointColumns(true),
        empty("server", "No endpoints", "Give each tenant one at each site that it may use."),
      ),
    ),
    invitesCard(),
  );
