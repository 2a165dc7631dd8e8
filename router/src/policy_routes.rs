//! The routing tables and rules that send a marked packet to its link's next hop.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use serde::Deserialize;

use crate::{
    config::{Link, Router},
    exec::{query, run},
    instance::{Instance, MARK_MASK},
    iproute::Devices,
};

/// Marks routes and rules as a controller's.
const PROTOCOL: &str = "83";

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

/// Gives each link a table with its next hop and a rule that leads there, and removes the controller's others.
pub(crate) async fn sync(router: &Router, instance: Instance, links: &[Link], devices: &Devices) -> anyhow::Result<()> {
    let priority = instance.rule_priority();
    let own_table = |table: &str| table.parse().ok().filter(|table| instance.owns_table(*table));
    for (ipv4, ip) in [(true, "ip -4 -json -Numeric -batch -"), (false, "ip -6 -json -Numeric -batch -")] {
        let routes: Vec<Route> = query(router, ip, &format!("route show table all proto {PROTOCOL}\n")).await?;
        let mut routes: BTreeMap<u32, Route> =
            routes.into_iter().filter_map(|route| Some((own_table(&route.table)?, route))).collect();
        let rules: Vec<Rule> = query(router, ip, "rule show\n").await?;
        let rules = rules.iter().filter(|rule| rule.priority == priority && rule.protocol == PROTOCOL);
        let mut rules: BTreeSet<u32> = rules.filter_map(|rule| own_table(&rule.table)).collect();

        let mut script = String::new();
        for (index, link) in links.iter().enumerate() {
            let Some(next_hop) = link.next_hop(ipv4) else { continue };
            let (table, device) = (instance.routing_table(index), &link.device);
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
                let mark = format!("{:#x}/{MARK_MASK:#x}", instance.mark(index));
                script += &format!("rule add priority {priority} fwmark {mark} table {table} protocol {PROTOCOL}\n");
            }
        }
        script.extend(rules.iter().map(|it| format!("rule del priority {priority} table {it} protocol {PROTOCOL}\n")));
        script.extend(routes.keys().map(|it| format!("route del default table {it} proto {PROTOCOL}\n")));
        run(router, ip, &script).await?;
    }
    Ok(())
}
