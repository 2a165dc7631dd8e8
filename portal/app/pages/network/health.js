// Controllers, their circuits and agents, with what is failing first.
import { everything } from "../../core/api.js";
import { count, DASH, inert, plural, sentence } from "../../core/format.js";
import { useResource } from "../../core/resource.js";
import { card, link, page, present, stats, twoLines } from "../../ui/layout.js";
import { empty, loaded } from "../../ui/states.js";
import { badge } from "../../ui/status.js";
import { table } from "../../ui/table.js";
import { agentColumns } from "../endpoints/agents.js";
import { circuitsCard, leadTime } from "./circuits.js";
import { DRIVERS } from "./controllers.js";

const read = () => Promise.all([everything("/v1/controllers"), everything("/v1/endpoints")]);

/** @param {Api.Schema<"Controller">[]} controllers */
const controllerTable = (controllers) =>
  table(
    controllers.toSorted((a, b) => Number(!a.error) - Number(!b.error)),
    [
      ["Controller", (it) => twoLines(it.name, inert(it.url)), "wide"],
      ["State", (it) => twoLines(badge(it.error ? "failing" : "answering"), it.error && sentence(it.error))],
      ["Driver", (it) => DRIVERS[it.driver].name],
      ["Lead time", leadTime, "number"],
      controllers.some((it) => !it.carrier) && [
        "Orphans released",
        (it) =>
          it.carrier
            ? DASH
            : twoLines(
                count(it.orphans_released),
                it.unknown_allocations.length > 0 && `${it.unknown_allocations.length} unknown, left alone`,
              ),
        "number",
      ],
    ],
    empty("cable", "No controllers", [
      "Only the agents' pacing enforces rates. Controllers are added under ",
      link("Topology", "/topology"),
      ".",
    ]),
  );

export function Health() {
  return page(
    { title: "Health", lead: "The controllers that raise bandwidth, and the agents that use it." },
    loaded(useResource("health", read, { every: 3000 }), ([controllers, endpoints]) => {
      const agents = endpoints.flatMap((endpoint) => endpoint.agents.map((agent) => ({ ...agent, endpoint })));
      /** @type {(label: string, well: number, all: number, trouble: string) => Parameters<typeof stats>[0]} */
      const tally = (label, well, all, trouble) => ({
        label,
        value: `${count(well)} of ${count(all)}`,
        tone: well < all && "bad",
        note: well < all && `${count(all - well)} ${trouble}`,
      });
      const misplaced = agents.filter((it) => it.problem).length;
      const unserved = endpoints.filter((it) => it.agents.length === 0).map((it) => `${it.tenant}/${it.name}`);
      return [
        stats(
          tally("Controllers answering", controllers.filter((it) => !it.error).length, controllers.length, "failing"),
          tally("Agents online", agents.filter((it) => it.online).length, agents.length, "offline"),
          tally(
            "Endpoints served",
            endpoints.filter((it) => it.online).length,
            endpoints.length,
            "with no agent online",
          ),
          misplaced && { label: "Agents with a problem", value: count(misplaced), tone: "warn", note: "Named below" },
        ),
        card("Controllers", controllerTable(controllers)),
        circuitsCard(controllers),
        card(
          {
            title: "Agents",
            lead:
              unserved.length > 0 &&
              `${plural(unserved.length, "endpoint")} without an agent: ${unserved.slice(0, 10).join(", ")}${unserved.length > 10 ? "…" : "."}`,
          },
          table(
            agents.toSorted((a, b) => Number(a.online) - Number(b.online) || Number(!a.problem) - Number(!b.problem)),
            [
              [
                "Endpoint",
                ({ endpoint }) =>
                  twoLines(
                    link(`${endpoint.tenant}/${endpoint.name}`, `/endpoints/${endpoint.id}`),
                    `At site ${endpoint.site}`,
                  ),
                "wide",
              ],
              ...present(agentColumns()),
            ],
            empty("server", "No agents", "Add an endpoint, and run an agent with its invite."),
          ),
        ),
      ];
    }),
  );
}
