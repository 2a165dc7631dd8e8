// The system's Firefox, driven over WebDriver BiDi. Playwright sends commands that Firefox ESR does not have.
import { once } from "node:events";
import { createServer } from "node:net";
import puppeteer from "puppeteer-core";
import { needProgram } from "./programs.js";

/** Firefox reaches loopback directly. All else goes to a proxy that hangs up, and it looks up no names. */
export async function launchFirefox() {
  const deadEnd = createServer((socket) => socket.destroy()).listen(0, "127.0.0.1");
  await once(deadEnd.unref(), "listening");
  const proxies = ["http", "ssl"].flatMap((scheme) => [
    [`network.proxy.${scheme}`, "127.0.0.1"],
    [`network.proxy.${scheme}_port`, deadEnd.address().port],
  ]);
  const browser = await puppeteer.launch({
    browser: "firefox",
    executablePath: process.env.FIREFOX ?? needProgram(["firefox-esr", "firefox"]),
    defaultViewport: { width: 1360, height: 900 },
    timeout: 60_000,
    extraPrefsFirefox: {
      ...Object.fromEntries(proxies),
      "network.proxy.type": 1,
      "network.proxy.allow_bypass": false,
      "network.proxy.failover_direct": false,
      "network.dns.disabled": true,
      "network.trr.mode": 5,
      "network.captive-portal-service.enabled": false,
      "network.connectivity-service.enabled": false,
    },
  });
  return browser.on("disconnected", () => deadEnd.close());
}
