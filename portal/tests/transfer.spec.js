import { randomBytes } from "node:crypto";
import { readFileSync, mkdirSync } from "node:fs";
import { expect } from "@playwright/test";
import { eventually, OPERATOR } from "./support/cluster.js";
import {
  button,
  card,
  dialog,
  field,
  fill,
  idOf,
  open,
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

test("a transfer goes from sign-in, through a cut path, to the statement", async ({ page, cluster }) => {
  const shards = Array.from({ length: 8 }, () => randomBytes(5e6));
  shards.forEach((bytes, index) => cluster.write(`hq/samples/shard-${index}.tar`, bytes));
  await signIn(page, cluster, await cluster.addUser("acme", "mover@acme.example", "member"));

  await page.getByRole("link", { name: "New transfer" }).click();
  await fill(page, { "Destination path": "/train" });
  await button(page, "Browse the source").click();
  await button(dialog(page), /^samples/).click();
  await expect(dialog(page).getByRole("listitem")).toHaveCount(8);
  await inspect(page, "file browser");
  await button(page, "Choose this directory").click();
  await expect(page.getByText("40 MB in 8 files to copy.")).toBeVisible();

  // 40 MB cost 0.80, and each Mbit/s that the deadline needs costs 0.50 more.
  const rung = (name) => card(page, "Quote").getByRole("button", { name });
  await expect(rung("No deadline")).toContainText("0.80 EUR");
  await expect(rung("Within 1 min")).toContainText("5.33 Mbit/s");
  await rung("Within 5 min").click();
  await expect(stat(page, "Price")).toHaveText("1.33 EUR");
  await inspect(page, "quote");
  // The copy takes only seconds, so the cut does not wait for the browser.
  async function cutInMidFlight() {
    const byNorth = async () =>
      (await cluster.api("acme", "GET", "/transfers?unfinished=true")).items
        .flatMap(({ paths }) => paths)
        .find(({ links }) => links[0] === "north");
    await eventually(async () => (await byNorth())?.delivered_bytes ?? 0).toBeGreaterThan(1e6);
    await cluster.run("lab set north --dir . --cut");
  }
  await Promise.all([cutInMidFlight(), button(page, "Start transfer").click()]);

  const chart = (path) => page.getByRole("img", { name: `Reserved and achieved rate on ${path}` });
  await page.waitForURL(/transfers\/[\da-f-]{36}$/);
  const id = idOf(page);
  await expect(chart("north")).toHaveAccessibleName(/Failover at/);
  await expect(state(page)).toHaveText(["Succeeded"]);
  await expect(page.getByText(/Finished .* before the deadline/)).toBeVisible();
  await expect(stat(card(page, "Files"), "Copied")).toHaveText("8");
  await chart("south-1 › south-2").hover();
  await expect(page.locator("figure", { has: chart("south-1 › south-2") })).toContainText(
    /Reserved [\d.]+ Mbit\/s\s*Achieved [\d.]+ Mbit\/s/,
  );
  await inspect(page, "finished transfer");
  shards.forEach((bytes, index) =>
    expect(readFileSync(cluster.path(`aidc/train/shard-${index}.tar`)).equals(bytes)).toBe(true),
  );

  const line = await statementLine(page, id);
  await expect(line).toContainText("40 MB");
  await expect(line).toContainText("1.33 EUR");
  await expect(page.getByRole("progressbar", { name: "Fixed line" })).toBeVisible();
  const [file] = await Promise.all([page.waitForEvent("download"), button(page, "Download CSV").click()]);
  expect(readFileSync(await file.path(), "utf8")).toMatch(
    new RegExp(`^acme,${id},transfer,hq aidc,.*,40000000,1.33,EUR$`, "m"),
  );
});

test("a transfer is paused, changed, cancelled and run again", async ({ page, cluster }) => {
  cluster.write("hq/slow/weights", randomBytes(30e6));
  const { id } = await cluster.copy("slow", { within_s: 3600, max_rate_bps: 1e6 });
  const stored = () => cluster.api("acme", "GET", `/transfers/${id}`);
  await signInByLink(page, cluster, "acme");
  await card(page, "Running transfers").getByRole("link", { name: "hq:/slow → aidc:/slow" }).click();

  await expect(page.getByText(/Expected .* before the deadline/)).toBeVisible();
  await button(page, "Pause").click();
  await expect(state(page)).toHaveText(["Paused"]);
  await button(page, "Resume").click();
  await expect(state(page)).toHaveText(["Running"]);

  await button(page, "Change deadline").click();
  await dialog(page).getByRole("radio", { name: "Within" }).check();
  await submitDialog(page, "Review", { "Finish within": ["1", "minutes"] });
  await expect(button(dialog(page), "No limit on its rate")).toBeVisible();
  await inspect(page, "refused change");
  const tomorrow = new Date(Date.now() + 2 * 86_400_000).toISOString().slice(0, 10);
  await dialog(page).getByRole("radio", { name: "By a time" }).check();
  await submitDialog(page, "Review", { "Finish by": `${tomorrow}T06:00` });
  await submitDialog(page, "Change");
  await expect(stat(page, "Deadline")).toContainText("06:00");
  expect(await stored()).toMatchObject({ deadline: `${tomorrow}T00:30:00Z`, max_rate_bps: 1e6 });

  await button(page, "Cancel").click();
  await submitDialog(page, "Cancel transfer");
  await expect(state(page)).toHaveText(["Cancelled"]);
  await button(page, "Run again").click();
  await submitDialog(page, "Start");
  await expect(state(page)).toHaveText(["Running"]);
  expect(idOf(page)).not.toBe(id);
});

test("a refusal's alternatives are buttons, in the quote and on a refused transfer", async ({ page, cluster }) => {
  cluster.write("hq/urgent/batch", randomBytes(5e6));
  await signInByLink(page, cluster, "acme");
  await page.getByRole("link", { name: "New transfer" }).click();
  await fill(page, {
    "Source path": "/urgent",
    "Destination path": "/urgent",
    Size: ["1", "TB"],
    "Finish within": ["1", "hours"],
  });
  await expect(card(page, "Quote")).toContainText("This does not fit");
  await inspect(page, "refused quote");
  await button(page, /^Finish within 2\d h/).click();
  await expect(stat(page, "Guaranteed by")).toContainText(":");
  await fill(page, { "Finish within": ["1", "hours"] });
  await button(page, "No deadline, on spare capacity").click();
  await expect(page.getByRole("radio", { name: "None" })).toBeChecked();
  await expect(stat(page, "Guaranteed by")).toHaveText("No promise");

  await page.getByRole("radio", { name: "Within" }).check();
  await page.getByText("More options").click();
  await fill(page, { Size: "", "Finish within": ["3", "minutes"], "Rate limit": ["0.2", "Mbit/s"] });
  await button(page, "Start transfer").click();
  await expect(button(dialog(page), "No limit on its rate")).toBeVisible();
  await expect(button(dialog(page), "Start")).toHaveCount(0);

  const refused = await cluster.copy("urgent", { within_s: 180, max_rate_bps: 0.2e6 });
  await page.goto(`${cluster.portal}#/transfers/${refused.id}`);
  await expect(state(page)).toHaveText(["Refused"]);
  await inspect(page, "refused transfer");
  await button(page, "No limit on its rate").click();
  await submitDialog(page, "Start");
  await expect(state(page)).toHaveText(["Succeeded"]);
  expect(readFileSync(cluster.path("aidc/urgent/batch"))).toHaveLength(5e6);
});

test("bad input is explained beside its field", async ({ page, cluster }) => {
  await signInByLink(page, cluster, "acme");
  await page.getByRole("link", { name: "New transfer" }).click();
  await button(page, "Start transfer").click();
  await expect(field(page, "Source path")).toBeFocused();
  await expect(field(page, "Source path")).toHaveAccessibleDescription("This is required.");
  await fill(page, { "Source path": "/a", "Destination path": "/b", "Finish within": "soon" });
  await button(page, "Start transfer").click();
  await expect(field(page, "Finish within")).toBeFocused();
  await expect(field(page, "Finish within")).toHaveAccessibleDescription(/Enter a number/);
  await fill(page, { "Destination path": "/../b", "Finish within": "1" });
  await button(page, "Start transfer").click();
  await expect(field(page, "Destination path")).toHaveAccessibleDescription(/\.\./);
});

test("file names stay text, and operators do not see them", async ({ page, cluster }) => {
  const directory = "<img src=x onerror=alert(1)>";
  const names = {
    "<b>bold": "<b>bold",
    "=1+1": "=1+1",
    "a\nb": "a\\u{a}b",
    "\x1b[31m": "\\u{1b}[31m",
    "x\u202egnp.exe": "x\\u{202e}gnp.exe",
  };
  for (const name of [...Object.keys(names), "<i>blocked"]) cluster.write(`hq/${directory}/${name}`, "data");
  // A file cannot replace a directory, so this one fails.
  mkdirSync(cluster.path(`aidc/${directory}/<i>blocked/occupied`), { recursive: true });
  const { id } = await cluster.copy(directory);
  const markup = page.locator("main, dialog").locator("img, i, bdi *");

  await signInByLink(page, cluster, "acme");
  await page.goto(`${cluster.portal}#/transfers/${id}`);
  await expect(state(page)).toHaveText(["1 failed", "Partial"]);
  await expect(page.getByRole("heading", { level: 1 })).toHaveText(`hq:/${directory} → aidc:/${directory}`);
  await expect(row(card(page, "Files"), "<i>blocked")).toContainText("Failed");
  await inspect(page, "partial transfer");
  await button(page, "Every file").click();
  for (const shown of Object.values(names)) await expect(row(dialog(page), shown)).toContainText("Copied");
  await expect(markup).toHaveCount(0);
  await page.keyboard.press("Escape");

  await open(page, "Endpoints");
  await button(page, "Browse hq").click();
  await dialog(page).getByRole("button", { name: directory }).click();
  for (const shown of Object.values(names)) await expect(dialog(page).getByText(shown, { exact: true })).toBeVisible();
  await expect(markup).toHaveCount(0);

  await signInByLink(page, cluster, OPERATOR);
  await page.goto(`${cluster.portal}#/transfers/${id}`);
  await expect(stat(card(page, "Files"), "Failed")).toHaveText("1");
  await expect(card(page, "History").getByRole("listitem").first()).toBeVisible();
  await expect(page.getByRole("main")).not.toContainText(/onerror|blocked/);
});

test("a schedule is made, paused and ended", async ({ page, cluster }) => {
  cluster.write("hq/weekly/log", "data");
  await signInByLink(page, cluster, "acme");
  await open(page, "Schedules");
  await page.getByRole("link", { name: "New schedule" }).click();
  await page.getByRole("radio", { name: "Weekly" }).check();
  await field(page, "On").selectOption("Friday");
  await fill(page, { "Source path": "/weekly", "Destination path": "/archive", At: "22:15" });
  await button(page, "Create schedule").click();
  await expect(stat(page, "Repeats")).toHaveText("Every Friday at 22:15");
  await expect(stat(page, "Next run")).toContainText("22:15");
  await button(page, "Pause").click();
  await expect(state(page)).toHaveText(["Paused"]);
  await button(page, "Cancel").click();
  await submitDialog(page, "Cancel schedule");
  await expect(state(page)).toHaveText(["Cancelled"]);
});

test("owners, ACLs and extended attributes are asked for one by one", async ({ page, cluster }) => {
  cluster.write("hq/owned/file", "data");
  await signInByLink(page, cluster, "acme");
  async function tick(kind, names) {
    await page.goto(`${cluster.portal}#/${kind}/new`);
    await page.getByText("More options").click();
    for (const name of names) await page.getByRole("checkbox", { name }).check();
    await fill(page, { "Source path": "/owned", "Destination path": "/owned" });
  }
  await tick("schedules", ["Owner and group", "Extended attributes"]);
  await inspect(page, "copy options");
  await button(page, "Create schedule").click();
  await expect(card(page, "Details")).toContainText("Owner and group, Extended attributes");
  const { options } = await cluster.api("acme", "GET", `/schedules/${idOf(page)}`);
  expect(options).toMatchObject({ owner: true, acls: false, xattrs: true });

  // This agent's operator has allowed none of them.
  await tick("transfers", ["ACLs"]);
  await button(page, "Start transfer").click();
  await expect(dialog(page).getByRole("alert")).toContainText("--allow-metadata acls");
});
