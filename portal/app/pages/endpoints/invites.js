// Making, listing and revoking the invites with which agents enrol.
import { change, everything } from "../../core/api.js";
import { moment, shortId } from "../../core/format.js";
import { html } from "../../core/html.js";
import { isOperator, may, mayGrant } from "../../core/permissions.js";
import { useResource } from "../../core/resource.js";
import { button } from "../../ui/buttons.js";
import { ask, confirm } from "../../ui/dialog.js";
import { input, select, sideBySide } from "../../ui/fields.js";
import { ago, card, code } from "../../ui/layout.js";
import { reveal } from "../../ui/secret.js";
import { loaded } from "../../ui/states.js";
import { table } from "../../ui/table.js";
import { h } from "../../vendor/preact.js";
import { useCutShort } from "../access/life.js";

/** @typedef {import("../../core/form.js").Form} Form */

export const INVITE_DEFAULTS = { expires_in_s: "86400", root: "/data" };

/** An operator's invite reaches a tenant's files, and so needs every scope. */
export const mayInvite = () => (isOperator() ? mayGrant() : may("admin", "endpoints"));

/** @param {Form} form */
export const useInviteFields = (form) => [
  sideBySide(
    input(form, "root", "Directory on the gateway", { optional: true, hint: "All that its agent may read and write." }),
    select(form, "expires_in_s", "The invite lasts", [
      ["3600", "1 hour"],
      ["86400", "1 day"],
      ["604800", "7 days"],
      ["2592000", "30 days"],
    ]),
  ),
  useCutShort("invite", Number(form.values.expires_in_s)),
];

/** @param {string} word */
const quoted = (word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);

/** @type {(form: Form, request: Api.Schema<"NewInvite">) => Promise<void>} */
export async function invite(form, request) {
  const life = { expires_in_s: Number(form.values.expires_in_s) };
  const { endpoint, context, expires_at } = await change("post", "/v1/invites", {}, { ...request, ...life });
  const root = form.text("root");
  reveal({
    title: `Invite for ${endpoint}`,
    text: `Take the file to the gateway and start the agent with it. It works once, until ${moment(expires_at)}.`,
    file: [`${endpoint}.invite`, context],
    command: `spanlease agent run --dir ${endpoint}-agent --invite ${endpoint}.invite${root ? ` --root ${quoted(root)}` : ""}`,
  });
}

/** @param {Api.Endpoint} endpoint */
export const inviteAgent = ({ tenant, name, agents }) =>
  ask({
    title: `Invite an agent to ${isOperator() ? `${tenant}/` : ""}${name}`,
    verb: "Make invite",
    initial: INVITE_DEFAULTS,
    fields: (form) => [
      agents.length > 0 && html`<p>A further agent must have the same storage as those that the endpoint has.</p>`,
      useInviteFields(form),
    ],
    run: (form) => invite(form, { tenant, endpoint: name }),
  });

/** @param {Api.Schema<"OpenInvite">} open */
const revoke = ({ id, endpoint }) =>
  confirm({
    title: `Revoke this invite for ${endpoint}?`,
    text: "No agent can enrol with it any more.",
    verb: "Revoke invite",
    run: () => change("delete", "/v1/invites/{id}", { id }),
    done: "The invite is revoked.",
  });

/** @typedef {{tenant?: string, endpoint?: string}} Filter */

/** @param {Filter} filter */
function OpenInvites({ tenant, endpoint }) {
  const all = useResource("invites", () => everything("/v1/invites"), { every: 3000 });
  /** @param {Api.Schema<"OpenInvite">} it */
  const matches = (it) => (tenant ?? it.tenant) === it.tenant && (endpoint ?? it.endpoint) === it.endpoint;
  return card(
    "Open invites",
    loaded(all, (invites) =>
      table(
        invites.filter(matches),
        [
          ["Invite", (it) => code(shortId(it.id))],
          isOperator() && !tenant && ["Tenant", (it) => it.tenant],
          ["Endpoint", (it) => it.endpoint],
          ["Made", (it) => ago(it.created_at)],
          ["Expires", (it) => ago(it.expires_at)],
          [
            "Actions",
            (it) => button("Revoke", () => revoke(it), { kind: "small danger", of: `invite ${shortId(it.id)}` }),
            "actions",
          ],
        ],
        html`<p class="muted">None. An invite is listed until it is used or expires.</p>`,
      ),
    ),
  );
}

/** @param {Filter} [filter] */
export const invitesCard = (filter = {}) => may("admin", "endpoints") && h(OpenInvites, filter);
