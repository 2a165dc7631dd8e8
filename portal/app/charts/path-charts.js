// The reserved and the achieved rate of each of a task's paths, on common axes, with failures marked.
import { useSamples } from "../core/follow.js";
import { ms, rate, route } from "../core/format.js";
import { html } from "../core/html.js";
import { useNow } from "../core/resource.js";
import { card, muted, row } from "../ui/layout.js";
import { empty, loaded } from "../ui/states.js";
import { pathBadge } from "../ui/status.js";
import { timeChart } from "./time-chart.js";

/** How soon after a failure another path must be in force for it to count as a failover. */
const FAILOVER_MS = 10_000;

/** @type {(paths: Api.Sample["paths"], name: string, field: "granted_bps" | "rate_bps") => number} */
const total = (paths, name, field) => paths.reduce((sum, path) => sum + (route(path) === name ? path[field] : 0), 0);

/**
 * When a path failed, and when it came back. Events have the exact times, which samples lack.
 * @type {(links: string[], events: Api.Event[], samples: Api.Sample[]) => import("./time-chart.js").Mark[]}
 */
function failures(links, events, samples) {
  const inForceElsewhere = (/** @type {Api.Sample} */ { paths }) =>
    paths.some((path) => route(path) !== route({ links }) && path.state !== "down" && path.granted_bps > 0);
  let isDown = false;
  return events.flatMap(({ kind, message, at: time }) => {
    const [, path, state] = (kind === "path_changed" && message.match(/(\S+) is (down|degraded|up)$/)) || [];
    if (path !== (links.join("+") || "local") || isDown === (state === "down")) return [];
    isDown = !isDown;
    const at = ms(time);
    if (!isDown) return [{ at, label: "Back up", tone: "good" }];
    const soonAfter = samples.filter(
      (sample, index) => ms(samples[index + 1]?.at ?? at) >= at && ms(sample.at) < at + FAILOVER_MS,
    );
    return [{ at, label: soonAfter.some(inForceElsewhere) ? "Failover" : "Path down", tone: "bad" }];
  });
}

/** @type {(name: string, samples: Api.Sample[], end: number) => import("./time-chart.js").Box[]} */
const degradedTimes = (name, samples, end) =>
  samples.flatMap(({ at, paths }, index) =>
    paths.some((path) => route(path) === name && path.state === "degraded")
      ? [{ start: ms(at), end: ms(samples[index + 1]?.at ?? end), label: "Degraded", tone: "warn faint" }]
      : [],
  );

/** @param {{task: {id: string, finished_at?: string | null}, paths: Api.Path[], events: Api.Event[], title?: string}} props */
export function PathCharts({ task, paths, events, title = "Rate on each path" }) {
  const now = useNow(1000);
  // The last sample is written when the bandwidth has been given back, a moment after the end.
  const samples = useSamples(task.id, !task.finished_at || now < ms(task.finished_at) + 5000);

  /** @param {Api.Sample[]} all */
  function charts(all) {
    // Several pairs of agents on one route are drawn as one.
    const used = all.flatMap((sample) => sample.paths).filter((path) => path.granted_bps > 0);
    const routes = new Map(used.map((path) => [route(path), path.links]));
    if (routes.size === 0) {
      return task.finished_at
        ? empty("activity", "It ended before a rate was recorded")
        : empty("activity", "No bandwidth yet", "The charts begin when a path is in force.");
    }
    const start = ms(all.find((sample) => sample.paths.length > 0)?.at ?? 0);
    const end = task.finished_at ? Math.max(ms(task.finished_at) + 500, start + 2000) : Math.max(now, start + 10_000);
    /** @type {(name: string, field: "granted_bps" | "rate_bps") => import("./time-chart.js").Point[]} */
    const points = (name, field) => all.map(({ at, paths }) => [ms(at), total(paths, name, field)]);
    const until = task.finished_at ? end : Math.max(now, ms(all[all.length - 1].at));
    const most = [...routes.keys()]
      .flatMap((name) => [...points(name, "granted_bps"), ...points(name, "rate_bps")])
      .reduce((most, [, value]) => Math.max(most, value), 0);
    return [...routes].map(([name, links]) => {
      const live = !task.finished_at && paths.find((path) => route(path) === name);
      const load = `${rate(total(paths, name, "rate_bps"))} of ${rate(total(paths, name, "granted_bps"))}`;
      return html`<div key=${name} class="path-chart">
        ${row(html`<h3>${name}</h3>`, live && [pathBadge(live), live.state !== "unknown" && muted(load)])}
        ${timeChart({
          label: `Reserved and achieved rate on ${name}`,
          start,
          end,
          until,
          most,
          height: 150,
          marks: failures(links, events, all),
          boxes: degradedTimes(name, all, until),
          series: [
            { name: "Reserved", style: "area", points: points(name, "granted_bps") },
            { name: "Achieved", style: "line", points: points(name, "rate_bps") },
          ],
        })}
      </div>`;
    });
  }
  return card(title, loaded(samples, charts));
}
