//! Decides what can be promised, and which task gets what rate now.
//!
//! The [`Calendar`] holds every booking, and what they add up to on each link, endpoint and quota. [`fit`] books a
//! transfer's volume, [`reserve`] books a fixed rate, and [`share`] hands out the capacity of this moment.
//!
//! Nothing here is stored, so a crash loses nothing: the calendar is built again from the tasks' own bookings. There is
//! no I/O, and the time and random numbers are arguments.

#![deny(clippy::disallowed_methods)]

mod admit;
mod booking;
mod calendar;
mod circuits;
mod demand;
#[cfg(test)]
mod fixtures;
mod forecast;
mod free_profile;
mod id;
mod linear_program;
mod load;
mod offers;
mod orders;
mod repack;
mod request;
mod reserve;
mod routes;
mod share;
mod step_function;
#[cfg(test)]
mod tests;
mod trees;

pub use self::{
    admit::{admit, bottlenecks, circuit, earliest_deadline, finish_by, finish_soonest, room_for},
    booking::{Booking, Segment},
    calendar::{Calendar, Entry},
    circuits::{Profile, Tiers},
    demand::{FreeCapacity, Owner, PathDemand, Resource, Slot, Traffic},
    forecast::{Forecast, HISTORY, MIN_HISTORY},
    id::new_id,
    orders::Backlog,
    repack::fit,
    request::{Margins, Request},
    reserve::{PairRequest, Placement, Shortfall, best_effort, reserve, shortfall},
    routes::{Route, RouteTable},
    share::{Claim, free_for, share, share_out},
    step_function::Layer,
    trees::{Edge, Multicast, Packed, possible_edges},
};
