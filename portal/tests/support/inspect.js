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

/** With SCREENSHOTS=DIR, it also saves a picture of each look. Without `everyLook` it checks only the last. */
export async function inspect(page, name, everyLook = true) {
  if (!(await page.evaluate(() => "axe" in window))) await page.evaluate(axe.source);
  for (const [look, viewport, colorScheme] of everyLook ? LOOKS : LOOKS.slice(-1)) {
    await page.setViewportSize(viewport);
    await page.emulateMedia({ colorScheme });
    expect.soft(await page.evaluate(findings, look), `${name}, ${look}`).toEqual([]);
    const { SCREENSHOTS } = process.env;
    if (SCREENSHOTS)
      await page.screenshot({ path: `${SCREENSHOTS}/${name.replace(/\W+/g, "-")}-${look}.png`, fullPage: true });
  }
}

/** Runs in the page. It notes each control, and strikes it off when it has the focus and shows that. */
function watchFocus(main) {
  // Tab stops at only the chosen one of a group of radio buttons.
  const controls = main.querySelectorAll(
    "a, button, input:is(:not([type=radio]), :checked), select, summary, [tabindex]",
  );
  const unreached = new Set([...controls].filter((it) => it.checkVisibility()));
  const outlined = (it) => getComputedStyle(it).outlineStyle !== "none";
  main.addEventListener("focusin", ({ target }) => outlined(target) && unreached.delete(target));
  main.focus();
  return unreached;
}

/** Tab must reach every control of the page, and then leave it. */
export async function tabThrough(page, name) {
  const main = page.getByRole("main");
  const unreached = await main.evaluateHandle(watchFocus);
  const inside = () => main.evaluate((it) => it.matches(":focus-within"));
  for (let presses = 0; presses < 200 && (await inside()); presses++) await page.keyboard.press("Tab");
  expect.soft(await inside(), `${name} traps the focus`).toBe(false);
  const left = await unreached.evaluate((all) => [...all].filter((it) => it.isConnected).map((it) => it.outerHTML));
  expect.soft(left, `${name}, by keyboard`).toEqual([]);
}
