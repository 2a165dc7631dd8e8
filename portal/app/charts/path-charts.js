// The reserved and the achieved rate of each of a task's paths, on common axes, with failures marked.
import { useSamples } from "../core/follow.js";
import { ms, rate, route } from "../core/format.js";
import { html } from "../core/html.js";
import { useNow } from "../core/resource.js";
import { card, muted, row } from "../ui/layout.js";
import { empty, loaded } from "../ui/states.js";
import { badge } from "../ui/status.js";
import { timeChart } from "./time-chart.js";

/** @type {Record<string, {label: string, tone: string}>} */
const MARKS = {
  down: { label: "Path down", tone: "bad" },
  degraded: { label: "Degraded", tone: "warn" },
  up: { label: "Back up", tone: "good" },
};

/** @type {(links: string[], events: Api.Event[], elsewhere: (at: number) => boolean) => {at: number, label: string, tone: string}[]} */
function marksOf(links, events, elsewhere) {
  return events.flatMap(({ kind, message, at }) => {
    const [, path, state] = (kind === "path_changed" && message.match(/^(.*) is (down|degraded|up)$/)) || [];
    if (path !== (links.join("+") || "local")) return [];
    const failover = state === "down" && elsewhere(ms(at));
    return [{ at: ms(at), ...MARKS[state], ...(failover && { label: "Failover" }) }];
  });
}

/** @param {{task: {id: string, finished_at?: string | null}, paths: Api.Path[], events: Api.Event[]}} props */
export function PathCharts({ task, paths, events }) {
  const now = useNow(1000);
  // The last sample is written when the bandwidth has been given back, a moment after the end.
  const samples = useSamples(task.id, !task.finished_at || now < ms(task.finished_at) + 5000);

  /** @param {Api.Sample[]} all */
  function charts(all) {
    // Several pairs of agents on one route are drawn as one.
    const routes = new Map(all.flatMap((sample) => sample.paths).map((path) => [route(path), path.links]));
    if (routes.size === 0) {
      return task.finished_at
        ? empty("activity", "No rates were recorded")
        : empty("activity", "No bandwidth yet", "The charts begin when a path is in force.");
    }
    const start = ms(all.find((sample) => sample.paths.length > 0)?.at ?? 0);
    const end = task.finished_at ? Math.max(ms(task.finished_at) + 500, start + 2000) : Math.max(now, start + 10_000);
    /** @type {(name: string, field: "granted_bps" | "rate_bps") => import("./time-chart.js").Point[]} */
    const points = (name, field) => [
      ...all.map(({ at, paths }) => /** @type {[number, number]} */ ([ms(at), total(paths, name, field)])),
      [task.finished_at ? end : Math.max(now, ms(all[all.length - 1].at)), 0],
    ];
    const most = Math.max(
      ...[...routes.keys()].flatMap((name) => points(name, "granted_bps").map(([, value]) => value)),
    );
    return [...routes].map(([name, links]) => {
      const live = !task.finished_at && paths.find((path) => route(path) === name);
      const elsewhere = (/** @type {number} */ at) =>
        all.some(
          (sample) =>
            ms(sample.at) > at &&
            ms(sample.at) < at + 10_000 &&
            sample.paths.some((path) => route(path) !== name && path.state === "up" && path.granted_bps > 0),
        );
      return html`<div key=${name} class="path-chart">
        ${row(html`<h3>${name}</h3>`, live && [badge(live.state), muted(`${rate(total(paths, name, "rate_bps"))} of ${rate(total(paths, name, "granted_bps"))}`)])}
        ${timeChart({
          label: `Reserved and achieved rate on ${name}`,
          start,
          end,
          most,
          height: 150,
          marks: marksOf(links, events, elsewhere),
          series: [
            { name: "Reserved", style: "area", points: points(name, "granted_bps") },
            { name: "Achieved", style: "line", points: points(name, "rate_bps") },
          ],
        })}
      </div>`;
    });
  }
  return card("Rate on each path", loaded(samples, charts));
}

/** @type {(paths: Api.Sample["paths"], name: string, field: "granted_bps" | "rate_bps") => number} */
const total = (paths, name, field) => paths.reduce((sum, path) => sum + (route(path) === name ? path[field] : 0), 0);
