import { everything } from "../../core/api.js";
import { DASH, inert, moment, prose, words } from "../../core/format.js";
import { replace } from "../../core/location.js";
import { isOperator } from "../../core/permissions.js";
import { useList, useResource } from "../../core/resource.js";
import { picker } from "../../ui/fields.js";
import { page, panel, present, twoLines } from "../../ui/layout.js";
import { empty } from "../../ui/states.js";
import { badge } from "../../ui/status.js";
import { pagedTable } from "../../ui/table.js";

/** @param {number | null | undefined} status */
const outcome = (status) =>
  status == null
    ? badge("unknown")
    : status < 400
      ? badge("succeeded")
      : twoLines(badge(status < 500 ? "refused" : "failed"), `HTTP ${status}`);

/** @param {{query: Record<string, string>}} props */
export function AuditLog({ query: { tenant = "" } }) {
  const entries = useList("/v1/audit", { tenant, limit: 50 }, { every: 10_000 });
  const tenants = useResource("tenants", async () => (isOperator() ? everything("/v1/tenants") : [])).data ?? [];
  const filter = picker("Tenant", [["", "Everyone"], ...tenants.map(({ name }) => name)], tenant, (tenant) =>
    replace("/audit", { tenant }),
  );
  return page(
    {
      title: "Audit log",
      lead: "Every change and sign-in, newest first. Entries cannot be altered.",
      actions: isOperator() && filter,
    },
    panel(
      pagedTable(
        entries,
        [
          ["Action", (it) => twoLines(words(it.action), prose(present([it.target, it.detail]).join(" · "))), "wide"],
          ["Who", (it) => twoLines(inert(it.actor), it.address)],
          isOperator() && ["Tenant", (it) => it.tenant ?? DASH],
          ["Outcome", (it) => outcome(it.status)],
          ["When", (it) => moment(it.at, true), "number"],
        ],
        empty("scroll-text", "Nothing has been recorded"),
      ),
    ),
  );
}
