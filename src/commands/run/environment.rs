//! What a job is told of its reservation, its route and its shares.

use std::{env, ffi::OsString, fs::Permissions, os::unix::fs::PermissionsExt, path::Path};

use spanlease_api_types::{reservation::Reservation, service::Service};
use tempfile::TempDir;
use tokio::process::Command;

use crate::share_env::{ShareEnv, certificate_beside};

/// Another store's, which S3 clients would prefer to the share's or send along with them.
const OTHER_STORES: [&str; 3] = ["AWS_ENDPOINT_URL_S3", "AWS_SESSION_TOKEN", "AWS_SECURITY_TOKEN"];

pub(super) struct Environment {
    variables: Vec<(&'static str, OsString)>,
    /// The shares' files, which go when this is dropped.
    shares: Option<TempDir>,
}

/// What the user has set stays.
fn for_route(route: &Service) -> anyhow::Result<Vec<(&'static str, OsString)>> {
    let is_routed = |it: &if_addrs::Interface| route.nets.values().flatten().any(|net| net.contains(&it.ip()));
    let mut variables = Vec::new();
    if let Some(interface) = if_addrs::get_if_addrs()?.into_iter().filter(is_routed).min_by_key(|it| it.ip()) {
        variables.extend(["GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"].map(|name| (name, interface.name.clone())));
        variables.retain(|(name, _)| env::var_os(name).is_none());
        variables.push(("SPANLEASE_ADDRESS", interface.ip().to_string()));
    }
    // Sockets work between any two sites. InfiniBand does not, and only the user knows whether the hosts have RoCE.
    let transport = [("NCCL_NET", "Socket"), ("NCCL_IB_DISABLE", "1")];
    if transport.iter().all(|(name, _)| env::var_os(name).is_none()) {
        variables.extend(transport.map(|(name, value)| (name, value.into())));
    }
    Ok(variables.into_iter().map(|(name, value)| (name, value.into())).collect())
}

impl Environment {
    /// `made` are the answers to the services' creation, which alone have the tokens.
    pub(super) fn new(context: &Path, reservation: &Reservation, made: &[Service]) -> anyhow::Result<Self> {
        let mut variables = vec![
            ("SPANLEASE_CONTEXT", std::path::absolute(context)?.into()),
            ("SPANLEASE_RESERVATION", reservation.id.to_string().into()),
        ];
        let (shares, routes): (Vec<_>, Vec<_>) = made.iter().partition(|service| service.source.is_some());
        for route in routes {
            variables.extend(for_route(route)?);
        }
        if shares.is_empty() {
            return Ok(Self { variables, shares: None });
        }
        let dir = tempfile::Builder::new()
            .prefix("spanlease-shares-")
            .permissions(Permissions::from_mode(0o700))
            .tempdir()?;
        variables.push(("SPANLEASE_SHARES", dir.path().into()));
        for (number, share) in (1..).zip(shares) {
            let file = dir.path().join(format!("{number}.env"));
            let pem = reservation.services.iter().find(|it| it.id == share.id).and_then(|it| it.certificate.as_ref());
            let certificate = pem.map(|_| certificate_beside(&file));
            let own = ShareEnv::new(share, certificate.as_deref())?;
            for (path, text) in certificate.iter().zip(pem).chain([(&file, &own.lines())]) {
                spanlease_agent::write_private(path, text.as_bytes())?;
            }
            variables.extend(own.0.into_iter().filter(|_| number == 1).map(|(name, value)| (name, value.into())));
        }
        Ok(Self { variables, shares: Some(dir) })
    }

    pub(super) fn apply(&self, command: &mut Command) {
        OTHER_STORES.iter().filter(|_| self.shares.is_some()).for_each(|name| _ = command.env_remove(name));
        command.envs(self.variables.iter().cloned());
    }
}
