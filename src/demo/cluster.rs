//! The demo's processes and their temporary directory.

use std::{
    fs::{self, File},
    net::Ipv4Addr,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Stdio,
    time::{Duration, Instant},
};

use anyhow::{Context, bail, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use rustix::process::{Pid, Signal};
use spanlease_agent::write_private;
use spanlease_api_types::{access::SignInLink, endpoint::Endpoint};
use spanlease_lab::{Attachment, Config, Gateway, LabCommand, Status};
use spanlease_model::{Rate, Secret, topology::Topology};
use tempfile::TempDir;
use tokio::process::{Child, Command};

use crate::{client::Client, commands::lab};

/// As in `wan.toml`.
pub(super) const BASE_RATE: Rate = Rate::mbit(100);
const TOPOLOGY: &str = include_str!("wan.toml");
const PORTS: (u16, u16) = (4433, 4452);
const WAIT_TIMEOUT: Duration = Duration::from_secs(90);

pub(super) struct Cluster {
    /// By name, in the order of their starting.
    processes: Vec<(String, Child)>,
    dir: TempDir,
}

pub(super) async fn wait_for<T>(what: &str, mut check: impl AsyncFnMut() -> Option<T>) -> anyhow::Result<T> {
    let started = Instant::now();
    loop {
        if let Some(value) = check().await {
            return Ok(value);
        }
        ensure!(started.elapsed() < WAIT_TIMEOUT, "gave up waiting for {what}");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

impl Cluster {
    pub(super) fn new() -> anyhow::Result<Self> {
        let dir =
            tempfile::Builder::new().prefix("spanlease-demo-").permissions(fs::Permissions::from_mode(0o700)).tempdir();
        Ok(Self { processes: Vec::new(), dir: dir.context("cannot create a temporary directory")? })
    }

    pub(super) fn dir(&self) -> &Path {
        self.dir.path()
    }

    fn command(&self, words: &str) -> anyhow::Result<Command> {
        let mut command = Command::new(std::env::current_exe()?);
        command
            .args(words.split(' '))
            .current_dir(self.dir())
            .env("SPANLEASE_CONTEXT", "broker/admin.context")
            .env_remove("DATABASE_URL");
        command.stdin(Stdio::null()).kill_on_drop(true);
        Ok(command)
    }

    fn start(&mut self, name: &str, command: &mut Command) -> anyhow::Result<()> {
        let log = File::create(self.dir().join(format!("{name}.log")))?;
        self.processes.push((name.into(), command.stdout(Stdio::null()).stderr(log).spawn()?));
        Ok(())
    }

    async fn run_as_admin(&self, words: &str) -> anyhow::Result<()> {
        let output = self.command(words)?.output().await?;
        ensure!(
            output.status.success(),
            "`spanlease {words}` failed: {}",
            String::from_utf8_lossy(&output.stderr).trim()
        );
        Ok(())
    }

    /// Waits for `check`, and gives up at once with its log if a process dies.
    async fn ready<T>(&mut self, what: &str, mut check: impl AsyncFnMut() -> Option<T>) -> anyhow::Result<T> {
        let mut dead =
            || self.processes.iter_mut().find_map(|(name, child)| child.try_wait().ok()?.map(|_| name.clone()));
        match wait_for(what, async || if let Some(name) = dead() { Some(Err(name)) } else { check().await.map(Ok) })
            .await?
        {
            Ok(value) => Ok(value),
            Err(name) => bail!(
                "the {name} process stopped: {}",
                fs::read_to_string(self.dir().join(format!("{name}.log")))?.lines().last().unwrap_or_default()
            ),
        }
    }

    pub(super) async fn lab(&self, command: LabCommand) -> anyhow::Result<Status> {
        spanlease_lab::send_command(&self.dir().join(lab::SOCKET), &command).await
    }

    /// Starts everything, and returns the tenant's client once both endpoints are online.
    pub(super) async fn set_up(&mut self, source: &Path) -> anyhow::Result<Client> {
        let dir = self.dir().to_owned();
        // A loopback network of its own, so that several demos can run at once.
        let (b, c) = (rand::random_range(16..250), rand::random());
        let gateway = |site: &str, host: u8| {
            let [inside, outside] = [host, 100 + host].map(|d| Ipv4Addr::new(127, b, c, d).into());
            anyhow::Ok(Gateway { site: site.parse()?, inside, outside, first_port: PORTS.0, last_port: PORTS.1 })
        };
        let gateways = vec![gateway("hq", 1)?, gateway("aidc", 2)?];
        let secret = Secret::new(format!("whsec_{}", BASE64_STANDARD.encode(rand::random::<[u8; 32]>())));
        let key = Secret::new(BASE64_STANDARD.encode(rand::random::<[u8; 32]>()));
        let listeners =
            gateways.iter().map(|gateway| (gateway.site.clone(), (gateway.inside, PORTS.0 - 1).into())).collect();
        write_private(&dir.join("lab.secret"), secret.expose().as_bytes())?;
        write_private(&dir.join("notify.key"), key.expose().as_bytes())?;
        let attachment = Attachment::Loopback(gateways.clone());
        let config = Config {
            topology: Topology::from_toml(TOPOLOGY.as_bytes())?,
            attachment,
            secret,
            notify: Some((key, listeners)),
        };
        write_private(&dir.join(lab::CONFIG), &serde_json::to_vec_pretty(&config)?)?;
        fs::write(dir.join("wan.toml"), TOPOLOGY)?;
        fs::create_dir(dir.join("aidc-root"))?;

        self.start("broker", &mut self.command("server --dir broker --listen 127.0.0.1:0")?)?;
        self.start("lab", &mut self.command("lab run --dir .")?)?;
        let status = self
            .ready("the lab", async || {
                spanlease_lab::send_command(&dir.join(lab::SOCKET), &LabCommand::Status).await.ok()
            })
            .await?;
        self.ready("the broker", async || dir.join("broker/admin.context").exists().then_some(())).await?;
        self.run_as_admin(&format!("controller register lab --url {} --secret-file lab.secret", status.controller_url))
            .await?;
        self.run_as_admin("topology apply wan.toml").await?;
        self.run_as_admin("tariff set default --currency EUR --per-tb 20 --per-deadline-gbps 1.5 --per-gbps-hour 4")
            .await?;
        self.run_as_admin("tenant create acme --out acme.context").await?;
        for Gateway { site, inside, outside, first_port, last_port } in gateways {
            self.run_as_admin(&format!("agent invite {site} --site {site} --tenant acme --out {site}.invite")).await?;
            let mut agent = self.command(&format!(
                "agent run --dir {site}-agent --invite {site}.invite --bind {inside} --advertise {outside} --ports {first_port}-{last_port} \
                 --notify-listen {inside}:{} --notify-key-file notify.key --allow-net 127.0.0.1/32",
                first_port - 1
            ))?;
            if site.as_str() == "hq" {
                agent.arg("--read-only").arg("--root").arg(source)
            } else {
                agent.args(["--root", "aidc-root"])
            };
            self.start(&format!("{site}-agent"), &mut agent)?;
        }
        let client = Client::open(Some(&dir.join("acme.context")))?;
        let online = async || {
            client
                .list::<Endpoint>("/endpoints", &[], 2)
                .await
                .ok()
                .filter(|endpoints| endpoints.iter().all(|it| it.online))
        };
        self.ready("the agents", online).await?;
        Ok(client)
    }

    /// Links that sign in to the portal.
    pub(super) async fn portal(&self) -> anyhow::Result<String> {
        let mut text =
            String::from("The portal is open while the demo runs; --keep leaves it running. Each link works once.");
        for (who, context) in [("the tenant", "acme.context"), ("an operator", "broker/admin.context")] {
            let link: SignInLink = Client::open(Some(&self.dir().join(context)))?.post("/sign-in-links", &()).await?;
            text += &format!("\n  as {who}: {}", link.url.expose());
        }
        Ok(text)
    }

    pub(super) fn next_steps(&self) -> anyhow::Result<String> {
        let (dir, program) = (self.dir().display(), std::env::current_exe()?);
        let url = Client::open(Some(&self.dir().join("acme.context")))?.context.url;
        Ok(format!(
            "\nThe link is repaired, and everything keeps running until Ctrl-C. In another terminal:\n\n  \
             export SPANLEASE_CONTEXT={dir}/acme.context PATH=\"{}:$PATH\"\n  \
             spanlease copy hq:/ aidc:/again --within 10m --wait\n  \
             spanlease lab set north --dir {dir} --loss 0.01    # or --cut, --repair, --rate 300Mbit/s\n  \
             spanlease doctor hq aidc\n  \
             spanlease portal    # another link to the portal\n\n\
             The API's docs are at {url}/docs/. The logs, the copy and broker/admin.context are in {dir}.",
            program.parent().unwrap_or(&program).display()
        ))
    }

    /// Stops the processes, newest first, and removes the directory.
    pub(super) async fn shut_down(mut self) {
        while let Some((_, mut child)) = self.processes.pop() {
            if let Some(pid) = child.id().and_then(|id| Pid::from_raw(id as i32)) {
                let _ = rustix::process::kill_process(pid, Signal::TERM);
            }
            let _ = tokio::time::timeout(Duration::from_secs(10), child.wait()).await;
        }
        // A copied directory may be read-only, which would keep its contents from being removed.
        let mut pending: Vec<PathBuf> = vec![self.dir().join("aidc-root")];
        while let Some(dir) = pending.pop() {
            let _ = fs::set_permissions(&dir, fs::Permissions::from_mode(0o700));
            let entries = fs::read_dir(dir).into_iter().flatten().flatten();
            pending.extend(
                entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).map(|entry| entry.path()),
            );
        }
    }
}
