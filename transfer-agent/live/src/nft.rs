//! nftables rules that never outlive the agent.
//!
//! Their tables are owned by an `nft` child that waits on a pipe from the agent. However the agent ends, the pipe closes, the
//! child exits, and the kernel removes the tables. Nothing is left for a later run to clean up.

use std::{path::PathBuf, process::Stdio, time::Duration};

use ipnet::IpNet;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    process::{Child, ChildStdin, Command},
};
use uuid::Uuid;

const ANSWERS_WITHIN: Duration = Duration::from_secs(10);
const SILENT: &str = "nft does not answer";

/// From these hosts to those. The prefixes are of one family.
#[derive(Clone)]
pub(crate) struct Direction {
    pub(crate) from: Vec<IpNet>,
    pub(crate) to: Vec<IpNet>,
}

impl Direction {
    /// One for each family that both ends have.
    pub(crate) fn between(from: &[IpNet], to: &[IpNet]) -> Vec<Self> {
        let of = |nets: &[IpNet], v4| Vec::from_iter(nets.iter().copied().filter(|net| net.addr().is_ipv4() == v4));
        let both = [true, false].map(|v4| Self { from: of(from, v4), to: of(to, v4) });
        both.into_iter().filter(|it| !it.from.is_empty() && !it.to.is_empty()).collect()
    }

    pub(crate) fn is_ipv4(&self) -> bool {
        self.from.iter().all(|net| net.addr().is_ipv4())
    }

    pub(crate) fn family(&self) -> &'static str {
        if self.is_ipv4() { "ip" } else { "ip6" }
    }

    pub(crate) fn collides_with(&self, other: &Self) -> bool {
        let overlap = |a: &[IpNet], b: &[IpNet]| a.iter().any(|a| b.iter().any(|b| a.contains(b) || b.contains(a)));
        overlap(&self.from, &other.from) && overlap(&self.to, &other.to)
    }

    /// What a rule matches its packets by.
    pub(crate) fn expression(&self) -> String {
        let set = |nets: &[IpNet]| nets.iter().map(|net| net.trunc().to_string()).collect::<Vec<_>>().join(", ");
        let (family, from, to) = (self.family(), set(&self.from), set(&self.to));
        format!("{family} saddr {{ {from} }} {family} daddr {{ {to} }}")
    }
}

pub(crate) fn table_name(service: Uuid) -> String {
    format!("spanlease_{}_{:08x}", service.simple(), rand::random::<u32>())
}

/// Starts `nft`, and writes `input` to it.
async fn nft(arguments: &[&str], input: &str) -> Result<(Child, Option<ChildStdin>), String> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let places = std::env::split_paths(&path).chain(["/usr/sbin", "/sbin"].map(PathBuf::from));
    let program = places.map(|dir| dir.join("nft")).find(|file| file.is_absolute() && file.is_file());
    let mut command = Command::new(program.ok_or("nft is not installed")?);
    // With no home it keeps no history, and in a group of its own Ctrl-C reaches only the agent.
    command.args(arguments).env_clear().env("HOME", "/nonexistent").process_group(0).kill_on_drop(true);
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .map_err(|error| error.to_string())?;
    let mut pipe = child.stdin.take();
    if let Some(pipe) = &mut pipe {
        // If it has died already, its own error is the better one.
        let _ = pipe.write_all(input.as_bytes()).await;
    }
    Ok((child, pipe))
}

fn complaint(stderr: &[u8]) -> String {
    format!("nft says \"{}\"", String::from_utf8_lossy(stderr).lines().next().unwrap_or("nothing"))
}

/// Says why the kernel would not take these tables, and changes nothing.
pub(crate) async fn check(script: &str) -> Result<(), String> {
    let (child, _) = nft(&["--check", "--file", "-"], &format!("{script}\n")).await?;
    let output = tokio::time::timeout(ANSWERS_WITHIN, child.wait_with_output()).await.map_err(|_| SILENT)?;
    let output = output.map_err(|error| error.to_string())?;
    if output.status.success() { Ok(()) } else { Err(complaint(&output.stderr)) }
}

/// Dropping it removes the tables.
pub(crate) struct Tables {
    child: Child,
    _pipe: Option<ChildStdin>,
}

impl Tables {
    /// Returns once they are in force. The script is one line, and so one transaction. `one` is a table's family and name.
    pub(crate) async fn hold(script: &str, one: &str) -> Result<Self, String> {
        // The second command answers on stdout only if the first has made the table.
        let (mut child, pipe) = nft(&["--interactive"], &format!("{script}\nlist table {one}\n")).await?;
        let (Some(stdout), Some(mut stderr)) = (child.stdout.as_mut(), child.stderr.take()) else {
            return Err(SILENT.into());
        };
        let listed = async {
            let mut lines = BufReader::new(stdout).lines();
            while let Ok(Some(line)) = lines.next_line().await {
                if line == "}" {
                    return Some(());
                }
            }
            None
        };
        let mut message = [0; 512];
        tokio::select! {
            Some(()) = listed => Ok(()),
            len = stderr.read(&mut message) => Err(complaint(&message[..len.unwrap_or(0)])),
            () = tokio::time::sleep(ANSWERS_WITHIN) => Err(SILENT.into()),
        }?;
        Ok(Self { child, _pipe: pipe })
    }

    /// Returns if something else has ended the child, and so removed the rules.
    pub(crate) async fn lost(&mut self) -> &'static str {
        let _ = self.child.wait().await;
        "the nft process that held the route's rules has ended"
    }
}
