// An operator's first page: the map, and the links that matter most.
import { NetworkMap } from "../../charts/map.js";
import { everything } from "../../core/api.js";
import { count, delay, moment, percent, plural, rate } from "../../core/format.js";
import { html } from "../../core/html.js";
import { mayGrant } from "../../core/permissions.js";
import { useResource } from "../../core/resource.js";
import { button, linkButton } from "../../ui/buttons.js";
import { card, link, meter, page, panel, stats, twoLines } from "../../ui/layout.js";
import { empty, loaded } from "../../ui/states.js";
import { badge } from "../../ui/status.js";
import { table } from "../../ui/table.js";
import { useState } from "../../vendor/hooks.js";
import { h } from "../../vendor/preact.js";
import { keptStat, outcomesOf } from "../endpoints/deadlines.js";
import { carried, conditionOf, hasDrain, isUnheard, loadOf, useNetwork } from "./links.js";

const FIRST_ROWS = 12;
const URGENCY = ["down", "suspect", "drained", "up", "unknown"];

/** In bands, so that rows do not change places with every reading. @type {(a: Api.Link, b: Api.Link) => number} */
const byUrgency = (a, b) =>
  URGENCY.indexOf(conditionOf(a)) - URGENCY.indexOf(conditionOf(b)) ||
  Math.ceil(loadOf(b) * 4) - Math.ceil(loadOf(a) * 4) ||
  a.name.localeCompare(b.name, "en", { numeric: true });

/** @type {import("../../ui/table.js").Column<Api.Link>[]} */
const COLUMNS = [
  [
    "Link",
    (it) => twoLines(link(it.name, `/links/${it.name}`), `${it.between.join(" ↔ ")}, ${delay(it.delay_us)}`),
    "wide",
  ],
  [
    "State",
    (it) =>
      twoLines(
        badge(conditionOf(it)),
        (hasDrain(it) && conditionOf(it) !== "drained" && it.drain?.start && `Drain at ${moment(it.drain.start)}`) ||
          (conditionOf(it) === "unknown" && (isUnheard(it) ? "No agent reports on it" : "Not in use")),
      ),
  ],
  [
    "Granted",
    (it) => html`<div class="progress">
      ${meter(loadOf(it), `Load of ${it.name}`, loadOf(it) > 0.85 ? "warn" : "")}
      <span class="muted small">${percent(loadOf(it))} of ${rate(it.capacity_bps)}</span>
      ${it.forecast_bps != null && html`<span class="muted small">${rate(it.forecast_bps)} forecast for others</span>`}
    </div>`,
  ],
  ["Carrying", carried, "number"],
  ["Tasks", (it) => count(it.tasks), "number"],
];

/** @param {{sites: string[], links: Api.Link[]}} props */
function Wan({ sites, links }) {
  const [search, setSearch] = useState("");
  const [complete, setComplete] = useState(false);
  const outcomes = useResource("outcomes", async () => outcomesOf(await everything("/v1/endpoints")), {
    every: 15_000,
  });
  const wanted = search.trim().toLowerCase();
  const matches = (/** @type {Api.Link} */ it) =>
    sites.includes(wanted)
      ? it.between.includes(wanted)
      : [it.name, ...it.between].some((name) => name.includes(wanted));
  const found = links.filter(matches).sort(byUrgency);
  const failed = links.filter((it) => ["down", "suspect"].includes(conditionOf(it))).length;
  const drained = links.filter((it) => conditionOf(it) === "drained").length;
  const answering = links.filter((it) => it.answers).length;
  const planned = links.filter(hasDrain).length - drained;
  const [busiest] = links.toSorted((a, b) => loadOf(b) - loadOf(a));
  const searchBox = html`<input type="search" class="picker" aria-label="Find a site or link" placeholder="Find a site or link" value=${search}
    onInput=${(/** @type {{currentTarget: HTMLInputElement}} */ event) => setSearch(event.currentTarget.value)} />`;
  return [
    stats(
      { label: "Links", value: count(links.length), note: `Between ${plural(sites.length, "site")}` },
      {
        label: "Down or suspect",
        value: count(failed),
        tone: failed && "bad",
        note: failed
          ? "First in the list below"
          : answering === links.length
            ? "Every link answers"
            : `Nothing is known of ${plural(links.length - answering, "link")}`,
      },
      {
        label: "Drained",
        value: count(drained),
        tone: drained && "warn",
        note: planned ? `${plural(planned, "drain")} planned` : "None planned",
      },
      {
        label: "Highest load",
        value: percent(loadOf(busiest)),
        note: loadOf(busiest) > 0 ? `On ${busiest.name}` : "Nothing is granted",
      },
      outcomes.data && keptStat(outcomes.data),
    ),
    card(
      {
        title: "Map",
        lead: "Colour shows how much is granted now, on the links that agents report on.",
        actions: searchBox,
      },
      h(NetworkMap, { sites, links, matches, choose: (site) => setSearch(site === search ? "" : site) }),
    ),
    card(
      {
        title: "Links",
        lead: "Failures first, then the busiest.",
        actions:
          found.length > FIRST_ROWS &&
          button(complete ? "Show fewer" : `Show all ${found.length}`, () => setComplete(!complete), { kind: "small" }),
      },
      table(complete ? found : found.slice(0, FIRST_ROWS), COLUMNS, empty("cable", "No link matches")),
    ),
  ];
}

export function Network() {
  return page(
    { title: "Network", lead: "The WAN as it is now." },
    loaded(useNetwork(), (network) =>
      network.links.length > 0
        ? h(Wan, network)
        : panel(
            empty(
              "network",
              "No links",
              "The broker can only promise bandwidth that it knows of.",
              mayGrant()
                ? linkButton("Set up the broker", "/setup", { icon: "list-checks", kind: "primary" })
                : linkButton("Open the topology", "/topology"),
            ),
          ),
    ),
  );
}
