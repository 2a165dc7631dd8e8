// One bar for each day.
import { html } from "../core/html.js";
import { useWidth, valueTicks } from "./scale.js";

const [HEIGHT, LEFT, TOP, BOTTOM] = [170, 92, 12, 146];

/** @param {{label: string, values: number[], format: (value: number) => string, unit?: number}} props The axis is round in units. */
export function DayBars({ label, values, format, unit = 1 }) {
  const [element, width] = useWidth();
  const most = Math.max(...values);
  const levels = valueTicks(most / unit, 3).map((level) => level * unit);
  const slot = (width - LEFT - 4) / values.length;
  const y = (/** @type {number} */ value) => BOTTOM - ((BOTTOM - TOP) * value) / levels[levels.length - 1];
  const summary = `${label}. The most was ${format(most)}, on day ${values.indexOf(most) + 1}.`;
  return html`<figure class="chart" ref=${element}>
    <svg width=${width} height=${HEIGHT} role="img" aria-label=${summary}>
      ${
        slot > 0 &&
        html`
          ${levels.map(
            (level) => html`
              <line class="grid" x1=${LEFT} x2=${width} y1=${y(level)} y2=${y(level)} />
              <text x=${LEFT - 8} y=${y(level) + 4} text-anchor="end">${level ? format(level) : 0}</text>`,
          )}
          ${values.map(
            (value, index) => html`
              <rect class="bar" x=${LEFT + slot * (index + 0.15)} width=${slot * 0.7} y=${y(value)} height=${BOTTOM - y(value)} rx="2">
                <title>Day ${index + 1}: ${format(value)}</title>
              </rect>
              ${index % 5 === 0 && html`<text x=${LEFT + slot * (index + 0.5)} y=${HEIGHT - 6} text-anchor="middle">${index + 1}</text>`}`,
          )}
        `
      }
    </svg>
  </figure>`;
}
