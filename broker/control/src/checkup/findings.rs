//! Judges the paths and the two hosts once a checkup's agents have probed.

use std::{net::IpAddr, time::Duration};

use spanlease_api_types::checkup::{Check, Finding, Verdict};
use spanlease_model::{
    Name, Rate,
    gateway::Hello,
    path_health::PathState,
    topology::Topology,
    units::{format_duration, format_size},
};

use super::{finding, rdma};
use crate::{agents::AgentState, allocation::Allocation, task::Task};

/// A socket should hold what arrives while its agent is off the processor for this long.
const BUFFER_FOR: f64 = 0.02;
const BUFFER_RANGE: (u64, u64) = (2 << 20, 32 << 20);
/// Notifications are refused from 5 s.
const CLOCK_WARNING_MS: i64 = 1000;
/// Spare capacity is granted for a minute at a time.
const CLOCK_FAILURE_MS: i64 = 30_000;

pub(super) fn judge(task: &Task, topology: &Topology, agents: &[AgentState]) -> Vec<Finding> {
    let mut findings: Vec<Finding> =
        task.allocations.iter().flat_map(|allocation| judge_path(task, allocation)).collect();
    if task.allocations.iter().all(|allocation| allocation.steering.is_none()) {
        let detail = format!(
            "the topology has no path from site {} to site {}",
            task.header.source.site, task.header.destination.site
        );
        findings.push(finding(
            Check::Reachability,
            "topology",
            detail,
            Some((Verdict::Failed, "add a link with `spanlease topology apply`".into())),
        ));
    }
    let capacity = |it: &Allocation| {
        it.route.hops.iter().filter_map(|hop| topology.link(&hop.link)).map(|link| link.capacity_bps).min()
    };
    let widest = task.allocations.iter().filter_map(capacity).max().unwrap_or_default();
    for (member, end) in task.pairing.pairs().iter().flatten().zip(task.header.ends()) {
        findings.extend(
            agents
                .iter()
                .filter(|agent| agent.id == member.party.agent)
                .flat_map(|agent| judge_host(&end.name, agent, widest)),
        );
    }
    if let Some([source, destination]) = task.pairing.pairs().first() {
        findings.extend(judge_routing(&task.header.source.name, &source.hello, &destination.hello));
        findings.extend(judge_routing(&task.header.destination.name, &destination.hello, &source.hello));
    }
    findings.extend(rdma::judge(task, agents));
    findings
}

fn judge_path(task: &Task, allocation: &Allocation) -> Vec<Finding> {
    let (Some(steering), health) = (allocation.steering, &allocation.health) else { return Vec::new() };
    if health.missing_rdma().is_some() {
        return Vec::new();
    }
    let subject = format!("path {}", allocation.route.label());
    let (source, destination) = (&task.header.source.name, &task.header.destination.name);
    let (Some(rtt_us), Some(mtu), false) = (health.rtt_us, health.mtu_bytes, health.state == PathState::Down) else {
        let ports: Vec<String> = task
            .pairing
            .pairs()
            .iter()
            .flatten()
            .map(|member| format!("{}-{}", member.hello.first_port, member.hello.last_port))
            .collect();
        let (detail, fix) = match task.grants.refusal() {
            Some(refusal) => (refusal.clone(), "set that gateway's clock, or enrol its agent with this broker".into()),
            None => (
                format!(
                    "nothing answers on UDP or TCP at {} ({destination}) or {} ({source})",
                    steering.destination(),
                    steering.source()
                ),
                format!(
                    "allow UDP ports {} in to {}, or ports {} in to {}, and check the routes between them",
                    ports[1], steering.destination_address, ports[0], steering.source_address
                ),
            ),
        };
        return vec![finding(Check::Reachability, &subject, detail, Some((Verdict::Failed, fix)))];
    };
    let dialling = match (health.dialled, allocation.dialled_back) {
        (true, false) => format!(
            "{source} can dial {}; {} takes no calls, which does no harm",
            steering.destination(),
            steering.source()
        ),
        (false, true) => format!(
            "{destination} can dial {}; {} takes no calls, which does no harm",
            steering.source(),
            steering.destination()
        ),
        _ => format!("{} and {} can dial each other", steering.source(), steering.destination()),
    };
    let [measured, stated] =
        [rtt_us, allocation.route.rtt_us].map(|micros| format_duration(Duration::from_micros(micros)));
    let slow = (rtt_us > allocation.route.rtt_us * 2 + 5000).then(|| {
        (
            Verdict::Warning,
            "correct the links' one-way `delay` in the topology, or look for a detour or a full queue".into(),
        )
    });
    let narrow = (mtu < 1400 && health.rdma.is_none()).then(|| {
        (
            Verdict::Warning,
            "raise the MTU of the tunnel or device that drops larger packets; small ones cost a few percent".into(),
        )
    });
    let filtered = health.tcp_note.as_ref().map(|_| {
        (Verdict::Warning, "allow UDP on the same ports as TCP; QUIC keeps its rate better under loss".into())
    });
    let dialling = match &health.tcp_note {
        Some(note) => format!("{dialling}, but only over TCP: {note}"),
        None => dialling,
    };
    vec![
        finding(Check::Reachability, &subject, dialling, filtered),
        finding(Check::Delay, &subject, format!("the round trip is {measured}, and the topology says {stated}"), slow),
        finding(Check::Mtu, &subject, format!("packets of {mtu} bytes pass"), narrow),
    ]
}

fn judge_host(name: &Name, agent: &AgentState, rate: Rate) -> [Finding; 2] {
    let subject = format!("endpoint {name}");
    let (receive, send) = (agent.hello.receive_buffer_bytes, agent.hello.send_buffer_bytes);
    let needed =
        ((rate.bytes_per_second() * BUFFER_FOR) as u64).clamp(BUFFER_RANGE.0, BUFFER_RANGE.1).next_power_of_two();
    let small = (receive.min(send) < needed)
        .then(|| (Verdict::Warning, format!("on its gateway run `sysctl -w net.core.rmem_max={needed} net.core.wmem_max={needed}`, and restart the agent")));
    let buffers = format!(
        "UDP buffers are {} in and {} out, and {rate} needs {}",
        format_size(receive),
        format_size(send),
        format_size(needed)
    );

    let offset = agent.clock_offset_ms;
    let verdict = if offset.abs() > CLOCK_FAILURE_MS { Verdict::Failed } else { Verdict::Warning };
    let wrong = (offset.abs() > CLOCK_WARNING_MS)
        .then(|| (verdict, "on its gateway run `timedatectl set-ntp true`, and check the broker's clock too".into()));
    let clock = format!(
        "its clock is {} {} the broker's",
        format_duration(Duration::from_millis(offset.unsigned_abs())),
        if offset < 0 { "behind" } else { "ahead of" }
    );
    [finding(Check::Buffers, &subject, buffers, small), finding(Check::Clock, &subject, clock, wrong)]
}

/// The hosts behind a gateway cannot be checked from it, so they get advice.
fn judge_routing(name: &Name, own: &Hello, far: &Hello) -> Vec<Finding> {
    let (gateway, hosts) = (format!("endpoint {name}"), format!("hosts at {name}"));
    let nets = Vec::from_iter(own.allowed_nets.iter().map(ToString::to_string)).join(", ");
    if nets.is_empty() {
        let detail = "its agent has no --allow-net, so it neither listens nor connects for a forward, share or route";
        return vec![finding(Check::Routing, &gateway, detail.into(), None)];
    }
    let allowed = format!("forwards and shares may use {nets}");
    if !own.allowed_nets.iter().any(|net| !net.addr().is_loopback()) {
        return vec![finding(Check::Routing, &gateway, format!("{allowed}, which has no hosts to route"), None)];
    }
    let lack = own.cannot_route.as_ref().or(own.cannot_route_packets.as_ref());
    let fix = "for a route, install nftables and give the agent CAP_NET_ADMIN and CAP_NET_RAW, as with AmbientCapabilities= in its unit";
    let detail = lack.map_or(format!("{allowed}, and so may routes"), |lack| format!("{allowed}, but {lack}"));

    let inside = |address: &&IpAddr| own.allowed_nets.iter().any(|net| net.contains(*address));
    let gateways = own.addresses.iter().filter(inside).filter(|address| !address.is_loopback());
    let steps = gateways.flat_map(|via| {
        let others = far.allowed_nets.iter().filter(|net| !net.addr().is_loopback() && !own.allowed_nets.contains(net));
        others
            .filter(|net| net.addr().is_ipv4() == via.is_ipv4())
            .map(move |net| format!("`ip route add {net} via {via}`"))
    });
    let steps = Some(Vec::from_iter(steps.take(4)).join(" and ")).filter(|steps| !steps.is_empty());
    let steps = steps.unwrap_or("`ip route add FAR-PREFIX via GATEWAY`".into());
    let advice = format!(
        "not checked. For a route each needs {steps}, unless its default route leads there; \
         GLOO_SOCKET_IFNAME or NCCL_SOCKET_IFNAME set to its interface there; for NCCL over TCP, NCCL_NET=Socket and NCCL_IB_DISABLE=1; \
         and for RoCE, no larger an MTU than the far hosts have"
    );
    vec![
        finding(Check::Routing, &gateway, detail, lack.map(|_| (Verdict::Warning, fix.into()))),
        finding(Check::Routing, &hosts, advice, None),
    ]
}

#[cfg(test)]
mod tests {
    use spanlease_model::{Time, pin::Pin};
    use uuid::Uuid;

    use super::*;

    fn host(buffer: u64, clock_offset_ms: i64) -> [Finding; 2] {
        let id = Uuid::nil();
        let hello = Hello {
            protocol: 1,
            release: String::new(),
            boot_id: id,
            addresses: vec![],
            first_port: 1,
            last_port: 2,
            has_root: true,
            read_only: false,
            receive_buffer_bytes: buffer,
            send_buffer_bytes: buffer,
            rdma: Default::default(),
            allowed_nets: vec![],
            cannot_route: None,
            cannot_route_packets: None,
        };
        let agent = AgentState {
            id,
            endpoint: id,
            key: Pin::of_key(b""),
            hello,
            online: true,
            last_seen: Time::UNIX_EPOCH,
            clock_offset_ms,
        };
        judge_host(&"hq".parse().unwrap(), &agent, Rate::mbit(1000))
    }

    #[test]
    fn a_default_linux_buffer_gets_the_setting_to_change() {
        let [buffers, clock] = host(208 << 10, 20);
        assert_eq!((buffers.verdict, clock.verdict), (Verdict::Warning, Verdict::Ok));
        assert!(buffers.fix.unwrap().contains("net.core.rmem_max=4194304"));
    }

    #[test]
    fn a_clock_that_would_expire_grants_fails() {
        let [buffers, clock] = host(4 << 20, -45_000);
        assert_eq!((buffers.verdict, clock.verdict), (Verdict::Ok, Verdict::Failed));
        assert_eq!(clock.detail, "its clock is 45s behind the broker's");
    }
}
