// Step functions over time, read with the pointer or the arrow keys.
import { moment, ms, rate } from "../core/format.js";
import { html } from "../core/html.js";
import { useState } from "../vendor/hooks.js";
import { h } from "../vendor/preact.js";
import { bottomLabel, gridLine, timeTicks, useWidth, valueTicks } from "./scale.js";

const MARGIN = { left: 74, right: 10, top: 20, bottom: 24 };
const KEY_STEPS = 48;

/**
 * @typedef {[at: number, value: number]} Point A value holds until the next point.
 * @typedef {{name: string, style: "area" | "strong" | "line" | "limit", points: Point[]}} Series
 * @typedef {{at: number, label: string, tone: string}} Mark
 * @typedef {{start: number, end: number, value?: number, label: string, tone: string}} Box Full height if no value.
 * @typedef {object} Chart
 * @property {string} label
 * @property {number} start
 * @property {number} end
 * @property {number} [until] The series stop here, since what follows is not known yet.
 * @property {Series[]} series
 * @property {number} [height]
 * @property {number} [most] The axis reaches at least this.
 * @property {Mark[]} [marks]
 * @property {Box[]} [boxes]
 * @property {(at: number) => void} [pick]
 */

/** @type {(series: Series, at: number) => number} */
const valueAt = ({ points }, at) => points.findLast(([from]) => from <= at)?.[1] ?? 0;

/**
 * The points of steps that may have gaps between them.
 * @template {{start: string, end: string}} T
 * @param {T[]} steps
 * @param {(step: T) => number} value
 */
export const stepPoints = (steps, value) =>
  steps.flatMap((step, index) => {
    const gap = steps[index + 1]?.start !== step.end;
    return /** @type {Point[]} */ ([[ms(step.start), value(step)], ...(gap ? [[ms(step.end), 0]] : [])]);
  });

/** @param {Chart} chart */
function TimeChart({ label, start, end, until = end, series, height = 190, most = 0, marks = [], boxes = [], pick }) {
  const [element, width] = useWidth();
  const [cursor, setCursor] = useState(/** @type {number | null} */ (null));
  const [left, right, top, bottom] = [MARGIN.left, width - MARGIN.right, MARGIN.top, height - MARGIN.bottom];
  const values = [
    ...series.flatMap(({ points }) => points.map(([, value]) => value)),
    ...boxes.map((box) => box.value ?? 0),
  ];
  const levels = valueTicks(Math.max(most, 1000, ...values), height < 170 ? 3 : 4);
  const x = (/** @type {number} */ at) =>
    left + (right - left) * Math.min(1, Math.max(0, (at - start) / (end - start)));
  const y = (/** @type {number} */ value) => bottom - ((bottom - top) * value) / levels[levels.length - 1];
  const cursorTime = cursor === null ? null : Math.min(until, start + cursor * (end - start - 1));

  /** @param {Series} series */
  function draw({ points, style }) {
    const shown = points.filter(([at]) => at < end);
    if (shown.length === 0) return null;
    const [from, first] = shown[0];
    const steps = shown.map(([at, value]) => `H${x(at).toFixed(1)}V${y(value).toFixed(1)}`);
    const line = `M${x(from)},${y(first)}${steps.join("")}H${x(until)}`;
    return html`<g class="series ${style}">
      <path class="fill" d="${line}V${bottom}H${x(from)}Z" /><path d=${line} />
    </g>`;
  }

  /** @param {Box} box */
  function drawBox({ start, end, value, tone }) {
    const roof = value === undefined ? top : y(value);
    const length = Math.max(2, x(end) - x(start));
    return html`<rect class="box ${tone}" x=${x(start)} y=${roof} width=${length} height=${bottom - roof} />`;
  }

  /** @param {MouseEvent} event */
  function shareAt(event) {
    const offset = event.clientX - (element.current?.getBoundingClientRect().left ?? 0);
    return Math.min(1, Math.max(0, (offset - left) / (right - left)));
  }

  /** @param {KeyboardEvent} event */
  function press(event) {
    const step = { ArrowLeft: -1, ArrowRight: 1, Home: -KEY_STEPS, End: KEY_STEPS }[event.key];
    if (step) setCursor(Math.min(1, Math.max(0, (cursor ?? 0) + step / KEY_STEPS)));
    else if (event.key === "Enter" && cursorTime !== null) pick?.(cursorTime);
    else return;
    event.preventDefault();
  }

  // A label is left out where it would run into the one before. Its line and its tooltip stay.
  let labelled = -Infinity;
  const drawnMarks = marks.map(({ at, label, tone }) => {
    const [length, flipped] = [label.length * 6.5, x(at) + label.length * 6.5 > right];
    const from = flipped ? x(at) - length : x(at);
    const fits = from > labelled;
    if (fits) labelled = from + length + 6;
    return html`<g class="mark ${tone}">
      <title>${moment(at, true)}: ${label}</title>
      <line x1=${x(at)} x2=${x(at)} y1=${fits ? top - 14 : top} y2=${bottom} />
      <text x=${x(at) + (flipped ? -4 : 4)} y=${top - 6} text-anchor=${flipped ? "end" : "start"}>
        ${fits && label}
      </text>
    </g>`;
  });
  const summary = [label, ...marks.map((mark) => `${mark.label} at ${moment(mark.at, true)}`)].join(". ");

  const picture = [
    levels.map((level) => gridLine(level ? rate(level) : "0", y(level), left, right)),
    timeTicks(start, end, Math.max(1, (right - left) / 80))
      .filter(({ at }) => x(at) < right - 14)
      .map(({ at, label }) => bottomLabel(label, x(at), height)),
    series.map(draw),
    boxes.filter((box) => box.end > start && box.start < end).map(drawBox),
    drawnMarks,
    cursorTime !== null && html`<path class="cursor" d="M${x(cursorTime)},${top}V${bottom}" />`,
  ];
  const reading = (/** @type {Series} */ one) => cursorTime !== null && html` <b>${rate(valueAt(one, cursorTime))}</b>`;
  const kindsOfBox = new Map(boxes.map((box) => [box.label, box.tone]));
  const legend = [
    series.map((one) => html`<span class="key ${one.style}">${one.name}${reading(one)}</span>`),
    [...kindsOfBox].map(([label, tone]) => html`<span class="key box ${tone}">${label}</span>`),
    cursorTime !== null && html`<b>${moment(cursorTime, end - start < 3_600_000)}</b>`,
  ];

  return html`<figure class="chart ${pick ? "pickable" : ""}" ref=${element}>
    <svg width=${width} height=${height} role="img" aria-label=${summary} tabindex="0" onKeyDown=${press}
      onPointerMove=${(/** @type {MouseEvent} */ event) => setCursor(shareAt(event))}
      onClick=${(/** @type {MouseEvent} */ event) => pick?.(start + shareAt(event) * (end - start))}
      onPointerLeave=${() => setCursor(null)} onBlur=${() => setCursor(null)}>
      ${width > left + MARGIN.right && picture}
    </svg>
    <figcaption aria-live=${cursor === null ? "off" : "polite"}>${legend}</figcaption>
  </figure>`;
}

/** @param {Chart} chart */
export const timeChart = (chart) => h(TimeChart, chart);
