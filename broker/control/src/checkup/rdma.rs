//! What a checkup says of RDMA: on each path, and on each gateway that has devices.

use std::net::IpAddr;

use spanlease_api_types::checkup::{Check, Finding, Verdict};
use spanlease_model::{gateway::RdmaHost, path_health::PathState, units::format_size};

use super::finding;
use crate::{agents::AgentState, allocation::Allocation, task::Task};

/// With this much, one path can have its largest rings in one direction.
const ENOUGH_LOCKED: u64 = 512 << 20;

pub(super) fn judge(task: &Task, agents: &[AgentState]) -> Vec<Finding> {
    let host = |id| agents.iter().find(|agent| agent.id == id).map(|agent| &agent.hello.rdma);
    let hosts: Vec<&RdmaHost> =
        task.pairing.pairs().iter().flatten().filter_map(|member| host(member.party.agent)).collect();
    let [source, destination] = hosts[..] else { return Vec::new() };
    let equipped = hosts.iter().all(|host| !host.ports.is_empty());
    let mut findings: Vec<Finding> = task.allocations.iter().filter_map(|it| judge_path(it, equipped)).collect();
    let steerings = || task.allocations.iter().filter_map(|allocation| allocation.steering);
    let ends = [
        (&task.header.source, source, steerings().map(|it| it.source_address).collect::<Vec<_>>()),
        (&task.header.destination, destination, steerings().map(|it| it.destination_address).collect()),
    ];
    for (end, host, addresses) in ends {
        findings.extend(judge_host(&format!("endpoint {}", end.name), host, &addresses));
    }
    findings
}

/// A path on QUIC is worth a warning only between two gateways that are `equipped` for RDMA.
fn judge_path(allocation: &Allocation, equipped: bool) -> Option<Finding> {
    let (subject, health) = (format!("path {}", allocation.route.label()), &allocation.health);
    let fix =
        "give both addresses to RoCE v2 devices, and allow UDP port 4791 between them; see docs/how-to/use-rdma.md";
    let (detail, verdict) = match (health.rdma, health.missing_rdma(), &health.transport_note) {
        (Some(rdma), ..) => {
            let sealing = if rdma.encrypted { "encrypted" } else { "NOT encrypted" };
            (format!("RDMA works, on {} queue pairs, {sealing}", rdma.queue_pairs), None)
        }
        (_, Some(cause), _) => (format!("an agent requires RDMA, and {cause}"), Some(Verdict::Failed)),
        (.., Some(note)) if equipped && health.state != PathState::Down => {
            (format!("QUIC is used, because {note}"), Some(Verdict::Warning))
        }
        _ => return None,
    };
    Some(finding(Check::Rdma, &subject, detail, verdict.map(|verdict| (verdict, fix.into()))))
}

fn judge_host(subject: &str, host: &RdmaHost, addresses: &[IpAddr]) -> Vec<Finding> {
    if host.ports.is_empty() {
        let cause = host.unavailable.as_deref().unwrap_or("the agent reports no device");
        return vec![finding(Check::Rdma, subject, format!("no RDMA: {cause}"), None)];
    }
    let ports = host.ports.iter().filter(|port| addresses.contains(&port.address())).take(addresses.len());
    let mut findings: Vec<Finding> = ports
        .map(|port| {
            let place = format!("{} is on {} port {}", port.address(), port.device, port.port);
            let gid = format!("GID {} at index {}", port.gid, port.gid_index);
            finding(Check::Rdma, subject, format!("{place}, with {gid} and an MTU of {}", port.mtu_bytes), None)
        })
        .collect();
    let limit = host.lockable_bytes.map_or("unlimited".into(), |bytes| format!("limited to {}", format_size(bytes)));
    let fix =
        "give its agent `LimitMEMLOCK=infinity` in systemd, or `ulimit -l unlimited`; small buffers hold RDMA back";
    let low = host.lockable_bytes.filter(|&bytes| bytes < ENOUGH_LOCKED).map(|_| (Verdict::Warning, fix.into()));
    findings.push(finding(Check::LockedMemory, subject, format!("locked memory is {limit}"), low));
    findings
}
