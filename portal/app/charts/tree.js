// A source, and the hops by which its data reaches relays and destinations.
import { html } from "../core/html.js";
import { h } from "../vendor/preact.js";
import { useWidth } from "./scale.js";
import { BOX_HEIGHT, inGrid, layOut } from "./tree-layout.js";

const PADDING = 10;
/** A generous width of one letter, in a name and in the smaller text. */
const LETTER = { name: 8.4, small: 6.4 };

/**
 * @typedef {{from: string, to: string, load: string, links: string, tone?: string}} Hop
 * @typedef {{status: string, share: number, tone: string}} Destination
 * @typedef {object} Chart
 * @property {string} source
 * @property {Hop[]} hops Each comes after the one that feeds it.
 * @property {Map<string, Destination>} destinations Any other endpoint that a hop reaches is a relay.
 * @property {string} apart The heading of the destinations that no hop reaches.
 * @property {View} caption
 */

/**
 * SVG cannot cut text short. The middle goes, since names often differ only at their ends.
 * @type {(text: string, room: number, letter?: number) => string}
 */
function fitted(text, room, letter = LETTER.small) {
  const most = Math.max(3, Math.floor(room / letter));
  const head = Math.floor((most - 1) / 2);
  return text.length <= most ? text : `${text.slice(0, head)}…${text.slice(head + 1 - most)}`;
}

/** @type {(source: string, hops: Hop[]) => Map<string, import("./tree-layout.js").Member>} */
function membersOf(source, hops) {
  /** @type {ReturnType<typeof membersOf>} */
  const members = new Map([[source, { name: source, children: [] }]]);
  for (const { from, to } of hops) {
    const [parent, member] = [members.get(from), { name: to, children: [] }];
    if (!parent || members.has(to)) continue;
    parent.children.push(member);
    members.set(to, member);
  }
  return members;
}

/** @param {Hop} hop */
const inWords = ({ from, to, links, load }) => `${from} to ${to} over ${links}: ${load}`;

/** @type {(hop: Hop, feed: import("./tree-layout.js").Feed) => View} */
function drawHop(hop, { wire, arrow, label: { x, y, room, stacked } }) {
  const { load, links, tone = "" } = hop;
  const text = stacked
    ? html`<text class="load" x=${x} y=${y - 6}>${load}</text><text x=${x} y=${y + 14}>${fitted(links, room)}</text>`
    : html`<text x=${x} y=${y}>
        <tspan class="load">${load}</tspan> · ${fitted(links, room - (load.length + 4) * LETTER.small)}
      </text>`;
  return html`<g class="hop ${tone}" key="to ${hop.to}">
    <title>${inWords(hop)}</title><path class="wire" d=${wire} /><path d=${arrow} />${text}
  </g>`;
}

/** @param {Chart} chart */
function TreeChart({ source, hops, destinations, apart, caption }) {
  const [element, outer] = useWidth();
  const width = Math.max(260, outer - 2);
  const members = membersOf(source, hops);
  const { spots, box } = layOut(members.get(source) ?? { name: source, children: [] }, width);
  const bottomOf = (/** @type {{y: number}[]} */ boxes) => Math.max(...boxes.map(({ y }) => y)) + BOX_HEIGHT;
  const unreached = [...destinations.keys()].filter((name) => !members.has(name));
  const all = [...spots, ...inGrid(unreached, bottomOf(spots) + 36, box, width)];
  const statusOf = (/** @type {string} */ name) =>
    name === source ? "Source" : (destinations.get(name)?.status ?? "Relay");

  /** @param {import("./tree-layout.js").Spot} spot */
  function drawMember({ name, x, y }) {
    const destination = destinations.get(name);
    const kind = name === source ? "source" : destination ? `destination ${destination.tone}` : "relay";
    const [room, drop] = [box - 2 * PADDING, destination ? 0 : 3];
    /** @type {(style: string, share: number) => View} */
    const bar = (style, share) =>
      html`<rect class=${style} x=${PADDING} y="37" width=${room * share} height="4" rx="2" />`;
    return html`<g class=${kind} key=${name} transform="translate(${x} ${y})">
      <title>${name}: ${statusOf(name)}</title>
      <rect class="frame" width=${box} height=${BOX_HEIGHT} rx="8" />
      <text class="name" x=${PADDING} y=${17 + drop}>${fitted(name, room, LETTER.name)}</text>
      <text class="status" x=${PADDING} y=${31 + drop}>${statusOf(name)}</text>
      ${destination && [bar("track", 1), bar("done", destination.share)]}
    </g>`;
  }

  const story = [...hops.map(inWords), ...all.map(({ name }) => `${name}: ${statusOf(name)}`)].join(". ");
  return html`<figure class="tree" ref=${element}>
    <svg role="img" aria-label="The tree from ${source}. ${story}." width=${outer} height=${bottomOf(all) + 2}>
      <g transform="translate(1 1)">
        ${spots.map(({ name, feed }) => {
          const hop = hops.find(({ to }) => to === name);
          return hop && feed && drawHop(hop, feed);
        })}
        ${unreached.length > 0 && html`<text y=${bottomOf(spots) + 28}>${apart}</text>`}
        ${all.map(drawMember)}
      </g>
    </svg>
    <figcaption>${caption}</figcaption>
  </figure>`;
}

/** @param {Chart} chart */
export const treeChart = (chart) => h(TreeChart, chart);
