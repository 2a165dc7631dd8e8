//! The client for one bucket: its settings, its plain requests, and what its errors mean.

use std::{
    env,
    error::Error,
    io,
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use object_store::{
    ClientOptions, GetOptions, GetResult, ObjectStore, PutOptions, PutPayload, RetryConfig,
    aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey as Key, Checksum},
    client::{HttpClient, HttpConnector},
    path::Path,
};
use spanlease_model::units::parse_duration;
use tokio::runtime::Handle;
use url::{Host, Url};

use super::{http_client::Connector, keys};
use crate::{error::if_exists, spill::ScratchDir};

const MAX_KEY: usize = 1024;
/// A request is repeated with its first signature, which is good for 15 minutes.
pub(super) const RETRY_FOR: Duration = Duration::from_secs(12 * 60);
const TIMEOUT: Duration = Duration::from_secs(60);
/// Well within [`RETRY_FOR`], or a request that has stalled would never be repeated.
const MAX_TIMEOUT: Duration = Duration::from_secs(300);

pub(super) struct Bucket {
    pub(super) name: String,
    pub(super) store: AmazonS3,
    /// Sends a checksum with each write. Not every store knows that header, so it is used once the store has asked.
    checksummed: AmazonS3,
    demands_checksums: AtomicBool,
    pub(super) timeout: Duration,
    /// Empty, or ends with a slash.
    pub(super) prefix: String,
    /// For the requests that `store` cannot make.
    pub(super) http: HttpClient,
    pub(super) url: Url,
    pub(super) region: String,
    pub(super) anonymous: bool,
    pub(super) requester_pays: bool,
    pub(super) runtime: Handle,
    pub(super) scratch: ScratchDir,
}

fn is_true(text: &str) -> bool {
    ["1", "true", "on", "yes", "y"].contains(&text.to_ascii_lowercase().as_str())
}

fn timeout(setting: Option<&str>) -> io::Result<Duration> {
    let timeout = setting.map_or(Some(TIMEOUT), |text| parse_duration(text).ok());
    timeout
        .filter(|timeout| (Duration::from_secs(1)..=MAX_TIMEOUT).contains(timeout))
        .ok_or_else(|| io::Error::other("SPANLEASE_S3_TIMEOUT must lie between 1s and 5m"))
}

/// Whether the store has refused a request with this code.
pub(super) fn has_code(error: &io::Error, code: &str) -> bool {
    error.to_string().strip_prefix("the object store: ") == Some(code)
}

/// The store's own word for an error. The rest of its answer may quote the request, credentials included.
pub(super) fn error_code(answer: &str) -> Option<&str> {
    let code = answer.split_once("<Code>")?.1.split_once("</Code>")?.0;
    Some(code).filter(|code| code.len() < 64 && code.chars().all(|c| c.is_ascii_alphanumeric() || c == '.'))
}

pub(super) fn describe_error(kind: io::ErrorKind, error: &(dyn Error + 'static)) -> io::Error {
    let cause = std::iter::successors(Some(error), |error| (*error).source()).last().unwrap_or(error).to_string();
    let status = cause.split_once("status code: ").and_then(|(_, rest)| rest.split(':').next());
    let summary = error_code(&cause).or(status).unwrap_or(&cause);
    let kind =
        if summary.contains("Quota") || summary.contains("StorageFull") { io::ErrorKind::StorageFull } else { kind };
    io::Error::new(kind, format!("the object store: {summary}"))
}

pub(super) fn store_error(error: object_store::Error) -> io::Error {
    use object_store::Error::*;
    let kind = match error {
        NotFound { .. } => io::ErrorKind::NotFound,
        AlreadyExists { .. } => io::ErrorKind::AlreadyExists,
        PermissionDenied { .. } | Unauthenticated { .. } => io::ErrorKind::PermissionDenied,
        Precondition { .. } => io::ErrorKind::StaleNetworkFileHandle,
        _ => io::ErrorKind::Other,
    };
    describe_error(kind, &error)
}

impl Bucket {
    pub(super) fn configure(root: &str, builder: AmazonS3Builder, scratch: &ScratchDir) -> io::Result<Self> {
        let (name, prefix) = root.split_once('/').unwrap_or((root, ""));
        if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c)) {
            return Err(io::Error::other("write it as s3://BUCKET or s3://BUCKET/PREFIX"));
        }
        let prefix = Path::parse(prefix).map_err(io::Error::other)?;
        let value = |key| builder.get_config_value(&key).filter(|value| !value.is_empty());
        let flag = |key| value(key).is_some_and(|value| is_true(&value));
        let anonymous = flag(Key::SkipSignature);
        // With none of these, the library would ask the cloud's metadata address.
        let configured = anonymous
            || value(Key::AccessKeyId).or(value(Key::MetadataEndpoint)).is_some()
            || value(Key::ContainerCredentialsRelativeUri).is_some()
            || value(Key::ContainerCredentialsFullUri).and(value(Key::ContainerAuthorizationTokenFile)).is_some()
            || value(Key::WebIdentityTokenFile).and(value(Key::RoleArn)).is_some();
        if !configured {
            return Err(io::Error::other(
                "there are no credentials: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY in the agent's \
                 environment, or AWS_METADATA_ENDPOINT for an instance's role",
            ));
        }
        if flag(Key::S3Express) {
            return Err(io::Error::other("S3 Express directory buckets are not supported"));
        }
        let region = value(Key::Region).unwrap_or("us-east-1".into());
        let url = match (value(Key::S3Endpoint).or(value(Key::Endpoint)), flag(Key::VirtualHostedStyleRequest)) {
            (Some(endpoint), true) => endpoint,
            (Some(endpoint), false) => format!("{}/{name}", endpoint.trim_end_matches('/')),
            (None, true) => format!("https://{name}.s3.{region}.amazonaws.com"),
            (None, false) => format!("https://s3.{region}.amazonaws.com/{name}"),
        };
        let url = Url::parse(&url).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        let url = url.ok_or_else(|| io::Error::other("AWS_ENDPOINT_URL must start with https:// or http://"))?;
        let loopback = match url.host() {
            Some(Host::Ipv4(address)) => address.is_loopback(),
            Some(Host::Ipv6(address)) => address.is_loopback(),
            host => host == Some(Host::Domain("localhost")),
        };
        let plain = url.scheme() == "http";
        if plain && !loopback && !flag(Key::Client(object_store::ClientConfigKey::AllowHttp)) {
            return Err(io::Error::other("plain HTTP off loopback needs AWS_ALLOW_HTTP=true"));
        }
        let requester_pays =
            value(Key::RequestPayer).is_some_and(|payer| payer.eq_ignore_ascii_case("requester") || is_true(&payer));
        let timeout = timeout(env::var("SPANLEASE_S3_TIMEOUT").ok().as_deref())?;
        let options = ClientOptions::new().with_allow_http(plain);
        let mut builder = builder
            .with_bucket_name(name)
            .with_client_options(options.clone())
            .with_http_connector(Connector { timeout })
            .with_retry(RetryConfig { retry_timeout: RETRY_FOR, ..RetryConfig::default() });
        if anonymous {
            builder = builder.with_access_key_id("").with_secret_access_key("");
        }
        let store = builder.clone().build().map_err(store_error)?;
        let checksummed =
            builder.with_credentials(store.credentials().clone()).with_checksum_algorithm(Checksum::SHA256);
        Ok(Self {
            name: name.into(),
            store,
            checksummed: checksummed.build().map_err(store_error)?,
            demands_checksums: AtomicBool::new(false),
            timeout,
            prefix: if prefix.is_root() { String::new() } else { format!("{prefix}/") },
            http: Connector { timeout }.connect(&options).map_err(store_error)?,
            url,
            region,
            anonymous,
            requester_pays,
            runtime: Handle::current(),
            scratch: scratch.clone(),
        })
    }

    pub(super) fn run<T>(&self, request: impl Future<Output = object_store::Result<T>>) -> io::Result<T> {
        self.runtime.block_on(request).map_err(store_error)
    }

    /// The client for the requests of a multipart upload. A write to the staging comes first, and settles which.
    pub(super) fn writer(&self) -> &AmazonS3 {
        if self.demands_checksums.load(Ordering::Relaxed) { &self.checksummed } else { &self.store }
    }

    /// A bucket with Object Lock refuses a write that has no checksum.
    pub(super) fn put(&self, key: &Path, payload: PutPayload, options: PutOptions) -> io::Result<()> {
        let put = |store: &AmazonS3| self.run(store.put_opts(key, payload.clone(), options.clone())).map(drop);
        match put(self.writer()) {
            Err(error) if has_code(&error, "InvalidRequest") || has_code(&error, "MissingContentMD5") => {
                put(&self.checksummed).inspect(|()| self.demands_checksums.store(true, Ordering::Relaxed))
            }
            result => result,
        }
    }

    pub(super) fn head(&self, key: &Path) -> io::Result<Option<GetResult>> {
        if_exists(self.run(self.store.get_opts(key, GetOptions { head: true, ..GetOptions::default() })))
    }

    pub(super) fn get(&self, key: &Path) -> io::Result<bytes::Bytes> {
        self.run(async { self.store.get_opts(key, GetOptions::default()).await?.bytes().await })
    }
}

/// For the names in a staging. A file's key is found by [`Bucket::key_of`].
pub(super) fn key(prefix: &str, path: &[u8]) -> io::Result<Path> {
    checked_key(format!("{prefix}{}", keys::encode(path)))
}

pub(super) fn checked_key(key: String) -> io::Result<Path> {
    if key.len() > MAX_KEY {
        return Err(io::Error::other(format!("its key would be longer than {MAX_KEY} bytes")));
    }
    Path::parse(key).map_err(io::Error::other)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{entry::FileVersion, s3::upload};

    #[tokio::test]
    async fn a_bucket_is_refused_before_any_request_unless_it_is_safely_configured() {
        let keys = || AmazonS3Builder::new().with_access_key_id("id").with_secret_access_key("secret");
        let open =
            |root, builder| Bucket::configure(root, builder, &ScratchDir::default()).map_err(|it| it.to_string());
        for (root, builder, cause) in [
            ("b", AmazonS3Builder::new(), "no credentials"),
            ("b", AmazonS3Builder::new().with_config(Key::RoleArn, "half"), "no credentials"),
            ("b", keys().with_endpoint("http://192.0.2.1"), "AWS_ALLOW_HTTP"),
            ("b", keys().with_endpoint("store.example:9000"), "must start with"),
            ("/prefix", keys(), "s3://BUCKET"),
            ("b/../c", keys(), ".."),
        ] {
            assert!(open(root, builder).err().unwrap().contains(cause), "{cause}");
        }
        assert_eq!(open("b/a/b/", keys().with_endpoint("http://127.0.0.1:1")).ok().unwrap().prefix, "a/b/");
    }

    #[test]
    fn an_answer_that_quotes_the_request_is_not_passed_on() {
        let answer = "status code: 403 Forbidden: <Code>SignatureDoesNotMatch</Code><AWSAccessKeyId>canary";
        let explained = |answer: &str| describe_error(io::ErrorKind::Other, &io::Error::other(answer)).to_string();
        assert_eq!(explained(answer), "the object store: SignatureDoesNotMatch");
        assert_eq!(explained("status code: 502 Bad Gateway: canary"), "the object store: 502 Bad Gateway");
    }

    #[tokio::test]
    async fn a_key_or_an_object_that_is_too_large_is_refused_before_any_request() {
        assert!(key("in/", &[b'a'; 1021]).is_ok());
        assert!(key("in/", &[b'a'; 1022]).unwrap_err().to_string().contains("1024 bytes"));
        let builder = AmazonS3Builder::new().with_access_key_id("id").with_secret_access_key("secret");
        let bucket = Bucket::configure("b", builder.with_endpoint("http://127.0.0.1:1"), &ScratchDir::default());
        let bucket = std::sync::Arc::new(bucket.ok().unwrap());
        let begin = |size| {
            let version = FileVersion { attributes: Default::default(), size, change_id: Default::default() };
            upload::Upload::new(&bucket, "", "", "a".into(), &version).err().map(|error| error.to_string())
        };
        assert_eq!([begin((5 << 40) + 1), begin(50_000_000_000_000), begin(50_000 << 30)], [None, None, None]);
        assert!(begin((50_000 << 30) + 1).unwrap().contains("10,000 parts of 5 GiB"));
    }

    #[test]
    fn every_timeout_leaves_time_to_repeat_the_request() {
        assert!([None, Some("1s"), Some("5m")].into_iter().all(|text| 2 * timeout(text).unwrap() < RETRY_FOR));
        assert!(["0s", "6m", "soon"].into_iter().all(|text| timeout(Some(text)).is_err()));
    }
}
