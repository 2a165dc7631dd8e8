// An operator builds a broker up in the portal, and changes and removes what it has.
import { mkdirSync, readFileSync } from "node:fs";
import { expect } from "@playwright/test";
import { OPERATOR, PASSWORD } from "./support/cluster.js";
import {
  button,
  card,
  dialog,
  downloaded,
  field,
  fill,
  open,
  row,
  signIn,
  signInByLink,
  state,
  submitDialog,
  test,
} from "./support/fixtures.js";
import { inspect } from "./support/inspect.js";

const SITES = ["hq", "aidc"];
const LINE = { name: "north", between: ["aidc", "hq"], capacity_bps: 100e6, delay_us: 2500, controller: "lab" };

const effects = (page) => dialog(page).getByRole("list", { name: "What follows" });

async function finish(page, verb, values) {
  await submitDialog(page, verb, values);
  await expect(dialog(page)).toBeHidden();
}

test("an operator takes an empty broker from the first sign-in to the first transfer", async ({ page, bare }) => {
  const lab = await bare.startLab({
    sites: SITES.map((name) => ({ name })),
    links: [{ ...LINE, base_rate_bps: 10e6 }],
  });
  const next = page.locator('[aria-current="step"]');
  await signInByLink(page, bare, OPERATOR);
  await page.getByRole("link", { name: "Set up the broker" }).click();
  await expect(next).toContainText("Your own user");
  await inspect(page, "set-up of an empty broker", false);
  await button(page, "Add an operator").click();
  await finish(page, "Add user", { "User name": "noc", Password: PASSWORD });

  for (const Name of SITES) {
    await expect(next).toContainText("Two sites");
    await button(page, "Add a site").click();
    await finish(page, "Add site", { Name });
  }
  await button(page, "Add a controller").click();
  await finish(page, "Add controller", { Name: "lab", URL: lab.url, "Signing secret": lab.secret });
  await button(page, "Add a link").click();
  await field(dialog(page), "Controller").selectOption("lab");
  await field(dialog(page), "And").selectOption("aidc");
  await submitDialog(page, "Add link", { Name: "north", Capacity: ["100", "Mbit/s"], "One-way delay in ms": "2,5" });
  await expect(field(dialog(page), "And")).toHaveAccessibleDescription("A link joins two different sites.");
  await inspect(page, "new link", false);
  await field(dialog(page), "And").selectOption("hq");
  await finish(page, "Add link");
  expect((await bare.api(OPERATOR, "GET", "/topology")).links).toMatchObject([LINE]);

  await button(page, "Add a tenant").click();
  await submitDialog(page, "Create tenant", { Name: "acme" });
  await button(page, "Done").click();
  bare.write("hq/first/notes", "the first transfer");
  mkdirSync(bare.path("aidc"));
  for (const site of SITES) {
    await button(page, "Add an endpoint").click();
    await field(dialog(page), "Site").selectOption(site);
    await submitDialog(page, "Add and invite", { Name: site, "Directory on the gateway": site });
    bare.write(`${site}.invite`, await downloaded(page, button(page, `Download ${site}.invite`)));
    const command = await dialog(page).getByRole("group", { name: "command" }).locator("code").textContent();
    bare.start(`${command.replace(/^spanlease /, "")} ${lab.flags[site]}`);
    await button(page, "Done").click();
  }
  await button(page, "Add a user").click();
  await finish(page, "Add user", { "User name": "kim", Password: PASSWORD });
  await expect(next).toContainText("The first transfer");

  await button(page, "Sign out").click();
  await signIn(page, bare, { tenant: "acme", name: "kim" });
  await page.getByRole("link", { name: "New transfer" }).click();
  await field(page, "From").selectOption("hq");
  await field(page, "To").selectOption("aidc");
  await fill(page, { "Source path": "/first", "Destination path": "/first" });
  await page.keyboard.press("Tab");
  await expect(page.getByText("in 1 file to copy")).toBeVisible();
  await expect(card(page, "Quote").locator('[aria-busy="false"] .stats')).toBeVisible();
  await button(page, "Start transfer").click();
  await expect(state(page)).toHaveText(["Succeeded"]);
  expect(readFileSync(bare.path("aidc/first/notes"), "utf8")).toBe("the first transfer");

  await button(page, "Sign out").click();
  await signIn(page, bare, { name: "noc" });
  await open(page, "Set-up");
  await expect(page.getByText("The broker is set up.")).toBeVisible();
  await open(page, "Topology");
  bare.write("exported.toml", await downloaded(page, button(page, "Export")));
  expect(await bare.run("topology apply exported.toml --dry-run")).toContain("nothing differs");
});

test("sites, links and controllers are changed and removed, each after a preview", async ({ page, cluster }) => {
  const topology = () => cluster.api(OPERATOR, "GET", "/topology");
  const before = await topology();
  const spur = { name: "spur", between: ["metro", "edge"], capacity_bps: 1e9, delay_us: 125, risk_groups: ["duct-7"] };
  const extended = { sites: [...before.sites, { name: "edge" }], links: [...before.links, spur] };
  await cluster.api(OPERATOR, "PUT", "/topology", extended);
  try {
    await signInByLink(page, cluster, OPERATOR);
    await open(page, "Topology");
    await button(page, "Change link spur").click();
    await submitDialog(page, "Review", { Capacity: "2" });
    await expect(effects(page)).toHaveText("Capacity from 1 Gbit/s to 2 Gbit/s.");
    await cluster.api(OPERATOR, "PUT", "/topology", { ...extended, sites: [...extended.sites, { name: "late" }] });
    await submitDialog(page, "Change link");
    await button(dialog(page), "Load it again").click();
    await expect(field(dialog(page), "Capacity")).toHaveValue("1");
    await submitDialog(page, "Review", { Capacity: "2" });
    await finish(page, "Change link");
    expect((await topology()).links).toContainEqual(expect.objectContaining({ ...spur, capacity_bps: 2e9 }));
    await expect(row(card(page, "Sites"), "late")).toBeVisible();

    await button(page, "Rename site edge").click();
    await submitDialog(page, "Review", { "New name": "Rim Town" });
    await expect(field(dialog(page), "New name")).toHaveAccessibleDescription(/is not a name/);
    await submitDialog(page, "Review", { "New name": "rim" });
    await expect(effects(page)).toContainText("Links that follow: 1");
    await finish(page, "Rename site");
    await expect(row(card(page, "Links"), "spur")).toContainText("metro ↔ rim");

    await button(page, "Remove site hq").click();
    await expect(dialog(page)).toContainText(/while endpoint \S+ is there/);
    await button(dialog(page), "Go back").click();
    await button(page, "Remove link spur").click();
    await expect(effects(page)).toHaveText("Link spur is removed.");
    await button(dialog(page), "Go back").click();
    await button(page, "Remove site rim").click();
    await expect(effects(page)).toContainText("Link spur is removed");
    await finish(page, "Remove site");
    await expect(row(page, "spur")).toHaveCount(0);

    // The broker's own address stands in for a controller that no link names.
    await button(page, "Add a controller").click();
    await submitDialog(page, "Add controller", { Name: "lab", URL: `${cluster.url}/spare` });
    await expect(field(dialog(page), "Name")).toHaveAccessibleDescription("There is a controller of this name.");
    await dialog(page).getByRole("radio", { name: "RESTCONF" }).check();
    await submitDialog(page, "Add controller", { Name: "spare", Credentials: "user:word", Attachments: "west pe1" });
    await expect(field(dialog(page), "Attachments")).toHaveAccessibleDescription(/LINK:SITE=NODE/);
    await inspect(page, "new controller", false);
    await finish(page, "Add controller", { Attachments: "west:hq=pe1,ge-0/0/1\nwest:aidc=pe7" });
    await button(page, "Change controller spare").click();
    await finish(page, "Change controller", { Credentials: "user:word", "Lead time": "1,5" });
    expect((await cluster.api(OPERATOR, "GET", "/controllers")).items.find((it) => it.name === "spare")).toMatchObject({
      lead_time_ms: 1500,
      attachments: [
        { link: "west", site: "hq", node: "pe1", port: "ge-0/0/1" },
        { link: "west", site: "aidc", node: "pe7" },
      ],
    });
    await button(page, "Remove controller spare").click();
    await finish(page, "Remove controller");
    await expect(row(page, "spare")).toHaveCount(0);
  } finally {
    await cluster.api(OPERATOR, "PUT", "/topology", before);
  }
});

test("invites, endpoints and a tenant are changed and removed, and the audit log says so", async ({
  page,
  cluster,
}) => {
  await cluster.addTenant("typo");
  await cluster.run("agent invite west --site hq --tenant typo --out west.invite");
  await signInByLink(page, cluster, OPERATOR);
  await open(page, "Endpoints");
  await button(page, "Add an endpoint").click();
  await field(dialog(page), "Tenant").selectOption("typo");
  await field(dialog(page), "Site").selectOption("metro");
  await field(dialog(page), "The invite lasts").selectOption("7 days");
  await submitDialog(page, "Add and invite", { Name: "esat" });
  await button(page, "Done").click();
  const invite = row(card(page, "Open invites"), "esat");
  await expect(invite).toContainText(/typo.*in 7 d/s);
  await button(invite, /^Revoke/).click();
  await finish(page, "Revoke invite");
  await expect(invite).toHaveCount(0);

  await button(page, "Change typo/esat").click();
  await field(dialog(page), "Site").selectOption("aidc");
  await submitDialog(page, "Review", { Name: "east" });
  await expect(effects(page)).toContainText(/at site aidc.*must name east/s);
  await finish(page, "Change endpoint");

  const start = new Date(Date.now() + 86_400_000);
  const booking = { endpoints: ["west", "east"], rate_bps: 1e6, start, duration_s: 60 };
  const { id } = await cluster.api("typo", "POST", "/reservations", booking);
  await page.getByRole("link", { name: "east", exact: true }).click();
  await button(page, "Remove").click();
  await expect(effects(page)).toContainText("Reservations cancelled: 1");
  await submitDialog(page, "Remove endpoint");
  await expect(dialog(page).getByRole("checkbox")).toHaveAccessibleDescription(/Tick this/);
  await inspect(page, "removal of an endpoint");
  await cluster.untilState(id, "scheduled", OPERATOR);
  await dialog(page).getByRole("checkbox").check();
  await finish(page, "Remove endpoint");
  await cluster.untilState(id, "cancelled", OPERATOR);

  await button(page, "Rename tenant").click();
  await submitDialog(page, "Review", { "New name": "fixed" });
  await expect(effects(page)).toContainText("Its users sign in to fixed");
  await finish(page, "Rename tenant");
  await button(page, "Remove tenant fixed").click();
  await expect(effects(page)).toContainText(/Endpoints removed: 1.*Open invites revoked: 1/s);
  await submitDialog(page, "Remove tenant");
  await expect(field(dialog(page), "Its name")).toHaveAttribute("aria-invalid", "true");
  await finish(page, "Remove tenant", { "Its name": "fixed" });
  await expect(page.getByRole("heading", { level: 1 })).toHaveText("Tenants");
  await expect(cluster.api("typo", "GET", "/endpoints")).rejects.toThrow(/unauthenticated/);

  await open(page, "Audit log");
  // Previews change nothing, and are not recorded.
  await expect(row(page, "Remove endpoint")).toHaveText([/typo\/east.*Succeeded/s]);
  await expect(row(page, "Revoke invite")).toContainText("at typo/esat");
});
