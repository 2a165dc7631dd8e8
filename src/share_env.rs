//! The variables by which S3 clients find a share.

use std::path::{Path, PathBuf};

use anyhow::Context;
use spanlease_api_types::service::{Service, Socket};
use spanlease_model::Invalid;

/// Refuses an address that no client could use, before the share is made.
pub(crate) fn check_address(listen: &Socket, flag: &str) -> Result<(), Invalid> {
    match listen.address.ip().is_unspecified() {
        true => Err(Invalid(format!(
            "{flag} needs the address that readers use in --listen, and not {}",
            listen.address.ip()
        ))),
        false => Ok(()),
    }
}

/// Where the certificate goes, unless a file is named for it.
pub(crate) fn certificate_beside(env_file: &Path) -> PathBuf {
    env_file.with_added_extension("pem")
}

pub(crate) struct ShareEnv(pub(crate) Vec<(&'static str, String)>);

impl ShareEnv {
    /// `share` is the answer to its creation.
    pub(crate) fn new(share: &Service, certificate: Option<&Path>) -> anyhow::Result<Self> {
        let ((url, token), s3) = (share.url.as_ref().zip(share.token.as_ref()).zip(share.s3.clone()))
            .context("the broker is too old to share over S3; upgrade it")?;
        let mut variables = vec![
            ("AWS_ENDPOINT_URL", url.trim_end_matches('/').into()),
            ("AWS_ACCESS_KEY_ID", s3.access_key_id),
            ("AWS_SECRET_ACCESS_KEY", token.expose().into()),
            ("AWS_REGION", s3.region),
            ("SPANLEASE_BUCKET", s3.bucket),
        ];
        if let Some(certificate) = certificate {
            variables.push(("AWS_CA_BUNDLE", std::path::absolute(certificate)?.to_string_lossy().into()));
        }
        Ok(Self(variables))
    }

    /// A value is quoted only where a shell needs that, since not every reader of such files takes quotes.
    pub(crate) fn lines(&self) -> String {
        let is_plain = |value: &str| value.chars().all(|it| it.is_alphanumeric() || "-_./:[]@%+,=".contains(it));
        let line = |(name, value): &(&str, String)| match is_plain(value) {
            true => format!("{name}={value}\n"),
            false => format!("{name}='{}'\n", value.replace('\'', r"'\''")),
        };
        self.0.iter().map(line).collect()
    }
}
