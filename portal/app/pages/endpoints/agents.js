// Inviting, showing and revoking agents, for tenants and operators alike.
import { change } from "../../core/api.js";
import { DASH, moment, shortId } from "../../core/format.js";
import { may } from "../../core/permissions.js";
import { button } from "../../ui/buttons.js";
import { confirm } from "../../ui/dialog.js";
import { ago, code, twoLines } from "../../ui/layout.js";
import { reveal } from "../../ui/secret.js";
import { badge } from "../../ui/status.js";

/** @typedef {Api.Schema<"Agent">} Agent */

/** @param {Api.Schema<"NewInvite">} request */
export async function invite(request) {
  const { endpoint, context, expires_at } = await change("post", "/v1/invites", {}, request);
  reveal({
    title: `Invite for ${endpoint}`,
    text: `Take the file to the gateway and start the agent with it. It works once, until ${moment(expires_at)}.`,
    file: [`${endpoint}.invite`, context],
    command: `spanlease agent run --dir agent --invite ${endpoint}.invite --root /data`,
  });
}

/** @param {Agent} agent */
const nameOf = ({ id }) => shortId(id);

/** @param {Agent} agent */
const revoke = (agent) =>
  confirm({
    title: `Revoke agent ${nameOf(agent)}?`,
    text: "It is disconnected, and needs a new invite to come back. Its tasks move to the endpoint's other agents, or wait.",
    verb: "Revoke agent",
    run: () => change("delete", "/v1/agents/{id}", { id: agent.id }),
    done: "The agent is revoked.",
  });

/** @returns {import("../../ui/table.js").Column<Agent>[]} */
export const agentColumns = () => [
  ["Agent", (it) => twoLines(code(nameOf(it)), it.host?.addresses.join(", ")), "fifth"],
  [
    "State",
    (it) =>
      twoLines(
        badge(it.online ? "online" : "offline"),
        !it.online && it.last_seen_at && ["Last seen ", ago(it.last_seen_at)],
      ),
    "fifth",
  ],
  [
    "Storage",
    ({ host }) => (!host ? DASH : !host.has_root ? "None" : host.read_only ? "Read-only" : "Read and write"),
    "fifth",
  ],
  ["Release", (it) => it.host?.release ?? DASH],
  may("admin", "endpoints") && [
    "Actions",
    (it) => button("Revoke", () => revoke(it), { kind: "small danger", of: `agent ${nameOf(it)}` }),
    "actions",
  ],
];
