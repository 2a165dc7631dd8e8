//! Deltas: blocks that the destination makes, in whole or in part, from files that it has.
//!
//! ```text
//! source                                              destination
//! offer     a guess, or an XOR with the base   ---->  basis      decodes it in memory, and checks the block's hash
//!           if refused, the block's chunks     ---->  matching   finds them in the basis
//!           a delta of those that were found   ---->
//!           if refused, the block as it is
//! ```
//!
//! So nothing is believed of the destination's files, and it keeps nothing between two steps. `base` finds the source's own
//! copy of the base, and `tensors` the earlier version of each tensor in that.

mod base;
mod basis;
mod matching;
mod offer;
mod tensors;

pub(crate) use self::{
    base::{BaseSurvey, Found, find_base},
    basis::{Bases, BasisFiles},
    offer::{FileHints, Offer, Offerer, Step},
};
