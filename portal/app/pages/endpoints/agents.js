// Showing and revoking agents, for tenants and operators alike.
import { change } from "../../core/api.js";
import { DASH, ID, sentence, shortId } from "../../core/format.js";
import { may } from "../../core/permissions.js";
import { button } from "../../ui/buttons.js";
import { confirm } from "../../ui/dialog.js";
import { ago, code, row, twoLines } from "../../ui/layout.js";
import { badge } from "../../ui/status.js";

/** @typedef {Api.Schema<"Agent">} Agent */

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

/**
 * With other agents named as the table names them.
 * @param {string} problem
 */
const inShort = (problem) =>
  sentence(problem)
    .split(ID)
    .map((part, index) => (index % 2 ? code(shortId(part)) : part));

/** @returns {import("../../ui/table.js").Column<Agent>[]} */
export const agentColumns = (withActions = true) => [
  ["Agent", (it) => twoLines(code(nameOf(it)), it.host?.addresses.join(", ")), "fifth"],
  [
    "State",
    (it) =>
      twoLines(
        row(badge(it.online ? "online" : "offline"), it.problem && badge("warning")),
        it.problem ? inShort(it.problem) : !it.online && it.last_seen_at && ["Last seen ", ago(it.last_seen_at)],
      ),
    "fifth",
  ],
  [
    "Storage",
    ({ host }) => (!host ? DASH : !host.has_root ? "None" : host.read_only ? "Read-only" : "Read and write"),
    "fifth",
  ],
  ["Release", (it) => it.host?.release ?? DASH],
  withActions &&
    may("admin", "endpoints") && [
      "Actions",
      (it) => button("Revoke", () => revoke(it), { kind: "small danger", of: `agent ${nameOf(it)}` }),
      "actions",
    ],
];
