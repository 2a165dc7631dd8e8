// The monthly statement.
import { DayBars } from "../charts/bars.js";
import { everything } from "../core/api.js";
import { count, firstOf, moment, money, percent, rate, reserved, size, words } from "../core/format.js";
import { html } from "../core/html.js";
import { replace } from "../core/location.js";
import { isOperator } from "../core/permissions.js";
import { useGet, useList, useResource } from "../core/resource.js";
import { button } from "../ui/buttons.js";
import { picker } from "../ui/fields.js";
import { card, columns, link, meter, page, panel, present, stats, twoLines } from "../ui/layout.js";
import { empty, loaded } from "../ui/states.js";
import { pagedTable } from "../ui/table.js";
import { h } from "../vendor/preact.js";
import { AllTenants } from "./statements/all-tenants.js";
import { cost, downloadLines } from "./statements/charges.js";

const MONTHS_OFFERED = 24;

export const thisMonth = () => new Date().toISOString().slice(0, 7);

/** @returns {[string, string][]} */
function months() {
  const now = new Date();
  return Array.from({ length: MONTHS_OFFERED }, (_, back) => {
    const first = new Date(Date.UTC(now.getUTCFullYear(), now.getUTCMonth() - back));
    return [
      first.toISOString().slice(0, 7),
      first.toLocaleDateString("en-GB", { month: "long", year: "numeric", timeZone: "UTC" }),
    ];
  });
}

/** @param {Api.Statement} statement */
function comparison({ totals, fixed_line_price: fixed, fixed_lines, closed }) {
  const paid = totals.length === 1 && totals[0].currency === fixed?.currency ? Number(totals[0].amount) : null;
  if (!fixed || paid === null || Number(fixed.amount) === 0) return null;
  const [line, most] = [Number(fixed.amount), Math.max(paid, Number(fixed.amount))];
  const peaks = fixed_lines.slice(0, 4).map((it) => `${rate(it.peak_rate_bps)} between ${it.between.join(" and ")}`);
  const rest = fixed_lines.length > peaks.length ? `, and ${fixed_lines.length - peaks.length} more` : "";
  const verdict =
    paid < line
      ? `${percent(Math.floor(100 * (1 - paid / line)) / 100)} less than a fixed line`
      : "No less than a fixed line";
  return card(
    {
      title: verdict,
      lead: `A line with room for all that was guaranteed at once, and for the busiest day, held all month${closed ? "" : " so far"} at the same tariff: ${peaks.join(", ")}${rest}.`,
    },
    html`<div class="gauges priced">
      <span>On demand</span>${meter(paid / most, "On demand")}<strong>${money(totals[0])}</strong>
      <span>Fixed line</span>${meter(line / most, "Fixed line", "plain")}<strong>${money(fixed)}</strong>
    </div>`,
  );
}

/** @param {Api.Statement} statement */
function dailyCharts({ month, days }) {
  const [year, number] = month.split("-").map(Number);
  const length = new Date(Date.UTC(year, number, 0)).getUTCDate();
  const daily = (/** @type {"delivered_bytes" | "reserved_bit_seconds"} */ field) =>
    Array.from({ length }, (_, index) => days.find(({ day }) => Number(day.slice(8)) === index + 1)?.[field] ?? 0);
  return columns(
    card(
      "Sent over the WAN each day",
      h(DayBars, { label: "Bytes sent over the WAN each day", values: daily("delivered_bytes"), format: size }),
    ),
    card(
      "Reserved each day",
      h(DayBars, {
        label: "Bandwidth reserved each day",
        values: daily("reserved_bit_seconds"),
        format: reserved,
        unit: 3600,
      }),
    ),
  );
}

/** @param {{month: string, tenant?: string}} props */
function Statement({ month, tenant }) {
  const timing = { every: month === thisMonth() ? 3000 : undefined };
  const statement = useGet("/v1/statements/{month}", { month, tenant }, timing);
  const lines = useList("/v1/statements/{month}/lines", { month, tenant, limit: 25 }, timing);
  const nothing = empty("receipt", "No usage in this month", "Tasks appear here once they have held bandwidth.");
  return loaded(statement, (it) =>
    it.tasks === 0
      ? panel(nothing)
      : [
          stats(
            {
              label: it.closed ? "Total" : "Total so far",
              value: cost(it.totals),
              note: it.totals.length === 0 && "No tariff applies",
            },
            { label: "On the WAN", value: size(it.delivered_bytes), note: "After compression and deltas" },
            { label: "Reserved", value: reserved(it.reserved_bit_seconds) },
            { label: "Tasks", value: count(it.tasks) },
          ),
          comparison(it),
          dailyCharts(it),
          card(
            {
              title: "Statement lines",
              actions: button("Download CSV", () => downloadLines({ month, tenant }), {
                icon: "download",
                kind: "small",
              }),
            },
            pagedTable(
              lines,
              [
                [
                  "Task",
                  (line) =>
                    twoLines(
                      link(
                        line.kind === "transfer"
                          ? `${line.endpoints[0]} → ${firstOf(line.endpoints.slice(1))}`
                          : line.endpoints.join(" ↔ "),
                        `/${line.kind}s/${line.task_id}`,
                      ),
                      words(line.kind),
                    ),
                  "wide",
                ],
                ["Started", (line) => moment(line.started_at)],
                ["Reserved", (line) => reserved(line.reserved_bit_seconds), "number"],
                ["On the WAN", (line) => size(line.delivered_bytes), "number"],
                ["Charge", (line) => cost(line.charges), "number"],
              ],
              nothing,
            ),
          ),
        ],
  );
}

/** @param {{query: Record<string, string>}} props */
export function Usage({ query }) {
  const tenants = useResource("tenants", async () =>
    isOperator() ? (await everything("/v1/tenants")).map(({ name }) => name) : [],
  );
  const { month = thisMonth(), tenant = "" } = query;
  // A removed tenant is no longer listed, but its statements stay.
  const names = new Set(present([...(tenants.data ?? []), tenant]));
  const actions = [
    isOperator() &&
      picker("Tenant", [["", "All tenants"], ...names], tenant, (tenant) => replace("/usage", { ...query, tenant })),
    picker("Month", months(), month, (month) => replace("/usage", { ...query, month })),
  ];
  return page(
    { title: "Usage", lead: "What was reserved, sent over the WAN and charged. Months and days are in UTC.", actions },
    isOperator() && !tenant ? h(AllTenants, { month }) : h(Statement, { month, tenant }),
  );
}
