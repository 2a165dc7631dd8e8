//! Brings one router's qdiscs, routes and rules to a ruleset.
//!
//! It owns a cache of what the router holds. Every step can run twice, so after a crash or a failed step the router is
//! read again and all is restated.

use std::collections::{BTreeMap, BTreeSet};

use spanlease_model::{Invalid, Rate, inert};

use crate::{
    config::{Link, Router, SafeName},
    exec::{query, run},
    instance::{FIRST_CLASS, Instance, OWN_CLASS, UNBOOKED_CLASS},
    iproute::{Devices, IP_JSON, Qdisc, SHOW_DEVICES, SHOW_QDISCS, TC_JSON},
    policy_routes,
    ruleset::Ruleset,
};

const TC: &str = "tc -batch -";
const NFT: &str = "nft -f -";
const LINK_CLASS: u16 = 1;
/// Below this, HTB cannot express a burst's length in time.
const MIN_CLASS_RATE: Rate = Rate(8000);

/// The bytes that pass at `rate` in this many milliseconds, and no fewer than `least`.
fn bytes_in(milliseconds: u64, rate: Rate, least: u64) -> u64 {
    (rate.0 / 8000).saturating_mul(milliseconds).clamp(least, i32::MAX as u64)
}

/// What a router is known to hold.
struct Applied {
    /// The links' devices that exist.
    devices: BTreeSet<SafeName>,
    ruleset: Ruleset,
}

pub(crate) struct Kernel {
    router: Router,
    instance: Instance,
    /// Absent until the router has been read, and after any step that failed.
    applied: Option<Applied>,
}

impl Kernel {
    pub(crate) fn new(router: Router, instance: u8) -> Self {
        Self { router, instance: Instance(instance), applied: None }
    }

    /// Makes the next `apply` read the router, and state everything again.
    pub(crate) fn invalidate(&mut self) {
        self.applied = None;
    }

    pub(crate) async fn apply(&mut self, mut ruleset: Ruleset) -> anyhow::Result<()> {
        let Applied { devices, ruleset: before } = match self.applied.take() {
            Some(applied) => applied,
            None => self.prepare().await?,
        };
        ruleset.classes.retain(|(device, _), _| devices.contains(device));
        let changed = ruleset.classes.iter().filter(|(key, rate)| before.classes.get(key) != Some(rate));
        // The 2% that it may borrow lets a sender that paces at exactly its rate work off a queue.
        let classes =
            changed.map(|((device, class), rate)| self.leaf(device, *class, *rate, *rate + Rate(rate.0 / 50)));
        let stale = before.classes.keys().filter(|key| !ruleset.classes.contains_key(key));
        let stale =
            stale.map(|(device, class)| format!("class del dev {device} classid {}\n", self.instance.class_id(*class)));

        // A class exists for as long as any rule names it.
        run(&self.router, TC, &classes.collect::<String>()).await?;
        if ruleset.chains != before.chains {
            let table = format!("{}table {} {{\n{}}}\n", self.drop_table(), self.instance.nft_table(), ruleset.chains);
            run(&self.router, NFT, &table).await?;
        }
        run(&self.router, TC, &stale.collect::<String>()).await?;
        self.applied = Some(Applied { devices, ruleset });
        Ok(())
    }

    /// Checks that the tools run, and that each link's device is there and free.
    pub(crate) async fn inspect(&self) -> anyhow::Result<Devices> {
        let (devices, qdiscs) = self.read_state().await?;
        for Link { name, device, .. } in &self.router.links {
            devices.get(device).ok_or_else(|| Invalid(format!("link {name}: there is no device {device}")))?;
            self.has_own_root(device, &qdiscs)?;
        }
        run(&self.router, NFT, "list tables\n").await?;
        Ok(devices)
    }

    pub(crate) async fn clean(&self) -> anyhow::Result<()> {
        run(&self.router, NFT, &self.drop_table()).await?;
        let (devices, qdiscs) = self.read_state().await?;
        policy_routes::sync(&self.router, self.instance, &[], &devices).await?;
        run(&self.router, TC, &self.drop_roots_except(&[], &qdiscs)).await.map(drop)
    }

    async fn read_state(&self) -> anyhow::Result<(Devices, Vec<Qdisc>)> {
        Ok((query(&self.router, IP_JSON, SHOW_DEVICES).await?, query(&self.router, TC_JSON, SHOW_QDISCS).await?))
    }

    /// Sets up what does not depend on allocations, and finds the classes that are there already.
    async fn prepare(&self) -> anyhow::Result<Applied> {
        let (devices, qdiscs) = self.read_state().await?;
        let mut script = self.drop_roots_except(&self.router.links, &qdiscs);
        let (mut present, mut classes) = (BTreeSet::new(), BTreeMap::new());
        for link in &self.router.links {
            let (device, Some(found)) = (&link.device, devices.get(&link.device)) else { continue };
            if self.has_own_root(device, &qdiscs)? {
                let listing = run(&self.router, TC, &format!("class show dev {device}\n")).await?;
                let numbers = listing.lines().filter_map(|line| self.instance.class_of(line.split(' ').nth(2)?));
                classes.extend(numbers.filter(|it| *it >= FIRST_CLASS).map(|it| ((device.clone(), it), Rate::ZERO)));
            } else {
                // Rates are IP-level, so the Ethernet header is not counted.
                let (handle, size) =
                    (self.instance.handle(), if found.is_ethernet() { "stab overhead -14 " } else { "" });
                script += &format!("qdisc add dev {device} root handle {handle} {size}htb default {OWN_CLASS}\n");
            }
            let floor = Rate(link.capacity.saturating_sub(link.bookable()).0 / 2);
            script += &self.class(device, &self.instance.handle(), LINK_CLASS, link.capacity, link.capacity);
            script += &[OWN_CLASS, UNBOOKED_CLASS].map(|class| self.leaf(device, class, floor, link.capacity)).concat();
            present.insert(device.clone());
        }
        run(&self.router, TC, &script).await?;
        policy_routes::sync(&self.router, self.instance, &self.router.links, &devices).await?;
        Ok(Applied { devices: present, ruleset: Ruleset { classes, chains: String::new() } })
    }

    /// False if the device has only the kernel's default qdisc. Anyone else's is an error.
    fn has_own_root(&self, device: &SafeName, qdiscs: &[Qdisc]) -> Result<bool, Invalid> {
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
        qdisc.root && qdisc.kind == "htb" && qdisc.handle == self.instance.handle()
    }

    fn drop_roots_except(&self, links: &[Link], qdiscs: &[Qdisc]) -> String {
        let own =
            qdiscs.iter().filter(|it| self.is_own_root(it)).filter_map(|it| SafeName::try_from(it.dev.clone()).ok());
        own.filter(|device| links.iter().all(|link| link.device != *device))
            .map(|device| format!("qdisc del dev {device} root handle {}\n", self.instance.handle()))
            .collect()
    }

    /// Adding the table first lets the deletion succeed if there was none. A script is one transaction.
    fn drop_table(&self) -> String {
        format!("add table {0}\ndelete table {0}\n", self.instance.nft_table())
    }

    fn class(&self, device: &SafeName, parent: &str, class: u16, rate: Rate, ceiling: Rate) -> String {
        let [rate, ceiling] = [rate, ceiling].map(|it| it.max(MIN_CLASS_RATE));
        let [burst, ceiling_burst] = [rate, ceiling].map(|it| bytes_in(10, it, 16_000));
        // Spare capacity goes to allocations first, then to the router itself.
        let priority = if class < FIRST_CLASS { class } else { 0 };
        format!(
            "class replace dev {device} parent {parent} classid {} htb rate {}bit ceil {}bit \
             burst {burst} cburst {ceiling_burst} prio {priority} quantum 16000\n",
            self.instance.class_id(class),
            rate.0,
            ceiling.0
        )
    }

    /// The queue always has room for a whole offloaded packet of 64 KiB.
    fn leaf(&self, device: &SafeName, class: u16, rate: Rate, ceiling: Rate) -> String {
        let (id, limit) = (self.instance.class_id(class), bytes_in(50, ceiling, 96_000));
        self.class(device, &self.instance.class_id(LINK_CLASS), class, rate, ceiling)
            + &format!("qdisc replace dev {device} parent {id} bfifo limit {limit}\n")
    }
}
