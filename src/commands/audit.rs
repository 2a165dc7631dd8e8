//! `spanlease audit`

use spanlease_api_types::access::AuditEntry;

use super::user::Account;
use crate::{
    client::Client,
    output::{Output, table},
    render,
};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    account: Account,
    /// How many entries to show
    #[arg(long, default_value_t = 50, value_name = "COUNT")]
    limit: usize,
}

fn row(entry: &AuditEntry) -> [String; 7] {
    [
        render::time(entry.at),
        entry.tenant.as_ref().map_or("(operators)".into(), ToString::to_string),
        entry.actor.clone(),
        entry.action.clone(),
        entry.status.map_or("unknown".into(), |status| status.to_string()),
        entry.target.clone(),
        entry.detail.clone().unwrap_or_default(),
    ]
}

pub(crate) async fn run(client: &Client, args: Args, output: Output) -> anyhow::Result<()> {
    let entries: Vec<AuditEntry> = client.list("/audit", &args.account.filter(), args.limit).await?;
    let header = ["TIME", "ACCOUNT", "ACTOR", "ACTION", "STATUS", "TARGET", "DETAIL"];
    output.result(&entries, entries.iter().map(|entry| entry.id), || table(header, entries.iter().map(row)));
    Ok(())
}
