// Calls to the broker. Routes, bodies and answers are checked against the OpenAPI spec by `tsc`.
import { Store } from "./store.js";

/** Null when signed out, and undefined until that is known. */
export const session = new Store(/** @type {Api.Session | null | undefined} */ (undefined));
/** Rises with each change made from this tab, so that whatever is on screen is read again. */
export const changes = new Store(0);

/** The idempotency keys of creates whose outcome is unknown, so that trying again makes nothing twice. */
const unanswered = new Map();

export class Problem extends Error {
  /** @param {{detail: string, status?: number, field?: string | null, refusal?: Api.Refusal | null}} problem */
  constructor({ detail, status, field, refusal }) {
    super(detail);
    this.status = status;
    this.field = field;
    this.refusal = refusal;
  }

  /** @param {unknown} error */
  static from(error) {
    if (error instanceof Problem) return error;
    reportError(error);
    return new Problem({ detail: `the portal failed: ${error}` });
  }
}

/**
 * Relative to the portal, since a proxy may add a prefix.
 * @param {string} route
 * @param {Api.Params} [params]
 */
export function url(route, params = {}) {
  const query = new URLSearchParams();
  for (const [name, value] of Object.entries(params)) {
    if (route.includes(`{${name}}`)) route = route.replace(`{${name}}`, encodeURIComponent(String(value)));
    else if (value != null && value !== "") query.set(name, String(value));
  }
  return `..${route}${query.size ? `?${query}` : ""}`;
}

/**
 * The broker explains a bad name in a body. One in an address is merely not found.
 * @param {string} name
 */
function checkName(name) {
  if (/^[a-z\d][\w.-]{0,62}$/i.test(name)) return;
  const rule = "start with a letter or digit, then use up to 62 of a-z, 0-9, '-', '_' and '.', as in acme-corp";
  throw new Problem({ field: "name", detail: `"${name}" is not a name: ${rule}` });
}

/** @typedef {Record<string, string>} Condition The headers with which the broker refuses a write that is out of date. */

/** @type {(method: Api.Method, route: string, params?: Api.Params, content?: unknown, condition?: Condition) => Promise<{answer: any, etag: string | null}>} */
async function exchange(method, route, params, content, condition) {
  if (method === "put" && route.includes("{name}")) checkName(String(params?.name));
  const [target, body] = [url(route, params), JSON.stringify(content)];
  const request = `${target} ${body}`;
  const headers = new Headers({ ...(body && { "Content-Type": "application/json" }), ...condition });
  const asksWho = method === "get" && route === "/v1/session";
  // Reads have it too, so that they fail once another tab has signed the browser in as somebody else.
  if (!asksWho && session.value?.csrf_token) headers.set("X-CSRF-Token", session.value.csrf_token);
  // Two dry runs must not become one, since whoever abandons the first cancels it.
  const isDryRun = params?.dry_run || Object(content).dry_run;
  if (method === "post" && session.value && !isDryRun) {
    unanswered.set(request, unanswered.get(request) ?? crypto.randomUUID());
    headers.set("Idempotency-Key", unanswered.get(request));
  }
  const options = { method: method.toUpperCase(), headers, body, signal: AbortSignal.timeout(60_000) };
  const { response, text } = await fetch(target, options)
    .then(async (response) => ({ response, text: await response.text() }))
    .catch(() => Promise.reject(new Problem({ detail: "the broker cannot be reached" })));
  if (response.status < 500) unanswered.delete(request);
  const answer = response.headers.get("Content-Type")?.includes("json") ? JSON.parse(text) : undefined;
  if (response.ok) return { answer, etag: response.headers.get("ETag") };
  if ([401, 403].includes(response.status) && session.value && !asksWho) await followSession();
  throw new Problem({
    detail: `the broker answered with status ${response.status}`,
    ...answer,
    status: response.status,
  });
}

/**
 * A call that changes nothing on screen, such as a quote.
 * @template {Api.Method} M
 * @template {Api.Route<M>} P
 * @param {M} method
 * @param {P} route
 * @param {Api.Params} [params]
 * @param {Api.Body<M, P>} [content]
 * @param {Condition} [condition]
 * @returns {Promise<Api.Answer<M, P>>}
 */
export async function call(method, route, params, content, condition) {
  return (await exchange(method, route, params, content, condition)).answer;
}

/** @type {typeof call} */
export async function change(method, route, params, content, condition) {
  const answer = await call(method, route, params, content, condition);
  changes.set(changes.value + 1);
  return answer;
}

/** @type {Condition} */
export const IF_NEW = { "If-None-Match": "*" };

/**
 * Something as it is now, and the condition for a write that it is still so.
 * @template {Api.Route<"get">} P
 * @param {P} route
 * @param {Api.Params} [params]
 * @returns {Promise<[Api.Answer<"get", P>, Condition]>}
 */
export async function readToEdit(route, params) {
  const { answer, etag } = await exchange("get", route, params);
  if (!etag) throw new Problem({ detail: "the broker's answer has no ETag; a proxy may have removed it" });
  return [answer, { "If-Match": etag }];
}

/**
 * The same, for something that may not exist yet.
 * @template {Api.Route<"get">} P
 * @param {P} route
 * @param {Api.Params} [params]
 * @returns {Promise<[Api.Answer<"get", P> | null, Condition]>}
 */
export async function readToSet(route, params) {
  return (await unless(404, readToEdit(route, params))) ?? [null, IF_NEW];
}

/**
 * Turns one status into null.
 * @template T
 * @param {number} status
 * @param {Promise<T>} answer
 */
export function unless(status, answer) {
  return answer.catch((error) => (error.status === status ? null : Promise.reject(error)));
}

export async function readSession() {
  const before = session.value;
  const found = await unless(401, call("get", "/v1/session"));
  // A sign-in that this tab has made meanwhile is the later news.
  if (session.value === before && JSON.stringify(found) !== JSON.stringify(before)) session.set(found);
}

const followSession = () => readSession().catch(() => {});

// All tabs share one cookie.
const otherTabs = new BroadcastChannel("spanlease-session");
otherTabs.addEventListener("message", followSession);
session.follow(() => otherTabs.postMessage(null));

/**
 * The first pages of a list.
 * @template {Api.Route<"get">} P
 * @param {P} route
 * @param {Api.Params} params
 * @param {number} pages
 */
export async function firstPages(route, params, pages) {
  /** @type {Api.Item<P>[]} */
  const items = [];
  let cursor;
  do {
    /** @type {any} */
    const page = await call("get", route, { ...params, cursor });
    items.push(...page.items);
    cursor = page.next_cursor;
  } while (cursor && --pages > 0);
  return { items, hasMore: Boolean(cursor) };
}

/**
 * @template {Api.Route<"get">} P
 * @param {P} route
 * @param {Api.Params} [params]
 */
export async function everything(route, params = {}) {
  return (await firstPages(route, params, Infinity)).items;
}
