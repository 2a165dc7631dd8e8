import { readFileSync } from "node:fs";
import { expect } from "@playwright/test";
import { PASSWORD } from "./support/cluster.js";
import { button, dialog, field, state, test } from "./support/fixtures.js";

test("signing in and copying a file takes only the keyboard", async ({ page, cluster }) => {
  cluster.write("hq/keys/notes.txt", "typed");
  const { name } = await cluster.addUser("acme", "typist@acme.example", "member");

  /** Tabs to a control, which must then show the focus, and types there. */
  async function at(control, text = "") {
    await expect(control).toBeVisible();
    const focused = () => control.evaluate((element) => element === document.activeElement);
    for (let presses = 0; presses < 60 && !(await focused()); presses++) await page.keyboard.press("Tab");
    await expect(control).toBeFocused();
    await expect(control).toHaveCSS("outline-style", "solid");
    await page.keyboard.type(text);
  }

  await page.goto(cluster.portal);
  await at(field(page, "Tenant"), "acme");
  await at(field(page, "User name"), name);
  await at(field(page, "Password"), `${PASSWORD}\n`);
  await at(button(page, "Skip to content"), "\n");
  await at(page.getByRole("link", { name: "New transfer" }), "\n");
  await expect(page).toHaveTitle("New transfer · Spanlease");
  await expect(page.getByRole("main")).toBeFocused();

  await at(button(page, "Browse the source"), "\n");
  await expect(dialog(page)).toBeVisible();
  await page.keyboard.press("Escape");
  await expect(button(page, "Browse the source")).toBeFocused();
  await page.keyboard.press("Enter");
  await at(button(dialog(page), /^keys/), "\n");
  await at(button(dialog(page), /^notes\.txt/), "\n");
  await expect(field(page, "Source path")).toHaveValue("/keys/notes.txt");
  await at(field(page, "Destination path"), "/typed");
  await page.keyboard.press("Tab");
  await at(button(page, "Measure"), "\n");
  await at(button(page, /^Within 5 min/), " ");
  await expect(field(page, "Finish within")).toHaveValue("5");
  await expect(page.locator('.quote[aria-busy="false"]')).toContainText("Price");
  await at(button(page, "Start transfer"), "\n");
  await expect(state(page)).toHaveText(["Succeeded"]);
  expect(readFileSync(cluster.path("aidc/typed/notes.txt"), "utf8")).toBe("typed");

  await page.setViewportSize({ width: 360, height: 740 });
  await at(button(page, "Menu"), "\n");
  await at(button(page, "Sign out"), "\n");
  await expect(button(page, "Sign in")).toBeVisible();
});
