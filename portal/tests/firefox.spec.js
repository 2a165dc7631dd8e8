import { readFileSync } from "node:fs";
import { expect } from "@playwright/test";
import { eventually, OPERATOR, PASSWORD } from "./support/cluster.js";
import { launchFirefox } from "./support/firefox.js";
import { test } from "./support/fixtures.js";

test("in Firefox, a tenant copies a directory and an operator previews a drain", async ({ cluster }) => {
  cluster.write("hq/gecko/notes", "read in Firefox");
  const { name } = await cluster.addUser("acme", "gecko@acme.example", "member");
  const browser = await launchFirefox();
  try {
    expect(await browser.version()).toMatch(/^firefox/i);
    const page = await browser.newPage();
    page.setDefaultTimeout(60_000);
    const faults = [];
    page.on("pageerror", (error) => faults.push(error.message));
    const press = (text) =>
      page.locator(`::-p-xpath(//*[self::a or self::button][normalize-space()="${text}"])`).click();
    const type = (label, text) => page.locator(`::-p-xpath(//input[@id=//label[.="${label}"]/@for])`).fill(text);
    const textOf = (selector) =>
      eventually(() => page.evaluate((it) => document.querySelector(it)?.innerText ?? "", selector));

    await page.goto(cluster.portal);
    await type("Tenant", "acme");
    await type("User name", name);
    await type("Password", PASSWORD);
    await page.keyboard.press("Enter");
    await press("New transfer");
    await type("Source path", "/gecko");
    await type("Destination path", "/gecko");
    await page.keyboard.press("Tab");
    await textOf("main").toContain("in 1 file to copy");
    await textOf('[aria-label="Quote"] [aria-busy="false"] .stats').toContain("EUR");
    await press("Start transfer");
    await textOf(".page-head .badge").toBe("Succeeded");
    expect(readFileSync(cluster.path("aidc/gecko/notes"), "utf8")).toBe("read in Firefox");

    await page.goto(await cluster.run(`portal -q --context ${OPERATOR}.context`));
    await eventually(() => page.$$eval(".site", (sites) => sites.length)).toBe(3);
    await press("north");
    await press("Drain");
    await textOf("dialog[open]").toContain("No task is put at risk");
    await page.keyboard.press("Escape");
    await textOf("dialog[open]").toBe("");
    expect(faults).toEqual([]);
  } finally {
    await browser.close();
  }
});
