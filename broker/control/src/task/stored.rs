//! The stored form of what all kinds of task share.

use super::{Task, grant::Grants, guarantee::Guarantee};
use crate::{
    agents::Pairing,
    allocation::Allocations,
    header::Header,
    lifecycle::Lifecycle,
    stored::{Stored, format},
};

impl Task {
    /// `status` has the fields of its kind filled in.
    pub(crate) fn store(&self, kind: format::Kind, mut status: format::Status) -> format::Task {
        let Self { header, lifecycle, pairing, allocations, guarantee, grants, meter, paused, finished_at, error } =
            self;
        (status.state, status.held_back) = (lifecycle.state().store(), *paused);
        (status.finished_at, status.error) = (*finished_at, error.store());
        status.grant_refusal = grants.refusal().cloned();
        guarantee.store_in(&mut status);
        format::Task {
            id: header.id,
            tenant: header.tenant.store(),
            by_operator: header.by_operator,
            created_at: header.created_at,
            source: header.source.store(),
            destination: header.destination.store(),
            other_destinations: header.other_destinations.store(),
            via: header.via.store(),
            labels: header.labels.clone(),
            kind,
            status,
            booking: guarantee.booking().store(),
            allocations: allocations.iter().map(Stored::store).collect(),
            pairing: pairing.store(grants.issued().map(Stored::store)),
            services: Vec::new(),
            meter: meter.store(),
            settings_revision: allocations.settings_revision(),
            sequence: allocations.sequence(),
        }
    }

    /// Also returns what is left for its kind to restore.
    pub(crate) fn restore(form: format::Task) -> (Self, format::Kind, format::Status) {
        let format::Task { id, by_operator, created_at, kind, mut status, mut pairing, .. } = form;
        let (ends, symmetric) =
            (Stored::restore([form.source, form.destination]), matches!(kind, format::Kind::Leg(_)));
        let task = Self {
            header: Header {
                labels: form.labels,
                other_destinations: Stored::restore(form.other_destinations),
                via: Stored::restore(form.via),
                ..Header::new(id, Stored::restore(form.tenant), by_operator, ends, created_at)
            },
            lifecycle: Lifecycle::new(Stored::restore(std::mem::take(&mut status.state))),
            allocations: Allocations::new(
                Stored::restore(form.allocations),
                symmetric,
                form.settings_revision,
                form.sequence,
            ),
            guarantee: Guarantee::restore(form.booking, &mut status),
            grants: Grants::new(Stored::restore(pairing.issued.take()), status.grant_refusal.take()),
            pairing: Pairing::restore(pairing),
            meter: Stored::restore(form.meter),
            paused: status.held_back,
            finished_at: status.finished_at,
            error: Stored::restore(status.error.take()),
        };
        (task, kind, status)
    }
}
