//! The SOAP messages of the NSI Connection Service 2.1, for point-to-point circuits.

use anyhow::anyhow;
use chrono::SecondsFormat;
use quick_xml::escape::escape;
use serde::Deserialize;
use spanlease_model::{Rate, Time};
use uuid::Uuid;

const SCHEMAS: &str = "http://schemas.ogf.org/nsi/2013/12";
const SERVICE_TYPE: &str = "http://services.ogf.org/nsi/2013/12/descriptions/EVTS.A-GOLE";

/// Who speaks to whom.
#[derive(Clone)]
pub(super) struct Parties {
    pub(super) requester_nsa: String,
    pub(super) provider_nsa: String,
    pub(super) reply_to: String,
}

/// What a circuit is to be. With no start, a new one starts at once and an old one keeps its own.
#[derive(Clone, Copy, Debug)]
pub(super) struct Terms {
    pub(super) start: Option<Time>,
    pub(super) end: Time,
    pub(super) rate: Rate,
}

#[derive(Clone, Copy)]
pub(super) enum Request<'a> {
    Reserve {
        description: &'a str,
        stps: &'a [String; 2],
        terms: Terms,
    },
    /// `version` is one above the circuit's.
    Modify {
        id: &'a str,
        version: u32,
        terms: Terms,
    },
    /// One of the operations that take nothing but a connection's id.
    On(&'static str, &'a str),
    /// With no ids, all of this requester's.
    Query(&'a [String]),
}

fn element(name: &str, text: &str) -> String {
    format!("<{name}>{}</{name}>", escape(text))
}

impl Terms {
    fn schedule(&self) -> String {
        let time = |name, at: Time| element(name, &at.to_rfc3339_opts(SecondsFormat::Secs, true));
        let start = self.start.map(|start| time("startTime", start)).unwrap_or_default();
        format!("<schedule>{start}{}</schedule>", time("endTime", self.end))
    }

    fn megabits(&self) -> u64 {
        self.rate.0 / Rate::mbit(1).0
    }
}

impl Request<'_> {
    pub(super) fn operation(&self) -> &'static str {
        match self {
            Self::Reserve { .. } | Self::Modify { .. } => "reserve",
            Self::On(operation, _) => operation,
            Self::Query(_) => "querySummarySync",
        }
    }

    pub(super) fn soap_action(&self) -> String {
        format!("\"{SCHEMAS}/connection/service/{}\"", self.operation())
    }

    fn content(&self) -> String {
        match *self {
            Self::Reserve { description, stps: [source, destination], terms } => format!(
                "{}{}<criteria version=\"1\">{}{}<p2p:p2ps><capacity>{}</capacity><directionality>Bidirectional</directionality>\
                 <symmetricPath>true</symmetricPath>{}{}</p2p:p2ps></criteria>",
                element("globalReservationId", &Uuid::new_v4().urn().to_string()),
                element("description", description),
                terms.schedule(),
                element("serviceType", SERVICE_TYPE),
                terms.megabits(),
                element("sourceSTP", source),
                element("destSTP", destination),
            ),
            Self::Modify { id, version, terms } => format!(
                "{}<criteria version=\"{version}\">{}<p2p:capacity>{}</p2p:capacity></criteria>",
                element("connectionId", id),
                terms.schedule(),
                terms.megabits(),
            ),
            Self::On(_, id) => element("connectionId", id),
            Self::Query(ids) => ids.iter().map(|id| element("connectionId", id)).collect(),
        }
    }

    pub(super) fn envelope(&self, parties: &Parties, correlation_id: &str) -> String {
        let (operation, reply_to) = (self.operation(), element("replyTo", &parties.reply_to));
        let body = format!("<nsi:{operation}>{}</nsi:{operation}>", self.content());
        envelope(parties, ("provider", correlation_id, &reply_to), &body)
    }
}

/// The answer to each of the provider's messages.
pub(super) fn acknowledgment(parties: &Parties, correlation_id: &str) -> String {
    envelope(parties, ("requester", correlation_id, ""), "<nsi:acknowledgment/>")
}

fn envelope(parties: &Parties, (interface, correlation_id, reply_to): (&str, &str, &str), body: &str) -> String {
    format!(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<soap:Envelope xmlns:soap=\"http://schemas.xmlsoap.org/soap/envelope/\" \
         xmlns:head=\"{SCHEMAS}/framework/headers\" xmlns:nsi=\"{SCHEMAS}/connection/types\" xmlns:p2p=\"{SCHEMAS}/services/point2point\">\
         <soap:Header><head:nsiHeader><protocolVersion>application/vnd.ogf.nsi.cs.v2.{interface}+soap</protocolVersion>{}{}{}{reply_to}\
         </head:nsiHeader></soap:Header><soap:Body>{body}</soap:Body></soap:Envelope>",
        element("correlationId", correlation_id),
        element("requesterNSA", &parties.requester_nsa),
        element("providerNSA", &parties.provider_nsa),
    )
}

/// Anything that a provider sends.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Envelope {
    #[serde(default)]
    header: Header,
    body: Body,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Header {
    nsi_header: NsiHeader,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NsiHeader {
    correlation_id: String,
}

#[derive(Debug, Deserialize)]
struct Body {
    #[serde(rename = "$value")]
    message: Message,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub(super) enum Message {
    #[serde(rename = "Fault")]
    Fault {
        faultstring: String,
        detail: Option<Failed>,
    },
    ReserveResponse {
        connection_id: String,
    },
    ReserveConfirmed {
        criteria: Criteria,
    },
    QuerySummarySyncConfirmed {
        #[serde(default)]
        reservation: Vec<Reservation>,
    },
    #[serde(alias = "reserveFailed", alias = "reserveCommitFailed")]
    Error(Failed),
    ReserveCommitConfirmed {},
    ReserveAbortConfirmed {},
    ProvisionConfirmed {},
    ReleaseConfirmed {},
    TerminateConfirmed {},
    /// An acknowledgment or a notification.
    #[serde(other)]
    Other,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Failed {
    pub(super) service_exception: Option<ServiceException>,
}

#[derive(Clone, Debug, Default, Deserialize, thiserror::Error)]
#[serde(rename_all = "camelCase")]
#[error("{text}{}", if error_id.is_empty() { String::new() } else { format!(" (NSI error {error_id})") })]
pub(super) struct ServiceException {
    pub(super) error_id: String,
    pub(super) text: String,
}

impl ServiceException {
    /// It is about the topology, the provider's resources or the service, and not about the message or the provider itself.
    pub(super) fn is_refusal(&self) -> bool {
        ["004", "006", "007"].iter().any(|class| self.error_id.starts_with(class))
    }

    /// With a port or a VLAN that is unknown or taken, a lower rate is no help.
    pub(super) fn is_of_rate(&self) -> bool {
        self.is_refusal() && !["00400", "00701", "00703", "00704"].contains(&self.error_id.as_str())
    }
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Reservation {
    pub(super) connection_id: String,
    #[serde(default)]
    pub(super) description: String,
    /// One for each version that has been committed.
    #[serde(default)]
    pub(super) criteria: Vec<Criteria>,
    #[serde(rename = "requesterNSA")]
    pub(super) requester_nsa: String,
    pub(super) connection_states: States,
}

#[derive(Debug, Deserialize)]
pub(super) struct Criteria {
    #[serde(rename = "@version", default)]
    pub(super) version: u32,
    #[serde(default)]
    pub(super) schedule: Schedule,
    p2ps: Option<Service>,
}

impl Criteria {
    pub(super) fn rate(&self) -> Rate {
        self.p2ps.as_ref().map_or(Rate::ZERO, |service| Rate::mbit(service.capacity.into()))
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Schedule {
    #[serde(default, deserialize_with = "time_or_nil")]
    pub(super) start_time: Option<Time>,
    #[serde(default, deserialize_with = "time_or_nil")]
    pub(super) end_time: Option<Time>,
}

fn time_or_nil<'de, D: serde::Deserializer<'de>>(input: D) -> Result<Option<Time>, D::Error> {
    let text = Option::<String>::deserialize(input)?.filter(|text| !text.trim().is_empty());
    text.map(|text| text.trim().parse().map_err(serde::de::Error::custom)).transpose()
}

#[derive(Debug, Deserialize)]
struct Service {
    /// In Mbit/s.
    capacity: u32,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct States {
    pub(super) reservation_state: String,
    pub(super) provision_state: String,
    pub(super) lifecycle_state: String,
    pub(super) data_plane_status: DataPlane,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct DataPlane {
    pub(super) active: bool,
    /// That of the criteria which are in force.
    pub(super) version: u32,
}

/// Its correlation id, and what it says.
pub(super) fn parse(body: &[u8]) -> anyhow::Result<(String, Message)> {
    let envelope: Envelope =
        quick_xml::de::from_reader(body).map_err(|error| anyhow!("it is not an NSI message: {error}"))?;
    Ok((envelope.header.nsi_header.correlation_id.trim().into(), envelope.body.message))
}
