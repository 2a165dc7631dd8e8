//! `spanlease list`, `show`, `watch`, `wait`, `events` and `cancel`

use std::time::Duration;

use spanlease_model::{
    inert,
    problem::{Code, Failure},
    transfer::Transfer,
    units::{format_duration, format_size, parse_duration},
};
use uuid::Uuid;

use crate::{
    client::Client,
    exit::Exit,
    follow::{Display, Feed, Message},
    output::{Output, print, table},
    render,
};

#[derive(clap::Args)]
pub(crate) struct Id {
    /// The transfer's id
    id: String,
}

impl Id {
    fn get(&self) -> Result<Uuid, Failure> {
        self.id.trim().parse().map_err(|_| {
            Failure::new(
                Code::NotFound,
                format!("there is no transfer {}; `spanlease list` shows the ids", inert(&self.id)),
            )
        })
    }
}

#[derive(clap::Args)]
pub(crate) struct ListArgs {
    /// Only transfers in this state
    #[arg(long, value_parser = ["scanning", "scheduled", "running", "paused", "succeeded", "partial", "failed", "refused", "cancelled"])]
    state: Option<String>,
    /// The most to list
    #[arg(long, default_value_t = 50)]
    limit: usize,
}

#[derive(clap::Args)]
pub(crate) struct WaitArgs {
    #[command(flatten)]
    id: Id,
    /// Stop waiting after this long, with exit code 8; the transfer goes on
    #[arg(long, value_parser = parse_duration, value_name = "DURATION")]
    timeout: Option<Duration>,
}

#[derive(clap::Args)]
pub(crate) struct EventsArgs {
    #[command(flatten)]
    id: Id,
    /// Go on until the transfer has ended and given its bandwidth back
    #[arg(short, long)]
    follow: bool,
}

fn print_transfer(transfer: &Transfer, output: Output) {
    output.result(transfer, [transfer.id], || render::transfer(transfer));
}

pub(crate) async fn list(client: &Client, args: ListArgs, output: Output) -> anyhow::Result<()> {
    let transfers: Vec<Transfer> =
        client.list("/transfers", &Vec::from_iter(args.state.map(|state| ("state", state))), args.limit).await?;
    let row = |transfer: &Transfer| {
        [
            transfer.id.to_string(),
            render::state(transfer),
            render::place(&transfer.source),
            render::place(&transfer.destination),
            transfer.size_bytes.map_or("-".into(), format_size),
            format!("{:.0}%", (render::fraction(transfer) * 100.0).floor()),
            transfer.deadline.map_or("-".into(), render::time),
        ]
    };
    let header = ["ID", "STATE", "FROM", "TO", "SIZE", "DONE", "DEADLINE"];
    output
        .result(&transfers, transfers.iter().map(|transfer| transfer.id), || table(header, transfers.iter().map(row)));
    Ok(())
}

pub(crate) async fn show(client: &Client, id: Id, output: Output) -> anyhow::Result<()> {
    print_transfer(&client.get(&format!("/transfers/{}", id.get()?)).await?, output);
    Ok(())
}

pub(crate) async fn cancel(client: &Client, id: Id, output: Output) -> anyhow::Result<()> {
    let transfer: Transfer = client.post(&format!("/transfers/{}/cancel", id.get()?), &()).await?;
    output.result(&transfer, [transfer.id], || match transfer.state {
        spanlease_model::transfer::State::Cancelled => {
            format!("transfer {} is cancelled; the files that arrived stay", transfer.id)
        }
        state => format!("transfer {} had already ended: {state}", transfer.id),
    });
    Ok(())
}

/// With `--json`, each event is one line.
pub(crate) async fn events(client: &Client, args: EventsArgs, output: Output) -> anyhow::Result<()> {
    let mut feed = Feed::new(client, args.id.get()?, args.follow);
    while let Some(message) = feed.next().await? {
        match message {
            Message::Event(event) if output.json => print(serde_json::to_string(&event)?),
            Message::Event(event) => output.result(&event, [event.id], || render::event(&event)),
            Message::Lost(cause) => output.note(cause),
            Message::Transfer(_) => {}
        }
    }
    Ok(())
}

pub(crate) async fn wait(client: &Client, args: WaitArgs, verbose: bool, output: Output) -> anyhow::Result<Exit> {
    let transfer: Transfer = client.get(&format!("/transfers/{}", args.id.get()?)).await?;
    conclude(client, transfer.id, args.timeout, verbose, output, |_| false).await
}

/// Shows progress until the transfer ends or is `done`, prints it, and gives the exit code for its state.
pub(super) async fn conclude(
    client: &Client,
    id: Uuid,
    timeout: Option<Duration>,
    verbose: bool,
    output: Output,
    done: impl Fn(&Transfer) -> bool,
) -> anyhow::Result<Exit> {
    let (mut feed, mut display) = (Feed::new(client, id, true).patient(), Display::new(output, verbose));
    let timeout = timeout.unwrap_or(Duration::MAX);
    let reached = tokio::time::timeout(timeout, display.until(&mut feed, done)).await;
    drop(display);
    let Ok(transfer) = reached else {
        if let Ok(transfer) = client.get(&format!("/transfers/{id}")).await {
            print_transfer(&transfer, output);
        }
        output.warn(format_args!("error: transfer {id} has not ended after {}; it goes on", format_duration(timeout)));
        return Ok(Exit::TimedOut);
    };
    let transfer = transfer?;
    print_transfer(&transfer, output);
    let exit = Exit::from(&transfer);
    // On a terminal the text above has just said it.
    if exit != Exit::Done && (output.json || output.quiet || !std::io::IsTerminal::is_terminal(&std::io::stdout())) {
        let cause = transfer
            .refusal
            .as_ref()
            .map(|refusal| &refusal.detail)
            .or(transfer.error.as_ref().map(|error| &error.detail));
        let failed = (exit == Exit::Partial)
            .then(|| format!("{} of {} files failed", transfer.files.failed, transfer.files.found));
        output.warn(format_args!(
            "{}: {}",
            transfer.state,
            inert(cause.cloned().or(failed).unwrap_or_else(|| id.to_string()))
        ));
    }
    Ok(exit)
}
