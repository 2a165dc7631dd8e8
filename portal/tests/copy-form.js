// Steps in the form that transfers and schedules share.
import { fill } from "./support/fixtures.js";

export const tick = (scope, name) => scope.getByRole("checkbox", { name }).check();
export const unfold = (scope, summary) => scope.locator("summary", { hasText: summary }).click();

export async function newCopy(page, cluster, kind, source, destination = source) {
  await page.goto(`${cluster.portal}#/${kind}/new`);
  await fill(page, { "Source path": `/${source}`, "Destination path": `/${destination}` });
}
