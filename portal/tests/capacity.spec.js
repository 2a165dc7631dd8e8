// What promises count on, what limits them, and how they have held.
import { randomBytes, randomUUID } from "node:crypto";
import { expect } from "@playwright/test";
import { DECLARED, eventually, OPERATOR } from "./support/cluster.js";
import {
  button,
  card,
  dialog,
  field,
  fill,
  open,
  row,
  signIn,
  signInByLink,
  stat,
  state,
  submitDialog,
  test,
} from "./support/fixtures.js";
import { inspect } from "./support/inspect.js";

const limits = (scope, name) => scope.getByRole("list", { name });
const figure = (page, name) =>
  card(page, "Capacity")
    .getByRole("row")
    .filter({ has: page.getByText(name, { exact: true }) });
const sent = (page, route, wanted = () => true) =>
  page
    .waitForRequest((it) => it.method() === "POST" && it.url().endsWith(route) && wanted(it.postDataJSON()))
    .then((it) => it.postDataJSON());

/** Alters the broker's answers, for what would take a test too long to bring about. */
const alter = (page, pattern, edit) =>
  page.route(pattern, async (route) => {
    const response = await route.fetch();
    const json = await response.json();
    edit(json);
    await route.fulfill({ response, json });
  });

test("deadlines are counted once, and nothing is claimed before there is one", async ({ page, bare }) => {
  await bare.startWan();
  await signInByLink(page, bare, "acme");
  await expect(stat(page, "Deadlines kept")).toHaveText("–");
  await open(page, "Endpoints");
  await expect(card(page, "hq")).toContainText("None kept, missed or failed");
  await expect(stat(page, "Promised")).toHaveCount(0);

  bare.write("hq/kept/data", randomBytes(3e6));
  await bare.untilState((await bare.copy("kept", { within_s: 600 })).id, "succeeded");
  await expect(stat(card(page, "hq"), "Deadlines kept")).toHaveText("100%");
  await expect(stat(card(page, "aidc"), "Promised")).toHaveText(/^40(\.\d)? kbit\/s$/);
  await expect(stat(card(page, "aidc"), "Delivered")).toHaveText(/bit\/s$/);
  await inspect(page, "endpoints with deadlines");
  await page.getByRole("link", { name: "Capacity of hq" }).click();
  await expect(figure(page, "Reading")).toContainText(/10 Gbit\/s\s*Declared by an operator/);
  await expect(card(page, "Details")).toContainText(/Most tasks at once\s*\d/);
  await expect(page.getByRole("main").getByRole("button")).toHaveCount(0);

  for (const account of ["acme", OPERATOR]) {
    await signInByLink(page, bare, account);
    await expect(page.getByText(account === OPERATOR ? "1 kept, 0 missed and 0 failed" : "In 30 days")).toBeVisible();
    await expect(stat(page, "Deadlines kept")).toHaveText("100%");
    await inspect(page, `deadlines of ${account}`);
  }

  // A transfer to an inbox would count at only one of the tenant's endpoints.
  await bare.addTenant("courier");
  await bare.api("acme", "POST", "/inboxes", { guest: "courier", endpoint: "aidc", path: "/post" });
  await Promise.all([page.waitForResponse("**/v1/inboxes?*"), signInByLink(page, bare, "acme")]);
  await expect(stat(page, "This month")).toBeVisible();
  await expect(stat(page, "Deadlines kept")).toHaveCount(0);
});

test("a missed deadline is never rounded away, and failures alone give no share", async ({ page, cluster }) => {
  const nothing = { kept: 0, missed: 0, failed: 0, delivered_bytes: 0, promised_ms: 0, taken_ms: 0 };
  const deadlines = {
    hq: { kept: 9999, missed: 1, failed: 3, delivered_bytes: 1e9, promised_ms: 80_000, taken_ms: 20_000 },
    aidc: { ...nothing, failed: 2 },
  };
  await signInByLink(page, cluster, "acme");
  await alter(page, "**/v1/endpoints?*", ({ items }) => items.forEach((it) => (it.deadlines = deadlines[it.name])));
  await open(page, "Endpoints");
  await expect(stat(card(page, "hq"), "Deadlines kept")).toHaveText("99.9%");
  await expect(card(page, "hq")).toContainText("9,999 kept, 1 missed and 3 failed");
  await expect(stat(card(page, "hq"), "Promised")).toHaveText("100 Mbit/s");
  await expect(stat(card(page, "hq"), "Delivered")).toHaveText("400 Mbit/s");
  await expect(stat(card(page, "aidc"), "Deadlines kept")).toHaveText("–");
  await expect(card(page, "aidc")).toContainText("0 kept, 0 missed and 2 failed");
  await page.unrouteAll({ behavior: "ignoreErrors" });
});

test("an operator overrides an endpoint's measurements, and resets them", async ({ page, cluster }) => {
  const measuredAt = async () =>
    (await cluster.endpoint("hq")).capacity.find((it) => it.figure === "packets").measured_at;
  await signInByLink(page, cluster, OPERATOR);
  await page.goto(`${cluster.portal}#/tenants/acme`);
  await expect(page.getByRole("link", { name: "hq" })).toBeVisible();
  await inspect(page, "endpoints of a tenant");
  await page.getByRole("link", { name: "hq" }).click();
  try {
    await button(page, "Override").click();
    await expect(dialog(page)).toContainText("what is measured counts");
    await submitDialog(page, "Review", { "Highest rate": "", "Files per second": "500" });
    await inspect(page, "override");
    await submitDialog(page, "Change endpoint");
    await expect(figure(page, "Reading files")).toContainText(/500 files\/s\s*Declared/);
    await expect(figure(page, "Packets")).toContainText(/self-test|transfer/);
    await inspect(page, "measured endpoint");

    const before = await measuredAt();
    await button(page, "Reset measurements").click();
    await button(dialog(page), "Go back").click();
    await button(page, "Reset measurements").click();
    await page.route("**/capacity", (route) => route.abort("connectionrefused"), { times: 1 });
    await submitDialog(page, "Reset measurements");
    await expect(dialog(page).getByRole("alert")).toContainText("cannot be reached");
    await inspect(page, "failed reset");
    expect(await measuredAt()).toBe(before);
    await submitDialog(page, "Reset measurements");
    await expect(page.getByText("The measurements are reset.")).toBeVisible();
    await eventually(async () => ((await measuredAt()) ?? before) !== before).toBe(true);
    await expect(figure(page, "Reading files")).toContainText("Declared");
  } finally {
    await cluster.run(`endpoint set acme/hq ${DECLARED}`);
  }

  const url = page.url();
  await button(page, "Sign out").click();
  await signIn(page, cluster, await cluster.addUser(OPERATOR, "shift@carrier.example", "member"));
  await page.goto(url);
  await expect(figure(page, "Packets")).toBeVisible();
  await expect(page.getByRole("main").getByRole("button")).toHaveCount(0);
  await page.goto(`${cluster.portal}#/endpoints/${randomUUID()}`);
  await expect(page.getByRole("alert")).toContainText("Not found");
});

test("an endpoint with no agent shows its figures as assumed", async ({ page, bare }) => {
  await bare.api(OPERATOR, "PUT", "/topology", { sites: [{ name: "hq" }], links: [] });
  await bare.addTenant("acme");
  await bare.run("agent invite hq --site hq --tenant acme --out hq.invite");
  await signInByLink(page, bare, "acme");
  await page.goto(`${bare.portal}#/endpoints/${(await bare.endpoint("hq")).id}`);
  await expect(figure(page, "Writing")).toContainText(/100 Mbit\/s\s*Assumed\s*Not measured/);
  await expect(figure(page, "Writing files")).toContainText("100 files/s");
  await expect(card(page, "Details")).toContainText("Not known until an agent connects");
});

test("a number of files goes with a size, and changes what limits a quote", async ({ page, cluster }) => {
  await signInByLink(page, cluster, "acme");
  await page.getByRole("link", { name: "New transfer" }).click();
  await fill(page, { "Source path": "/many", "Destination path": "/many", Files: "10" });
  await button(page, "Start transfer").click();
  await expect(field(page, "Files")).toHaveAccessibleDescription(/Enter a size too/);
  for (const wrong of ["0", "2.5", "many"]) {
    await fill(page, { Size: ["1", "GB"], Files: wrong });
    await button(page, "Start transfer").click();
    await expect(field(page, "Files")).toHaveAccessibleDescription(/Enter a (whole )?number/);
  }
  await fill(page, { Files: "2000000000000" });
  await expect(card(page, "Quote").getByRole("alert")).toContainText("between 1 and");

  await fill(page, { Files: "10" });
  await page.getByText("What limits how soon").click();
  const quoted = limits(card(page, "Quote"), "What limits how soon it can finish");
  await expect(quoted).toContainText(/Link north\s*From: 60 Mbit\/s in the topology\s*To raise it: a faster link/);
  await inspect(page, "limits of a quote");
  await fill(page, { Files: "100000000" });
  const refused = limits(card(page, "Quote"), "What stands in the way");
  await expect(refused).toContainText(/2000 files\/s\)\s*From: declared by an operator/);
  await expect(refused.locator("code").first()).toContainText("spanlease endpoint set");
  await inspect(page, "limits of a refusal");

  await fill(page, { Files: "12" });
  await expect(stat(page, "Price")).toBeVisible();
  const [request] = await Promise.all([
    sent(page, "/transfers", (it) => !it.dry_run),
    button(page, "Start transfer").click(),
  ]);
  expect(request).toMatchObject({ size_bytes: 1e9, file_count: 12 });
});

test("a measured size is sent with its count, from the form and from the review", async ({ page, cluster }) => {
  await signInByLink(page, cluster, "acme");
  for (const directory of ["counted", "reviewed"]) {
    for (const name of ["a", "b", "c"]) cluster.write(`hq/${directory}/${name}`, randomBytes(1e5));
    await page.goto(`${cluster.portal}#/transfers/new`);
    const [quoted, started] = [sent(page, "/quotes"), sent(page, "/transfers", (it) => !it.dry_run)];
    await fill(page, { "Source path": `/${directory}`, "Destination path": `/${directory}` });
    if (directory === "counted") {
      await fill(page, { Files: "7" });
      await button(page, "Measure").click();
      await expect(stat(page, "Price")).toBeVisible();
      await button(page, "Start transfer").click();
    } else {
      await field(page, "Destination path").press("Enter");
      await dialog(page).getByText("What limits how soon").click();
      await expect(limits(dialog(page), "What limits how soon it can finish")).toBeVisible();
      await inspect(page, "limits in a review");
      await submitDialog(page, "Start");
    }
    for (const request of [await quoted, await started])
      expect(request).toMatchObject({ size_bytes: 3e5, file_count: 3 });
    await expect(state(page)).toHaveText(["Succeeded"]);
  }
});

test("a running transfer says what limits its rate", async ({ page, cluster }) => {
  cluster.write("hq/capped/data", randomBytes(30e6));
  const { id } = await cluster.copy("capped", { within_s: 3600, max_rate_bps: 2e6 });
  await signInByLink(page, cluster, "acme");
  await page.goto(`${cluster.portal}#/transfers/${id}`);
  await expect(page.getByText("Limited by the transfer's own limit of 2 Mbit/s")).toBeVisible();
  await expect(limits(page, "What limits its rate now")).toContainText("To raise it: a higher");
  await inspect(page, "limited transfer");
  await cluster.api("acme", "POST", `/transfers/${id}/cancel`);
  await expect(state(page)).toHaveText(["Cancelled"]);
  await expect(limits(page, "What limits its rate now")).toHaveCount(0);
  await page.getByText("when it was quoted").click();
  await expect(limits(page, "when it was quoted")).toBeVisible();
});

test("the words of a limit stay text", async ({ page, cluster }) => {
  const limit = { what: "<img src=x>", source: "a\u202eb", remedy: "`<i>run</i>` or a lone `" };
  await signInByLink(page, cluster, "acme");
  await alter(page, "**/v1/quotes", ({ quote }) => quote && (quote.limits = [limit]));
  await page.getByRole("link", { name: "New transfer" }).click();
  await fill(page, { Size: "1" });
  await page.getByText("What limits how soon").click();
  await expect(limits(page, "What limits")).toHaveText(
    /<img src=x>\s*From: a\\u\{202e\}b\s*To raise it: <i>run<\/i> or a lone `/,
  );
  await expect(page.locator("main").locator("img, i")).toHaveCount(0);
  await page.unrouteAll({ behavior: "ignoreErrors" });
});

test("a schedule shows what its next run is expected to copy, and when that does not fit", async ({
  page,
  cluster,
}) => {
  for (let index = 0; index < 5; index++) cluster.write(`hq/nightly/${index}`, randomBytes(1e6));
  const [source, destination] = ["hq", "aidc"].map((endpoint) => ({ endpoint, path: "/nightly" }));
  // Two runs half an hour apart, of which the first is at the next full minute.
  const minute = new Date(Date.now() + 62_000).getUTCMinutes();
  const cron = `${minute},${(minute + 30) % 60} * * * *`;
  const { id } = await cluster.api("acme", "POST", "/schedules", {
    source,
    destination,
    cron,
    time_zone: "UTC",
    within_s: 120,
  });
  await signInByLink(page, cluster, "acme");
  await page.goto(`${cluster.portal}#/schedules/${id}`);
  const expected = card(page, "Expected of the next run");
  await expect(stat(page, "Last run")).toBeVisible();
  await expect(stat(expected, "Room")).toHaveText("Booked", { timeout: 120_000 });
  await expect(stat(expected, "Size")).toHaveText("Up to 6 MB");
  await expect(stat(expected, "Files")).toHaveText("Up to 6");
  await expect(expected).toContainText("Going by its last run");
  try {
    await cluster.run("endpoint set acme/hq --max-rate 100kbit/s");
    await expect(state(page).last()).toHaveText("At risk");
    await expect(stat(expected, "Room")).toHaveText("Not booked");
    await expect(page.getByRole("status").filter({ hasText: "does not fit, because of endpoint hq" })).toBeVisible();
    await inspect(page, "schedule at risk");
    await open(page, "Schedules");
    await expect(row(page, "hq:/nightly")).toContainText(/At risk.*does not fit/s);
    await inspect(page, "schedules at risk");
  } finally {
    await cluster.run(`endpoint set acme/hq ${DECLARED}`);
  }
  await expect(row(page, "hq:/nightly")).not.toContainText("At risk");
});

test("a shared link shows its forecast once it has a week of readings", async ({ page, bare }) => {
  const links = [{ name: "transit", between: ["a", "b"], capacity_bps: 10e9, delay_us: 1000, shared: true }];
  await bare.api(OPERATOR, "PUT", "/topology", { sites: [{ name: "a" }, { name: "b" }], links });
  await signInByLink(page, bare, OPERATOR);
  await card(page, "Links").getByRole("link", { name: "transit" }).click();
  await expect(stat(page, "Forecast for others")).toHaveText("None");
  await expect(card(page, "Details")).toContainText(/nothing is guaranteed.*spanlease link traffic/);

  const hoursAgo = (hours) => new Date(Date.now() - hours * 3_600_000).toISOString();
  const readings = Array.from({ length: 200 }, (_, hours) => `transit,${hoursAgo(hours)},3Gbit/s`);
  bare.write("readings.csv", ["link,time,rate", ...readings].join("\n"));
  await bare.run("link traffic readings.csv");
  await expect(stat(page, "Forecast for others")).toHaveText(/^3(\.\d+)? Gbit\/s$/);
  const forecast = await stat(page, "Forecast for others").textContent();
  await expect(stat(page, "Booked now")).toHaveText(forecast);
  await expect(card(page, "Details")).not.toContainText("nothing is guaranteed");
  const chart = page.getByRole("img", { name: "Bookings from a → b" });
  await chart.hover();
  await expect(page.locator("figure", { has: chart })).toContainText(`Booked ${forecast}`);
  await inspect(page, "shared link");
  await open(page, "Network");
  await expect(row(page, "transit")).toContainText(`${forecast} forecast for others`);
  await inspect(page, "shared links");
});
