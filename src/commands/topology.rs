//! `spanlease topology`

use std::{path::PathBuf, time::Duration};

use spanlease_api_types::network::{AppliedTopology, Difference, Edit, TopologyFile};
use spanlease_model::{
    topology::{Link, Topology},
    units::format_duration,
};

use crate::{
    client::Client,
    input::read_file,
    output::{Output, Stream, table},
    render,
};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Replace the topology with a TOML file's, and show what differs and what that breaks
    Apply {
        /// The sites and links, in TOML
        file: PathBuf,
        /// Show that, and change nothing
        #[arg(long)]
        dry_run: bool,
    },
    /// Show the topology
    Show,
    /// Print the topology as a file for `topology apply`
    Export,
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

fn difference(Difference { change, kind, name, details }: &Difference) -> String {
    match change {
        Edit::Added => format!("+ {kind} {name}"),
        Edit::Removed => format!("- {kind} {name}"),
        Edit::Changed => format!("~ {kind} {name}: {}", details.join(", ")),
    }
}

async fn apply(client: &Client, topology: Topology, dry_run: bool, output: Output) -> anyhow::Result<()> {
    let applied: AppliedTopology = client.put(&format!("/topology?dry_run={dry_run}"), &topology).await?;
    output.result(&applied, applied.links.iter().map(|link| &link.name), || {
        let mut lines: Vec<String> = applied.changes.iter().map(difference).collect();
        lines.extend(lines.is_empty().then(|| "nothing differs".into()));
        let added =
            |link: &&Link| applied.changes.iter().any(|it| (it.kind.as_str(), &it.name) == ("link", &link.name));
        let touched: Vec<&Link> = applied.links.iter().filter(added).collect();
        lines.extend((!touched.is_empty()).then(|| links(touched)));
        lines.push(render::impact(&applied.impact));
        lines.join("\n")
    });
    Ok(())
}

fn links<'a>(links: impl IntoIterator<Item = &'a Link>) -> String {
    table(["LINK", "BETWEEN", "CAPACITY", "DELAY", "ADDRESSES", "ENFORCED BY"], links.into_iter().map(row))
}

pub(crate) async fn run(client: &Client, command: Command, output: Output) -> anyhow::Result<()> {
    let topology: Topology = match command {
        Command::Apply { file, dry_run } => {
            return apply(client, read_file(&file, Topology::from_toml)?, dry_run, output).await;
        }
        Command::Import(args) => return super::topology_import::run(args, output),
        Command::Show => client.get("/topology").await?,
        Command::Export => {
            let (TopologyFile { toml }, mut out) = (client.get("/topology/file").await?, Stream::new());
            return out.text(toml).and_then(|()| out.finish());
        }
    };
    output.result(&topology, topology.links.iter().map(|link| &link.name), || {
        let sites: Vec<&str> = topology.sites.iter().map(|site| site.name.as_str()).collect();
        format!("sites: {}\n{}", sites.join(", "), links(&topology.links))
    });
    Ok(())
}
