//! `spanlease controller`

use std::{path::PathBuf, time::Duration};

use spanlease_model::{
    Name, Secret,
    controller::{Controller, ControllerSettings},
    units::{format_duration, parse_duration},
};

use crate::{
    client::{Client, read_file},
    output::{Output, table},
};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Register a controller that takes the broker's signed calls, or change its settings
    Register(Args),
    /// List controllers, and whether they answer
    List,
    /// Remove a controller that no link names
    Remove { name: Name },
    /// Run the controller for a Linux router
    Linux(super::router::Args),
}

#[derive(clap::Args)]
pub(crate) struct Args {
    name: Name,
    /// Where the broker posts its calls
    #[arg(long)]
    url: String,
    /// The shared signing secret: read from this file if it exists, and otherwise written to it
    #[arg(long, value_name = "FILE")]
    secret_file: PathBuf,
    /// How long the controller usually needs for a change
    #[arg(long, value_parser = parse_duration, default_value = "0s", value_name = "DURATION")]
    lead_time: Duration,
    /// The least time between two changes to one allocation
    #[arg(long, value_parser = parse_duration, default_value = "0s", value_name = "DURATION")]
    min_interval: Duration,
    /// Trust only this certificate authority for the controller's HTTPS
    #[arg(long, value_name = "PEM")]
    ca: Option<PathBuf>,
    /// Permit plain HTTP off loopback, over which the controller's answers can be forged
    #[arg(long)]
    allow_http: bool,
}

async fn register(client: &Client, args: Args, output: Output) -> anyhow::Result<()> {
    let text = |path| {
        read_file(path, |file| Ok(String::from_utf8_lossy(file).trim_start_matches('\u{feff}').trim().to_owned()))
    };
    let secret = args.secret_file.exists().then(|| text(&args.secret_file).map(Secret::new)).transpose()?;
    let file = secret.is_none().then(|| client.secret_file(&args.secret_file)).transpose()?;
    let lead_time_ms = args.lead_time.as_millis().try_into().unwrap_or(u64::MAX);
    let settings = ControllerSettings {
        url: args.url,
        secret,
        lead_time_ms,
        min_interval_ms: args.min_interval.as_millis().try_into().unwrap_or(u64::MAX),
        ca_pem: args.ca.as_deref().map(text).transpose()?,
        allow_http: args.allow_http,
    };
    let mut controller: Controller = client.put(&format!("/controllers/{}", args.name), &settings).await?;
    if let (Some(secret), Some(file)) = (controller.secret.take(), file) {
        file.write(&format!("{}\n", secret.expose()))?;
    }
    output.result(&controller, [&controller.name], || {
        format!("controller {} is registered, with the secret in {}", controller.name, args.secret_file.display())
    });
    Ok(())
}

pub(crate) async fn run(client: &Client, command: Command, output: Output) -> anyhow::Result<()> {
    match command {
        Command::Register(args) => register(client, args, output).await?,
        Command::Linux(args) => super::router::run(args).await?,
        Command::List => {
            let controllers: Vec<Controller> = client.list("/controllers", &[], usize::MAX).await?;
            let row = |it: &Controller| {
                [
                    it.name.to_string(),
                    it.url.clone(),
                    format_duration(Duration::from_millis(it.lead_time_ms)),
                    it.error.clone().unwrap_or_else(|| "-".into()),
                ]
            };
            output.result(&controllers, controllers.iter().map(|it| &it.name), || {
                table(["NAME", "URL", "LEAD TIME", "ERROR"], controllers.iter().map(row))
            });
        }
        Command::Remove { name } => {
            client.delete(&format!("/controllers/{name}")).await?;
            output.result(&serde_json::json!({ "name": name }), [&name], || format!("controller {name} is removed"));
        }
    }
    Ok(())
}
