// Single sign-on with a provider that speaks like Microsoft Entra ID, and retiring a signing key.
import { expect } from "@playwright/test";
import { OPERATOR } from "./support/cluster.js";
import { button, dialog, field, open, row, signIn, signInByLink, submitDialog, test } from "./support/fixtures.js";
import { inspect } from "./support/inspect.js";
import { startProvider } from "./support/provider.js";

test("xms_edov vouches for an address, and nobody else who has it gets in", async ({ page, bare, context }) => {
  const email = "ops@carrier.example";
  const people = {
    unverified: { email },
    doubted: { email, xms_edov: false },
    contradicted: { email, xms_edov: true, email_verified: false },
    owner: { email, xms_edov: true },
    successor: { email, xms_edov: true },
  };
  const { issuer, client, stop } = await startProvider(`${bare.url}/v1/oidc/callback`, (subject) => people[subject]);
  async function signOn(subject) {
    await context.clearCookies();
    await page.goto(`${bare.url}/v1/oidc/start`);
    await field(page, "E-mail ?").fill(subject);
    await button(page, "Continue").click();
  }
  async function isRefused(subject) {
    await signOn(subject);
    await expect(page.getByRole("alert")).toContainText("no user with your verified e-mail address");
  }
  try {
    const { client_id, client_secret } = client;
    await bare.api(OPERATOR, "PUT", "/oidc", { issuer, client_id, client_secret });
    await bare.api(OPERATOR, "POST", "/users", { name: email, role: "admin" });
    for (const subject of ["unverified", "doubted", "contradicted"]) await isRefused(subject);
    await signOn("owner");
    await expect(page.getByRole("link", { name: email })).toBeVisible();
    await isRefused("successor");

    // With admin.context gone, this user is the operators' only way in.
    await bare.run("key rotate");
    await bare.run("key retire 1 --force");
    await signOn("owner");
    await open(page, "Security");
    await button(page, "Turn off").click();
    await submitDialog(page, "Turn it off");
    await expect(dialog(page)).toContainText("no operator's admin could get in");
  } finally {
    stop();
  }
});

test("retiring a key names who is cut off, and never the last operator", async ({ page, bare }) => {
  await bare.addTenant("acme");
  await signInByLink(page, bare, OPERATOR);
  await open(page, "Security");
  await button(page, "Rotate").click();
  await submitDialog(page, "Rotate now");
  await button(page, "Retire").click();
  await expect(dialog(page)).toContainText("no operator's admin could get in");
  await dialog(page).getByRole("checkbox").check();
  await submitDialog(page, "Retire key");
  await expect(dialog(page).getByRole("alert")).toContainText("cannot be retired");
  await button(dialog(page), "Go back").click();

  const user = await bare.addUser(OPERATOR, "ops@carrier.example", "admin");
  await button(page, "Retire").click();
  await expect(row(dialog(page), "acme")).toContainText("Token");
  await expect(row(dialog(page), "Session")).toContainText("admin.context");
  await expect(dialog(page)).not.toContainText("could get in");
  await inspect(page, "retire a key");
  await dialog(page).getByRole("checkbox", { name: "Cut off 2 tokens, 0 agents and 1 session" }).check();
  await submitDialog(page, "Retire key");
  await expect(button(page, "Sign in")).toBeVisible();
  await signIn(page, bare, user);
  await expect(bare.run("list --context acme.context")).rejects.toMatchObject({ code: 4 });
});
