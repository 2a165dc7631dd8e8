import { once } from "node:events";
import { symlinkSync } from "node:fs";
import { createServer } from "node:http";
import { get } from "node:https";
import { text } from "node:stream/consumers";
import { expect } from "@playwright/test";
import {
  button,
  card,
  dialog,
  field,
  fill,
  idOf,
  row,
  signIn,
  signInByLink,
  stat,
  state,
  statementLine,
  submitDialog,
  test,
} from "./support/fixtures.js";
import { inspect } from "./support/inspect.js";

test("a reservation goes from sign-in, through a forward and a share, to the statement", async ({ page, cluster }) => {
  cluster.write("hq/shared/labels.txt", "cat dog");
  cluster.write("hq/blobs/f00d", "linked");
  symlinkSync("../blobs/f00d", cluster.path("hq/shared/weights"));
  const server = createServer((_, response) => response.end(Buffer.alloc(3e6)))
    .listen(7101, cluster.aidc)
    .unref();
  await once(server, "listening");
  await signIn(page, cluster, await cluster.addUser("acme", "trainer@acme.example", "member"));

  await page.getByRole("link", { name: "New reservation" }).click();
  await fill(page, { Rate: ["20", "Mbit/s"], For: ["2", "hours"] });
  await expect(stat(page, "Price")).toHaveText("160.00 EUR");
  await button(page, "Reserve").click();
  await expect(state(page)).toHaveText(["Running"]);
  await expect(stat(page, "In force")).toHaveText("20 Mbit/s");

  await button(page, "Forward").click();
  await submitDialog(page, "Add forward", {
    "Listen address": `${cluster.hq}:7100`,
    "Connect address": `${cluster.aidc}:7101`,
    "Allow clients from": "127.0.0.1/32",
  });
  await expect(row(page, ":7100")).toContainText("Active");
  expect((await (await fetch(`http://${cluster.hq}:7100`)).arrayBuffer()).byteLength).toBe(3e6);
  server.close();

  await button(page, "Share").click();
  await submitDialog(page, "Add share", { Directory: "/shared", "Listen address": `${cluster.aidc}:7200` });
  const token = await dialog(page).getByRole("group", { name: "token" }).locator("code").textContent();
  await expect(dialog(page).getByRole("group", { name: "variables" })).toContainText(`AWS_SECRET_ACCESS_KEY=${token}`);
  await button(page, "Done").click();
  await expect(row(page, ":7200")).toContainText("Active");
  const shared = await fetch(`http://${cluster.aidc}:7200/labels.txt`, {
    headers: { Authorization: `Bearer ${token}` },
  });
  expect(await shared.text()).toBe("cat dog");
  const outside = await fetch(`http://${cluster.aidc}:7200/weights`, { headers: { Authorization: `Bearer ${token}` } });
  expect(outside.ok).toBe(false);

  await button(page, "Share").click();
  await dialog(page).getByLabel("Use TLS on loopback too").check();
  await dialog(page).getByLabel("Follow links that point outside").check();
  await submitDialog(page, "Add share", { Directory: "/shared", "Listen address": `${cluster.aidc}:7201` });
  const auth = `any:${await dialog(page).getByRole("group", { name: "token" }).locator("code").textContent()}`;
  await button(page, "Done").click();
  await expect(row(page, ":7201")).toContainText("Active");
  const saved = page.waitForEvent("download");
  await row(page, ":7201").getByRole("button", { name: "Certificate" }).click();
  const ca = await text(await (await saved).createReadStream());
  const [secured] = await once(get(`https://${cluster.aidc}:7201/weights`, { ca, auth }), "response");
  expect(await text(secured)).toBe("linked");

  await button(page, "Route").click();
  await submitDialog(page, "Add route", { "Prefixes at hq": `${cluster.hq}/32` });
  await expect(dialog(page).getByRole("alert")).toContainText(/two|2/);
  await page.keyboard.press("Escape");

  await button(page, "Change").click();
  await submitDialog(page, "Review", { Rate: "30" });
  await submitDialog(page, "Change");
  await expect(stat(page, "In force")).toHaveText("30 Mbit/s");
  await cluster.run("lab set north --dir . --cut");
  await expect(page.getByRole("img", { name: /rate on north\. .*(Failover|Path down) at/ })).toBeVisible();
  await inspect(page, "running reservation");
  await button(row(page, ":7100"), /^Close/).click();
  await submitDialog(page, "Close forward");
  await expect(row(page, ":7100")).toContainText("Closed");
  await button(page, "Release").click();
  await submitDialog(page, "Release");
  await expect(state(page)).toHaveText(["Succeeded"]);

  const id = idOf(page);
  const line = await statementLine(page, id);
  await expect(line).toContainText(/bit\/s·h\s*3(\.\d+)? MB\s*(?!0\.00)\d+\.\d\d EUR/);
});

test("the picture shows when bandwidth is free, and a refusal offers a later start", async ({ page, cluster }) => {
  const { end } = await cluster.reserve({ rate_bps: 80e6, duration_s: 6 * 3600 });
  await signInByLink(page, cluster, "acme");
  await page.getByRole("link", { name: "New reservation" }).click();
  const chart = page.getByRole("img", { name: "The rate that is free to reserve" });
  const legend = card(page, "When bandwidth is free").locator("figcaption");
  await chart.press("ArrowRight");
  await expect(legend).toContainText(/Free 1\d(\.\d)? Mbit\/s/);
  await chart.press("End");
  await expect(legend).toContainText(/Free 9\d(\.\d)? Mbit\/s/);
  // Both paths must have the whole rate, and the slower has 40 Mbit/s.
  await page.getByRole("checkbox", { name: /^Protect/ }).check();
  await expect(card(page, "When bandwidth is free")).toContainText("With protection");
  await chart.press("End");
  await expect(legend).toContainText(/Free 3\d(\.\d)? Mbit\/s/);
  await page.getByRole("checkbox", { name: /^Protect/ }).uncheck();

  await fill(page, { Rate: ["50", "Mbit/s"] });
  await expect(card(page, "Quote")).toContainText("This does not fit");
  await inspect(page, "refused reservation quote");
  await chart.click();
  await expect(card(page, "Quote")).toContainText("This fits");
  await field(page, "Start").clear();
  await button(page, /^A start at/).click();
  await expect(card(page, "Quote")).toContainText("This fits");
  await button(page, "Reserve").click();
  await expect(state(page)).toHaveText(["Scheduled"]);
  const { start } = await cluster.api("acme", "GET", `/reservations/${idOf(page)}`);
  expect(Math.abs(Date.parse(start) - Date.parse(end))).toBeLessThan(10_000);

  const leased = await cluster.reserve({ rate_bps: 1e6, lease_s: 300, extend_s: 1800 });
  await page.goto(`${cluster.portal}#/reservations/${leased.id}`);
  await expect(card(page, "Details")).toContainText(/unless it is renewed\s*Each renewal lasts 5 min\..* up to 30 min/);

  const refused = await cluster.reserve({ rate_bps: 50e6 });
  await page.goto(`${cluster.portal}#/reservations/${refused.id}`);
  await button(page, /^A rate of/).click();
  await submitDialog(page, "Reserve");
  await expect(state(page)).toHaveText(["Running"]);
});
