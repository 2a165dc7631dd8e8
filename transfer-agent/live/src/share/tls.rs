//! A share's TLS. Each share has a certificate authority of its own, whose key never leaves the agent that serves it.
//!
//! That key is derived from the agent's, so what the clients trust outlasts a restart. The server's own certificate is
//! made at each start, for the addresses that the gateway has then.

use std::{net::IpAddr, sync::Arc};

use anyhow::anyhow;
use aws_lc_rs::{
    agreement::{ECDH_P256, PrivateKey},
    encoding::{AsDer, Pkcs8V1Der},
};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, CidrSubnet, DnType, ExtendedKeyUsagePurpose, GeneralSubtree,
    IsCa, KeyPair, KeyUsagePurpose, NameConstraints, SanType,
};
use rustls::{ServerConfig, pki_types::PrivateKeyDer};
use spanlease_model::pin;
use tokio_rustls::TlsAcceptor;
use uuid::Uuid;

use crate::context::LiveContext;

/// P-256, since browsers and many other clients take no Ed25519 certificate.
fn authority(context: &LiveContext, share: Uuid, listen: IpAddr) -> anyhow::Result<CertifiedIssuer<'static, KeyPair>> {
    let mut secret = (context.derive_secret)("spanlease share authority 1", share);
    // This keeps it below the curve's order.
    secret[0] &= 0x7f;
    let key = PrivateKey::from_private_key(&ECDH_P256, &secret).map_err(|error| anyhow!("{error}"))?;
    let key: Pkcs8V1Der = key.as_der().map_err(|error| anyhow!("{error}"))?;

    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, format!("Spanlease share {share}"));
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    // Whoever trusts it for the share does not thereby trust it for any host name.
    let mut permitted_subtrees = vec![GeneralSubtree::DnsName("invalid".into())];
    if !listen.is_unspecified() {
        let bits = if listen.is_ipv4() { 32 } else { 128 };
        permitted_subtrees.push(GeneralSubtree::IpAddress(CidrSubnet::from_addr_prefix(listen, bits)));
    }
    params.name_constraints = Some(NameConstraints { permitted_subtrees, excluded_subtrees: Vec::new() });
    Ok(CertifiedIssuer::self_signed(params, KeyPair::try_from(key.as_ref())?)?)
}

/// Also returns the authority's certificate, in PEM.
pub(super) fn acceptor(context: &LiveContext, share: Uuid, listen: IpAddr) -> anyhow::Result<(TlsAcceptor, String)> {
    let addresses: Vec<IpAddr> = match listen.is_unspecified() {
        true => if_addrs::get_if_addrs()?.iter().map(if_addrs::Interface::ip).chain(context.advertise).collect(),
        false => vec![listen],
    };
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, "Spanlease gateway");
    params.subject_alt_names = addresses.into_iter().map(SanType::IpAddress).collect();
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    params.use_authority_key_identifier_extension = true;
    let (authority, key) = (authority(context, share, listen)?, KeyPair::generate()?);
    let chain = vec![params.signed_by(&key, &authority)?.into()];
    let config = ServerConfig::builder_with_provider(pin::provider())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, PrivateKeyDer::Pkcs8(key.serialize_der().into()))?;
    Ok((Arc::new(config).into(), authority.pem()))
}
