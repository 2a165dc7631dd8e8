//! A server's certificate: the operator's, or a self-signed one whose key clients pin.

use std::{
    fs, io,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Context;
use parking_lot::Mutex;
use rcgen::{CertificateParams, DnType, KeyPair, PublicKeyData};
use rustls::{
    ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::{ClientHello, ResolvesServerCert},
    sign::{CertifiedKey, SingleCertAndKey},
};
use spanlease_agent::write_private;
use spanlease_model::{
    Invalid,
    pin::{self, Pin},
};
use url::Url;

use crate::input::read_file;

const READ_AGAIN_AFTER: Duration = Duration::from_secs(1);

/// The operator's files, which may be renewed while the server runs.
#[derive(Debug)]
struct Renewable {
    certificate: PathBuf,
    key: PathBuf,
    last: Mutex<(Instant, Arc<CertifiedKey>)>,
}

impl ResolvesServerCert for Renewable {
    fn resolve(&self, _: ClientHello) -> Option<Arc<CertifiedKey>> {
        let (read_at, identity) = &mut *self.last.lock();
        if read_at.elapsed() > READ_AGAIN_AFTER {
            *read_at = Instant::now();
            match read(&self.certificate, &self.key) {
                Ok(renewed) => *identity = renewed.into(),
                Err(error) => tracing::warn!("the last good certificate stays in use: {error}"),
            }
        }
        Some(identity.clone())
    }
}

fn config(identity: impl ResolvesServerCert + 'static) -> Result<ServerConfig, rustls::Error> {
    let mut config = ServerConfig::builder_with_provider(pin::provider())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_cert_resolver(Arc::new(identity));
    config.alpn_protocols = vec![b"http/1.1".to_vec()];
    Ok(config)
}

pub(crate) fn from_files(certificate: &Path, key: &Path) -> Result<ServerConfig, Invalid> {
    let last = Mutex::new((Instant::now(), read(certificate, key)?.into()));
    config(Renewable { certificate: certificate.into(), key: key.into(), last }).map_err(|it| Invalid(it.to_string()))
}

fn read(certificate: &Path, key: &Path) -> Result<CertifiedKey, Invalid> {
    let chain = read_file(certificate, |file| {
        CertificateDer::pem_slice_iter(file).collect::<Result<Vec<_>, _>>().map_err(|error| Invalid(error.to_string()))
    })?;
    let files = format!("{} and {}", certificate.display(), key.display());
    let key = read_file(key, |file| {
        PrivateKeyDer::from_pem_slice(file).map_err(|_| Invalid("there is no private key in PEM in this file".into()))
    })?;
    CertifiedKey::from_der(chain, key, &pin::provider())
        .map_err(|error| Invalid(format!("{files} cannot be used: {error}")))
}

/// The key lasts, so pins stay valid. The certificate is made anew for the URL, for clients that take a CA file.
pub(crate) fn self_signed(dir: &Path, url: &Url) -> anyhow::Result<(ServerConfig, Pin)> {
    let path = dir.join("tls.key");
    let key = match fs::read_to_string(&path) {
        Ok(pem) => KeyPair::from_pem(&pem).with_context(|| format!("{} is damaged", path.display()))?,
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            let key = KeyPair::generate()?;
            write_private(&path, key.serialize_pem().as_bytes())?;
            key
        }
        Err(error) => return Err(error).with_context(|| format!("cannot read {}", path.display())),
    };
    let mut params = CertificateParams::new([url.host_str().unwrap_or_default().trim_matches(['[', ']']).to_owned()])?;
    params.distinguished_name.push(DnType::CommonName, "Spanlease broker");
    let certificate = params.self_signed(&key)?;
    fs::write(dir.join("tls.crt"), certificate.pem())?;
    let secret = PrivateKeyDer::Pkcs8(key.serialize_der().into());
    let identity = CertifiedKey::from_der(vec![certificate.into()], secret, &pin::provider())?;
    Ok((config(SingleCertAndKey::from(identity))?, Pin::of_key(&key.subject_public_key_info())))
}
