//! The REST client. It retries while the broker is unavailable, and each POST has one idempotency key for all its tries.

use std::{
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::Context as _;
use reqwest::{Method, RequestBuilder, Response, header};
use serde::{Serialize, de::DeserializeOwned};
use spanlease_api_types::task::{Task, TaskKind};
use spanlease_model::{
    Invalid, Page,
    context::Context,
    files::LARGEST_FILE_PAGE,
    problem::{Code, Failure, Problem},
};
use uuid::Uuid;

use crate::input::read_file;

/// Every request is safe to repeat, so a broker that is restarting gets this many tries.
const TRIES: u32 = 4;
/// The longest that the broker may stay silent. Event streams say something every 5 s.
const READ_TIMEOUT: Duration = Duration::from_secs(20);
pub(crate) struct Client {
    pub(crate) context: Context,
    pub(crate) path: PathBuf,
    http: reqwest::Client,
}

/// A file that is about to get a secret. It is checked first, so that the secret is not made and then lost.
pub(crate) struct SecretFile<'a>(&'a Path);

impl SecretFile<'_> {
    pub(crate) fn write(&self, contents: &str) -> anyhow::Result<()> {
        spanlease_agent::write_private(self.0, contents.as_bytes())
            .with_context(|| format!("cannot write {}", self.0.display()))
    }
}

impl Client {
    pub(crate) fn open(path: Option<&Path>) -> anyhow::Result<Self> {
        let path = path.ok_or_else(|| {
            Invalid(
                "no context: set SPANLEASE_CONTEXT to a context file, such as the admin.context in the server's --dir"
                    .into(),
            )
        })?;
        let context = read_file(path, Context::parse)?;
        let builder = reqwest::Client::builder()
            .tls_backend_preconfigured(context.tls_config()?)
            .redirect(reqwest::redirect::Policy::none());
        let http = builder.no_proxy().connect_timeout(Duration::from_secs(5)).read_timeout(READ_TIMEOUT).build()?;
        Ok(Self { context, path: path.into(), http })
    }

    pub(crate) fn secret_file<'a>(&self, path: &'a Path) -> Result<SecretFile<'a>, Invalid> {
        let refused = |why: String| Invalid(format!("cannot write {}: {why}", path.display()));
        if path.canonicalize().is_ok_and(|path| self.path.canonicalize().is_ok_and(|own| own == path)) {
            return Err(refused("it is the context in use".into()));
        }
        if fs::symlink_metadata(path).is_ok_and(|existing| !existing.is_file()) {
            return Err(refused("it is not a regular file".into()));
        }
        let dir = path.parent().filter(|dir| !dir.as_os_str().is_empty()).unwrap_or(Path::new("."));
        tempfile::tempfile_in(dir).map(|_| SecretFile(path)).map_err(|error| refused(error.to_string()))
    }

    pub(crate) fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.http.request(method, format!("{}/v1{path}", self.context.url)).bearer_auth(self.context.token.expose())
    }

    /// One try. Any answer but success is an error.
    pub(crate) async fn send(&self, request: RequestBuilder) -> Result<Response, Failure> {
        let response = request.send().await.map_err(|error| {
            let cause = anyhow::Error::from(error).root_cause().to_string();
            let (code, what) =
                if cause.contains("certificate") { (Code::Forbidden, "trust") } else { (Code::Unavailable, "reach") };
            Failure::new(code, format!("cannot {what} the broker at {}: {cause}", self.context.url))
        })?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let not_from_broker = Failure::new(
            if status.is_server_error() { Code::Unavailable } else { Code::Internal },
            format!("{} answered {status}", self.context.url),
        );
        Err(response.json::<Problem>().await.map_or(not_from_broker, |problem| problem.failure))
    }

    async fn send_with_retries(&self, request: impl Fn() -> RequestBuilder) -> Result<Response, Failure> {
        for tried in 1..TRIES {
            match self.send(request()).await {
                Err(failure) if failure.code == Code::Unavailable => {
                    tokio::time::sleep(Duration::from_millis(250) * tried).await
                }
                answered => return answered,
            }
        }
        self.send(request()).await
    }

    async fn call<T: DeserializeOwned>(&self, request: impl Fn() -> RequestBuilder) -> anyhow::Result<T> {
        self.send_with_retries(request).await?.json().await.context("the broker's answer is not understood")
    }

    pub(crate) async fn get<T: DeserializeOwned>(&self, path: &str) -> anyhow::Result<T> {
        self.get_with(path, &[]).await
    }

    pub(crate) async fn get_with<T: DeserializeOwned>(
        &self,
        path: &str,
        filter: &[(&str, String)],
    ) -> anyhow::Result<T> {
        self.call(|| self.request(Method::GET, path).query(filter)).await
    }

    pub(crate) async fn put<T: DeserializeOwned>(&self, path: &str, body: &impl Serialize) -> anyhow::Result<T> {
        self.exchange(Method::PUT, path, body).await
    }

    /// Reads something, and writes back what `change` makes of it, unless somebody else has written in between.
    pub(crate) async fn update<T: Serialize + DeserializeOwned>(
        &self,
        path: &str,
        change: impl FnOnce(T) -> T,
    ) -> anyhow::Result<T> {
        let read = self.send_with_retries(|| self.request(Method::GET, path)).await?;
        let etag = read.headers().get(header::ETAG).cloned().context("the broker's answer has no ETag")?;
        let changed = change(read.json().await.context("the broker's answer is not understood")?);
        self.call(|| self.request(Method::PUT, path).header(header::IF_MATCH, &etag).json(&changed)).await
    }

    pub(crate) async fn exchange<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: &impl Serialize,
    ) -> anyhow::Result<T> {
        self.call(|| self.request(method.clone(), path).json(body)).await
    }

    /// A post that is answered with a task of this kind.
    pub(crate) async fn submit(&self, kind: TaskKind, path: &str, body: &impl Serialize) -> anyhow::Result<Task> {
        let answer: serde_json::Value = self.post(path, body).await?;
        kind.parse(&answer.to_string()).context("the broker's answer is not understood")
    }

    pub(crate) async fn post<T: DeserializeOwned>(&self, path: &str, body: &impl Serialize) -> anyhow::Result<T> {
        let key = Uuid::new_v4().to_string();
        self.call(|| self.request(Method::POST, path).header("idempotency-key", &key).json(body)).await
    }

    pub(crate) async fn delete(&self, path: &str) -> anyhow::Result<()> {
        Ok(self.send_with_retries(|| self.request(Method::DELETE, path)).await.map(drop)?)
    }

    /// Goes through all the pages of a list of files, and holds only one at a time.
    pub(crate) async fn each_file<T: DeserializeOwned>(
        &self,
        path: &str,
        filter: &[(&str, String)],
        mut each: impl FnMut(T) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let mut cursor = None;
        loop {
            let page = self.page(path, filter, LARGEST_FILE_PAGE as usize, cursor).await?;
            page.items.into_iter().try_for_each(&mut each)?;
            cursor = page.next_cursor;
            if cursor.is_none() {
                return Ok(());
            }
        }
    }

    async fn page<T: DeserializeOwned>(
        &self,
        path: &str,
        filter: &[(&str, String)],
        limit: usize,
        cursor: Option<String>,
    ) -> anyhow::Result<Page<T>> {
        let request = || self.request(Method::GET, path).query(filter).query(&[("limit", limit)]);
        self.call(|| request().query(&[("cursor", &cursor)])).await
    }

    /// Reads page after page, until there are `most` items.
    pub(crate) async fn list<T: DeserializeOwned>(
        &self,
        path: &str,
        filter: &[(&str, String)],
        most: usize,
    ) -> anyhow::Result<Vec<T>> {
        let (mut items, mut cursor) = (Vec::new(), None);
        while items.len() < most {
            let page = self.page(path, filter, (most - items.len()).min(500), cursor).await?;
            items.extend(page.items);
            cursor = page.next_cursor;
            if cursor.is_none() {
                break;
            }
        }
        Ok(items)
    }
}
