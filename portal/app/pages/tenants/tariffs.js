import { change, IF_NEW, readToEdit, unless } from "../../core/api.js";
import { invalid } from "../../core/form.js";
import { money } from "../../core/format.js";
import { may } from "../../core/permissions.js";
import { useList } from "../../core/resource.js";
import { button } from "../../ui/buttons.js";
import { ask, confirm, edit } from "../../ui/dialog.js";
import { input, sideBySide } from "../../ui/fields.js";
import { page, panel, row, twoLines } from "../../ui/layout.js";
import { empty } from "../../ui/states.js";
import { pagedTable } from "../../ui/table.js";

/** @typedef {Api.Schema<"Tariff">} Tariff */

const PRICES = /** @type {const} */ ([
  ["per_tb", "Per TB", "Of a transfer."],
  ["per_deadline_gbps", "Per Gbit/s of urgency", "That a transfer must average to meet its deadline."],
  ["per_gbps_hour", "Per Gbit/s and hour", "Of a reservation, for each pair and protecting path."],
]);

/** @type {(tariff: Tariff | null, condition: import("../../core/api.js").Condition, name?: string) => import("../../ui/dialog.js").Question} */
const question = (tariff, condition, name = tariff?.name) => ({
  title: tariff ? `Tariff ${tariff.name}` : "New tariff",
  verb: "Save tariff",
  initial: { name, ...tariff?.prices },
  fields: (form) => [
    sideBySide(
      !tariff && input(form, "name", "Name"),
      input(form, "currency", "Currency", { placeholder: "EUR", maxlength: 3 }),
    ),
    PRICES.map(([name, label, hint]) => input(form, name, label, { hint, inputmode: "decimal", placeholder: "0" })),
  ],
  async run(form) {
    const name = form.need("text", "name").toLowerCase();
    const currency = form.need("text", "currency").toUpperCase();
    const prices = Object.fromEntries(PRICES.map(([price]) => [price, form.text(price)]));
    const saved = change("put", "/v1/tariffs/{name}", { name }, { currency, ...prices }, condition);
    if (!(await (tariff ? saved : unless(412, saved)))) throw invalid("name", "there is a tariff of this name");
  },
  done: "The tariff is saved.",
});

/** @param {Tariff} tariff */
function actions(tariff) {
  const { name } = tariff;
  const text =
    name === "default"
      ? "New tasks of tenants with no other tariff will have no price."
      : "This works only while no tenant has it.";
  const remove = () =>
    confirm({
      title: `Remove the tariff ${name}?`,
      text,
      verb: "Remove tariff",
      run: () => change("delete", "/v1/tariffs/{name}", { name }),
    });
  return row(
    button("Edit", () => edit(() => readToEdit("/v1/tariffs/{name}", { name }), question), { kind: "small", of: name }),
    button("Remove", remove, { kind: "small danger", of: name }),
  );
}

export function Tariffs() {
  const tariffs = useList("/v1/tariffs");
  const hasDefault = tariffs.data?.items.some(({ name }) => name === "default");
  const create = () => ask(question(null, IF_NEW, hasDefault ? "" : "default"));
  /** @type {import("../../ui/table.js").Column<Tariff>[]} */
  const priceColumns = PRICES.map(([price, label]) => [
    label,
    ({ prices }) => money({ amount: prices[price] ?? "0", currency: prices.currency }),
    "number",
  ]);
  return page(
    {
      title: "Tariffs",
      lead: "The prices behind quotes and statements.",
      actions: may("admin", "usage") && button("New tariff", create, { icon: "plus", kind: "primary" }),
    },
    panel(
      pagedTable(
        tariffs,
        [
          ["Tariff", (it) => twoLines(it.name, it.name === "default" && "For tenants with no other"), "wide"],
          ...priceColumns,
          may("admin", "usage") && ["Actions", actions, "actions"],
        ],
        empty("tags", "No tariffs", "Without one, usage is metered but has no price."),
      ),
    ),
  );
}
