// A month's statement over all tenants, for operators.
import { everything } from "../../core/api.js";
import { count, reserved, size } from "../../core/format.js";
import { useResource } from "../../core/resource.js";
import { button } from "../../ui/buttons.js";
import { card, link, panel, stats, twoLines } from "../../ui/layout.js";
import { empty, loaded } from "../../ui/states.js";
import { table } from "../../ui/table.js";
import { cost, downloadTenants, sum } from "./charges.js";

/** @param {{month: string}} props */
export function AllTenants({ month }) {
  const usage = useResource(month, () => everything("/v1/statements/{month}/tenants", { month }), { every: 10_000 });
  return loaded(usage, (all) => {
    const tenants = all.filter((it) => it.tasks > 0).sort((a, b) => a.tenant.localeCompare(b.tenant));
    if (tenants.length === 0)
      return panel(
        empty("receipt", "No usage in this month", "Tenants appear here once their tasks have held bandwidth."),
      );
    /** @param {"tasks" | "delivered_bytes" | "reserved_bit_seconds"} field */
    const total = (field) => tenants.reduce((sum, it) => sum + it[field], 0);
    const charges = sum(tenants.flatMap((it) => it.totals));
    return [
      stats(
        {
          label: month < new Date().toISOString().slice(0, 7) ? "Total" : "Total so far",
          value: cost(charges),
          note: charges.length === 0 && "No tariff applies",
        },
        { label: "On the WAN", value: size(total("delivered_bytes")) },
        { label: "Reserved", value: reserved(total("reserved_bit_seconds")) },
        { label: "Tasks", value: count(total("tasks")) },
      ),
      card(
        {
          title: "Tenants",
          actions: button("Download CSV", () => downloadTenants(month, tenants), { icon: "download", kind: "small" }),
        },
        table(
          tenants.map((it) => ({ ...it, id: it.tenant_id })),
          [
            [
              "Tenant",
              (it) => twoLines(link(it.tenant, `/usage?tenant=${it.tenant}&month=${month}`), it.removed && "Removed"),
              "wide",
            ],
            ["Tasks", (it) => count(it.tasks), "number"],
            ["Reserved", (it) => reserved(it.reserved_bit_seconds), "number"],
            ["On the WAN", (it) => size(it.delivered_bytes), "number"],
            ["Charge", (it) => cost(it.totals), "number"],
          ],
        ),
      ),
    ];
  });
}
