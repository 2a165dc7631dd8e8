import { change, readToEdit } from "../../core/api.js";
import { inert, words } from "../../core/format.js";
import { isOperator, mayGrant, me, ROLES } from "../../core/permissions.js";
import { useList } from "../../core/resource.js";
import { button } from "../../ui/buttons.js";
import { ask, confirm, edit } from "../../ui/dialog.js";
import { input, oneOf } from "../../ui/fields.js";
import { ago, page, panel, row, twoLines } from "../../ui/layout.js";
import { empty } from "../../ui/states.js";
import { pagedTable } from "../../ui/table.js";
import { h } from "../../vendor/preact.js";

export const NEW_PASSWORD = { type: "password", autocomplete: "new-password", hint: "12 to 256 characters." };

/** @type {Record<string, [tenant: string, operator: string]>} */
const POWERS = {
  viewer: ["Sees tasks and usage, and gets quotes.", "Sees the network, tasks and usage."],
  member: ["Also creates and steers tasks.", "Also steers tasks and drains links."],
  admin: [
    "Also manages users, tokens, agents, sharing and webhooks.",
    "Also manages tenants, tariffs, the topology and access.",
  ],
};

/** @type {(form: import("../../core/form.js").Form, ofOperators: boolean, roles?: readonly string[]) => View} */
export const roleField = (form, ofOperators, roles = ROLES) =>
  oneOf(
    form,
    "role",
    "Role",
    roles.map((role) => [role, words(role)]),
    { hint: POWERS[form.values.role][Number(ofOperators)] },
  );

/**
 * @param {string} [tenant] For an operator who adds a tenant's user.
 * @param {import("../../core/permissions.js").Role} [role]
 */
export const addUser = (tenant, role = "member") =>
  ask({
    title: tenant ? `Add a user to ${tenant}` : "Add a user",
    verb: "Add user",
    initial: { role },
    fields: (form) => [
      input(form, "name", "User name", { hint: "For single sign-on, the e-mail address that the provider knows." }),
      roleField(form, isOperator() && !tenant),
      input(form, "password", "Password", {
        ...NEW_PASSWORD,
        optional: true,
        hint: "12 to 256 characters. Without one, only single sign-on works.",
      }),
    ],
    run: (form) =>
      change(
        "post",
        "/v1/users",
        {},
        {
          tenant,
          name: form.need("text", "name"),
          role: form.values.role,
          password: form.values.password || undefined,
        },
      ),
    done: "The user is added.",
  });

/** @param {string} id */
const editUser = (id) =>
  edit(
    () => readToEdit("/v1/users/{id}", { id }),
    ({ name, role, tenant }, unchanged) => ({
      title: `Edit ${inert(name)}`,
      verb: "Save",
      initial: { role },
      fields: (form) => [
        roleField(form, !tenant),
        input(form, "password", "New password", {
          ...NEW_PASSWORD,
          optional: true,
          hint: "12 to 256 characters. It ends their sessions, and lifts a lockout of their name.",
        }),
      ],
      run: (form) => change("patch", "/v1/users/{id}", { id }, form.edits(form.values), unchanged),
      done: "The user is saved.",
    }),
  );

/** @param {Api.Item<"/v1/users">} user */
function userActions({ id, name }) {
  const remove = () =>
    confirm({
      title: `Remove ${inert(name)}?`,
      text: "They are signed out, and their tokens stop working. Their tasks go on.",
      verb: "Remove user",
      run: () => change("delete", "/v1/users/{id}", { id }),
    });
  return (
    id !== me().user_id &&
    row(
      button("Edit", () => editUser(id), { kind: "small", of: name }),
      button("Remove", remove, { kind: "small danger", of: name }),
    )
  );
}

/** @param {{tenant?: string}} props */
export function UserTable({ tenant }) {
  return pagedTable(
    useList("/v1/users", { tenant }),
    [
      ["User", (it) => twoLines(inert(it.name), it.id === me().user_id && "You"), "wide"],
      ["Role", (it) => words(it.role)],
      ["Password", (it) => (it.has_password ? "Set" : "None")],
      ["Last sign-in", (it) => ago(it.last_sign_in_at, "Never")],
      mayGrant() && ["Actions", userActions, "actions"],
    ],
    empty("users", "No users", "Add one for each person, so that the audit log says who did what."),
  );
}

export const Users = () =>
  page(
    {
      title: "Users",
      lead: "The people who can sign in to this account.",
      actions: mayGrant() && button("Add a user", () => addUser(), { icon: "plus", kind: "primary" }),
    },
    panel(h(UserTable, { tenant: undefined })),
  );
