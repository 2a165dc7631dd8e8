// A task's page says what has happened, and no more.
import { randomBytes } from "node:crypto";
import { text } from "node:stream/consumers";
import { expect } from "@playwright/test";
import { newCopy } from "./copy-form.js";
import { eventually } from "./support/cluster.js";
import { button, card, dialog, open, row, signInByLink, stat, state, submitDialog, test } from "./support/fixtures.js";
import { inspect } from "./support/inspect.js";

test("when 6 of 8 MB fail, that comes first on every page", async ({ page, cluster }) => {
  for (let index = 0; index < 8; index++) cluster.write(`hq/mostly/=part-${index}`, randomBytes(1e6));
  // A file cannot replace a directory.
  for (let index = 0; index < 6; index++) cluster.write(`aidc/mostly/=part-${index}/in-the-way`, "data");
  const options = { filters: [{ exclude: "*.tmp" }] };
  const { id } = await cluster.copy("mostly", { within_s: 600, options });
  await signInByLink(page, cluster, "acme");
  await cluster.untilState(id, "partial");
  await expect(row(card(page, "Failures"), "hq:/mostly")).toContainText("6 of 8 files failed");
  await expect(page.locator("main dt").first()).toHaveText("Failed");
  await expect(page.getByText("Every promise holds")).toHaveCount(0);
  await inspect(page, "overview with failures");
  await card(page, "Failures").getByRole("link", { name: "See all" }).click();
  await expect(page.getByRole("heading", { level: 1 })).toHaveText("Transfers");
  await expect(row(page, "hq:/mostly").getByRole("progressbar")).toHaveAttribute("aria-valuenow", "25");

  await page.getByRole("link", { name: "hq:/mostly" }).click();
  await expect(state(page)).toHaveText(["6 failed", "Partial"]);
  await expect(page.locator("main .stats > div").first()).toHaveText(/Failed\s*6 files\s*Of 8/);
  await expect(page.getByText(/^Ended incomplete/)).toBeVisible();
  await expect(page.getByRole("main")).not.toContainText(/100%|Finished|Connecting/);
  await expect(card(page, "Details")).toContainText(/Leaves out \*.tmp.*Replaces a fileAlways/);
  await inspect(page, "mostly failed", false);
  await button(page, "Failed files").click();
  await expect(dialog(page).locator("tbody .badge")).toHaveText(Array(6).fill("Failed"));
  await dialog(page).getByRole("radio", { name: "All" }).check();
  await expect(row(dialog(page), "Copied")).toHaveCount(2);
  await page.keyboard.press("Escape");
  const [file] = await Promise.all([page.waitForEvent("download"), button(page, "Download report").click()]);
  expect(await text(await file.createReadStream())).toBe(
    `${await cluster.run(`report ${id} --context acme.context`)}\n`,
  );

  await newCopy(page, cluster, "transfers", "mostly");
  await button(page, "Measure").click();
  await expect(page.getByRole("alert")).toContainText("6 of 8 files would fail");
  await expect(page.getByText("There is nothing to copy")).toHaveCount(0);
});

test("a reservation shows what was held and charged, and its copy's deadline can be changed", async ({
  page,
  cluster,
}) => {
  cluster.write("hq/riding/data", randomBytes(20e6));
  const { id } = await cluster.reserve({ rate_bps: 30e6 });
  const usage = () => cluster.api("acme", "GET", `/tasks/${id}/usage`);
  const lastHeld = async () => (await usage()).held.at(-1)?.rate_bps;
  await signInByLink(page, cluster, "acme");
  await eventually(async () => Number((await usage()).charges[0]?.amount)).toBeGreaterThan(0.02);
  await cluster.api("acme", "PATCH", `/reservations/${id}`, { rate_bps: 1e6 });
  await eventually(lastHeld).toBe(1e6);

  const copy = await cluster.copy("riding", { reservation_id: id, within_s: 600 });
  await page.goto(`${cluster.portal}#/transfers/${copy.id}`);
  await expect(state(page)).toHaveText(["Running"]);
  await button(page, "Change deadline").click();
  await dialog(page).getByRole("radio", { name: "Within" }).check();
  await submitDialog(page, "Review", { "Finish within": ["30", "minutes"] });
  await submitDialog(page, "Change");
  await expect(page.getByText("in 30 min").first()).toBeVisible();
  await cluster.api("acme", "POST", `/reservations/${id}/release`);
  await cluster.api("acme", "POST", `/transfers/${copy.id}/cancel`);
  await cluster.untilState(id, "succeeded");

  await page.goto(`${cluster.portal}#/reservations/${id}`);
  await expect(card(page, "What was held").locator("td:last-child")).toHaveText(["30 Mbit/s", "1 Mbit/s"]);
  const charged = Number((await usage()).charges[0].amount);
  await expect(stat(page, "Charged")).toHaveText(`${charged.toFixed(2)} EUR`);
  await expect(stat(page, "Quoted price")).toHaveCount(0);
  await inspect(page, "released reservation", false);
  await open(page, "Reservations");
  const listed = page.getByRole("row").filter({ has: page.locator(`[href$="${id}"]`) });
  await expect(listed).toContainText(/\d+ s of 1 h/);
  // The list has the broker's running sum, which is rounded at each change.
  expect(parseFloat(await listed.locator('[data-label="Price"]').textContent())).toBeCloseTo(charged, 1);
});

test("paths are unused before a copy begins, and unknown while its agent is away", async ({ page, cluster }) => {
  cluster.write("hq/absent/data", randomBytes(20e6));
  const start = new Date(Date.now() + 86_400_000);
  const later = await cluster.copy("later", { start, size_bytes: 1e6, within_s: 3600 });
  const { id } = await cluster.copy("absent", { max_rate_bps: 2e6 });
  const paths = card(page, "Paths").locator(".badge");
  await signInByLink(page, cluster, "acme");
  await page.goto(`${cluster.portal}#/transfers/${later.id}`);
  await expect(paths.first()).toHaveText("Unused");

  await page.goto(`${cluster.portal}#/transfers/${id}`);
  await expect(stat(page, "Rate")).toHaveText(/^[1-9].*bit\/s$/);
  await cluster.withoutAgent("aidc", async () => {
    await expect(state(page)).toHaveText(["Paused"]);
    await expect(paths.first()).toHaveText("Unknown");
    await expect(stat(page, "Rate")).toHaveText("–");
    await expect(button(page, "Resume")).toHaveCount(0);
    await inspect(page, "agent away", false);
    await button(page, "Pause").click();
    await expect(button(page, "Resume")).toBeVisible();
  });
});
