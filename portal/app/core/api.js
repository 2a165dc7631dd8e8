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
 * A call that changes nothing on screen, such as a quote.
 * @template {Api.Method} M
 * @template {Api.Route<M>} P
 * @param {M} method
 * @param {P} route
 * @param {Api.Params} [params]
 * @param {Api.Body<M, P>} [content]
 * @returns {Promise<Api.Answer<M, P>>}
 */
export async function call(method, route, params, content) {
  const [target, body] = [url(route, params), JSON.stringify(content)];
  const request = `${target} ${body}`;
  const headers = new Headers(body ? { "Content-Type": "application/json" } : {});
  if (method !== "get" && session.value?.csrf_token) headers.set("X-CSRF-Token", session.value.csrf_token);
  if (method === "post" && session.value) {
    unanswered.set(request, unanswered.get(request) ?? crypto.randomUUID());
    headers.set("Idempotency-Key", unanswered.get(request));
  }
  const options = { method: method.toUpperCase(), headers, body, signal: AbortSignal.timeout(60_000) };
  const { response, text } = await fetch(target, options)
    .then(async (response) => ({ response, text: await response.text() }))
    .catch(() => Promise.reject(new Problem({ detail: "the broker cannot be reached" })));
  if (response.status < 500) unanswered.delete(request);
  const answer = response.headers.get("Content-Type")?.includes("json") ? JSON.parse(text) : undefined;
  if (response.ok) return answer;
  if (response.status === 401 && session.value && route !== "/v1/session") await readSession().catch(() => {});
  throw new Problem({
    detail: `the broker answered with status ${response.status}`,
    ...answer,
    status: response.status,
  });
}

/** @type {typeof call} */
export async function change(method, route, params, content) {
  const answer = await call(method, route, params, content);
  changes.set(changes.value + 1);
  return answer;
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
  session.set(await unless(401, call("get", "/v1/session")));
}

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
