//! `spanlease controller`

use std::{path::PathBuf, time::Duration};

use spanlease_model::{
    Invalid, Name,
    carrier::{CarrierSettings, Circuit},
    controller::{AttachmentPoint, Controller, ControllerSettings, DriverKind},
    units::{format_duration, parse_duration},
};

use uuid::Uuid;

use super::tiers::{TierArgs, milliseconds};
use crate::{
    client::Client,
    exit::Exit,
    input::read_secret,
    output::{Output, table},
    render::time,
};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Register a controller, or change its settings
    Register(Box<Args>),
    /// List controllers, whether they answer, and carriers' circuits
    List,
    /// Remove a controller that no link names
    Remove {
        /// The controller
        name: Name,
    },
    /// Try a controller against the contract, and say what it gets wrong
    Check(Box<super::controller_check::Args>),
    /// Run the controller for a Linux router
    Linux(super::router::Args),
}

#[derive(clap::Args)]
pub(crate) struct Args {
    /// What the topology's links call it
    name: Name,
    /// webhook for the broker's signed calls, restconf for IETF network slices, nsi for an NSI provider, or fabric for Equinix Fabric
    #[arg(long, default_value = "webhook", value_parser = |text: &str| DriverKind::try_from(text.to_owned()))]
    driver: DriverKind,
    /// Where the broker posts its calls, the RESTCONF root, the NSI provider's endpoint, or the root of Equinix's API
    #[arg(long)]
    url: String,
    /// The shared signing secret: read from this file if it exists, and otherwise written to it
    #[arg(long, value_name = "FILE")]
    secret_file: Option<PathBuf>,
    /// A file with USER:PASSWORD or Bearer TOKEN for restconf, a certificate and its key for nsi, or CLIENT_ID:CLIENT_SECRET for fabric
    #[arg(long, value_name = "FILE")]
    credentials_file: Option<PathBuf>,
    /// For restconf and nsi: where a link's end meets the carrier, which for nsi is an STP; give both ends of each link
    #[arg(long, value_name = "LINK:SITE=NODE[,PORT]", value_parser = attachment)]
    attach: Vec<AttachmentPoint>,
    /// For fabric: a link's connection; give one for each link
    #[arg(long, value_name = "LINK=UUID", value_parser = connection)]
    connection: Vec<(Name, Uuid)>,
    /// For nsi: the provider's agent
    #[arg(long, value_name = "URN")]
    provider_nsa: Option<String>,
    /// For nsi: this broker, as the provider knows it
    #[arg(long, value_name = "URN")]
    requester_nsa: Option<String>,
    /// For nsi: where the provider sends its answers; the broker listens on this URL's port
    #[arg(long, value_name = "URL")]
    reply_to: Option<String>,
    #[command(flatten)]
    tiers: TierArgs,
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

fn connection(text: &str) -> Result<(Name, Uuid), Invalid> {
    let malformed = || Invalid("write it like north=3a58dd05-f46d-4b1d-a154-2e85c396ea62".into());
    let (link, id) = text.split_once('=').ok_or_else(malformed)?;
    Ok((link.parse()?, id.trim().parse().map_err(|_| malformed())?))
}

fn check_flags(args: &Args, carrier: &CarrierSettings) -> Result<(), Invalid> {
    let (driver, is_nsi) = (args.driver, args.driver == DriverKind::Nsi);
    let missing = [
        ("--secret-file", driver == DriverKind::Webhook && args.secret_file.is_none()),
        ("--credentials-file", driver != DriverKind::Webhook && args.credentials_file.is_none()),
        ("--tier", driver.is_carrier() && carrier.tiers.is_empty()),
        ("--lead-time", driver.is_carrier() && args.lead_time.is_zero()),
        ("--connection", driver == DriverKind::Fabric && carrier.connections.is_empty()),
        ("--ca", is_nsi && args.ca.is_none()),
        ("--provider-nsa", is_nsi && carrier.provider_nsa.is_none()),
        ("--requester-nsa", is_nsi && carrier.requester_nsa.is_none()),
        ("--reply-to", is_nsi && carrier.reply_to.is_none()),
    ];
    match Vec::from_iter(missing.into_iter().filter(|(_, is_missing)| *is_missing).map(|(flag, _)| flag)) {
        flags if !flags.is_empty() => {
            Err(Invalid(format!("the {} driver needs {}", driver.as_str(), flags.join(", "))))
        }
        _ if carrier.connections.len() < args.connection.len() => {
            Err(Invalid("--connection names a link twice".into()))
        }
        _ => Ok(()),
    }
}

async fn register(client: &Client, args: Args, output: Output) -> anyhow::Result<()> {
    let carrier = CarrierSettings {
        connections: args.connection.iter().cloned().collect(),
        provider_nsa: args.provider_nsa.clone(),
        requester_nsa: args.requester_nsa.clone(),
        reply_to: args.reply_to.clone(),
        ..args.tiers.settings()
    };
    check_flags(&args, &carrier)?;
    let secret_file = args.secret_file.as_deref();
    let secret = secret_file.filter(|path| path.exists()).map(read_secret).transpose()?;
    let file = secret_file.filter(|_| secret.is_none()).map(|path| client.secret_file(path)).transpose()?;
    let settings = ControllerSettings {
        driver: args.driver,
        url: args.url,
        credentials: args.credentials_file.as_deref().map(read_secret).transpose()?,
        attachments: args.attach,
        secret,
        carrier: Some(carrier).filter(|it| *it != CarrierSettings::default()),
        lead_time_ms: milliseconds(args.lead_time),
        min_interval_ms: milliseconds(args.min_interval),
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
    let circuits =
        Vec::from_iter(controllers.iter().flat_map(|it| it.circuits.iter().map(|circuit| circuit_row(it, circuit))));
    if !circuits.is_empty() {
        text +=
            &format!("\n\n{}", table(["LINK", "CARRIER", "IN FORCE", "ORDERED", "NEXT RAISE", "TROUBLE"], circuits));
    }
    text
}

fn circuit_row(controller: &Controller, circuit: &Circuit) -> [String; 6] {
    let raise =
        circuit.planned.first().map(|it| format!("{} from {} to {}", it.rate_bps, time(it.start), time(it.end)));
    let trouble = circuit.error.clone().or(circuit.refusal.as_ref().map(|refusal| format!("refused {refusal}")));
    let [raise, trouble] = [raise, trouble].map(|text| text.unwrap_or_else(|| "-".into()));
    let [in_force, ordered] = [circuit.rate_bps, circuit.ordered_bps].map(|rate| rate.to_string());
    [circuit.link.to_string(), controller.name.to_string(), in_force, ordered, raise, trouble]
}

/// Some of them need no broker, so the `client` is made only if it is used.
pub(crate) async fn run(
    client: impl Fn() -> anyhow::Result<Client>,
    command: Command,
    output: Output,
) -> anyhow::Result<Exit> {
    match command {
        Command::Register(args) => register(&client()?, *args, output).await?,
        Command::Check(args) => return super::controller_check::run(*args, output).await,
        Command::Linux(args) => super::router::run(args).await?,
        Command::List => {
            let controllers: Vec<Controller> = client()?.list("/controllers", &[], usize::MAX).await?;
            output.result(&controllers, controllers.iter().map(|it| &it.name), || listing(&controllers));
        }
        Command::Remove { name } => {
            client()?.delete(&format!("/controllers/{name}")).await?;
            output.result(&serde_json::json!({ "name": name }), [&name], || format!("controller {name} is removed"));
        }
    }
    Ok(Exit::Done)
}
