// A copy's options, what they would delete, and removing files.
import { existsSync, readdirSync, readFileSync, readlinkSync, statSync, symlinkSync } from "node:fs";
import { expect } from "@playwright/test";
import { newCopy, tick, unfold } from "./copy-form.js";
import {
  button,
  card,
  dialog,
  field,
  fill,
  idOf,
  open,
  signInByLink,
  stat,
  state,
  submitDialog,
  test,
} from "./support/fixtures.js";
import { inspect } from "./support/inspect.js";

const doomed = (page) => dialog(page).getByRole("list", { name: "What is deleted" }).getByRole("listitem");
const visible = (cluster, directory) =>
  readdirSync(cluster.path(directory))
    .filter((name) => name[0] !== ".")
    .toSorted();

test("a checkpoint is published, after the version that goes has been named", async ({ page, cluster }) => {
  cluster.write("hq/checkpoint/index.json", "{}");
  cluster.write("hq/cache/blob", "weights");
  symlinkSync("../cache/blob", cluster.path("hq/checkpoint/model"));
  const destination = { endpoint: "aidc", path: "/runs/step-1" };
  const older = await cluster.copy("checkpoint", { destination, options: { atomic: true, keep: 1 } });
  await signInByLink(page, cluster, "acme");
  await cluster.untilState(older.id, "succeeded");
  await page.goto(`${cluster.portal}#/transfers/${older.id}`);
  const warning = page.getByText(/1 link points outside the source.*“Follow those that point outside”/);
  await expect(warning).toBeVisible();

  await newCopy(page, cluster, "transfers", "checkpoint", "runs/step-2");
  await unfold(page, "Publishing");
  await expect(warning).toBeVisible();
  await field(page, "Symbolic links").selectOption("Follow those that point outside");
  await tick(page, /^Atomic/);
  await fill(page, { "Versions to keep": "1", "Link to the newest": "latest", "Place last": "index.json" });
  await fill(page, { "Change modes to": "rw", Labels: "team=vision" });
  await button(page, "Start transfer").click();
  await expect(field(page, "Change modes to")).toBeFocused();
  await fill(page, { "Change modes to": "644", "Change the owner to": "a:b:c" });
  await button(page, "Start transfer").click();
  await expect(field(page, "Change the owner to")).toHaveAccessibleDescription(/USER or USER:GROUP, by name/);
  await fill(page, { "Change the owner to": "" });
  await expect(page.getByText("9 B in 2 files to copy, 1 to delete.")).toBeVisible();
  await expect(warning).toHaveCount(0);
  await inspect(page, "publishing options");

  await button(page, "Start transfer").click();
  await expect(doomed(page)).toHaveText(["../step-1"]);
  await inspect(page, "publishing review", false);
  await submitDialog(page, "Start and delete 1");
  await expect(state(page)).toHaveText(["Succeeded"]);
  expect(visible(cluster, "aidc/runs")).toEqual(["latest", "step-2"]);
  expect(readlinkSync(cluster.path("aidc/runs/latest"))).toBe("step-2");
  expect(readFileSync(cluster.path("aidc/runs/latest/model"), "utf8")).toBe("weights");
  expect(statSync(cluster.path("aidc/runs/latest/model")).mode & 0o777).toBe(0o644);
  await expect(card(page, "Details")).toContainText(/team=vision.*Keeps1 version.*latest.*Placed lastindex.json/);
});

test("a directory is replaced only with the deletions that were confirmed", async ({ page, cluster }) => {
  for (const name of ["hq/swap/new", "aidc/swap/old"]) cluster.write(name, "data");
  await signInByLink(page, cluster, "acme");
  await newCopy(page, cluster, "transfers", "swap");
  await unfold(page, "Publishing");
  await tick(page, /^Atomic/);
  await expect(page.getByText(/exists and differs.*“Replace”, under Publishing/)).toBeVisible();
  await tick(page, /^Replace/);
  await button(page, "Start transfer").click();
  await expect(doomed(page)).toHaveText(["old"]);
  await submitDialog(page, "Start and delete 1");
  await expect(state(page)).toHaveText(["Succeeded"]);
  expect(visible(cluster, "aidc/swap")).toEqual(["new"]);
  expect((await cluster.api("acme", "GET", `/transfers/${idOf(page)}`)).options.max_delete).toBe(1);
});

test("a changed option is measured again, and a mirror that sends no data runs", async ({ page, cluster }) => {
  for (const name of ["hq/bare/big.tmp", "aidc/bare/old"]) cluster.write(name, "data");
  cluster.write("hq/bare/empty", "");
  await signInByLink(page, cluster, "acme");
  await newCopy(page, cluster, "transfers", "bare");
  await unfold(page, "More options");
  await expect(stat(page, "Price")).toBeVisible();
  await tick(page, /^Mirror/);
  await expect(page.getByText("4 B in 2 files to copy, 1 to delete.")).toBeVisible();
  await expect(stat(page, "Price")).toBeVisible();
  await fill(page, { "Leave out": "*.tmp" });
  await expect(card(page, "Quote")).toContainText("It sends no data");
  await button(page, "Start transfer").click();
  await submitDialog(page, "Start and delete 1");
  await expect(state(page)).toHaveText(["Succeeded"]);
  expect(visible(cluster, "aidc/bare")).toEqual(["empty"]);

  cluster.write("aidc/bare/stray", "data");
  await button(page, "Run again").click();
  await expect(dialog(page)).toContainText("0 files");
  await submitDialog(page, "Start and delete 1");
  await expect(dialog(page)).toBeHidden();
  await expect(state(page)).toHaveText(["Succeeded"]);
  expect(visible(cluster, "aidc/bare")).toEqual(["empty"]);
});

test("files are removed from the browser, but no more than were counted", async ({ page, cluster }) => {
  for (const name of ["kept", "old/a", "old/b"]) cluster.write(`aidc/attic/${name}`, "data");
  await signInByLink(page, cluster, "acme");
  await open(page, "Endpoints");
  await button(page, "Browse aidc").click();
  await button(dialog(page), /^attic/).click();
  await expect(button(dialog(page), "Remove kept")).toBeVisible();
  await inspect(page, "removable files");
  await button(dialog(page), "Remove old").click();
  await expect(doomed(page)).toHaveText(["old", "old/a", "old/b"]);
  await inspect(page, "removal", false);
  cluster.write("aidc/attic/old/unseen", "data");
  await submitDialog(page, "Delete 3");
  await expect(dialog(page).getByRole("alert")).toContainText("nothing was deleted");
  expect(existsSync(cluster.path("aidc/attic/old/a"))).toBe(true);
  await button(dialog(page), "Count again").click();
  await submitDialog(page, "Delete 4");
  await expect(dialog(page)).toContainText("aidc:/attic/old is removed");
  await expect(dialog(page).getByRole("listitem")).toHaveText([/kept/]);
  expect(visible(cluster, "aidc/attic")).toEqual(["kept"]);
});

test("each of two inboxes at one endpoint is offered", async ({ page, cluster }) => {
  await cluster.addTenant("sender");
  await cluster.run("agent invite depot --site metro --tenant sender --out depot.invite");
  const inboxes = [];
  for (const path of ["/in/raw", "/in/clean"])
    inboxes.push(await cluster.api("acme", "POST", "/inboxes", { guest: "sender", endpoint: "aidc", path }));
  await signInByLink(page, cluster, "sender");
  await page.getByRole("link", { name: "New transfer" }).click();
  await fill(page, { Size: "1" });
  for (const { path } of [...inboxes, inboxes[0]]) {
    await field(page, "To").selectOption(`acme/aidc:${path} (inbox)`);
    await expect(field(page, "Destination path")).toHaveValue(path);
    await expect(stat(page, "Price")).toContainText("EUR");
  }
  for (const { id } of inboxes) await cluster.api("acme", "DELETE", `/inboxes/${id}`);
});
