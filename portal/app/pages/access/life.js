// A token or an invite ends with the token that signed its maker in. A user's own session sets no such limit.
import { everything } from "../../core/api.js";
import { inert, moment, ms } from "../../core/format.js";
import { may } from "../../core/permissions.js";
import { useResource } from "../../core/resource.js";
import { notice } from "../../ui/status.js";

/** The token whose link began this session, if there is one and it may be read. */
export const readSignInToken = async () =>
  may("viewer", "access") ? (await everything("/v1/tokens")).find((it) => it.current) : undefined;

/** @type {(what: string, seconds: number, parent?: Api.Item<"/v1/tokens">) => View} */
export const cutShort = (what, seconds, parent) =>
  parent?.expires_at &&
  ms(parent.expires_at) < Date.now() + 1000 * seconds &&
  notice(
    "warn",
    `This ${what} will end sooner, at ${moment(parent.expires_at)}, with the token ${inert(parent.name)} that signed you in. For a longer one, sign in as a user.`,
  );

/** @type {(what: string, seconds: number) => View} */
export const useCutShort = (what, seconds) => cutShort(what, seconds, useResource("parent", readSignInToken).data);
