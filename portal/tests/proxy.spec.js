// The portal, the command line and the agents, all over TLS through nginx.
import { expect } from "@playwright/test";
import { Cluster } from "./support/cluster.js";
import { button, dialog, open, row, signIn, state, submitDialog, test, watch } from "./support/fixtures.js";
import { startProxy } from "./support/proxy.js";

test("behind nginx over TLS, a user signs in, saves a change and sees live updates", async ({
  playwright,
  launchOptions,
}) => {
  const cluster = new Cluster();
  let browser;
  try {
    const proxy = await startProxy(cluster);
    cluster.setEnvironment({ SSL_CERT_FILE: proxy.certificate });
    await cluster.startBroker(proxy);
    await cluster.startWan();
    // This accepts the one key, and verifies every other certificate as usual.
    const pinned = `--ignore-certificate-errors-spki-list=${proxy.pin}`;
    browser = await playwright.chromium.launch({ ...launchOptions, args: [...launchOptions.args, pinned] });
    const context = await browser.newContext();
    const stranger = await context.newPage();
    await expect(stranger.goto(`${proxy.untrustedUrl}/portal/`)).rejects.toThrow(/ERR_CERT_AUTHORITY_INVALID/);
    await stranger.close();

    const page = await context.newPage();
    const faults = await watch(page);
    const answer = await page.goto(`${proxy.url}/portal`);
    expect(page.url()).toBe(`${proxy.url}/portal/`);
    expect(await answer.allHeaders()).toMatchObject({
      server: expect.stringMatching(/^nginx/),
      "strict-transport-security": expect.stringContaining("max-age"),
    });
    await signIn(page, cluster, await cluster.addUser("acme", "lead@acme.example", "admin"));
    expect(await context.cookies()).toEqual([
      expect.objectContaining({
        name: expect.stringMatching(/^__Host-/),
        secure: true,
        httpOnly: true,
        sameSite: "Strict",
      }),
    ]);

    // An edit needs the ETag to pass one way, and If-Match and the CSRF token the other.
    const other = await cluster.addUser("acme", "other@acme.example", "viewer");
    await open(page, "Users");
    await button(page, `Edit ${other.name}`).click();
    await dialog(page).getByRole("radio", { name: "Member" }).check();
    await submitDialog(page, "Save");
    await expect(row(page, other.name)).toContainText("Member");

    const { id } = await cluster.reserve({ rate_bps: 1e6 });
    await page.goto(`${cluster.portal}#/reservations/${id}`);
    await expect(state(page)).toHaveText(["Running"]);
    // Only the event stream is left to bring the news.
    await page.route(`**/v1/reservations/${id}`, (route) => route.abort());
    await cluster.api("acme", "POST", `/reservations/${id}/pause`);
    await expect(state(page)).toHaveText(["Paused"]);

    await button(page, "Sign out").click();
    await expect(button(page, "Sign in")).toBeVisible();
    expect(await context.cookies()).toEqual([]);
    expect(faults).toEqual([]);
  } finally {
    await browser?.close();
    await cluster.stop();
  }
});
