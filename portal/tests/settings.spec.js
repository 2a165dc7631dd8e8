import { randomBytes } from "node:crypto";
import { expect } from "@playwright/test";
import { DECLARED, eventually, OPERATOR } from "./support/cluster.js";
import {
  button,
  card,
  dialog,
  downloaded,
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
    await expect(dialog(page)).toBeHidden();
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

test("a second inbox at one path, one that cannot be written and misspelt limits are refused", async ({
  page,
  cluster,
}) => {
  await cluster.addTenant("twice");
  await cluster.api("acme", "POST", "/inboxes", { guest: "twice", endpoint: "aidc", path: "/twice" });
  await signInByLink(page, cluster, "acme");
  await open(page, "Sharing");
  await button(page, "New inbox").click();
  await submitDialog(page, "Create inbox", { "Guest tenant": "twice", Directory: "/twice" });
  await expect(field(dialog(page), "Directory")).toHaveAccessibleDescription(/has an inbox at that path already/);
  await field(dialog(page), "Endpoint").selectOption("hq");
  await submitDialog(page, "Create inbox");
  await expect(field(dialog(page), "Endpoint")).toHaveAccessibleDescription(/Nothing can be written at hq/);
  await field(dialog(page), "Endpoint").selectOption("aidc");
  await submitDialog(page, "Create inbox", { "Guest tenant": "twcie" });
  await expect(field(dialog(page), "Guest tenant")).toHaveAccessibleDescription(/twcie/);
  await page.keyboard.press("Escape");

  await button(page, "Edit limits").click();
  for (const index of [0, 1]) await dialog(page).getByRole("radio", { name: "Only these" }).nth(index).check();
  await submitDialog(page, "Save", { "Allowed sites": "hq, aicd", "Allowed tenants": "twcie" });
  await expect(field(dialog(page), "Allowed sites")).toHaveAccessibleDescription("There is no site named aicd.");
  await submitDialog(page, "Save", { "Allowed sites": "hq, aidc" });
  await expect(field(dialog(page), "Allowed tenants")).toHaveAccessibleDescription("There is no tenant named twcie.");
});

test("a further agent with another root is named when it joins", async ({ page, cluster }) => {
  cluster.write("hq/shared/file", "here");
  cluster.write("elsewhere/other/file", "there");
  const [first] = (await cluster.endpoint("hq")).agents;
  await signInByLink(page, cluster, "acme");
  await open(page, "Endpoints");
  await button(page, "Invite an agent to hq").click();
  await submitDialog(page, "Make invite");
  cluster.write("stray.invite", await downloaded(page, button(page, "Download hq.invite")));
  await button(page, "Done").click();
  const agent = cluster.start("agent run --dir stray-agent --invite stray.invite --root elsewhere --bind 127.0.0.1");
  try {
    const named = row(card(page, "hq"), "Warning");
    await expect(named).toContainText(`nothing in common with that of agent ${first.id.slice(-8)}`);
    await inspect(page, "agent with another root", false);
    await signInByLink(page, cluster, OPERATOR);
    await open(page, "Health");
    await expect(stat(page, "Agents with a problem")).toHaveText("1");
  } finally {
    // At once, or it might still hear that it is revoked, and exit with a failure.
    agent.kill("SIGKILL");
    for (const { id } of (await cluster.endpoint("hq")).agents)
      if (id !== first.id) await cluster.api("acme", "DELETE", `/agents/${id}`);
  }
});

test("a statement covers all tenants, and its CSV has the tenant and charges as numbers", async ({ page, cluster }) => {
  cluster.write("hq/billed/data", randomBytes(1e6));
  const { id } = await cluster.copy("billed");
  const charged = async () => (await cluster.api("acme", "GET", `/tasks/${id}/usage`)).charges;
  await eventually(charged).toEqual([{ amount: "0.02", currency: "EUR" }]);
  // A tenant that has had two currencies joins the broker's own answer.
  let acme;
  const totals = [
    { amount: "1000.99", currency: "EUR" },
    { amount: "0.05", currency: "USD" },
  ];
  await page.route("**/v1/statements/*/tenants*", async (route) => {
    acme ??= (await (await route.fetch()).json()).items.find(({ tenant }) => tenant === "acme");
    const usage = { tasks: 2, reserved_bit_seconds: 3, delivered_bytes: 4 };
    await route.fulfill({
      json: { items: [acme, { tenant_id: id, tenant: "former", removed: true, ...usage, totals }] },
    });
  });
  await signInByLink(page, cluster, OPERATOR);
  await open(page, "Usage");
  await expect(row(page, "former")).toContainText("Removed");
  const [{ amount }] = acme.totals;
  const euros = (1000.99 + Number(amount)).toLocaleString("en", { minimumFractionDigits: 2 });
  await expect(stat(page, "Total so far")).toHaveText(`${euros} EUR + 0.05 USD`);
  const month = new Date().toISOString().slice(0, 7);
  expect((await downloaded(page, button(page, "Download CSV"))).split("\n")).toEqual([
    "tenant,month,tasks,reserved_bit_seconds,delivered_bytes,charge,currency",
    `acme,${month},${acme.tasks},${acme.reserved_bit_seconds},${acme.delivered_bytes},${amount},EUR`,
    `former,${month},2,3,4,1000.99,EUR`,
    `former,${month},0,0,0,0.05,USD`,
    "",
  ]);
  await card(page, "Tenants").getByRole("link", { name: "acme" }).click();
  const csv = await downloaded(page, button(card(page, "Statement lines"), "Download CSV"));
  expect(csv).toMatch(/^tenant,task_id,.*,delivered_bytes,charge,currency\n/);
  expect(csv).toMatch(new RegExp(`^acme,${id},transfer,hq aidc,.*,\\d+,0\\.02,EUR$`, "m"));
});
