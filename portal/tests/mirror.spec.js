import { readdirSync } from "node:fs";
import { expect } from "@playwright/test";
import {
  button,
  card,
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

/** The source has one file, and the destination two others. */
async function fillInMirror(page, cluster, kind, directory) {
  for (const name of ["hq/#/kept", "aidc/#/old-1", "aidc/#/old-2"]) cluster.write(name.replace("#", directory), "data");
  await signInByLink(page, cluster, "acme");
  await page.goto(`${cluster.portal}#/${kind}/new`);
  await page.getByText("More options").click();
  await page.getByRole("checkbox", { name: /^Mirror/ }).check();
  await fill(page, { "Source path": `/${directory}`, "Destination path": `/${directory}` });
  await field(page, "Destination path").press("Enter");
}

test("a mirror deletes no more than the count that was confirmed, also when it is run again", async ({
  page,
  cluster,
}) => {
  const there = () => readdirSync(cluster.path("aidc/mirror")).toSorted();
  await fillInMirror(page, cluster, "transfers", "mirror");
  await expect(stat(dialog(page), "To delete")).toHaveText("2");
  await inspect(page, "mirror review");
  // A second Enter goes back.
  await page.keyboard.press("Enter");
  await expect(dialog(page)).toBeHidden();
  expect(there()).toEqual(["old-1", "old-2"]);

  // A stated size must not take the place of the count.
  await fill(page, { Size: ["1", "MB"] });
  await button(page, "Start transfer").click();
  await expect(stat(dialog(page), "To delete")).toHaveText("2");
  cluster.write("aidc/mirror/unseen", "data");
  await submitDialog(page, "Start and delete 2");
  await expect(state(page)).toHaveText(["1 failed", "Partial"]);
  expect(there()).toEqual(["kept", "old-1", "old-2", "unseen"]);

  await button(page, "Run again").click();
  await expect(stat(dialog(page), "To delete")).toHaveText("3");
  expect(there()).toHaveLength(4);
  await submitDialog(page, "Start and delete 3");
  await expect(state(page)).toHaveText(["Succeeded"]);
  expect(there()).toEqual(["kept"]);

  await button(page, "Run again").click();
  await expect(stat(dialog(page), "To delete")).toHaveText("0");
  cluster.write("aidc/mirror/later", "data");
  await submitDialog(page, "Start");
  await expect(state(page)).toHaveText(["1 failed", "Partial"]);
  expect(there()).toEqual(["kept", "later"]);
});

test("a scheduled mirror shows what it would delete, and binds its runs to a count", async ({ page, cluster }) => {
  await fillInMirror(page, cluster, "schedules", "nightly");
  await expect(stat(dialog(page), "To delete now")).toHaveText("2");
  await expect(field(dialog(page), "Most deletions in a run")).toHaveValue("2");
  await inspect(page, "schedule review");
  expect((await cluster.api("acme", "GET", "/schedules?unfinished=true")).items).toEqual([]);
  await button(dialog(page), "Go back").click();

  await fill(page, { "Source path": "/not-yet" });
  await page.getByRole("checkbox", { name: "Skip the checks" }).check();
  await button(page, "Create schedule").click();
  await expect(dialog(page)).toContainText("What it would delete now is not known");
  await expect(field(dialog(page), "Most deletions in a run")).toHaveValue("0");
  await submitDialog(page, "Schedule the mirror", { "Most deletions in a run": "25" });
  await expect(card(page, "Details")).toContainText("Most deletions in a run25");
  expect((await cluster.api("acme", "GET", `/schedules/${idOf(page)}`)).options).toMatchObject({
    delete: true,
    max_delete: 25,
  });
});
