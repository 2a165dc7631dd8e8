//! What the commands that change or remove an operator's settings share.

use reqwest::Method;
use spanlease_api_types::network::{Impact, Rename};
use spanlease_model::Name;

use crate::{client::Client, confirm::Confirmation, exit::Exit, output::Output, render};

#[derive(clap::Args)]
pub(crate) struct RenameArgs {
    /// Its name now
    name: Name,
    /// Its name from now on
    new_name: Name,
    /// Show what that affects, and change nothing
    #[arg(long)]
    dry_run: bool,
}

pub(super) fn print(impact: &Impact, output: Output) {
    output.result(impact, impact.risks.iter().map(|risk| risk.id), || render::impact(impact));
}

/// `kind` is `sites` or `tenants`.
pub(super) async fn rename(client: &Client, kind: &str, args: RenameArgs, output: Output) -> anyhow::Result<Exit> {
    let route = format!("/{kind}/{}?dry_run={}", args.name, args.dry_run);
    print(&client.exchange(Method::PATCH, &route, &Rename { name: args.new_name }).await?, output);
    Ok(Exit::Done)
}

/// `force` is for a route that takes it.
pub(super) async fn remove(
    client: &Client,
    (route, what): (&str, &str),
    force: bool,
    confirmation: Confirmation,
    output: Output,
) -> anyhow::Result<Exit> {
    let call = async |dry_run: bool| {
        let route = format!("{route}?dry_run={dry_run}{}", if force { "&force=true" } else { "" });
        client.exchange::<Impact>(Method::DELETE, &route, &()).await
    };
    if confirmation.asks()
        && !confirmation.ask(&render::impact(&call(true).await?), &format!("Remove {what} for good?"), output)?
    {
        return Ok(Exit::Cancelled);
    }
    print(&call(confirmation.dry_run).await?, output);
    Ok(Exit::Done)
}
