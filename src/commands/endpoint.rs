//! `spanlease endpoint`

use reqwest::Method;
use spanlease_api_types::{
    endpoint::{Endpoint, EndpointChange},
    network::Impact,
};
use spanlease_model::{
    EndpointRef, Invalid, Name, Rate,
    problem::{Code, Failure},
};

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
    /// List endpoints, and whether an agent of each is connected
    List,
    /// Show what promises count on at an endpoint, where each figure comes from, and how many deadlines were kept
    Show {
        /// The endpoint
        #[arg(value_name = "[TENANT/]ENDPOINT")]
        endpoint: EndpointRef,
    },
    /// Forget what transfers have shown of an endpoint, and have its agents test themselves again once they are idle
    Reset {
        /// The endpoint
        #[arg(value_name = "[TENANT/]ENDPOINT")]
        endpoint: EndpointRef,
    },
    /// Change an endpoint's name, its site or what it can do, and show what that affects; what is left out stays
    Set(SetArgs),
    /// Remove an endpoint, with its agents, invites and inboxes; its files, tasks and usage stay
    Remove {
        /// The endpoint
        #[arg(value_name = "[TENANT/]ENDPOINT")]
        endpoint: EndpointRef,
        /// Cancel its tasks that have not ended
        #[arg(long)]
        force: bool,
        #[command(flatten)]
        confirmation: Confirmation,
    },
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("limits").required(true).multiple(true))]
pub(crate) struct SetArgs {
    /// The endpoint
    #[arg(value_name = "[TENANT/]ENDPOINT")]
    endpoint: EndpointRef,
    /// Its new name
    #[arg(long, group = "limits")]
    name: Option<Name>,
    /// Its new site
    #[arg(long, group = "limits")]
    site: Option<Name>,
    /// What its gateway and storage can do each way; with `none`, what is measured counts
    #[arg(long, value_parser = parse::rate_or_none, value_name = "RATE", group = "limits")]
    max_rate: Option<Rate>,
    /// How many files its storage can take in a second; with `none`, what is measured counts
    #[arg(long, value_parser = count_or_none, value_name = "COUNT", group = "limits")]
    max_files_per_s: Option<u32>,
    /// Show what would move and what would be at risk, and change nothing
    #[arg(long)]
    dry_run: bool,
}

/// `none` is read as zero.
fn count_or_none(text: &str) -> Result<u32, std::num::ParseIntError> {
    if text.eq_ignore_ascii_case("none") { Ok(0) } else { text.parse() }
}

fn find<'a>(endpoints: &'a [Endpoint], wanted: &EndpointRef) -> anyhow::Result<&'a Endpoint> {
    let named =
        |it: &&Endpoint| it.name == wanted.name && wanted.tenant.as_ref().is_none_or(|tenant| *tenant == it.tenant);
    match Vec::from_iter(endpoints.iter().filter(named))[..] {
        [endpoint] => Ok(endpoint),
        [] => anyhow::bail!(Failure::new(Code::NotFound, format!("there is no endpoint named {wanted}"))),
        _ => anyhow::bail!(Invalid(format!("several tenants have an endpoint named {wanted}; write TENANT/{wanted}"))),
    }
}

async fn set(client: &Client, endpoints: &[Endpoint], args: SetArgs, output: Output) -> anyhow::Result<()> {
    let SetArgs { endpoint, name, site, max_rate, max_files_per_s, dry_run } = args;
    let id = find(endpoints, &endpoint)?.id;
    let change = EndpointChange { name, site, max_rate_bps: max_rate, max_files_per_s };
    let impact: Impact = client.exchange(Method::PATCH, &format!("/endpoints/{id}?dry_run={dry_run}"), &change).await?;
    impact::print(&impact, output);
    Ok(())
}

pub(crate) async fn run(client: &Client, command: Command, output: Output) -> anyhow::Result<Exit> {
    let endpoints: Vec<Endpoint> = client.list("/endpoints", &[], usize::MAX).await?;
    let endpoint = match command {
        Command::List => {
            list(&endpoints, output);
            warn_of_agents(&endpoints, output);
            return Ok(Exit::Done);
        }
        Command::Set(args) => return set(client, &endpoints, args, output).await.map(|()| Exit::Done),
        Command::Remove { endpoint, force, confirmation } => {
            let Endpoint { id, tenant, name, .. } = find(&endpoints, &endpoint)?;
            return impact::remove(
                client,
                (&format!("/endpoints/{id}"), &format!("endpoint {tenant}/{name}")),
                force,
                confirmation,
                output,
            )
            .await;
        }
        Command::Show { endpoint } => find(&endpoints, &endpoint)?.clone(),
        Command::Reset { endpoint } => {
            client
                .exchange(Method::DELETE, &format!("/endpoints/{}/capacity", find(&endpoints, &endpoint)?.id), &())
                .await?
        }
    };
    output.result(&endpoint, [&endpoint.name], || render::endpoint(&endpoint));
    warn_of_agents(std::slice::from_ref(&endpoint), output);
    Ok(Exit::Done)
}

pub(super) fn warn_of_agents(endpoints: &[Endpoint], output: Output) {
    for (endpoint, agent) in endpoints.iter().flat_map(|it| it.agents.iter().map(move |agent| (it, agent))) {
        if let Some(problem) = &agent.problem {
            output.note(format_args!("warning: agent {} of {} gets no transfers: {problem}", agent.id, endpoint.name));
        }
    }
}

fn list(endpoints: &[Endpoint], output: Output) {
    let row = |endpoint: &Endpoint| {
        let online = endpoint.agents.iter().filter(|agent| agent.online);
        let addresses: Vec<String> =
            online.clone().filter_map(|agent| Some(agent.host.as_ref()?.addresses.first()?.to_string())).collect();
        [
            endpoint.name.to_string(),
            endpoint.tenant.to_string(),
            endpoint.site.to_string(),
            if endpoint.online { "online" } else { "offline" }.into(),
            format!("{}/{}", online.count(), endpoint.agents.len()),
            addresses.join(", "),
            endpoint.max_rate_bps.map_or("-".into(), |rate| rate.to_string()),
            endpoint.max_files_per_s.map_or("-".into(), |files| files.to_string()),
        ]
    };
    let header = ["NAME", "TENANT", "SITE", "STATE", "AGENTS", "ADDRESS", "MAX RATE", "FILES/S"];
    output.result(&endpoints, endpoints.iter().map(|endpoint| &endpoint.name), || {
        table(header, endpoints.iter().map(row))
    });
}
