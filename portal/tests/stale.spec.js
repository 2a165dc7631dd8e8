// Two people, or two tabs, at one thing.
import { expect } from "@playwright/test";
import { OPERATOR } from "./support/cluster.js";
import { button, card, dialog, field, open, row, signInByLink, stat, submitDialog, test } from "./support/fixtures.js";
import { inspect } from "./support/inspect.js";

const NEW_PASSWORD = { "New password": "a longer passphrase" };
/** The first seconds were held at the lower rate, and cost less. */
const NEARLY_160 = /^(159\.\d\d|160\.00) EUR$/;

async function expectOutOfDate(page) {
  await expect(dialog(page).getByRole("alert")).toContainText("Somebody has changed this");
}

async function loadAgain(page) {
  await expectOutOfDate(page);
  await button(dialog(page), "Load it again").click();
  await expect(dialog(page).getByRole("alert")).toHaveCount(0);
}

/** The body with which the dialog saves. */
async function sent(page, verb, values) {
  const saving = page.waitForRequest((request) => request.method() === "PATCH");
  await submitDialog(page, verb, values);
  await expect(dialog(page)).toBeHidden();
  return (await saving).postDataJSON();
}

test("a new password does not undo another admin's change of the role", async ({ page, cluster }) => {
  const { id, name } = await cluster.api("acme", "POST", "/users", { name: "demoted@acme.example", role: "admin" });
  await signInByLink(page, cluster, "acme");
  await open(page, "Users");
  await expect(row(page, name)).toContainText("Admin");
  await cluster.api("acme", "PATCH", `/users/${id}`, { role: "member" });
  await button(page, `Edit ${name}`).click();
  await expect(dialog(page).getByRole("radio", { name: "Member" })).toBeChecked();

  await cluster.api("acme", "PATCH", `/users/${id}`, { role: "viewer" });
  await submitDialog(page, "Save", NEW_PASSWORD);
  await expectOutOfDate(page);
  await inspect(page, "stale dialog");
  expect(await cluster.api("acme", "GET", `/users/${id}`)).toMatchObject({ role: "viewer", has_password: false });
  await loadAgain(page);
  expect(await sent(page, "Save", NEW_PASSWORD)).toEqual({ password: NEW_PASSWORD["New password"] });
  await expect(row(page, name)).toContainText(/Viewer\s*Set/);
});

test("a reservation's new length does not undo a change of its rate", async ({ page, cluster }) => {
  const { id } = await cluster.reserve({ rate_bps: 10e6 });
  await signInByLink(page, cluster, "acme");
  await page.goto(`${cluster.portal}#/reservations/${id}`);
  await button(page, "Change").click();
  await submitDialog(page, "Review", { For: "2" });
  await expect(stat(dialog(page), "Price")).toHaveText(/^(79\.99|80\.0[01]) EUR$/);
  await inspect(page, "changed reservation");
  await cluster.api("acme", "PATCH", `/reservations/${id}`, { rate_bps: 20e6 });
  await submitDialog(page, "Change");
  await loadAgain(page);
  await submitDialog(page, "Review", { For: "2" });
  await expect(stat(dialog(page), "Price")).toHaveText(NEARLY_160);
  expect(await sent(page, "Change")).toEqual({ duration_s: 7200 });
  await expect(stat(page, "Quoted price")).toHaveText(NEARLY_160);
});

test("terms, tariffs, drains and limits on destinations are not overwritten unseen", async ({ page, cluster }) => {
  const asOperator = (...request) => cluster.api(OPERATOR, ...request);
  await cluster.addTenant("umbrella");
  await signInByLink(page, cluster, OPERATOR);
  await page.goto(`${cluster.portal}#/tenants/umbrella`);
  await button(page, "Edit terms").click();
  await submitDialog(page, "Save terms");
  await expect(dialog(page).getByRole("alert")).toContainText("You have changed nothing");
  await cluster.run("tenant set umbrella --quota 1Gbit/s");
  await submitDialog(page, "Save terms", { Weight: "7" });
  await loadAgain(page);
  expect(await sent(page, "Save terms", { Weight: "7" })).toEqual({ weight: 7 });
  expect(await asOperator("GET", "/tenants/umbrella/terms")).toMatchObject({ weight: 7, quota_bps: 1e9 });

  await open(page, "Tariffs");
  await button(page, "New tariff").click();
  await asOperator("PUT", "/tariffs/rival", { currency: "EUR", per_tb: "1" });
  await submitDialog(page, "Save tariff", { Name: "rival", Currency: "USD" });
  await expect(field(dialog(page), "Name")).toHaveAccessibleDescription(/There is a tariff of this name/);
  await page.reload();
  await button(page, "Edit rival").click();
  await expect(field(dialog(page), "Per TB")).toHaveValue("1");
  await asOperator("PUT", "/tariffs/rival", { currency: "EUR", per_tb: "2" });
  await submitDialog(page, "Save tariff", { Currency: "USD" });
  await expectOutOfDate(page);
  expect((await asOperator("GET", "/tariffs/rival")).prices).toMatchObject({ currency: "EUR", per_tb: "2" });

  await page.goto(`${cluster.portal}#/links/north`);
  await button(page, "Drain").click();
  await expect(dialog(page)).toBeVisible();
  await asOperator("PUT", "/links/north/drain", { start: new Date(Date.now() + 86_400_000).toISOString() });
  await submitDialog(page, "Drain link");
  await expectOutOfDate(page);
  expect((await asOperator("GET", "/links/north/drain")).start).not.toBeNull();

  await signInByLink(page, cluster, "umbrella");
  await open(page, "Sharing");
  await button(page, "Edit limits").click();
  await expect(dialog(page)).toBeVisible();
  await cluster.api("umbrella", "PUT", "/destinations", { sites: ["hq"] });
  await submitDialog(page, "Save");
  await expectOutOfDate(page);
  expect((await cluster.api("umbrella", "GET", "/destinations")).sites).toEqual(["hq"]);
});

test("a tab follows a sign-in and a sign-out in another", async ({ page, cluster, context }) => {
  const account = page.locator(".brand");
  await cluster.addTenant("hooli");
  await cluster.addUser("hooli", "only@hooli.example", "viewer");
  await signInByLink(page, cluster, "acme");
  await open(page, "Users");
  await button(page, "Add a user").click();
  const second = await context.newPage();
  await signInByLink(second, cluster, "hooli");
  await expect(account).toContainText("hooli");
  await expect(dialog(page)).toBeHidden();
  await expect(row(page, "only@hooli.example")).toBeVisible();
  await button(page, "Sign out").click();
  await expect(button(second, "Sign in")).toBeVisible();
  await second.close();

  // No tab says so here, and the next read finds it out.
  await signInByLink(page, cluster, "hooli");
  const code = (await cluster.run("portal -q --context acme.context")).split("/").at(-1);
  await context.request.post(`${cluster.url}/v1/session/link`, { data: { code } });
  await page.evaluate(() => (location.hash = "/endpoints"));
  await expect(card(page, "aidc")).toBeVisible();
  expect(await account.textContent()).toContain("acme");
});
