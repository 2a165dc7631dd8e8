//! `spanlease endpoint`

use spanlease_model::directory::Endpoint;

use crate::{
    client::Client,
    output::{Output, table},
};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// List endpoints, and whether an agent of each is connected
    List,
}

pub(crate) async fn run(client: &Client, Command::List: Command, output: Output) -> anyhow::Result<()> {
    let endpoints: Vec<Endpoint> = client.list("/endpoints", &[], usize::MAX).await?;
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
        ]
    };
    let header = ["NAME", "TENANT", "SITE", "STATE", "AGENTS", "ADDRESS"];
    output.result(&endpoints, endpoints.iter().map(|endpoint| &endpoint.name), || {
        table(header, endpoints.iter().map(row))
    });
    Ok(())
}
