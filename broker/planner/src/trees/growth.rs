//! Grows one cheap tree: again and again, the terminal that is nearest to it joins by its cheapest way.

use super::Multicast;
use crate::Slot;

/// Reluctance, and then price. A way with fewer edges wins a tie.
type Cost = (u32, f64, u32);

/// `parts` is what each edge takes of each resource. If it is to `spread`, a resource costs more the more this tree has
/// taken of it, which makes a tree that is good by itself. `None` if a terminal cannot be reached.
pub(super) fn grow(
    multicast: &Multicast,
    parts: &[Vec<(Slot, f64)>],
    prices: &[f64],
    spread: bool,
) -> Option<Vec<usize>> {
    let Multicast { edges, terminals, .. } = *multicast;
    let count = edges.iter().map(|it| it.from.max(it.to)).chain(terminals.iter().copied()).max()? + 1;
    let mut leaving = vec![Vec::new(); count];
    edges.iter().enumerate().for_each(|(index, edge)| leaving[edge.from].push(index));
    let (mut has_joined, mut taken, mut tree) = (vec![false; count], vec![0.0; prices.len()], Vec::new());
    has_joined[0] = true;
    while terminals.iter().any(|terminal| !has_joined[*terminal]) {
        // One that cannot pass data on joins last. Otherwise it could take the way in that those behind it need too.
        let has_sender_left = terminals.iter().any(|it| !has_joined[*it] && !leaving[*it].is_empty());
        let price =
            |&(slot, part): &(Slot, f64)| prices[slot.0] * part * if spread { 2.0 * taken[slot.0] + part } else { 1.0 };
        let mut open: Vec<Option<Cost>> = has_joined.iter().map(|it| it.then_some(Cost::default())).collect();
        let (mut is_settled, mut entered) = (has_joined.clone(), vec![None; count]);
        let mut member = loop {
            let cheaper = |a: (usize, Cost), b: (usize, Cost)| if b.1 < a.1 { b } else { a };
            let (member, cost) =
                open.iter().enumerate().filter_map(|(member, cost)| Some((member, (*cost)?))).reduce(cheaper)?;
            if !has_joined[member] && terminals.contains(&member) && (!has_sender_left || !leaving[member].is_empty()) {
                break member;
            }
            (open[member], is_settled[member]) = (None, true);
            for &index in leaving[member].iter().filter(|index| !is_settled[edges[**index].to]) {
                let edge = &edges[index];
                let cost = (cost.0 + edge.reluctance, cost.1 + parts[index].iter().map(price).sum::<f64>(), cost.2 + 1);
                if open[edge.to].is_none_or(|known| cost < known) {
                    (open[edge.to], entered[edge.to]) = (Some(cost), Some(index));
                }
            }
        };
        let end = tree.len();
        while let Some(index) = entered[member] {
            tree.insert(end, index);
            parts[index].iter().for_each(|(slot, part)| taken[slot.0] += part);
            (has_joined[member], member) = (true, edges[index].from);
        }
    }
    Some(tree)
}
