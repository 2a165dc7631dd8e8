//! A share as a bucket that can only be read. `s3s` checks the signatures, and reads and writes the protocol.

use std::sync::Arc;

use async_trait::async_trait;
use axum::{
    body::Body,
    http::{HeaderValue, Method, StatusCode, header, request::Parts},
    response::{IntoResponse, Response},
};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use s3s::{
    S3, S3Error, S3Request, S3Response, S3Result,
    auth::{S3Auth, SecretKey},
    dto::*,
    s3_error,
    service::{S3Service, S3ServiceBuilder},
};
use spanlease_model::share_key::{self, BUCKET, REGION};

use super::{
    conditions::precondition,
    cursor::{Cursor, Cursors, Opened},
    wire::{ByteRange, KeyPage, KeyQuery, MAX_KEY, MAX_KEYS, Position, Reply, Version},
};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~').remove(b'/');
const READ_ONLY: &str = "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\
    <Error><Code>AccessDenied</Code><Message>a share is read-only</Message></Error>";

/// In a header, or in the query of a presigned URL.
pub(super) fn is_signed(request: &Parts) -> bool {
    let names_key = |pair: &str| pair.starts_with("X-Amz-Credential=") || pair.starts_with("AWSAccessKeyId=");
    request.headers.get(header::AUTHORIZATION).is_some_and(|value| value.as_bytes().starts_with(b"AWS"))
        || request.uri.query().is_some_and(|query| query.split('&').any(names_key))
}

pub(super) struct S3Server(S3Service);

impl S3Server {
    pub(super) fn new(cursors: Arc<Cursors>, masked_token: Option<String>) -> Self {
        let mut builder = S3ServiceBuilder::new(SharedBucket(cursors));
        builder.set_auth(MaskedToken(masked_token));
        Self(builder.build())
    }

    /// No request's body is ever read.
    pub(super) async fn respond(&self, request: Parts) -> std::io::Result<Response> {
        if !matches!(request.method, Method::GET | Method::HEAD) {
            return Ok((StatusCode::FORBIDDEN, [(header::CONTENT_TYPE, "application/xml")], READ_ONLY).into_response());
        }
        let response = self.0.call(s3s::HttpRequest::from_parts(request, s3s::Body::empty())).await;
        Ok(response.map_err(|error| std::io::Error::other(s3s::StdError::from(error)))?.map(Body::new))
    }
}

struct MaskedToken(Option<String>);

#[async_trait]
impl S3Auth for MaskedToken {
    async fn get_secret_key(&self, id: &str) -> S3Result<SecretKey> {
        let token = self.0.as_ref().and_then(|masked| share_key::unmask(masked, id));
        token
            .map(|token| token.expose().into())
            .ok_or_else(|| s3_error!(InvalidAccessKeyId, "this is not the share's key id"))
    }
}

fn check_bucket(name: &str) -> S3Result<()> {
    if name == BUCKET { Ok(()) } else { Err(s3_error!(NoSuchBucket, "the only bucket here is called {BUCKET}")) }
}

fn is_path(key: &str) -> bool {
    key.split('/').all(|name| !matches!(name, "" | "." | "..")) && !key.contains('\0')
}

fn failed(cause: impl std::fmt::Display) -> S3Error {
    s3_error!(ServiceUnavailable, "the source cannot be read: {cause}")
}

fn refused(reply: Reply) -> S3Error {
    match reply {
        Reply::Forbidden => s3_error!(AccessDenied, "this may not be read"),
        Reply::Failed(cause) => failed(cause),
        _ => s3_error!(NoSuchKey, "the share has no such file"),
    }
}

/// Clients take a tag of 32 digits alone for the file's MD5, and would find the file damaged.
fn etag(version: &Version) -> String {
    format!("{:032x}-1", version.tag)
}

/// A file, and the part of it that a request is for.
struct Read {
    cursor: Cursor,
    part: std::ops::Range<u64>,
    content_range: Option<String>,
}

/// A page, with its keys written as the request has asked.
struct Page {
    contents: Vec<Object>,
    common_prefixes: Vec<CommonPrefix>,
    max_keys: i32,
    next: Option<Position>,
    last_key: Option<String>,
}

fn encoder(encoding: Option<&EncodingType>) -> impl Fn(String) -> String + Copy + use<> {
    let is_encoded = encoding.is_some();
    move |text| if is_encoded { utf8_percent_encode(&text, RESERVED).to_string() } else { text }
}

struct SharedBucket(Arc<Cursors>);

impl SharedBucket {
    async fn open<T>(
        &self,
        request: &S3Request<T>,
        key: &str,
        range: Option<Range>,
        part: Option<i32>,
    ) -> S3Result<Read> {
        if part.is_some_and(|number| number != 1) {
            return Err(s3_error!(InvalidPart, "every file is one part"));
        }
        let wanted = match range {
            _ if request.method == Method::HEAD => ByteRange::Nothing,
            Some(Range::Int { first, last }) => {
                ByteRange::Between(first, last.map_or(u64::MAX, |last| last.saturating_add(1)))
            }
            Some(Range::Suffix { length }) => ByteRange::Last(length),
            None => ByteRange::ALL,
        };
        let cursor = match is_path(key)
            .then(|| self.0.open(key.as_bytes(), wanted))
            .ok_or_else(|| refused(Reply::Missing))?
            .await
        {
            Ok(Opened::File(cursor)) => cursor,
            Ok(Opened::Other(reply, _)) => return Err(refused(reply)),
            Err(error) => return Err(failed(error)),
        };
        let (version, mut headers) = (&cursor.version, request.headers.clone());
        // S3 takes a tag without its quotes too.
        for name in [header::IF_MATCH, header::IF_NONE_MATCH] {
            let bare = headers.get(&name).and_then(|it| it.to_str().ok()).filter(|it| !it.contains(['"', '*']));
            headers
                .extend(bare.and_then(|tag| HeaderValue::try_from(format!("\"{tag}\"")).ok()).map(|tag| (name, tag)));
        }
        let tag = format!("\"{}\"", etag(version)).parse().map_err(|_| s3_error!(InternalError))?;
        match precondition(&headers, &tag, version.time()) {
            Some(StatusCode::NOT_MODIFIED) => return Err(s3_error!(NotModified)),
            Some(_) => return Err(s3_error!(PreconditionFailed, "the file is not the version that was asked for")),
            None => {}
        }
        let part = range.map_or(Ok(0..version.size), |range| range.check(version.size))?;
        if range.is_some() && part.is_empty() {
            return Err(s3_error!(InvalidRange));
        }
        let content_range = range.map(|_| format!("bytes {}-{}/{}", part.start, part.end - 1, version.size));
        Ok(Read { cursor, part, content_range })
    }

    async fn list(&self, input: &ListObjectsV2Input, from: Position) -> S3Result<Page> {
        check_bucket(&input.bucket)?;
        let (prefix, max_keys) =
            (input.prefix.clone().unwrap_or_default(), input.max_keys.unwrap_or(i32::MAX).min(MAX_KEYS as i32));
        let most = usize::try_from(max_keys).map_err(|_| s3_error!(InvalidArgument, "max-keys cannot be negative"))?;
        let is_shallow = match input.delimiter.as_deref() {
            None | Some("") => false,
            Some("/") => true,
            Some(_) => return Err(s3_error!(InvalidArgument, "the only delimiter here is /")),
        };
        let (Position::After(position) | Position::Token(position)) = &from;
        if prefix.len() > MAX_KEY || position.len() > 4 * MAX_KEY {
            return Err(s3_error!(KeyTooLongError, "a key has at most {MAX_KEY} bytes"));
        }
        let can_match = most > 0 && prefix.rsplit_once('/').is_none_or(|(directory, _)| is_path(directory));
        let page = match can_match {
            true => match self.0.keys(KeyQuery { prefix, is_shallow, from, most }).await.map_err(failed)? {
                Reply::Keys(page) => page,
                Reply::Missing => KeyPage::default(),
                other => return Err(refused(other)),
            },
            false => KeyPage::default(),
        };
        let (encode, last_key) =
            (encoder(input.encoding_type.as_ref()), page.keys.iter().map(|(key, _)| key).max().cloned());
        let mut listed =
            Page { contents: Vec::new(), common_prefixes: Vec::new(), max_keys, next: page.next, last_key };
        for (key, version) in page.keys {
            match version {
                None => listed.common_prefixes.push(CommonPrefix { prefix: Some(encode(key)) }),
                Some(version) => listed.contents.push(Object {
                    key: Some(encode(key)),
                    size: Some(version.size as i64),
                    last_modified: Some(version.time().into()),
                    e_tag: Some(ETag::Strong(etag(&version))),
                    storage_class: Some(ObjectStorageClass::from_static(ObjectStorageClass::STANDARD)),
                    ..Object::default()
                }),
            }
        }
        Ok(listed)
    }
}

#[async_trait]
impl S3 for SharedBucket {
    async fn list_buckets(&self, _: S3Request<ListBucketsInput>) -> S3Result<S3Response<ListBucketsOutput>> {
        let created = Some(std::time::SystemTime::UNIX_EPOCH.into());
        let bucket = Bucket { name: Some(BUCKET.into()), bucket_region: Some(REGION.into()), creation_date: created };
        Ok(S3Response::new(ListBucketsOutput { buckets: Some(vec![bucket]), ..Default::default() }))
    }

    async fn head_bucket(&self, request: S3Request<HeadBucketInput>) -> S3Result<S3Response<HeadBucketOutput>> {
        check_bucket(&request.input.bucket)?;
        Ok(S3Response::new(HeadBucketOutput { bucket_region: Some(REGION.into()), ..Default::default() }))
    }

    async fn get_bucket_location(
        &self,
        request: S3Request<GetBucketLocationInput>,
    ) -> S3Result<S3Response<GetBucketLocationOutput>> {
        check_bucket(&request.input.bucket).map(|()| S3Response::new(GetBucketLocationOutput::default()))
    }

    async fn head_object(&self, request: S3Request<HeadObjectInput>) -> S3Result<S3Response<HeadObjectOutput>> {
        let HeadObjectInput { bucket, key, range, part_number, .. } = &request.input;
        check_bucket(bucket)?;
        let Read { cursor: Cursor { version, .. }, part, content_range } =
            self.open(&request, key, *range, *part_number).await?;
        Ok(S3Response::new(HeadObjectOutput {
            accept_ranges: Some("bytes".into()),
            content_length: Some((part.end - part.start) as i64),
            content_range,
            content_type: Some("application/octet-stream".into()),
            e_tag: Some(ETag::Strong(etag(&version))),
            last_modified: Some(version.time().into()),
            ..Default::default()
        }))
    }

    async fn get_object(&self, request: S3Request<GetObjectInput>) -> S3Result<S3Response<GetObjectOutput>> {
        let GetObjectInput { bucket, key, range, part_number, .. } = &request.input;
        check_bucket(bucket)?;
        let Read { cursor, part, content_range } = self.open(&request, key, *range, *part_number).await?;
        Ok(S3Response::new(GetObjectOutput {
            accept_ranges: Some("bytes".into()),
            content_length: Some((part.end - part.start) as i64),
            content_range,
            content_type: Some("application/octet-stream".into()),
            e_tag: Some(ETag::Strong(etag(&cursor.version))),
            last_modified: Some(cursor.version.time().into()),
            body: Some(s3s::Body::http_body_unsync(Body::from_stream(self.0.clone().read(cursor, part.end))).into()),
            ..Default::default()
        }))
    }

    async fn list_objects_v2(
        &self,
        request: S3Request<ListObjectsV2Input>,
    ) -> S3Result<S3Response<ListObjectsV2Output>> {
        let (input, malformed) =
            (request.input, || s3_error!(InvalidArgument, "the continuation token is not one of this share's"));
        let from = match input.continuation_token.as_ref().filter(|token| !token.is_empty()) {
            Some(token) => BASE64_URL_SAFE_NO_PAD
                .decode(token)
                .ok()
                .and_then(|it| postcard::from_bytes(&it).ok())
                .ok_or_else(malformed)?,
            None => Position::After(input.start_after.clone().unwrap_or_default()),
        };
        let (page, encode) = (self.list(&input, from).await?, encoder(input.encoding_type.as_ref()));
        let next = page.next.as_ref().map(postcard::to_stdvec).transpose().map_err(failed)?;
        Ok(S3Response::new(ListObjectsV2Output {
            name: Some(input.bucket),
            prefix: Some(encode(input.prefix.unwrap_or_default())),
            max_keys: Some(page.max_keys),
            key_count: Some((page.contents.len() + page.common_prefixes.len()) as i32),
            continuation_token: input.continuation_token,
            is_truncated: Some(next.is_some()),
            next_continuation_token: next.map(|next| BASE64_URL_SAFE_NO_PAD.encode(next)),
            contents: Some(page.contents),
            common_prefixes: Some(page.common_prefixes),
            delimiter: input.delimiter.map(encode),
            encoding_type: input.encoding_type,
            start_after: input.start_after.map(encode),
            request_charged: None,
        }))
    }

    /// The first version, which some clients still use for stores that they do not know.
    async fn list_objects(&self, request: S3Request<ListObjectsInput>) -> S3Result<S3Response<ListObjectsOutput>> {
        let input = ListObjectsV2Input::from(request.input);
        let (marker, encode) = (input.start_after.clone().unwrap_or_default(), encoder(input.encoding_type.as_ref()));
        let page = self.list(&input, Position::After(marker.clone())).await?;
        let next_marker =
            page.next.and_then(|next| if let Position::After(key) = next { Some(key) } else { page.last_key });
        Ok(S3Response::new(ListObjectsOutput {
            name: Some(input.bucket),
            prefix: Some(encode(input.prefix.unwrap_or_default())),
            marker: Some(encode(marker)),
            max_keys: Some(page.max_keys),
            is_truncated: Some(next_marker.is_some()),
            next_marker: next_marker.map(encode),
            contents: Some(page.contents),
            common_prefixes: Some(page.common_prefixes),
            delimiter: input.delimiter.map(encode),
            encoding_type: input.encoding_type,
            request_charged: None,
        }))
    }
}
