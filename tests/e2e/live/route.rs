//! Routes among three sites, each a gateway with a host behind it.

mod packets;

use std::fs;

use tempfile::TempDir;

use super::*;

const SITES: [&str; 3] = ["hq", "aidc", "metro"];
/// With the sites' indices, and the link's network.
const LINKS: [(&str, usize, usize, &str); 4] =
    [("north", 0, 1, "10.77.1"), ("south", 0, 1, "10.77.2"), ("west", 0, 2, "10.77.3"), ("east", 2, 1, "10.77.4")];

/// Site N has `10.N.0.0/24` and `fd0N::/64`, counting from 1. The gateways forward nothing themselves.
struct Wan {
    agents: Vec<Daemon>,
    _broker: Daemon,
    gateways: [Namespace; 3],
    hosts: [Namespace; 3],
    dir: TempDir,
}

fn host(site: usize, v6: bool, port: u16) -> SocketAddr {
    let n = site + 1;
    SocketAddr::new(if v6 { format!("fd0{n}::2") } else { format!("10.{n}.0.2") }.parse().unwrap(), port)
}

impl Wan {
    fn new() -> Self {
        let (dir, [gateways, hosts]) =
            (tempfile::tempdir().unwrap(), [(); 2].map(|()| SITES.map(|_| Namespace::new())));
        for (n, (gateway, host)) in (1..).zip(gateways.iter().zip(&hosts)) {
            gateway.join(host, "lan", &format!("10.{n}.0"));
            gateway.run(&format!("ip addr add fd0{n}::1/64 dev lan nodad"));
            host.run(&format!("ip addr add fd0{n}::2/64 dev lan nodad"));
            host.run(&format!("ip route add default via 10.{n}.0.1"));
            host.run(&format!("ip route add default via fd0{n}::1"));
        }
        let links = LINKS.map(|(name, a, b, network)| {
            gateways[a].join(&gateways[b], name, network);
            format!("{name} {} {} 200 addresses = ['{network}.1', '{network}.2']", SITES[a], SITES[b])
        });
        gateways[1].run("ip route add 10.77.3.1 via 10.77.2.1");
        fs::write(dir.path().join("wan.toml"), topology(&links.each_ref().map(String::as_str))).unwrap();
        let mut server = gateways[0].spanlease(dir.path(), "", "server --dir d --listen 10.77.3.1:7443");
        let mut broker = Daemon::start(&mut server, dir.path().join("broker.log"));
        broker.wait_for_log("serving https://", 1);
        let invites = SITES.map(|site| format!("agent invite {site} --site {site} --tenant acme"));
        for line in
            ["topology apply wan.toml", "tenant create acme"].into_iter().chain(invites.iter().map(String::as_str))
        {
            run(&mut gateways[0].spanlease(dir.path(), "d/admin.context", line)).exits(0);
        }
        let mut wan = Self { agents: Vec::new(), _broker: broker, gateways, hosts, dir };
        wan.agents = (0..3).map(|site| wan.agent(site, "")).collect();
        wan
    }

    /// `wrapper` is a command that runs the agent. Returns once the broker has heard from it.
    fn agent(&self, site: usize, wrapper: &str) -> Daemon {
        let (name, n) = (SITES[site], site + 1);
        let boot = || {
            let endpoints = self.tenant("endpoint list --json").json();
            endpoints.as_array().unwrap().iter().find(|it| it["name"] == name).unwrap()["agents"][0]["host"]["boot_id"]
                .clone()
        };
        let line =
            format!("agent run --dir {name} --invite {name}.invite --allow-net 10.{n}.0.0/24 --allow-net fd0{n}::/64");
        let (before, mut command) = (boot(), self.gateways[site].command(wrapper));
        command.arg(BINARY).args(line.split(' ')).current_dir(self.dir.path());
        let agent = Daemon::start(&mut command, self.dir.path().join(format!("{name}.log")));
        wait_until("the agent", || boot() != before);
        agent
    }

    fn tenant(&self, line: &str) -> Ran {
        run(&mut self.gateways[0].spanlease(self.dir.path(), "acme.context", line))
    }

    fn tables(&self, site: usize) -> usize {
        self.gateways[site].run("nft list tables").lines().count()
    }

    /// An echo server on the site's host. Port 0 takes any.
    fn serve(&self, site: usize, v6: bool, port: u16) -> SocketAddr {
        let server = self.hosts[site].enter(|| TcpListener::bind(host(site, v6, port)).unwrap());
        let address = server.local_addr().unwrap();
        echo(server);
        address
    }

    fn connect(&self, site: usize, to: SocketAddr) -> TcpStream {
        self.hosts[site].enter(|| connect(to))
    }
}

/// As NCCL's ranks do, they all connect before any has spoken: 128 of them, with 17 sockets each.
fn assert_many_connections(wan: &Wan) {
    use rustix::process::{Resource::Nofile, Rlimit, getrlimit, setrlimit};
    setrlimit(Nofile, Rlimit { current: getrlimit(Nofile).maximum, ..getrlimit(Nofile) }).unwrap();
    let servers =
        wan.hosts[1].enter(|| Vec::from_iter((0..128).map(|_| TcpListener::bind(host(1, false, 0)).unwrap())));
    let each = || servers.iter().flat_map(|server| [server; 17]);
    let clients = wan.hosts[0].enter(|| Vec::from_iter(each().map(|server| connect(server.local_addr().unwrap()))));
    let accepted = Vec::from_iter(each().map(|server| patient(server.accept().unwrap().0)));
    let number = |mut stream: &TcpStream| {
        let mut bytes = [0; 2];
        stream.read_exact(&mut bytes).map(|()| u16::from_be_bytes(bytes)).unwrap()
    };
    (0u16..).zip(&clients).for_each(|(own, mut client)| client.write_all(&own.to_be_bytes()).unwrap());
    accepted.iter().for_each(|mut stream| stream.write_all(&number(stream).to_be_bytes()).unwrap());
    assert!(clients.iter().map(number).eq(0..128 * 17));
}

#[test]
fn hosts_at_three_sites_reach_each_other_s_ports_and_the_rules_never_outlive_the_agent() {
    if !is_root("routes") {
        return;
    }
    let mut wan = Wan::new();
    let id = wan.tenant("reserve hq aidc metro --rate 30Mbit/s --for 1h --wait -q").exits(0).stdout;
    let (id, nets) =
        (id.trim(), (1..).zip(SITES).map(|(n, site)| format!(" --net {site}=10.{n}.0.0/24 --net {site}=fd0{n}::/64")));
    let add = format!("route {id} -q{}", nets.collect::<String>());
    let route = wan.tenant(&add).exits(0).stdout;
    wan.tenant(&add).fails(2, "takes some of the same connections");
    for (from, to) in (0..3).flat_map(|from| [(from, (from + 1) % 3), (from, (from + 2) % 3)]) {
        for v6 in [false, true] {
            assert_echoes(&wan.connect(from, wan.serve(to, v6, 0)), 100_000, || ());
        }
    }

    assert_many_connections(&wan);

    // The client has connected, and spoken, before there is a server.
    let mut early = wan.connect(0, host(1, false, 29500));
    early.write_all(b"rank 1").and_then(|()| early.shutdown(Shutdown::Write)).unwrap();
    wait_until("a refused try", || {
        wan.tenant(&format!("show {id}")).stdout.contains("cannot connect to 10.2.0.2:29500")
    });
    let (server, mut answer) = (wan.serve(1, false, 29500), String::new());
    early.read_to_string(&mut answer).unwrap();
    assert_eq!(answer, "rank 1");

    let cut = || packets::assert_in_order_across(&wan, || drop(wan.gateways[0].run("ip link set north down")));
    assert_echoes(&wan.connect(0, server), 6_000_000, cut);

    packets::assert_carried(&wan, id);

    // The proxy's own port leads nowhere.
    let rules = wan.gateways[0].run("nft list ruleset");
    let port = rules.split("redirect to :").nth(1).unwrap().split_whitespace().next().unwrap();
    assert_reset(&wan.connect(0, format!("10.1.0.1:{port}").parse().unwrap()));

    let old = wan.connect(0, server);
    ping(&old).unwrap();
    assert_eq!(wan.tables(1), 6);
    wan.agents[1].kill();
    wait_until("the rules to go", || wan.tables(1) == 0 && !wan.gateways[1].run("ip link").contains("spanlease0"));
    wan.agents[1] = wan.agent(1, "");
    assert_reset(&old);
    let back = wan.serve(0, false, 0);
    wait_until("the route", || wan.tables(1) == 6 && ping(&wan.connect(1, back)).is_ok());
    packets::wait_for_both_ways(&wan);

    wan.agents.truncate(2);
    wait_until("the rules to go", || wan.tables(2) == 0);
    wan.tenant(&format!("close {id} {}", route.trim())).exits(0);
    wait_until("the rules to go", || wan.tables(0) + wan.tables(1) == 0);

    wan.agents.truncate(1);
    wan.agents.push(wan.agent(1, "setpriv --bounding-set -net_raw --inh-caps -net_raw"));
    let only_tcp = wan.tenant(&format!("route {id} --net hq=10.1.0.0/24 --net aidc=10.2.0.0/24")).exits(0).stdout;
    assert_contains(&only_tcp, "at aidc, a route carries only TCP, since UDP and ICMP need CAP_NET_RAW");
    ping(&wan.connect(0, server)).unwrap();

    wan.agents.truncate(1);
    wan.agents.push(wan.agent(1, "setpriv --bounding-set -net_admin --inh-caps -net_admin"));
    wan.tenant(&format!("route {id} --net hq=10.1.0.0/24 --net aidc=10.2.0.0/24")).fails(4, "at aidc, a route needs");
    wan.gateways[0].run("ip link set north up");
    let advice = wan.tenant("doctor hq aidc").stdout;
    for part in [
        "and so may routes",
        "give the agent CAP_NET_ADMIN",
        "ip route add 10.2.0.0/24 via 10.1.0.1",
        "NCCL_IB_DISABLE=1",
    ] {
        assert_contains(&advice, part);
    }
}
