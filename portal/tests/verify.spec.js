// Comparing both sides again.
import { readFileSync } from "node:fs";
import { expect } from "@playwright/test";
import { button, card, row, signInByLink, stat, state, test } from "./support/fixtures.js";
import { inspect } from "./support/inspect.js";

test("a verification keeps the copy's filters, finds later damage, and writes nothing", async ({ page, cluster }) => {
  for (const name of ["a.bin", "b.bin", "left-out.tmp"]) cluster.write(`hq/proof/${name}`, "original");
  const { id } = await cluster.api("acme", "POST", "/transfers", {
    source: { endpoint: "hq", path: "/proof" },
    destination: { endpoint: "aidc", path: "/proof" },
    options: { filters: [{ exclude: "*.tmp" }], delete: true },
  });
  await signInByLink(page, cluster, "acme");
  await page.goto(`${cluster.portal}#/transfers/${id}`);
  await expect(state(page)).toHaveText(["Succeeded"]);
  cluster.write("aidc/proof/added-later", "kept");
  await button(page, "Verify").click();
  await expect(stat(card(page, "Files"), "Identical")).toHaveText("2");
  await expect(state(page)).toHaveText(["Succeeded"]);
  await expect(button(page, "Verify")).toBeHidden();

  cluster.write("aidc/proof/b.bin", "damaged!");
  await button(page, "Run again").click();
  await expect(row(card(page, "Files"), "b.bin")).toContainText("Its contents differ");
  await expect(stat(card(page, "Files"), "Failed")).toHaveText("1");
  await inspect(page, "verification");
  const held = ["b.bin", "added-later"].map((name) => readFileSync(cluster.path(`aidc/proof/${name}`), "utf8"));
  expect(held).toEqual(["damaged!", "kept"]);
});
