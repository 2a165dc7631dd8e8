//! The guest's links, `north` and `south`, with a broker and two agents that all its tests share.

use std::{
    collections::BTreeMap,
    fs,
    ops::Deref,
    path::Path,
    process::Command,
    sync::{LazyLock, Mutex, MutexGuard},
};

use serde_json::Value;
use tempfile::TempDir;

use crate::support::*;

/// Names the directory that [`prepare`] made.
pub(crate) const PREPARED: &str = "SPANLEASE_PREPARED";
pub(crate) const LINKS: [&str; 2] = ["north", "south"];

/// Each link's capacity, unless a test changes it.
pub(crate) const MBIT: u32 = 50;

/// The topology, with one `more` line for each link.
pub(crate) fn links(mbit: u32, more: &str) -> String {
    let link = |n: usize| format!("{} hq aidc {mbit} addresses = ['10.77.{n}.1', '10.77.{n}.2']\n{more}", LINKS[n]);
    topology(&[&link(0), &link(1)])
}

/// Sets a broker up on the host, since making a database takes the guest a minute.
pub(crate) fn prepare() -> TempDir {
    let cluster = Cluster::bare();
    cluster.apply(&links(MBIT, "")).exits(0);
    cluster.admin("tenant create acme --out acme.context").exits(0);
    for name in ["hq", "aidc"] {
        cluster.admin(&format!("agent invite {name} --site {name} --tenant acme --out {name}.invite")).exits(0);
    }
    drop(cluster.broker);
    cluster.dir
}

#[track_caller]
pub(crate) fn shell(script: &str) -> String {
    run(Command::new("sh").args(["-ec", script])).exits(0).stdout
}

/// These filters come after any that drops. The first takes heartbeats and acknowledgements out of the count.
fn count_roce(link: usize) {
    let add =
        |pref| format!("tc filter add dev b{link} ingress pref {pref} protocol ip u32 match ip dport 4791 0xffff");
    shell(&format!("{} match u16 0 0xfc00 at 2 action pass; {} action pass", add(60_000), add(60_001)));
}

/// By one filter on `aidc`'s end of a link.
pub(crate) fn bytes_matched(link: usize, pref: u16) -> i64 {
    let shown = shell(&format!("tc -s filter show dev b{link} ingress pref {pref}"));
    shown.split("Sent ").nth(1).and_then(|rest| rest.split(' ').next()?.parse().ok()).expect(&shown)
}

struct Shared {
    cluster: Cluster,
    /// What each agent was started with.
    flags: BTreeMap<&'static str, String>,
}

static SHARED: LazyLock<Mutex<Shared>> = LazyLock::new(|| {
    let prepared = std::env::var_os(PREPARED).expect("this test runs only in the guest");
    // This copies it into the overlay, where a build on the host cannot replace it.
    run(Command::new("touch").arg(BINARY)).exits(0);
    shell("for device in a0 b0 a1 b1; do tc qdisc add dev $device root netem delay 2ms limit 10000; done");
    Mutex::new(Shared { cluster: Cluster::from_copy_of(Path::new(&prepared)), flags: BTreeMap::new() })
});

/// One test's turn. Its faults and data go with it.
pub(crate) struct Wan(MutexGuard<'static, Shared>);

impl Deref for Wan {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.0.cluster
    }
}

impl Wan {
    pub(crate) fn with_agents(flags: &str) -> Self {
        let mut wan = Self(SHARED.lock().unwrap_or_else(|poisoned| poisoned.into_inner()));
        shell("for device in a0 b0 a1 b1; do tc qdisc add dev $device clsact; done");
        (0..2).for_each(count_roce);
        ["hq", "aidc"].into_iter().for_each(|name| wan.start_agent(name, "", flags));
        wan
    }

    /// `wrapper` is a command that runs the agent.
    pub(crate) fn agent_command(&self, name: &str, wrapper: &str, flags: &str) -> Command {
        fs::create_dir_all(self.path(&format!("{name}-root"))).unwrap();
        let line = format!("agent run --dir {name}-agent --invite {name}.invite --root {name}-root {flags}");
        // The broker and the polling commands belong on other hosts, and must not starve the lanes here.
        let mut command = Command::new("nice");
        command.args(["-n", "-5"]);
        command.args(wrapper.split_whitespace()).arg(BINARY).args(line.split_whitespace());
        command.current_dir(self.dir.path()).env("SPANLEASE_LOG", "debug");
        command
    }

    /// Does nothing if it runs like that already.
    pub(crate) fn start_agent(&mut self, name: &'static str, wrapper: &str, flags: &str) {
        let started = format!("{wrapper} {flags}");
        if self.0.flags.insert(name, started.clone()) != Some(started) {
            let command = self.agent_command(name, wrapper, flags);
            self.0.cluster.start_agent_as(name, command);
        }
    }

    fn drop_packets(&self, link: usize, matching: &str) {
        for side in ["a", "b"] {
            shell(&format!("tc filter add dev {side}{link} ingress protocol ip u32 match {matching} action drop"));
        }
    }

    /// Silently: both devices stay up.
    pub(crate) fn cut(&self, link: usize) {
        self.drop_packets(link, "u32 0 0");
    }

    pub(crate) fn block_roce(&self, link: usize) {
        self.drop_packets(link, "ip dport 4791 0xffff");
    }

    pub(crate) fn repair(&self, link: usize) {
        shell(&format!("tc filter del dev a{link} ingress; tc filter del dev b{link} ingress"));
        count_roce(link);
    }

    /// What has reached `aidc` on a link in RoCE packets of 1 KiB or more, since the test began or the link was repaired.
    pub(crate) fn rdma_bytes(&self, link: usize) -> i64 {
        bytes_matched(link, 60_001)
    }

    /// Waits until RDMA has carried `bytes` more on each of these links.
    #[track_caller]
    pub(crate) fn wait_for_rdma(&self, links: &[usize], bytes: i64) {
        let before = [0, 1].map(|link| self.rdma_bytes(link));
        wait_until("data over RDMA", || links.iter().all(|&link| self.rdma_bytes(link) > before[link] + bytes));
    }
}

impl Drop for Wan {
    fn drop(&mut self) {
        if std::thread::panicking() {
            // Stopping the agents shows their logs.
            self.0.flags.clear();
            self.0.cluster.agents.clear();
        }
        shell("for device in a0 b0 a1 b1; do tc qdisc del dev $device clsact; ip link set $device up; done");
        for name in ["hq", "aidc"] {
            let _ = fs::remove_dir_all(self.path(&format!("{name}-root/data")));
        }
    }
}

/// A transfer's path over one link.
pub(crate) fn path(transfer: &Value, link: usize) -> &Value {
    transfer["paths"].as_array().unwrap().iter().find(|path| path["links"][0] == LINKS[link]).unwrap()
}
