// A transfer that goes along trees: how its data travels, and how each destination is doing.
import { treeChart } from "../../charts/tree.js";
import { hasEnded } from "../../core/follow.js";
import { DASH, endpointOf, moment, percent, place, plural, rate, route, size, words } from "../../core/format.js";
import { html } from "../../core/html.js";
import { button } from "../../ui/buttons.js";
import { picker } from "../../ui/fields.js";
import { card, link, row, twoLines } from "../../ui/layout.js";
import { taskBadges } from "../../ui/status.js";
import { table } from "../../ui/table.js";
import { explained } from "../../ui/wording.js";
import { useState } from "../../vendor/hooks.js";
import { h } from "../../vendor/preact.js";
import { progress, shareDone, toneOf } from "./list.js";
import { downloadReport, showReport } from "./report.js";

/** @typedef {import("../../charts/tree.js").Hop} Hop */

/** @type {(paths: Api.Path[], field: "rate_bps" | "delivered_bytes") => number} */
const total = (paths, field) => paths.reduce((sum, path) => sum + path[field], 0);

/** @type {(tree: Api.Schema<"Tree">, paths: Api.Path[]) => Hop[]} */
const liveHops = (tree, paths) =>
  tree.hops.map((hop) => {
    const { from, to } = hop;
    const own = paths.filter((path) => path.from === from && path.to === to && route(path) === route(hop));
    const isDown = own.some(({ state }) => state === "down") && !own.some(({ state }) => state === "up");
    const load = isDown ? "Down" : rate(total(own, "rate_bps"));
    const tone = isDown ? "bad" : own.some(({ state }) => state === "degraded") ? "warn" : "";
    return { from, to, links: route(hop), load, tone };
  });

/**
 * Trees lose their destinations as those finish, so this grows one from the source along the hops that carried most.
 * @param {Api.Transfer} transfer
 */
function pastHops({ source, paths }) {
  const carrying = paths.filter((path) => path.delivered_bytes > 0);
  const used = [...new Set(carrying.map(({ from, to }) => `${from} ${to}`))]
    .map((ends) => {
      const [from, to] = ends.split(" ");
      const own = carrying.filter((path) => path.from === from && path.to === to);
      return { from, to, links: [...new Set(own.map(route))].join(", "), bytes: total(own, "delivered_bytes") };
    })
    .toSorted((a, b) => b.bytes - a.bytes);
  const reached = new Set([endpointOf(source)]);
  const next = () => used.find(({ from, to }) => reached.has(from) && !reached.has(to));
  /** @type {Hop[]} */
  const hops = [];
  for (let hop = next(); hop; hop = next()) {
    reached.add(hop.to);
    hops.push({ ...hop, load: size(hop.bytes) });
  }
  return { hops, others: used.length - hops.length };
}

/** @param {Api.Branch} branch */
function standing(branch) {
  const share = shareDone(branch);
  const showsShare = branch.state !== "succeeded" && branch.size_bytes;
  const status = words(branch.state) + (showsShare ? `, ${percent(Math.floor(100 * share) / 100)}` : "");
  return { status, share, tone: toneOf(branch) };
}

/** @param {{transfer: Api.Transfer}} props */
function Trees({ transfer }) {
  const { source, destinations = [], trees = [], paths } = transfer;
  const [chosen, choose] = useState("0");
  const index = Number(chosen) < trees.length ? Number(chosen) : 0;
  const tree = hasEnded(transfer) ? undefined : trees[index];
  const members = {
    source: endpointOf(source),
    destinations: new Map(destinations.map((it) => [endpointOf(it), standing(it)])),
  };
  if (!tree) {
    const { hops, others } = pastHops(transfer);
    const caption = `Each hop shows what it has carried.${others ? ` Paths lists ${plural(others, "more hop")}.` : ""}`;
    return hops.length > 0 && card("Tree", treeChart({ ...members, hops, caption, apart: "On no recorded hop" }));
  }
  const several = trees.length > 1;
  /** @type {[string, string][]} */
  const choices = trees.map((it, at) => [
    String(at),
    `Tree ${at + 1} of ${trees.length}${it.express ? ", express" : ""}: ${rate(it.rate_bps)}`,
  ]);
  return card(
    {
      title: "Tree",
      lead: tree.express
        ? "An express tree uses spare capacity, and leaves out the destinations on slow links."
        : several && "Each tree carries a part of the data.",
      actions: several && picker("Tree to show", choices, String(index), choose),
    },
    treeChart({
      ...members,
      hops: liveHops(tree, paths),
      caption: `It has been given ${rate(tree.rate_bps)}. Each hop shows its rate now${several ? ", over all trees" : ""}.`,
      apart: "Not on this tree",
    }),
  );
}

/** @param {Api.Transfer} transfer */
export const treeCard = (transfer) => Boolean(transfer.destinations?.length) && h(Trees, { transfer });

/** An operator is given neither the path nor the report. @param {Api.Branch} branch */
function reportButtons(branch) {
  const name = endpointOf(branch);
  return (
    hasEnded(branch) &&
    branch.path != null &&
    (branch.files.found > 0 || branch.state === "succeeded") &&
    row(
      button("Report", () => showReport(branch), { kind: "small", of: `of ${name}` }),
      button("Download", () => downloadReport(branch.id), {
        icon: "download",
        kind: "small",
        of: `the report of ${name}`,
      }),
    )
  );
}

/** @param {Api.Transfer} transfer */
export function destinationsCard({ destinations = [], dry_run, verify }) {
  /** @param {Api.Branch} it */
  const name = (it) =>
    twoLines(link(html`<bdi>${place(it)}</bdi>`, `/transfers/${it.id}`), it.notice && explained(it.notice));
  return (
    destinations.length > 1 &&
    card(
      "Destinations",
      table(destinations, [
        ["Destination", name, "wide"],
        ["State", (it) => taskBadges({ ...it, dry_run })],
        dry_run
          ? ["Would copy", (it) => (it.size_bytes == null ? DASH : size(it.size_bytes)), "number"]
          : verify
            ? ["Identical", (it) => plural(it.files.unchanged, "file"), "number"]
            : ["Progress", progress, "fifth"],
        !dry_run && ["Ended", (it) => (it.finished_at ? moment(it.finished_at, true) : DASH)],
        destinations.some(reportButtons) && ["Actions", reportButtons, "actions"],
      ]),
    )
  );
}
