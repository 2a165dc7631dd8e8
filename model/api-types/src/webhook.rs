//! Calls that tell a tenant's own systems of its tasks' events.

use serde::{Deserialize, Serialize};
use spanlease_model::{Name, Secret, Time, labels::Labels};
use utoipa::ToSchema;
use uuid::Uuid;

use crate::{
    event::{Event, EventKind},
    task::TaskKind,
};

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewWebhook {
    /// https at a public address, unless the operator has allowed the address.
    pub url: String,
    /// The default is every kind but `rate_changed`. `needs_attention` is all that somebody should look at.
    pub events: Option<Vec<EventKind>>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Webhook {
    pub id: Uuid,
    pub url: String,
    pub events: Option<Vec<EventKind>>,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Time,
    /// How many deliveries are still being tried.
    pub pending: u64,
    /// How many in the log have been given up.
    pub failed: u64,
    /// Signs the calls. Only the answer that creates the webhook has it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secret: Option<Secret>,
}

/// The body of a call.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct WebhookCall {
    /// The task's kind and the event's, as in `transfer.state_changed`, or `webhook.test`.
    pub r#type: String,
    #[schema(value_type = String, format = DateTime)]
    pub timestamp: Time,
    /// Null in a test.
    pub data: Option<TaskEvent>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct TaskEvent {
    pub tenant: Name,
    pub task_id: Uuid,
    pub kind: TaskKind,
    pub event: Event,
    /// Somebody should look at it.
    #[serde(default)]
    pub needs_attention: bool,
    /// The schedule, or the one of which the transfer is a run.
    pub schedule_id: Option<Uuid>,
    /// A transfer's or schedule's source and then its destinations, or all of a reservation's.
    #[serde(default)]
    pub endpoints: Vec<Name>,
    #[serde(default)]
    #[schema(value_type = BTreeMap<String, String>)]
    pub labels: Labels,
    /// With `needs_attention`, what has gone wrong.
    pub cause: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum DeliveryState {
    Pending,
    Delivered,
    Failed,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Delivery {
    /// Every attempt has this as `webhook-id`.
    pub id: Uuid,
    pub r#type: String,
    pub task_id: Option<Uuid>,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Time,
    pub state: DeliveryState,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub next_attempt_at: Option<Time>,
    pub attempts: Vec<Attempt>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Attempt {
    #[schema(value_type = String, format = DateTime)]
    pub at: Time,
    /// The answer's HTTP status.
    pub status: Option<u16>,
    /// Why there was no answer.
    pub error: Option<String>,
}

spanlease_model::display_as_json!(DeliveryState);
