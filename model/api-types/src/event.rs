//! What happened to a task, as its event stream and webhooks tell it.

use serde::{Deserialize, Serialize};
use spanlease_model::{EndpointRef, Time};
use utoipa::ToSchema;
use uuid::Uuid;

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
    /// Only with `destination_ended`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub destination: Option<EndedDestination>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct EndedDestination {
    /// As in the transfer's `destinations`.
    pub id: Uuid,
    pub endpoint: EndpointRef,
    /// It has the whole copy only if this is `succeeded`.
    pub state: State,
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
    /// One destination of a transfer that goes along trees has its copy, or will not get it.
    DestinationEnded,
    /// Its terms were changed on request.
    Changed,
    /// A change to the network moved its booking, and the promise holds. Or its data goes along other trees.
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
