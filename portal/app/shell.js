// The frame around every page, and the choice between it and signing in.
import { call, readSession, session, unless } from "./core/api.js";
import { words } from "./core/format.js";
import { html } from "./core/html.js";
import { address, replace } from "./core/location.js";
import { me } from "./core/permissions.js";
import { useResource } from "./core/resource.js";
import { useStore } from "./core/store.js";
import { doorway, SignIn, SignInByLink } from "./pages/sign-in.js";
import { findRoute, isAllowed, menu } from "./routes.js";
import { button, linkButton } from "./ui/buttons.js";
import { Dialog } from "./ui/dialog.js";
import { icon } from "./ui/icon.js";
import { page, panel } from "./ui/layout.js";
import { empty, failure, loading } from "./ui/states.js";
import { toast, Toasts } from "./ui/toasts.js";
import { useEffect, useErrorBoundary, useLayoutEffect, useRef, useState } from "./vendor/hooks.js";

async function signOut() {
  await unless(401, call("delete", "/v1/session"));
  session.set(null);
  replace("/");
}

/** @type {(title: string, heading: string, text: string) => View} */
const deadEnd = (title, heading, text) =>
  page({ title }, panel(empty("circle-alert", heading, text, linkButton("Go to the start", "/"))));

/** @param {{path: string, query: Record<string, string>}} props */
function Page({ path, query }) {
  const [crash] = useErrorBoundary(reportError);
  const { route, id } = findRoute(path);
  if (crash) return deadEnd("Something went wrong", "This page could not be drawn", String(crash));
  if (!route)
    return deadEnd("Not found", "There is no such page", "Check the address, or choose a page from the menu.");
  if (!isAllowed(route))
    return deadEnd("Not allowed", "You may not see this page", "Ask an admin for a wider role or scope.");
  return html`<${route.page} id=${id} query=${query} />`;
}

/** An admin may change this user's role at any time, and no call need fail for that. */
function useCurrentRole() {
  useResource("session", readSession, { every: 3000 });
  const { role } = me();
  const known = useRef(role);
  useEffect(() => {
    if (known.current !== role) toast(`Your role is now ${role}.`);
    known.current = role;
  }, [role]);
}

/** @param {{path: string, query: Record<string, string>}} props */
function Frame({ path, query }) {
  useCurrentRole();
  const [menuOpen, setMenuOpen] = useState(false);
  const main = useRef(/** @type {HTMLElement | null} */ (null));
  const firstPath = useRef(/** @type {string | null} */ (path));
  // As on a new document, the reader starts at the top of the new page.
  useLayoutEffect(() => {
    if (firstPath.current === path) return;
    firstPath.current = null;
    main.current?.focus({ preventScroll: true });
    scrollTo(0, 0);
  }, [path]);

  const entries = menu();
  const section = `/${path.split("/")[1]}`.replace("/links", "/");
  return html`<div class="frame">
    <button class="button skip" onClick=${() => main.current?.focus()}>Skip to content</button>
    <header class="sidebar ${menuOpen ? "open" : ""}">
      <div class="brand">
        <img src="logo.svg" alt="" width="28" height="28" />
        <div><strong>Spanlease</strong><div class="muted small">${me().tenant ?? "Operator"}</div></div>
        <button class="button quiet bare" aria-label="Menu" aria-expanded=${menuOpen} onClick=${() => setMenuOpen(!menuOpen)}>
          ${icon(menuOpen ? "x" : "menu")}
        </button>
      </div>
      <nav aria-label="Pages" onClick=${() => setMenuOpen(false)}>
        ${entries.map(
          (entry, index) => html`
            ${entry.group && entry.group !== entries[index - 1]?.group && html`<div class="group">${entry.group}</div>`}
            <a href="#${entry.path}" aria-current=${entry.path === section ? "page" : undefined}>${icon(entry.icon)}${entry.label}</a>
          `,
        )}
        <div class="person">
          <a href="#/account" title="Your account" aria-current=${section === "/account" ? "page" : undefined}>
            ${icon("user")}<span>${me().user_id ? me().name : `${words(me().role)}, by link`}</span>
          </a>
          ${button("Sign out", signOut, { icon: "log-out", kind: "quiet bare" })}
        </div>
      </nav>
    </header>
    <main ref=${main} tabindex="-1"><${Page} key=${path} path=${path} query=${query} /></main>
  </div>`;
}

/** @param {{path: string, query: Record<string, string>}} props */
function Gate({ path, query }) {
  const signedIn = useStore(session);
  const first = useResource(signedIn === undefined, async () => signedIn === undefined && readSession());
  if (signedIn === undefined) return doorway("Spanlease", first.error ? failure(first.error, first.reload) : loading());
  if (!signedIn || path === "/sign-in") return html`<${SignIn} failed=${query.error} />`;
  return html`<${Frame} key=${signedIn.csrf_token} path=${path} query=${query} />`;
}

export function App() {
  const { path, query } = useStore(address);
  const code = path.match(/^\/link\/(.+)/)?.[1];
  return html`
    ${code ? html`<${SignInByLink} code=${code} />` : html`<${Gate} path=${path} query=${query} />`}
    <${Dialog} /><${Toasts} />
  `;
}
