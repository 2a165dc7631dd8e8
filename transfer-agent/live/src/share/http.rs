//! The end of a share that serves HTTP. It hands signed requests on to S3.

use std::{
    convert::Infallible,
    io,
    net::SocketAddr,
    sync::Arc,
    time::{Duration, SystemTime},
};

use axum::{
    body::Body,
    http::{HeaderMap, HeaderValue, Method, StatusCode, header, request::Parts},
    response::{IntoResponse, Response},
};
use headers::{
    AcceptRanges, Authorization, ContentLength, ContentRange, ETag, HeaderMapExt, IfRange, LastModified,
    authorization::{Basic, Bearer},
};
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use percent_encoding::percent_decode_str;
use spanlease_model::{
    Secret,
    problem::{Code, Failure},
};
use spanlease_protocol::grant::{has_tls, share_without_token};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
};
use tokio_rustls::TlsAcceptor;

use super::{
    conditions::precondition,
    cursor::{Cursor, Cursors, Opened},
    listing::{self, Format},
    s3::{self, S3Server},
    tls,
    wire::{ByteRange, RecordReader, Reply},
};
use crate::{service::Service, splice};

const MAX_PATH: usize = 4096;
/// For a handshake or a request's head, and so also for a connection that is idle.
const HEAD_WITHIN: Duration = Duration::from_secs(120);

struct HttpServer {
    cursors: Arc<Cursors>,
    token_digest: String,
    s3: S3Server,
    tls: Option<TlsAcceptor>,
}

pub(crate) async fn serve(
    service: &Arc<Service>,
    address: SocketAddr,
    (token_digest, masked_token): (Option<String>, Option<String>),
    wants_tls: bool,
) -> Result<Infallible, Failure> {
    let token_digest = token_digest.ok_or_else(share_without_token)?;
    let (listener, mut tls) = (service.listen(address)?, None);
    if has_tls(address, wants_tls) {
        let (acceptor, certificate) = tls::acceptor(&service.context, service.id, address.ip())
            .map_err(|error| Failure::new(Code::Internal, format!("cannot make the share's certificate: {error}")))?;
        service.set_certificate(certificate);
        tls = Some(acceptor);
    }
    service.set_outcome(Ok(()));
    let cursors = Arc::new(Cursors::new(service.clone()));
    let server = Arc::new(HttpServer { s3: S3Server::new(cursors.clone(), masked_token), cursors, token_digest, tls });
    tokio::select! {
        never = service.accept_each_connection(listener, |stream| server.clone().serve_connection(stream)) => Ok(never),
        never = server.cursors.expire_idle() => Ok(never),
    }
}

fn plain(status: StatusCode, text: impl std::fmt::Display) -> Response {
    (status, format!("{text}\n")).into_response()
}

/// The path below the share, or why there is none.
pub(super) fn path_of(target: &str) -> Result<Vec<u8>, (StatusCode, &'static str)> {
    let names: Vec<Vec<u8>> =
        target.split('/').filter(|name| !name.is_empty()).map(|name| percent_decode_str(name).collect()).collect();
    if names.iter().any(|name| name == b".." || name.contains(&b'/') || name.contains(&0)) {
        return Err((StatusCode::BAD_REQUEST, "a name cannot be \"..\", or hold a slash or a NUL"));
    }
    let path = names.join(&b'/');
    if path.len() > MAX_PATH { Err((StatusCode::URI_TOO_LONG, "a path has at most 4096 bytes")) } else { Ok(path) }
}

/// The one range that is asked for. Several, or one that is malformed, are ignored, as HTTP allows.
pub(super) fn range_of(headers: &HeaderMap) -> Option<ByteRange> {
    let (first, last) = headers.get(header::RANGE)?.to_str().ok()?.strip_prefix("bytes=")?.trim().split_once('-')?;
    let number = |text: &str| {
        let digits = !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
        digits.then(|| text.parse().unwrap_or(u64::MAX))
    };
    match (number(first), number(last)) {
        (Some(first), Some(last)) if first <= last => Some(ByteRange::Between(first, last.saturating_add(1))),
        (Some(first), None) if last.is_empty() => Some(ByteRange::Between(first, u64::MAX)),
        (None, Some(count)) if first.is_empty() => Some(ByteRange::Last(count)),
        _ => None,
    }
}

fn validators(cursor: &Cursor) -> io::Result<(ETag, SystemTime)> {
    let tag = format!("\"{:032x}\"", cursor.version.tag).parse().map_err(|_| io::Error::other("a bad tag"))?;
    Ok((tag, cursor.version.time()))
}

fn directory(request: &Parts, path: &[u8], records: RecordReader) -> Response {
    if !request.uri.path().ends_with('/') {
        let names = path.split(|byte| *byte == b'/').map(|name| listing::link(name) + "/");
        let location = "/".to_owned() + &names.collect::<String>();
        return (StatusCode::MOVED_PERMANENTLY, [(header::LOCATION, location)]).into_response();
    }
    let accept = request.headers.get(header::ACCEPT).and_then(|value| value.to_str().ok());
    let format =
        if accept.is_some_and(|it| it.contains("application/jsonl")) { Format::JsonLines } else { Format::Html };
    ([(header::CONTENT_TYPE, format.media_type()), (header::VARY, "accept")], format.body(path, records))
        .into_response()
}

impl HttpServer {
    async fn serve_connection(self: Arc<Self>, mut stream: TcpStream) -> io::Result<()> {
        let served = match &self.tls {
            None => self.serve_http(&mut stream).await,
            Some(tls) => match tokio::time::timeout(HEAD_WITHIN, tls.accept(&mut stream)).await {
                Ok(Ok(secured)) => self.serve_http(secured).await,
                _ => Ok(()),
            },
        };
        match served {
            // A body that broke off ends in a reset.
            Err(error) if error.is_user() => Ok(()),
            _ => splice::allow_close(&stream),
        }
    }

    async fn serve_http(self: &Arc<Self>, stream: impl AsyncRead + AsyncWrite + Unpin) -> hyper::Result<()> {
        let respond = service_fn(|request: hyper::Request<_>| {
            let (server, (request, _)) = (self.clone(), request.into_parts());
            async move {
                let unreachable =
                    |error| plain(StatusCode::BAD_GATEWAY, format_args!("the source cannot be read: {error}"));
                let response = if s3::is_signed(&request) {
                    server.s3.respond(request).await
                } else {
                    server.respond(&request).await
                };
                let mut response = response.unwrap_or_else(unreachable);
                let headers = response.headers_mut();
                headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
                headers.insert(header::CONTENT_SECURITY_POLICY, HeaderValue::from_static("default-src 'none'"));
                Ok::<_, Infallible>(response)
            }
        });
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(HEAD_WITHIN).half_close(true);
        http.serve_connection(TokioIo::new(stream), respond).await
    }

    fn refusal(&self, request: &Parts) -> Option<Response> {
        let headers = &request.headers;
        let bearer = headers.typed_get::<Authorization<Bearer>>().map(|it| Secret::new(it.token()));
        let token = bearer.or_else(|| headers.typed_get::<Authorization<Basic>>().map(|it| Secret::new(it.password())));
        token.is_none_or(|token| token.digest() != self.token_digest).then(|| {
            let text = "send the share's token as `Authorization: Bearer TOKEN`, or as the password of any user\n";
            (StatusCode::UNAUTHORIZED, [(header::WWW_AUTHENTICATE, "Basic realm=\"share\"")], text).into_response()
        })
    }

    async fn respond(&self, request: &Parts) -> io::Result<Response> {
        if let Some(refusal) = self.refusal(request) {
            return Ok(refusal);
        }
        if !matches!(request.method, Method::GET | Method::HEAD) {
            let allowed = [(header::ALLOW, "GET, HEAD")];
            return Ok((StatusCode::METHOD_NOT_ALLOWED, allowed, "a share is read-only\n").into_response());
        }
        let path = match path_of(request.uri.path()) {
            Ok(path) => path,
            Err((status, cause)) => return Ok(plain(status, cause)),
        };
        let gets = request.method == Method::GET;
        let mut range = range_of(&request.headers).filter(|_| gets);
        loop {
            let wanted = if gets { range.unwrap_or(ByteRange::ALL) } else { ByteRange::Nothing };
            let cursor = match self.cursors.open(&path, wanted).await? {
                Opened::File(cursor) if !request.uri.path().ends_with('/') => cursor,
                Opened::Other(Reply::Directory, records) => return Ok(directory(request, &path, records)),
                Opened::Other(Reply::Forbidden, _) => return Ok(plain(StatusCode::FORBIDDEN, "this may not be read")),
                Opened::Other(Reply::Failed(cause), _) => return Err(io::Error::other(cause)),
                _ => return Ok(plain(StatusCode::NOT_FOUND, "the share has no such file or directory")),
            };
            let (tag, modified) = validators(&cursor)?;
            let outdated = |condition: IfRange| condition.is_modified(Some(&tag), Some(&modified.into()));
            if range.take_if(|_| request.headers.typed_get().is_some_and(outdated)).is_none() {
                return self.file(request, cursor, range);
            }
        }
    }

    fn file(&self, request: &Parts, cursor: Cursor, range: Option<ByteRange>) -> io::Result<Response> {
        let ((tag, modified), size) = (validators(&cursor)?, cursor.version.size);
        let (condition, part) =
            (precondition(&request.headers, &tag, modified), range.unwrap_or(ByteRange::ALL).of(size));
        let mut headers = HeaderMap::new();
        headers.typed_insert(tag);
        headers.typed_insert(LastModified::from(modified));
        headers.typed_insert(AcceptRanges::bytes());
        if let Some(status) = condition {
            return Ok((status, headers).into_response());
        }
        if range.is_some() && part.is_empty() {
            headers.typed_insert(ContentRange::unsatisfied_bytes(size));
            return Ok((StatusCode::RANGE_NOT_SATISFIABLE, headers).into_response());
        }
        headers.typed_insert(ContentLength(part.end - part.start));
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/octet-stream"));
        let served = range.and_then(|_| ContentRange::bytes(part.clone(), size).ok());
        served.into_iter().for_each(|served| headers.typed_insert(served));
        let status = if range.is_some() { StatusCode::PARTIAL_CONTENT } else { StatusCode::OK };
        let end = if request.method == Method::GET { part.end } else { 0 };
        Ok((status, headers, Body::from_stream(self.cursors.clone().read(cursor, end))).into_response())
    }
}
