//! `spanlease list`

use serde::Serialize;
use spanlease_api_types::{reservation::Reservation, schedule::Schedule, task::Task, transfer::Transfer};
use spanlease_model::units::format_size;

use crate::{
    client::Client,
    output::{Output, table},
    render,
};

#[derive(Clone, Copy, clap::ValueEnum)]
pub(crate) enum Kinds {
    Transfers,
    Reservations,
    Schedules,
}

#[derive(clap::Args)]
pub(crate) struct Args {
    #[arg(default_value = "transfers")]
    kind: Kinds,
    /// Only those in this state
    #[arg(long, value_parser = ["scanning", "scheduled", "running", "paused", "succeeded", "partial", "failed", "refused", "cancelled"])]
    state: Option<String>,
    /// The most to list
    #[arg(long, default_value_t = 50)]
    limit: usize,
}

fn print_list<T: Serialize, const N: usize>(
    items: &[T],
    header: [&str; N],
    row: impl Fn(&T) -> [String; N],
    output: Output,
) {
    output.result(&items, items.iter().map(|item| row(item)[0].clone()), || table(header, items.iter().map(&row)));
}

pub(crate) async fn run(client: &Client, args: Args, output: Output) -> anyhow::Result<()> {
    let filter = Vec::from_iter(args.state.map(|state| ("state", state)));
    let time = |time: Option<_>| time.map_or("-".into(), render::time);
    match args.kind {
        Kinds::Transfers => {
            let row = |it: &Transfer| {
                let state = render::state(&Task::Transfer(it.clone().into()));
                let size = if it.verify { "(verify)".into() } else { it.size_bytes.map_or("-".into(), format_size) };
                let done = format!("{:.0}%", (render::fraction(it) * 100.0).floor());
                [
                    it.id.to_string(),
                    state,
                    render::place(&it.source),
                    render::place(&it.destination),
                    size,
                    done,
                    time(it.deadline),
                ]
            };
            let header = ["ID", "STATE", "FROM", "TO", "SIZE", "DONE", "DEADLINE"];
            print_list(&client.list("/transfers", &filter, args.limit).await?, header, row, output);
        }
        Kinds::Reservations => {
            let row = |it: &Reservation| {
                let names: Vec<&str> = it.endpoints.iter().map(|name| name.as_str()).collect();
                let state = render::state(&Task::Reservation(it.clone().into()));
                [
                    it.id.to_string(),
                    state,
                    names.join(", "),
                    it.rate_bps.to_string(),
                    render::time(it.start),
                    render::time(it.end),
                ]
            };
            let header = ["ID", "STATE", "BETWEEN", "RATE", "START", "END"];
            print_list(&client.list("/reservations", &filter, args.limit).await?, header, row, output);
        }
        Kinds::Schedules => {
            let row = |it: &Schedule| {
                let (from, to, when) = (
                    render::place(&it.source),
                    render::place(&it.destination),
                    format!("{} {}", it.cron, it.time_zone),
                );
                [it.id.to_string(), it.state.to_string(), from, to, when, time(it.next_run_at)]
            };
            let header = ["ID", "STATE", "FROM", "TO", "WHEN", "NEXT RUN"];
            print_list(&client.list("/schedules", &filter, args.limit).await?, header, row, output);
        }
    }
    Ok(())
}
