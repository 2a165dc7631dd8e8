// Checks what is on screen in light, in dark and at phone width.
import { expect } from "@playwright/test";
import axe from "axe-core";

const DESKTOP = { width: 1360, height: 900 };
const LOOKS = [
  ["phone", { width: 360, height: 740 }, "light"],
  ["dark", DESKTOP, "dark"],
  ["light", DESKTOP, "light"],
];

/** Runs in the page. Only colours differ in the dark, so only they are checked again there. */
async function findings(look) {
  await new Promise((resolve) => requestAnimationFrame(() => requestAnimationFrame(resolve)));
  const only = look === "dark" ? { runOnly: ["color-contrast", "link-in-text-block"] } : {};
  const { violations } = await window.axe.run({ resultTypes: ["violations"], preload: false, ...only });
  const serious = violations.filter(({ impact }) => impact === "serious" || impact === "critical");
  const wide = [...document.querySelectorAll("html, .card, dialog[open]")].filter(
    (it) => it.scrollWidth > it.clientWidth,
  );
  return [
    ...serious.flatMap(({ id, nodes }) => nodes.map((node) => `${id}: ${node.html} ${node.failureSummary}`)),
    ...wide.map((element) => `too wide: ${element.cloneNode().outerHTML}`),
    ...(document.body.innerText.match(/\b(undefined|NaN|null|Infinity|Invalid Date)\b|\[object /g) ?? []),
  ];
}

/** With SCREENSHOTS=DIR, it also saves a picture of each look. */
export async function inspect(page, name) {
  if (!(await page.evaluate(() => "axe" in window))) await page.evaluate(axe.source);
  for (const [look, viewport, colorScheme] of LOOKS) {
    await page.setViewportSize(viewport);
    await page.emulateMedia({ colorScheme });
    expect.soft(await page.evaluate(findings, look), `${name}, ${look}`).toEqual([]);
    const { SCREENSHOTS } = process.env;
    if (SCREENSHOTS)
      await page.screenshot({ path: `${SCREENSHOTS}/${name.replace(/\W+/g, "-")}-${look}.png`, fullPage: true });
  }
}
