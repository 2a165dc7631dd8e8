//! The nftables rules that bring a route's connections to the agent.
//!
//! Each route's table is owned by an `nft` child that waits on a pipe from the agent. However the agent ends, the pipe
//! closes, the child exits, and the kernel removes the table. Nothing is left for a later run to clean up.

use std::{
    io,
    net::SocketAddr,
    path::PathBuf,
    process::Stdio,
    sync::{Arc, Weak},
    time::Duration,
};

use ipnet::IpNet;
use parking_lot::Mutex;
use spanlease_model::problem::{Code, Failure};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpSocket, TcpStream},
    process::{Child, ChildStdin, Command},
};
use uuid::Uuid;

/// Marks the agent's connection to its broker, which must never depend on a route.
const UNROUTED: u32 = 0x5350_4c00;
const NFT_ANSWERS_WITHIN: Duration = Duration::from_secs(10);

/// TCP from these hosts to those goes to a local port instead. The prefixes are of one family.
pub(crate) struct Rule {
    pub(crate) from: Vec<IpNet>,
    pub(crate) to: Vec<IpNet>,
    pub(crate) port: u16,
}

impl Rule {
    fn collides_with(&self, other: &Self) -> bool {
        let overlap = |a: &[IpNet], b: &[IpNet]| a.iter().any(|a| b.iter().any(|b| a.contains(b) || b.contains(a)));
        overlap(&self.from, &other.from) && overlap(&self.to, &other.to)
    }

    fn statement(&self) -> String {
        let set = |nets: &[IpNet]| nets.iter().map(|net| net.trunc().to_string()).collect::<Vec<_>>().join(", ");
        let family = if self.from.iter().all(|net| net.addr().is_ipv4()) { "ip" } else { "ip6" };
        let (from, to, port) = (set(&self.from), set(&self.to), self.port);
        format!("{family} saddr {{ {from} }} {family} daddr {{ {to} }} meta l4proto tcp redirect to :{port};")
    }
}

/// One line, and so one transaction. It comes just before the usual destination NAT.
fn script(table: &str, rules: &[Rule]) -> String {
    let rules: String = rules.iter().map(Rule::statement).collect();
    let behind = format!("chain behind {{ type nat hook prerouting priority -101; {rules} }}");
    let local = format!("chain local {{ type nat hook output priority -101; meta mark {UNROUTED} return; {rules} }}");
    format!("table inet {table} {{ flags owner; {behind}; {local}; }}\n")
}

fn refused(cause: impl std::fmt::Display) -> Failure {
    Failure::new(Code::Forbidden, format!("a route needs nftables, Linux 5.12 and CAP_NET_ADMIN: {cause}"))
}

/// Starts `nft`, and writes `input` to it.
async fn nft(arguments: &[&str], input: &str) -> Result<(Child, Option<ChildStdin>), Failure> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let places = std::env::split_paths(&path).chain(["/usr/sbin", "/sbin"].map(PathBuf::from));
    let program = places.map(|dir| dir.join("nft")).find(|file| file.is_absolute() && file.is_file());
    let mut command = Command::new(program.ok_or_else(|| refused("nft is not installed"))?);
    // With no home it keeps no history, and in a group of its own Ctrl-C reaches only the agent.
    command.args(arguments).env_clear().env("HOME", "/nonexistent").process_group(0).kill_on_drop(true);
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().map_err(refused)?;
    let mut pipe = child.stdin.take();
    if let Some(pipe) = &mut pipe {
        // If it has died already, its own error is the better one.
        let _ = pipe.write_all(input.as_bytes()).await;
    }
    Ok((child, pipe))
}

fn nft_error(stderr: &[u8]) -> Failure {
    refused(format_args!("nft says \"{}\"", String::from_utf8_lossy(stderr).lines().next().unwrap_or("nothing")))
}

/// What this agent lacks for a route. It changes nothing, and an agent with no prefixes is not even asked.
pub async fn cannot_route(allowed: &[IpNet]) -> Option<String> {
    let net = *allowed.first()?;
    let trial = async {
        let script = script("spanlease_trial", &[Rule { from: vec![net], to: vec![net], port: 1 }]);
        let (child, _) = nft(&["--check", "--file", "-"], &script).await?;
        let output = child.wait_with_output().await.map_err(refused)?;
        if output.status.success() { Ok(()) } else { Err(nft_error(&output.stderr)) }
    };
    let tried = tokio::time::timeout(NFT_ANSWERS_WITHIN, trial).await.map_err(refused).flatten();
    tried.err().map(|failure| failure.detail)
}

type RouteRules = (Uuid, Vec<Rule>);

/// The rules of all of this agent's routes.
#[derive(Default)]
pub struct RedirectTables(Mutex<Vec<Weak<RouteRules>>>);

/// Dropping it removes the rules.
pub(crate) struct RedirectTable {
    child: Child,
    _pipe: Option<ChildStdin>,
    _claim: Arc<RouteRules>,
}

impl RedirectTables {
    /// Returns once the rules are in force.
    pub(crate) async fn start(&self, service: Uuid, rules: Vec<Rule>) -> Result<RedirectTable, Failure> {
        let table = format!("spanlease_{}_{:08x}", service.simple(), rand::random::<u32>());
        // The second command answers on stdout only if the first has made the table.
        let input = format!("{}list table inet {table}\n", script(&table, &rules));
        let claim = self.claim(service, rules)?;
        let (mut child, pipe) = nft(&["--interactive"], &input).await?;
        let (Some(stdout), Some(mut stderr)) = (child.stdout.as_mut(), child.stderr.take()) else {
            return Err(refused("nft cannot be heard"));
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
            len = stderr.read(&mut message) => Err(nft_error(&message[..len.unwrap_or(0)])),
            () = tokio::time::sleep(NFT_ANSWERS_WITHIN) => Err(refused("nft does not answer")),
        }?;
        Ok(RedirectTable { child, _pipe: pipe, _claim: claim })
    }

    fn claim(&self, service: Uuid, rules: Vec<Rule>) -> Result<Arc<RouteRules>, Failure> {
        let mut claims = self.0.lock();
        claims.retain(|claim| claim.strong_count() > 0);
        let collides = |theirs: &[Rule]| theirs.iter().any(|a| rules.iter().any(|b| a.collides_with(b)));
        if let Some(other) = claims.iter().filter_map(Weak::upgrade).find(|other| collides(&other.1)) {
            return Err(Failure::new(Code::InUse, format!("route {} takes some of the same connections", other.0)));
        }
        let claim = Arc::new((service, rules));
        claims.push(Arc::downgrade(&claim));
        Ok(claim)
    }
}

impl RedirectTable {
    /// Returns if something else has ended the child, and so removed the rules.
    pub(crate) async fn lost(&mut self) -> Failure {
        let _ = self.child.wait().await;
        Failure::new(Code::Unavailable, "the nft process that held the route's rules has ended")
    }
}

/// Where a redirected connection was going.
pub(crate) fn original_destination(stream: &TcpStream) -> Option<SocketAddr> {
    let socket = socket2::SockRef::from(stream);
    if stream.local_addr().ok()?.is_ipv4() { socket.original_dst_v4() } else { socket.original_dst_v6() }
        .ok()?
        .as_socket()
}

/// Connects in a way that no route of this agent's captures.
pub async fn connect_unrouted(host_and_port: &str) -> io::Result<TcpStream> {
    let mut last = io::Error::from(io::ErrorKind::NotFound);
    for address in tokio::net::lookup_host(host_and_port).await? {
        let connect = async {
            let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            // Without the privilege for this, there can be no route either.
            let _ = socket2::SockRef::from(&socket).set_mark(UNROUTED);
            socket.connect(address).await
        };
        match connect.await {
            Ok(stream) => return Ok(stream),
            Err(error) => last = error,
        }
    }
    Err(last)
}
