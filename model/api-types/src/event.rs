//! What happened to a task, as its event stream and webhooks tell it.

use serde::{Deserialize, Serialize};
use spanlease_model::Time;
use utoipa::ToSchema;

use crate::state::State;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Event {
    /// Rises within a task. Pass it as `Last-Event-ID` to resume.
    pub id: u64,
    #[schema(value_type = String, format = DateTime)]
    pub at: Time,
    pub kind: EventKind,
    /// The task's state after the event.
    pub state: State,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum EventKind {
    Submitted,
    Scanned,
    Admitted,
    StateChanged,
    RateChanged,
    Released,
    PathChanged,
    ControllerRefused,
    ControllerFailed,
    GrantRefused,
    Restarted,
    AtRisk,
    OnTrack,
    Late,
    /// Its terms were changed on request.
    Changed,
    /// A change to the network moved its booking, and the promise holds.
    Replanned,
    /// A forward, share or route has been added, or has changed its state.
    ServiceChanged,
    /// A reservation is about to end, and with it any forwards, shares and routes.
    EndingSoon,
    RunStarted,
    RunSkipped,
    RunRefused,
    RunLate,
    RunFailed,
    RunSucceeded,
    /// No event has this kind. A webhook that names it gets those of any kind that somebody should look at.
    NeedsAttention,
    #[serde(other)]
    Other,
}

spanlease_model::display_as_json!(EventKind);
