// A broker, a lab and agents as real processes, on a loopback network of their own.
import { execFile, spawn } from "node:child_process";
import { randomBytes, randomInt } from "node:crypto";
import { once } from "node:events";
import { existsSync, mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { basename, dirname, join } from "node:path";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import { expect } from "@playwright/test";

const BINARY =
  process.env.SPANLEASE_BINARY ?? fileURLToPath(new URL("../../../target/debug/spanlease", import.meta.url));
const GATEWAYS = ["hq", "aidc"];
/** Otherwise promises would rest on the agents' self-tests, and so on how busy the machine is. */
export const DECLARED = "--max-rate 10Gbit/s --max-files-per-s 2000";

export const OPERATOR = "broker/admin";
export const PASSWORD = "correct horse battery";

const link = (name, between, mbit, delay_us) => ({
  name,
  between,
  capacity_bps: mbit * 1e6,
  delay_us,
  base_rate_bps: 10e6,
  controller: "lab",
});

/** Two paths from hq to aidc: 60 Mbit/s by north, and 40 Mbit/s by metro. */
const WAN = {
  sites: ["hq", "metro", "aidc"].map((name) => ({ name })),
  links: [
    link("north", ["hq", "aidc"], 60, 2500),
    link("south-1", ["hq", "metro"], 40, 1500),
    link("south-2", ["metro", "aidc"], 40, 2000),
  ],
};

export const eventually = (check) => expect.poll(check, { intervals: [50, 100], timeout: 60_000 });

export class Cluster {
  #processes = [];
  #direct;
  /** The agents of `startWan`, each with the line that starts it. */
  #agents = {};
  #network = `127.${randomInt(16, 250)}.${randomInt(256)}`;
  dir = mkdtempSync(join(tmpdir(), "spanlease-portal-"));
  #options = { cwd: this.dir, env: { PATH: process.env.PATH, SPANLEASE_CONTEXT: `${OPERATOR}.context` } };

  path = (name) => join(this.dir, name);
  #context = (account) => JSON.parse(readFileSync(this.path(`${account}.context`), "utf8"));

  write(name, content) {
    mkdirSync(dirname(this.path(name)), { recursive: true });
    writeFileSync(this.path(name), content, { mode: 0o600 });
  }

  /** For the processes that are started from now on. */
  setEnvironment = (variables) => Object.assign(this.#options.env, variables);

  start = (line) => this.spawn(BINARY, line.split(" "));

  /** It is stopped with the cluster. */
  spawn(program, words) {
    const child = spawn(program, words, { ...this.#options, stdio: ["ignore", "ignore", "pipe"] });
    const started = { line: [basename(program), ...words].join(" "), child, log: "", exited: once(child, "exit") };
    child.stderr.on("data", (text) => (started.log += text));
    this.#processes.push(started);
    return child;
  }

  /** The exit code of a process that is meant to end, and so has not failed. */
  async exitCodeOf(child) {
    const started = this.#processes.find((it) => it.child === child);
    await eventually(() => child.exitCode).not.toBeNull();
    this.#processes = this.#processes.filter((it) => it !== started);
    return child.exitCode;
  }

  /** Waits, and gives up at once with its log if a process has failed. */
  async #ready(check) {
    const failed = () => this.#processes.find(({ child }) => child.exitCode);
    await eventually(async () => failed() ?? (await check())).toBeTruthy();
    if (failed()) throw new Error(`${failed().line} stopped:\n${failed().log}`);
  }

  async run(line) {
    return (await promisify(execFile)(BINARY, line.split(" "), this.#options)).stdout.trim();
  }

  async api(account, method, route, body) {
    const headers = { Authorization: `Bearer ${this.#context(account).token}`, "Content-Type": "application/json" };
    const response = await fetch(`${this.#direct}/v1${route}`, { method, headers, body: JSON.stringify(body) });
    const text = await response.text();
    if (!response.ok) throw new Error(`${method} ${route}: ${text}`);
    return text && JSON.parse(text);
  }

  /** A proxy has the `url` at which it answers, and the `upstream` address that it passes requests to. */
  async startBroker(proxy) {
    const listen = proxy ? `${proxy.upstream} --behind-proxy --url ${proxy.url}` : "127.0.0.1:0";
    this.start(`server --dir broker --listen ${listen} --webhook-allow-net 127.0.0.1/32`);
    await this.#ready(() => existsSync(this.path(`${OPERATOR}.context`)));
    this.url = this.#context(OPERATOR).url;
    this.#direct = proxy ? `http://${proxy.upstream}` : this.url;
    this.portal = `${this.url}/portal/`;
  }

  /** Gives its controller's URL and secret, and for each site the flags that attach an agent to it. */
  async startLab(topology) {
    const secret = `whsec_${randomBytes(32).toString("base64")}`;
    const loopback = GATEWAYS.map((site, index) => ({
      site,
      inside: `${this.#network}.${1 + index}`,
      outside: `${this.#network}.${101 + index}`,
      first_port: 4433,
      last_port: 4464,
    }));
    this.write("lab.secret", secret);
    this.write("lab.json", JSON.stringify({ topology, secret, attachment: { loopback } }));
    this.start("lab run --dir .");
    await this.#ready(() => existsSync(this.path("lab.sock")));
    const { controller_url } = JSON.parse(await this.run("lab status --dir . --json"));
    [this.hq, this.aidc] = loopback.map(({ inside }) => inside);
    const flags = loopback.map(({ site, inside, outside }) => [
      site,
      `--bind ${inside} --advertise ${outside} --ports 4433-4464 --allow-net ${this.#network}.0/24`,
    ]);
    return { url: controller_url, secret, flags: Object.fromEntries(flags) };
  }

  /** Tenant acme gets the endpoints hq and aidc, whose roots are the directories of those names. */
  async startWan(topology = WAN) {
    const lab = await this.startLab(topology);
    await this.run(`controller register lab --url ${lab.url} --secret-file lab.secret`);
    await this.api(OPERATOR, "PUT", "/topology", topology);
    // High, so that a few megabytes and seconds cost more than a cent.
    const prices = { currency: "EUR", per_tb: "20000", per_deadline_gbps: "500", per_gbps_hour: "4000" };
    await this.api(OPERATOR, "PUT", "/tariffs/default", prices);
    await this.addTenant("acme");
    for (const site of GATEWAYS) {
      mkdirSync(this.path(site), { recursive: true });
      await this.run(`agent invite ${site} --site ${site} --tenant acme ${DECLARED} --out ${site}.invite`);
      const access = site === "hq" ? " --read-only" : "";
      const line = `agent run --dir ${site}-agent --invite ${site}.invite --root ${site} ${lab.flags[site]}${access}`;
      this.#agents[site] = { line, child: this.start(line) };
    }
    for (const site of GATEWAYS) await this.#untilOnline(site, true);
  }

  /** With no lab: tenant acme gets an endpoint at each site. A link is `[from, to, Mbit/s]`, and only the agents pace it. */
  async startMesh(links) {
    const sites = [...new Set(links.flatMap(([from, to]) => [from, to]))];
    await this.api(OPERATOR, "PUT", "/topology", {
      sites: sites.map((name) => ({ name })),
      links: links.map(([from, to, mbit]) => ({
        name: `${from}-${to}`,
        between: [from, to],
        capacity_bps: mbit * 1e6,
        delay_us: 1000,
      })),
    });
    await this.addTenant("acme");
    await Promise.all(
      sites.map(async (site, index) => {
        const address = `${this.#network}.${1 + index}`;
        mkdirSync(this.path(site), { recursive: true });
        await this.run(`agent invite ${site} --site ${site} --tenant acme ${DECLARED} --out ${site}.invite`);
        const flags = `--bind ${address} --advertise ${address} --allow-net ${this.#network}.0/24 --memory 256MB`;
        this.start(`agent run --dir ${site}-agent --invite ${site}.invite --root ${site} ${flags}`);
      }),
    );
    for (const site of sites) await this.#untilOnline(site, true);
  }

  #untilOnline = (site, online) => this.#ready(async () => (await this.endpoint(site)).online === online);

  /** Kills a site's agent, and starts it again afterwards. */
  async withoutAgent(site, meanwhile) {
    const agent = this.#agents[site];
    agent.child.kill("SIGKILL");
    await this.#untilOnline(site, false);
    try {
      await meanwhile();
    } finally {
      agent.child = this.start(agent.line);
      await this.#untilOnline(site, true);
    }
  }

  endpoint = async (name) => (await this.api("acme", "GET", "/endpoints")).items.find((it) => it.name === name);
  addTenant = (name) => this.run(`tenant create ${name} --out ${name}.context`);

  async addUser(account, name, role) {
    await this.api(account, "POST", "/users", { name, role, password: PASSWORD });
    return { tenant: account === OPERATOR ? null : account, name };
  }

  copy(directory, terms) {
    const [source, destination] = GATEWAYS.map((endpoint) => ({ endpoint, path: `/${directory}` }));
    return this.api("acme", "POST", "/transfers", { source, destination, ...terms });
  }

  reserve = (terms) => this.api("acme", "POST", "/reservations", { endpoints: GATEWAYS, duration_s: 3600, ...terms });
  untilState = (id, state, account = "acme") =>
    eventually(async () => (await this.api(account, "GET", `/tasks/${id}`)).state).toBe(state);

  /** Leaves the WAN idle and whole for the next test. */
  async reset() {
    for (const kind of ["schedules", "transfers", "reservations"]) {
      const { items } = await this.api(OPERATOR, "GET", `/${kind}?unfinished=true`);
      for (const { id } of items) await this.api(OPERATOR, "POST", `/${kind}/${id}/cancel`);
    }
    await this.run("lab set north --dir . --repair");
    await this.api(OPERATOR, "DELETE", "/links/north/drain");
  }

  async stop() {
    for (const { child, exited } of this.#processes.toReversed()) {
      child.kill();
      await exited;
    }
    rmSync(this.dir, { recursive: true, force: true });
  }
}
