//! Numbers the planning transactions so that one which is stored for good never gets the number of one that was lost.
//!
//! A crash or a failover of the database loses the last commits that did not wait for the disk, and other brokers may
//! have seen those. If a booking then took such a number, they would think that they had it already.

/// The low part of a revision counts the commits that have not waited since the last one that did.
const LAZY_COMMITS: i64 = 1 << 16;

pub(super) struct Next {
    pub(super) revision: i64,
    /// Whether the commit must wait for the disk.
    pub(super) durable: bool,
}

pub(super) fn next(current: i64, durable: bool) -> Next {
    let revision = if durable { (current / LAZY_COMMITS + 1) * LAZY_COMMITS } else { current + 1 };
    Next { revision, durable: revision % LAZY_COMMITS == 0 }
}

pub(super) fn durable_commits_between(earlier: i64, later: i64) -> i64 {
    later / LAZY_COMMITS - earlier / LAZY_COMMITS
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_durable_commit_is_numbered_above_all_that_could_be_lost_before_it() {
        for stored in [0, 105, LAZY_COMMITS, 3 * LAZY_COMMITS - 1] {
            let lazily = std::iter::successors(Some(next(stored, false)), |last| Some(next(last.revision, false)));
            let could_be_lost = lazily.take(2 * LAZY_COMMITS as usize).take_while(|it| !it.durable).last();
            let booking = next(stored, true);
            assert!(booking.durable && booking.revision > could_be_lost.map_or(stored, |it| it.revision), "{stored}");
        }
    }
}
