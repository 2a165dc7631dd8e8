//! `spanlease controller`

use std::{path::PathBuf, time::Duration};

use spanlease_model::{
    Invalid, Name,
    controller::{AttachmentPoint, Controller, ControllerSettings, DriverKind},
    units::{format_duration, parse_duration},
};

use crate::{
    client::Client,
    input::read_secret,
    output::{Output, table},
};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Register a controller, or change its settings
    Register(Args),
    /// List controllers, and whether they answer
    List,
    /// Remove a controller that no link names
    Remove {
        /// The controller
        name: Name,
    },
    /// Run the controller for a Linux router
    Linux(super::router::Args),
}

#[derive(clap::Args)]
pub(crate) struct Args {
    /// What the topology's links call it
    name: Name,
    /// webhook for the broker's signed calls, or restconf for the IETF network slice service
    #[arg(long, default_value = "webhook", value_parser = |text: &str| DriverKind::try_from(text.to_owned()))]
    driver: DriverKind,
    /// Where the broker posts its calls, or the RESTCONF root
    #[arg(long)]
    url: String,
    /// The shared signing secret: read from this file if it exists, and otherwise written to it
    #[arg(long, value_name = "FILE")]
    secret_file: Option<PathBuf>,
    /// For restconf: a file that holds USER:PASSWORD, or Bearer TOKEN
    #[arg(long, value_name = "FILE")]
    credentials_file: Option<PathBuf>,
    /// For restconf: where a link's end meets the carrier; give both ends of each link
    #[arg(long, value_name = "LINK:SITE=NODE[,PORT]", value_parser = attachment)]
    attach: Vec<AttachmentPoint>,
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

fn attachment(text: &str) -> Result<AttachmentPoint, Invalid> {
    let malformed = || Invalid("write it like north:hq=pe1 or north:hq=pe1,ge-0/0/1".into());
    let (end, place) = text.split_once('=').ok_or_else(malformed)?;
    let (link, site) = end.split_once(':').ok_or_else(malformed)?;
    let (node, port) = place.split_once(',').map_or((place, None), |(node, port)| (node, Some(port.trim().into())));
    Ok(AttachmentPoint { link: link.parse()?, site: site.parse()?, node: node.trim().into(), port })
}

async fn register(client: &Client, args: Args, output: Output) -> anyhow::Result<()> {
    match args.driver {
        DriverKind::Webhook if args.secret_file.is_none() => {
            Err(Invalid("the webhook driver needs --secret-file".into()))
        }
        DriverKind::Restconf if args.credentials_file.is_none() => {
            Err(Invalid("the restconf driver needs --credentials-file".into()))
        }
        _ => Ok(()),
    }?;
    let secret_file = args.secret_file.as_deref();
    let secret = secret_file.filter(|path| path.exists()).map(read_secret).transpose()?;
    let file = secret_file.filter(|_| secret.is_none()).map(|path| client.secret_file(path)).transpose()?;
    let lead_time_ms = args.lead_time.as_millis().try_into().unwrap_or(u64::MAX);
    let settings = ControllerSettings {
        driver: args.driver,
        url: args.url,
        credentials: args.credentials_file.as_deref().map(read_secret).transpose()?,
        attachments: args.attach,
        secret,
        lead_time_ms,
        min_interval_ms: args.min_interval.as_millis().try_into().unwrap_or(u64::MAX),
        ca_pem: args.ca.as_deref().map(read_secret).transpose()?.map(|pem| pem.expose().into()),
        allow_http: args.allow_http,
    };
    let mut controller: Controller = client.put(&format!("/controllers/{}", args.name), &settings).await?;
    if let (Some(secret), Some(file)) = (controller.secret.take(), file) {
        file.write(&format!("{}\n", secret.expose()))?;
    }
    output.result(&controller, [&controller.name], || {
        let secret = secret_file.map(|path| format!(", with the secret in {}", path.display()));
        format!("controller {} is registered{}", controller.name, secret.unwrap_or_default())
    });
    Ok(())
}

fn listing(controllers: &[Controller]) -> String {
    let row = |it: &Controller| {
        [
            it.name.to_string(),
            it.driver.as_str().into(),
            it.url.clone(),
            format_duration(Duration::from_millis(it.lead_time_ms)),
            format_duration(Duration::from_millis(it.min_interval_ms)),
            it.orphans_released.to_string(),
            it.unknown_allocations.len().to_string(),
            it.error.clone().unwrap_or_else(|| "-".into()),
        ]
    };
    let header = ["NAME", "DRIVER", "URL", "LEAD TIME", "MIN INTERVAL", "ORPHANS RELEASED", "UNKNOWN", "ERROR"];
    let mut text = table(header, controllers.iter().map(row));
    for Controller { name, unknown_allocations, .. } in controllers {
        text.extend(unknown_allocations.iter().map(|id| format!("\n{name} holds unknown allocation {id}")));
    }
    text
}

pub(crate) async fn run(client: &Client, command: Command, output: Output) -> anyhow::Result<()> {
    match command {
        Command::Register(args) => register(client, args, output).await?,
        Command::Linux(args) => super::router::run(args).await?,
        Command::List => {
            let controllers: Vec<Controller> = client.list("/controllers", &[], usize::MAX).await?;
            output.result(&controllers, controllers.iter().map(|it| &it.name), || listing(&controllers));
        }
        Command::Remove { name } => {
            client.delete(&format!("/controllers/{name}")).await?;
            output.result(&serde_json::json!({ "name": name }), [&name], || format!("controller {name} is removed"));
        }
    }
    Ok(())
}
