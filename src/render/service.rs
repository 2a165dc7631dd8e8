//! Forwards, shares and routes as text for people.

use spanlease_api_types::service::{Service, Socket};

use super::{Fields, place};
use crate::output::table;

fn carries(service: &Service) -> String {
    let socket = |socket: &Socket| format!("{}={}", socket.endpoint, socket.address);
    match (&service.listen, &service.to, &service.source) {
        (Some(listen), Some(to), _) => {
            let clients: String = service.allow_from.iter().map(|net| format!(", from {net}")).collect();
            format!("{} to {}{clients}", socket(listen), socket(to))
        }
        (Some(listen), _, Some(source)) => {
            format!("{} at {}, as {}", place(source), listen.endpoint, service.url.as_deref().unwrap_or_default())
        }
        _ => {
            let nets = service
                .nets
                .iter()
                .flat_map(|(endpoint, nets)| nets.iter().map(move |net| format!("{endpoint}={net}")));
            nets.collect::<Vec<_>>().join(", ")
        }
    }
}

pub(crate) fn service(service: &Service) -> String {
    let mut fields = Fields::default();
    fields.line(&service.kind.to_string(), service.id);
    fields.line("carries", carries(service));
    fields.line("state", service.state);
    fields.maybe("token", service.token.as_ref().map(|token| format!("{} (it is not shown again)", token.expose())));
    let s3 = service.s3.as_ref().filter(|_| service.token.is_some());
    fields.maybe(
        "s3",
        s3.map(|it| format!("bucket {}, key id {}, and the token as the secret key", it.bucket, it.access_key_id)),
    );
    fields.maybe("notice", service.notice.as_ref());
    fields.maybe("error", service.error.as_ref());
    match service.certificate.as_ref().filter(|_| !service.state.is_final()) {
        Some(pem) => {
            format!("{}\n\nIts readers are to trust this certificate:\n{}", fields.text().trim_end(), pem.trim_end())
        }
        None => fields.text(),
    }
}

pub(super) fn services(services: &[Service]) -> String {
    let row = |it: &Service| {
        let remark = it.error.as_ref().map(ToString::to_string).or(it.notice.clone());
        let connections = if it.state.is_final() { "-".into() } else { it.connections.to_string() };
        [
            it.id.to_string(),
            it.kind.to_string(),
            it.state.to_string(),
            carries(it),
            connections,
            remark.unwrap_or_default(),
        ]
    };
    table(["SERVICE", "KIND", "STATE", "CARRIES", "CONNECTIONS", ""], services.iter().map(row))
}
