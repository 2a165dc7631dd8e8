//! Lists keys as they are. object_store signs these requests, but its own listing fails a whole page for one key such
//! as `a//b`, and cannot tell `a/` from `a`.

use std::{io, time::Duration};

use chrono::{DateTime, Utc};
use object_store::{aws::AwsAuthorizer, client::HttpRequestBody, path::Path};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde::Deserialize;

use super::bucket::{Bucket, describe_error, error_code, store_error};

/// All but what a signature leaves as it is.
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
const TRIES: u32 = 7;
pub(super) const LARGEST_PAGE: usize = 1000;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Listed {
    #[serde(default)]
    pub(super) contents: Vec<Object>,
    #[serde(default)]
    pub(super) common_prefixes: Vec<Prefix>,
    /// Required, so that some other document is never taken for an empty listing.
    is_truncated: bool,
    pub(super) next_continuation_token: Option<String>,
    encoding_type: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Object {
    pub(super) e_tag: Option<String>,
    pub(super) key: String,
    pub(super) size: u64,
    pub(super) last_modified: DateTime<Utc>,
    pub(super) storage_class: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Prefix {
    pub(super) prefix: String,
}

#[derive(Deserialize)]
struct Uploads {
    #[serde(default, rename = "Upload")]
    uploads: Vec<ListedUpload>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct ListedUpload {
    key: String,
    pub(super) upload_id: String,
    /// SeaweedFS does not say.
    pub(super) initiated: Option<DateTime<Utc>>,
}

fn malformed_listing() -> io::Error {
    io::Error::other("the object store's listing is not understood")
}

impl Bucket {
    async fn request_once(&self, url: &str) -> io::Result<bytes::Bytes> {
        let mut request = http::Request::get(url).body(HttpRequestBody::empty()).map_err(io::Error::other)?;
        if !self.anonymous {
            let credential = self.store.credentials().get_credential().await.map_err(store_error)?;
            let signer = AwsAuthorizer::new(&credential, "s3", &self.region).with_request_payer(self.requester_pays);
            signer.try_authorize(&mut request, None).map_err(store_error)?;
        }
        let failed = |error| describe_error(io::ErrorKind::Other, &error);
        let response = self.http.execute(request).await.map_err(failed)?;
        let (status, body) = (response.status(), response.into_body().bytes().await.map_err(failed)?);
        let kind = match status.as_u16() {
            200 => return Ok(body),
            401 | 403 => io::ErrorKind::PermissionDenied,
            404 => io::ErrorKind::NotFound,
            408 | 429 | 500.. => io::ErrorKind::Other,
            _ => io::ErrorKind::InvalidInput,
        };
        let summary = error_code(&String::from_utf8_lossy(&body)).map_or(status.to_string(), String::from);
        Err(io::Error::new(kind, format!("the object store: {summary}")))
    }

    async fn request(&self, path: &str, query: &[(&str, &str)], tries: u32) -> io::Result<bytes::Bytes> {
        let pairs = query.iter().map(|(name, value)| format!("{name}={}", utf8_percent_encode(value, RESERVED)));
        let url = format!("{}{path}?{}", self.url.as_str().trim_end_matches('/'), pairs.collect::<Vec<_>>().join("&"));
        for tried in 1..tries {
            match self.request_once(&url).await {
                Err(error) if error.kind() == io::ErrorKind::Other => {
                    tokio::time::sleep(Duration::from_millis(50 << tried)).await
                }
                answered => return answered,
            }
        }
        self.request_once(&url).await
    }

    pub(super) async fn probe(&self) -> io::Result<()> {
        self.request("", &[("list-type", "2"), ("max-keys", "1"), ("prefix", &self.prefix)], 2).await.map(drop)
    }

    pub(super) fn unavailable_reason(&self) -> Option<String> {
        let error = self.runtime.block_on(self.probe()).err()?;
        (error.kind() != io::ErrorKind::PermissionDenied).then(|| error.to_string())
    }

    /// Keys come without the prefix. `shallow` folds all below the next slash into a common prefix.
    pub(super) fn page(&self, prefix: &str, shallow: bool, token: Option<&str>, most: usize) -> io::Result<Listed> {
        self.page_from(prefix, shallow, token.map(|token| ("continuation-token", token)), most)
    }

    /// `position` is the parameter that says where to begin.
    pub(super) fn page_from(
        &self,
        prefix: &str,
        shallow: bool,
        position: Option<(&str, &str)>,
        most: usize,
    ) -> io::Result<Listed> {
        let token = position.filter(|(name, _)| *name == "continuation-token").map(|(_, token)| token);
        let most = most.min(LARGEST_PAGE).to_string();
        let mut query = vec![("encoding-type", "url"), ("list-type", "2"), ("max-keys", &most), ("prefix", prefix)];
        query.extend(shallow.then_some(("delimiter", "/")));
        query.extend(position);
        let body = self.runtime.block_on(self.request("", &query, TRIES))?;
        let mut listed: Listed = quick_xml::de::from_reader(&*body).map_err(|_| malformed_listing())?;
        listed.next_continuation_token.take_if(|token| token.is_empty() || !listed.is_truncated);
        if listed.is_truncated && listed.next_continuation_token.as_deref().is_none_or(|next| Some(next) == token) {
            return Err(malformed_listing());
        }
        let objects = listed.contents.iter_mut().map(|object| &mut object.key);
        for key in objects.chain(listed.common_prefixes.iter_mut().map(|common| &mut common.prefix)) {
            if listed.encoding_type.as_deref() == Some("url") {
                *key = percent_decode_str(&key.replace('+', " ")).decode_utf8_lossy().into();
            }
            *key = key.strip_prefix(prefix).ok_or_else(malformed_listing)?.into();
        }
        Ok(listed)
    }

    /// Every object below a prefix, a page at a time. An error is the last item.
    pub(super) fn pages(&self, prefix: &str) -> impl Iterator<Item = io::Result<Vec<Object>>> {
        let mut next = Some(None);
        std::iter::from_fn(move || {
            let token: Option<String> = next.take()?;
            Some(self.page(prefix, false, token.as_deref(), LARGEST_PAGE).map(|listed| {
                next = listed.next_continuation_token.map(Some);
                listed.contents
            }))
        })
    }

    pub(super) fn has_any(&self, prefix: &str) -> io::Result<bool> {
        let listed = self.page(prefix, false, None, 1)?;
        Ok(!listed.contents.is_empty() || listed.is_truncated)
    }

    /// Whether a listing of its directory shows an object or a directory with just this key.
    pub(super) fn is_listed(&self, key: &str) -> io::Result<bool> {
        let mut token = None;
        loop {
            let page = self.page(key, true, token.as_deref(), LARGEST_PAGE)?;
            let found = page.contents.iter().any(|object| object.key.is_empty() || object.key == "/")
                || page.common_prefixes.iter().any(|common| common.prefix == "/");
            token = page.next_continuation_token;
            if found || token.is_none() {
                return Ok(found);
            }
        }
    }

    /// The multipart uploads that are open for a key.
    pub(super) fn uploads(&self, key: &Path) -> io::Result<Vec<ListedUpload>> {
        let body = self.runtime.block_on(self.request("", &[("prefix", key.as_ref()), ("uploads", "")], TRIES))?;
        let Uploads { uploads } = quick_xml::de::from_reader(&*body).map_err(|_| malformed_listing())?;
        Ok(uploads.into_iter().filter(|upload| upload.key == key.as_ref()).collect())
    }

    /// Whether a multipart upload has a part. One that is not open is an error.
    pub(super) fn has_part(&self, key: &Path, id: &str) -> io::Result<bool> {
        let path: String =
            key.parts().map(|part| format!("/{}", utf8_percent_encode(part.as_ref(), RESERVED))).collect();
        let parts = self.runtime.block_on(self.request(&path, &[("max-parts", "1"), ("uploadId", id)], TRIES));
        parts.map(|parts| String::from_utf8_lossy(&parts).contains("<PartNumber>"))
    }
}
