// Compression and deltas: their options, and what they have saved.
import { randomBytes } from "node:crypto";
import { expect } from "@playwright/test";
import { newCopy, unfold } from "./copy-form.js";
import {
  button,
  card,
  dialog,
  field,
  fill,
  row,
  signInByLink,
  stat,
  state,
  submitDialog,
  test,
} from "./support/fixtures.js";
import { inspect } from "./support/inspect.js";

test("a transfer with a base shows what it has saved, and costs less than its quote", async ({ page, cluster }) => {
  const weights = randomBytes(3e6);
  for (const name of ["hq/lean/2/weights", "aidc/lean/1/weights"]) cluster.write(name, weights);
  cluster.write("hq/lean/2/log", "loss 0.25\n".repeat(1e5));
  cluster.write("hq/lean/2/state", randomBytes(1e6));
  await signInByLink(page, cluster, "acme");
  await newCopy(page, cluster, "transfers", "lean/2");
  await unfold(page, "Sending less");
  await button(page, "Browse the base at the destination").click();
  for (const name of [/^lean/, /^1/, "Choose this directory"]) await dialog(page).getByRole("button", { name }).click();
  await expect(field(page, "Base at the destination")).toHaveValue("/lean/1");
  await expect(stat(page, "Price")).toBeVisible();
  await inspect(page, "sending less", false);
  await button(page, "Start transfer").click();

  await expect(state(page)).toHaveText(["Succeeded"]);
  await expect(stat(page, "On the WAN")).toHaveText(/^[12](\.\d+)? MB$/);
  await expect(page.getByText(/^Quoted at /)).toBeVisible();
  await expect(card(page, "Details")).toContainText(/destination\/lean\/1.*by compression[\d.]+ [kM]B.*by deltas3 MB/);
  await inspect(page, "savings", false);
  await button(page, "Every file").click();
  await expect(row(dialog(page), "weights").getByRole("cell").last()).toHaveText("3 MB");
});

test("a schedule keeps its base through a change, and drops it with deltas", async ({ page, cluster }) => {
  cluster.write("hq/thrifty/data", "data");
  const [source, destination] = ["hq", "aidc"].map((endpoint) => ({ endpoint, path: "/thrifty" }));
  const request = { source, destination, cron: "0 2 1 1 *", time_zone: "UTC", options: { base: "/last" } };
  const { id } = await cluster.api("acme", "POST", "/schedules", request);
  await signInByLink(page, cluster, "acme");
  await page.goto(`${cluster.portal}#/schedules/${id}`);
  async function turnOff(name) {
    await button(page, "Change").click();
    await unfold(dialog(page), "Sending less");
    await expect(field(dialog(page), "Base at the destination")).toHaveValue("/last");
    await fill(dialog(page), { "Base at the source": "/old" });
    await dialog(page).getByRole("checkbox", { name }).uncheck();
    await submitDialog(page, "Review");
    await submitDialog(page, "Change");
    await expect(dialog(page)).toBeHidden();
    return (await cluster.api("acme", "GET", `/schedules/${id}`)).options;
  }
  expect(await turnOff(/^Compression/)).toMatchObject({ compress: "off", base: "/last", source_base: "/old" });
  expect(await turnOff(/^Deltas/)).toMatchObject({ compress: "off", delta: "off", base: null, source_base: null });
});
