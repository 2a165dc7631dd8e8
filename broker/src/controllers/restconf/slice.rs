//! An allocation as a `slice-service` of `ietf-network-slice-service`, in RFC 7951 JSON, and back.
//!
//! The model has no place for a version, a path or ports, so an opaque tag carries the whole allocation.

use anyhow::{bail, ensure};
use ipnet::IpNet;
use serde_json::{Value, json};
use spanlease_model::{
    Name, Rate,
    controller::{Allocation, AttachmentPoint},
    topology::Hop,
};
use uuid::Uuid;

/// A server may put this before the module's own identities, or leave it out.
const MODULE: &str = "ietf-network-slice-service:";
const RECORD: &str = "spanlease-v1:";

/// How far the carrier has got with a slice.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum State {
    Up,
    Waiting,
    /// Switched off or rejected.
    Stopped,
}

/// One controller's way of naming and attaching its slices.
pub(super) struct Mapping {
    pub(super) controller: Name,
    pub(super) attachments: Vec<AttachmentPoint>,
}

/// One kind of packet, as it travels forward.
struct Traffic {
    from: Vec<IpNet>,
    to: Vec<IpNet>,
    dscp: Option<u8>,
}

fn traffic(allocation: &Allocation) -> Vec<Traffic> {
    let agents = allocation.steering.map(|it| Traffic {
        from: vec![it.source_address.into()],
        to: vec![it.destination_address.into()],
        dscp: Some(it.dscp).filter(|dscp| *dscp != 0),
    });
    // A YANG leaf-list holds each value once, and a prefix has no host bits.
    let hosts = allocation.prefixes.as_ref().map(|it| Traffic {
        from: IpNet::aggregate(&it.source),
        to: IpNet::aggregate(&it.destination),
        dscp: it.dscp,
    });
    // A criterion with no prefix could be read as matching everything.
    agents.into_iter().chain(hosts).filter(|it| !it.from.is_empty() && !it.to.is_empty()).collect()
}

fn sdp_id(link: &Name, site: &Name) -> String {
    format!("{link}:{site}")
}

fn criterion(index: usize, traffic: &Traffic, link: &Name, way: &str) -> Value {
    let (from, to) = if way == "forward" { (&traffic.from, &traffic.to) } else { (&traffic.to, &traffic.from) };
    let mut all_of = vec![
        json!({"type": "source-ip-prefix", "ip-prefix": from}),
        json!({"type": "destination-ip-prefix", "ip-prefix": to}),
    ];
    all_of.extend(traffic.dscp.map(|dscp| json!({"type": "dscp", "dscp": [dscp]})));
    json!({
        "index": index,
        "match-type": all_of,
        "target-connection-group-id": link,
        "target-connectivity-construct-id": way,
    })
}

fn sdp(point: &AttachmentPoint, criteria: Vec<Value>) -> Value {
    let mut sdp = json!({"id": sdp_id(&point.link, &point.site), "node-id": point.node});
    if let Some(port) = &point.port {
        let circuit = json!({"id": point.link, "ac-node-id": point.node, "ac-tp-id": port});
        sdp["attachment-circuits"] = json!({"attachment-circuit": [circuit]});
    }
    if !criteria.is_empty() {
        sdp["service-match-criteria"] = json!({"match-criterion": criteria});
    }
    sdp
}

fn construct(hop: &Hop, way: &str, rate: Rate) -> Value {
    let bound = json!({"metric-type": "one-way-bandwidth", "metric-unit": "bps", "bound": rate.0.to_string()});
    json!({
        "id": way,
        "p2p-sender-sdp": sdp_id(&hop.link, &hop.from),
        "p2p-receiver-sdp": sdp_id(&hop.link, &hop.to),
        "service-slo-sle-policy": {"slo-policy": {"metric-bound": [bound]}},
    })
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// Whether `held` has all of `wanted`. A server may reorder lists, and add defaults and state.
fn covers(held: &Value, wanted: &Value) -> bool {
    match (held, wanted) {
        (_, Value::Object(wanted)) => wanted.iter().all(|(key, wanted)| covers(&held[key], wanted)),
        (_, Value::Array(wanted)) => wanted.iter().all(|wanted| items(held).any(|held| covers(held, wanted))),
        (Value::String(held), Value::String(wanted)) => held.strip_prefix(MODULE).unwrap_or(held) == wanted,
        _ => held == wanted,
    }
}

/// The first rate of this direction that is no longer `written`, if there is one.
fn changed_rate(slice: &Value, way: &str, written: Rate) -> Option<Rate> {
    items(&slice["connection-groups"]["connection-group"])
        .flat_map(|group| items(&group["connectivity-construct"]).filter(|construct| construct["id"] == way))
        .flat_map(|construct| items(&construct["service-slo-sle-policy"]["slo-policy"]["metric-bound"]))
        .filter(|bound| covers(bound, &json!({"metric-type": "one-way-bandwidth", "metric-unit": "bps"})))
        .filter_map(|bound| bound["bound"].as_str()?.parse().ok().map(Rate))
        .find(|rate| *rate != written)
}

/// The state, and the carrier's word for it. A slice with no operational status counts as up.
pub(super) fn state(slice: &Value) -> (State, &str) {
    let status = |of: &str| slice["status"][of]["status"].as_str().and_then(|name| name.rsplit(':').next());
    match (status("admin-status"), status("oper-status")) {
        (Some(admin @ ("admin-down" | "admin-prohibited" | "rejected")), _) => (State::Stopped, admin),
        (None | Some("admin-up"), None | Some("op-up")) => (State::Up, "up"),
        (None | Some("admin-up"), Some(other)) | (Some(other), _) => (State::Waiting, other),
    }
}

impl Mapping {
    pub(super) fn slice_id(&self, allocation: Uuid) -> String {
        format!("spanlease-{}-{allocation}", self.controller)
    }

    /// The demarcation points and connections: a pair and a group for each of this controller's links on the path.
    fn service(&self, allocation: &Allocation) -> anyhow::Result<Value> {
        let (mut sdps, mut groups, traffic) = (Vec::new(), Vec::new(), traffic(allocation));
        for hop in allocation.hops.iter().filter(|hop| self.attachments.iter().any(|it| it.link == hop.link)) {
            let mut constructs = Vec::new();
            for (way, hop, rate) in
                [("forward", hop.clone(), allocation.forward_bps), ("reverse", hop.reversed(), allocation.reverse_bps)]
            {
                let Some(point) = self.attachments.iter().find(|it| it.link == hop.link && it.site == hop.from) else {
                    bail!("link {} has no attachment at site {}", hop.link, hop.from)
                };
                let mut criteria = Vec::new();
                // In this model a bound of zero means no bound, so an idle direction is left out.
                if !rate.is_zero() {
                    constructs.push(construct(&hop, way, rate));
                    criteria.extend(traffic.iter().zip(1..).map(|(it, index)| criterion(index, it, &hop.link, way)));
                }
                sdps.push(sdp(point, criteria));
            }
            groups.push(
                json!({"id": hop.link, "connectivity-type": "point-to-point", "connectivity-construct": constructs}),
            );
        }
        ensure!(!groups.is_empty(), "none of the path's links has an attachment");
        Ok(json!({"sdps": {"sdp": sdps}, "connection-groups": {"connection-group": groups}}))
    }

    pub(super) fn slice(&self, allocation: &Allocation) -> anyhow::Result<Value> {
        let mut slice = self.service(allocation)?;
        slice["id"] = json!(self.slice_id(allocation.id));
        slice["service-tags"] = json!({"tag-type": [
            {"tag-type": "customer", "tag-type-value": [format!("tenant-{}", allocation.tenant_number)]},
            {"tag-type": "opaque", "tag-type-value": [format!("{RECORD}{}", serde_json::to_string(allocation)?)]},
        ]});
        slice["status"] = json!({"admin-status": {"status": "ietf-vpn-common:admin-up"}});
        Ok(slice)
    }

    /// The allocation that a slice was written from, if the slice is this controller's.
    pub(super) fn written(&self, slice: &Value) -> Option<Allocation> {
        items(&slice["service-tags"]["tag-type"])
            .flat_map(|tag| items(&tag["tag-type-value"]))
            .filter_map(|value| serde_json::from_str::<Allocation>(value.as_str()?.strip_prefix(RECORD)?).ok())
            .find(|allocation| slice["id"] == self.slice_id(allocation.id))
    }

    pub(super) fn provides(&self, slice: &Value, allocation: &Allocation) -> bool {
        state(slice).0 != State::Stopped && self.service(allocation).is_ok_and(|service| covers(slice, &service))
    }

    /// What a slice provides now: the rates that it has, or none if it was stopped or altered in another way.
    pub(super) fn held(&self, slice: &Value) -> Option<Allocation> {
        let mut allocation = self.written(slice)?;
        for (way, rate) in [("forward", &mut allocation.forward_bps), ("reverse", &mut allocation.reverse_bps)] {
            *rate = changed_rate(slice, way, *rate).unwrap_or(*rate);
        }
        if !self.provides(slice, &allocation) {
            (allocation.forward_bps, allocation.reverse_bps) = (Rate::ZERO, Rate::ZERO);
        }
        Some(allocation)
    }
}
