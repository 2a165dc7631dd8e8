//! How much a transfer has copied and has left, across its attempts.

use spanlease_model::{
    progress::{FileCounts, Savings},
    units::MAX_BYTES,
};
use spanlease_protocol::message::{CopyStats, Needs, Report, Stage};

use crate::{
    stored::{stored_in_status, stored_struct},
    workload::Volume,
};

/// An attempt that has received more than this has made some of it durable.
const UNSAFE_BYTES: u64 = 64 << 20;

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Progress {
    /// What the first complete scan found.
    first_scan: Option<Scan>,
    /// Whether this attempt's totals are known.
    scanned: bool,
    /// This attempt's.
    stats: CopyStats,
    /// The bytes and files that were left to copy when that was last known.
    remaining: Option<(u64, u64)>,
    /// The bytes and files that earlier attempts copied: as last reported, and after the scan, as it has found.
    carried: (u64, u64),
    /// What they saved, as last reported.
    carried_savings: Savings,
    /// What earlier attempts received in vain.
    resent_bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Scan {
    pub(super) found: u64,
    pub(super) needed_bytes: u64,
}

stored_in_status!(Progress { first_scan, scanned, stats, remaining, carried, carried_savings, resent_bytes });
stored_struct!(Scan as Scan { found, needed_bytes });

impl Progress {
    pub(super) fn first_scan(&self) -> Option<Scan> {
        self.first_scan
    }

    pub(super) fn is_scanned(&self) -> bool {
        self.scanned
    }

    pub(super) fn stats(&self) -> &CopyStats {
        &self.stats
    }

    pub(super) fn remaining(&self) -> Option<Volume> {
        let hole_bytes = self.stats.needed_hole_bytes.saturating_sub(self.stats.received_hole_bytes).min(MAX_BYTES);
        self.remaining.map(|(bytes, files)| Volume { bytes, files, hole_bytes })
    }

    /// All that this attempt's scan has found to copy.
    pub(super) fn needed(&self) -> Option<Volume> {
        let CopyStats { needed_bytes, needed_files: files, needed_hole_bytes, .. } = self.stats;
        self.scanned.then_some(Volume {
            bytes: needed_bytes.min(MAX_BYTES),
            files,
            hole_bytes: needed_hole_bytes.min(MAX_BYTES),
        })
    }

    pub(super) fn done(&self) -> Volume {
        let CopyStats { received_bytes, files, received_hole_bytes: hole_bytes, .. } = self.stats;
        Volume { bytes: received_bytes.min(MAX_BYTES), files: files.copied, hole_bytes }
    }

    pub(super) fn transferred_bytes(&self) -> u64 {
        if self.scanned { self.stats.received_bytes } else { self.carried.0 }
    }

    /// Never more than has been transferred, whatever an agent says.
    pub(super) fn savings(&self) -> Savings {
        let (said, most) =
            (if self.scanned { self.stats.savings } else { self.carried_savings }, self.transferred_bytes());
        let delta_bytes = said.delta_bytes.min(most);
        Savings { delta_bytes, compression_bytes: said.compression_bytes.min(most - delta_bytes) }
    }

    pub(super) fn wan_bytes(&self) -> u64 {
        self.transferred_bytes() - self.savings().total()
    }

    pub(super) fn resent_bytes(&self) -> u64 {
        self.resent_bytes.saturating_add(self.stats.discarded_bytes)
    }

    /// Until a scan is done, the source has listed more than has been compared, and earlier attempts have copied more.
    pub(super) fn files(&self) -> FileCounts {
        let (files, listed) = (self.stats.files, self.stats.listed);
        match self.scanned {
            true => files,
            false => FileCounts { found: files.found.max(listed), copied: files.copied.max(self.carried.1), ..files },
        }
    }

    /// Only directories and empty files are left, which need no more than the control rate.
    pub(super) fn needs_no_bandwidth(&self) -> bool {
        self.scanned
            && self.stats.needed_bytes == 0
            && self.stats.needed_hole_bytes == 0
            && self.stats.needed_files < 1000
    }

    /// Whether this attempt has made something durable.
    pub(super) fn has_advanced(&self) -> bool {
        let (bytes, files) = self.carried;
        self.scanned
            && (self.stats.files.copied > files || self.stats.received_bytes > bytes.saturating_add(UNSAFE_BYTES))
    }

    /// True of a report from a destination that has restarted, and is about to get a new attempt.
    pub(super) fn would_go_back(&self, report: &Report) -> bool {
        self.scanned && (report.stage == Stage::Scanning || report.stats.needed_files < self.stats.needed_files)
    }

    /// Takes in the destination's report. Returns whether it ends this attempt's scan.
    pub(super) fn on_report(&mut self, report: &Report) -> bool {
        let (stats, was_scanned) = (&report.stats, self.scanned);
        self.stats = CopyStats { needs: self.stats.needs, ..stats.clone() };
        self.scanned |= matches!(report.stage, Stage::Scanned | Stage::Stored | Stage::Finished);
        if self.scanned {
            let bytes = stats.needed_bytes.saturating_sub(stats.received_bytes).min(MAX_BYTES);
            self.remaining = Some((bytes, stats.needed_files.saturating_sub(stats.files.copied)));
        }
        self.scanned && !was_scanned
    }

    /// The scan has found what earlier attempts really left. Returns whether it is the first.
    pub(super) fn on_scanned(&mut self) -> bool {
        let (stats, is_first) = (&self.stats, self.first_scan.is_none());
        self.resent_bytes = self.resent_bytes.saturating_add(self.carried.0.saturating_sub(stats.received_bytes));
        self.carried = (stats.received_bytes, stats.files.copied);
        self.first_scan.get_or_insert(Scan { found: stats.listed, needed_bytes: stats.needed_bytes });
        is_first
    }

    /// Takes in how far the source's listing has come, and what it says that a branch needs.
    pub(super) fn on_listed(&mut self, source: &CopyStats) {
        self.stats.needs = source.needs.or(self.stats.needs);
        if !self.scanned {
            self.stats.listed = source.listed;
        }
    }

    /// For a branch: its stats over all attempts, and what is left. No more is believed of a `guest`'s agent than the source has
    /// listed, since it is another tenant's.
    pub(super) fn over_all_attempts(&self, guest: bool) -> (CopyStats, Option<Volume>) {
        let Needs { listed_bytes, listed_items, .. } = self.stats.needs.unwrap_or_default();
        let (bytes, files) = if guest { (listed_bytes.min(MAX_BYTES), listed_items) } else { (MAX_BYTES, u64::MAX) };
        let (received_bytes, counts) = (self.transferred_bytes().min(bytes), self.files());
        let left = self.remaining().filter(|_| !guest || self.stats.needs.is_some());
        let left =
            left.map(|left| left.combine(Volume { bytes: bytes - received_bytes, files, hole_bytes: bytes }, u64::min));
        let stats = CopyStats {
            files: counts,
            received_bytes,
            listed: self.stats.listed.min(files),
            needed_bytes: left.unwrap_or_default().bytes + received_bytes,
            needed_files: left.unwrap_or_default().files.saturating_add(counts.copied),
            savings: self.savings(),
            discarded_bytes: self.resent_bytes(),
            needs: self.stats.needs.filter(|_| self.scanned),
            ..self.stats.clone()
        };
        (stats, left)
    }

    /// For a transfer that has branches, the sum of theirs.
    pub(super) fn on_branches(&mut self, stats: CopyStats, scanned: bool) {
        (self.carried, self.carried_savings) = ((stats.received_bytes, stats.files.copied), stats.savings);
        self.on_report(&Report {
            stats,
            stage: if scanned { Stage::Scanned } else { Stage::Scanning },
            ..Report::default()
        });
        if self.first_scan.is_none() && scanned {
            self.on_scanned();
        }
    }

    /// The agents compare listings again, and go on from what has been stored.
    pub(super) fn on_new_attempt(&mut self) {
        let stats = std::mem::take(&mut self.stats);
        self.stats.needs = stats.needs;
        if std::mem::take(&mut self.scanned) {
            (self.carried, self.carried_savings) = ((stats.received_bytes, stats.files.copied), stats.savings);
            self.resent_bytes = self.resent_bytes.saturating_add(stats.discarded_bytes);
        }
    }
}
