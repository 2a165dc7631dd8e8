// The WAN as a map that can be zoomed and dragged. The table beside it has the same links for the keyboard.
import { plural, rate } from "../core/format.js";
import { html } from "../core/html.js";
import { go } from "../core/location.js";
import { conditionOf, loadOf } from "../pages/network/links.js";
import { button } from "../ui/buttons.js";
import { useMemo, useRef, useState } from "../vendor/hooks.js";
import { fit, layOut, placeLabels } from "./map-layout.js";
import { useWidth } from "./scale.js";

const WHOLE = { zoom: 1, x: 0, y: 0 };
/** With more links than this, parallel ones are drawn as one until the map is zoomed in. */
const CROWDED = 60;
/** The more pressing come later, and so are drawn on top. */
const KEYS = {
  unknown: "Unknown",
  idle: "Idle",
  light: "Under 50%",
  heavy: "50 to 85%",
  full: "Over 85%",
  drained: "Drained",
  down: "Down or suspect",
};

/** @param {Api.Link} link */
function styleOf(link) {
  const [condition, load] = [conditionOf(link), loadOf(link)];
  if (condition !== "up") return condition === "suspect" ? "down" : condition;
  return load > 0.85 ? "full" : load >= 0.5 ? "heavy" : load >= 0.01 ? "light" : "idle";
}

/** @type {(a: Api.Link, b: Api.Link) => number} */
const byUrgency = (a, b) => Object.keys(KEYS).indexOf(styleOf(a)) - Object.keys(KEYS).indexOf(styleOf(b));
/** @param {Api.Link} link */
const endsOf = (link) => link.between.toSorted().join(" ");

/**
 * Above the line, and as far from it as its slope requires.
 * @type {(name: string, x: number, y: number, dx: number, dy: number) => View}
 */
function linkLabel(name, x, y, dx, dy) {
  const away = (Math.abs(dy) * name.length * 3.2 + Math.abs(dx) * 6 + 5) * (dx < 0 ? -1 : 1);
  return html`<text x=${x + dy * away} y=${y - dx * away + 4}>${name}</text>`;
}

/** @type {(link: Api.Link, parallel: number) => View} */
const tooltip = (link, parallel) => html`<div class="detail">
  <strong>${link.name}</strong>: ${conditionOf(link)}${parallel > 1 && `, one of ${parallel} in parallel`}
  <div class="muted">
    ${rate(link.granted_bps)} of ${rate(link.capacity_bps)} granted, to ${plural(link.tasks, "task")}
  </div>
</div>`;

/**
 * @param {object} props
 * @param {string[]} props.sites
 * @param {Api.Link[]} props.links
 * @param {(link: Api.Link) => boolean} props.matches The others are faded.
 * @param {(site: string) => void} props.choose
 */
export function NetworkMap({ sites, links, matches, choose }) {
  const [element, width] = useWidth();
  const height = sites.length > 30 ? 660 : sites.length > 8 ? 480 : 340;
  const shape = JSON.stringify([sites, links.map((link) => [link.between, link.delay_us])]);
  const layout = useMemo(() => layOut(sites, links), [shape]);
  const fitted = useMemo(() => fit(layout, width, height), [layout, width, height]);
  const [view, setView] = useState(WHOLE);
  const [pointed, setPointed] = useState("");
  const dragged = useRef(0);

  /** @type {(zoom: number, x: number, y: number) => void} */
  const show = (zoom, x, y) =>
    setView({
      zoom,
      x: Math.min(0, Math.max(width * (1 - zoom), x)),
      y: Math.min(0, Math.max(height * (1 - zoom), y)),
    });
  /** @param {number} factor */
  function zoomBy(factor, x = width / 2, y = height / 2) {
    const zoom = Math.min(8, Math.max(1, view.zoom * factor));
    show(zoom, x - ((x - view.x) * zoom) / view.zoom, y - ((y - view.y) * zoom) / view.zoom);
  }
  const handlers = {
    onPointerDown: () => (dragged.current = 0),
    onPointerMove(/** @type {PointerEvent} */ { buttons, movementX, movementY }) {
      if (buttons !== 1) return;
      dragged.current += Math.abs(movementX) + Math.abs(movementY);
      show(view.zoom, view.x + movementX, view.y + movementY);
    },
    onWheel(/** @type {WheelEvent} */ event) {
      if (!event.ctrlKey && !event.metaKey) return;
      event.preventDefault();
      zoomBy(event.deltaY < 0 ? 1.2 : 1 / 1.2, event.offsetX, event.offsetY);
    },
    onKeyDown(/** @type {KeyboardEvent} */ event) {
      const step = { ArrowLeft: [1, 0], ArrowRight: [-1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] }[event.key];
      if (!step || view.zoom === 1) return;
      event.preventDefault();
      show(view.zoom, view.x + 60 * step[0], view.y + 60 * step[1]);
    },
  };
  const onClick = (/** @type {() => void} */ action) => () => dragged.current < 5 && action();

  /** @type {(site: string) => [number, number]} */
  const at = (site) => {
    const [x, y] = fitted.get(site) ?? [0, 0];
    return [x * view.zoom + view.x, y * view.zoom + view.y];
  };
  /** @type {Map<string, Api.Link[]>} */
  const parallels = new Map();
  /** @type {Map<string, string[]>} */
  const neighbours = new Map();
  /** Sites that match, have trouble or are hubs get their labels first. @type {Map<string, number>} */
  const ranks = new Map();
  for (const link of links) {
    parallels.set(endsOf(link), [...(parallels.get(endsOf(link)) ?? []), link]);
    const weight = (matches(link) ? 1000 : 1) * (["up", "unknown"].includes(conditionOf(link)) ? 1 : 20);
    for (const [end, site] of link.between.entries()) {
      ranks.set(site, (ranks.get(site) ?? 0) + weight);
      neighbours.set(site, [...(neighbours.get(site) ?? []), link.between[1 - end]]);
    }
  }
  const ranked = sites.toSorted((a, b) => (ranks.get(b) ?? 0) - (ranks.get(a) ?? 0));
  const widest = Math.max(...links.map((link) => link.capacity_bps));

  const bundled = links.length > CROWDED && view.zoom < 2;
  const drawn = bundled
    ? [...parallels.values()].map(
        (all) => all.toSorted((a, b) => Number(matches(a)) - Number(matches(b)) || byUrgency(a, b))[all.length - 1],
      )
    : links;

  /** @param {Api.Link} link */
  function drawLink(link) {
    const all = bundled ? [link] : (parallels.get(endsOf(link)) ?? []);
    const [[x1, y1], [x2, y2]] = link.between.toSorted().map(at);
    const length = Math.hypot(x2 - x1, y2 - y1) || 1;
    const bend = ((all.indexOf(link) - (all.length - 1) / 2) * Math.min(64, 6 + length / (4 + all.length))) / length;
    const [x, y] = [(x1 + x2) / 2 - ((y2 - y1) * bend) / 2, (y1 + y2) / 2 + ((x2 - x1) * bend) / 2];
    const path = `M${x1},${y1}Q${2 * x - (x1 + x2) / 2},${2 * y - (y1 + y2) / 2} ${x2},${y2}`;
    const style = styleOf(link);
    return html`<g key=${link.name} class="link ${style} ${matches(link) ? "" : "faded"}" data-link=${link.name}
      onClick=${onClick(() => go(`/links/${link.name}`))}
      onPointerEnter=${() => setPointed(link.name)} onPointerLeave=${() => setPointed("")}>
      <path class="target" d=${path} />
      <path d=${path} stroke-width=${(["idle", "unknown"].includes(style) ? 1 : 2) + 2 * Math.sqrt(link.capacity_bps / widest)} />
      ${style === "down" && html`<path class="cross" d="M${x - 5},${y - 5}l10,10m0,-10l-10,10" />`}
      ${links.length <= 12 && linkLabel(link.name, x, y, (x2 - x1) / length, (y2 - y1) / length)}
    </g>`;
  }

  /** @param {string} site */
  const drawSite = (site) => html`<circle key=${site} class="site" cx=${at(site)[0]} cy=${at(site)[1]}
    r=${sites.length > 30 ? 4.5 : 6} onClick=${onClick(() => choose(site))}><title>${site}</title></circle>`;

  const detail = links.find((link) => link.name === pointed);
  return html`<figure class="map" ref=${element}>
    <svg width=${width} height=${height} class=${view.zoom > 1 ? "zoomed" : ""} role="img" tabindex="0" ...${handlers}
      aria-label="Map of ${plural(sites.length, "site")} and ${plural(links.length, "link")}">
      ${
        width > 0 &&
        html`
          ${drawn.toSorted(byUrgency).map(drawLink)}
          ${sites.map(drawSite)}
          ${placeLabels(
            ranked.map((site) => [site, at(site), (neighbours.get(site) ?? []).map(at)]),
            width,
            height,
          ).map(({ name, x, y }) => html`<text key=${name} class="site-name" x=${x} y=${y + 4}>${name}</text>`)}
        `
      }
    </svg>
    <div class="zoom">
      ${button("Zoom in", () => zoomBy(1.6), { icon: "plus", kind: "bare" })}
      ${button("Zoom out", () => zoomBy(1 / 1.6), { icon: "minus", kind: "bare" })}
      ${button("Show all", () => setView(WHOLE), { icon: "maximize", kind: "bare" })}
    </div>
    ${detail && tooltip(detail, bundled ? (parallels.get(endsOf(detail))?.length ?? 1) : 1)}
    <figcaption>
      ${Object.entries(KEYS).map(([style, label]) => html`<span class="key load ${style}">${label}</span>`)}
      ${drawn.length < links.length && "Parallel links show as the most pressing one. Zoom in to part them."}
    </figcaption>
  </figure>`;
}
