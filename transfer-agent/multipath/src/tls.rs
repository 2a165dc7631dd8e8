//! TLS 1.3 that only the grant's other agent, in the same attempt, can complete. QUIC and TCP lanes share it.

use std::sync::Arc;

use rcgen::{CertificateParams, KeyPair, PublicKeyData, SerialNumber};
use rustls::{
    CipherSuite, ClientConfig, ServerConfig,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer},
};
use spanlease_model::pin::{self, Pin, Pinned};

/// About what it takes to answer a handshake.
pub(crate) const HANDSHAKE_BYTES: f64 = 4000.0;

/// An agent's key.
#[derive(Debug)]
pub struct Credentials {
    key: KeyPair,
    pub pin: Pin,
}

impl Credentials {
    pub fn new(key: KeyPair) -> Self {
        Self { pin: Pin::of_key(&key.subject_public_key_info()), key }
    }

    /// Each is different, so that a peer can tell a session that has started afresh from the one that it knew.
    fn certificate(&self) -> anyhow::Result<CertificateDer<'static>> {
        let mut params = CertificateParams::default();
        params.serial_number = Some(SerialNumber::from_slice(&[&[1][..], &rand::random::<[u8; 19]>()].concat()));
        Ok(params.self_signed(&self.key)?.into())
    }
}

/// On such a processor ring has vector code for AES-GCM, and AWS-LC has none.
fn has_vector_aes_without_avx512() -> bool {
    #[cfg(target_arch = "x86_64")]
    return is_x86_feature_detected!("vaes") && !is_x86_feature_detected!("avx512f");
    #[cfg(not(target_arch = "x86_64"))]
    false
}

#[derive(Clone)]
pub(crate) struct Tls {
    pub(crate) client: Arc<ClientConfig>,
    pub(crate) server: Arc<ServerConfig>,
}

impl Tls {
    /// `label` names the grant and the attempt. It goes into ALPN, so a peer with another label fails the handshake.
    pub(crate) fn new(own: &Credentials, peer: Pin, label: &str) -> anyhow::Result<Self> {
        let protocols = vec![format!("spanlease/5/{label}").into_bytes()];
        let (chain, key) = (vec![own.certificate()?], PrivateKeyDer::Pkcs8(own.key.serialize_der().into()));
        let mut provider = CryptoProvider::clone(&pin::provider());
        provider.cipher_suites.sort_by_key(|suite| suite.suite() != CipherSuite::TLS13_AES_128_GCM_SHA256);
        if has_vector_aes_without_avx512() {
            provider.cipher_suites[0] = rustls::crypto::ring::cipher_suite::TLS13_AES_128_GCM_SHA256;
        }
        let provider = Arc::new(provider);

        let mut client = ClientConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&[&rustls::version::TLS13])?
            .dangerous()
            .with_custom_certificate_verifier(Pinned::new(peer))
            .with_client_auth_cert(chain.clone(), key.clone_key())?;
        client.alpn_protocols = protocols.clone();
        client.resumption = rustls::client::Resumption::disabled();

        let mut server = ServerConfig::builder_with_provider(provider)
            .with_protocol_versions(&[&rustls::version::TLS13])?
            .with_client_cert_verifier(Pinned::new(peer))
            .with_single_cert(chain, key)?;
        server.alpn_protocols = protocols;
        server.send_tls13_tickets = 0;
        Ok(Self { client: client.into(), server: server.into() })
    }
}
