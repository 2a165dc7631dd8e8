//! Test hosts in network namespaces of their own.

use std::{fs::File, os::fd::AsFd, path::Path, process::Command, thread};

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use super::{BINARY, run};

/// It is deleted when dropped, and its links with it.
pub(crate) struct Namespace(String);

impl Namespace {
    pub(crate) fn new() -> Self {
        let name = format!("spanlease-test-{:08x}", rand::random::<u32>());
        run(Command::new("ip").args(["netns", "add", &name])).exits(0);
        let namespace = Self(name);
        namespace.run("ip link set lo up");
        namespace
    }

    pub(crate) fn name(&self) -> &str {
        &self.0
    }

    /// Runs `open` inside the namespace. A socket that it makes stays there.
    pub(crate) fn enter<T: Send>(&self, open: impl FnOnce() -> T + Send) -> T {
        let namespace = File::open(Path::new("/run/netns").join(&self.0)).unwrap();
        let inside = || {
            move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network)).unwrap();
            open()
        };
        thread::scope(|scope| scope.spawn(inside).join().unwrap())
    }

    /// `line` is split at spaces.
    pub(crate) fn command(&self, line: &str) -> Command {
        let mut command = Command::new("ip");
        command.args(["netns", "exec", &self.0]).args(line.split_whitespace());
        command
    }

    pub(crate) fn spanlease(&self, dir: &Path, context: &str, line: &str) -> Command {
        let mut command = self.command("");
        command
            .arg(BINARY)
            .args(line.split_whitespace())
            .current_dir(dir)
            .env_remove("DATABASE_URL")
            .env("SPANLEASE_CONTEXT", context);
        command
    }

    #[track_caller]
    pub(crate) fn run(&self, line: &str) -> String {
        run(&mut self.command(line)).exits(0).stdout
    }

    /// A veth pair named `device` at both ends, with this host at `NETWORK.1` and the other at `NETWORK.2`.
    pub(crate) fn join(&self, other: &Self, device: &str, network: &str) {
        self.run(&format!("ip link add {device} type veth peer name {device} netns {}", other.0));
        for (host, namespace) in [(1, self), (2, other)] {
            namespace.run(&format!("ip addr add {network}.{host}/24 dev {device}"));
            namespace.run(&format!("ip link set {device} up"));
        }
    }

    /// Has a firewall drop the arriving packets that match, in nftables' words. Its table is `ip wall`.
    pub(crate) fn drop_arriving(&self, packets: &str) {
        self.run("nft add table ip wall ; add chain ip wall in { type filter hook input priority 0 ; }");
        self.run(&format!("nft add rule ip wall in {packets} drop"));
    }

    pub(crate) fn received_bytes(&self, device: &str) -> u64 {
        self.run(&format!("cat /sys/class/net/{device}/statistics/rx_bytes")).trim().parse().unwrap()
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        run(Command::new("ip").args(["netns", "del", &self.0]));
    }
}
