//! What an NSI provider's registration must hold.

use std::collections::BTreeSet;

use spanlease_model::{carrier::CarrierSettings, controller::ControllerSettings, problem::Failure};
use url::Url;

use super::callbacks::server_config;
use crate::controllers::attachments;

const MAX_IDENTITY: usize = 64 << 10;
const MAX_TEXT: usize = 255;

fn is_urn(text: &str) -> bool {
    text.starts_with("urn:") && text.len() <= MAX_TEXT && text.bytes().all(|byte| byte.is_ascii_graphic())
}

pub(in crate::controllers) fn check(
    url: &Url,
    settings: &ControllerSettings,
    carrier: &CarrierSettings,
) -> Result<(), Failure> {
    if url.scheme() != "https" {
        return Err(Failure::invalid("url", "NSI needs https, since each side knows the other by its certificate"));
    }
    let authority = settings.ca_pem.as_deref();
    let authority = authority
        .ok_or_else(|| Failure::invalid("ca_pem", "NSI needs the authority of the provider's certificates"))?;
    let identity = settings.credentials.as_ref().map(|it| it.expose()).filter(|it| it.len() <= MAX_IDENTITY);
    if let Err(error) = server_config(identity.unwrap_or_default(), authority) {
        let cause = format!(
            "credentials are a certificate chain and its key, in at most 64 KiB of PEM: {}",
            error.root_cause()
        );
        return Err(Failure::invalid("credentials", cause));
    }
    for (field, nsa) in [("provider_nsa", &carrier.provider_nsa), ("requester_nsa", &carrier.requester_nsa)] {
        if !nsa.as_deref().is_some_and(is_urn) {
            return Err(Failure::invalid(
                format!("carrier.{field}"),
                "give a URN such as urn:ogf:network:example.net:2027:nsa",
            ));
        }
    }
    let reply_to =
        carrier.reply_to.as_deref().filter(|it| it.len() <= MAX_TEXT && it.bytes().all(|byte| byte.is_ascii_graphic()));
    if !reply_to.and_then(|it| Url::parse(it).ok()).is_some_and(|it| it.scheme() == "https" && it.port() != Some(0)) {
        return Err(Failure::invalid(
            "carrier.reply_to",
            "give the https URL at which the provider reaches this broker",
        ));
    }
    if !carrier.connections.is_empty() {
        return Err(Failure::invalid("carrier.connections", "connections are for the fabric driver only"));
    }
    attachments::check(&settings.attachments)?;
    let mut taken = BTreeSet::new();
    for (index, point) in settings.attachments.iter().enumerate() {
        // With a range, each new circuit could come on another VLAN than the gateways use.
        let has_one_vlan = point.node.split_once("?vlan=").is_none_or(|(_, vlan)| vlan.parse::<u16>().is_ok());
        let cause = match is_urn(&point.node) && point.port.is_none() && has_one_vlan {
            false => {
                "an STP is a URN with at most one VLAN, such as urn:ogf:network:example.net:2027:topology:port1?vlan=100"
            }
            true if !taken.insert(&point.node) => "its STP is another attachment's too",
            true => continue,
        };
        return Err(Failure::invalid(
            format!("attachments[{index}]"),
            format!("link {} at site {}: {cause}", point.link, point.site),
        ));
    }
    Ok(())
}
