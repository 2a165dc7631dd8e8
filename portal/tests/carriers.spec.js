// Carriers are registered in the portal, and their circuits are watched there.
import { readFileSync } from "node:fs";
import { expect } from "@playwright/test";
import { DECLARED, eventually, OPERATOR } from "./support/cluster.js";
import { Fabric, LOGIN } from "./support/fabric.js";
import {
  button,
  card,
  dialog,
  field,
  fill,
  open,
  row,
  signInByLink,
  stat,
  submitDialog,
  test,
} from "./support/fixtures.js";
import { inspect } from "./support/inspect.js";
import { freePorts, makeCertificate } from "./support/proxy.js";

const SITES = ["hq", "aidc"];
const URN = "urn:ogf:network:example.net:2027";

const group = (page, name) => dialog(page).getByRole("group", { name, exact: true });
const registered = async (cluster) => (await cluster.api(OPERATOR, "GET", "/controllers")).items[0];

async function finish(page, verb, values) {
  await submitDialog(page, verb, values);
  await expect(dialog(page)).toBeHidden();
}

async function beginAdding(page, cluster, driver) {
  await signInByLink(page, cluster, OPERATOR);
  await open(page, "Topology");
  await button(page, "Add a controller").click();
  await dialog(page).getByRole("radio", { name: driver }).check();
  await expect(field(dialog(page), "Signing secret")).toHaveCount(0);
}

const applyLink = (cluster, controller) =>
  cluster.api(OPERATOR, "PUT", "/topology", {
    sites: SITES.map((name) => ({ name })),
    links: [{ name: "north", between: SITES, capacity_bps: 1e9, delay_us: 2500, controller }],
  });

test("a reservation raises a Fabric circuit, which the pages follow to a refusal", async ({ page, bare }) => {
  const fabric = await new Fabric().start();
  const login = { "Client id": LOGIN.client_id, "Client secret": LOGIN.client_secret };
  await beginAdding(page, bare, "Fabric");
  const tiers = [
    ["10", "0.10"],
    ["50", "9"],
    ["100", "1,5"],
    ["1000", "4.25"],
  ];
  for (const [index, [mbit, price]] of tiers.entries()) {
    if (index > 0) await button(page, "Another tier").click();
    await fill(group(page, `Tier ${index + 1}`), { Rate: [mbit, "Mbit/s"], "Price for an hour": price });
  }
  await submitDialog(page, "Add controller", { Name: "equinix", URL: fabric.url, ...login, Link: "north", UUID: "7" });
  await expect(field(dialog(page), "UUID")).toHaveAccessibleDescription(/^Enter a UUID/);
  await submitDialog(page, "Add controller", { UUID: fabric.connection.uuid });
  await expect(field(dialog(page), "Lead time")).toHaveAccessibleDescription(/^Say how long the carrier needs/);
  await submitDialog(page, "Add controller", { "Lead time": ["2.5", "seconds"], "Minimum period": ["90", "minutes"] });
  await expect(group(page, "Tiers")).toHaveAccessibleDescription(/costs less than 50 Mbit\/s/);
  await inspect(page, "new Fabric controller", false);
  await button(page, "Remove tier 2").click();
  await finish(page, "Add controller");
  const added = await registered(bare);
  expect(added).toMatchObject({ driver: "fabric", lead_time_ms: 2500 });
  expect(added.carrier).toEqual({
    tiers: [
      { rate_bps: 10e6, price_per_hour: "0.10" },
      { rate_bps: 100e6, price_per_hour: "1.5" },
      { rate_bps: 1e9, price_per_hour: "4.25" },
    ],
    min_period_ms: 5_400_000,
    connections: { north: fabric.connection.uuid },
  });

  await button(page, "Change controller equinix").click();
  await submitDialog(page, "Change controller");
  await expect(field(dialog(page), "Client id")).toHaveAccessibleDescription("This is required.");
  await finish(page, "Change controller", login);
  expect(await registered(bare)).toEqual(added);

  // A reservation needs no agents.
  await applyLink(bare, "equinix");
  await bare.addTenant("acme");
  for (const site of SITES) await bare.run(`agent invite ${site} --site ${site} --tenant acme ${DECLARED}`);
  await bare.reserve({ rate_bps: 60e6 });
  await eventually(() => fabric.changingTo).toBe(100);
  await open(page, "Health");
  await expect(row(card(page, "Controllers"), "equinix")).toContainText(/Answering\s*Equinix Fabric\s*2\.5 s$/);
  const circuit = row(card(page, "Circuits"), "north");
  await expect(circuit).toContainText(/Raising\s*10 Mbit\/s\s*100 Mbit\/s\s*A change is under way\s*100 Mbit\/s until/);

  fabric.complete();
  await bare.reserve({ rate_bps: 500e6, start: new Date(Date.now() + 86_400_000).toISOString() });
  await circuit.getByRole("link").click();
  await expect(stat(card(page, "Circuit"), "In force")).toHaveText("100 Mbit/s");
  await expect(card(page, "Circuit")).toContainText(/1 Gbit\/s from \d+ \w+.*, \d\d:\d\d to /);
  await expect(card(page, "Circuit")).toContainText("The agents' pacing shares it out");

  await bare.reserve({ rate_bps: 300e6 });
  await eventually(() => fabric.changingTo).toBe(1000);
  fabric.refuse("the <b>port</b> is full");
  await expect(card(page, "Circuit")).toContainText("The carrier has refused 1 Gbit/s: the <b>port</b> is full.");
  await inspect(page, "link with a circuit", false);
});

test("an NSI provider is registered, shown as failing, changed and removed", async ({ page, bare }) => {
  const [provider, replies] = await freePorts(2);
  const certificate = readFileSync(await makeCertificate(bare, "nsi"), "utf8");
  const pems = {
    "Certificate chain, in PEM": certificate,
    "Private key, in PEM": readFileSync(bare.path("nsi.key"), "utf8"),
    "The provider's certificate authority, in PEM": certificate,
  };
  await beginAdding(page, bare, "NSI");
  for (const [index, site] of SITES.entries())
    await fill(group(page, `End ${index + 1}`), { Link: "north", Site: site, STP: `${URN}:topology:hq?vlan=100` });
  await submitDialog(page, "Add controller", {
    Name: "research",
    URL: `https://127.0.0.1:${provider}/provider`,
    ...pems,
    "Private key, in PEM": certificate,
    "Provider's NSA": `${URN}:nsa`,
    "Requester's NSA": "broker",
    "Reply-to URL": `https://127.0.0.1:${replies}/nsi`,
    Rate: "1",
    "Lead time": "90",
  });
  await expect(group(page, "The broker's identity")).toHaveAccessibleDescription(/there is no private key/);
  await submitDialog(page, "Add controller", pems);
  await expect(field(dialog(page), "Requester's NSA")).toHaveAccessibleDescription(/^Give a URN/);
  await submitDialog(page, "Add controller", { "Requester's NSA": `${URN}:broker` });
  await expect(field(group(page, "End 2"), "STP")).toHaveAccessibleDescription(/another attachment's too/);
  await expect(dialog(page).getByRole("alert")).toHaveCount(1);
  await inspect(page, "new NSI controller", false);
  await fill(group(page, "End 2"), { STP: `${URN}:topology:aidc?vlan=100` });
  await finish(page, "Add controller");
  const { carrier, attachments } = await registered(bare);

  await applyLink(bare, "research");
  await eventually(async () => (await registered(bare)).circuits[0]?.error).toBeTruthy();
  await open(page, "Health");
  await expect(row(card(page, "Controllers"), "research")).toContainText(/Failing.*NSI\s*1 h 30 min$/);
  await expect(row(card(page, "Circuits"), "north")).toContainText("Failing");
  await inspect(page, "health with a failing carrier", false);

  await open(page, "Topology");
  await button(page, "Change controller research").click();
  await submitDialog(page, "Change controller", { ...pems, "Lead time": ["7", "hours"] });
  await expect(field(dialog(page), "Lead time")).toHaveAccessibleDescription("The lead time is at most 6 hours.");
  await finish(page, "Change controller", { "Lead time": "6" });
  expect(await registered(bare)).toMatchObject({ carrier, attachments, lead_time_ms: 21_600_000 });

  await applyLink(bare, null);
  await button(page, "Remove controller research").click();
  await finish(page, "Remove controller");
  await expect(row(page, "research")).toHaveCount(0);
});
