// Every page while it loads, when that fails, with content and with none.
import { randomBytes, randomUUID } from "node:crypto";
import { expect } from "@playwright/test";
import { OPERATOR } from "./support/cluster.js";
import { button, signInByLink, state, test } from "./support/fixtures.js";
import { inspect, tabThrough } from "./support/inspect.js";

const loading = (page) => page.getByRole("status", { name: "Loading" });
const failure = (page) => page.getByRole("alert").filter({ hasText: "The broker cannot be reached" });

async function show(page, path, text) {
  await page.evaluate((path) => (location.hash = path), path);
  await expect(page.getByRole("main")).toContainText(text);
  await expect(loading(page)).toHaveCount(0);
}

/** Holds the page's calls, fails them, and then lets a second try through. */
async function throughAllStates(page, [name, path, text], everyLook) {
  await show(page, "/account", "Appearance");
  let fail;
  const failing = new Promise((resolve) => (fail = resolve));
  await page.route("**/v1/**", (route) => failing.then(() => route.abort("connectionrefused")));
  await page.evaluate((path) => (location.hash = path), path);
  await expect(loading(page).first()).toBeVisible();
  await inspect(page, `${name} loading`, everyLook);
  fail();
  await expect(failure(page).first()).toBeVisible();
  await expect(loading(page)).toHaveCount(0);
  await inspect(page, `${name} error`, everyLook);
  await page.unrouteAll({ behavior: "wait" });
  // In one step, since a page that polls may recover by itself at any moment.
  await button(page, "Try again").evaluateAll((buttons) => buttons.forEach((it) => it.click()));
  await expect(failure(page)).toHaveCount(0);
  await show(page, path, text);
  await inspect(page, name);
  await tabThrough(page, name);
}

/** All pages draw loading and failure with the same parts, so only the first shows those in every look. */
async function allThroughAllStates(page, pages) {
  for (const it of pages) await test.step(it[0], () => throughAllStates(page, it, it === pages[0]));
}

/** Tasks of each kind, of which one has ended. */
async function populate(cluster) {
  const [small, large] = [randomUUID().slice(0, 8), randomUUID().slice(0, 8)].map((name) => `datasets/${name}`);
  cluster.write(`hq/${small}/index`, randomBytes(2e6));
  cluster.write(`hq/${large}/shard`, randomBytes(60e6));
  await cluster.untilState((await cluster.copy(small)).id, "succeeded");
  const transfer = await cluster.copy(large, { within_s: 3600, max_rate_bps: 2e6 });
  const start = new Date(Date.now() + 5 * 3_600_000);
  await cluster.copy(small, { start, size_bytes: 20e9, within_s: 7200 });
  const reservation = await cluster.reserve({ rate_bps: 25e6, duration_s: 4 * 3600, purpose: "training" });
  const [source, destination] = ["hq", "aidc"].map((endpoint) => ({ endpoint, path: "/logs" }));
  const schedule = await cluster.api("acme", "POST", "/schedules", {
    source,
    destination,
    unchecked: true,
    cron: "30 2 1 1 *",
    time_zone: "UTC",
  });
  await cluster.untilState(transfer.id, "running");
  return { transfer, reservation, schedule };
}

test.describe.configure({ timeout: 300_000 });

test("the pages of transfers, loading, failing and filled", async ({ page, cluster }) => {
  const { transfer } = await populate(cluster);
  await signInByLink(page, cluster, "acme");
  await allThroughAllStates(page, [
    ["overview", "/", "Queued transfers"],
    ["transfers", "/transfers", "hq:/datasets"],
    ["new transfer", "/transfers/new", "No quote yet"],
    ["transfer", `/transfers/${transfer.id}`, "Achieved"],
  ]);
});

test("the pages of reservations and schedules, loading, failing and filled", async ({ page, cluster }) => {
  const { reservation, schedule } = await populate(cluster);
  await signInByLink(page, cluster, "acme");
  await allThroughAllStates(page, [
    ["reservations", "/reservations", "25 Mbit/s"],
    ["new reservation", "/reservations/new", "No quote yet"],
    ["reservation", `/reservations/${reservation.id}`, "No forwards, shares or routes"],
    ["schedules", "/schedules", "hq:/logs"],
    ["new schedule", "/schedules/new", "Time zone"],
    ["schedule", `/schedules/${schedule.id}`, "Next run"],
  ]);
});

test("the pages of resources and access, loading, failing and filled", async ({ page, cluster }) => {
  await populate(cluster);
  await cluster.addUser("acme", "lead@acme.example", "admin");
  const webhook = await cluster.api("acme", "POST", "/webhooks", { url: `${cluster.url}/hook`, events: ["run_late"] });
  await signInByLink(page, cluster, "acme");
  await allThroughAllStates(page, [
    ["endpoints", "/endpoints", "Read-only"],
    ["endpoint", `/endpoints/${(await cluster.endpoint("hq")).id}`, "Declared by an operator"],
    ["sharing", "/sharing", "Other tenants"],
    ["usage", "/usage", "Statement lines"],
    ["users", "/users", "lead@acme.example"],
    ["tokens", "/tokens", "All scopes"],
    ["webhooks", "/webhooks", "Run late"],
    ["deliveries", `/webhooks/${webhook.id}`, "Nothing has been sent"],
    ["audit", "/audit", "Rate: 25 Mbit/s"],
  ]);
  await show(page, "/account", "Appearance");
  await inspect(page, "account");
  await tabThrough(page, "account");
});

test("an operator's pages, loading, failing and filled", async ({ page, cluster }) => {
  await populate(cluster);
  await signInByLink(page, cluster, OPERATOR);
  await allThroughAllStates(page, [
    ["network", "/", "south-2"],
    ["link", "/links/north", "Reservation of acme"],
    ["topology", "/topology", "south-2"],
    ["health", "/health", "acme/aidc"],
    ["tenants", "/tenants", "acme"],
    ["tenant", "/tenants/acme", "All scopes"],
    ["tariffs", "/tariffs", "20,000 EUR"],
    ["security", "/security", "Current"],
  ]);
  for (const [path, text] of [
    ["/transfers", "hq → aidc"],
    ["/setup", "The first transfer"],
    ["/endpoints", "Open invites"],
    ["/usage", "Total so far"],
    ["/usage?tenant=acme", "Statement lines"],
    ["/audit", "Create transfer"],
  ]) {
    await show(page, path, text);
    await inspect(page, `operator${path}`);
  }
});

test("pages with nothing to show say what to do", async ({ page, bare }) => {
  async function visit(pages) {
    for (const [path, text] of Object.entries(pages)) {
      await show(page, path, text);
      await inspect(page, `empty ${text}`);
    }
  }
  await page.goto(bare.portal);
  await expect(button(page, "Sign in")).toBeVisible();
  await inspect(page, "sign-in");
  await signInByLink(page, bare, OPERATOR);
  await visit({
    "/": "No links",
    "/links/north": "no such link",
    "/health": "No controllers",
    "/topology": "No sites",
    "/tenants": "No tenants",
    "/tariffs": "No tariffs",
    "/security": "No identity provider",
  });
  await bare.addTenant("fresh");
  await visit({ "/tenants/fresh": "Give the tenant one" });
  await signInByLink(page, bare, "fresh");
  await visit({
    "/": "Nothing is running or queued",
    "/transfers": "No transfers",
    "/transfers/new": "A copy needs two endpoints",
    [`/transfers/${randomUUID()}`]: "Not found",
    "/reservations": "No reservations",
    "/reservations/new": "A reservation needs two endpoints",
    "/schedules": "No schedules",
    "/endpoints": "No endpoints",
    "/sharing": "No inboxes",
    "/usage": "No usage in this month",
    "/users": "No users",
    "/webhooks": "No webhooks",
    "/nowhere": "There is no such page",
  });
});

test("the API's reference opens from the portal", async ({ page, cluster }) => {
  await signInByLink(page, cluster, "acme");
  await show(page, "/tokens", "All scopes");
  await page.goto(await page.getByRole("link", { name: "API reference" }).evaluate(({ href }) => href));
  await page.getByRole("button", { name: /^post \W?\/v1\W?\/quotes$/ }).click();
  await expect(page.getByRole("heading", { name: "Request body" })).toBeVisible();
});

test("pages keep what they have while the broker is away, and catch up", async ({ page, cluster }) => {
  const { id } = await cluster.reserve({ rate_bps: 7e6 });
  await signInByLink(page, cluster, "acme");
  await show(page, "/reservations", "7 Mbit/s");
  await page.route("**/v1/**", (route) => route.abort("connectionrefused"));
  await expect(page.getByText("This may be out of date")).toBeVisible();
  await expect(page.getByText("7 Mbit/s")).toBeVisible();
  await page.unrouteAll();

  await page.route("**/events", (route) => route.abort("connectionreset"));
  await show(page, `/reservations/${id}`, "Live updates are interrupted");
  await cluster.api("acme", "POST", `/reservations/${id}/pause`);
  await page.unrouteAll();
  await expect(page.getByText("Live updates are interrupted")).toHaveCount(0);
  await expect(state(page)).toHaveText(["Paused"]);
});
