//! What a RESTCONF controller's registration must hold.

use base64::{Engine, prelude::BASE64_STANDARD};
use spanlease_model::{context::is_private_channel, controller::ControllerSettings, problem::Failure};
use url::Url;

use crate::controllers::attachments;

const MAX_CREDENTIALS: usize = 8192;

/// A login, as the `Authorization` header carries it.
pub(super) struct Credentials {
    pub(super) header: String,
    /// Each form in which a server might quote it back.
    secrets: Vec<String>,
}

impl Credentials {
    pub(super) fn parse(text: &str) -> Option<Self> {
        if text.len() > MAX_CREDENTIALS || text.contains(char::is_control) {
            return None;
        }
        if let Some((_, token)) = text.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")) {
            let usable = !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic());
            return usable.then(|| Self { header: format!("Bearer {token}"), secrets: vec![token.into()] });
        }
        let (_, password) = text.split_once(':').filter(|(user, password)| !user.is_empty() && !password.is_empty())?;
        let encoded = BASE64_STANDARD.encode(text);
        Some(Self { header: format!("Basic {encoded}"), secrets: vec![encoded, password.into()] })
    }

    pub(super) fn hide_in(&self, text: &str) -> String {
        self.secrets.iter().fold(text.into(), |text, secret| text.replace(secret, "<secret>"))
    }
}

pub(crate) fn check(url: &Url, settings: &ControllerSettings) -> Result<(), Failure> {
    if !is_private_channel(url) {
        return Err(Failure::invalid(
            "url",
            "RESTCONF needs https off loopback, since each call carries the credentials",
        ));
    }
    if url.query().is_some() || url.fragment().is_some() {
        return Err(Failure::invalid("url", "give the RESTCONF root, with no query or fragment"));
    }
    if settings.credentials.as_ref().and_then(|text| Credentials::parse(text.expose())).is_none() {
        let cause =
            format!("credentials are one line of at most {MAX_CREDENTIALS} bytes: USER:PASSWORD, or Bearer TOKEN");
        return Err(Failure::invalid("credentials", cause));
    }
    attachments::check(&settings.attachments)
}
