// Schedules, and being told when one needs somebody.
import { once } from "node:events";
import { existsSync, mkdirSync, readdirSync } from "node:fs";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { expect } from "@playwright/test";
import { newCopy, tick, unfold } from "./copy-form.js";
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
  signInByLink,
  stat,
  state,
  submitDialog,
  test,
} from "./support/fixtures.js";
import { inspect } from "./support/inspect.js";

function schedule(cluster, directory, terms) {
  const [source, destination] = ["hq", "aidc"].map((endpoint) => ({ endpoint, path: `/${directory}` }));
  return cluster.api("acme", "POST", "/schedules", {
    source,
    destination,
    cron: "0 3 1 1 *",
    time_zone: "UTC",
    ...terms,
  });
}

test("a schedule is checked and priced before it is made", async ({ page, cluster }) => {
  cluster.write("hq/daily/data", Buffer.alloc(1e6, 1));
  await signInByLink(page, cluster, "acme");
  await newCopy(page, cluster, "schedules", "dayli", "daily");
  await button(page, "Create schedule").click();
  await expect(field(page, "Source path")).toHaveAccessibleDescription(/No such file.*tick “Skip the checks”/);
  await page.getByRole("radio", { name: "By a time of day" }).check();
  await fill(page, { "Source path": "/daily", Labels: "team=speech", "Finish by": "06:30" });
  await button(page, "Dry run").click();
  await expect(stat(page, "Each run")).toHaveText("0.02 EUR");
  await expect(stat(page, "A month")).toHaveText("0.60 EUR");
  await inspect(page, "priced schedule");
  await button(page, "Create schedule").click();
  await expect(card(page, "Details")).toContainText(/team=speech.*The next 06:30 after each start/);
  const id = idOf(page);

  await button(page, "Dry run").click();
  await expect(stat(dialog(page), "A month")).toHaveText("0.60 EUR");
  await dialog(page).getByRole("link", { name: "Open this dry run" }).click();
  await expect(state(page)).toHaveText(["Dry run"]);
  await expect(stat(page, "Would copy")).toHaveText("1 MB");
  await expect(page.getByRole("main")).not.toContainText(/Connecting|Copied/);
  expect(existsSync(cluster.path("aidc/daily"))).toBe(false);

  await newCopy(page, cluster, "schedules", "daily");
  await button(page, "Create schedule").click();
  await expect(page.getByRole("alert")).toContainText(`${id} does the same copy`);

  mkdirSync(cluster.path("hq/hollow"));
  await fill(page, { "Source path": "/hollow" });
  await button(page, "Create schedule").click();
  await expect(dialog(page)).toContainText("The source is empty");
  await submitDialog(page, "Create it anyway");
  await expect(page.getByRole("heading", { level: 1 })).toContainText("hq:/hollow");
});

test("a change sends only what was edited, keeps other options, and shows what it would delete", async ({
  page,
  cluster,
}) => {
  for (const name of ["hq/amended/a.tar", "aidc/amended/b.tar"]) cluster.write(name, "data");
  const options = { filters: [{ exclude: "*.tmp" }, { include: "*.tar" }], overwrite: "never", max_pairs: 2 };
  const { id } = await schedule(cluster, "amended", { options, within_s: 3600 });
  const stored = () => cluster.api("acme", "GET", `/schedules/${id}`);
  await signInByLink(page, cluster, "acme");
  await page.goto(`${cluster.portal}#/schedules/${id}`);
  await expect(card(page, "Details")).toContainText(/Leaves out \*.tmpTakes \*.tar.*Replaces a fileNever/);

  await button(page, "Change").click();
  await submitDialog(page, "Review", { "Cron expression": "nightly" });
  await expect(field(dialog(page), "Cron expression")).toBeFocused();
  await dialog(page).getByRole("radio", { name: "Daily" }).check();
  await dialog(page).getByRole("radio", { name: "By a time of day" }).check();
  await submitDialog(page, "Review", { At: "22:00" });
  await expect(dialog(page)).toContainText("Every day at 22:00, UTC");
  await inspect(page, "changed schedule");
  const saving = page.waitForRequest((request) => request.method() === "PATCH");
  await submitDialog(page, "Change");
  expect((await saving).postDataJSON()).toEqual({ cron: "0 22 * * *", by: "06:00" });
  await expect(stat(page, "Repeats")).toHaveText("Every day at 22:00");

  await button(page, "Change").click();
  await unfold(dialog(page), "More options");
  await tick(dialog(page), /^Mirror/);
  await submitDialog(page, "Review");
  await submitDialog(page, "Change");
  await expect(stat(dialog(page), "To delete now")).toHaveText("1");
  expect((await stored()).options.delete).toBe(false);
  await submitDialog(page, "Schedule the mirror");
  await expect(card(page, "Details")).toContainText("Mirror");
  expect(await stored()).toMatchObject({ within_s: null, options: { ...options, delete: true, max_delete: 1 } });

  await button(page, "Run now").click();
  await submitDialog(page, "Run and delete 1");
  await expect(state(page)).toHaveText(["Succeeded"]);
  expect(readdirSync(cluster.path("aidc/amended"))).toEqual(["a.tar"]);

  await signInByLink(page, cluster, OPERATOR);
  await page.goto(`${cluster.portal}#/schedules/${id}`);
  await button(page, "Change").click();
  await dialog(page).getByRole("radio", { name: "None" }).check();
  await expect(field(dialog(page), "Source path")).toHaveCount(0);
  await submitDialog(page, "Review", { Labels: "tier=gold" });
  await submitDialog(page, "Change");
  await expect(card(page, "Details")).toContainText(/tier=gold.*DeadlineNone/);
});

test("a run that fails shows in the list, and calls the webhook that asks for what needs me", async ({
  page,
  cluster,
}) => {
  const calls = [];
  const receiver = createServer(async (request, response) => {
    calls.push(await json(request));
    response.writeHead(204).end();
  });
  await once(receiver.listen(0, "127.0.0.1").unref(), "listening");
  const url = `http://127.0.0.1:${receiver.address().port}/pager`;
  for (const name of ["hq/night/good", "hq/night/bad", "aidc/night/bad/in-the-way"]) cluster.write(name, "data");
  const { id } = await schedule(cluster, "night");
  await signInByLink(page, cluster, "acme");
  await open(page, "Webhooks");
  await button(page, "New webhook").click();
  await field(dialog(page), "Send").selectOption("Tell me when something needs me");
  await submitDialog(page, "Add webhook", { URL: url });
  await button(page, "Done").click();
  await expect(row(page, url)).toContainText("When something needs me");

  await page.goto(`${cluster.portal}#/schedules/${id}`);
  await button(page, "Run now").click();
  await expect(dialog(page).getByRole("alert")).toContainText("1 of 2 files would fail");
  await submitDialog(page, "Run");
  await expect(state(page)).toHaveText(["1 failed", "Partial"]);
  await eventually(() => calls.map(({ data }) => [data.schedule_id, data.needs_attention])).toEqual([[id, true]]);
  await open(page, "Schedules");
  await expect(row(page, "hq:/night →")).toContainText(/Last run failed.*Partial.*1 of 2 files failed.*1 Jan/);
  await inspect(page, "failed schedule in the list", false);
  await page.getByRole("link", { name: "hq:/night →" }).click();
  await expect(page.getByRole("alert")).toContainText("1 of 2 files failed");
  await expect(card(page, "Runs").getByRole("row").last()).toContainText("1 failed");
  await inspect(page, "failed schedule", false);

  const { items } = await cluster.api("acme", "GET", "/webhooks");
  await cluster.api("acme", "DELETE", `/webhooks/${items.find((it) => it.url === url).id}`);
  receiver.close();
});
