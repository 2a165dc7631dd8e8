// A picture of when bandwidth is free.
import { stepPoints, timeChart } from "../../charts/time-chart.js";
import { call } from "../../core/api.js";
import { iso, ms } from "../../core/format.js";
import { useResource } from "../../core/resource.js";
import { switcher } from "../../ui/fields.js";
import { card } from "../../ui/layout.js";
import { empty, loaded } from "../../ui/states.js";
import { useState } from "../../vendor/hooks.js";

const STEPS = 96;
const HOUR = 3_600_000;
const MOST_PAIRS = 10;
/** In hours. @type {[string, string][]} */
export const HORIZONS = [
  ["6", "6 hours"],
  ["24", "Day"],
  ["168", "Week"],
  ["720", "Month"],
];

/**
 * From now on.
 * @param {string} hours
 */
export function horizon(hours) {
  const start = Math.ceil(Date.now() / 1000) * 1000;
  return { start: iso(start), end: iso(start + Number(hours) * HOUR), steps: STEPS };
}

/**
 * @param {object} props
 * @param {string[][]} props.pairs
 * @param {boolean} props.protect
 * @param {{start: number, end: number, value: number, fits: boolean} | null} props.wanted
 * @param {(start: number) => void} props.pick
 */
export function Availability({ pairs, protect, wanted, pick }) {
  const [hours, setHours] = useState("24");
  const asked = pairs.slice(0, MOST_PAIRS);
  async function read() {
    const range = horizon(hours);
    const all = await Promise.all(
      asked.map(([source, destination]) => call("get", "/v1/availability", { source, destination, protect, ...range })),
    );
    return all[0]?.steps.map((step, index) => ({
      ...step,
      rate_bps: Math.min(...all.map(({ steps }) => steps[index].rate_bps)),
    }));
  }
  const free = useResource([asked, protect, hours], read, { every: 30_000 });
  const scope =
    pairs.length > MOST_PAIRS
      ? `For the tightest of the first ${MOST_PAIRS} pairs. `
      : pairs.length > 1
        ? "For the tightest pair, taken alone. "
        : "";
  return card(
    {
      title: "When bandwidth is free",
      lead: `${protect ? "With protection. " : ""}${scope}Choose a time in the chart to start then.`,
      actions: switcher("Period", HORIZONS, hours, setHours),
    },
    pairs.length === 0
      ? empty("calendar-range", "Choose two endpoints")
      : loaded(free, (steps) => {
          const [start, end] = [ms(steps[0].start), ms(steps[steps.length - 1].end)];
          const grain = Number(hours) > 24 ? HOUR : HOUR / 4;
          return timeChart({
            label: "The rate that is free to reserve",
            start,
            end,
            series: [{ name: "Free", style: "area", points: stepPoints(steps, (step) => step.rate_bps) }],
            boxes: wanted
              ? [
                  {
                    ...wanted,
                    label: wanted.fits ? "Your request" : "Your request, which does not fit",
                    tone: wanted.fits ? "good" : "bad",
                  },
                ]
              : [],
            pick: (at) => pick(Math.round(at / grain) * grain),
          });
        }),
  );
}
