// What the portal says of a link, and of a change before it is made, is what holds.
import { randomBytes } from "node:crypto";
import { expect } from "@playwright/test";
import { eventually, OPERATOR } from "./support/cluster.js";
import {
  button,
  card,
  dialog,
  fill,
  open,
  row,
  signInByLink,
  stat,
  state,
  submitDialog,
  test,
} from "./support/fixtures.js";
import { inspect } from "./support/inspect.js";

const task = (cluster, { id }) => cluster.api("acme", "GET", `/tasks/${id}`);
const rowOf = (scope, { id }) => row(scope, id.slice(-8));

async function slowCopy(cluster, directory) {
  cluster.write(`hq/${directory}/data`, randomBytes(20e6));
  const copy = await cluster.copy(directory, { max_rate_bps: 2e6, within_s: 3600 });
  await eventually(async () => (await task(cluster, copy)).transferred_bytes).toBeGreaterThan(0);
  return copy;
}

async function showLink(page, cluster, name) {
  await signInByLink(page, cluster, OPERATOR);
  await card(page, "Links").getByRole("link", { name }).click();
}

test("a link that is cut under three tasks names each, as moved or at risk", async ({ page, cluster }) => {
  // Only one of the two has room on the other path.
  const reservations = [await cluster.reserve({ rate_bps: 28e6 }), await cluster.reserve({ rate_bps: 25e6 })];
  const all = [...reservations, await slowCopy(cluster, "cut")];
  await showLink(page, cluster, "north");
  const tasks = card(page, "Tasks");
  await expect(rowOf(tasks, reservations[0])).toContainText(/Reservation of acme.*Running.*28 Mbit\/s.*\d\d:\d\d/s);
  await cluster.run("lab set north --dir . --cut");
  await expect(async () => {
    const risks = await Promise.all(all.map(async (it) => (await task(cluster, it)).at_risk));
    expect(new Set(risks).size).toBe(2);
    for (const [index, it] of all.entries())
      await expect(rowOf(tasks, it)).toContainText(risks[index] ? "At risk" : /Moved.*Now on south-1/s, {
        timeout: 500,
      });
  }).toPass({ intervals: [100], timeout: 60_000 });
  await inspect(page, "cut link");
  await tasks.getByRole("link", { name: "All its transfers" }).click();
  await expect(page).toHaveURL(/#\/transfers\?link=north$/);
  await expect(page.locator(`[href$="${all[2].id}"]`)).toBeVisible();
});

test("a link that nobody tries is unknown, and an absent agent is no failure of it", async ({ page, cluster }) => {
  await signInByLink(page, cluster, OPERATOR);
  const north = row(card(page, "Links"), "north");
  await expect(north).toContainText(/Unknown\s*Not in use/);
  await expect(page.getByText("Nothing is known of 3 links")).toBeVisible();
  await expect(page.locator('[data-link="north"]')).toHaveClass(/unknown/);

  await slowCopy(cluster, "absent");
  await expect(north).toContainText(/Up.*[\d.]+ [kM]bit\/s\s*1$/s);
  await cluster.withoutAgent("aidc", async () => {
    await expect(north).toContainText("Unknown");
    await expect(north.locator('[data-label="Carrying"]')).toHaveText(/^(Unknown|0 bit\/s)$/);
    await expect(stat(page, "Down or suspect")).toHaveText("0");
    await inspect(page, "unknown links", false);
  });
});

test("the previews of a drain, of lifting one and of a quota are what then happens", async ({ page, cluster }) => {
  const copy = await slowCopy(cluster, "drained");
  await showLink(page, cluster, "north");
  await button(page, "Drain").click();
  // The browser is 5 h 30 min ahead of UTC.
  await fill(dialog(page), { Until: new Date(Date.now() + 7.5 * 3_600_000).toISOString().slice(0, 16) });
  await expect(dialog(page)).toContainText(/until (.*, )?\d\d:\d\d/);
  await expect(stat(dialog(page), "Moved")).toHaveText("1");
  await submitDialog(page, "Drain link");
  await expect(page.getByText("1 task moved, 0 put at risk.")).toBeVisible();
  await expect(rowOf(card(page, "Tasks"), copy)).toContainText(/Moved\s*Now on south-1 › south-2/);

  try {
    for (const name of ["south-1", "south-2"]) await cluster.api(OPERATOR, "PUT", `/links/${name}/drain`, {});
    await page.goto(`${cluster.portal}#/links/south-1`);
    await expect(state(page)).toHaveText(["Drained"]);
    await button(page, "Lift drain").click();
    await expect(stat(dialog(page), "Still at risk")).toHaveText("1");
    await expect(dialog(page)).not.toContainText("No task is put at risk");
    await submitDialog(page, "Lift drain");
    await expect(page.getByText("The drain is lifted. 1 task still at risk.")).toBeVisible();
    expect((await task(cluster, copy)).at_risk).toBe(true);
  } finally {
    for (const name of ["south-1", "south-2"]) await cluster.api(OPERATOR, "DELETE", `/links/${name}/drain`);
    await cluster.reset();
  }

  const reservation = await cluster.reserve({ rate_bps: 20e6 });
  await cluster.untilState(reservation.id, "running");
  try {
    await open(page, "Tenants");
    await page.getByRole("link", { name: "acme", exact: true }).click();
    await button(page, "Edit terms").click();
    await fill(dialog(page), { Quota: ["5", "Mbit/s"] });
    await expect(rowOf(dialog(page), reservation)).toBeVisible();
    await expect(stat(dialog(page), "Put at risk")).toHaveText("1");
    await inspect(page, "lower quota", false);
    expect((await task(cluster, reservation)).at_risk).toBe(false);
    await submitDialog(page, "Save terms");
    await expect(page.getByText("0 tasks moved, 1 put at risk.")).toBeVisible();
    expect((await task(cluster, reservation)).at_risk).toBe(true);
  } finally {
    await cluster.api(OPERATOR, "PATCH", "/tenants/acme/terms", { quota_bps: 0 });
  }
});
