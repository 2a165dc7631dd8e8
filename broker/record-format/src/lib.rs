//! The JSON in the `tasks.record` column: types only, with no behaviour.
//!
//! Every name here is part of the stored format. A new field needs `#[serde(default)]`, and any other change a new
//! [`FORMAT`] and a migration. No type of the API or of the agents' protocol may appear, so that renaming one of their
//! fields cannot change what is stored. The control crate converts to and from these types.

/// Enums that are stored as one word in snake case.
macro_rules! words {
    ($($(#[$meta:meta])* $name:ident { $($variants:tt)* })*) => {$(
        #[derive(PartialEq, Serialize, Deserialize)]
        #[serde(rename_all = "snake_case")]
        $(#[$meta])*
        pub enum $name { $($variants)* }
    )*};
}

mod allocation;
mod capacity;
mod circuit;
mod common;
mod fanout;
mod pairing;
mod reservation;
mod schedule;
mod task;

use serde::{Deserialize, Serialize};

pub use self::{
    allocation::*, capacity::*, circuit::*, common::*, fanout::*, pairing::*, reservation::*, schedule::*, task::*,
};

/// The value of `tasks.format` for this layout.
pub const FORMAT: i32 = 1;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Record {
    /// A transfer or a checkup.
    Task(Box<Task>),
    /// A transfer that goes along trees.
    AlongTrees {
        task: Box<Task>,
        fanout: Box<Fanout>,
    },
    Reservation(Box<Reservation>),
    Schedule(Box<Schedule>),
}

/// Keeps the record of a task that has not begun small.
fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
