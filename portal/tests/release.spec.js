import { randomBytes, randomUUID } from "node:crypto";
import { expect } from "@playwright/test";
import { button, dialog, signInByLink, state, submitDialog, test } from "./support/fixtures.js";

test("a release waits for the reservation's copy, until it is told to end now", async ({ page, cluster }) => {
  const directory = randomUUID();
  cluster.write(`hq/${directory}/weights`, randomBytes(20e6));
  const { id } = await cluster.reserve({ rate_bps: 200e3 });
  const copy = await cluster.copy(directory, { reservation_id: id });
  await cluster.untilState(copy.id, "running");
  await signInByLink(page, cluster, "acme");
  await page.getByRole("link", { name: "Reservations", exact: true }).click();
  await page.locator(`[href$="${id}"]`).first().click();

  await button(page, "Release").click();
  await submitDialog(page, "Release");
  await expect(page.getByText(`waits for transfer ${copy.id}`).first()).toBeVisible();
  await expect(state(page)).toHaveText(["Running"]);

  await button(page, "Release").click();
  await dialog(page).getByRole("checkbox", { name: "End it now" }).check();
  await submitDialog(page, "Release");
  await expect(state(page)).toHaveText(["Succeeded"]);
  await cluster.untilState(copy.id, "failed");
});
