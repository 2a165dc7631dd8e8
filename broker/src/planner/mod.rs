//! Decides what can be promised and who gets what now. It does no I/O, and takes the time as an argument.

mod admit;
mod booking;
mod calendar;
mod exact;
mod ledger;
mod outlook;
mod repack;
mod reserve;
mod routes;
mod share;
mod steps;
#[cfg(test)]
pub(crate) mod tests;
mod way;

pub(crate) use self::{
    admit::{Margins, Request, admit, bottlenecks, circuit, earliest_deadline, finish_soonest, room_for},
    booking::Booking,
    calendar::{Calendar, Entry},
    repack::fit,
    reserve::{Need, Placement, Shortfall, reserve, salvage, shortfall},
    routes::{Atlas, Route},
    share::{Claim, share},
    steps::Layer,
    way::{Free, Owner, Resource, Slot, Traffic, Way},
};
