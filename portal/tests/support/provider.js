// An OpenID Connect provider from npm, which insists on PKCE. Whoever types an address on its page has it, verified.
import { generateKeyPairSync, randomUUID } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import { text } from "node:stream/consumers";
import Provider from "oidc-provider";

// The provider's own pages load a font from the Internet.
const PAGE = `<!doctype html><title>Provider</title><link rel="icon" href="data:,">
  <form method="post"><label>E-mail <input name="email"></label><button>Continue</button></form>`;

/** With `claimsOf`, what is typed is a subject, and the ID token has the claims that this gives it. */
export async function startProvider(redirectUri, claimsOf) {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const issuer = `http://127.0.0.1:${server.address().port}`;
  const client = { client_id: "spanlease", client_secret: randomUUID(), redirect_uris: [redirectUri] };
  const provider = new Provider(issuer, {
    clients: [client],
    pkce: { required: () => true },
    claims: { email: ["email", "email_verified", "xms_edov"] },
    conformIdTokenClaims: !claimsOf,
    findAccount: (_, sub) => ({
      accountId: sub,
      claims: () => ({ sub, ...(claimsOf?.(sub) ?? { email: sub, email_verified: true }) }),
    }),
    features: { devInteractions: { enabled: false } },
    cookies: { keys: [randomUUID()] },
    jwks: { keys: [generateKeyPairSync("rsa", { modulusLength: 2048 }).privateKey.export({ format: "jwk" })] },
    ttl: { AccessToken: 600, Grant: 600, IdToken: 600, Interaction: 600, Session: 600 },
    renderError: (context, problem) => void (context.body = problem),
  });
  const answer = provider.callback();
  server.on("request", async (request, response) => {
    if (!request.url.startsWith("/interaction/")) return answer(request, response);
    if (request.method === "GET") return response.setHeader("Content-Type", "text/html").end(PAGE);
    const accountId = new URLSearchParams(await text(request)).get("email");
    const grant = new provider.Grant({ accountId, clientId: client.client_id });
    grant.addOIDCScope("openid email");
    await provider.interactionFinished(request, response, {
      login: { accountId },
      consent: { grantId: await grant.save() },
    });
  });
  return { issuer, client, stop: () => server.close().closeAllConnections() };
}
