import { change } from "../../core/api.js";
import { invalid } from "../../core/form.js";
import { inert, moment, ms, words } from "../../core/format.js";
import { html } from "../../core/html.js";
import { isOperator, may, me, ROLES, SCOPES } from "../../core/permissions.js";
import { useList } from "../../core/resource.js";
import { button } from "../../ui/buttons.js";
import { ask, confirm } from "../../ui/dialog.js";
import { anyOf, input, select } from "../../ui/fields.js";
import { ago, page, panel, twoLines } from "../../ui/layout.js";
import { reveal } from "../../ui/secret.js";
import { empty } from "../../ui/states.js";
import { badge } from "../../ui/status.js";
import { pagedTable } from "../../ui/table.js";
import { h } from "../../vendor/preact.js";
import { cutShort, readSignInToken } from "./life.js";
import { roleField } from "./users.js";

async function createToken() {
  const parent = await readSignInToken();
  const offered = SCOPES.filter((scope) => may("viewer", scope) && (scope !== "network" || isOperator()));
  ask({
    title: "New API token",
    verb: "Create token",
    initial: {
      role: me().role === "viewer" ? "viewer" : "member",
      scopes: offered.filter((scope) => scope !== "access"),
      days: "90",
    },
    fields: (form) => [
      input(form, "name", "Name", {
        placeholder: "nightly-sync",
        hint: "Letters, digits and hyphens. It appears in the audit log.",
      }),
      roleField(
        form,
        isOperator(),
        ROLES.filter((role) => may(role)),
      ),
      anyOf(
        form,
        "scopes",
        "Scopes",
        offered.map((scope) => [scope, words(scope)]),
      ),
      select(form, "days", "Expires after", [
        ["1", "1 day"],
        ["7", "7 days"],
        ["30", "30 days"],
        ["90", "90 days"],
        ["365", "1 year"],
        ["730", "2 years"],
      ]),
      cutShort("token", form.values.days * 86_400, parent),
    ],
    async run(form) {
      const [name, { role, scopes, days }] = [form.need("text", "name"), form.values];
      if (scopes.length === 0) throw invalid("scopes", "choose at least one");
      const { token, context, expires_at } = await change(
        "post",
        "/v1/tokens",
        {},
        {
          name,
          role,
          scopes: scopes.length === offered.length && !me().scopes ? null : scopes,
          expires_in_s: days * 86_400,
        },
      );
      reveal({
        title: `Token ${name}`,
        secret: ["token", token],
        text: `${expires_at ? `It works until ${moment(expires_at)}. ` : ""}Send it as a bearer token, or give the command line the context file, which holds it too:`,
        file: [`${name}.context`, context],
        command: `export SPANLEASE_CONTEXT=${name}.context`,
      });
    },
  });
}

/** @param {Api.Item<"/v1/tokens">} token */
const revoke = ({ id, name, current }) =>
  confirm({
    title: `Revoke the token ${name}?`,
    text: `Whatever uses it stops working at once. Its tasks go on.${current ? " You signed in with it, so you will be signed out." : ""}`,
    verb: "Revoke token",
    run: () => change("delete", "/v1/tokens/{id}", { id }),
    done: "The token is revoked.",
  });

/** @param {{tenant?: string}} props */
export function TokenTable({ tenant }) {
  return pagedTable(
    useList("/v1/tokens", { tenant }),
    [
      [
        "Token",
        (it) => twoLines(it.name, it.current ? "You signed in with it" : it.user && `Of ${inert(it.user)}`),
        "wide",
      ],
      ["May act as", (it) => twoLines(words(it.role), it.scopes?.join(", ") ?? "All scopes")],
      ["Last used", (it) => ago(it.last_used_at, "Never")],
      [
        "Expires",
        (it) => (it.expires_at && ms(it.expires_at) < Date.now() ? badge("expired") : ago(it.expires_at, "Never")),
      ],
      ["Actions", (it) => button("Revoke", () => revoke(it), { kind: "small danger", of: it.name }), "actions"],
    ],
    empty("key-round", "No tokens", "A token lets a script or the command line act for this account."),
  );
}

export const Tokens = () =>
  page(
    {
      title: "API tokens",
      lead: "For scripts and the command line.",
      actions: [
        html`<a class="button" href="../docs/" target="_blank">API reference</a>`,
        button("New token", createToken, { icon: "plus", kind: "primary" }),
      ],
    },
    panel(h(TokenTable, { tenant: undefined })),
  );
