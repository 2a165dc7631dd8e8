//! Counts of file bytes that have arrived.

use std::ops::AddAssign;

use serde::{Deserialize, Deserializer};
use spanlease_model::progress::Savings;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Tally {
    /// Not counting holes.
    pub(crate) bytes: u64,
    pub(crate) savings: Savings,
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.bytes = self.bytes.saturating_add(other.bytes);
        self.savings += other.savings;
    }
}

/// For the last field of a stored record. Those that were written with no savings end before it.
pub(crate) fn none_if_missing<'de, D: Deserializer<'de>>(input: D) -> Result<Savings, D::Error> {
    Ok(Savings::deserialize(input).unwrap_or_default())
}
