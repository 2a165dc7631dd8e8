import { existsSync } from "node:fs";
import { join } from "node:path";

// The shell has no window to draw, and so is much the quickest.
const BROWSERS = ["chromium-headless-shell", "chromium", "chromium-browser", "google-chrome"];

const onPath = (names) =>
  names.flatMap((name) => process.env.PATH.split(":").map((directory) => join(directory, name))).find(existsSync);

export default {
  testDir: "tests",
  workers: 1,
  forbidOnly: true,
  reporter: "list",
  timeout: 180_000,
  expect: { timeout: 60_000 },
  use: {
    actionTimeout: 60_000,
    viewport: { width: 1360, height: 900 },
    locale: "en-GB",
    // Not UTC, so that a time which is converted wrongly shows.
    timezoneId: "Asia/Kolkata",
    reducedMotion: "reduce",
    screenshot: "only-on-failure",
    launchOptions: {
      executablePath: process.env.CHROMIUM ?? onPath(BROWSERS),
      args: [
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-gpu",
        "--disable-quic",
        "--no-proxy-server",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.*",
      ],
    },
  },
};
