//! A reservation as the API shows it.

use spanlease_api_types::reservation as api;
use spanlease_model::Time;

use super::{LegSpec, PendingRelease, Reservation};
use crate::task::{Reconcile, path_notice};

impl Reservation {
    pub(crate) fn view(&self, for_operator: bool, now: Time) -> api::Reservation {
        let LegSpec { rate, burst, start, end, max_rtt_us, protect, dscp, .. } = self.terms;
        let notice = || {
            self.legs
                .iter()
                .find_map(|leg| Some(format!("{}: {}", leg.header().label(), path_notice(leg.task(), None)?)))
        };
        api::Reservation {
            id: self.id,
            tenant: self.tenant.name.clone(),
            state: self.state(),
            at_risk: self.risk().is_some(),
            releasing: self.release.is_some(),
            dry_run: self.dry_run,
            purpose: self.purpose,
            labels: self.labels.clone(),
            endpoints: self.endpoints.clone(),
            rate_bps: rate,
            burst_bps: burst,
            created_at: self.created_at,
            start,
            end,
            finished_at: self.finished_at,
            lease_s: self.lease.as_ref().map(|lease| lease.lasts_s),
            extend_s: self.lease.as_ref().and_then(|lease| lease.extend_s),
            lapses_at: self.lapses_at(),
            max_rtt_us,
            protect,
            prefixes: self.prefixes.clone(),
            dscp,
            price: self.price.clone(),
            notice: self
                .risk()
                .or(self.release.as_ref().map(PendingRelease::notice))
                .or_else(|| self.lease_in_force()?.notice(end))
                .or_else(notice),
            refusal: self.refusal.clone(),
            pairs: self.legs.iter().map(|leg| leg.view(now)).collect(),
            services: self.services.views(self.id, for_operator),
        }
    }
}
