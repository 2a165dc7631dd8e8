// The identity provider and the signing keys.
import { call, change, readToSet, unless } from "../../core/api.js";
import { count, inert, plural } from "../../core/format.js";
import { html } from "../../core/html.js";
import { mayGrant } from "../../core/permissions.js";
import { useList, useResource } from "../../core/resource.js";
import { button, copyable } from "../../ui/buttons.js";
import { ask, confirm, edit } from "../../ui/dialog.js";
import { checkbox, disclosure, input, textArea } from "../../ui/fields.js";
import { ago, card, code, facts, muted, page } from "../../ui/layout.js";
import { empty, loaded } from "../../ui/states.js";
import { badge } from "../../ui/status.js";
import { pagedTable, table } from "../../ui/table.js";

const editProvider = () =>
  edit(
    () => readToSet("/v1/oidc"),
    (provider, unchanged) => ({
      title: "OpenID Connect provider",
      verb: "Save",
      initial: { ...provider },
      fields: (form) => [
        muted("Register this redirect URI with the provider, for the code flow with PKCE:"),
        copyable("redirect URI", provider?.redirect_uri ?? new URL("../v1/oidc/callback", location.href).href),
        input(form, "issuer", "Issuer", { type: "url", placeholder: "https://login.example.com" }),
        input(form, "client_id", "Client id"),
        input(form, "client_secret", "Client secret", {
          type: "password",
          autocomplete: "new-password",
          optional: true,
          hint: provider && !form.isEdited("issuer") && "Leave it empty to keep the present one.",
        }),
        disclosure("A private certificate authority", textArea(form, "ca_pem", "Its certificate, in PEM")),
      ],
      run(form) {
        const [issuer, client_id] = ["issuer", "client_id"].map((name) => form.need("text", name));
        const settings = { issuer, client_id, client_secret: form.text("client_secret"), ca_pem: form.text("ca_pem") };
        // The secret and the authority of one issuer are of no use with another.
        return provider?.issuer === issuer
          ? change("patch", "/v1/oidc", {}, form.edits(settings), unchanged)
          : change("put", "/v1/oidc", {}, settings, unchanged);
      },
      done: "Single sign-on is set up.",
    }),
  );

const removeProvider = () =>
  confirm({
    title: "Turn single sign-on off?",
    text: "Users who have no password can no longer sign in.",
    verb: "Turn it off",
    run: () => change("delete", "/v1/oidc"),
  });

const rotate = () =>
  ask({
    title: "Rotate the signing key?",
    verb: "Rotate now",
    fields: () =>
      "A new key signs from now on. The old one stays valid until you retire it, so no task or token breaks.",
    run: () => change("post", "/v1/signing-keys"),
    done: "A new key is in use.",
  });

const KINDS = { agent: "Agent", invite: "Invite", session: "Session", token: "Token" };

/** @type {(form: import("../../core/form.js").Form, key: Api.Item<"/v1/signing-keys">) => View} */
function consequences(form, { tokens, agents, sessions = 0, dependents = [], obstacle }) {
  const all = tokens + agents + sessions;
  const unlisted = all - dependents.reduce((sum, it) => sum + it.count, 0);
  const who = `${plural(tokens, "token")}, ${plural(agents, "agent")} and ${plural(sessions, "session")}`;
  return [
    html`<p>
      ${all ? "These stop working. Users can sign in again, and agents must enrol again." : "Nothing depends on it."}
    </p>`,
    table(
      dependents.map((it, id) => ({ ...it, id })),
      [
        ["Account", (it) => it.tenant ?? "Operators"],
        ["Kind", (it) => KINDS[it.kind]],
        ["Name", (it) => inert(it.name), "wide"],
        ["Count", (it) => count(it.count), "number"],
      ],
    ),
    unlisted > 0 && muted(`And ${count(unlisted)} more.`),
    obstacle && html`<p><strong>Not yet: ${obstacle}.</strong></p>`,
    all > 0 && checkbox(form, "force", `Cut off ${who}`),
  ];
}

/** @param {Api.Item<"/v1/signing-keys">} key */
const retire = ({ id }) =>
  ask({
    title: "Retire this key?",
    verb: "Retire key",
    danger: true,
    // The page's own list may be hours old.
    fields: (form) =>
      loaded(useList("/v1/signing-keys"), ({ items }) =>
        items.filter((key) => key.id === id).map((key) => consequences(form, key)),
      ),
    run: (form) => change("delete", "/v1/signing-keys/{id}", { id, force: form.values.force }),
  });

export function Security() {
  const provider = useResource("oidc", () => unless(404, call("get", "/v1/oidc")));
  const keys = useList("/v1/signing-keys");
  const oldest = keys.data?.items.toSorted((a, b) => Date.parse(a.created_at) - Date.parse(b.created_at))[0];
  const set = provider.data;
  return page(
    { title: "Security", lead: "How people sign in, and what signs tokens and grants." },
    card(
      {
        title: "Single sign-on",
        actions: set &&
          mayGrant() && [
            button("Edit", editProvider, { icon: "pencil", kind: "small" }),
            button("Turn off", removeProvider, { kind: "small danger" }),
          ],
      },
      loaded(provider, (it) =>
        it
          ? facts({
              Issuer: inert(it.issuer),
              "Client id": code(inert(it.client_id)),
              "Redirect URI": code(it.redirect_uri),
            })
          : empty(
              "shield-check",
              "No identity provider",
              "With one, the users of every account can sign in by their verified e-mail address.",
              mayGrant() && button("Set one up", editProvider),
            ),
      ),
    ),
    card(
      { title: "Signing keys", actions: mayGrant() && button("Rotate", rotate, { icon: "rotate-cw", kind: "small" }) },
      pagedTable(
        keys,
        [
          ["Key", (it) => code(it.id), "wide"],
          ["State", (it) => badge(it.current ? "current" : "still_valid")],
          ["Created", (it) => ago(it.created_at)],
          ["Tokens", (it) => count(it.tokens), "number"],
          ["Agents", (it) => count(it.agents), "number"],
          ["Sessions", (it) => count(it.sessions ?? 0), "number"],
          [
            "Actions",
            (it) =>
              mayGrant() &&
              it === oldest &&
              !it.current &&
              button("Retire", () => retire(it), { kind: "small danger" }),
            "actions",
          ],
        ],
        empty("key-round", "No keys"),
      ),
    ),
  );
}
