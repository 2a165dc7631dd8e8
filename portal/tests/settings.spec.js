import { expect } from "@playwright/test";
import { DECLARED, OPERATOR } from "./support/cluster.js";
import { button, dialog, field, fill, open, row, signInByLink, stat, submitDialog, test } from "./support/fixtures.js";
import { inspect } from "./support/inspect.js";

test("a date with no time is an error, and a drain's preview states its window", async ({ page, cluster }) => {
  const drain = async () =>
    (await cluster.api(OPERATOR, "GET", "/links")).items.find(({ name }) => name === "north").drain;
  await signInByLink(page, cluster, OPERATOR);
  await page.goto(`${cluster.portal}#/links/north`);
  await button(page, "Drain").click();
  await expect(dialog(page)).toContainText("drained from now until it is lifted by hand");
  await field(dialog(page), "From").pressSequentially("0101");
  await expect(dialog(page)).toContainText("Fill in both the date and the time");
  await expect(stat(dialog(page), "Moved")).toHaveCount(0);
  await submitDialog(page, "Drain link");
  await expect(field(dialog(page), "From")).toHaveAccessibleDescription(/unfinished/);
  await inspect(page, "unfinished drain");
  expect(await drain()).toBeNull();

  const day = new Date(Date.now() + 2 * 86_400_000).toISOString().slice(0, 10);
  await fill(dialog(page), { From: `${day}T06:00`, Until: `${day}T08:00` });
  await expect(dialog(page)).toContainText(/drained from .*06:00 until .*08:00/);
  await inspect(page, "drain window");
  // Clearing one part of a whole time leaves it unfinished too.
  await field(dialog(page), "Until").press("Backspace");
  await field(dialog(page), "Until").press("Enter");
  await expect(field(dialog(page), "Until")).toHaveAccessibleDescription(/unfinished/);
  await submitDialog(page, "Drain link", { Until: `${day}T08:00` });
  await expect(dialog(page)).toBeHidden();
  expect(await drain()).toEqual({ start: `${day}T00:30:00Z`, end: `${day}T02:30:00Z` });

  await signInByLink(page, cluster, "acme");
  await page.getByRole("link", { name: "New reservation" }).click();
  await fill(page, { Rate: ["1", "Mbit/s"] });
  await field(page, "Start").pressSequentially("0101");
  await button(page, "Reserve").click();
  await expect(field(page, "Start")).toHaveAccessibleDescription(/unfinished/);
});

test("adding an endpoint never changes one, and a change names what it puts at risk", async ({ page, cluster }) => {
  const { id } = await cluster.reserve({ rate_bps: 20e6 });
  await cluster.untilState(id, "running");
  const isAtRisk = async () => (await cluster.api("acme", "GET", `/tasks/${id}`)).at_risk;
  await signInByLink(page, cluster, OPERATOR);
  await page.goto(`${cluster.portal}#/tenants/acme`);
  await button(page, "Add an endpoint").click();
  await submitDialog(page, "Add and invite", { Name: "HQ", "Highest rate": ["5", "Mbit/s"] });
  await expect(field(dialog(page), "Name")).toHaveAccessibleDescription(/There is an endpoint of this name/);
  await page.keyboard.press("Escape");

  try {
    await button(page, "Change hq").click();
    await submitDialog(page, "Review", { "Highest rate": ["5", "Mbit/s"] });
    await expect(row(dialog(page), "Reservation of acme")).toHaveCount(1);
    await inspect(page, "changed endpoint");
    expect(await isAtRisk()).toBe(false);
    await submitDialog(page, "Change endpoint");
    await expect(row(page, "5 Mbit/s")).toContainText("hq");
    expect(await isAtRisk()).toBe(true);
  } finally {
    await cluster.run(`endpoint set acme/hq ${DECLARED}`);
  }
});

test("an inbox lets its guest only add, until the host allows more", async ({ page, cluster }) => {
  await cluster.addTenant("courier");
  const allowed = async () => (await cluster.api("courier", "GET", "/inboxes")).items[0].allow;
  await signInByLink(page, cluster, "acme");
  await open(page, "Sharing");
  await button(page, "New inbox").click();
  await field(dialog(page), "Endpoint").selectOption("aidc");
  await fill(dialog(page), { "Guest tenant": "courier", Directory: "/post" });
  await inspect(page, "new inbox");
  await submitDialog(page, "Create inbox");
  await button(page, "Change the inbox of courier").click();
  expect(await allowed()).toBe("add");
  await dialog(page).getByRole("radio", { name: "Delete" }).check();
  await inspect(page, "changed inbox");
  await submitDialog(page, "Save");
  await expect(row(page, "aidc:/post")).toContainText("Add, replace, delete");
  expect(await allowed()).toBe("delete");
});
