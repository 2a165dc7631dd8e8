// One bar for each day.
import { html } from "../core/html.js";
import { bottomLabel, gridLine, useWidth, valueTicks } from "./scale.js";

const [HEIGHT, LEFT, TOP, BOTTOM] = [170, 92, 12, 146];

/**
 * The axis has round numbers of `unit`.
 * @param {{label: string, values: number[], format: (value: number) => string, unit?: number}} props
 */
export function DayBars({ label, values, format, unit = 1 }) {
  const [element, width] = useWidth();
  const most = Math.max(...values);
  const levels = valueTicks(most / unit, 3).map((level) => level * unit);
  const slot = (width - LEFT - 4) / values.length;
  const y = (/** @type {number} */ value) => BOTTOM - ((BOTTOM - TOP) * value) / levels[levels.length - 1];
  const summary = `${label}. The most was ${format(most)}, on day ${values.indexOf(most) + 1}.`;
  /** @type {(value: number, index: number) => View} */
  const bar = (value, index) => html`
    <rect class="bar" x=${LEFT + slot * (index + 0.15)} y=${y(value)} width=${slot * 0.7} height=${BOTTOM - y(value)}>
      <title>Day ${index + 1}: ${format(value)}</title>
    </rect>
    ${index % 5 === 0 && bottomLabel(index + 1, LEFT + slot * (index + 0.5), HEIGHT)}
  `;
  const grid = levels.map((level) => gridLine(level ? format(level) : "0", y(level), LEFT, width));
  return html`<figure class="chart" ref=${element}>
    <svg width=${width} height=${HEIGHT} role="img" aria-label=${summary}>${slot > 0 && [grid, values.map(bar)]}</svg>
  </figure>`;
}
