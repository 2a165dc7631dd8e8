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
        match entry.token_name.as_ref().filter(|name| entry.actor != format!("token {name}")) {
            Some(token) => format!("{} (token {token})", entry.actor),
            None => entry.actor.clone(),
        },
        entry.action.clone(),
        entry.status.map_or("unknown".into(), |status| {
            if status < 300 && entry.refusal.is_some() { "refused".into() } else { status.to_string() }
        }),
        entry.subject.as_ref().map_or(entry.target.clone(), |name| format!("{} ({name})", entry.target)),
        Vec::from_iter(entry.detail.iter().chain(&entry.refusal).map(String::as_str)).join(" "),
    ]
}

pub(crate) async fn run(client: &Client, args: Args, output: Output) -> anyhow::Result<()> {
    let entries: Vec<AuditEntry> = client.list("/audit", &args.account.filter(), args.limit).await?;
    let header = ["TIME", "ACCOUNT", "ACTOR", "ACTION", "STATUS", "TARGET", "DETAIL"];
    output.result(&entries, entries.iter().map(|entry| entry.id), || table(header, entries.iter().map(row)));
    Ok(())
}
