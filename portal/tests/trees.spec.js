// Several destinations, and a relay.
import { randomBytes } from "node:crypto";
import { expect } from "@playwright/test";
import { newCopy, tick, unfold } from "./copy-form.js";
import { button, card, dialog, field, fill, open, row, signInByLink, stat, state, test } from "./support/fixtures.js";
import { inspect } from "./support/inspect.js";

test("a transfer to three destinations shows its tree, and each one's progress and report", async ({ page, bare }) => {
  await bare.startMesh([
    ["hq", "relay", 100],
    ["relay", "oslo", 100],
    ["relay", "rome", 100],
    ["rome", "tunis", 100],
  ]);
  bare.write("hq/model/weights", randomBytes(3e6));
  await signInByLink(page, bare, "acme");
  await newCopy(page, bare, "transfers", "model");
  await field(page, "From").selectOption("hq");
  for (let added = 0; added < 3; added++) await button(page, "Add destination").click();
  for (const [index, name] of ["oslo", "relay", "rome", "tunis"].entries())
    await field(page, `To ${index + 1}`).selectOption(name);
  await fill(page, { "Destination path 4": "/<b>copy" });
  await button(page, "Remove destination 2").click();
  await expect(field(page, "To 2")).toBeFocused();
  await unfold(page, "Relays");
  await tick(page, "relay");
  await button(page, "Measure").click();
  await expect(field(page, "Size")).toHaveAccessibleDescription("9 MB in 3 files to copy, over all destinations.");
  await expect(stat(page, "Guaranteed by")).toBeVisible();
  await button(page, "Start transfer").click();

  await expect(state(page)).toHaveText(["Succeeded"]);
  await expect(stat(page, "Destinations done")).toHaveText("3 of 3");
  const tree = card(page, "Tree");
  await expect(card(page, "Details")).toContainText("Relaysrelay");
  await expect(tree.locator(".destination .status")).toHaveText(Array(3).fill("Succeeded"));
  // On a busy machine a hop may count as degraded, and the data then goes round the relay's agent.
  await expect(tree.getByRole("img")).toHaveAccessibleName(/hq to \w+ over hq-relay[^:]*: [\d.]+ [kM]?B/);
  await expect(row(card(page, "Paths"), "hq → ").first()).toBeVisible();
  const tunis = row(card(page, "Destinations"), "tunis:/<b>copy");
  await expect(tunis).toContainText("3 MB of 3 MB");
  await inspect(page, "tree");
  await button(tunis, "Report of tunis").click();
  await expect(row(dialog(page), "weights")).toContainText("Copied");
  await button(dialog(page), "Close").click();

  await tunis.getByRole("link").click();
  await expect(button(page, "Every file")).toBeVisible();
  await page.getByRole("link", { name: "The whole transfer" }).click();
  await expect(tree).toBeVisible();
  await open(page, "Transfers");
  await expect(page.getByRole("link", { name: "hq:/model → oslo:/model and 2 more" }).first()).toBeVisible();
});
