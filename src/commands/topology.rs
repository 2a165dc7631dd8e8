//! `spanlease topology`

use std::{path::PathBuf, time::Duration};

use spanlease_model::{
    topology::{Link, Topology},
    units::format_duration,
};

use crate::{
    client::{Client, read_file},
    output::{Output, table},
};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Replace the topology with a TOML file's
    Apply { file: PathBuf },
    /// Show the topology
    Show,
    /// Turn node-link JSON into a topology file; needs no broker
    Import(super::topology_import::Args),
}

fn row(link: &Link) -> [String; 6] {
    let enforcer = if link.shared {
        "nobody (shared)".into()
    } else {
        link.controller.as_ref().map_or("agents only".into(), ToString::to_string)
    };
    [
        link.name.to_string(),
        format!("{} - {}", link.between[0], link.between[1]),
        link.capacity_bps.in_both_units(),
        format_duration(Duration::from_micros(link.delay_us)),
        link.addresses.map_or("-".into(), |[a, b]| format!("{a} - {b}")),
        enforcer,
    ]
}

pub(crate) async fn run(client: &Client, command: Command, output: Output) -> anyhow::Result<()> {
    let topology: Topology = match command {
        Command::Apply { file } => client.put("/topology", &read_file(&file, Topology::from_toml)?).await?,
        Command::Import(args) => return super::topology_import::run(args, output),
        Command::Show => client.get("/topology").await?,
    };
    output.result(&topology, topology.links.iter().map(|link| &link.name), || {
        let sites: Vec<&str> = topology.sites.iter().map(|site| site.name.as_str()).collect();
        let links =
            table(["LINK", "BETWEEN", "CAPACITY", "DELAY", "ADDRESSES", "ENFORCED BY"], topology.links.iter().map(row));
        format!("sites: {}\n{links}", sites.join(", "))
    });
    Ok(())
}
