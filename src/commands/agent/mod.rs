//! `spanlease agent invite`, `invites`, `uninvite`, `list` and `revoke`

mod run;

use std::{net::IpAddr, path::PathBuf, time::Duration};

use spanlease_api_types::endpoint::{Agent, Endpoint, Invite, NewInvite, OpenInvite};
use spanlease_model::{Name, Rate, units::parse_duration};
use uuid::Uuid;

use self::run::RunArgs;
pub(crate) use self::run::run;
use crate::{
    client::Client,
    output::{Output, table},
    parse, render,
};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Write a single-use invite for an agent, creating the endpoint if it is new
    Invite(InviteArgs),
    /// List the invites that have neither been used nor expired
    Invites,
    /// Revoke an invite
    Uninvite {
        /// From `agent invites`
        id: Uuid,
    },
    /// Run an agent on a storage gateway
    #[command(args_override_self = true)]
    Run(Box<RunArgs>),
    /// List agents, with their ids
    List,
    /// Shut an agent out for good; its tasks wait for another agent of the endpoint
    Revoke {
        /// From `agent list`
        id: Uuid,
    },
}

#[derive(clap::Args)]
pub(crate) struct InviteArgs {
    /// The endpoint that it will serve, which the first invite creates
    endpoint: Name,
    /// The site of a new endpoint
    #[arg(long)]
    site: Option<Name>,
    /// Whose endpoint it is; an operator must say
    #[arg(long)]
    tenant: Option<Name>,
    /// Where to write the invite [default: ENDPOINT.invite]
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// What the endpoint's gateway and storage can do each way; otherwise that is measured
    #[arg(long, value_name = "RATE")]
    max_rate: Option<Rate>,
    /// How many files a second it can open or sync; otherwise that is measured
    #[arg(long, value_name = "COUNT")]
    max_files_per_s: Option<u32>,
    /// How long it can be used, up to 30d [default: 24h]
    #[arg(long, value_parser = parse_duration, value_name = "DURATION")]
    expires_in: Option<Duration>,
}

pub(crate) async fn list(client: &Client, output: Output) -> anyhow::Result<()> {
    #[derive(serde::Serialize)]
    struct Row<'a> {
        endpoint: &'a Name,
        tenant: &'a Name,
        #[serde(flatten)]
        agent: &'a Agent,
    }
    let endpoints: Vec<Endpoint> = client.list("/endpoints", &[], usize::MAX).await?;
    let rows: Vec<Row> = endpoints
        .iter()
        .flat_map(|it| it.agents.iter().map(|agent| Row { endpoint: &it.name, tenant: &it.tenant, agent }))
        .collect();
    let cells = |Row { endpoint, tenant, agent }: &Row| {
        let address = agent.host.as_ref().and_then(|host| host.addresses.first()).map_or("-".into(), IpAddr::to_string);
        let seen = if agent.online { "online".into() } else { agent.last_seen_at.map_or("never".into(), render::time) };
        [agent.id.to_string(), endpoint.to_string(), tenant.to_string(), address, seen]
    };
    let header = ["ID", "ENDPOINT", "TENANT", "ADDRESS", "LAST SEEN"];
    output.result(&rows, rows.iter().map(|row| row.agent.id), || table(header, rows.iter().map(cells)));
    super::endpoint::warn_of_agents(&endpoints, output);
    Ok(())
}

pub(crate) async fn revoke(client: &Client, id: Uuid, output: Output) -> anyhow::Result<()> {
    client.delete(&format!("/agents/{id}")).await?;
    output.note(format_args!("agent {id} is revoked"));
    Ok(())
}

pub(crate) async fn invite(client: &Client, args: InviteArgs, output: Output) -> anyhow::Result<()> {
    let InviteArgs { endpoint, site, tenant, out, max_rate, max_files_per_s, expires_in } = args;
    let out = out.unwrap_or_else(|| format!("{endpoint}.invite").into());
    let file = client.secret_file(&out)?;
    let Invite { id, endpoint, token, expires_at, .. } = client
        .post(
            "/invites",
            &NewInvite {
                endpoint,
                site,
                tenant,
                max_rate_bps: max_rate,
                max_files_per_s,
                expires_in_s: expires_in.map(parse::seconds),
            },
        )
        .await?;
    file.write(&client.context.with_token(token).to_json())?;
    let summary = serde_json::json!({ "id": id, "endpoint": endpoint, "expires_at": expires_at });
    output.result(&summary, [id], || {
        format!(
            "wrote an invite for endpoint {endpoint} to {}; it works once, until {}",
            out.display(),
            render::time(expires_at)
        )
    });
    Ok(())
}

pub(crate) async fn invites(client: &Client, output: Output) -> anyhow::Result<()> {
    let invites: Vec<OpenInvite> = client.list("/invites", &[], usize::MAX).await?;
    let row = |it: &OpenInvite| {
        [
            it.id.to_string(),
            it.endpoint.to_string(),
            it.tenant.to_string(),
            render::time(it.created_at),
            render::time(it.expires_at),
        ]
    };
    let header = ["ID", "ENDPOINT", "TENANT", "MADE", "EXPIRES"];
    output.result(&invites, invites.iter().map(|it| it.id), || table(header, invites.iter().map(row)));
    Ok(())
}

pub(crate) async fn uninvite(client: &Client, id: Uuid, output: Output) -> anyhow::Result<()> {
    client.delete(&format!("/invites/{id}")).await?;
    output.note(format_args!("invite {id} is revoked"));
    Ok(())
}
