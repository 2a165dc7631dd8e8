// Signing in with a password, through the identity provider, or by a link.
import { call, Problem, session, url } from "../core/api.js";
import { useForm } from "../core/form.js";
import { sentence } from "../core/format.js";
import { html } from "../core/html.js";
import { address, replace } from "../core/location.js";
import { useGet } from "../core/resource.js";
import { button } from "../ui/buttons.js";
import { formError, formOf, input, oneOf, submitButton } from "../ui/fields.js";
import { Title } from "../ui/layout.js";
import { loading } from "../ui/states.js";
import { notice } from "../ui/status.js";
import { useLayoutEffect } from "../vendor/hooks.js";

const LAST_ACCOUNT = "spanlease-account";
const FAILURES = new Map([
  ["link", "That link has been used or has expired. Make a new one with “spanlease portal”, or sign in here."],
  ["unauthenticated", "The identity provider did not sign you in, or it took too long. Try again."],
  ["forbidden", "That account has no user with your verified e-mail address. Ask its admin to add you."],
  ["limit_reached", "There have been too many attempts. Wait a minute and try again."],
  ["not_found", "Single sign-on is not set up."],
]);

/** @type {(title: string, ...content: View[]) => View} */
export const doorway = (title, ...content) => html`<main class="doorway">
  <div class="card stack">
    <img src="logo.svg" alt="" width="44" height="44" />
    <${Title} text=${title} />
    ${content}
  </div>
</main>`;

/** @param {{failed?: string}} props */
export function SignIn({ failed }) {
  const methods = useGet("/v1/sign-in");
  // The empty name stands for the operators.
  const last = localStorage.getItem(LAST_ACCOUNT);
  const form = useForm({ side: last === "" ? "operator" : "tenant", tenant: last });

  function account() {
    const tenant = form.values.side === "tenant" ? form.need("text", "tenant") : null;
    localStorage.setItem(LAST_ACCOUNT, tenant ?? "");
    return tenant;
  }
  async function withPassword() {
    const credentials = { tenant: account(), name: form.need("text", "name"), password: form.values.password ?? "" };
    session.set(await call("post", "/v1/session", {}, credentials));
    if (address.value.path === "/sign-in") replace("/");
  }
  const withProvider = () => form.submit(async () => location.assign(url("/v1/oidc/start", { tenant: account() })));

  return doorway(
    "Sign in to Spanlease",
    failed && !form.error && notice("bad", FAILURES.get(failed) ?? "Signing in failed. Try again."),
    methods.error && !form.error && notice("warn", sentence(methods.error.message)),
    formOf(
      form,
      withPassword,
      oneOf(form, "side", "Sign in as", [
        ["tenant", "A tenant's user"],
        ["operator", "An operator"],
      ]),
      form.values.side === "tenant" && input(form, "tenant", "Tenant", { autocomplete: "organization" }),
      methods.data?.oidc && [
        button("Continue with single sign-on", withProvider, { icon: "shield-check" }),
        html`<p class="divider muted">or</p>`,
      ],
      input(form, "name", "User name", { autocomplete: "username" }),
      input(form, "password", "Password", { type: "password", autocomplete: "current-password" }),
      formError(form),
      submitButton(form, "Sign in"),
    ),
  );
}

/** @param {{code: string}} props */
export function SignInByLink({ code }) {
  useLayoutEffect(() => {
    history.replaceState(null, "", "#/");
    call("post", "/v1/session/link", {}, { code }).then(
      (signedIn) => {
        session.set(signedIn);
        replace("/");
      },
      (error) => {
        const { status = 0 } = Problem.from(error);
        replace("/sign-in", {
          error: status === 429 ? "limit_reached" : status >= 400 && status < 500 ? "link" : "unavailable",
        });
      },
    );
  }, [code]);
  return doorway("Signing in", loading());
}
