import { findProgram } from "./tests/support/programs.js";

// The shell has no window to draw, and so is much the quickest.
const BROWSERS = ["chromium-headless-shell", "chromium", "chromium-browser", "google-chrome"];

export default {
  testDir: "tests",
  workers: 2,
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
      executablePath: process.env.CHROMIUM ?? findProgram(BROWSERS),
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
