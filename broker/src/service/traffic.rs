//! Takes readings of what others send on shared links, from which their forecasts are learnt.

use std::collections::BTreeSet;

use chrono::{TimeDelta, Utc};
use spanlease_api_types::network::{Impact, LinkHistory, MAX_READINGS, TrafficHistory, TrafficReading};
use spanlease_model::{Rate, Time, problem::Failure, topology::Topology};
use spanlease_planner::HISTORY;
use spanlease_store as store;

use super::{fields::Checked, network::Network};
use crate::{Account, Result};

/// A reading's clock may be this far ahead.
const SKEW: TimeDelta = TimeDelta::minutes(5);

fn check(readings: &[TrafficReading], topology: &Topology, now: Time) -> Checked<()> {
    if readings.len() > MAX_READINGS {
        return Err(Failure::invalid("readings", format!("a request has at most {MAX_READINGS}")));
    }
    for (index, TrafficReading { link, at, rate_bps }) in readings.iter().enumerate() {
        let (field, cause) = match topology.link(link) {
            None => ("link", format!("the topology has no link named {link}")),
            Some(found) if !found.shared => ("link", format!("link {link} is not shared, so all of it can be booked")),
            Some(found) if Rate(*rate_bps) > found.capacity_bps => {
                ("rate_bps", format!("{} is more than the {} of link {link}", Rate(*rate_bps), found.capacity_bps))
            }
            Some(_) if !(Time::UNIX_EPOCH..now + SKEW).contains(at) => {
                ("at", format!("{at} is in the future, or before 1970"))
            }
            Some(_) => continue,
        };
        return Err(Failure::invalid(format!("readings[{index}].{field}"), cause));
    }
    Ok(())
}

impl Network<'_> {
    /// Readings that are too old to matter are dropped. A forecast changes once an hour has ended.
    pub async fn add_traffic(&self, account: Account, mut readings: Vec<TrafficReading>) -> Result<TrafficHistory> {
        account.require_operator()?;
        let (mut planning, now) = (self.plan.begin().await?, Utc::now());
        check(&readings, &planning.state.settings().topology, now)?;
        let names = BTreeSet::from_iter(readings.iter().map(|reading| reading.link.clone()));
        readings.retain(|reading| reading.at >= now - HISTORY);
        store::traffic::add(&mut planning.transaction, &readings).await?;
        let (mut changed, mut hours) = (false, Vec::new());
        for name in &names {
            let history = store::traffic::hourly(&mut planning.transaction, name, now - HISTORY).await?;
            changed |= store::traffic::set_history(&mut planning.transaction, name, &history).await?;
            hours.push(history.len() as u32);
        }
        changed |= store::traffic::delete_stale(&mut planning.transaction).await?;
        let impact = if changed { planning.replan().await? } else { Impact::default() };
        let forecasts = &planning.state.settings().other_traffic;
        let links = names.into_iter().zip(hours).map(|(name, hours)| LinkHistory {
            has_forecast: forecasts.contains_key(&name),
            name,
            hours,
        });
        let history = TrafficHistory { links: links.collect(), impact };
        planning.commit().await?;
        Ok(history)
    }
}
