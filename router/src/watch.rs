//! Polls one router's devices and queues.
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
    controller::{Controller, Site},
    ledger::Held,
    notify::Notifier,
    plan::{Leg, Owner, legs},
    queues::Interval,
    readings::{IP_JSON, Qdisc, SHOW_DEVICES, SHOW_QDISCS, TC_JSON},
    shell::Session,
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
    fn new(qdiscs: Vec<Qdisc>, owner: Owner) -> Self {
        let mut queues: BTreeMap<u16, Vec<Qdisc>> = BTreeMap::new();
        for qdisc in qdiscs {
            if let Some(class) = owner.class_of(&qdisc.parent) {
                queues.entry(class).or_default().push(qdisc);
            }
        }
        Self { at: Instant::now(), queues }
    }

    fn queue(&self, leg: &Leg<'_>, class: u16) -> Option<&Qdisc> {
        self.queues.get(&class)?.iter().find(|queue| queue.dev == leg.link.device.as_str())
    }

    fn since<'a>(&'a self, before: &'a Self, router: &'a Router, held: &'a [Held]) -> Vec<(Leg<'a>, Interval<'a>)> {
        let all = held.iter().flat_map(|held| legs(router, &held.allocation).map(|leg| (leg, held.class)));
        all.filter_map(|(leg, class)| {
            let interval = Interval::new(before.queue(&leg, class)?, self.queue(&leg, class)?, self.at - before.at)?;
            Some((leg, interval))
        })
        .collect()
    }
}

fn usage(intervals: &[(Leg<'_>, Interval<'_>)]) -> BTreeMap<Uuid, Rate> {
    let mut usage = BTreeMap::new();
    for (leg, interval) in intervals.iter().filter(|(leg, _)| leg.allocation.prefixes.is_some()) {
        let busier: &mut Rate = usage.entry(leg.allocation.id).or_default();
        *busier = interval.offered().max(*busier);
    }
    usage
}

/// Tells each agent that is sending into a standing queue what the link drains for it, over all its allocations.
fn warn_senders(intervals: &[(Leg<'_>, Interval<'_>)], router: &Router, notifier: &Notifier) {
    if intervals.iter().all(|(leg, interval)| interval.congestion(leg.rate).is_none()) {
        return;
    }
    for recipient in &notifier.recipients {
        let sends = |leg: &Leg<'_>| {
            let sender = leg.allocation.steering.map(|it| leg.oriented([it.source_address, it.destination_address])[0]);
            sender.is_some_and(|address| recipient.agent.sends_from(address))
        };
        let own: Vec<_> =
            intervals.iter().filter(|(leg, _)| sends(leg)).map(|(leg, it)| (leg, it.congestion(leg.rate))).collect();
        for link in &router.links {
            let on_link = || own.iter().filter(|(leg, _)| leg.link.name == link.name);
            if on_link().any(|(_, drained)| drained.is_some()) {
                // The agent's part of a queue that it shares with prefixes is not known.
                let parts = on_link().map(|(leg, drained)| match drained {
                    Some(_) if leg.allocation.prefixes.is_some() => None,
                    drained => Some(drained.unwrap_or(leg.rate)),
                });
                notifier.send(recipient, &link.name, LinkEvent::Congested(parts.sum()));
            }
        }
    }
}

async fn poll(
    controller: &Controller,
    site: &Site,
    notifier: &Notifier,
    complained: &mut bool,
) -> anyhow::Result<Infallible> {
    let (router, owner) = (&site.router, Owner(controller.config.instance));
    let (mut ip, mut tc) = (Session::open(router, IP_JSON)?, Session::open(router, TC_JSON)?);
    let mut last = Reading::new(tc.ask(SHOW_QDISCS).await?, owner);
    let mut window_start = last.clone();
    loop {
        tokio::time::sleep(controller.config.poll_interval).await;
        controller.saw(site, &ip.ask(SHOW_DEVICES).await?);
        let (now, held) = (Reading::new(tc.ask(SHOW_QDISCS).await?, owner), controller.wanted());
        warn_senders(&now.since(&last, router, &held), router, notifier);
        if now.at - window_start.at >= USAGE_WINDOW {
            *site.usage.lock() = usage(&now.since(&window_start, router, &held));
            window_start = now.clone();
        }
        (last, *complained) = (now, false);
    }
}

pub(crate) async fn run(controller: Arc<Controller>, site: Arc<Site>, notifier: Arc<Notifier>) {
    let mut complained = false;
    loop {
        let Err(error) = poll(&controller, &site, &notifier, &mut complained).await;
        if !std::mem::replace(&mut complained, true) {
            tracing::warn!("the router at {} cannot be watched: {error:#}", site.router.site);
        }
        site.usage.lock().clear();
        tokio::time::sleep(REOPEN_AFTER).await;
    }
}
