//! Decides what can be promised and who gets what now. It does no I/O, and takes the time as an argument.

mod admit;
mod calendar;
mod routes;
mod share;
#[cfg(test)]
mod tests;

pub(crate) use self::{
    admit::{Booking, Request, admit, finish_soonest, rebook, wire_bits},
    calendar::{Calendar, Free, Resource, Way},
    routes::{Route, routes},
    share::{Claim, share},
};
