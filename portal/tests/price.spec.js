import { randomBytes } from "node:crypto";
import { expect } from "@playwright/test";
import {
  button,
  dialog,
  field,
  fill,
  idOf,
  signInByLink,
  stat,
  state,
  submitDialog,
  test,
} from "./support/fixtures.js";
import { inspect } from "./support/inspect.js";

const stored = (cluster, id) => cluster.api("acme", "GET", `/tasks/${id}`);
const unfinished = async (cluster, kind) => (await cluster.api("acme", "GET", `/${kind}?unfinished=true`)).items;

test("a new deadline's price is shown before it is committed", async ({ page, cluster }) => {
  const start = new Date(Date.now() + 86_400_000).toISOString();
  const { id } = await cluster.copy("later", { start, size_bytes: 450e6, within_s: 3600 });
  await signInByLink(page, cluster, "acme");
  await page.goto(`${cluster.portal}#/transfers/${id}`);
  await button(page, "Change deadline").click();
  await dialog(page).getByRole("radio", { name: "Within" }).check();
  await fill(dialog(page), { "Finish within": ["2", "minutes"] });
  await page.keyboard.down("Enter");
  await expect(stat(dialog(page), "New price")).toHaveText("24.00 EUR");
  // The key is still held, and repeats.
  await page.keyboard.down("Enter");
  await page.keyboard.up("Enter");
  await expect(dialog(page)).toContainText("It is 9.50 EUR now");
  await inspect(page, "changed deadline");
  expect((await stored(cluster, id)).quote.price.amount).toBe("9.50");

  // The price that was shown is not this one's.
  await submitDialog(page, "Review", { "Finish within": "5" });
  await expect(stat(dialog(page), "New price")).toHaveText("15.00 EUR");
  await submitDialog(page, "Change");
  await expect(stat(page, "Quoted price")).toHaveText("15.00 EUR");
});

test("a copy that a reservation carried shows its own price before it is run again", async ({ page, cluster }) => {
  cluster.write("hq/carried/first", "data");
  const reservation = await cluster.reserve({ rate_bps: 10e6 });
  const { id } = await cluster.copy("carried", { reservation_id: reservation.id, within_s: 80 });
  await cluster.untilState(id, "succeeded");
  cluster.write("hq/carried/second", randomBytes(2e6));
  await signInByLink(page, cluster, "acme");
  await page.goto(`${cluster.portal}#/transfers/${id}`);
  await button(page, "Run again").click();
  await expect(stat(dialog(page), "Price")).toHaveText("0.14 EUR");
  await expect(dialog(page)).toContainText("booked and charged by itself");
  await inspect(page, "run again");
  expect(await unfinished(cluster, "transfers")).toEqual([]);
  await submitDialog(page, "Start");
  await expect(stat(page, "Charged")).toHaveText("0.14 EUR");
  expect(idOf(page)).not.toBe(id);
});

test("a refused task's alternative shows its price before it is booked", async ({ page, cluster }) => {
  cluster.write("hq/hurried/batch", randomBytes(5e6));
  const transfer = await cluster.copy("hurried", { within_s: 100, max_rate_bps: 0.2e6 });
  await signInByLink(page, cluster, "acme");
  await page.goto(`${cluster.portal}#/transfers/${transfer.id}`);
  await button(page, "No deadline, on spare capacity").click();
  await expect(stat(dialog(page), "Price")).toHaveText("0.10 EUR");
  expect(await unfinished(cluster, "transfers")).toEqual([]);
  await inspect(page, "alternative transfer");

  const reservation = await cluster.reserve({ rate_bps: 500e6 });
  await page.goto(`${cluster.portal}#/reservations/${reservation.id}`);
  await button(page, /^A rate of/).click();
  await expect(stat(dialog(page), "Price")).toContainText("EUR");
  const price = await stat(dialog(page), "Price").textContent();
  await inspect(page, "alternative reservation");
  expect(await unfinished(cluster, "reservations")).toEqual([]);
  await submitDialog(page, "Reserve");
  await expect(stat(page, "Quoted price")).toHaveText(price);
});

test("a form that is sent before its quote has come shows the price first", async ({ page, cluster }) => {
  cluster.write("hq/hasty/batch", randomBytes(1e6));
  await signInByLink(page, cluster, "acme");
  await page.getByRole("link", { name: "New transfer" }).click();
  await fill(page, { "Source path": "/hasty", "Destination path": "/hasty" });
  await field(page, "Destination path").press("Enter");
  await expect(stat(dialog(page), "Price")).toHaveText("0.02 EUR");
  expect(await unfinished(cluster, "transfers")).toEqual([]);

  await page.goto(`${cluster.portal}#/reservations/new`);
  await fill(page, { Rate: ["1", "Mbit/s"] });
  await expect(stat(page, "Price")).toHaveText("16.00 EUR");
  // The next quote waits for typing to stop, which with the clock held it never does.
  await page.clock.install();
  await page.clock.pauseAt(Date.now() + 60_000);
  await fill(page, { Rate: "10" });
  await field(page, "Rate").press("Enter");
  await expect(stat(dialog(page), "Price")).toHaveText("160.00 EUR");
  expect(await unfinished(cluster, "reservations")).toEqual([]);
  await page.clock.resume();
  await submitDialog(page, "Reserve");
  await expect(state(page)).toHaveText(["Running"]);
});
