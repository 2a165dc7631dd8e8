// The signed-in user's own settings.
import { call } from "../../core/api.js";
import { invalid } from "../../core/form.js";
import { moment, words } from "../../core/format.js";
import { me } from "../../core/permissions.js";
import { useStore } from "../../core/store.js";
import { theme } from "../../core/theme.js";
import { button } from "../../ui/buttons.js";
import { ask } from "../../ui/dialog.js";
import { input, switcher } from "../../ui/fields.js";
import { card, facts, page } from "../../ui/layout.js";
import { NEW_PASSWORD } from "./users.js";

const changePassword = () =>
  ask({
    title: "Change your password",
    verb: "Change password",
    fields: (form) => [
      input(form, "current_password", "Current password", { type: "password", autocomplete: "current-password" }),
      input(form, "password", "New password", NEW_PASSWORD),
      input(form, "again", "New password again", { ...NEW_PASSWORD, hint: null }),
    ],
    run({ values: { current_password = "", password = "", again = "" } }) {
      if (password !== again) throw invalid("again", "the two differ");
      return call("put", "/v1/session/password", {}, { current_password, password });
    },
    done: "Your password is changed.",
  });

export function Account() {
  const { name, tenant, role, scopes, expires_at, has_password } = me();
  return page(
    { title: "Your account" },
    card(
      {
        title: "Sign-in",
        actions: has_password && button("Change password", changePassword, { icon: "key-round", kind: "small" }),
      },
      facts({
        Name: name,
        Account: tenant ?? "The operators",
        Role: words(role),
        Scopes: scopes?.join(", "),
        "Signed in until": expires_at && moment(expires_at),
        "Times are in": Intl.DateTimeFormat().resolvedOptions().timeZone,
      }),
    ),
    card(
      { title: "Appearance", lead: "For this browser only." },
      switcher(
        "Theme",
        [
          ["system", "As the system"],
          ["light", "Light"],
          ["dark", "Dark"],
        ],
        useStore(theme),
        (chosen) => theme.set(chosen),
      ),
    ),
  );
}
