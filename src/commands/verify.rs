//! `spanlease verify`

use std::time::Duration;

use chrono::Utc;
use spanlease_api_types::{
    task::{Task, TaskKind},
    transfer::{Location, NewTransfer, Place},
};
use spanlease_model::{EndpointRef, Invalid, options::CopyOptions, units::parse_duration};
use uuid::Uuid;

use super::{copy::Relays, selection::Selection, tasks};
use crate::{client::Client, exit::Exit, interrupt, output::Output, parse};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// ENDPOINT:/PATH, as for `copy`, or the id of a transfer, for its paths and filters
    source: String,
    /// ENDPOINT:/PATH of the copy, or of several
    #[arg(value_parser = parse::location, value_name = "DESTINATION")]
    destinations: Vec<Location>,
    #[command(flatten)]
    relays: Relays,
    /// Also fail on what only the destination has
    #[arg(long)]
    exact: bool,
    /// Accepted as for `copy`; it always waits
    #[arg(long, hide = true)]
    wait: bool,
    /// Stop waiting after this long, with exit code 8; the verification goes on
    #[arg(long, value_parser = parse_duration, value_name = "DURATION")]
    timeout: Option<Duration>,
    #[command(flatten)]
    selection: Selection,
}

/// What a transfer copied, and its id if it had a list of files, which only the broker knows.
async fn like_transfer(client: &Client, id: String) -> anyhow::Result<(NewTransfer, Option<Uuid>)> {
    if id.contains(':') {
        return Err(Invalid("give a source and a destination, or the id of a transfer".into()).into());
    }
    let Task::Transfer(transfer) = tasks::Id::from(id).find(client).await? else {
        return Err(Invalid("only a transfer can be verified".into()).into());
    };
    let locate = |place: &Place| {
        let path = place
            .path
            .clone()
            .ok_or_else(|| Invalid("operators do not see a tenant's paths; use its context".into()))?;
        let tenant = place.tenant.clone().or(Some(transfer.tenant.clone()));
        Ok::<_, Invalid>(Location { endpoint: EndpointRef { tenant, name: place.endpoint.clone() }, path })
    };
    let ends = NewTransfer::new(
        locate(&transfer.source)?,
        transfer.places().into_iter().map(locate).collect::<Result<_, _>>()?,
    );
    let via = transfer
        .via
        .iter()
        .map(|name| EndpointRef { tenant: Some(transfer.tenant.clone()), name: name.clone() })
        .collect();
    let since = Utc::now() - transfer.start.unwrap_or(transfer.created_at);
    let options = transfer.options.unwrap_or_default().for_verification(since);
    Ok((NewTransfer { via, options, ..ends }, transfer.has_file_list.then_some(transfer.id)))
}

pub(crate) async fn run(client: &Client, args: Args, output: Output) -> anyhow::Result<Exit> {
    let (mut copied, listed_in) = match args.destinations.is_empty() {
        false => (NewTransfer::new(parse::location(&args.source)?, args.destinations), None),
        true => like_transfer(client, args.source).await?,
    };
    let (options, files) = args.selection.apply(CopyOptions { delete: args.exact, ..copied.options.clone() })?;
    let task = match listed_in.filter(|_| files.is_none()) {
        Some(id) if options == copied.options && args.relays.via.is_empty() => {
            interrupt::may_leave("list transfers", output);
            client.submit(TaskKind::Transfer, &format!("/transfers/{id}/repeat?verify=true"), &()).await?
        }
        Some(_) => {
            let cause = "that transfer had a list of files; with these options, give it again with --files-from";
            return Err(Invalid(cause.into()).into());
        }
        None => {
            copied.via.extend(args.relays.via);
            let request = NewTransfer { verify: true, options, files, ..copied };
            tasks::create(client, TaskKind::Transfer, &request, output).await?
        }
    };
    tasks::wait_and_print(client, task, args.timeout, false, output, |_| false).await
}
