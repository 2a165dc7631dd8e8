// A paged list of tasks. Its filters are in the address, under the API's names for them.
import { call } from "../core/api.js";
import { pageOfTask } from "../core/follow.js";
import { asLocalTime } from "../core/form.js";
import { inert, moment, ms, shortId, words } from "../core/format.js";
import { html } from "../core/html.js";
import { go, replace } from "../core/location.js";
import { isOperator } from "../core/permissions.js";
import { useList } from "../core/resource.js";
import { button } from "../ui/buttons.js";
import { ask } from "../ui/dialog.js";
import { anyOf, checkbox, input, sideBySide, switcher, timeInput } from "../ui/fields.js";
import { panel, row } from "../ui/layout.js";
import { empty } from "../ui/states.js";
import { pagedTable } from "../ui/table.js";

/** @typedef {"transfers" | "reservations" | "schedules"} Kind */
/** @typedef {Record<string, string>} Query */

/** @type {Record<Kind, Api.Schema<"State">[]>} */
const STATES = {
  transfers: ["scanning", "scheduled", "running", "paused", "succeeded", "partial", "failed", "refused", "cancelled"],
  reservations: ["scheduled", "running", "paused", "succeeded", "failed", "refused", "cancelled"],
  schedules: ["scheduled", "running", "paused", "cancelled"],
};

/** An address may hold anything. @type {(time: string) => string} */
const when = (time) => (Number.isNaN(ms(time)) ? time : moment(time));

/** Each filter in words. @type {Record<string, (value: string) => string>} */
const FILTERS = {
  state: (states) => states.split(",").map(words).join(" or "),
  unfinished: (value) => (value === "true" ? "Unfinished" : `Unfinished: ${value}`),
  at_risk: (value) => (value === "true" ? "At risk" : `At risk: ${value}`),
  label: (labels) => `Label ${labels}`,
  endpoint: (name) => `Endpoint ${name}`,
  link: (name) => `Link ${name}`,
  tenant: (name) => `Tenant ${name}`,
  since: (time) => `Submitted from ${when(time)}`,
  until: (time) => `Submitted before ${when(time)}`,
  schedule_id: (id) => `Runs of schedule ${shortId(id)}`,
};

/** Those that are set. @type {(query: Record<string, string | undefined>) => Query} */
const filtersIn = (query) =>
  Object.fromEntries(Object.keys(FILTERS).flatMap((name) => (query[name] ? [[name, query[name]]] : [])));

/** @param {import("../core/form.js").Form} form */
function filtersOf(form) {
  const { state, unfinished, at_risk, schedule_id } = form.values;
  return filtersIn({
    state: state.join(","),
    unfinished: unfinished ? "true" : "",
    at_risk: at_risk ? "true" : "",
    label: form.text("label")?.replace(/\s*([,=])\s*/g, "$1"),
    endpoint: form.text("endpoint"),
    link: form.text("link"),
    tenant: form.text("tenant"),
    since: form.time("since"),
    until: form.time("until"),
    schedule_id,
  });
}

/** @type {(kind: Kind, filters: Query) => void} */
const chooseFilters = (kind, filters) =>
  ask({
    title: `Filter ${kind}`,
    verb: "Show",
    initial: {
      ...filters,
      state: STATES[kind].filter((state) => filters.state?.split(",").includes(state)),
      unfinished: filters.unfinished === "true",
      at_risk: filters.at_risk === "true",
      since: asLocalTime(ms(filters.since) || null),
      until: asLocalTime(ms(filters.until) || null),
    },
    fields: (form) => [
      input(form, "label", "Labels", { placeholder: "team=vision, run", hint: "A name by itself means any value." }),
      sideBySide(
        isOperator() && input(form, "tenant", "Tenant"),
        input(form, "endpoint", "Endpoint", { placeholder: isOperator() ? "acme/hq" : "" }),
        kind !== "schedules" && input(form, "link", "Link"),
      ),
      sideBySide(timeInput(form, "since", "Submitted from"), timeInput(form, "until", "Submitted before")),
      anyOf(
        form,
        "state",
        "In any of these states",
        STATES[kind].map((state) => [state, words(state)]),
      ),
      checkbox(form, "at_risk", "Only those at risk now"),
    ],
    async run(form) {
      // Tried first, so that an objection is shown in the dialog.
      await call("get", `/v1/${kind}`, { ...filtersOf(form), limit: 1 });
      replace(`/${kind}`, filtersOf(form));
    },
  });

const openById = () =>
  ask({
    title: "Open a task by its id",
    verb: "Open",
    fields: (form) =>
      input(form, "id", "Id", { hint: "Of a transfer, a reservation or a schedule. Its beginning will do." }),
    run: async (form) => go(await pageOfTask(form.need("text", "id"))),
  });

/** @type {(kind: Kind, filters: Query) => View} */
function filterBar(kind, filters) {
  const show = (/** @type {Record<string, string>} */ change) =>
    replace(`/${kind}`, filtersIn({ ...filters, ...change }));
  const chips = Object.entries(filters)
    .filter(([name, value]) => name !== "unfinished" || value !== "true")
    .map(([name, value]) =>
      button(inert(FILTERS[name](value)), () => show({ [name]: "" }), { icon: "x", kind: "small", of: "(remove)" }),
    );
  return html`<div class="row spread filters" role="group" aria-label="Filters">
    ${row(
      switcher(
        "Show",
        [
          ["", "All"],
          ["true", "Unfinished"],
        ],
        filters.unfinished === "true" ? "true" : "",
        (unfinished) => show({ unfinished }),
      ),
      button("Filter", () => chooseFilters(kind, filters), { icon: "plus", kind: "small" }),
      chips,
    )}
    ${button("Open by id", openById, { icon: "arrow-right", kind: "small quiet" })}
  </div>`;
}

/**
 * @template {Kind} K
 * @param {K} kind
 * @param {Query} query
 * @param {import("../ui/table.js").Column<Api.Item<`/v1/${K}`>>[]} columns
 * @param {View} whenEmpty What stands in while there is no task at all.
 */
export function useTaskList(kind, query, columns, whenEmpty) {
  const filters = filtersIn(query);
  const tasks = useList(/** @type {`/v1/${K}`} */ (`/v1/${kind}`), { ...filters, limit: 25 }, { every: 2000 });
  const noMatch =
    Object.keys(filters).length > 0 &&
    empty(
      "tags",
      `No ${kind} match`,
      null,
      button("Show all", () => replace(`/${kind}`)),
    );
  return panel(filterBar(kind, filters), pagedTable(tasks, columns, noMatch || whenEmpty));
}
