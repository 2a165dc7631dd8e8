//! `spanlease lab`

use std::{path::PathBuf, time::Duration};

use spanlease_lab::{Change, Lab, LabCommand, LinkStatus};
use spanlease_model::{
    Invalid, Name, Rate,
    units::{format_size, parse_duration},
};

use crate::{
    input::read_file,
    output::{Output, table},
    process,
};

/// In a lab's directory.
pub(crate) const CONFIG: &str = "lab.json";
pub(crate) const SOCKET: &str = "lab.sock";

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Run the emulated WAN and its controller that DIR/lab.json describes
    Run(LabDir),
    /// Show what each link has carried, and what is booked on it
    Status(LabDir),
    /// Change a link of a running lab
    Set(SetArgs),
}

#[derive(clap::Args)]
pub(crate) struct LabDir {
    /// The lab's directory
    #[arg(long)]
    dir: PathBuf,
}

#[derive(clap::Args)]
pub(crate) struct SetArgs {
    /// The link
    link: Name,
    #[command(flatten)]
    lab: LabDir,
    /// Drop everything
    #[arg(long, conflicts_with = "repair")]
    cut: bool,
    /// Undo a cut
    #[arg(long)]
    repair: bool,
    /// The physical rate, whatever is booked
    #[arg(long)]
    rate: Option<Rate>,
    /// The one-way delay
    #[arg(long, value_parser = parse_duration, value_name = "DURATION")]
    delay: Option<Duration>,
    /// The depth of the queue
    #[arg(long, value_parser = parse_duration, value_name = "DURATION")]
    queue: Option<Duration>,
    /// The chance that a packet is lost, from 0 to 1
    #[arg(long)]
    loss: Option<f64>,
    /// Mark packets when the queue is long
    #[arg(long, value_name = "BOOL")]
    ecn: Option<bool>,
    /// Drop larger IP packets
    #[arg(long, value_name = "BYTES")]
    mtu: Option<usize>,
    /// Split the rate over this many ECMP members
    #[arg(long, value_name = "COUNT")]
    members: Option<usize>,
    /// Notify the agents of cuts, repairs and long queues
    #[arg(long, value_name = "BOOL")]
    announce: Option<bool>,
}

fn row(link: &LinkStatus) -> [String; 5] {
    let (forward, reverse) = (link.forward, link.reverse);
    [
        link.name.to_string(),
        if link.cut { "cut" } else { "up" }.into(),
        format!("{} / {}", forward.booked_bps, reverse.booked_bps),
        format!("{} / {}", format_size(forward.carried_bytes), format_size(reverse.carried_bytes)),
        format!("{} / {}", forward.dropped_packets, reverse.dropped_packets),
    ]
}

pub(crate) async fn run(command: Command, output: Output) -> anyhow::Result<()> {
    let (lab, command) = match command {
        Command::Run(LabDir { dir }) => {
            let config = read_file(&dir.join(CONFIG), |file| {
                serde_json::from_slice(file).map_err(|error| Invalid(error.to_string()))
            })?;
            let (stop, socket) = (process::become_service()?, dir.join(SOCKET));
            return tokio::select! {
                served = Lab::start(config).await?.serve(&socket) => served,
                () = stop => Ok(()),
            };
        }
        Command::Status(lab) => (lab, LabCommand::Status),
        Command::Set(SetArgs { link, lab, cut, repair, rate, delay, queue, loss, ecn, mtu, members, announce }) => {
            let [delay_us, queue_us] =
                [delay, queue].map(|time| time.map(|time| time.as_micros().try_into().unwrap_or(u64::MAX)));
            let cut = (cut || repair).then_some(cut);
            (
                lab,
                LabCommand::Link(
                    link,
                    Change { rate_bps: rate, delay_us, queue_us, loss, ecn, mtu, members, cut, announce },
                ),
            )
        }
    };
    let status = spanlease_lab::send_command(&lab.dir.join(SOCKET), &command).await?;
    let header = ["LINK", "STATE", "BOOKED (THERE / BACK)", "CARRIED", "DROPPED"];
    output.result(&status, status.links.iter().map(|link| &link.name), || table(header, status.links.iter().map(row)));
    Ok(())
}
