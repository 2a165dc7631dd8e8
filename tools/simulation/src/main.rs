//! A deterministic simulation: the real planner, control logic and rate control on a virtual clock.
//!
//! Around them are models of the database, the agents, a controller and the links, whose traffic is a fluid. A run follows
//! from its seed alone. `world` makes the work and the faults, and `audit` judges what comes of them.

mod agents;
mod audit;
mod broker;
mod controller;
mod network;
mod trees;
mod world;

use std::io::Write;

use anyhow::Context;

use crate::{audit::Tally, world::World};

const FAULTS_IN_A_RUN: u32 = 50;

/// Runs with seeds from `seed` on, until there have been so many faults.
fn run(faults: u32, seed: u64) -> anyhow::Result<Tally> {
    let mut total = Tally::default();
    for seed in (seed..).take(faults.div_ceil(FAULTS_IN_A_RUN) as usize) {
        total.add(&World::new(seed)?.run(FAULTS_IN_A_RUN, true).with_context(|| format!("seed {seed}"))?);
    }
    Ok(total)
}

fn main() -> anyhow::Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [faults, seed] = &arguments[..] else { anyhow::bail!("usage: spanlease-simulation FAULTS SEED") };
    Ok(writeln!(std::io::stdout(), "{}", run(faults.parse()?, seed.parse()?)?)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn under_faults_nothing_is_overbooked_or_leaked_and_every_miss_is_announced() {
        let tally = run(150, 0).unwrap();
        assert!(tally.faults == 150 && tally.kept > 20 && tally.missed > 0 && tally.throttled_steps > 0, "{tally}");
    }

    #[test]
    fn without_faults_every_deadline_is_kept() {
        let tally = World::new(1).unwrap().run(60, false).unwrap();
        assert!(tally.kept > 20 && tally.missed == 0, "{tally}");
    }

    #[test]
    fn a_seed_gives_the_same_run_again() {
        let [first, second, other] = [7, 7, 8].map(|seed| World::new(seed).unwrap().run(12, true).unwrap());
        assert!(first == second && first != other, "{first}");
    }
}
