//! How much has to cross a hop that feeds all of a transfer's destinations.

use std::collections::BTreeMap;

use spanlease_model::units::MAX_BYTES;
use spanlease_protocol::message::Needs;

use crate::workload::Volume;

/// What goes through each destination's tunnel for a file: its records, and all of it if it is small.
const RECORD_BYTES: u64 = 192;
const LARGEST_IN_TUNNEL: u64 = 1 << 10;
/// The source's place in the listing is so far ahead of what has arrived.
const UNDER_WAY_BYTES: u64 = 64 << 20;

/// Destinations that lack the same count once, and others add up. But as the hops send in the listing's order, they never need
/// more together than the listing has from the place of the last. One whose needs are not known lacks everything.
pub(super) fn shared(parts: &[(Volume, Option<Needs>)]) -> Volume {
    let largest = parts.iter().fold(Volume::default(), |largest, (part, _)| largest.combine(*part, u64::max));
    let mut groups = BTreeMap::<_, u64>::new();
    for (part, needs) in parts {
        let group = groups.entry(needs.map(|it| it.digest)).or_default();
        *group = part.bytes.max(*group);
    }
    let listed = parts.iter().map(|(part, needs)| {
        needs.map_or(part.bytes, |it| it.listed_bytes_left.saturating_add(UNDER_WAY_BYTES).min(it.listed_bytes))
    });
    let bytes = groups.into_values().fold(0, u64::saturating_add).min(listed.max().unwrap_or(0)).max(largest.bytes);
    let own = |Volume { bytes, files, .. }| {
        files.saturating_mul(RECORD_BYTES).saturating_add(bytes.min(files.saturating_mul(LARGEST_IN_TUNNEL)))
    };
    let tunnels = parts.iter().map(|(part, _)| own(*part)).filter(|_| parts.len() > 1);
    Volume { bytes: tunnels.fold(bytes, u64::saturating_add).min(MAX_BYTES), ..largest }
}

/// Whether so much of a shared volume may go through the tunnels, which take one tree, that several would not carry it.
pub(super) fn is_mostly_records(volume: Volume, destinations: usize) -> bool {
    volume.files.saturating_mul((RECORD_BYTES + LARGEST_IN_TUNNEL) * destinations as u64) > volume.bytes / 8
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_destinations_lack_together_is_counted_once() {
        const GB: u64 = 1_000_000_000;
        let part = |gb, digest, left: u64| {
            let needs = Needs { digest, listed_items: 1, listed_bytes: 100 * GB, listed_bytes_left: left * GB };
            (Volume { bytes: gb * GB, files: 1, hole_bytes: 0 }, Some(needs))
        };
        let gb = |parts: &[_]| shared(parts).bytes / GB;
        assert_eq!(gb(&[part(10, 1, 100), part(10, 1, 100), part(4, 1, 30)]), 10);
        assert_eq!(gb(&[part(10, 1, 100), part(10, 2, 100)]), 20);
        assert_eq!(gb(&[part(100, 1, 100), part(90, 2, 95), part(80, 3, 100)]), 100);
        assert_eq!(gb(&[part(30, 1, 30), part(25, 2, 30)]), 30);
        let tiny = (Volume { bytes: GB, files: 10_000_000, hole_bytes: 0 }, None);
        assert!(gb(&[tiny; 8]) >= 8, "files this small cross once for each destination");
    }
}
