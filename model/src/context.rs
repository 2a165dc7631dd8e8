//! The file that says where a broker is, how to recognise it, and who is calling.

use serde::{Deserialize, Serialize};
use url::{Host, Url};

use crate::{
    Invalid, Secret,
    pin::{self, Pin},
    text,
};

const VERSION: u32 = 1;

/// A context file, or an invite: the same, with a single-use token.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Context {
    version: u32,
    /// Without a trailing slash.
    pub url: String,
    /// Absent when the broker's certificate comes from an authority that the system trusts.
    pub pin: Option<Pin>,
    pub token: Secret,
}

impl Context {
    pub fn new(url: &str, pin: Option<Pin>, token: Secret) -> Self {
        Self { version: VERSION, url: url.trim_end_matches('/').into(), pin, token }
    }

    /// The same broker, as somebody else.
    pub fn with_token(&self, token: Secret) -> Self {
        Self { token, ..self.clone() }
    }

    pub fn parse(file: &[u8]) -> Result<Self, Invalid> {
        // The JSON reader's own message may quote a value, and one value is a secret.
        let context: Self = serde_json::from_str(&text::decode(file)?).map_err(|error| {
            Invalid(format!(
                "line {}: expected JSON with version, url, pin and token, as spanlease writes it",
                error.line()
            ))
        })?;
        if context.version != VERSION {
            return Err(Invalid(format!(
                "this is version {}, and this release reads version {VERSION}",
                context.version
            )));
        }
        let url = Url::parse(&context.url).map_err(|error| Invalid(format!("the url is not valid: {error}")))?;
        if !is_private_channel(&url) {
            return Err(Invalid("the url must be https, or http on loopback, so that the token is not exposed".into()));
        }
        Ok(Self::new(url.as_str(), context.pin, context.token))
    }

    pub fn to_json(&self) -> String {
        format!("{:#}\n", serde_json::json!(self))
    }

    pub fn tls_config(&self) -> Result<rustls::ClientConfig, rustls::Error> {
        pin::client_config(&self.url, self.pin)
    }
}

/// Whether what is sent to this URL is hidden from the network.
pub fn is_private_channel(url: &Url) -> bool {
    let loopback = match url.host() {
        Some(Host::Ipv4(ip)) => ip.is_loopback(),
        Some(Host::Ipv6(ip)) => ip.is_loopback(),
        Some(Host::Domain(name)) => name == "localhost",
        None => false,
    };
    url.scheme() == "https" || (url.scheme() == "http" && loopback)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_never_goes_over_plain_http_off_loopback() {
        let parse = |url| Context::parse(Context::new(url, None, Secret::new("t")).to_json().as_bytes());
        assert!(parse("http://127.0.0.1:7443/").is_ok() && parse("https://broker.example").is_ok());
        assert!(parse("http://broker.example").is_err() && parse("http://127.0.0.1.example").is_err());
    }

    #[test]
    fn a_damaged_file_does_not_quote_its_token() {
        let error = Context::parse(br#"{"version": "canary"}"#).unwrap_err().0;
        assert!(error.starts_with("line 1") && !error.contains("canary"), "{error}");
    }
}
