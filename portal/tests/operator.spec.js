import { randomBytes } from "node:crypto";
import { readFileSync } from "node:fs";
import { expect } from "@playwright/test";
import { eventually, OPERATOR } from "./support/cluster.js";
import {
  button,
  card,
  dialog,
  field,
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

test("an operator previews the drain of a busy link, and drains it", async ({ page, cluster }) => {
  // Only one of the two has room on the other path.
  const reservations = [await cluster.reserve({ rate_bps: 28e6 }), await cluster.reserve({ rate_bps: 25e6 })];
  cluster.write("hq/bulk/data", randomBytes(60e6));
  await cluster.untilState((await cluster.copy("bulk", { max_rate_bps: 4e6 })).id, "running");
  const north = async () => (await cluster.api(OPERATOR, "GET", "/links")).items.find(({ name }) => name === "north");
  await signIn(page, cluster, await cluster.addUser(OPERATOR, "noc@carrier.example", "member"));

  await expect(page.locator('[data-link="north"]')).toHaveClass(/full/);
  await card(page, "Links").getByRole("link", { name: "north" }).click();
  await expect(row(page, "Reservation of acme")).toHaveCount(2);
  await button(page, "Drain").click();
  await expect(stat(dialog(page), "Put at risk")).toHaveText("1");
  await expect(stat(dialog(page), "Moved")).toHaveText(/^[12]$/);
  await expect(row(dialog(page), "Reservation of acme")).toHaveCount(1);
  await inspect(page, "drain preview");
  expect((await north()).drain ?? null).toBeNull();

  await submitDialog(page, "Drain link");
  await expect(state(page)).toHaveText(["Drained"]);
  await expect(stat(page, "Granted now")).toHaveText("0 bit/s");
  await inspect(page, "drained link");
  const isAtRisk = async ({ id }) => (await cluster.api("acme", "GET", `/tasks/${id}`)).at_risk;
  await eventually(async () => (await Promise.all(reservations.map(isAtRisk))).toSorted()).toEqual([false, true]);

  await signInByLink(page, cluster, "acme");
  await expect(row(card(page, "Needs attention"), "hq ↔ aidc")).toContainText("At risk");
  await inspect(page, "overview at risk");

  await signInByLink(page, cluster, OPERATOR);
  await expect(page.locator('[data-link="north"]')).toHaveClass(/drained/);
  await card(page, "Links").getByRole("link", { name: "north" }).click();
  await button(page, "Lift drain").click();
  await expect(stat(dialog(page), "Recovered")).toHaveText("1");
  await submitDialog(page, "Lift drain");
  await expect(state(page)).toHaveText(["Up"]);
  await open(page, "Audit log");
  await expect(row(page, "noc@carrier.example").filter({ hasText: "Drain link" })).toHaveCount(1);
});

test("a cut link shows on the map, and leads the list", async ({ page, cluster }) => {
  cluster.write("hq/steady/data", randomBytes(30e6));
  const { id } = await cluster.copy("steady", { max_rate_bps: 2e6 });
  await eventually(
    async () => (await cluster.api("acme", "GET", `/transfers/${id}`)).transferred_bytes,
  ).toBeGreaterThan(0);
  await signInByLink(page, cluster, OPERATOR);
  await expect(page.locator('[data-link="north"]')).toHaveClass(/light/);
  await cluster.run("lab set north --dir . --cut");
  await expect(page.locator('[data-link="north"]')).toHaveClass(/down/);
  await expect(card(page, "Links").getByRole("row").nth(1)).toContainText(/north.*(Suspect|Down)/);
  await inspect(page, "failed link");
});

test("an operator sets a tenant up, and revokes its agent", async ({ page, cluster }) => {
  await signInByLink(page, cluster, OPERATOR);
  await open(page, "Tariffs");
  await button(page, "New tariff").click();
  await submitDialog(page, "Save tariff", { Name: "gold", Currency: "usd", "Per TB": "1,5" });
  await expect(row(page, "gold")).toContainText("1.5 USD");

  await open(page, "Tenants");
  await button(page, "New tenant").click();
  await submitDialog(page, "Create tenant", { Name: "initech" });
  await button(page, "Done").click();
  await button(page, "Edit terms").click();
  await field(dialog(page), "Tariff").selectOption("gold");
  await submitDialog(page, "Save terms", { Quota: ["2.5", "Gbit/s"], Weight: "3" });
  await expect(card(page, "Terms")).toContainText("2.5 Gbit/s");
  expect((await cluster.api(OPERATOR, "GET", "/tenants/initech")).terms).toMatchObject({
    quota_bps: 2.5e9,
    weight: 3,
    tariff: "gold",
  });
  await button(page, "Add a user").click();
  await submitDialog(page, "Add user", { "User name": "it@initech.example" });
  await expect(row(card(page, "Users"), "it@initech.example")).toBeVisible();

  await button(page, "Add an endpoint").click();
  await field(dialog(page), "Site").selectOption("metro");
  await submitDialog(page, "Add and invite", { Name: "depot" });
  const [invite] = await Promise.all([page.waitForEvent("download"), button(page, "Download depot.invite").click()]);
  await inspect(page, "invite");
  await button(page, "Done").click();
  cluster.write("depot.invite", readFileSync(await invite.path()));
  const agent = cluster.start("agent run --dir depot-agent --invite depot.invite --bind 127.0.0.1");

  await open(page, "Health");
  await expect(row(card(page, "Controllers"), "lab")).toContainText("Answering");
  await expect(row(page, "initech/depot")).toContainText("Online");
  await button(row(page, "initech/depot"), /^Revoke/).click();
  await submitDialog(page, "Revoke agent");
  await expect(row(page, "initech/depot")).toHaveCount(0);
  expect(await cluster.exitCodeOf(agent)).toBeGreaterThan(0);
});

/** A ring of 16 hubs with chords, each with a metro ring of four more sites. */
function largeWan() {
  const [sites, links] = [[], []];
  const join = (a, b, delay_us) => links.push({ name: `${a}.${b}`, between: [a, b], capacity_bps: 100e9, delay_us });
  for (let hub = 0; hub < 16; hub++) {
    const ring = ["core", "a", "b", "c", "d"].map((name) => `${name}-${hub}`);
    sites.push(...ring.map((name) => ({ name })));
    ring.forEach((site, index) => join(site, ring[(index + 1) % ring.length], 200 + 90 * index));
    join(ring[0], `core-${(hub + 1) % 16}`, 3000 + 400 * hub);
    if (hub === 2 || hub === 4) join(ring[0], `core-${15 - hub}`, 20_000);
  }
  links.push({ ...links[0], name: "spare" });
  return { sites, links };
}

test("the map of 80 sites is readable, stable and searchable", async ({ page, bare }) => {
  const wan = largeWan();
  await bare.api(OPERATOR, "PUT", "/topology", wan);
  await bare.api(OPERATOR, "PUT", "/links/spare/drain", {});
  await signInByLink(page, bare, OPERATOR);
  const boxes = (selector) =>
    page.locator(selector).evaluateAll((all) => all.map((it) => it.getBoundingClientRect().toJSON()));
  const overlap = (a, b) => a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
  await expect(page.locator(".site")).toHaveCount(80);
  const [sites, labels] = [await boxes(".site"), await boxes(".site-name")];
  expect(labels.length).toBeGreaterThanOrEqual(70);
  for (const all of [sites, labels])
    expect(all.filter((a, index) => all.slice(0, index).some((b) => overlap(a, b)))).toEqual([]);
  await expect(card(page, "Links").getByRole("row").nth(1)).toContainText("Drained");
  // Of two parallel links, the one in trouble is drawn.
  await expect(page.locator(".link")).toHaveCount(wan.links.length - 1);
  await expect(page.locator('[data-link="spare"]')).toHaveClass(/drained/);

  // Within the map, since what stands above it grows as it loads.
  const places = () => page.locator(".site").evaluateAll((all) => all.map((it) => [it.getBBox().x, it.getBBox().y]));
  const placed = await places();
  expect(new Set(placed.map(String)).size).toBe(80);
  await bare.api(OPERATOR, "PUT", "/topology", { sites: wan.sites.toReversed(), links: wan.links.toReversed() });
  await page.reload();
  await expect(page.locator(".site")).toHaveCount(80);
  expect(new Set(await places())).toEqual(new Set(placed));
  await inspect(page, "large map");

  await page.getByRole("searchbox").fill("core-1");
  await expect(page.locator(".link:not(.faded)")).toHaveCount(4);
  await expect(card(page, "Links").getByRole("link")).toHaveCount(4);
  const spread = async () => Math.max(...(await boxes(".site")).map(({ x }) => x));
  const before = await spread();
  await button(page, "Zoom in").click();
  await expect.poll(spread).toBeGreaterThan(before + 100);
  await button(page, "Zoom in").click();
  await expect(page.locator(".link")).toHaveCount(wan.links.length);
});
