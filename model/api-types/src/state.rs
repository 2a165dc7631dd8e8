//! The states that every kind of task goes through.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum State {
    /// The agents are comparing listings.
    #[default]
    Scanning,
    /// Admitted, and waiting for bandwidth.
    Scheduled,
    Running,
    /// On request, or because an agent or its storage is away, or the destination is full. Progress is kept.
    Paused,
    Succeeded,
    /// Finished, but some files failed.
    Partial,
    Failed,
    Refused,
    Cancelled,
}

impl State {
    pub fn is_final(self) -> bool {
        !matches!(self, Self::Scanning | Self::Scheduled | Self::Running | Self::Paused)
    }
}

spanlease_model::display_as_json!(State);
