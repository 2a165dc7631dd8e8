import { createHmac } from "node:crypto";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import { text } from "node:stream/consumers";
import { expect } from "@playwright/test";
import { OPERATOR, PASSWORD } from "./support/cluster.js";
import {
  button,
  card,
  dialog,
  downloaded,
  field,
  fill,
  open,
  row,
  signIn,
  signInByLink,
  stat,
  state,
  submitDialog,
  test,
} from "./support/fixtures.js";
import { inspect } from "./support/inspect.js";
import { startProvider } from "./support/provider.js";

test("single sign-on admits a known user and refuses an unknown one", async ({ page, cluster, context }) => {
  const { issuer, client, stop } = await startProvider(`${cluster.url}/v1/oidc/callback`);
  async function signOn(email) {
    await context.clearCookies();
    await page.reload();
    await fill(page, { Tenant: "acme" });
    await button(page, "Continue with single sign-on").click();
    await field(page, "E-mail ?").fill(email);
    await button(page, "Continue").click();
  }
  try {
    await cluster.api("acme", "POST", "/users", { name: "sso@acme.example", role: "viewer" });
    await signInByLink(page, cluster, OPERATOR);
    await open(page, "Security");
    await button(page, "Set one up").click();
    await submitDialog(page, "Save", {
      Issuer: issuer,
      "Client id": client.client_id,
      "Client secret": client.client_secret,
    });
    await expect(card(page, "Single sign-on")).toContainText(issuer);
    // Edits that leave the secret out must keep it, or the sign-ins below would fail.
    await button(page, "Edit").click();
    await expect(field(dialog(page), "Client id")).toHaveValue(client.client_id);
    await cluster.api(OPERATOR, "PATCH", "/oidc", { client_id: "mistyped" });
    await expect(cluster.api(OPERATOR, "PATCH", "/oidc", { issuer: `${issuer}/other` })).rejects.toThrow(
      /client secret/,
    );
    await submitDialog(page, "Save", { "Client id": "stale" });
    await button(dialog(page), "Load it again").click();
    await expect(field(dialog(page), "Client id")).toHaveValue("mistyped");
    await inspect(page, "changed provider");
    await submitDialog(page, "Save", { "Client id": client.client_id });
    await expect(dialog(page)).toBeHidden();

    await signOn("stranger@acme.example");
    await expect(page.getByRole("alert")).toContainText("no user with your verified e-mail address");
    await inspect(page, "sign-in refused");
    await signOn("sso@acme.example");
    await expect(page.getByRole("link", { name: "sso@acme.example" })).toBeVisible();
    await expect(page.getByRole("heading", { level: 1 })).toHaveText("Overview");
  } finally {
    stop();
  }
});

test("a sign-in link works once, and leaves the address bar", async ({ page, cluster }) => {
  const link = await cluster.run("portal -q --context acme.context");
  await page.goto(link);
  await button(page, "Sign out").click();
  await expect(button(page, "Sign in")).toBeVisible();
  expect(page.url()).toBe(`${cluster.portal}#/`);
  await page.goto(link);
  await expect(page.getByRole("alert")).toContainText("has been used or has expired");
});

test("a user changes their password, and is signed out when removed", async ({ page, cluster }) => {
  const user = await cluster.addUser("acme", "leaver@acme.example", "member");
  await signIn(page, cluster, user);
  await open(page, user.name);
  await page.getByRole("radio", { name: "Dark" }).check();
  await button(page, "Change password").click();
  await submitDialog(page, "Change password", {
    "Current password": PASSWORD,
    "New password": "a longer passphrase",
    "New password again": "a longer passphrase",
  });
  await button(page, "Sign out").click();
  await fill(page, { "User name": user.name, Password: PASSWORD });
  await button(page, "Sign in").click();
  await expect(page.getByRole("alert")).toBeVisible();
  await signIn(page, cluster, user, "a longer passphrase");
  await expect(page.locator("html")).toHaveCSS("color-scheme", "dark");

  await cluster.run(`user remove ${user.name} --tenant acme`);
  await expect(button(page, "Sign in")).toBeVisible();
});

test("a viewer can look and get quotes, and is offered nothing else", async ({ page, cluster }) => {
  const { id } = await cluster.reserve({ rate_bps: 1e6 });
  await signIn(page, cluster, await cluster.addUser("acme", "viewer@acme.example", "viewer"));
  await expect(page.getByRole("link", { name: /^(New |Users|Webhooks|Audit log)/ })).toHaveCount(0);
  await page.goto(`${cluster.portal}#/reservations/${id}`);
  await expect(state(page)).toHaveText(["Running"]);
  await expect(button(page, /^(Pause|Change|Release|Forward)$/)).toHaveCount(0);
  await open(page, "Transfers");
  await page.getByRole("link", { name: "Get a quote" }).click();
  await fill(page, { Size: "1" });
  await expect(stat(page, "Price")).toContainText("EUR");
  await expect(button(page, "Start transfer")).toHaveCount(0);
  await page.goto(`${cluster.portal}#/users`);
  await expect(page.getByText("You may not see this page")).toBeVisible();
});

test("an admin manages users and tokens, and a token outlives a key rotation", async ({ page, cluster }) => {
  await signInByLink(page, cluster, "acme");
  await open(page, "Users");
  await button(page, "Add a user").click();
  await submitDialog(page, "Add user", { "User name": "new@acme.example", Password: "short" });
  await expect(field(dialog(page), "Password")).toHaveAttribute("aria-invalid", "true");
  await submitDialog(page, "Add user", { Password: PASSWORD });
  await button(page, "Edit new@acme.example").click();
  await dialog(page).getByRole("radio", { name: "Admin" }).check();
  await submitDialog(page, "Save");
  await expect(row(page, "new@acme.example")).toContainText("Admin");
  await button(page, "Remove new@acme.example").click();
  await submitDialog(page, "Remove user");
  await expect(row(page, "new@acme.example")).toHaveCount(0);

  await open(page, "API tokens");
  await button(page, "New token").click();
  await dialog(page).getByRole("checkbox", { name: "Reservations" }).uncheck();
  await inspect(page, "new token");
  await submitDialog(page, "Create token", { Name: "nightly" });
  const [file] = await Promise.all([page.waitForEvent("download"), button(page, "Download nightly.context").click()]);
  cluster.write("nightly.context", readFileSync(await file.path()));
  await expect(cluster.run("list reservations --context nightly.context")).rejects.toMatchObject({ code: 4 });

  await signInByLink(page, cluster, OPERATOR);
  await open(page, "Security");
  await button(page, "Rotate").click();
  await submitDialog(page, "Rotate now");
  await expect(row(page, "Still valid")).toHaveCount(1);
  await cluster.run("list --context nightly.context");
  await page.goto(`${cluster.portal}#/tenants/acme`);
  await button(page, "Revoke nightly").click();
  await submitDialog(page, "Revoke token");
  await expect(row(page, "nightly")).toHaveCount(0);
  await expect(cluster.run("list --context nightly.context")).rejects.toMatchObject({ code: 4 });
});

test("a webhook's test is signed with the secret shown, and logged", async ({ page, cluster }) => {
  const calls = [];
  const receiver = createServer(async (request, response) => {
    calls.push({ headers: request.headers, body: await text(request) });
    response.writeHead(calls.length === 1 ? 503 : 204).end();
  });
  await once(receiver.listen(0, "127.0.0.1").unref(), "listening");
  const url = `http://127.0.0.1:${receiver.address().port}/hook`;
  await cluster.addTenant("hooked");
  await signInByLink(page, cluster, "hooked");
  await open(page, "Webhooks");
  await button(page, "New webhook").click();
  await submitDialog(page, "Add webhook", { URL: url });
  const secret = await dialog(page).locator("code").textContent();
  await button(page, "Done").click();
  await page.getByRole("link", { name: url }).click();
  await button(page, "Send a test").click();
  await expect(row(page, "webhook.test")).toContainText("HTTP 503");
  await button(page, "Send again webhook.test").click();
  await expect(row(page, "webhook.test")).toContainText("Delivered");
  await inspect(page, "delivery log");
  const [{ headers, body }] = calls;
  const signature = createHmac("sha256", Buffer.from(secret.replace("whsec_", ""), "base64"));
  expect(headers["webhook-signature"]).toBe(
    `v1,${signature.update(`${headers["webhook-id"]}.${headers["webhook-timestamp"]}.${body}`).digest("base64")}`,
  );

  await open(page, "Webhooks");
  await button(page, `Remove ${url}`).click();
  await submitDialog(page, "Remove webhook");
  await expect(page.getByText("No webhooks")).toBeVisible();
  receiver.close();
});

test("a host opens an inbox, and its guest limits where its own data may go", async ({ page, cluster }) => {
  await cluster.addTenant("globex");
  await cluster.run("agent invite plant --site metro --tenant globex --out plant.invite");
  await signInByLink(page, cluster, "acme");
  await open(page, "Sharing");
  await button(page, "New inbox").click();
  await field(dialog(page), "Endpoint").selectOption("aidc");
  await submitDialog(page, "Create inbox", { "Guest tenant": "globex", Directory: "/inbox/globex" });
  await expect(row(page, "aidc:/inbox/globex")).toContainText("globex");

  await signInByLink(page, cluster, "globex");
  await page.getByRole("link", { name: "New transfer" }).click();
  await expect(field(page, "To")).toHaveValue("acme/aidc");
  await expect(field(page, "Destination path")).toHaveValue("/inbox/globex");
  await fill(page, { Size: "1" });
  await expect(stat(page, "Price")).toContainText("EUR");

  await open(page, "Sharing");
  await button(page, "Edit limits").click();
  await dialog(page).getByRole("group", { name: "Sites" }).getByRole("radio", { name: "Only these" }).check();
  await submitDialog(page, "Save", { "Allowed sites": "metro, hq" });
  await expect(card(page, "Where your data may go")).toContainText("metro");
  await page.goto(`${cluster.portal}#/transfers/new`);
  await fill(page, { Size: "1" });
  await expect(card(page, "Quote").getByRole("alert")).toContainText("may not go to");
});

test("a token that will be cut short says so before it is made", async ({ page, cluster }) => {
  const { context, expires_at } = await cluster.api("acme", "POST", "/tokens", { name: "brief", expires_in_s: 3600 });
  cluster.write("brief.context", JSON.stringify(context));
  await page.goto(await cluster.run("portal -q --context brief.context"));
  await open(page, "API tokens");
  await button(page, "New token").click();
  await field(dialog(page), "Expires after").selectOption("1 year");
  const end = new Date(expires_at).toLocaleTimeString("en-GB", { timeZone: "Asia/Kolkata", timeStyle: "short" });
  await expect(dialog(page)).toContainText(new RegExp(`will end sooner, at (.*, )?${end}, with the token brief`));
  await submitDialog(page, "Create token", { Name: "yearly" });
  await expect(dialog(page)).toContainText(new RegExp(`It works until (.*, )?${end}`));
});

test("an open page follows a changed role, and a password reset lifts a lockout", async ({ page, cluster }) => {
  const locked = await cluster.addUser("acme", "locked@acme.example", "member");
  const attempt = async (password) => {
    const request = { method: "POST", headers: { "Content-Type": "application/json" } };
    return (await fetch(`${cluster.url}/v1/session`, { ...request, body: JSON.stringify({ ...locked, password }) }))
      .status;
  };
  for (let tries = 0; tries < 10; tries++) await attempt("not the password");
  expect(await attempt(PASSWORD)).toBe(429);

  const rising = await cluster.api("acme", "POST", "/users", { name: "rising", role: "viewer", password: PASSWORD });
  await signIn(page, cluster, rising);
  await cluster.api("acme", "PATCH", `/users/${rising.id}`, { role: "admin" });
  await expect(page.getByText("Your role is now admin.")).toBeVisible();
  await open(page, "Users");
  await button(page, `Edit ${locked.name}`).click();
  await submitDialog(page, "Save", { "New password": "a longer passphrase" });
  await expect(dialog(page)).toBeHidden();
  expect(await attempt("a longer passphrase")).toBe(200);
});

test("the audit log says what happened, to whom, and by what", async ({ page, cluster }) => {
  const admin = await cluster.addUser("acme", "auditor@acme.example", "admin");
  const { id } = await cluster.api("acme", "POST", "/users", { name: "gone@acme.example", role: "viewer" });
  await signIn(page, cluster, admin);
  await open(page, "API tokens");
  await button(page, "New token").click();
  await dialog(page).getByRole("radio", { name: "Admin" }).check();
  await dialog(page).getByRole("checkbox", { name: "Access" }).check();
  await expect(dialog(page)).not.toContainText("will end sooner");
  await submitDialog(page, "Create token", { Name: "robot" });
  cluster.write("robot.context", await downloaded(page, button(page, "Download robot.context")));
  await button(page, "Done").click();

  const tooMuch = { endpoints: ["hq", "aidc"], rate_bps: 9e9, duration_s: 60 };
  expect((await cluster.api("robot", "POST", "/reservations", tooMuch)).state).toBe("refused");
  await cluster.api("robot", "PATCH", `/users/${id}`, { password: PASSWORD });
  await cluster.api("robot", "DELETE", `/users/${id}`);
  await expect(cluster.api("robot", "DELETE", `/users/${id}`)).rejects.toThrow(/not_found/);
  await open(page, "Audit log");
  await expect(row(page, "With the token robot")).toHaveText([
    /Remove user.*Refused\s*Not found, HTTP 404/s,
    /Remove user gone@acme.example.*auditor@acme.example.*Succeeded/s,
    /Change user gone@acme.example\s*Password reset.*Succeeded/s,
    /Create reservation.*Refused.*bit\/s/s,
  ]);
  await inspect(page, "audit with a refusal", false);
});
