//! Brings one router's qdiscs, routes and rules to a plan. Every step can run twice.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use serde::Deserialize;
use spanlease_model::{Invalid, Rate, inert};

use crate::{
    config::{Link, Router, Word},
    ledger::FIRST_CLASS,
    plan::{MARK_MASK, OWN_CLASS, Owner, Plan, UNBOOKED_CLASS},
    readings::{Devices, IP_JSON, Qdisc, SHOW_DEVICES, SHOW_QDISCS, TC_JSON},
    shell::{ask, run},
};

const TC: &str = "tc -batch -";
const NFT: &str = "nft -f -";
/// Marks routes and rules as a controller's.
const PROTOCOL: &str = "83";
const LINK_CLASS: u16 = 1;
/// Below this, HTB cannot express a burst's length in time.
const MIN_CLASS_RATE: Rate = Rate(8000);

/// The bytes that pass at `rate` in this many milliseconds, and no fewer than `least`.
fn bytes_in(milliseconds: u64, rate: Rate, least: u64) -> u64 {
    (rate.0 / 8000).saturating_mul(milliseconds).clamp(least, i32::MAX as u64)
}

#[derive(Deserialize)]
struct Route {
    #[serde(default)]
    table: String,
    #[serde(default)]
    dev: String,
    gateway: Option<IpAddr>,
}

#[derive(Deserialize)]
struct Rule {
    priority: u32,
    #[serde(default)]
    table: String,
    #[serde(default)]
    protocol: String,
}

/// What a router is known to hold.
struct Applied {
    /// The links' devices that exist.
    devices: BTreeSet<Word>,
    plan: Plan,
}

pub(crate) struct Kernel {
    router: Router,
    owner: Owner,
    /// Absent until the router has been surveyed, and after any step that failed.
    applied: Option<Applied>,
}

impl Kernel {
    pub(crate) fn new(router: Router, instance: u8) -> Self {
        Self { router, owner: Owner(instance), applied: None }
    }

    /// Makes the next `apply` look at the router, and state everything afresh.
    pub(crate) fn distrust(&mut self) {
        self.applied = None;
    }

    pub(crate) async fn apply(&mut self, mut plan: Plan) -> anyhow::Result<()> {
        let Applied { devices, plan: before } = match self.applied.take() {
            Some(applied) => applied,
            None => self.prepare().await?,
        };
        plan.classes.retain(|(device, _), _| devices.contains(device));
        let changed = plan.classes.iter().filter(|(key, rate)| before.classes.get(key) != Some(rate));
        // The 2% that it may borrow lets a sender that paces at exactly its rate work off a queue.
        let classes =
            changed.map(|((device, class), rate)| self.leaf(device, *class, *rate, *rate + Rate(rate.0 / 50)));
        let stale = before.classes.keys().filter(|key| !plan.classes.contains_key(key));
        let stale =
            stale.map(|(device, class)| format!("class del dev {device} classid {}\n", self.owner.class_id(*class)));

        // A class exists for as long as any rule names it.
        run(&self.router, TC, &classes.collect::<String>()).await?;
        if plan.chains != before.chains {
            let table = format!("{}table {} {{\n{}}}\n", self.drop_table(), self.owner.nft_table(), plan.chains);
            run(&self.router, NFT, &table).await?;
        }
        run(&self.router, TC, &stale.collect::<String>()).await?;
        self.applied = Some(Applied { devices, plan });
        Ok(())
    }

    /// Checks that the tools run, and that each link's device is there and free.
    pub(crate) async fn inspect(&self) -> anyhow::Result<Devices> {
        let (devices, qdiscs) = self.survey().await?;
        for Link { name, device, .. } in &self.router.links {
            devices.get(device).ok_or_else(|| Invalid(format!("link {name}: there is no device {device}")))?;
            self.has_own_root(device, &qdiscs)?;
        }
        run(&self.router, NFT, "list tables\n").await?;
        Ok(devices)
    }

    pub(crate) async fn clean(&self) -> anyhow::Result<()> {
        run(&self.router, NFT, &self.drop_table()).await?;
        let (devices, qdiscs) = self.survey().await?;
        self.route(&[], &devices).await?;
        run(&self.router, TC, &self.drop_roots_except(&[], &qdiscs)).await.map(drop)
    }

    async fn survey(&self) -> anyhow::Result<(Devices, Vec<Qdisc>)> {
        Ok((ask(&self.router, IP_JSON, SHOW_DEVICES).await?, ask(&self.router, TC_JSON, SHOW_QDISCS).await?))
    }

    /// Sets up what does not depend on allocations, and finds the classes that are there already.
    async fn prepare(&self) -> anyhow::Result<Applied> {
        let (devices, qdiscs) = self.survey().await?;
        let mut script = self.drop_roots_except(&self.router.links, &qdiscs);
        let (mut present, mut classes) = (BTreeSet::new(), BTreeMap::new());
        for link in &self.router.links {
            let (device, Some(found)) = (&link.device, devices.get(&link.device)) else { continue };
            if self.has_own_root(device, &qdiscs)? {
                let listing = run(&self.router, TC, &format!("class show dev {device}\n")).await?;
                let numbers = listing.lines().filter_map(|line| self.owner.class_of(line.split(' ').nth(2)?));
                classes.extend(numbers.filter(|it| *it >= FIRST_CLASS).map(|it| ((device.clone(), it), Rate::ZERO)));
            } else {
                // Rates are IP-level, so the Ethernet header is not counted.
                let (handle, size) = (self.owner.handle(), if found.is_ethernet() { "stab overhead -14 " } else { "" });
                script += &format!("qdisc add dev {device} root handle {handle} {size}htb default {OWN_CLASS}\n");
            }
            let floor = Rate(link.capacity.saturating_sub(link.bookable()).0 / 2);
            script += &self.class(device, &self.owner.handle(), LINK_CLASS, link.capacity, link.capacity);
            script += &[OWN_CLASS, UNBOOKED_CLASS].map(|class| self.leaf(device, class, floor, link.capacity)).concat();
            present.insert(device.clone());
        }
        run(&self.router, TC, &script).await?;
        self.route(&self.router.links, &devices).await?;
        Ok(Applied { devices: present, plan: Plan { classes, chains: String::new() } })
    }

    /// False if the device has only the kernel's default qdisc. Anyone else's is an error.
    fn has_own_root(&self, device: &Word, qdiscs: &[Qdisc]) -> Result<bool, Invalid> {
        match qdiscs.iter().find(|qdisc| qdisc.root && qdisc.dev == device.as_str() && qdisc.handle != "0:") {
            Some(root) if !self.is_own_root(root) => Err(Invalid(format!(
                "device {device} has a qdisc that is not this controller's ({} {}); \
                 if it may go, run `tc qdisc del dev {device} root`",
                inert(&root.kind),
                inert(&root.handle)
            ))),
            root => Ok(root.is_some()),
        }
    }

    fn is_own_root(&self, qdisc: &Qdisc) -> bool {
        qdisc.root && qdisc.kind == "htb" && qdisc.handle == self.owner.handle()
    }

    fn drop_roots_except(&self, links: &[Link], qdiscs: &[Qdisc]) -> String {
        let own = qdiscs.iter().filter(|it| self.is_own_root(it)).filter_map(|it| Word::try_from(it.dev.clone()).ok());
        own.filter(|device| links.iter().all(|link| link.device != *device))
            .map(|device| format!("qdisc del dev {device} root handle {}\n", self.owner.handle()))
            .collect()
    }

    /// Adding the table first lets the deletion succeed if there was none. A script is one transaction.
    fn drop_table(&self) -> String {
        format!("add table {0}\ndelete table {0}\n", self.owner.nft_table())
    }

    fn class(&self, device: &Word, parent: &str, class: u16, rate: Rate, ceiling: Rate) -> String {
        let [rate, ceiling] = [rate, ceiling].map(|it| it.max(MIN_CLASS_RATE));
        let [burst, ceiling_burst] = [rate, ceiling].map(|it| bytes_in(10, it, 16_000));
        // Spare capacity goes to allocations first, then to the router itself.
        let priority = if class < FIRST_CLASS { class } else { 0 };
        format!(
            "class replace dev {device} parent {parent} classid {} htb rate {}bit ceil {}bit \
             burst {burst} cburst {ceiling_burst} prio {priority} quantum 16000\n",
            self.owner.class_id(class),
            rate.0,
            ceiling.0
        )
    }

    /// The queue always has room for a whole offloaded packet of 64 KiB.
    fn leaf(&self, device: &Word, class: u16, rate: Rate, ceiling: Rate) -> String {
        let (id, limit) = (self.owner.class_id(class), bytes_in(50, ceiling, 96_000));
        self.class(device, &self.owner.class_id(LINK_CLASS), class, rate, ceiling)
            + &format!("qdisc replace dev {device} parent {id} bfifo limit {limit}\n")
    }

    /// Gives each link a table with its next hop and a rule that leads there, and removes the controller's others.
    async fn route(&self, links: &[Link], devices: &Devices) -> anyhow::Result<()> {
        let (owner, priority) = (self.owner, self.owner.rule_priority());
        let own_table = |table: &str| table.parse().ok().filter(|table| owner.owns_table(*table));
        for (ipv4, ip) in [(true, "ip -4 -json -Numeric -batch -"), (false, "ip -6 -json -Numeric -batch -")] {
            let routes: Vec<Route> = ask(&self.router, ip, &format!("route show table all proto {PROTOCOL}\n")).await?;
            let mut routes: BTreeMap<u32, Route> =
                routes.into_iter().filter_map(|route| Some((own_table(&route.table)?, route))).collect();
            let rules: Vec<Rule> = ask(&self.router, ip, "rule show\n").await?;
            let rules = rules.iter().filter(|rule| rule.priority == priority && rule.protocol == PROTOCOL);
            let mut rules: BTreeSet<u32> = rules.filter_map(|rule| own_table(&rule.table)).collect();

            let mut script = String::new();
            for (index, link) in links.iter().enumerate() {
                let Some(next_hop) = link.next_hop(ipv4) else { continue };
                let (table, device) = (owner.routing_table(index), &link.device);
                // The kernel takes no route for a device that is switched off.
                if devices.get(device).is_some_and(|device| device.is_enabled()) {
                    let found = routes.remove(&table);
                    if found.as_ref().is_none_or(|it| it.dev != device.as_str() || it.gateway != Some(next_hop)) {
                        let verb = if found.is_some() { "replace" } else { "add" };
                        script += &format!(
                            "route {verb} default via {next_hop} dev {device} onlink table {table} proto {PROTOCOL}\n"
                        );
                    }
                }
                if !rules.remove(&table) {
                    let mark = format!("{:#x}/{MARK_MASK:#x}", owner.mark(index));
                    script +=
                        &format!("rule add priority {priority} fwmark {mark} table {table} protocol {PROTOCOL}\n");
                }
            }
            script.extend(
                rules.iter().map(|it| format!("rule del priority {priority} table {it} protocol {PROTOCOL}\n")),
            );
            script.extend(routes.keys().map(|it| format!("route del default table {it} proto {PROTOCOL}\n")));
            run(&self.router, ip, &script).await?;
        }
        Ok(())
    }
}
