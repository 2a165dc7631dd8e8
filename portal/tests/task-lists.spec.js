// Finding tasks, and what people type into forms.
import { once } from "node:events";
import { createServer } from "node:net";
import { expect } from "@playwright/test";
import { OPERATOR } from "./support/cluster.js";
import {
  button,
  card,
  dialog,
  field,
  fill,
  open,
  row,
  signInByLink,
  stat,
  submitDialog,
  test,
} from "./support/fixtures.js";
import { inspect } from "./support/inspect.js";

const rows = (page) => page.locator("tbody tr");

test("lists are paged, and filtered by what the address says", async ({ page, cluster }) => {
  const tomorrow = { start: new Date(Date.now() + 86_400_000), size_bytes: 1e6, within_s: 3600 };
  const made = [];
  for (let index = 0; index < 27; index++) {
    made.push(await cluster.copy(`listed/${index}`, { ...tomorrow, labels: { batch: "listed", n: String(index) } }));
    if (index > 0) await cluster.api("acme", "POST", `/transfers/${made[index].id}/cancel`);
  }
  await signInByLink(page, cluster, "acme");
  await open(page, "Transfers");
  await page.getByRole("link", { name: "batch=listed" }).first().click();
  await expect(button(page, "Label batch=listed (remove)")).toBeVisible();
  await button(page, "Show more").click();
  await expect(rows(page)).toHaveCount(27);

  await button(page, "Filter").click();
  for (const name of ["Scheduled", "Failed"]) await dialog(page).getByRole("checkbox", { name }).check();
  await submitDialog(page, "Show", { Endpoint: "nowhere", "Submitted from": "2020-01-01T05:30" });
  await expect(dialog(page).getByRole("alert")).toContainText("nowhere");
  await inspect(page, "filters");
  await submitDialog(page, "Show", { Endpoint: "aidc" });
  await expect(rows(page)).toHaveText([/listed\/0/]);
  expect(Object.fromEntries(new URLSearchParams(page.url().split("?")[1]))).toEqual({
    state: "scheduled,failed",
    label: "batch=listed",
    endpoint: "aidc",
    since: "2020-01-01T00:00:00.000Z",
  });
  await inspect(page, "filtered list");
  await button(page, "Scheduled or Failed (remove)").click();
  await expect(rows(page)).toHaveCount(25);

  await page.goto(`${cluster.portal}#/transfers/${made[0].id.slice(0, 4)}`);
  await expect(page.getByRole("alert")).toContainText("Several ids begin");
  await page.goto(`${cluster.portal}#/schedules/${made[1].id.slice(0, 18)}`);
  await page.waitForURL(`**/transfers/${made[1].id}`);
  await open(page, "Reservations");
  await button(page, "Open by id").click();
  await submitDialog(page, "Open", { Id: made[2].id.slice(0, 18) });
  await expect(page.getByRole("heading", { level: 1 })).toContainText("listed/2");

  await signInByLink(page, cluster, OPERATOR);
  const [link] = made[0].paths[0].links;
  await page.goto(`${cluster.portal}#/transfers?link=${link}&tenant=acme&label=batch&unfinished=true`);
  await expect(rows(page).locator('[data-label="Tenant"]')).toHaveText(["acme"]);
  await page.goto(`${cluster.portal}#/transfers?label=batch&at_risk=true`);
  await expect(page.getByText("No transfers match")).toBeVisible();
});

test("what is typed is read as it was meant, or explained with an example", async ({ page, cluster }) => {
  await signInByLink(page, cluster, "acme");
  await page.getByRole("link", { name: "New reservation" }).click();
  await fill(page, { Rate: ["1,500", "Mbit/s"], Labels: "vision" });
  await button(page, "Reserve").click();
  await expect(field(page, "Rate")).toHaveAccessibleDescription(/enter 1500 or 1.5/);
  await fill(page, { Rate: "1,5" });
  await expect(stat(page, "Guaranteed")).toHaveText("1.5 Mbit/s");
  await button(page, "Reserve").click();
  await expect(field(page, "Labels")).toHaveAccessibleDescription(/as in team=vision/);
  await fill(page, { Labels: "team = vision, run=7" });
  await button(page, "Reserve").click();
  await expect(card(page, "Details").getByRole("link")).toHaveText(["run=7", "team=vision"]);

  const server = createServer().listen(0, "127.0.0.1").unref();
  await once(server, "listening");
  const { port } = server.address();
  await button(page, "Forward").click();
  await submitDialog(page, "Add forward", { "Listen address": "7300", "Connect address": `localhost:${port}` });
  await expect(field(dialog(page), "Listen address")).toHaveAccessibleDescription(/such as 10.0.0.5:7100/);
  const adding = page.waitForRequest("**/forwards");
  await submitDialog(page, "Add forward", { "Listen address": `${cluster.hq}:7300` });
  expect((await adding).postDataJSON().to.address).toBe(`127.0.0.1:${port}`);
  server.close();

  await signInByLink(page, cluster, OPERATOR);
  await open(page, "Tariffs");
  await button(page, "New tariff").click();
  await submitDialog(page, "Save tariff", { Name: "Acme Corp", Currency: "EUR", "Per TB": "1,5" });
  await expect(field(dialog(page), "Name")).toHaveAccessibleDescription(/is not a name.*as in acme-corp/);
  await submitDialog(page, "Save tariff", { Name: "comma" });
  await expect(row(page, "comma")).toContainText("1.5 EUR");
  await cluster.api(OPERATOR, "DELETE", "/tariffs/comma");
  await open(page, "Tenants");
  await button(page, "New tenant").click();
  await submitDialog(page, "Create tenant", { Name: "Acme Corp" });
  await expect(field(dialog(page), "Name")).toHaveAccessibleDescription(/is not a name.*as in acme-corp/);
});
