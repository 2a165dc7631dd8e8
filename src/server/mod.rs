//! `spanlease server`
//!
//! It owns the `--dir`, which it locks: the keys, `admin.context` and the broker's own PostgreSQL. All else is in the database.

mod database;
mod discard;

use std::{
    fs::{self, DirBuilder, File},
    net::{IpAddr, SocketAddr, TcpListener},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use anyhow::{Context as _, ensure};
use chrono::TimeDelta;
use ipnet::IpNet;
use spanlease_broker::{Account, Broker, Caller, Config, KeyFile, Retention};
use spanlease_model::{
    Invalid,
    context::{Context, is_private_channel},
    units::parse_duration,
};
use url::Url;

use crate::{config, monitoring, parse::cidr, process, tls};

#[derive(clap::Args)]
#[command(
    after_help = "State is kept in the PostgreSQL that DATABASE_URL names. Without one, the system's PostgreSQL is run as a child, in DIR/postgres."
)]
pub(crate) struct Args {
    /// Where the broker keeps admin.context, its keys and its own database
    #[arg(long)]
    dir: PathBuf,
    /// The address to listen on; anything but loopback gets TLS
    #[arg(long, default_value = "127.0.0.1:7443", value_name = "ADDR:PORT")]
    listen: SocketAddr,
    /// How clients, agents and controllers reach the broker [default: from --listen]
    #[arg(long)]
    url: Option<Url>,
    /// A certificate chain from an authority that clients trust, instead of a self-signed and pinned one
    #[arg(long, value_name = "PEM", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's private key
    #[arg(long, value_name = "PEM", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Serve plain HTTP on loopback to a proxy that answers at an https --url
    #[arg(long, requires = "url", conflicts_with = "tls_cert")]
    behind_proxy: bool,
    /// Let tenants' webhooks call these addresses, though they are private, also by plain HTTP; repeatable
    #[arg(long, value_parser = cidr, value_name = "CIDR")]
    webhook_allow_net: Vec<IpNet>,
    /// A file with the database's URL, in place of DATABASE_URL
    #[arg(long, value_name = "FILE")]
    database_url_file: Option<PathBuf>,
    /// The key that seals the secrets in the database, the same for all replicas [default: DIR/secrets.key, made at the first start]
    #[arg(long, value_name = "FILE")]
    secrets_key_file: Option<PathBuf>,
    /// Delete a task this long after it has ended, or `forever`; its usage stays
    #[arg(long, default_value = "400d", value_parser = kept_for::<1>, value_name = "DURATION")]
    keep_tasks: Kept,
    /// Delete a month's usage, and so its statements, this long after its end, or `forever`; at least 90d
    #[arg(long, default_value = "3660d", value_parser = kept_for::<90>, value_name = "DURATION")]
    keep_usage: Kept,
    /// Delete an audit entry after this long, or `forever`; at least 30d
    #[arg(long, default_value = "1100d", value_parser = kept_for::<30>, value_name = "DURATION")]
    keep_audit: Kept,
    /// Do not serve: show what is lost with a lost secrets key, and with --yes discard that, so that a broker starts again
    #[arg(long)]
    discard_secrets: bool,
    /// Really discard them
    #[arg(long, requires = "discard_secrets")]
    yes: bool,
    #[command(flatten)]
    monitoring: monitoring::Listen,
    #[command(flatten)]
    file: config::File,
}

/// `None` is for ever.
#[derive(Clone)]
struct Kept(Option<TimeDelta>);

fn kept_for<const LEAST_DAYS: i64>(text: &str) -> Result<Kept, Invalid> {
    if text.trim().eq_ignore_ascii_case("forever") {
        return Ok(Kept(None));
    }
    let kept =
        TimeDelta::from_std(parse_duration(text)?).ok().filter(|kept| (LEAST_DAYS..=18_300).contains(&kept.num_days()));
    kept.map(|kept| Kept(Some(kept)))
        .ok_or_else(|| Invalid(format!("this lies between {LEAST_DAYS}d and 50 years, or is `forever`")))
}

impl Args {
    fn uses_tls(&self) -> bool {
        let asked = self.tls_cert.is_some() || self.url.as_ref().is_some_and(|url| url.scheme() == "https");
        !self.listen.ip().is_loopback() || (asked && !self.behind_proxy)
    }

    fn public_url(&self, bound: SocketAddr) -> Result<Url, Invalid> {
        let scheme = if self.uses_tls() { "https" } else { "http" };
        let Some(url) = self.url.clone() else {
            let host = SocketAddr::new(
                if bound.ip().is_unspecified() { own_address(bound.ip()) } else { bound.ip() },
                bound.port(),
            );
            return Url::parse(&format!("{scheme}://{host}")).map_err(|error| Invalid(format!("give --url: {error}")));
        };
        if !is_private_channel(&url) || (self.uses_tls() && url.scheme() != "https") {
            return Err(Invalid("--url must start with https://, unless it and --listen are both on loopback".into()));
        }
        if url.query().is_some() || url.fragment().is_some() || !url.username().is_empty() || url.password().is_some() {
            return Err(Invalid("--url takes no user, password, query or fragment".into()));
        }
        Ok(url)
    }
}

/// This host's first address that others might reach.
fn own_address(like: IpAddr) -> IpAddr {
    let mut interfaces = if_addrs::get_if_addrs().unwrap_or_default();
    interfaces.retain(|interface| interface.ip().is_ipv4() == like.is_ipv4() && !interface.is_link_local());
    interfaces.iter().min_by_key(|interface| interface.is_loopback()).map_or(like, |interface| interface.ip())
}

/// Keeps the token if it is still good, so that copies of the file go on working.
async fn write_admin_context(broker: &Broker, path: &Path) -> anyhow::Result<()> {
    let old = fs::read(path).ok().and_then(|file| Context::parse(&file).ok());
    let token =
        match &old {
            Some(old)
                if broker.auth().bearer_token(old.token.expose()).await.is_ok_and(
                    |caller| matches!(caller, Caller::User(actor) if actor.account == Account::Operator),
                ) =>
            {
                old.token.clone()
            }
            _ => broker.auth().admin_token().await?,
        };
    let context = broker.config().context(&token);
    if old.as_ref() != Some(&context) {
        spanlease_agent::write_private(path, context.to_json().as_bytes())
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}

pub(crate) async fn run(args: Args) -> anyhow::Result<()> {
    let stop = process::become_service()?;
    let dir = &args.dir;
    let database = database::external(args.database_url_file.as_deref())?;
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(dir)
        .with_context(|| format!("cannot create {}", dir.display()))?;
    let lock = File::create(dir.join("lock")).with_context(|| format!("cannot write in {}", dir.display()))?;
    ensure!(lock.try_lock().is_ok(), "another server is running in {}", dir.display());
    let key = KeyFile::new(args.secrets_key_file.as_deref(), dir);
    if args.discard_secrets {
        let (database, _postgres) = database::start(database, dir).await?;
        return discard::run(database, &key, args.yes).await;
    }

    let listener = TcpListener::bind(args.listen).with_context(|| format!("cannot listen on {}", args.listen))?;
    let url = args.public_url(listener.local_addr()?)?;
    let (tls, pin) = match args.tls_cert.as_deref().zip(args.tls_key.as_deref()) {
        Some((certificate, key)) => (Some(tls::from_files(certificate, key)?), None),
        None => args.uses_tls().then(|| tls::self_signed(dir, &url)).transpose()?.unzip(),
    };
    let (database, postgres) = database::start(database, dir).await?;
    let (behind_proxy, webhook_nets) = (args.behind_proxy, args.webhook_allow_net.clone());
    let retention =
        Retention { ended_tasks: args.keep_tasks.0, usage: args.keep_usage.0, audit_entries: args.keep_audit.0 };
    let config = Config { url: url.to_string(), pin, behind_proxy, webhook_nets, retention };
    let broker = Broker::open(database, postgres.is_some(), &key, config).await?;
    let context = dir.join("admin.context");
    write_admin_context(&broker, &context).await?;
    args.monitoring.start(monitoring::of_broker(broker.clone())).await?;
    tracing::info!(
        "serving {url}; to manage it, export SPANLEASE_CONTEXT={}",
        std::path::absolute(&context)?.display()
    );

    let served = tokio::select! {
        served = spanlease_api::serve(broker.clone(), listener, tls, stop) => served,
        () = broker.run() => Ok(()),
    };
    let _ = tokio::time::timeout(std::time::Duration::from_secs(1), broker.close()).await;
    drop(postgres);
    Ok(served?)
}
