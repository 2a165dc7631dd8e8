//! Carries requests to the store. It gives up on one that has stalled, so that object_store sends it again, and keeps
//! from that library what it would misread in an answer.

use std::{io, pin::Pin, sync::Arc, task::Poll, time::Duration};

use bytes::Bytes;
use futures_util::{Stream, future::BoxFuture, ready, stream};
use http::{HeaderMap, Method};
use hyper::body::Body;
use object_store::{
    ClientConfigKey, ClientOptions,
    client::{
        HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpRequestBody, HttpResponse, HttpService,
    },
};
use spanlease_buffers::Buffer;
use tokio::sync::Notify;

const CONNECT_WITHIN: Duration = Duration::from_secs(5);
/// Several times the largest range or page that is asked for.
const MAX_ANSWER: usize = 64 << 20;
/// A body is handed over in pieces of this size, so that a slow line still shows progress.
const PIECE: usize = 256 << 10;

/// Marks an answer about an object whose storage class may have to be restored before it is read.
#[derive(Clone, Copy)]
pub(super) struct ArchiveClass;

#[derive(Debug)]
pub(super) struct Connector {
    /// How long a request may go without sending or receiving anything.
    pub(super) timeout: Duration,
}

#[derive(Debug)]
struct StallTimeout {
    client: reqwest::Client,
    timeout: Duration,
}

impl HttpConnector for Connector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        let plain = options.get_config_value(&ClientConfigKey::AllowHttp).is_some_and(|value| value == "true");
        let client = reqwest::Client::builder()
            .user_agent(concat!("spanlease/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(CONNECT_WITHIN)
            .https_only(!plain)
            .http1_only()
            // An object that was stored compressed is copied as it is.
            .no_gzip()
            .no_brotli()
            .no_zstd()
            .no_deflate()
            .build()
            .map_err(|error| object_store::Error::Generic { store: "S3", source: error.into() })?;
        Ok(HttpClient::new(StallTimeout { client, timeout: self.timeout }))
    }
}

/// Every request that is made here can be repeated safely, and this is the kind that object_store always repeats.
fn repeatable(error: impl std::error::Error + Send + Sync + 'static) -> HttpError {
    HttpError::new(HttpErrorKind::Request, error)
}

fn pieces(mut body: HttpRequestBody, progress: Arc<Notify>) -> impl Stream<Item = Result<Bytes, HttpError>> {
    let mut rest = Bytes::new();
    stream::poll_fn(move |context| {
        while rest.is_empty() {
            let Some(frame) = ready!(Pin::new(&mut body).poll_frame(context)) else { return Poll::Ready(None) };
            rest = frame?.into_data().unwrap_or_default();
        }
        progress.notify_one();
        Poll::Ready(Some(Ok(rest.split_to(rest.len().min(PIECE)))))
    })
}

fn is_archive_class(headers: &HeaderMap) -> bool {
    headers.contains_key("x-amz-archive-status")
        || headers.get("x-amz-storage-class").is_some_and(|class| class == "GLACIER" || class == "DEEP_ARCHIVE")
}

/// object_store takes a 200 for an error if these words are anywhere in it, as they are when it quotes such a key or
/// bucket. A character reference hides them, and is the same XML. A real error has a code.
fn hide_error_words(answer: Vec<u8>) -> Vec<u8> {
    match str::from_utf8(&answer) {
        Ok(text) if !text.contains("<Code>") => {
            text.replace("SlowDown", "&#83;lowDown").replace("InternalError", "&#73;nternalError").into()
        }
        _ => answer,
    }
}

impl StallTimeout {
    async fn exchange(&self, request: HttpRequest, progress: &Arc<Notify>) -> Result<HttpResponse, HttpError> {
        let failed = |error: reqwest::Error| repeatable(error.without_url());
        let posts = request.method() == Method::POST;
        let request = request.map(|body| match body.as_bytes() {
            Some(bytes) => reqwest::Body::from(bytes.clone()),
            None => reqwest::Body::wrap_stream(pieces(body, progress.clone())),
        });
        let mut answer = self.client.execute(request.try_into().map_err(failed)?).await.map_err(failed)?;
        progress.notify_one();
        let too_long = || HttpError::new(HttpErrorKind::Decode, io::Error::other("its answer is over 64 MiB"));
        let mut body = Buffer::new(answer.content_length().unwrap_or(0).min(MAX_ANSWER as u64) as usize);
        // What follows the length that was stated, if any was.
        let mut rest = Vec::new();
        while let Some(chunk) = answer.chunk().await.map_err(failed)? {
            if body.as_ref().len() + rest.len() + chunk.len() > MAX_ANSWER {
                return Err(too_long());
            }
            if !rest.is_empty() || body.append(&chunk).is_none() {
                rest.extend_from_slice(&chunk);
            }
            progress.notify_one();
        }
        let body = if rest.is_empty() { body.freeze() } else { [body.as_ref(), &rest].concat().into() };
        let mut response = HttpResponse::new(if posts { hide_error_words(body.into()).into() } else { body }.into());
        *response.status_mut() = answer.status();
        // object_store fails an object for a header that is not ASCII, and none of those that matter here can be one.
        let readable = answer.headers().iter().filter(|(_, value)| value.to_str().is_ok());
        *response.headers_mut() = readable.map(|(name, value)| (name.clone(), value.clone())).collect();
        if is_archive_class(answer.headers()) {
            response.extensions_mut().insert(ArchiveClass);
        }
        Ok(response)
    }
}

impl HttpService for StallTimeout {
    fn call<'s: 'f, 'f>(&'s self, request: HttpRequest) -> BoxFuture<'f, Result<HttpResponse, HttpError>> {
        Box::pin(async move {
            let progress = Arc::new(Notify::new());
            let stalled = async { while tokio::time::timeout(self.timeout, progress.notified()).await.is_ok() {} };
            tokio::select! {
                biased;
                answer = self.exchange(request, &progress) => answer,
                () = stalled => Err(repeatable(io::Error::other(format!("no answer for {:?}", self.timeout)))),
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_in_a_200_stays_one_and_a_key_that_sounds_like_one_does_not() {
        let error = b"<Error><Code>SlowDown</Code></Error>";
        assert_eq!(hide_error_words(error.into()), error);
        let hidden = String::from_utf8(hide_error_words(b"<Key>SlowDown/InternalError</Key>".into())).unwrap();
        assert!(!hidden.contains("SlowDown") && !hidden.contains("InternalError"));
        assert_eq!(quick_xml::de::from_str::<String>(&hidden).unwrap(), "SlowDown/InternalError");
    }
}
