//! `spanlease tenant`

use std::path::PathBuf;

use ipnet::IpNet;
use reqwest::Method;
use spanlease_api_types::{
    network::Impact,
    tenant::{NewTenant, Tenant, TenantCredential, TermsChange},
};
use spanlease_model::{Name, Rate};

use super::impact;
use crate::{
    client::Client,
    confirm::Confirmation,
    exit::Exit,
    output::{Output, table},
    parse, render,
};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Create a tenant, and write its context file
    Create(Args),
    /// Write another context file for a tenant; earlier ones stay valid
    Context(Args),
    /// Change a tenant's weight, quota, tariff, prefixes or DSCPs; what is left out stays
    Set(SetArgs),
    /// List tenants
    List,
    /// Rename a tenant; its tokens and agents go on working
    Rename(impact::RenameArgs),
    /// Remove a tenant, with its endpoints, users and tokens; its statements, tasks and audit log stay
    Remove {
        /// The tenant
        name: Name,
        /// Cancel the tasks at its endpoints that have not ended
        #[arg(long)]
        force: bool,
        #[command(flatten)]
        confirmation: Confirmation,
    },
}

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The tenant
    name: Name,
    /// Where to write the context [default: NAME.context]
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
}

#[derive(clap::Args)]
pub(crate) struct SetArgs {
    /// The tenant
    name: Name,
    /// Its part of spare capacity against other tenants' weights, from 1 to 1000
    #[arg(long)]
    weight: Option<u32>,
    /// The most that all its tasks together may have at one time, or `none`
    #[arg(long, value_parser = parse::rate_or_none, value_name = "RATE")]
    quota: Option<Rate>,
    /// The most unfinished transfers, reservations and schedules
    #[arg(long, value_name = "COUNT")]
    max_tasks: Option<u32>,
    /// The name of its tariff
    #[arg(long)]
    tariff: Option<Name>,
    /// All the prefixes that its reservations may name, with commas between; with no value, none
    #[arg(long, visible_alias = "prefix", value_parser = parse::cidr, num_args = 0..=1, value_delimiter = ',', value_name = "CIDRS")]
    prefixes: Option<Vec<IpNet>>,
    /// All the DSCPs that its reservations may name, with commas between; with no value, none
    #[arg(long, visible_alias = "dscp", num_args = 0..=1, value_delimiter = ',')]
    dscps: Option<Vec<u8>>,
    /// Show what would move and what would be at risk, and change nothing
    #[arg(long)]
    dry_run: bool,
}

fn terms_table(tenants: &[Tenant]) -> String {
    let list = |items: Vec<String>| if items.is_empty() { "-".into() } else { items.join(",") };
    let row = |Tenant { name, number, terms, .. }: &Tenant| {
        [
            name.to_string(),
            number.to_string(),
            terms.weight.to_string(),
            list(terms.quota_bps.iter().map(ToString::to_string).collect()),
            terms.max_tasks.to_string(),
            terms.tariff.as_ref().map_or("default".into(), ToString::to_string),
            list(terms.prefixes.iter().map(ToString::to_string).collect()),
            list(terms.dscps.iter().map(ToString::to_string).collect()),
        ]
    };
    table(["NAME", "NUMBER", "WEIGHT", "QUOTA", "MAX TASKS", "TARIFF", "PREFIXES", "DSCPS"], tenants.iter().map(row))
}

async fn set(client: &Client, args: SetArgs, output: Output) -> anyhow::Result<()> {
    let SetArgs { name, weight, quota, max_tasks, tariff, prefixes, dscps, dry_run } = args;
    let change = TermsChange { weight, quota_bps: quota, max_tasks, tariff, prefixes, dscps };
    let impact: Impact =
        client.exchange(Method::PATCH, &format!("/tenants/{name}/terms?dry_run={dry_run}"), &change).await?;
    if dry_run {
        impact::print(&impact, output);
        return Ok(());
    }
    if impact != Impact::default() {
        output.warn(render::impact(&impact));
    }
    let tenant: Tenant = client.get(&format!("/tenants/{name}")).await?;
    output.result(&tenant, [&tenant.name], || terms_table(std::slice::from_ref(&tenant)));
    Ok(())
}

pub(crate) async fn run(client: &Client, command: Command, output: Output) -> anyhow::Result<Exit> {
    let (route, Args { name, out }) = match command {
        Command::Create(args) => ("/tenants".into(), args),
        Command::Context(args) => (format!("/tenants/{}/tokens", args.name), args),
        Command::Set(args) => return set(client, args, output).await.map(|()| Exit::Done),
        Command::Rename(args) => return impact::rename(client, "tenants", args, output).await,
        Command::Remove { name, force, confirmation } => {
            return impact::remove(
                client,
                (&format!("/tenants/{name}"), &format!("tenant {name}")),
                force,
                confirmation,
                output,
            )
            .await;
        }
        Command::List => {
            let tenants: Vec<Tenant> = client.list("/tenants", &[], usize::MAX).await?;
            output.result(&tenants, tenants.iter().map(|tenant| &tenant.name), || terms_table(&tenants));
            return Ok(Exit::Done);
        }
    };
    let out = out.unwrap_or_else(|| format!("{name}.context").into());
    let file = client.secret_file(&out)?;
    let TenantCredential { tenant, token } = client.post(&route, &NewTenant { name }).await?;
    file.write(&client.context.with_token(token).to_json())?;
    output.result(&tenant, [&tenant.name], || {
        format!("wrote the context of tenant {} to {}", tenant.name, out.display())
    });
    Ok(Exit::Done)
}
