//! `spanlease forward`, `share`, `route` and `close`

use std::{
    collections::BTreeSet,
    net::{IpAddr, SocketAddr},
    path::PathBuf,
    time::Duration,
};

use ipnet::IpNet;
use serde::Serialize;
use spanlease_api_types::{
    service::{NewForward, NewRoute, NewShare, Service, ServiceState, Socket},
    task::{Task, TaskKind},
    transfer::Location,
};
use spanlease_model::{Invalid, Name, units::parse_duration};
use uuid::Uuid;

use super::{selection::WhichLinks, tasks::Id};
use crate::{
    client::{Client, SecretFile},
    event_stream::{EventStream, Message},
    exit::Exit,
    interrupt,
    output::Output,
    parse, render,
    share_env::{self, ShareEnv},
};

/// A service that is pending for this long is worth a word.
const EXPLAIN_AFTER: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
struct Common {
    /// The reservation that carries it
    id: String,
    /// Return at once, and not when it is in force
    #[arg(long, conflicts_with = "timeout", display_order = 10)]
    no_wait: bool,
    /// Stop waiting after this long, with exit code 8; it stays, and starts when it can
    #[arg(long, value_parser = parse_duration, value_name = "DURATION", display_order = 10)]
    timeout: Option<Duration>,
}

#[derive(clap::Args)]
pub(crate) struct ForwardArgs {
    #[command(flatten)]
    common: Common,
    /// Where clients connect, such as hq=127.0.0.1:7100
    #[arg(long, value_parser = socket, value_name = "ENDPOINT=ADDR:PORT")]
    listen: Socket,
    /// Where the other endpoint's agent connects to, such as aidc=127.0.0.1:7101
    #[arg(long, value_parser = socket, value_name = "ENDPOINT=ADDR:PORT")]
    to: Socket,
    /// Let in only clients in this prefix, in place of those in the listening agent's --allow-net; repeatable
    #[arg(long, value_parser = clients, value_name = "CIDR")]
    allow_from: Vec<IpNet>,
}

#[derive(clap::Args)]
pub(crate) struct ShareArgs {
    #[command(flatten)]
    common: Common,
    /// ENDPOINT:/PATH of the directory
    #[arg(value_parser = parse::location)]
    source: Location,
    /// Where it is served, such as aidc=127.0.0.1:7200; readers need its token, and off loopback its certificate
    #[arg(long, value_parser = socket, value_name = "ENDPOINT=ADDR:PORT")]
    listen: Socket,
    /// Links within the directory are always followed; anything but keep also follows the others, within the endpoint's root
    #[arg(long, value_enum, default_value = "keep", value_name = "WHICH")]
    links: WhichLinks,
    /// Has no effect, since every share needs its token
    #[arg(long, hide = true)]
    require_token: bool,
    /// Write its token to this file, in place of showing it once
    #[arg(long, value_name = "FILE")]
    token_out: Option<PathBuf>,
    /// Write the certificate that readers are to trust to this file, and use TLS on loopback too
    #[arg(long, value_name = "FILE", conflicts_with = "no_wait")]
    cert_out: Option<PathBuf>,
    /// Write the variables that S3 clients need to this file; with TLS and no --cert-out, the certificate goes to FILE.pem
    #[arg(long, value_name = "FILE", conflicts_with = "no_wait")]
    env_out: Option<PathBuf>,
}

#[derive(clap::Args)]
pub(crate) struct RouteArgs {
    #[command(flatten)]
    common: Common,
    /// The hosts behind an endpoint's gateway, such as hq=10.1.0.0/24; repeat it for each prefix and endpoint
    #[arg(long, value_parser = parse::prefix, value_name = "ENDPOINT=CIDR", required = true)]
    net: Vec<(Name, IpNet)>,
}

#[derive(clap::Args)]
pub(crate) struct CloseArgs {
    /// The reservation
    id: String,
    /// Its forward, share or route, as `spanlease show` lists them
    service: Uuid,
}

pub(super) fn socket(text: &str) -> Result<Socket, Invalid> {
    let malformed = || {
        Invalid("write it as ENDPOINT=ADDR:PORT with an IP address, such as hq=127.0.0.1:7100 or hq=[::1]:7100".into())
    };
    let (endpoint, address) = text.split_once('=').ok_or_else(malformed)?;
    let address: SocketAddr = address.trim().replace("localhost:", "127.0.0.1:").parse().map_err(|_| malformed())?;
    Ok(Socket { endpoint: endpoint.trim().parse()?, address })
}

fn clients(text: &str) -> Result<IpNet, Invalid> {
    let text = text.trim();
    let malformed = |_| Invalid("write it as a prefix or an IP address, such as 10.1.0.0/24".into());
    text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from)).map_err(malformed)
}

impl Common {
    async fn create(
        &self,
        client: &Client,
        kind: &str,
        request: &impl Serialize,
        output: Output,
    ) -> anyhow::Result<Service> {
        interrupt::may_leave(&format!("show {}", self.id), output);
        let id = Id::from(self.id.clone()).whole(client).await?;
        client.post(&format!("/reservations/{id}/{kind}"), request).await
    }

    /// Waits until the service is in force or has ended, and shows it.
    async fn wait_and_print(
        &self,
        client: &Client,
        mut service: Service,
        cert_out: Option<SecretFile<'_>>,
        output: Output,
    ) -> anyhow::Result<Exit> {
        let (token, s3, Service { kind, id, .. }) = (service.token.take(), service.s3.take(), &service);
        interrupt::leaves(format!("{kind} {id} stays; `spanlease close {} {id}` ends it", self.id), output);
        let waited = tokio::time::timeout(self.timeout.unwrap_or(Duration::MAX), async {
            let (mut stream, began) = (
                EventStream::new(client, TaskKind::Reservation, service.reservation_id, true),
                tokio::time::Instant::now(),
            );
            let mut explained = None;
            while !self.no_wait && service.state == ServiceState::Pending {
                let mut next = std::pin::pin!(stream.next());
                let message = match tokio::time::timeout_at(began + EXPLAIN_AFTER, &mut next).await {
                    Ok(message) => message,
                    Err(_) => {
                        if let Some(notice) = service.notice.clone().filter(|it| explained.as_ref() != Some(it)) {
                            output.note(format_args!("{} {} is waiting: {notice}", service.kind, service.id));
                            explained = Some(notice);
                        }
                        next.await
                    }
                };
                match message? {
                    Some(Message::Task(Task::Reservation(it))) => {
                        if let Some(current) = it.services.into_iter().find(|it| it.id == service.id) {
                            service = current;
                        }
                    }
                    Some(Message::Lost(cause)) => output.note(cause),
                    Some(_) => {}
                    None => break,
                }
            }
            anyhow::Ok(())
        });
        let timed_out = waited.await.ok().transpose()?.is_none();
        if let Some(error) = service.error {
            return Err(error.into());
        }
        (service.token, service.s3) = (token, s3);
        let mut shown = service.clone();
        if let Some(file) = cert_out {
            match shown.certificate.take() {
                Some(certificate) => file.write(&certificate)?,
                None => {
                    output.warn("the certificate is not written; `spanlease show --json` has it once the share starts")
                }
            }
        }
        output.result(&service, [service.id], || render::service(&shown));
        Ok(match service.state {
            ServiceState::Closed => Exit::Cancelled,
            _ if timed_out => Exit::TimedOut,
            _ => Exit::Done,
        })
    }
}

pub(crate) async fn forward(client: &Client, args: ForwardArgs, output: Output) -> anyhow::Result<Exit> {
    let request = NewForward { listen: args.listen, to: args.to, allow_from: args.allow_from };
    let service = args.common.create(client, "forwards", &request, output).await?;
    args.common.wait_and_print(client, service, None, output).await
}

pub(crate) async fn share(client: &Client, args: ShareArgs, output: Output) -> anyhow::Result<Exit> {
    let keeps_token = args.token_out.is_some() || args.env_out.is_some();
    if output.quiet && !keeps_token {
        return Err(
            Invalid("--quiet would not show the share's token; add --token-out FILE or --env-out FILE".into()).into()
        );
    }
    args.env_out.iter().try_for_each(|_| share_env::check_address(&args.listen, "--env-out"))?;
    let beside = args.env_out.as_deref().filter(|_| !args.listen.address.ip().is_loopback());
    let certificate = args.cert_out.or(beside.map(share_env::certificate_beside));
    let paths = [&args.token_out, &certificate, &args.env_out].map(Option::as_deref);
    let named = paths.iter().flatten().map(std::path::absolute).collect::<Result<Vec<_>, _>>()?;
    if BTreeSet::from_iter(&named).len() < named.len() {
        return Err(Invalid("--token-out and --cert-out need different files, and so does --env-out".into()).into());
    }
    let [file, cert_out, env_out] = paths.map(|path| path.map(|path| client.secret_file(path)).transpose());
    let (file, cert_out, env_out) = (file?, cert_out?, env_out?);
    let request = NewShare {
        source: args.source,
        listen: args.listen,
        tls: cert_out.is_some(),
        links: args.links.into(),
        require_token: true,
    };
    let mut service = args.common.create(client, "shares", &request, output).await?;
    if let Some(file) = env_out {
        file.write(&ShareEnv::new(&service, certificate.as_deref())?.lines())?;
    }
    if let Some((file, token)) = file.zip(service.token.as_ref()) {
        file.write(&format!("{}\n", token.expose()))?;
    }
    service.token.take_if(|_| keeps_token);
    args.common.wait_and_print(client, service, cert_out, output).await
}

pub(crate) async fn route(client: &Client, args: RouteArgs, output: Output) -> anyhow::Result<Exit> {
    let mut request = NewRoute { nets: Default::default() };
    args.net.into_iter().for_each(|(endpoint, net)| request.nets.entry(endpoint).or_default().push(net));
    let service = args.common.create(client, "routes", &request, output).await?;
    args.common.wait_and_print(client, service, None, output).await
}

pub(crate) async fn close(client: &Client, CloseArgs { id, service }: CloseArgs, output: Output) -> anyhow::Result<()> {
    let id = Id::from(id).whole(client).await?;
    let service: Service = client.post(&format!("/reservations/{id}/services/{service}/close"), &()).await?;
    output.result(&service, [service.id], || render::service(&service));
    Ok(())
}
