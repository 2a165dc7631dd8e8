// Axes and sizes that the charts share.
import { clock, day } from "../core/format.js";
import { html } from "../core/html.js";
import { useLayoutEffect, useRef, useState } from "../vendor/hooks.js";

const TIME_STEPS = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10_800, 21_600, 43_200, 86_400];

/**
 * Round values from zero to at least `most`.
 * @type {(most: number, wanted: number) => number[]}
 */
export function valueTicks(most, wanted) {
  const rough = Math.max(most, wanted) / wanted;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * ([1, 2, 2.5, 5].find((factor) => factor * power >= rough) ?? 10);
  return Array.from({ length: Math.max(1, Math.ceil(most / step)) + 1 }, (_, index) => index * step);
}

/** @type {(label: string, y: number, left: number, right: number) => View} */
export const gridLine = (label, y, left, right) => html`
  <line class="grid" x1=${left} x2=${right} y1=${y} y2=${y} />
  <text x=${left - 8} y=${y + 4} text-anchor="end">${label}</text>
`;

/** @type {(label: View, x: number, height: number) => View} */
export const bottomLabel = (label, x, height) =>
  html`<text x=${x} y=${height - 6} text-anchor="middle">${label}</text>`;

/**
 * Round local times.
 * @type {(start: number, end: number, wanted: number) => {at: number, label: string}[]}
 */
export function timeTicks(start, end, wanted) {
  const rough = (end - start) / 1000 / wanted;
  const step = 1000 * (TIME_STEPS.find((step) => step >= rough) ?? Math.ceil(rough / 86_400) * 86_400);
  const offset = new Date(start).getTimezoneOffset() * 60_000;
  const ticks = [];
  for (let at = Math.ceil((start - offset) / step) * step + offset; at <= end; at += step) {
    const isDay = step >= 86_400_000 || (step >= 60_000 && clock(at) === "00:00");
    // The hour makes up for a change of the clocks on the way.
    ticks.push({ at, label: isDay ? day(at + 3_600_000) : clock(at, step < 60_000) });
  }
  return ticks;
}

/** A ref for an element, and its width. */
export function useWidth() {
  const element = useRef(/** @type {HTMLElement | null} */ (null));
  const [width, setWidth] = useState(0);
  useLayoutEffect(() => {
    const target = /** @type {HTMLElement} */ (element.current);
    const observer = new ResizeObserver(() => setWidth(target.clientWidth));
    observer.observe(target);
    setWidth(target.clientWidth);
    return () => observer.disconnect();
  }, []);
  return /** @type {const} */ ([element, width]);
}
