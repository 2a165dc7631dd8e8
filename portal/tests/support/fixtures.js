// Every test fails on a console error, a breach of the content security policy, or a request that leaves loopback.
import { readFileSync } from "node:fs";
import { test as base, expect } from "@playwright/test";
import { Cluster, PASSWORD } from "./cluster.js";

async function provide(use, setUp) {
  const cluster = new Cluster();
  try {
    await cluster.startBroker();
    await setUp?.(cluster);
    await use(cluster);
  } finally {
    await cluster.stop();
  }
}

/** The list to which the page's faults are added. */
export async function watch(page) {
  const faults = [];
  page.on("pageerror", (error) => faults.push(error.stack));
  page.on("console", (message) => {
    // Chromium logs every call that the API refuses, such as the first question whether anyone is signed in.
    const refusedCall = message.text().startsWith("Failed to load resource") && message.location().url.includes("/v1/");
    if (message.type() === "error" && !refusedCall) faults.push(`${message.text()} at ${message.location().url}`);
  });
  page.on("response", (response) => response.status() === 500 && faults.push(`500 from ${response.url()}`));
  page.on(
    "request",
    (request) => /^(blob:)?https?:\/\/127\./.test(request.url()) || faults.push(`a request to ${request.url()}`),
  );
  await page.addInitScript(() =>
    addEventListener("securitypolicyviolation", (event) => console.error(`${event.violatedDirective} was violated`)),
  );
  return faults;
}

/* eslint no-empty-pattern: off -- Playwright reads a fixture's needs from its pattern. */
export const test = base.extend({
  wan: [({}, use) => provide(use, (cluster) => cluster.startWan()), { scope: "worker", timeout: 120_000 }],
  /** The shared WAN. */
  cluster: async ({ wan }, use) => {
    await use(wan);
    await wan.reset();
  },
  /** A broker of the test's own, with nothing in it. */
  bare: ({}, use) => provide(use),
  page: async ({ page }, use) => {
    const faults = await watch(page);
    await use(page);
    await page.close();
    expect(faults).toEqual([]);
  },
});

export const button = (scope, name) => scope.getByRole("button", { name, exact: true });
export const field = (scope, label) => scope.getByLabel(new RegExp(`^${label}( \\(optional\\))?$`));
export const card = (page, name) => page.getByRole("region", { name, exact: true });
export const row = (scope, hasText) => scope.getByRole("row").filter({ hasText });
export const dialog = (page) => page.getByRole("dialog");
/** The figure under a label. */
export const stat = (scope, label) => scope.locator(`.stats dt:text-is("${label}") + dd`);
/** The badges beside the page's title. */
export const state = (page) => page.locator(".page-head .badge");
export const open = (page, name) =>
  page.getByRole("navigation", { name: "Pages" }).getByRole("link", { name, exact: true }).click();
export const idOf = (page) => page.url().split("/").at(-1);

/** Presses a button, and gives the text of the file that it downloads. */
export async function downloaded(page, control) {
  const [file] = await Promise.all([page.waitForEvent("download"), control.click()]);
  return readFileSync(await file.path(), "utf8");
}

/** Opens the month's statement, and turns its pages to a task's line: earlier tests' tasks come first. */
export async function statementLine(page, id) {
  await open(page, "Usage");
  const lines = card(page, "Statement lines");
  const line = lines.getByRole("row").filter({ has: page.locator(`[href$="${id}"]`) });
  const more = button(lines, "Show more");
  await expect(async () => {
    if (await more.isVisible()) await more.click({ timeout: 1000 });
    await expect(line).toBeVisible({ timeout: 500 });
  }).toPass({ timeout: 60_000 });
  return line;
}

/** Fills in fields by their labels. A pair is an amount and its unit. */
export async function fill(scope, values) {
  for (const [label, value] of Object.entries(values)) {
    const [text, unit] = [value].flat();
    if (unit) await field(scope, `Unit of ${label.toLowerCase()}`).selectOption(unit);
    await field(scope, label).fill(text);
  }
}

export async function submitDialog(page, verb, values = {}) {
  await fill(dialog(page), values);
  await button(dialog(page), verb).click();
}

export async function signIn(page, cluster, { tenant, name }, password = PASSWORD) {
  await page.goto(cluster.portal);
  await page.getByRole("radio", { name: tenant ? "A tenant's user" : "An operator" }).check();
  await fill(page, { ...(tenant && { Tenant: tenant }), "User name": name, Password: password });
  await button(page, "Sign in").click();
  await expect(button(page, "Sign out")).toBeVisible();
}

export async function signInByLink(page, cluster, account) {
  await page.goto(await cluster.run(`portal -q --context ${account}.context`));
  await expect(page.getByText(account.includes("/") ? "Operator" : account, { exact: true }).first()).toBeVisible();
}
