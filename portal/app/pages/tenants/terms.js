// Changing a tenant's terms, with a preview of what that does to its tasks.
import { call, change, everything, readToEdit } from "../../core/api.js";
import { asQuantity, draft, invalid } from "../../core/form.js";
import { may } from "../../core/permissions.js";
import { edit } from "../../ui/dialog.js";
import { input, quantity, select, sideBySide } from "../../ui/fields.js";
import { present } from "../../ui/layout.js";
import { announce, impactView, usePreview } from "../network/impact.js";

/** @typedef {import("../../core/form.js").Form} Form */

const NUMERIC = { inputmode: "numeric" };

/** @param {Form} form */
const editsOf = (form) =>
  form.edits({
    quota_bps: form.limit("quota_bps"),
    tariff: form.text("tariff"),
    weight: form.need("number", "weight"),
    max_tasks: form.need("number", "max_tasks"),
    prefixes: form.list("prefixes"),
    dscps: dscpsOf(form),
  });

/** @param {Form} form */
function dscpsOf(form) {
  if (!form.list("dscps").every((it) => /^\d\d?$/.test(it)))
    throw invalid("dscps", "enter whole numbers from 0 to 63, such as 26, 46");
  return form.list("dscps").map(Number);
}

/** @type {(name: string, form: Form) => View} */
function useTermsPreview(name, form) {
  const edits = draft(() => editsOf(form));
  const preview = usePreview(
    edits,
    async () => edits && impactView(await call("patch", "/v1/tenants/{name}/terms", { name, dry_run: true }, edits)),
  );
  // An objection is shown once, beside its field.
  return edits && !form.error && preview;
}

/** @param {string} name */
export async function editTerms(name) {
  const known = may("viewer", "usage") ? (await everything("/v1/tariffs")).map(({ name }) => name) : [];
  return edit(
    () => readToEdit("/v1/tenants/{name}/terms", { name }),
    (terms, unchanged) => ({
      title: `Terms of ${name}`,
      verb: "Save terms",
      initial: {
        quota_bps: asQuantity(terms.quota_bps, "rate"),
        tariff: terms.tariff ?? "default",
        weight: String(terms.weight),
        max_tasks: String(terms.max_tasks),
        prefixes: terms.prefixes?.join(", "),
        dscps: terms.dscps?.join(", "),
      },
      fields: (form) => [
        sideBySide(
          quantity(form, "quota_bps", "Quota", "Gbit/s", { optional: true, hint: "For all its tasks together." }),
          select(form, "tariff", "Tariff", [
            ["default", "The default"],
            ...new Set(present([...known, terms.tariff]).filter((name) => name !== "default")),
          ]),
        ),
        sideBySide(
          input(form, "weight", "Weight", { ...NUMERIC, hint: "Its part of spare capacity, from 1 to 1,000." }),
          input(form, "max_tasks", "Most unfinished tasks", NUMERIC),
        ),
        sideBySide(
          input(form, "prefixes", "Prefixes", { optional: true, hint: "That its reservations may name." }),
          input(form, "dscps", "DSCPs", { optional: true, hint: "Separated by commas." }),
        ),
        useTermsPreview(name, form),
      ],
      run: async (form) =>
        announce(
          "The terms are saved.",
          await change("patch", "/v1/tenants/{name}/terms", { name }, editsOf(form), unchanged),
        ),
    }),
  );
}
