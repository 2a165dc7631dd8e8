//! A reservation to and from its stored form.

use super::{Leg, PendingRelease, Reservation, Services};
use crate::{
    lifecycle::Lifecycle,
    stored::{Stored, format, stored_struct},
};

stored_struct!(PendingRelease as PendingRelease { asked_by, waits_for });

impl Reservation {
    pub(crate) fn store(&self) -> format::Reservation {
        let (services, warned_of) = self.services.store();
        format::Reservation {
            id: self.id,
            tenant: self.tenant.store(),
            created_at: self.created_at,
            endpoints: self.endpoints.store(),
            terms: self.terms.store(),
            prefixes: self.prefixes.store(),
            purpose: self.purpose.store(),
            labels: self.labels.clone(),
            dry_run: self.dry_run,
            state: self.state().store(),
            finished_at: self.finished_at,
            price: self.price.store(),
            refusal: self.refusal.store(),
            legs: self.legs.iter().map(Leg::store).collect(),
            services,
            warned_of,
            release: self.release.store(),
            lease: self.lease.store(),
        }
    }

    /// `None` if one of its legs is another kind of task.
    pub(crate) fn restore(form: format::Reservation) -> Option<Self> {
        Some(Self {
            id: form.id,
            tenant: Stored::restore(form.tenant),
            created_at: form.created_at,
            endpoints: form.endpoints,
            terms: Stored::restore(form.terms),
            prefixes: form.prefixes,
            purpose: Stored::restore(form.purpose),
            labels: form.labels,
            dry_run: form.dry_run,
            lifecycle: Lifecycle::new(Stored::restore(form.state)),
            finished_at: form.finished_at,
            price: Stored::restore(form.price),
            refusal: Stored::restore(form.refusal),
            legs: form.legs.into_iter().map(Leg::restore).collect::<Option<_>>()?,
            services: Services::restore(form.services, form.warned_of),
            release: Stored::restore(form.release),
            lease: Stored::restore(form.lease),
        })
    }
}
