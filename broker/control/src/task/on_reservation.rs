//! A transfer that one pair of a reservation carries. It books nothing, and has the pair's agents and rate.

use chrono::TimeDelta;
use serde::{Deserialize, Serialize};
use spanlease_api_types::{event::EventKind, quote::Quote, state::State};
use spanlease_model::{
    Rate, Time,
    problem::{Code, Failure},
    refusal::Refusal,
};
use uuid::Uuid;

use super::{Task, pairing::Member, timestamp};
use crate::context::PlanContext;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct OnReservation {
    pub reservation: Uuid,
    /// The pair's grant.
    pub carrier: Uuid,
}

/// What a pair offers a transfer now.
pub struct ReservationOffer {
    /// In the transfer's order. `None` until they have the pair's grant.
    members: Option<[Member; 2]>,
    rate: Rate,
    window: (Time, Time),
    /// Why nothing moves.
    hold_up: Option<String>,
}

impl Task {
    pub fn on_reservation(&self) -> Option<OnReservation> {
        self.transfer()?.on_reservation
    }

    /// `None` unless this is the pair that carries `rider`, and it has not ended.
    pub fn carriage(&self, rider: &Task, now: Time) -> Option<ReservationOffer> {
        let leg = self.leg().filter(|_| {
            !self.is_final() && Some(self.pairing.grant_id) == rider.on_reservation().map(|it| it.carrier)
        })?;
        let mut members = self.pairing.members.clone().filter(|_| self.pairing.issued.is_some());
        members.iter_mut().filter(|_| self.source != rider.source).for_each(|members| members.reverse());
        Some(ReservationOffer { members, rate: leg.rate, window: (leg.start, leg.end), hold_up: self.hold_up(now) })
    }

    /// Follows the pair, and admits or refuses the transfer once its volume is known.
    pub fn follow_carrier(&mut self, carriage: Option<ReservationOffer>, context: &PlanContext, now: Time) {
        if self.is_final() {
            return;
        }
        let Some(carriage) = carriage else {
            let detail = "its reservation has ended; the files that arrived are kept, and another copy sends the rest";
            return self.fail(Failure::new(Code::NoCapacity, detail), now);
        };
        if let Err(failure) = carriage.members.clone().map_or(Ok(()), |members| self.take_members(members, now)) {
            return self.fail(failure, now);
        }
        self.status.hold_up = carriage.hold_up.clone();
        let Some(finish) = self.soonest_finish(&carriage, context, now) else { return };
        let (limit, what) = match self.deadline().filter(|deadline| *deadline < carriage.window.1 && !self.status.late)
        {
            Some(deadline) => (deadline, "its deadline"),
            None => (carriage.window.1, "the reservation's end"),
        };
        let shortfall = (finish > limit).then(|| {
            let [finish, limit] = [finish, limit].map(timestamp);
            format!("it cannot finish by {what}, {limit}; at the reserved {} it needs until {finish}", carriage.rate)
        });
        self.status.estimate = Some(finish);
        match (&self.status.quote, shortfall) {
            (Some(_), shortfall) => {
                self.judge(shortfall, now);
                self.watch_deadline(now);
            }
            (None, Some(detail)) => self.refuse(Refusal { detail, ..Refusal::default() }, now),
            (None, None) => self.admit_rider(carriage.rate, finish, now),
        }
    }

    fn soonest_finish(&self, carriage: &ReservationOffer, context: &PlanContext, now: Time) -> Option<Time> {
        let (bytes, files) = self.remaining()?;
        let milliseconds = context.calendar.margins.wire_bits(bytes, files) * 1000 / u128::from(carriage.rate.0.max(1));
        let takes = TimeDelta::milliseconds(milliseconds.min(1 << 47) as i64);
        Some(now.max(carriage.window.0).max(self.start()) + takes)
    }

    fn admit_rider(&mut self, rate: Rate, finish: Time, now: Time) {
        self.status.quote = Some(Quote {
            guaranteed_finish: None,
            earliest_finish: Some(finish),
            peak_rate_bps: rate,
            profile: Vec::new(),
            price: None,
            assumptions: vec!["it gets what the reservation's other traffic leaves, so no finish is guaranteed".into()],
        });
        if self.transfer().is_some_and(|spec| spec.dry_run) {
            self.end_dry_run("nothing was copied", now);
        } else {
            self.status.state = State::Scheduled;
            self.note(EventKind::Admitted, format!("within its reservation's {rate}"), now);
        }
    }
}
