//! An object store with flat keys, as AWS has them: `a` and `a/b` can both exist. It takes no multipart uploads.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use axum::{
    Router,
    body::Bytes,
    extract::{Query, State},
    http::{HeaderMap, Method, StatusCode, Uri},
    response::{IntoResponse, Response},
};
use parking_lot::Mutex;
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

#[derive(Clone, Debug)]
pub(super) struct Object {
    pub(super) bytes: Vec<u8>,
    /// Without `x-amz-meta-`.
    pub(super) metadata: BTreeMap<String, String>,
    /// New with each write. Every object has the same upload time, so nothing else tells two versions apart.
    pub(super) tag: u64,
}

#[derive(Clone, Default)]
pub(super) struct Bucket(pub(super) Arc<Mutex<BTreeMap<String, Object>>>);

#[derive(serde::Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Delete {
    object: Vec<Named>,
}

#[derive(serde::Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Named {
    key: String,
}

impl Bucket {
    /// Returns the store's URL. The bucket is named `bucket`.
    pub(super) async fn serve(&self) -> String {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let listener = axum::serve::ListenerExt::tap_io(listener, |stream| drop(stream.set_nodelay(true)));
        tokio::spawn(axum::serve(listener, Router::new().fallback(answer).with_state(self.clone())).into_future());
        url
    }
}

fn listing(objects: &BTreeMap<String, Object>, query: &HashMap<String, String>) -> String {
    let (prefix, after) = (&query["prefix"], query.get("continuation-token").cloned().unwrap_or_default());
    let after = percent_decode_str(&after).decode_utf8().unwrap().into_owned();
    let encode = |key: &str| utf8_percent_encode(key, NON_ALPHANUMERIC).to_string();
    let mut rows = BTreeMap::new();
    for (key, Object { bytes, tag, .. }) in objects.iter().filter(|(key, _)| key.starts_with(prefix)) {
        let _ = match key[prefix.len()..].find('/').filter(|_| query.contains_key("delimiter")) {
            Some(at) => {
                let common = &key[..=prefix.len() + at];
                rows.insert(common, format!("<CommonPrefixes><Prefix>{}</Prefix></CommonPrefixes>", encode(common)))
            }
            None => {
                let (name, size, time) =
                    (encode(key), bytes.len(), "<LastModified>2020-01-01T00:00:00Z</LastModified>");
                rows.insert(
                    key,
                    format!("<Contents><Key>{name}</Key><Size>{size}</Size><ETag>\"{tag}\"</ETag>{time}</Contents>"),
                )
            }
        };
    }
    let mut rest = rows.into_iter().filter(|(key, _)| **key > *after);
    let mut page: Vec<_> = rest.by_ref().take(query["max-keys"].parse().unwrap()).collect();
    let (more, last) = (rest.next().is_some(), encode(page.last().map_or("", |(key, _)| key)));
    page.sort_by_key(|(_, row)| row.starts_with("<Common"));
    format!(
        "<ListBucketResult><EncodingType>url</EncodingType><IsTruncated>{more}</IsTruncated>\
         <NextContinuationToken>{last}</NextContinuationToken>{}</ListBucketResult>",
        page.into_iter().map(|(_, row)| row).collect::<String>()
    )
}

fn contents(Object { bytes, metadata, tag }: &Object, range: Option<&str>) -> Response {
    let mut response = Response::builder()
        .header("etag", format!("\"{tag}\""))
        .header("last-modified", "Wed, 01 Jan 2020 00:00:00 GMT");
    response =
        metadata.iter().fold(response, |response, (name, value)| response.header(format!("x-amz-meta-{name}"), value));
    let mut bytes = &bytes[..];
    if let Some((first, last)) = range.and_then(|range| range.strip_prefix("bytes=")?.split_once('-')) {
        let (first, end) = (first.parse().unwrap(), bytes.len().min(last.parse::<usize>().unwrap() + 1));
        if first >= end {
            return StatusCode::RANGE_NOT_SATISFIABLE.into_response();
        }
        response = response.status(206).header("content-range", format!("bytes {first}-{}/{}", end - 1, bytes.len()));
        bytes = &bytes[first..end];
    }
    response.header("content-length", bytes.len()).body(bytes.to_vec().into()).unwrap()
}

async fn answer(
    State(bucket): State<Bucket>,
    Query(query): Query<HashMap<String, String>>,
    (method, uri, headers): (Method, Uri, HeaderMap),
    body: Bytes,
) -> Response {
    let key =
        percent_decode_str(uri.path().strip_prefix("/bucket").unwrap().trim_start_matches('/')).decode_utf8().unwrap();
    let mut objects = bucket.0.lock();
    match method {
        Method::GET if key.is_empty() => listing(&objects, &query).into_response(),
        Method::GET | Method::HEAD => match objects.get(&*key) {
            Some(object) => contents(object, headers.get("range").map(|range| range.to_str().unwrap())),
            None => StatusCode::NOT_FOUND.into_response(),
        },
        Method::PUT if headers.contains_key("if-none-match") && objects.contains_key(&*key) => {
            StatusCode::PRECONDITION_FAILED.into_response()
        }
        Method::PUT => {
            let own =
                headers.iter().filter_map(|(name, value)| Some((name.as_str().strip_prefix("x-amz-meta-")?, value)));
            let (metadata, tag) =
                (own.map(|(name, value)| (name.into(), value.to_str().unwrap().into())).collect(), rand::random());
            objects.insert(key.into(), Object { bytes: body.into(), metadata, tag });
            [("etag", format!("\"{tag}\""))].into_response()
        }
        Method::POST if query.contains_key("delete") => {
            let Delete { object } = quick_xml::de::from_reader(&*body).unwrap();
            object.iter().for_each(|named| drop(objects.remove(&named.key)));
            let deleted = object
                .iter()
                .map(|named| format!("<Deleted><Key>{}</Key></Deleted>", quick_xml::escape::escape(&named.key)));
            format!("<DeleteResult>{}</DeleteResult>", deleted.collect::<String>()).into_response()
        }
        _ => StatusCode::NOT_IMPLEMENTED.into_response(),
    }
}
