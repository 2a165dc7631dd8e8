// What to offer the signed-in user. The broker decides; this only spares people a refusal.
import { session } from "./api.js";

export const ROLES = /** @type {const} */ (["viewer", "member", "admin"]);
export const SCOPES = /** @type {const} */ (["transfers", "reservations", "endpoints", "usage", "access", "network"]);

/** @typedef {(typeof ROLES)[number]} Role */
/** @typedef {(typeof SCOPES)[number]} Scope */

export const me = () => /** @type {Api.Session} */ (session.value);
export const isOperator = () => me().tenant == null;

/**
 * @param {Role} role
 * @param {Scope} [scope]
 */
export function may(role, scope) {
  return ROLES.indexOf(me().role) >= ROLES.indexOf(role) && (!scope || (me().scopes?.includes(scope) ?? true));
}

/**
 * Operators steer tenants' tasks, but tenants create them.
 * @param {Scope} scope
 */
export const mayCreate = (scope) => !isOperator() && may("member", scope);

/** Whatever can hand out rights needs an admin with every scope. */
export const mayGrant = () => may("admin") && me().scopes == null;
