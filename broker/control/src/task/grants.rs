//! Turns a task's confirmed rates into the grant that its agents obey.

use std::collections::BTreeMap;

use chrono::{SubsecRound, TimeDelta};
use spanlease_api_types::sharing::Permission;
use spanlease_model::{
    Name, Rate, Time,
    rates::{STANDBY_RATE, reverse_of},
};
use spanlease_protocol::grant::{AUDIENCE, CopyTerms, Grant, PathGrant, Work};

use super::{Allocation, Kind, LastReport, Task, TransferSpec};

/// Unrenewed, how long a transfer keeps its guarantee.
const GRANT_LASTS: TimeDelta = TimeDelta::minutes(15);
/// Unrenewed, how long it keeps more than that.
pub(super) const SPARE_LASTS: TimeDelta = TimeDelta::seconds(60);
const RENEW_EVERY: TimeDelta = TimeDelta::seconds(10);
/// How long a withdrawn grant is kept for the agents to answer. One that is away learns from its absence.
const STOP_WITHIN: TimeDelta = TimeDelta::seconds(5);

/// How many tasks share each link's control rate.
type Sharing = BTreeMap<Name, u64>;

impl Task {
    /// Whether the agents have work to do that needs no allocation, such as comparing listings.
    pub fn uses_control_rate(&self) -> bool {
        let at_work = !self.is_final() && self.status.behind.is_none();
        at_work && self.leg().is_none() && (!self.status.scanned || self.needs_no_bandwidth())
    }

    fn path_grant(&self, allocation: &Allocation, sharing: &Sharing, now: Time) -> Option<PathGrant> {
        let allocated = !allocation.granted.is_zero();
        let sharers =
            allocation.route.hops.iter().filter_map(|hop| sharing.get(&hop.link)).max().map_or(1, |count| *count);
        let control_rate = Rate(allocation.route.control_rate.0 / sharers).min(self.max_rate()).max(Rate::MIN);
        let unbooked = if self.uses_control_rate() { control_rate } else { STANDBY_RATE };
        let segment = self.booking.at(now);
        Some(PathGrant {
            allocation: allocation.id,
            links: allocation.route.links(),
            steering: allocation.steering.filter(|_| !allocation.retired)?,
            rtt_us: allocation.route.rtt_us,
            shared: allocation.route.is_shared(),
            allocated,
            forward_bps: if allocated { allocation.granted } else { unbooked },
            reverse_bps: match (allocated, self.leg()) {
                (true, None) => reverse_of(allocation.granted),
                (true, Some(_)) => allocation.granted,
                (false, _) => unbooked,
            },
            guaranteed_bps: self.guarantee(allocation, now),
            guaranteed_until: segment.map_or(Time::UNIX_EPOCH, |segment| segment.end),
            symmetric: self.leg().is_some(),
            controlled: !allocation.route.controllers.is_empty(),
            backup: self.is_backup(allocation),
        })
    }

    fn copy_terms(&self, spec: &TransferSpec) -> CopyTerms {
        let (pairing, status) = (&self.pairing, &self.status);
        CopyTerms {
            options: spec.options.clone(),
            dry_run: spec.dry_run,
            verify: spec.verify,
            file_list: spec.file_list,
            began_at: self.created_at.max(self.start()),
            guest: self.destination.host.is_some(),
            add_only: self.destination.host.is_some() && self.destination.allowed < Permission::Replace,
            pair: 0,
            other_pairs: pairing.partners.len() as u8,
            found_before: status.first_scan.map(|scan| scan.found),
            all_stored: (pairing.stored.len() > pairing.partners.len()).then_some(status.tally.files.failed),
        }
    }

    /// Issues a new grant if the terms have changed or the last one is due for renewal.
    pub fn regrant(&mut self, sharing: &Sharing, epoch: u64, now: Time) {
        self.watch_inbox(now);
        let due = now >= self.start() && self.status.behind.is_none() && !self.is_final();
        let Some(members) = self.pairing.members.as_ref().filter(|_| due) else { return };
        let [source, destination] = members.each_ref().map(|member| member.party.clone());
        let work = match &self.kind {
            Kind::Transfer(spec) => {
                // File contents must not start on the control rate, which is booked nowhere.
                Work::Copy {
                    from: spec.from.clone(),
                    to: spec.to.clone(),
                    admitted: self.status.quote.is_some() && self.status.scanned,
                    terms: Box::new(self.copy_terms(spec)),
                }
            }
            Kind::Leg(_) => Work::Live { duties: self.duties.clone() },
            Kind::Checkup { .. } => Work::Probe,
        };
        let carrier = self.on_reservation().map(|on_reservation| on_reservation.carrier);
        let paused = carrier.is_some() && self.status.held_back;
        let paths: Vec<PathGrant> =
            self.allocations.iter().filter_map(|allocation| self.path_grant(allocation, sharing, now)).collect();
        let granted = self.allocations.iter().filter(|allocation| !allocation.granted.is_zero());
        let longest = self.leg().map_or(now + GRANT_LASTS, |leg| leg.end + TimeDelta::milliseconds(999));
        let exp = granted.filter_map(Allocation::confirmed_until).fold(longest, Time::min).trunc_subsecs(0);
        let current = self.pairing.issued.as_ref().is_some_and(|issued| {
            let recent = now + SPARE_LASTS < issued.spare_until + RENEW_EVERY;
            let fresh =
                if issued.exp == exp { recent || issued.spare_until == exp } else { recent && self.leg().is_none() };
            fresh
                && issued.paused == paused
                && (issued.attempt, issued.version.epoch, &issued.work, &issued.paths, issued.max_rate_bps)
                    == (self.pairing.attempt, epoch, &work, &paths, self.transfer().and_then(|spec| spec.max_rate))
        });
        if current {
            return;
        }
        self.pairing.issued = Some(Grant {
            aud: AUDIENCE.into(),
            exp,
            id: self.pairing.grant_id,
            task: self.id,
            attempt: self.pairing.attempt,
            version: self.next_version(epoch),
            source,
            destination,
            work,
            max_rate_bps: self.transfer().and_then(|spec| spec.max_rate),
            spare_until: exp.min(now + SPARE_LASTS),
            paths,
            carrier,
            paused,
        });
    }

    /// For a task that has ended: forgets the grant once nothing depends on the agents' answer.
    pub fn wind_up(&mut self, heard: [&LastReport; 2], now: Time) {
        let answered =
            heard.iter().all(|heard| heard.stopped) || self.status.finished_at.is_some_and(|at| now > at + STOP_WITHIN);
        if answered && self.allocations.iter().all(|allocation| allocation.lingering.is_none()) {
            self.pairing.issued = None;
        }
    }
}
