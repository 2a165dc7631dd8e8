//! An NSI provider with a calendar, behind mutual TLS.
//!
//! With `NSI_SCHEMA`, xmllint checks every message in both directions against that.

use std::{
    fs,
    io::Write,
    process::{Command, Stdio},
    sync::Arc,
};

use axum::{
    extract::State,
    http::{HeaderMap, StatusCode},
    response::{IntoResponse, Response},
};
use axum_server::tls_rustls::RustlsConfig;
use chrono::{TimeDelta, Utc};
use parking_lot::{Mutex, MutexGuard};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use rustls::{
    RootCertStore, ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::WebPkiClientVerifier,
};
use spanlease_model::{Time, pin};

use super::{Fault, Faults};
use crate::support::*;

pub(super) const PROVIDER: &str = "urn:ogf:network:example.net:2027:nsa";
pub(super) const REQUESTER: &str = "urn:ogf:network:example.org:2027:nsa";
pub(super) const PORT: &str = "urn:ogf:network:example.net:2027:topology:port";
const SCHEMAS: &str = "http://schemas.ogf.org/nsi/2013/12";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Criteria {
    version: u32,
    pub(super) start: Time,
    pub(super) end: Time,
    pub(super) megabits: u64,
}

#[derive(Clone, Debug)]
pub(super) struct Reservation {
    pub(super) description: String,
    pub(super) committed: Option<Criteria>,
    held: Option<Criteria>,
    state: &'static str,
    is_provisioned: bool,
    pub(super) is_terminated: bool,
}

impl Reservation {
    fn is_active(&self) -> bool {
        self.is_provisioned
            && !self.is_terminated
            && self.committed.is_some_and(|it| (it.start..it.end).contains(&Utc::now()))
    }

    fn states(&self) -> String {
        format!(
            "<connectionStates><reservationState>{}</reservationState><provisionState>{}</provisionState><lifecycleState>{}</lifecycleState>\
             {}</connectionStates>",
            self.state,
            if self.is_provisioned { "Provisioned" } else { "Released" },
            if self.is_terminated { "Terminated" } else { "Created" },
            self.data_plane(),
        )
    }

    fn data_plane(&self) -> String {
        let (active, version) = (self.is_active(), self.committed.map_or(0, |it| it.version));
        format!(
            "<dataPlaneStatus><active>{active}</active><version>{version}</version><versionConsistent>true</versionConsistent></dataPlaneStatus>"
        )
    }
}

fn criteria(Criteria { version, start, end, megabits }: Criteria) -> String {
    let [start, end] = [start, end].map(|time| time.to_rfc3339());
    format!(
        "<criteria version='{version}'><schedule><startTime>{start}</startTime><endTime>{end}</endTime></schedule><serviceType>EVTS</serviceType>\
         <p:p2ps><capacity>{megabits}</capacity><directionality>Bidirectional</directionality><sourceSTP>{PORT}1</sourceSTP>\
         <destSTP>{PORT}2</destSTP></p:p2ps></criteria>"
    )
}

fn exception(id: &str, text: &str) -> String {
    format!("<nsaId>{PROVIDER}</nsaId><errorId>{id}</errorId><text>{text}</text>")
}

fn envelope(correlation_id: &str, body: &str) -> String {
    format!(
        "<s:Envelope xmlns:s='http://schemas.xmlsoap.org/soap/envelope/' xmlns:h='{SCHEMAS}/framework/headers' xmlns:c='{SCHEMAS}/connection/types' \
         xmlns:p='{SCHEMAS}/services/point2point'>\n<s:Header><h:nsiHeader><protocolVersion>application/vnd.ogf.nsi.cs.v2.requester+soap</protocolVersion>\
         <correlationId>{correlation_id}</correlationId><requesterNSA>{REQUESTER}</requesterNSA><providerNSA>{PROVIDER}</providerNSA>\
         </h:nsiHeader></s:Header>\n<s:Body>\n  {body}\n</s:Body></s:Envelope>"
    )
}

fn texts<'a>(message: &'a str, element: &str) -> Vec<&'a str> {
    message.split(&format!("{element}>")).skip(1).step_by(2).filter_map(|rest| rest.split('<').next()).collect()
}

#[derive(Default)]
pub(super) struct Provider {
    /// Its connection's id is its index.
    pub(super) reservations: Vec<Reservation>,
    /// In Mbit/s.
    pub(super) most: u64,
    pub(super) modifies: bool,
    /// All but queries.
    pub(super) operations: Vec<String>,
    pub(super) faults: Faults,
    reply_to: String,
}

/// The answer, and the message that follows it. An error is a SOAP fault's id and text.
type Handled = Result<(String, Option<String>), (&'static str, &'static str)>;

impl Provider {
    /// The broker's, unless terminated.
    pub(super) fn live(&self) -> Vec<Reservation> {
        self.reservations
            .iter()
            .filter(|it| !it.is_terminated && it.description.starts_with("spanlease"))
            .cloned()
            .collect()
    }

    pub(super) fn in_force(&self) -> u64 {
        self.live().iter().filter(|it| it.is_active()).filter_map(|it| Some(it.committed?.megabits)).sum()
    }

    pub(super) fn add_foreign(&mut self, start: Time, end: Time) {
        let (description, committed) = ("voice".into(), Some(Criteria { version: 1, start, end, megabits: 1 }));
        self.reservations.push(Reservation {
            description,
            committed,
            held: None,
            state: "ReserveStart",
            is_provisioned: true,
            is_terminated: false,
        });
    }

    fn validate(&mut self, message: &str) {
        let Ok(schema) = std::env::var("NSI_SCHEMA") else { return };
        let mut command = Command::new("xmllint");
        let mut xmllint = command
            .args(["--nonet", "--noout", "--schema", &schema, "-"])
            .stdin(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        xmllint.stdin.take().unwrap().write_all(message.as_bytes()).unwrap();
        let output = xmllint.wait_with_output().unwrap();
        self.faults.violations.extend(
            (!output.status.success()).then(|| format!("{message}: {}", String::from_utf8_lossy(&output.stderr))),
        );
    }

    fn reserve(&mut self, request: &str, known: Option<usize>) -> Handled {
        let time = |element| texts(request, element).first().map(|text| text.parse::<Time>().unwrap());
        let old = known.map(|index| &self.reservations[index]);
        if old.is_some_and(|it| !self.modifies || it.state != "ReserveStart") {
            return Err(("00202", "Connection already exists"));
        }
        let (old, version) = (old.and_then(|it| it.committed), request.split("<criteria version=\"").nth(1).unwrap());
        let new = Criteria {
            version: version.split('"').next().unwrap().parse().unwrap(),
            start: time("startTime").or(old.map(|it| it.start)).unwrap_or_else(Utc::now),
            end: time("endTime").unwrap(),
            megabits: texts(request, "capacity")[0].parse().unwrap(),
        };
        if time("startTime").is_some_and(|start| start < Utc::now())
            || new.version != old.map_or(1, |it| it.version + 1)
        {
            return Err(("00100", "The start has passed, or the version is wrong"));
        }
        let others =
            self.reservations.iter().enumerate().filter(|(index, it)| Some(*index) != known && !it.is_terminated);
        let is_taken = others
            .flat_map(|(_, it)| [it.held, it.committed])
            .flatten()
            .any(|it| it.start <= new.end && new.start <= it.end);
        let (index, most) = (known.unwrap_or(self.reservations.len()), self.most);
        self.reservations.extend(known.is_none().then(|| Reservation {
            description: texts(request, "description")[0].into(),
            committed: None,
            held: None,
            state: "",
            is_provisioned: false,
            is_terminated: false,
        }));
        let refusal = if is_taken {
            Some(("00704", "the VLAN is taken"))
        } else {
            (new.megabits > most).then_some(("00705", "the trunk is full"))
        };
        let (it, id) = (&mut self.reservations[index], format!("<connectionId>{index}</connectionId>"));
        (it.held, it.state) = if refusal.is_some() { (None, "ReserveFailed") } else { (Some(new), "ReserveHeld") };
        let later = match refusal {
            Some((error, text)) => format!(
                "<c:reserveFailed>{id}{}<serviceException>{}</serviceException></c:reserveFailed>",
                it.states(),
                exception(error, text)
            ),
            None => format!("<c:reserveConfirmed>{id}{}</c:reserveConfirmed>", criteria(new)),
        };
        Ok((format!("<c:reserveResponse>{id}</c:reserveResponse>"), Some(later)))
    }

    fn handle(&mut self, operation: &str, request: &str) -> Handled {
        let ids = Vec::from_iter(texts(request, "connectionId").into_iter().map(|id| id.parse::<usize>().unwrap()));
        if operation == "querySummarySync" {
            let summary = |(index, it): (usize, &Reservation)| {
                let (description, criteria, states) =
                    (&it.description, it.committed.map(criteria).unwrap_or_default(), it.states());
                format!(
                    "<reservation><connectionId>{index}</connectionId><description>{description}</description>{criteria}<requesterNSA>{REQUESTER}</requesterNSA>{states}</reservation>"
                )
            };
            let found = self.reservations.iter().enumerate().filter(|(index, _)| ids.is_empty() || ids.contains(index));
            return Ok((
                format!(
                    "<c:querySummarySyncConfirmed>{}</c:querySummarySyncConfirmed>",
                    String::from_iter(found.map(summary))
                ),
                None,
            ));
        }
        self.operations.push(if operation == "reserve" && !ids.is_empty() { "modify" } else { operation }.into());
        if operation == "reserve" {
            return self.reserve(request, ids.first().copied());
        }
        let it = &mut self.reservations[ids[0]];
        match operation {
            _ if it.is_terminated => return Err(("00201", "It is terminated")),
            "reserveCommit" if it.held.is_some() => (it.committed, it.state) = (it.held.take(), "ReserveStart"),
            "reserveAbort" if it.committed.is_some() && it.state != "ReserveStart" => {
                (it.held, it.state) = (None, "ReserveStart")
            }
            "provision" if it.committed.is_some() && !it.is_provisioned => it.is_provisioned = true,
            "release" if it.is_provisioned => it.is_provisioned = false,
            "terminate" => it.is_terminated = true,
            _ => {
                self.faults.violations.push(format!("{operation} came for {it:?}"));
                return Err(("00201", "Invalid transition"));
            }
        }
        Ok((
            "<c:acknowledgment/>".into(),
            Some(format!("<c:{operation}Confirmed><connectionId>{}</connectionId></c:{operation}Confirmed>", ids[0])),
        ))
    }
}

#[derive(Clone)]
pub(super) struct Mock {
    state: Arc<Mutex<Provider>>,
    client: reqwest::Client,
}

async fn serve(State(mock): State<Mock>, headers: HeaderMap, request: String) -> Response {
    let operation = headers["soapaction"]
        .to_str()
        .unwrap()
        .strip_prefix(&format!("\"{SCHEMAS}/connection/service/"))
        .unwrap()
        .trim_end_matches('"');
    let (correlation_id, fault) =
        (texts(&request, "correlationId")[0].to_owned(), mock.state.lock().faults.take(operation));
    if fault == Some(Fault::Limited) {
        return Fault::Limited.answer().await;
    }
    let (status, answer, later) = {
        let mut provider = mock.state.lock();
        provider.validate(&request);
        // The schemas let any element into a body, and judge only those that they know.
        provider
            .faults
            .violations
            .extend((!request.contains(&format!("Body><nsi:{operation}>"))).then(|| request.clone()));
        provider.reply_to = texts(&request, "replyTo")[0].into();
        let (status, (answer, later)) = match provider.handle(operation, &request) {
            Ok(handled) => (StatusCode::OK, handled),
            Err((id, text)) => {
                let detail =
                    format!("<detail><c:serviceException>{}</c:serviceException></detail>", exception(id, text));
                (
                    StatusCode::INTERNAL_SERVER_ERROR,
                    (
                        format!(
                            "<s:Fault><faultcode>s:Server</faultcode><faultstring>{text}</faultstring>{detail}</s:Fault>"
                        ),
                        None,
                    ),
                )
            }
        };
        let answer = envelope(&correlation_id, &answer);
        provider.validate(&answer);
        (status, answer, later)
    };
    if let Some(fault) = fault {
        return fault.answer().await;
    }
    if let Some(body) = later {
        tokio::spawn(async move { mock.call_back(&correlation_id, &body).await });
    }
    (status, answer).into_response()
}

impl Mock {
    /// Writes `ca.pem`, the broker's `identity.pem` and `expired.pem`, and a `stranger.pem` of another authority.
    pub(super) fn start(cluster: &Cluster) -> Self {
        let [authority, other] = [(); 2].map(|()| {
            let mut params = CertificateParams::default();
            params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
            params.distinguished_name.push(rcgen::DnType::CommonName, "an authority");
            CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
        });
        let identity = |issuer: &CertifiedIssuer<KeyPair>, host: u8, last_year: i32| {
            let (mut params, key) =
                (CertificateParams::new([cluster.address(host).to_string()]).unwrap(), KeyPair::generate().unwrap());
            params.not_after = rcgen::date_time_ymd(last_year, 1, 1);
            params.signed_by(&key, issuer).unwrap().pem() + &key.serialize_pem()
        };
        let own = identity(&authority, 202, 4000);
        let files = [
            ("ca", authority.pem()),
            ("identity", identity(&authority, 200, 4000)),
            ("expired", identity(&authority, 200, 2020)),
            ("stranger", identity(&other, 202, 4000)),
        ];
        files.iter().for_each(|(name, pem)| fs::write(cluster.path(&format!("{name}.pem")), pem).unwrap());

        let mut roots = RootCertStore::empty();
        roots.add(authority.der().clone()).unwrap();
        let clients = WebPkiClientVerifier::builder_with_provider(roots.into(), pin::provider()).build().unwrap();
        let (chain, key) = (
            CertificateDer::from_pem_slice(own.as_bytes()).unwrap(),
            PrivateKeyDer::from_pem_slice(own.as_bytes()).unwrap(),
        );
        let tls = ServerConfig::builder_with_provider(pin::provider()).with_safe_default_protocol_versions().unwrap();
        let tls = RustlsConfig::from_config(
            tls.with_client_cert_verifier(clients).with_single_cert(vec![chain], key).unwrap().into(),
        );
        let client = reqwest::Client::builder()
            .no_proxy()
            .tls_certs_only([reqwest::Certificate::from_der(authority.der()).unwrap()]);
        let client = client
            .identity(reqwest::Identity::from_pem(own.as_bytes()).unwrap())
            .pool_max_idle_per_host(0)
            .build()
            .unwrap();
        let mock =
            Self { state: Arc::new(Mutex::new(Provider { most: 100, modifies: true, ..Provider::default() })), client };
        let (listener, app) = (
            std::net::TcpListener::bind((cluster.address(202), 8443)).unwrap(),
            axum::Router::new().fallback(serve).with_state(mock.clone()),
        );
        listener.set_nonblocking(true).unwrap();
        cluster
            .runtime
            .spawn(async { axum_server::from_tcp_rustls(listener, tls).unwrap().serve(app.into_make_service()).await });
        mock
    }

    async fn call_back(&self, correlation_id: &str, body: &str) {
        let (message, url) = (envelope(correlation_id, body), self.state.lock().reply_to.clone());
        self.state.lock().validate(&message);
        if let Ok(answer) = async { self.client.post(url).body(message).send().await?.text().await }.await {
            let mut provider = self.state.lock();
            provider.validate(&answer);
            provider
                .faults
                .violations
                .extend((!answer.contains(correlation_id) || !answer.contains("acknowledgment")).then_some(answer));
        }
    }

    /// Takes the broker's circuits down for good, and says so.
    pub(super) fn force_end(&self, cluster: &Cluster) {
        let index = self.provider().reservations.iter().rposition(|it| it.is_active()).unwrap();
        self.provider().reservations[index].is_terminated = true;
        let event = format!(
            "<c:errorEvent><connectionId>{index}</connectionId><notificationId>1</notificationId><timeStamp>{}</timeStamp><event>forcedEnd</event>\
             <originatingConnectionId>{index}</originatingConnectionId><originatingNSA>{PROVIDER}</originatingNSA></c:errorEvent>",
            (Utc::now() - TimeDelta::seconds(1)).to_rfc3339(),
        );
        cluster.runtime.block_on(self.call_back(&uuid::Uuid::new_v4().urn().to_string(), &event));
    }

    #[track_caller]
    pub(super) fn provider(&self) -> MutexGuard<'_, Provider> {
        let provider = self.state.lock();
        assert_eq!(provider.faults.violations, [""; 0]);
        provider
    }
}
