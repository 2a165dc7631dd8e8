//! `spanlease endpoint`

use reqwest::Method;
use spanlease_api_types::{
    endpoint::{Endpoint, EndpointChange},
    network::Impact,
};
use spanlease_model::{
    EndpointRef, Invalid, Rate,
    problem::{Code, Failure},
};

use crate::{
    client::Client,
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
    /// Change what an endpoint can do, and show which promises that puts at risk; what is left out stays
    Set(SetArgs),
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("limits").required(true).multiple(true))]
pub(crate) struct SetArgs {
    /// The endpoint
    #[arg(value_name = "[TENANT/]ENDPOINT")]
    endpoint: EndpointRef,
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
    let SetArgs { endpoint, max_rate, max_files_per_s, dry_run } = args;
    let id = find(endpoints, &endpoint)?.id;
    let change = EndpointChange { max_rate_bps: max_rate, max_files_per_s };
    let impact: Impact = client.exchange(Method::PATCH, &format!("/endpoints/{id}?dry_run={dry_run}"), &change).await?;
    output.result(&impact, impact.risks.iter().map(|risk| risk.id), || render::impact(&impact));
    Ok(())
}

pub(crate) async fn run(client: &Client, command: Command, output: Output) -> anyhow::Result<()> {
    let endpoints: Vec<Endpoint> = client.list("/endpoints", &[], usize::MAX).await?;
    let endpoint = match command {
        Command::List => {
            list(&endpoints, output);
            return Ok(());
        }
        Command::Set(args) => return set(client, &endpoints, args, output).await,
        Command::Show { endpoint } => find(&endpoints, &endpoint)?.clone(),
        Command::Reset { endpoint } => {
            client
                .exchange(Method::DELETE, &format!("/endpoints/{}/capacity", find(&endpoints, &endpoint)?.id), &())
                .await?
        }
    };
    output.result(&endpoint, [&endpoint.name], || render::endpoint(&endpoint));
    Ok(())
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
