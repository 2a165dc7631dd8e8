//! `spanlease topology import`

use std::{fs, path::PathBuf, time::Duration};

use spanlease_model::{
    Invalid, Name, Rate,
    topology::node_link::{self, Axes, Imported, Options},
    units::parse_duration,
};

use crate::{input::read_file, output::Output};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Node-link JSON, as NetworkX writes it
    file: PathBuf,
    /// Write the TOML here instead of to stdout
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// The capacity of links that have none in a known unit
    #[arg(long, value_name = "RATE")]
    capacity: Option<Rate>,
    /// The unit of capacities that are bare numbers, such as Mbit/s
    #[arg(long, value_name = "UNIT", value_parser = rate_unit)]
    capacity_unit: Option<String>,
    /// The one-way delay of links that have no delay, distance or coordinates
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    delay: Option<Duration>,
    /// The unit of delays that are bare numbers
    #[arg(long, value_name = "UNIT", value_parser = ["s", "ms", "us"])]
    delay_unit: Option<String>,
    /// The unit of distances that are bare numbers [default: km, with a note]
    #[arg(long, value_name = "UNIT", value_parser = ["km", "m", "mi"])]
    distance_unit: Option<String>,
    /// Read the nodes' "pos" as degrees, in this order
    #[arg(long, value_name = "ORDER", value_parser = ["lon-lat", "lat-lon"])]
    pos: Option<String>,
    /// Put every link under this controller
    #[arg(long, value_name = "NAME")]
    controller: Option<Name>,
}

fn rate_unit(unit: &str) -> Result<String, &'static str> {
    // One of these amounts is a legal rate in any unit.
    let known = ["1", "1000000"].iter().any(|amount| format!("{amount} {unit}").parse::<Rate>().is_ok());
    known.then(|| unit.to_owned()).ok_or("give a unit that is clearly bits or bytes, such as Mbit/s or GB/s")
}

pub(crate) fn run(args: Args, output: Output) -> anyhow::Result<()> {
    let Args { file, out, capacity, capacity_unit, delay, delay_unit, distance_unit, pos, controller } = args;
    let pos = pos.map(|order| if order == "lon-lat" { Axes::LonLat } else { Axes::LatLon });
    let options = Options { capacity, capacity_unit, delay, delay_unit, distance_unit, pos, controller };
    let Imported { topology, notes } = read_file(&file, |bytes| node_link::import(bytes, &options))?;
    // These are no progress, so --quiet does not hide them.
    notes.iter().for_each(|note| output.warn(format_args!("note: {note}")));
    if let Some(out) = &out {
        let refused = |why: String| Invalid(format!("cannot write {}: {why}", out.display()));
        if out.canonicalize().is_ok_and(|out| file.canonicalize().is_ok_and(|file| file == out)) {
            return Err(refused("it is the file being imported".into()).into());
        }
        fs::write(out, topology.to_toml()).map_err(|error| refused(error.to_string()))?;
    }
    output.result(&topology, topology.links.iter().map(|link| &link.name), || match &out {
        Some(out) => {
            format!("{} sites and {} links are in {}", topology.sites.len(), topology.links.len(), out.display())
        }
        None => topology.to_toml(),
    });
    Ok(())
}
