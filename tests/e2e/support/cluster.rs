//! A broker, a lab and agents on a loopback network of their own. Tenant `acme` has endpoints `hq` and `aidc`.

use std::{
    collections::BTreeMap,
    fs,
    net::{IpAddr, Ipv4Addr, SocketAddr},
    path::PathBuf,
    process::Command,
    time::Duration,
};

use serde_json::Value;
use spanlease_lab::{Attachment, Change, Config, Gateway, Lab, LabCommand, LinkStatus, Status};
use spanlease_model::{Secret, context::Context, topology::Topology};
use tempfile::TempDir;
use tokio::runtime::Runtime;

use super::{Daemon, Ran, http_client, run, spanlease, wait_for, wait_until};

pub(crate) const LAB_SECRET: &str = "whsec_dGhlIGxhYidzIHNlY3JldCwgZm9yIHRlc3RzIG9ubHk=";
const NOTIFY_KEY: &str = "the routers' key, for these tests only";
const PORTS: (u16, u16) = (4433, 4464);
const NOTIFY_PORT: u16 = 4400;

/// Each link is `name from to Mbit/s`, then any other lines of its entry.
pub(crate) fn topology(links: &[&str]) -> String {
    let mut file: String = ["hq", "metro", "aidc"].map(|site| format!("[[site]]\nname = '{site}'\n")).concat();
    for link in links {
        let words: Vec<&str> = link.splitn(5, ' ').collect();
        let (name, from, to, rate, rest) = (words[0], words[1], words[2], words[3], words.get(4).unwrap_or(&""));
        file += &format!(
            "[[link]]\nname = '{name}'\nbetween = ['{from}', '{to}']\ncapacity = '{rate}Mbit/s'\ndelay = '2ms'\n{rest}\n"
        );
    }
    file
}

/// The same, with every link under the lab's controller.
pub(crate) fn controlled(links: &[&str]) -> String {
    let links: Vec<String> =
        links.iter().map(|link| format!("{link} controller = 'lab'\nbase_rate = '10Mbit/s'")).collect();
    topology(&links.iter().map(String::as_str).collect::<Vec<_>>())
}

pub(crate) const DECLARED: &str = "--max-rate 10Gbit/s --max-files-per-s 2000";

pub(crate) struct Cluster {
    pub(crate) agents: BTreeMap<String, Daemon>,
    pub(crate) broker: Daemon,
    lab: Option<Lab>,
    pub(crate) runtime: Runtime,
    network: [u8; 2],
    pub(crate) dir: TempDir,
}

impl Cluster {
    /// Only the broker, with nothing in it.
    pub(crate) fn bare() -> Self {
        Self::configured(|host| format!("listen = '{}:7443'", host(200)))
    }

    /// The same, with the broker's config file made from the address of each host number. Clients go to host 200.
    pub(crate) fn configured(config: impl FnOnce(&dyn Fn(u8) -> Ipv4Addr) -> String) -> Self {
        let (dir, [b, c]) = (tempfile::tempdir().unwrap(), [rand::random_range(16..250), rand::random()]);
        let config = config(&|host| Ipv4Addr::new(127, b, c, host));
        fs::write(dir.path().join("broker.toml"), format!("{config}\nwebhook-allow-net = ['127.{b}.{c}.201/32']"))
            .unwrap();
        super::database::create_broker_dir(&dir.path().join("broker"));
        Self::in_dir(dir, [b, c])
    }

    /// The broker of a cluster that has been stopped, with all that it knew.
    #[allow(dead_code, reason = "only the guest's tests use it")]
    pub(crate) fn from_copy_of(stopped: &std::path::Path) -> Self {
        let dir = tempfile::tempdir().unwrap();
        run(Command::new("cp").arg("-aT").args([stopped, dir.path()])).exits(0);
        let context: Value = serde_json::from_slice(&fs::read(stopped.join("broker/admin.context")).unwrap()).unwrap();
        let octet = |index| context["url"].as_str().unwrap().split('.').nth(index).unwrap().parse().unwrap();
        Self::in_dir(dir, [1, 2].map(octet))
    }

    fn in_dir(dir: TempDir, network: [u8; 2]) -> Self {
        let broker = Self::start_broker(&dir);
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        Self { agents: BTreeMap::new(), broker, lab: None, runtime, network, dir }
    }

    /// The agents' packets cross the lab, which emulates the topology.
    pub(crate) fn with_lab(file: &str) -> Self {
        Self::bare().and_lab(file)
    }

    pub(crate) fn and_lab(self, file: &str) -> Self {
        let mut cluster = self;
        let gateway = |(site, host): (&str, u8)| Gateway {
            site: site.parse().unwrap(),
            inside: cluster.address(host),
            outside: cluster.address(100 + host),
            first_port: PORTS.0,
            last_port: PORTS.1,
        };
        let gateways = [("hq", 1), ("aidc", 2)].map(gateway);
        let listeners = gateways.iter().map(|it| (it.site.clone(), SocketAddr::new(it.inside, NOTIFY_PORT))).collect();
        let config = Config {
            topology: Topology::from_toml(file.as_bytes()).unwrap(),
            attachment: Attachment::Loopback(gateways.into()),
            secret: Secret::new(LAB_SECRET),
            notify: Some((Secret::new(NOTIFY_KEY), listeners)),
        };
        cluster.lab = Some(cluster.runtime.block_on(Lab::start(config)).unwrap());
        fs::write(cluster.path("lab.secret"), LAB_SECRET).unwrap();
        cluster
            .admin(&format!(
                "controller register lab --url {} --secret-file lab.secret",
                cluster.lab(LabCommand::Status).controller_url
            ))
            .exits(0);
        cluster.populate(file);
        cluster
    }

    /// The agents talk to each other directly, over one link that only their pacing limits.
    pub(crate) fn direct(mbit: u64) -> Self {
        let mut cluster = Self::bare();
        cluster.populate(&topology(&[&format!("line hq aidc {mbit}")]));
        cluster
    }

    /// The endpoints' limits are declared, so that no promise depends on how busy the machine is.
    pub(crate) fn populate(&mut self, file: &str) {
        self.populate_with(file, DECLARED);
    }

    pub(crate) fn populate_with(&mut self, file: &str, invite_flags: &str) {
        fs::write(self.path("notify.key"), NOTIFY_KEY).unwrap();
        self.apply(file).exits(0);
        self.admin("tenant create acme --out acme.context").exits(0);
        for name in ["hq", "aidc"] {
            self.admin(&format!("agent invite {name} --site {name} --tenant acme --out {name}.invite {invite_flags}"))
                .exits(0);
            self.start_agent(name, "");
        }
    }

    pub(crate) fn apply(&self, file: &str) -> Ran {
        fs::write(self.path("wan.toml"), file).unwrap();
        self.admin("topology apply wan.toml")
    }

    pub(crate) fn address(&self, host: u8) -> IpAddr {
        Ipv4Addr::new(127, self.network[0], self.network[1], host).into()
    }

    pub(crate) fn notify_address(&self) -> SocketAddr {
        SocketAddr::new(self.address(1), NOTIFY_PORT)
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    fn start_broker(dir: &TempDir) -> Daemon {
        let log = dir.path().join("broker.log");
        let starts = fs::read_to_string(&log).unwrap_or_default().matches("serving").count();
        let mut command = spanlease(dir.path(), "server --dir broker --config broker.toml");
        let mut broker = Daemon::start(command.env("SPANLEASE_LOG", "trace"), log);
        broker.wait_for_log("serving", starts + 1);
        broker
    }

    pub(crate) fn restart_broker(&mut self) {
        self.broker.kill();
        self.broker = Self::start_broker(&self.dir);
    }

    /// `hq` is host 1, and any other is host 2. Its root is the directory `NAME-root`.
    pub(crate) fn agent_command(&self, name: &str, flags: &str) -> Command {
        fs::create_dir_all(self.path(&format!("{name}-root"))).unwrap();
        let host = if name == "hq" { 1 } else { 2 };
        let (inside, outside) = (self.address(host), self.address(if self.lab.is_some() { 100 + host } else { host }));
        let ports = if flags.contains("--ports") { String::new() } else { format!("--ports {}-{}", PORTS.0, PORTS.1) };
        let line = format!(
            "agent run --dir {name}-agent --invite {name}.invite --root {name}-root --bind {inside} --advertise {outside} {ports} \
             --notify-listen {inside}:{NOTIFY_PORT} --notify-key-file notify.key {flags}"
        );
        let mut command = spanlease(self.dir.path(), &line);
        command.env("SPANLEASE_LOG", "trace");
        command
    }

    pub(crate) fn start_agent(&mut self, name: &str, flags: &str) {
        self.start_agent_as(name, self.agent_command(name, flags));
    }

    /// Stops the agent first if it is running, and returns once the broker knows the new process.
    pub(crate) fn start_agent_as(&mut self, name: &str, mut command: Command) {
        self.agents.remove(name);
        let boot = |cluster: &Self| {
            let endpoints = cluster.tenant("endpoint list --json").json();
            let endpoint = endpoints.as_array().unwrap().iter().find(|endpoint| endpoint["name"] == name).unwrap();
            (endpoint["online"] == true, endpoint["agents"][0]["host"]["boot_id"].clone())
        };
        let (_, before) = boot(self);
        let mut agent = Daemon::start(&mut command, self.path(&format!("{name}.log")));
        wait_until("the agent to connect", || {
            assert!(agent.exit_code().is_none(), "{}", agent.log());
            matches!(boot(self), (true, now) if now != before)
        });
        self.agents.insert(name.into(), agent);
    }

    pub(crate) fn agent(&mut self, name: &str) -> &mut Daemon {
        self.agents.get_mut(name).unwrap()
    }

    pub(crate) fn command(&self, context: &str, line: &str) -> Command {
        let mut command = spanlease(self.dir.path(), line);
        command.env("SPANLEASE_CONTEXT", context);
        command
    }

    pub(crate) fn admin(&self, line: &str) -> Ran {
        run(&mut self.command("broker/admin.context", line))
    }

    pub(crate) fn tenant(&self, line: &str) -> Ran {
        run(&mut self.command("acme.context", line))
    }

    /// Copies `hq:/data` to `aidc:/data`, and returns the id once that is admitted.
    pub(crate) fn submit(&self, flags: &str) -> String {
        self.tenant(&format!("copy hq:/data aidc:/data -q {flags}")).exits(0).stdout.trim().into()
    }

    /// The same to the end, with the transfer as JSON.
    pub(crate) fn copy(&self, flags: &str) -> Ran {
        self.tenant(&format!("copy hq:/data aidc:/data --wait --timeout 90s --json {flags}"))
    }

    pub(crate) fn report(&self, transfer: &Value) -> Vec<Value> {
        let lines = self.tenant(&format!("report {} --json", transfer["id"].as_str().unwrap())).exits(0).stdout;
        lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// The paths that have this result, sorted.
    pub(crate) fn with_result(&self, transfer: &Value, result: &str) -> Vec<String> {
        let rows = self.report(transfer).into_iter().filter(|row| row["result"] == result);
        let mut paths: Vec<String> = rows.map(|row| row["path"].as_str().unwrap().into()).collect();
        paths.sort();
        paths
    }

    pub(crate) fn show(&self, id: &str) -> Value {
        let by_command = || self.tenant(&format!("show {id} --json")).exits(0).json();
        let mut task = self.get_as_tenant(&format!("/v1/tasks/{id}")).unwrap_or_else(by_command);
        task.as_object_mut().unwrap().remove("kind");
        task
    }

    /// One try, for polling at far less than a command's cost. The command retries, and says what is wrong.
    fn get_as_tenant(&self, route: &str) -> Option<Value> {
        let context = Context::parse(&fs::read(self.path("acme.context")).ok()?).ok()?;
        let client = http_client(&context.url, context.pin).timeout(Duration::from_secs(10)).build().ok()?;
        let request = client.get(format!("{}{route}", context.url)).bearer_auth(context.token.expose());
        self.runtime.block_on(async { request.send().await?.error_for_status()?.json().await }).ok()
    }

    #[track_caller]
    pub(crate) fn wait_for_transfer(&self, id: &str, what: &str, check: impl Fn(&Value) -> bool) -> Value {
        wait_for(what, || {
            let transfer = self.show(id);
            let settled = !transfer["finished_at"].is_null()
                && transfer["paths"].as_array().unwrap().iter().all(|path| path["held_bps"] == 0);
            assert!(check(&transfer) || !settled, "it ended without {what}: {transfer:#}");
            check(&transfer).then_some(transfer)
        })
    }

    #[track_caller]
    pub(crate) fn wait_for_bytes(&self, id: &str, bytes: u64) -> Value {
        self.wait_for_transfer(id, "progress", |transfer| {
            transfer["transferred_bytes"].as_u64() >= Some(bytes) && transfer["state"] == "running"
        })
    }

    /// Waits for success and for the release, and compares `data` at the two ends.
    #[track_caller]
    pub(crate) fn finish(&self, id: &str) -> Value {
        let transfer = self.tenant(&format!("wait {id} --json --timeout 90s")).exits(0).json();
        super::assert_same_tree(&self.path("hq-root/data"), &self.path("aidc-root/data"));
        self.wait_for_release(id);
        transfer
    }

    #[track_caller]
    pub(crate) fn wait_for_release(&self, id: &str) {
        wait_until("the release", || self.events(id).contains("all bandwidth has been given back"));
        assert!(self.lab.is_none() || self.lab(LabCommand::Status).allocations.is_empty());
    }

    pub(crate) fn events(&self, id: &str) -> String {
        self.tenant(&format!("events {id}")).exits(0).stdout
    }

    pub(super) fn has_lab(&self) -> bool {
        self.lab.is_some()
    }

    pub(crate) fn lab(&self, command: LabCommand) -> Status {
        self.lab.as_ref().unwrap().execute(&command).unwrap()
    }

    pub(crate) fn link(&self, name: &str) -> LinkStatus {
        self.lab(LabCommand::Status).links.into_iter().find(|link| link.name.as_str() == name).unwrap()
    }

    pub(crate) fn change(&self, link: &str, change: Change) {
        self.lab(LabCommand::Link(link.parse().unwrap(), change));
    }

    pub(crate) fn cut(&self, link: &str, cut: bool) {
        self.change(link, Change { cut: Some(cut), ..Change::default() });
    }

    /// Runs a statement in the broker's database. It must give one row of one boolean.
    pub(crate) fn sql(&self, statement: &'static str) -> sqlx::Result<bool> {
        let url = format!("postgres://spanlease@localhost/postgres?host={}", self.path("broker/postgres").display());
        self.runtime.block_on(async {
            sqlx::query_scalar(statement)
                .fetch_one(&mut <sqlx::PgConnection as sqlx::Connection>::connect(&url).await?)
                .await
        })
    }

    pub(crate) fn holds(&self, statement: &'static str) -> bool {
        self.sql(statement).unwrap()
    }

    pub(crate) fn context(&self, file: &str) -> Value {
        serde_json::from_slice(&fs::read(self.path(file)).unwrap()).unwrap()
    }

    /// Calls the API with curl, as the holder of a context file. Returns the status and the body.
    pub(crate) fn curl(&self, context: &str, method: &str, route: &str, extra: &[&str]) -> (u16, String) {
        let mut curl = Command::new("curl");
        curl.args(["-sS", "--noproxy", "*", "-X", method, "-w", "%{http_code}"])
            .args(extra)
            .current_dir(self.dir.path());
        if !context.is_empty() {
            curl.arg("--oauth2-bearer").arg(self.context(context)["token"].as_str().unwrap());
        }
        let output = run(curl.arg(format!("{}{route}", self.context("broker/admin.context")["url"].as_str().unwrap())))
            .exits(0)
            .stdout;
        let (body, status) = output.split_at(output.len() - 3);
        (status.parse().unwrap(), body.into())
    }

    pub(crate) fn post(&self, context: &str, route: &str, body: &Value) -> (u16, Value) {
        let (status, body) = self.curl(context, "POST", route, &["-d", &body.to_string()]);
        (status, serde_json::from_str(&body).unwrap())
    }
}
