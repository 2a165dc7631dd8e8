// Charges in words, added up, and as CSV.
import { everything } from "../../core/api.js";
import { DASH, money } from "../../core/format.js";
import { me } from "../../core/permissions.js";
import { download } from "../../ui/buttons.js";

/** @typedef {Api.Schema<"Money">} Money */

/** @param {Money[]} charges */
export const cost = (charges) => charges.map(money).join(" + ") || DASH;

/**
 * One sum for each currency. A statement's amounts are in hundredths, and are added exactly.
 * @param {Money[]} charges
 * @returns {Money[]}
 */
export function sum(charges) {
  /** @type {Map<string, bigint>} */
  const hundredths = new Map();
  for (const { amount, currency } of charges) {
    const [whole, fraction = ""] = amount.split(".");
    hundredths.set(currency, (hundredths.get(currency) ?? 0n) + BigInt(whole + fraction.padEnd(2, "0")));
  }
  return [...hundredths.keys()].sort().map((currency) => ({
    amount: String(hundredths.get(currency)).padStart(3, "0").replace(/..$/, ".$&"),
    currency,
  }));
}

/**
 * A further currency gets a row of its own with no usage, so that every column can be added up.
 * @type {(labels: unknown[], usage: number[], charges: Money[]) => unknown[][]}
 */
const rowsOf = (labels, usage, [first, ...others]) => [
  [...labels, ...usage, first?.amount, first?.currency],
  ...others.map(({ amount, currency }) => [...labels, ...usage.map(() => 0), amount, currency]),
];

/**
 * Ids, names and numbers only: none can hold a comma or begin a formula.
 * @type {(name: string, header: string, rows: unknown[][]) => void}
 */
const downloadCsv = (name, header, rows) =>
  download(`${name}.csv`, `${[`${header},charge,currency`, ...rows.map((row) => row.join())].join("\n")}\n`);

/** @param {{month: string, tenant?: string}} which */
export async function downloadLines(which) {
  const tenant = me().tenant ?? which.tenant;
  const rows = (await everything("/v1/statements/{month}/lines", which)).flatMap((it) =>
    rowsOf(
      [tenant, it.task_id, it.kind, it.endpoints.join(" "), it.started_at],
      [it.reserved_bit_seconds, it.delivered_bytes],
      it.charges,
    ),
  );
  const header = "tenant,task_id,kind,endpoints,started_at,reserved_bit_seconds,delivered_bytes";
  downloadCsv(`statement-${tenant}-${which.month}`, header, rows);
}

/** @type {(month: string, tenants: Api.Schema<"TenantUsage">[]) => void} */
export const downloadTenants = (month, tenants) =>
  downloadCsv(
    `statement-${month}`,
    "tenant,month,tasks,reserved_bit_seconds,delivered_bytes",
    tenants.flatMap((it) =>
      rowsOf([it.tenant, month], [it.tasks, it.reserved_bit_seconds, it.delivered_bytes], it.totals),
    ),
  );
