//! The agent's key and enrolment, kept in `agent.json`.
//!
//! The key is saved before the invite is spent, and enrolling again with the same key is harmless, so a crash at any
//! point loses nothing.

use std::{
    fs::{self, DirBuilder, File},
    io::{self, Read},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context as _, bail, ensure};
use parking_lot::Mutex;
use rcgen::KeyPair;
use serde::{Deserialize, Serialize};
use spanlease_model::{
    Name, Secret,
    context::Context,
    enrolment::{Enrolment, GrantKey, NewAgent},
    pin::Pin,
    problem::{Code, Failure, Problem},
};
use spanlease_multipath::Credentials;
use spanlease_protocol::grant::Party;
use spanlease_storage::write_private;
use uuid::Uuid;

use crate::config::Config;

const VERSION: u32 = 1;
const MAX_INVITE: u64 = 2 << 20;
/// How long enrolment keeps trying a broker that does not answer.
const ENROL_TRIES: u32 = 20;

#[derive(Clone, Serialize, Deserialize)]
struct Stored {
    version: u32,
    key_pem: Secret,
    enrolled: Option<Enrolled>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Enrolled {
    pub(crate) agent_id: Uuid,
    pub(crate) endpoint: Name,
    pub(crate) broker: Context,
    pub(crate) grant_keys: Vec<GrantKey>,
}

pub(crate) struct Identity {
    pub(crate) credentials: Credentials,
    enrolled: Mutex<Enrolled>,
    path: PathBuf,
    /// What the file holds.
    stored: Mutex<Stored>,
}

impl Stored {
    fn save(&self, path: &Path) -> anyhow::Result<()> {
        write_private(path, &serde_json::to_vec_pretty(self)?)
            .with_context(|| format!("cannot write {}", path.display()))
    }
}

/// A JWT's header, which differs only with the key that has signed it.
pub(crate) fn signer(token: &Secret) -> &str {
    token.expose().split('.').next().unwrap_or_default()
}

/// Creates the state directory, and keeps other agents out of it while the returned file is open.
pub(crate) fn lock(dir: &Path) -> anyhow::Result<File> {
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(dir)
        .with_context(|| format!("cannot create {}", dir.display()))?;
    let file = File::create(dir.join("lock")).with_context(|| format!("cannot write in {}", dir.display()))?;
    ensure!(file.try_lock().is_ok(), "another agent is running in {}", dir.display());
    Ok(file)
}

impl Identity {
    pub(crate) async fn load_or_enrol(config: &Config) -> anyhow::Result<Self> {
        let path = config.dir.join("agent.json");

        let mut stored: Stored = match fs::read(&path) {
            Ok(file) => serde_json::from_slice(&file).ok().with_context(|| format!("{} is damaged", path.display()))?,
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                let key_pem = Secret::new(KeyPair::generate_for(&rcgen::PKCS_ED25519)?.serialize_pem());
                let stored = Stored { version: VERSION, key_pem, enrolled: None };
                stored.save(&path)?;
                stored
            }
            Err(error) => return Err(error).with_context(|| format!("cannot read {}", path.display())),
        };
        ensure!(
            stored.version == VERSION,
            "{} is version {}, and this release reads version {VERSION}",
            path.display(),
            stored.version
        );
        let credentials = Credentials::new(KeyPair::from_pem(stored.key_pem.expose())?);
        let enrolled = match (stored.enrolled.clone(), &config.invite) {
            (Some(enrolled), invite) => {
                if invite.is_some() {
                    tracing::info!("already enrolled for endpoint {}, so the invite is not used", enrolled.endpoint);
                }
                enrolled
            }
            (None, Some(invite)) => {
                let enrolled = enrol(invite, credentials.pin).await?;
                stored.enrolled = Some(enrolled.clone());
                stored.save(&path)?;
                enrolled
            }
            (None, None) => {
                bail!(Failure::new(
                    Code::InvalidRequest,
                    "this agent has not enrolled yet; pass --invite with a file from `spanlease agent invite`"
                ))
            }
        };
        Ok(Self { credentials, enrolled: enrolled.into(), path, stored: stored.into() })
    }

    pub(crate) fn enrolled(&self) -> Enrolled {
        self.enrolled.lock().clone()
    }

    /// Takes the broker's present keys. They hold from now on, even if they cannot be stored.
    pub(crate) fn renew(&self, grant_keys: Vec<GrantKey>, token: Secret) -> anyhow::Result<()> {
        let mut enrolled = self.enrolled();
        if enrolled.grant_keys != grant_keys || signer(&enrolled.broker.token) != signer(&token) {
            (enrolled.grant_keys, enrolled.broker.token) = (grant_keys, token);
            *self.enrolled.lock() = enrolled.clone();
        }
        let mut stored = self.stored.lock();
        if stored.enrolled.as_ref() != Some(&enrolled) {
            let new = Stored { enrolled: Some(enrolled), ..stored.clone() };
            new.save(&self.path)?;
            *stored = new;
        }
        Ok(())
    }

    /// A secret that is the same after a restart, and is stored nowhere. `purpose` keeps its uses apart.
    pub(crate) fn derive(&self, purpose: &str, id: Uuid) -> [u8; 32] {
        blake3::derive_key(purpose, &[id.as_bytes(), self.stored.lock().key_pem.expose().as_bytes()].concat())
    }

    pub(crate) fn party(&self) -> Party {
        Party { agent: self.enrolled.lock().agent_id, key: self.credentials.pin }
    }
}

async fn enrol(path: &Path, key: Pin) -> anyhow::Result<Enrolled> {
    let unusable = |cause: String| Failure::new(Code::InvalidRequest, format!("{}: {cause}", path.display()));
    let mut file = Vec::new();
    let read = File::open(path).and_then(|opened| opened.take(MAX_INVITE + 1).read_to_end(&mut file));
    if read.map_err(|error| unusable(error.to_string()))? as u64 > MAX_INVITE {
        bail!(unusable(format!("the file is larger than {MAX_INVITE} bytes")));
    }
    let invite = Context::parse(&file).map_err(|error| unusable(error.0))?;
    let client = reqwest::Client::builder()
        .tls_backend_preconfigured(invite.tls_config()?)
        .no_proxy()
        .timeout(Duration::from_secs(10))
        .build()?;
    let mut tries = 0;
    let response = loop {
        tries += 1;
        match client
            .post(format!("{}/v1/agents", invite.url))
            .bearer_auth(invite.token.expose())
            .json(&NewAgent { key })
            .send()
            .await
        {
            Ok(response) if !response.status().is_server_error() || tries == ENROL_TRIES => break response,
            Err(error) if tries == ENROL_TRIES => {
                bail!(Failure::new(Code::Unavailable, format!("cannot enrol: {:#}", anyhow::Error::from(error))))
            }
            _ => tokio::time::sleep(Duration::from_millis(500)).await,
        }
    };
    if !response.status().is_success() {
        let problem: Problem = response.json().await.context("the broker's answer is not understood")?;
        return Err(problem.failure).context("cannot enrol");
    }
    let Enrolment { agent_id, endpoint, token, grant_keys } = response.json().await?;
    tracing::info!("enrolled for endpoint {endpoint}");
    Ok(Enrolled { agent_id, endpoint, broker: invite.with_token(token), grant_keys })
}
