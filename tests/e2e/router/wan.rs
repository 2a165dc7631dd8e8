//! Three Linux routers under one controller, with a host behind two of them.
//!
//! ```text
//! a --lan-- router_a --west-- metro --east-- router_b --lan-- b
//!               `-------------direct-------------'
//! ```
//! Ordinary routing takes `direct`, except to [`FLOOD_TARGET`]. So a packet from `a` that arrives by `east` was steered.
//! The controller and the broker run on `noc`, which has a line of its own to each host.

use std::{fs, path::PathBuf, process::Command};

use chrono::{TimeDelta, Utc};
use serde_json::{Value, json};
use spanlease_model::{Secret, controller::signature_headers};
use tempfile::TempDir;
use uuid::Uuid;

use super::traffic::{Counter, Flow};
use crate::support::*;

pub(super) const SECRET: &str = "whsec_dGhlIHJvdXRlcnMnIHNlY3JldCwgZm9yIHRlc3RzIG9ubHk=";
pub(super) const NOTIFY_KEY: &str = "the Linux routers' key, for tests only";
pub(super) const URL: &str = "http://127.0.0.1:7500/";
pub(super) const CALLBACK_URL: &str = "http://127.0.0.1:7600/";
/// The prefixes of sites `a` and `b`.
pub(super) const PREFIXES: [&str; 2] = ["10.1.0.0/24", "10.2.0.0/24"];
/// Hosts `a` and `b`.
pub(super) const HOSTS: [&str; 2] = ["10.1.0.2", "10.2.0.2"];
pub(super) const HOSTS_V6: [&str; 2] = ["fd00:10:1:0::2", "fd00:10:2:0::2"];
const FLOOD_TARGET: &str = "10.2.0.99";
const LINK_MBIT: u64 = 10;
pub(super) const TRANSIT: &[&str] = &["a", "west", "metro", "east", "b"];
pub(super) const DIRECT: &[&str] = &["a", "direct", "b"];

pub(super) struct Wan {
    pub(super) controller: Option<Daemon>,
    daemons: Vec<Daemon>,
    pub(super) noc: Namespace,
    pub(super) a: Namespace,
    pub(super) router_a: Namespace,
    pub(super) metro: Namespace,
    pub(super) router_b: Namespace,
    pub(super) b: Namespace,
    dir: TempDir,
}

fn v6(network: &str) -> String {
    format!("fd00:{}:", network.replace('.', ":"))
}

/// An allocation for the two sites' prefixes and DSCP 26. `path` has sites and links in turn.
pub(super) fn allocation(path: &[&str], mbit: u64) -> Value {
    let hops: Vec<Value> =
        path.windows(3).step_by(2).map(|it| json!({"from": it[0], "link": it[1], "to": it[2]})).collect();
    json!({
        "id": Uuid::new_v4(), "epoch": 1, "sequence": 1, "tenant_number": 1, "hops": hops, "steering": null,
        "prefixes": {
            "source": [PREFIXES[0], "fd00:10:1::/64"], "destination": [PREFIXES[1], "fd00:10:2::/64"],
            "dscp": 26, "preference": 0
        },
        "forward_bps": mbit * 1_000_000, "reverse_bps": mbit * 1_000_000, "until": Utc::now() + TimeDelta::days(365)
    })
}

/// The same allocation at another version and rate.
pub(super) fn changed(allocation: &Value, sequence: u64, mbit: u64) -> Value {
    let mut allocation = allocation.clone();
    allocation["sequence"] = sequence.into();
    (allocation["forward_bps"], allocation["reverse_bps"]) = ((mbit * 1_000_000).into(), (mbit * 1_000_000).into());
    allocation
}

impl Wan {
    /// The network and the controller's files, with nothing running.
    pub(super) fn new() -> Self {
        let [noc, a, router_a, metro, router_b, b] = [(); 6].map(|()| Namespace::new());
        for router in [&router_a, &metro, &router_b] {
            router.run(
                "sysctl -qw net.ipv4.ip_forward=1 net.ipv6.conf.all.forwarding=1 net.ipv4.conf.all.rp_filter=0 \
                 net.ipv4.conf.default.rp_filter=0 net.ipv6.conf.default.accept_dad=0",
            );
        }
        for (first, second, device, network) in [
            (&router_a, &a, "lan", "10.1.0"),
            (&router_b, &b, "lan", "10.2.0"),
            (&router_a, &metro, "west", "10.77.1"),
            (&metro, &router_b, "east", "10.77.2"),
            (&router_a, &router_b, "direct", "10.77.3"),
        ] {
            first.join(second, device, network);
            first.run(&format!("ip addr add {}:1/64 dev {device} nodad", v6(network)));
            second.run(&format!("ip addr add {}:2/64 dev {device} nodad", v6(network)));
        }
        for (host, router, here, there, next_hop) in [(&a, &router_a, 1, 2, 2), (&b, &router_b, 2, 1, 1)] {
            noc.join(host, &format!("noc{here}"), &format!("10.9.{here}"));
            host.run(&format!("ip route add 10.9.0.0/16 via 10.9.{here}.1"));
            host.run(&format!("ip route add default via 10.{here}.0.1"));
            host.run(&format!("ip route add default via fd00:10:{here}::1"));
            router.run(&format!("ip route add 10.{there}.0.0/24 via 10.77.3.{next_hop}"));
            router.run(&format!("ip route add fd00:10:{there}::/64 via fd00:10:77:3::{next_hop}"));
        }
        b.run(&format!("ip addr add {FLOOD_TARGET}/24 dev lan"));
        router_a.run(&format!("ip route add {FLOOD_TARGET} via 10.77.1.2"));
        metro.run(&format!("ip route add {FLOOD_TARGET} via 10.77.2.2"));
        let dir = tempfile::tempdir().unwrap();
        let wan = Self { controller: None, daemons: Vec::new(), noc, a, router_a, metro, router_b, b, dir };
        fs::write(wan.path("carrier.secret"), SECRET).and(fs::write(wan.path("notify.key"), NOTIFY_KEY)).unwrap();
        wan.configure("");
        wan
    }

    pub(super) fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub(super) fn routers(&self) -> [&Namespace; 3] {
        [&self.router_a, &self.metro, &self.router_b]
    }

    /// Writes `routers.toml`, with `settings` before the routers. `metro` is reached by a command, as over ssh.
    pub(super) fn configure(&self, settings: &str) {
        let mut file = format!("version = 1\nsecret_file = 'carrier.secret'\nstate_dir = 'state'\n{settings}\n");
        for (site, access, links) in [
            ("a", format!("netns = '{}'", self.router_a.name()), [("west", 1, 2), ("direct", 3, 2)]),
            (
                "metro",
                format!("command = ['ip', 'netns', 'exec', '{}']", self.metro.name()),
                [("west", 1, 1), ("east", 2, 2)],
            ),
            ("b", format!("netns = '{}'", self.router_b.name()), [("east", 2, 1), ("direct", 3, 1)]),
        ] {
            file += &format!("[[router]]\nsite = '{site}'\n{access}\n");
            for (name, network, host) in links {
                file += &format!(
                    "[[router.link]]\nname = '{name}'\ndevice = '{name}'\ncapacity = '{LINK_MBIT}Mbit/s'\n\
                     next_hops = ['10.77.{network}.{host}', 'fd00:10:77:{network}::{host}']\n"
                );
            }
        }
        fs::write(self.path("routers.toml"), file).unwrap();
    }

    pub(super) fn controller_command(&self, flags: &str) -> Command {
        self.noc.spanlease(self.dir.path(), "", &format!("controller linux --config routers.toml {flags}"))
    }

    /// Starts the controller, after `kill -9` if it is running.
    pub(super) fn start_controller(&mut self) {
        self.kill_controller();
        let log = self.path(&format!("controller-{}.log", Uuid::new_v4()));
        let mut controller = Daemon::start(self.controller_command("").env("SPANLEASE_LOG", "debug"), log);
        controller.wait_for_log("serving", 1);
        self.controller = Some(controller);
    }

    pub(super) fn kill_controller(&mut self) {
        if let Some(mut controller) = self.controller.take() {
            controller.kill();
        }
    }

    pub(super) fn wait_for_log(&mut self, part: &str) {
        self.controller.as_mut().unwrap().wait_for_log(part, 1);
    }

    /// Starts the controller, a broker that books `west` and `east`, and tenant `acme`'s agents `a` and `b`.
    pub(super) fn with_broker() -> Self {
        let mut wan = Self::new();
        let mut server = wan.noc.spanlease(wan.dir.path(), "", "server --dir broker --listen 10.9.1.1:7443");
        let mut broker = Daemon::start(&mut server, wan.path("broker.log"));
        broker.wait_for_log("serving https://", 1);
        wan.daemons.push(broker);
        let context: Value = serde_json::from_slice(&fs::read(wan.path("broker/admin.context")).unwrap()).unwrap();
        let agent = |number: usize| {
            let address = HOSTS[number - 1];
            format!("[[agent]]\nnotify = '10.9.{number}.2:4400'\nkey_file = 'notify.key'\naddresses = ['{address}']\n")
        };
        wan.configure(&format!("broker_pin = {}\n{}{}", context["pin"], agent(1), agent(2)));
        wan.start_controller();

        let mut topology = ["a", "metro", "b"].map(|site| format!("[[site]]\nname = '{site}'\n")).concat();
        for hop in TRANSIT.windows(3).step_by(2) {
            topology += &format!(
                "[[link]]\nname = '{}'\nbetween = ['{}', '{}']\ncapacity = '{LINK_MBIT}Mbit/s'\ndelay = '1ms'\n\
                 controller = 'carrier'\n",
                hop[1], hop[0], hop[2]
            );
        }
        fs::write(wan.path("wan.toml"), topology).unwrap();
        wan.admin(&format!("controller register carrier --url {URL} --secret-file carrier.secret")).exits(0);
        wan.admin("topology apply wan.toml").exits(0);
        wan.admin("tenant create acme").exits(0);
        let agents = [(1, "a", &wan.a), (2, "b", &wan.b)].map(|(number, name, host)| {
            fs::create_dir(wan.path(name)).unwrap();
            wan.admin(&format!("agent invite {name} --site {name} --tenant acme")).exits(0);
            let line = format!(
                "agent run --dir {name}-agent --invite {name}.invite --root {name} --advertise {} \
                 --notify-listen 10.9.{number}.2:4400 --notify-key-file notify.key",
                HOSTS[number - 1]
            );
            Daemon::start(&mut host.spanlease(wan.dir.path(), "", &line), wan.path(&format!("{name}.log")))
        });
        wan.daemons.extend(agents);
        wait_until("the agents", || {
            wan.tenant("endpoint list --json").json().as_array().unwrap().iter().all(|it| it["online"] == true)
        });
        wan
    }

    pub(super) fn admin(&self, line: &str) -> Ran {
        run(&mut self.noc.spanlease(self.dir.path(), "broker/admin.context", line))
    }

    pub(super) fn tenant(&self, line: &str) -> Ran {
        run(&mut self.noc.spanlease(self.dir.path(), "acme.context", line))
    }

    /// Posts a signed call with curl, whose arguments `target` ends. Returns the status and the body.
    pub(super) fn post(&self, target: &str, secret: &str, call: &Value) -> (u16, String) {
        let body = call.to_string();
        let mut curl = self.noc.command(&format!("curl -sS --noproxy * -w %{{http_code}} {target}"));
        for (name, value) in signature_headers(&Secret::new(secret), "call", Utc::now(), body.as_bytes()).unwrap() {
            curl.args(["-H", &format!("{name}: {value}")]);
        }
        let output = run(curl.args(["-d", &body]).current_dir(self.dir.path())).exits(0).stdout;
        let (body, status) = output.split_at(output.len() - 3);
        (status.parse().unwrap(), body.into())
    }

    #[track_caller]
    fn call(&self, call: Value) -> Value {
        let (status, body) = self.post(URL, SECRET, &call);
        assert_eq!(status, 200, "{body}");
        serde_json::from_str(&body).unwrap()
    }

    #[track_caller]
    pub(super) fn set(&self, allocation: &Value) -> Value {
        self.call(json!({"type": "allocation.set", "allocation": allocation, "callback_url": CALLBACK_URL}))
    }

    #[track_caller]
    pub(super) fn book(&self, allocation: &Value) {
        assert_eq!(self.set(allocation), json!({"status": "confirmed", "tcp": true}));
    }

    pub(super) fn held(&self) -> Vec<Value> {
        self.call(json!({"type": "allocation.list"}))["allocations"].as_array().unwrap().clone()
    }

    /// Each router's qdiscs, class rates, rules, routes through gateways, and nftables rules.
    pub(super) fn snapshot(&self) -> Vec<String> {
        let script = "tc qdisc show | cut -d' ' -f2,5-8; for it in west east direct; do tc class show dev $it; done; \
             ip -4 rule; ip -6 rule; ip route show table all | grep via; nft --stateless list ruleset";
        let of = |router: &Namespace| {
            let text = run(router.command("sh -c").arg(script)).exits(0).stdout;
            let mut lines: Vec<String> = text.lines().map(|line| format!("{}: {line}", router.name())).collect();
            lines.sort();
            lines
        };
        self.routers().map(of).concat()
    }

    /// Sends unbooked traffic through `metro` at twice the links' capacity, and returns once it is being dropped.
    pub(super) fn flood(&self) -> Flow {
        let flood = Flow::start(&self.a, FLOOD_TARGET, 9, 0, 2 * LINK_MBIT);
        let before = self.drops_on_west(true);
        wait_until("the flood to fill its queue", || self.drops_on_west(true) > before);
        flood
    }

    /// The packets that `router_a` has dropped from the queue for unbooked traffic, or else from the others.
    pub(super) fn drops_on_west(&self, unbooked: bool) -> u64 {
        let qdiscs: Vec<Value> =
            serde_json::from_str(&self.router_a.run("tc -json -stats qdisc show dev west")).unwrap();
        let queues = qdiscs.iter().filter(|it| it["kind"] == "bfifo" && (it["parent"] == "5301:3") == unbooked);
        queues.map(|it| it["drops"].as_u64().unwrap()).sum()
    }

    /// Checks that 2 Mbit/s of RoCE with DSCP 26 from `a` all reaches `b` through `metro`, while a flood loses packets.
    #[track_caller]
    pub(super) fn assert_roce_survives_a_flood(&self) {
        let _flood = self.flood();
        let by_east = Counter::new(&self.router_b, "iifname east udp dport 4791");
        let (arrived, flood_drops) = (Counter::new(&self.b, "udp dport 4791"), self.drops_on_west(true));
        let flow = Flow::start(&self.a, HOSTS[1], 4791, 26, 2);
        wait_until("the flood to lose much", || flow.sent() >= 400 && self.drops_on_west(true) > flood_drops + 200);
        let sent = flow.stop();
        wait_until("the booked packets", || arrived.packets() >= sent * 95 / 100);
        assert!(by_east.packets() >= sent * 95 / 100);
        assert_eq!(self.drops_on_west(false), 0);
    }

    /// Waits until RoCE with this DSCP from `a` to `b` arrives by this link.
    #[track_caller]
    pub(super) fn wait_for_roce_on(&self, link: &str, dscp: u8) {
        let counter = Counter::new(&self.router_b, &format!("iifname {link} ip dscp {dscp} udp dport 4791"));
        let _flow = Flow::start(&self.a, HOSTS[1], 4791, dscp, 1);
        wait_until(&format!("packets on {link}"), || counter.packets() >= 10);
    }
}
