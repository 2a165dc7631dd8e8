//! The state that users see, and the events that tell how it came about.
//!
//! Events are stored in the same transaction as their record, so a crash loses both or neither.

use chrono::SecondsFormat;
use spanlease_api_types::{
    event::{EndedDestination, Event, EventKind},
    state::State,
};
use spanlease_model::Time;

/// What can be asked of a record that has not ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Cancel,
    /// Ends a reservation as a success, once the copies that it carries have ended.
    Release,
    /// The same at once. Those copies fail.
    ForceRelease,
    Pause,
    Resume,
}

/// Who has asked for an action, if it is the task's own account.
pub const ITS_TENANT: &str = "its tenant";

/// A time as messages show it.
pub fn timestamp(time: Time) -> String {
    time.to_rfc3339_opts(SecondsFormat::Secs, true)
}

/// A final state never changes again.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Lifecycle {
    state: State,
    /// Those that are yet to be stored.
    events: Vec<Event>,
}

impl Lifecycle {
    pub(crate) fn new(state: State) -> Self {
        Self { state, events: Vec::new() }
    }

    pub(crate) fn state(&self) -> State {
        self.state
    }

    pub(crate) fn is_final(&self) -> bool {
        self.state.is_final()
    }

    pub(crate) fn events(&self) -> &[Event] {
        &self.events
    }

    pub(crate) fn take_events(&mut self) -> Vec<Event> {
        std::mem::take(&mut self.events)
    }

    /// Operators see events too, so a message never holds a file's name.
    pub(crate) fn note(&mut self, kind: EventKind, message: impl Into<String>, now: Time) {
        self.events.push(Event { id: 0, at: now, kind, state: self.state, message: message.into(), destination: None });
    }

    pub(crate) fn note_destination(&mut self, destination: EndedDestination, message: String, now: Time) {
        self.events.push(Event {
            id: 0,
            at: now,
            kind: EventKind::DestinationEnded,
            state: self.state,
            message,
            destination: Some(destination),
        });
    }

    /// For a change that has an event of its own. Returns whether the state has changed.
    pub(crate) fn set_state(&mut self, state: State) -> bool {
        !self.is_final() && std::mem::replace(&mut self.state, state) != state
    }

    /// Returns whether the state has changed.
    pub(crate) fn enter(&mut self, state: State, message: impl Into<String>, now: Time) -> bool {
        let changed = self.set_state(state);
        if changed {
            self.note(EventKind::StateChanged, message, now);
        }
        changed
    }
}
