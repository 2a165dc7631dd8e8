//! Divides the memory that an agent may fill with data in flight among its sessions.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

/// Clones share the budget.
#[derive(Clone, Debug)]
pub struct MemoryBudget {
    bytes: u64,
    wanted: Arc<AtomicU64>,
}

impl MemoryBudget {
    pub fn new(bytes: u64) -> Self {
        Self { bytes, wanted: Arc::default() }
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub(crate) fn claim(&self) -> Claim {
        Claim { budget: self.clone(), wanted: 0 }
    }
}

/// One direction of one session.
pub(crate) struct Claim {
    budget: MemoryBudget,
    wanted: u64,
}

impl Claim {
    /// Returns the most that it could have: all that the others leave, or else its part of the budget in proportion to
    /// what each wants. Wants follow rates, so in a shortage every session can buffer the same time.
    pub(crate) fn want(&mut self, wanted: u64) -> u64 {
        let MemoryBudget { bytes, wanted: by_all } = &self.budget;
        if wanted != self.wanted {
            by_all.fetch_add(wanted.wrapping_sub(self.wanted), Relaxed);
            self.wanted = wanted;
        }
        let all = by_all.load(Relaxed).max(wanted);
        if all <= *bytes { bytes - (all - wanted) } else { (wanted as f64 * (*bytes as f64 / all as f64)) as u64 }
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.want(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shortage_is_shared_in_proportion_and_ends_with_its_cause() {
        let budget = MemoryBudget::new(1000);
        let (mut small, mut large) = (budget.claim(), budget.claim());
        assert_eq!([small.want(500), large.want(200)], [1000, 500]);
        assert_eq!([large.want(1500), small.want(500)], [750, 250]);
        drop(large);
        assert_eq!(small.want(500), 1000);
    }
}
