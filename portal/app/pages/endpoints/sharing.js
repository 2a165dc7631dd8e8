// Who may write to a tenant's endpoints, and where its own data may go.
import { change, everything, readToEdit } from "../../core/api.js";
import { invalid } from "../../core/form.js";
import { inert, words } from "../../core/format.js";
import { may, me } from "../../core/permissions.js";
import { useGet, useList } from "../../core/resource.js";
import { button } from "../../ui/buttons.js";
import { ask, confirm, edit } from "../../ui/dialog.js";
import { anyOf, input, oneOf, select, sideBySide } from "../../ui/fields.js";
import { ago, card, facts, page, row, twoLines } from "../../ui/layout.js";
import { empty, loaded } from "../../ui/states.js";
import { pagedTable } from "../../ui/table.js";

/** @type {Record<Api.Schema<"Permission">, string>} */
const PERMISSIONS = {
  add: "It can only add files. What is there stays as it is.",
  replace: "It can also replace any file there, yours too.",
  delete: "It can also replace and delete any file there, yours too.",
};

/** @param {import("../../core/form.js").Form} form */
const permissionField = (form) =>
  oneOf(
    form,
    "allow",
    "The guest may",
    Object.keys(PERMISSIONS).map((name) => [name, words(name)]),
    { hint: Reflect.get(PERMISSIONS, form.values.allow) },
  );

async function addInbox() {
  const all = await everything("/v1/endpoints");
  const endpoints = all.map(({ name }) => name);
  const writable = all.find(({ agents }) => agents.some(({ host }) => host?.has_root && !host.read_only));
  ask({
    title: "New inbox",
    verb: "Create inbox",
    initial: { endpoint: writable?.name ?? endpoints[0], allow: "add" },
    fields: (form) => [
      input(form, "guest", "Guest tenant", {
        hint: "It may write and list files under the directory, and nowhere else.",
      }),
      sideBySide(
        select(form, "endpoint", "Endpoint", endpoints),
        input(form, "path", "Directory", { placeholder: "/inbox/guest" }),
      ),
      permissionField(form),
    ],
    run: (form) =>
      change(
        "post",
        "/v1/inboxes",
        {},
        {
          guest: form.need("text", "guest"),
          endpoint: form.need("text", "endpoint"),
          path: form.need("text", "path"),
          allow: form.values.allow,
        },
      ).catch((error) => {
        throw error.status === 404 && error.message.includes("no tenant") ? invalid("guest", error.message) : error;
      }),
    done: "The inbox is open.",
  });
}

/** @param {string} id */
const changeInbox = (id) =>
  edit(
    () => readToEdit("/v1/inboxes/{id}", { id }),
    ({ guest, endpoint, path, allow }, unchanged) => ({
      title: `The inbox of ${guest}`,
      verb: "Save",
      initial: { allow },
      fields: (form) => [
        `At ${endpoint}:${inert(path ?? "")}. Transfers under way that count on more than you allow here will fail.`,
        permissionField(form),
      ],
      run: ({ values }) => change("patch", "/v1/inboxes/{id}", { id }, { allow: values.allow }, unchanged),
      done: "The inbox is saved.",
    }),
  );

/** @param {Api.Item<"/v1/inboxes">} inbox */
const closeInbox = ({ id, guest }) =>
  confirm({
    title: `Close the inbox of ${guest}?`,
    text: "Its unfinished transfers to this inbox are cancelled. Files that have arrived stay.",
    verb: "Close inbox",
    run: () => change("delete", "/v1/inboxes/{id}", { id }),
  });

/** @type {(limits: Api.Answer<"get", "/v1/destinations">, unchanged: import("../../core/api.js").Condition, endpoints: string[]) => import("../../ui/dialog.js").Question} */
function askDestinations({ sites, tenants, relays = [] }, unchanged, endpoints) {
  const candidates = [...new Set([...endpoints, ...relays])];
  /** @type {(form: import("../../core/form.js").Form, name: string, label: string, hint: string) => View} */
  const limit = (form, name, label, hint) => [
    oneOf(form, `${name}_limit`, label, [
      ["any", "Any"],
      ["only", "Only these"],
    ]),
    form.values[`${name}_limit`] === "only" && input(form, name, `Allowed ${name}`, { hint }),
  ];
  return {
    title: "Where your data may go",
    verb: "Save",
    initial: {
      sites: sites?.join(", "),
      tenants: tenants?.join(", "),
      relays,
      sites_limit: sites ? "only" : "any",
      tenants_limit: tenants ? "only" : "any",
    },
    fields: (form) => [
      limit(form, "sites", "Sites", "Names, separated by commas."),
      limit(form, "tenants", "Other tenants", "Names, separated by commas. Leave it empty to allow none."),
      candidates.length > 0 &&
        anyOf(form, "relays", "Relays", candidates, {
          optional: true,
          hint: "Any of your transfers may pass through these, up to 16. They store nothing. One at a site that is not allowed is not used.",
        }),
    ],
    run(form) {
      const [sites, tenants] = ["sites", "tenants"].map((name) =>
        form.values[`${name}_limit`] === "only" ? form.list(name) : null,
      );
      return change("put", "/v1/destinations", {}, { sites, tenants, relays: form.values.relays }, unchanged);
    },
    done: "The limits are saved.",
  };
}

async function editDestinations() {
  const endpoints = (await everything("/v1/endpoints")).map(({ name }) => name);
  await edit(
    () => readToEdit("/v1/destinations"),
    (limits, unchanged) => askDestinations(limits, unchanged, endpoints),
  );
}

export function Sharing() {
  const inboxes = useList("/v1/inboxes");
  const destinations = useGet("/v1/destinations");
  const admin = may("admin", "endpoints");
  const isOwn = (/** @type {{host: string}} */ { host }) => host === me().tenant;
  const allowed = (/** @type {string[] | null | undefined} */ names) => (names ? names.join(", ") || "None" : "Any");
  const limits = destinations.data;
  return page(
    { title: "Sharing", lead: "Who may send data to you, and where yours may go." },
    card(
      { title: "Inboxes", actions: admin && button("New inbox", addInbox, { icon: "plus", kind: "small" }) },
      pagedTable(
        inboxes,
        [
          [
            "Directory",
            (it) =>
              twoLines(`${isOwn(it) ? "" : `${it.host}/`}${it.endpoint}:${inert(it.path ?? "")}`, `At site ${it.site}`),
            "wide",
          ],
          ["Who may write", (it) => (isOwn(it) ? it.guest : "You")],
          [
            "May",
            ({ allow }) => (allow === "delete" ? "Add, replace, delete" : allow === "replace" ? "Add, replace" : "Add"),
          ],
          ["Opened", (it) => ago(it.created_at)],
          admin && [
            "Actions",
            (it) =>
              isOwn(it) &&
              row(
                button("Change", () => changeInbox(it.id), { kind: "small", of: `the inbox of ${it.guest}` }),
                button("Close", () => closeInbox(it), { kind: "small danger", of: `the inbox of ${it.guest}` }),
              ),
            "actions",
          ],
        ],
        empty(
          "inbox",
          "No inboxes",
          "An inbox lets another tenant write under one directory of your endpoint. Those opened for you appear here too.",
        ),
      ),
    ),
    card(
      {
        title: "Where your data may go",
        lead: "Tasks that would take it anywhere else are refused.",
        actions: admin && limits && button("Edit limits", editDestinations, { icon: "pencil", kind: "small" }),
      },
      loaded(destinations, ({ sites, tenants, relays = [] }) =>
        facts({ Sites: allowed(sites), "Other tenants": allowed(tenants), Relays: allowed(relays) }),
      ),
    ),
  );
}
