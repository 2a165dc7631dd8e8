//! The rules that bring a route's TCP connections to the agent.

use std::{
    io,
    net::SocketAddr,
    sync::{Arc, Weak},
};

use ipnet::IpNet;
use parking_lot::Mutex;
use spanlease_model::problem::{Code, Failure};
use spanlease_multipath::{UNROUTED, keep_unrouted};
use tokio::net::{TcpSocket, TcpStream};
use uuid::Uuid;

use crate::nft::{self, Direction, Tables};

/// TCP in this direction goes to a local port instead.
pub(crate) type Rule = (Direction, u16);

/// It comes just before the usual destination NAT.
fn script(table: &str, rules: &[Rule]) -> String {
    let statement =
        |(direction, port): &Rule| format!("{} meta l4proto tcp redirect to :{port};", direction.expression());
    let rules: String = rules.iter().map(statement).collect();
    let behind = format!("chain behind {{ type nat hook prerouting priority -101; {rules} }}");
    let local = format!("chain local {{ type nat hook output priority -101; meta mark {UNROUTED} return; {rules} }}");
    format!("table inet {table} {{ flags owner; {behind}; {local}; }}")
}

fn refused(cause: String) -> Failure {
    Failure::new(Code::Forbidden, format!("a route needs nftables, Linux 5.12 and CAP_NET_ADMIN: {cause}"))
}

/// What this agent lacks for a route. It changes nothing, and an agent with no prefixes is not even asked.
pub async fn cannot_route(allowed: &[IpNet]) -> Option<String> {
    let direction = Direction::between(allowed, allowed).into_iter().next()?;
    nft::check(&script("spanlease_trial", &[(direction, 1)])).await.err().map(|cause| refused(cause).detail)
}

type RouteRules = (Uuid, Vec<Rule>);

/// The rules of all of this agent's routes.
#[derive(Default)]
pub struct RedirectTables(Mutex<Vec<Weak<RouteRules>>>);

/// Dropping it removes the rules.
pub(crate) struct RedirectTable {
    pub(crate) tables: Tables,
    _claim: Arc<RouteRules>,
}

impl RedirectTables {
    /// Returns once the rules are in force.
    pub(crate) async fn start(&self, service: Uuid, rules: Vec<Rule>) -> Result<RedirectTable, Failure> {
        let (table, claim) = (nft::table_name(service), self.claim(service, rules)?);
        let tables = Tables::hold(&script(&table, &claim.1), &format!("inet {table}")).await.map_err(refused)?;
        Ok(RedirectTable { tables, _claim: claim })
    }

    fn claim(&self, service: Uuid, rules: Vec<Rule>) -> Result<Arc<RouteRules>, Failure> {
        let mut claims = self.0.lock();
        claims.retain(|claim| claim.strong_count() > 0);
        let collides = |theirs: &[Rule]| theirs.iter().any(|a| rules.iter().any(|b| a.0.collides_with(&b.0)));
        if let Some(other) = claims.iter().filter_map(Weak::upgrade).find(|other| collides(&other.1)) {
            return Err(Failure::new(Code::InUse, format!("route {} takes some of the same connections", other.0)));
        }
        let claim = Arc::new((service, rules));
        claims.push(Arc::downgrade(&claim));
        Ok(claim)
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
            keep_unrouted(&socket2::SockRef::from(&socket));
            socket.connect(address).await
        };
        match connect.await {
            Ok(stream) => return Ok(stream),
            Err(error) => last = error,
        }
    }
    Err(last)
}
