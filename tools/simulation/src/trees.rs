//! How much reaches one destination of a transfer that goes along trees, going by its members' own grants.

use spanlease_protocol::grant::HopTerms;
use uuid::Uuid;

/// A hop whose agents hear each other, as its child knows it.
pub(crate) struct LiveHop<'a> {
    pub(crate) parent: Uuid,
    pub(crate) child: Uuid,
    pub(crate) terms: &'a HopTerms,
    /// In this step, in bytes.
    pub(crate) arrived: f64,
}

/// The hops of a way up from an agent, or `None` if it breaks off or goes round in a circle.
fn way_up<'a>(
    hops: &[&'a LiveHop<'a>],
    [source, mut member]: [Uuid; 2],
    takes: impl Fn(&HopTerms) -> bool,
) -> Option<Vec<&'a LiveHop<'a>>> {
    let mut way = Vec::new();
    while member != source {
        let hop = hops.iter().find(|hop| hop.child == member && takes(hop.terms)).filter(|_| way.len() < hops.len())?;
        member = hop.parent;
        way.push(*hop);
    }
    Some(way)
}

/// `None` while the branch's tunnel is broken. A destination reads in order, so its slowest colour sets its pace.
pub(crate) fn arrived(hops: &[LiveHop], (transfer, branch): (Uuid, Uuid), ends: [Uuid; 2]) -> Option<f64> {
    let hops = Vec::from_iter(hops.iter().filter(|hop| hop.terms.transfer == transfer));
    way_up(&hops, ends, |terms| terms.branches.contains(&branch))?;
    let part = |terms: &HopTerms| {
        terms.colours.iter().map(|(first, last)| f64::from(last - first) + 1.0).sum::<f64>() / 65536.0
    };
    let firsts =
        hops.iter().flat_map(|hop| &hop.terms.colours).flat_map(|(first, last)| [*first, last.wrapping_add(1)]);
    let pace = |colour| {
        let way = way_up(&hops, ends, |terms| terms.carries(colour, false)).unwrap_or_default();
        way.iter().map(|hop| hop.arrived / part(hop.terms)).reduce(f64::min).unwrap_or(0.0)
    };
    Some(firsts.map(pace).reduce(f64::min).unwrap_or(0.0))
}
