//! Polls one router's devices and queues, for link state, usage and congestion.
//!
//! The kernel holds a carrier event back for up to a second, but a device's flags change at once.

use std::{
    collections::BTreeMap,
    convert::Infallible,
    sync::Arc,
    time::{Duration, Instant},
};

use spanlease_model::{Rate, notification::LinkEvent};
use uuid::Uuid;

use crate::{
    config::Router,
    controller::{Controller, RouterState},
    egress::{Egress, egresses},
    exec::Session,
    instance::Instance,
    iproute::{IP_JSON, Qdisc, SHOW_DEVICES, SHOW_QDISCS, TC_JSON},
    ledger::LedgerEntry,
    notify::Notifier,
    queue_stats::Interval,
};

const USAGE_WINDOW: Duration = Duration::from_secs(1);
const REOPEN_AFTER: Duration = Duration::from_secs(1);

#[derive(Clone)]
struct Reading {
    at: Instant,
    /// By class number, then by device.
    queues: BTreeMap<u16, Vec<Qdisc>>,
}

impl Reading {
    fn new(qdiscs: Vec<Qdisc>, instance: Instance) -> Self {
        let mut queues: BTreeMap<u16, Vec<Qdisc>> = BTreeMap::new();
        for qdisc in qdiscs {
            if let Some(class) = instance.class_of(&qdisc.parent) {
                queues.entry(class).or_default().push(qdisc);
            }
        }
        Self { at: Instant::now(), queues }
    }

    fn queue(&self, egress: &Egress<'_>, class: u16) -> Option<&Qdisc> {
        self.queues.get(&class)?.iter().find(|queue| queue.dev == egress.link.device.as_str())
    }

    fn since<'a>(
        &'a self,
        before: &'a Self,
        router: &'a Router,
        held: &'a [LedgerEntry],
    ) -> Vec<(Egress<'a>, Interval<'a>)> {
        let all = held.iter().flat_map(|held| egresses(router, &held.allocation).map(|egress| (egress, held.class)));
        all.filter_map(|(egress, class)| {
            let interval =
                Interval::new(before.queue(&egress, class)?, self.queue(&egress, class)?, self.at - before.at)?;
            Some((egress, interval))
        })
        .collect()
    }
}

fn usage(intervals: &[(Egress<'_>, Interval<'_>)]) -> BTreeMap<Uuid, Rate> {
    let mut usage = BTreeMap::new();
    for (egress, interval) in intervals.iter().filter(|(egress, _)| egress.allocation.prefixes.is_some()) {
        let busier: &mut Rate = usage.entry(egress.allocation.id).or_default();
        *busier = interval.offered().max(*busier);
    }
    usage
}

/// Tells each agent that is sending into a standing queue what the link drains for it, over all its allocations.
fn notify_congestion(intervals: &[(Egress<'_>, Interval<'_>)], router: &Router, notifier: &Notifier) {
    if intervals.iter().all(|(egress, interval)| interval.congestion(egress.rate).is_none()) {
        return;
    }
    for recipient in &notifier.recipients {
        let sends = |egress: &Egress<'_>| {
            let sender =
                egress.allocation.steering.map(|it| egress.oriented([it.source_address, it.destination_address])[0]);
            sender.is_some_and(|address| recipient.agent.sends_from(address))
        };
        let own: Vec<_> = intervals
            .iter()
            .filter(|(egress, _)| sends(egress))
            .map(|(egress, it)| (egress, it.congestion(egress.rate)))
            .collect();
        for link in &router.links {
            let on_link = || own.iter().filter(|(egress, _)| egress.link.name == link.name);
            if on_link().any(|(_, drained)| drained.is_some()) {
                // The agent's part of a queue that it shares with prefixes is not known.
                let parts = on_link().map(|(egress, drained)| match drained {
                    Some(_) if egress.allocation.prefixes.is_some() => None,
                    drained => Some(drained.unwrap_or(egress.rate)),
                });
                notifier.send(recipient, &link.name, LinkEvent::Congested(parts.sum()));
            }
        }
    }
}

async fn poll(
    controller: &Controller,
    site: &RouterState,
    notifier: &Notifier,
    warned: &mut bool,
) -> anyhow::Result<Infallible> {
    let (router, instance) = (&site.router, Instance(controller.config.instance));
    let (mut ip, mut tc) = (Session::open(router, IP_JSON)?, Session::open(router, TC_JSON)?);
    let mut last = Reading::new(tc.query(SHOW_QDISCS).await?, instance);
    let mut window_start = last.clone();
    loop {
        tokio::time::sleep(controller.config.poll_interval).await;
        controller.update_carriers(site, &ip.query(SHOW_DEVICES).await?);
        let (now, held) = (Reading::new(tc.query(SHOW_QDISCS).await?, instance), controller.desired());
        notify_congestion(&now.since(&last, router, &held), router, notifier);
        if now.at - window_start.at >= USAGE_WINDOW {
            *site.usage.lock() = usage(&now.since(&window_start, router, &held));
            window_start = now.clone();
        }
        (last, *warned) = (now, false);
    }
}

pub(crate) async fn run(controller: Arc<Controller>, site: Arc<RouterState>, notifier: Arc<Notifier>) {
    let mut warned = false;
    loop {
        let Err(error) = poll(&controller, &site, &notifier, &mut warned).await;
        if !std::mem::replace(&mut warned, true) {
            tracing::warn!("the router at {} cannot be watched: {error:#}", site.router.site);
        }
        site.usage.lock().clear();
        tokio::time::sleep(REOPEN_AFTER).await;
    }
}
