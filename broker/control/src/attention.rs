//! Which events somebody should look at. One thing that goes wrong with a schedule's run is one such event, not two.

use spanlease_api_types::{
    event::{Event, EventKind},
    state::State,
};

use crate::{lifecycle::ITS_TENANT, record::Record};

impl Record {
    /// What has gone wrong, if one of its events needs attention. It names no file, as it leaves for a webhook.
    pub fn attention(&self, event: &Event) -> Option<String> {
        let (transfer, message) = (self.as_transfer(), || Some(event.message.clone()));
        match (event.kind, event.state) {
            (EventKind::AtRisk | EventKind::Late | EventKind::RunSkipped | EventKind::RunRefused, _) => message(),
            (EventKind::StateChanged, State::Failed | State::Partial) => {
                transfer?.view_without_names().cause().or_else(message)
            }
            (EventKind::StateChanged, State::Refused) if transfer?.spec().schedule.is_none() => message(),
            (EventKind::StateChanged, State::Paused) if transfer?.is_stuck() => message(),
            (EventKind::StateChanged, State::Cancelled) if !event.message.ends_with(ITS_TENANT) => message(),
            _ => None,
        }
    }
}
