//! A RESTCONF server that holds network slices, for the driver's tests and the end-to-end ones.

use std::{
    collections::{BTreeMap, HashMap},
    io::{self, BufRead, BufReader, Read, Write},
    mem,
    net::{SocketAddr, TcpListener, TcpStream},
    sync::{Arc, Mutex, MutexGuard},
    thread,
};

use serde_json::{Value, json};

pub(crate) const LOGIN: &str = "broker:canary";
pub(crate) const AUTHORIZATION: &str = "Basic YnJva2VyOmNhbmFyeQ==";
pub(crate) const SERVICES: &str = "ietf-network-slice-service:network-slice-services";
const SERVICE: &str = "ietf-network-slice-service:slice-service";
const MEDIA_TYPE: &str = "application/yang-data+json";

type Response = (u16, Value);

#[derive(Default)]
pub(crate) struct Carrier {
    pub(crate) slices: BTreeMap<String, Value>,
    /// Every slice that was accepted, as it was sent.
    pub(crate) written: Vec<Value>,
    /// The status and error tag that every edit gets.
    pub(crate) deny: Option<(u16, &'static str)>,
    /// Another client's slice, which lands just before the next edit.
    pub(crate) rival: Option<Value>,
    /// What a slice's `status` becomes when it is written. By default it is up.
    pub(crate) status: Option<Value>,
    /// The answer to every request, as from something that is no RESTCONF server.
    pub(crate) impostor: Option<Response>,
    /// Errors have no body, as RFC 8040 allows.
    pub(crate) terse: bool,
    /// As with Clixon, an error is in no array, and there are no entity tags.
    pub(crate) like_clixon: bool,
    /// The password no longer works. The token still does.
    pub(crate) expired: bool,
    /// The next edit gets 429, and is asked to wait for this many seconds.
    pub(crate) retry_after: Option<u64>,
    /// The connection closes before the next edit is made.
    pub(crate) lose_edit: bool,
    /// The next edit is made, and the connection closes with no answer.
    pub(crate) lose_answer: bool,
    /// The next edit is made, and its client waits for as long as it likes.
    pub(crate) hang: bool,
    pub(crate) requests: usize,
    revision: u64,
}

struct Request {
    method: String,
    path: String,
    headers: HashMap<String, String>,
    body: Value,
}

fn error(status: u16, tag: &str, message: &str) -> Response {
    let error = json!({"error-type": "application", "error-tag": tag, "error-message": message});
    (status, json!({"ietf-restconf:errors": {"error": [error]}}))
}

/// The same data in another legal form: lists in another order, and identities with their module's name.
fn restate(value: &mut Value) {
    match value {
        Value::Array(items) => {
            items.reverse();
            items.iter_mut().for_each(restate);
        }
        Value::Object(members) => {
            for (key, value) in members {
                match value.as_str() {
                    Some(name) if key.ends_with("type") => *value = json!(format!("ietf-network-slice-service:{name}")),
                    _ => restate(value),
                }
            }
        }
        _ => {}
    }
}

impl Carrier {
    pub(crate) fn store(&mut self, slice: Value) {
        self.revision += 1;
        self.slices.insert(slice["id"].as_str().unwrap().into(), slice);
    }

    fn etag(&self) -> String {
        format!("\"{}\"", self.revision)
    }

    fn answer(&mut self, request: &Request) -> Response {
        let header = |name: &str| request.headers.get(name).map_or("", String::as_str);
        if let Some(response) = &self.impostor {
            return response.clone();
        }
        if ![AUTHORIZATION, "Bearer canary"].contains(&header("authorization")) {
            return error(401, "access-denied", &format!("{} is not known", header("authorization")));
        }
        if self.expired && header("authorization") == AUTHORIZATION {
            return error(401, "access-denied", "log in again");
        }
        if request.path == "/restconf/yang-library-version" {
            return (200, json!({"ietf-restconf:yang-library-version": "2019-01-04"}));
        }
        let Some(rest) = request.path.strip_prefix(&format!("/restconf/data/{SERVICES}")) else {
            return (404, Value::Null);
        };
        if header("accept") != MEDIA_TYPE || (!request.body.is_null() && header("content-type") != MEDIA_TYPE) {
            return error(415, "invalid-value", "wrong media type");
        }
        let id = rest.strip_prefix("/slice-service=");
        match (request.method.as_str(), id) {
            ("GET", None) if !self.slices.is_empty() => {
                (200, json!({SERVICES: {"slice-service": Vec::from_iter(self.slices.values())}}))
            }
            ("GET", Some(id)) if self.slices.contains_key(id) => (200, json!({SERVICE: [self.slices[id]]})),
            ("GET", _) => error(404, "invalid-value", "no such resource"),
            _ => self.edit(request, id),
        }
    }

    fn edit(&mut self, request: &Request, id: Option<&str>) -> Response {
        if let Some(slice) = self.rival.take() {
            self.store(slice);
        }
        if request.headers.get("if-match").is_some_and(|etag| *etag != self.etag()) {
            return error(412, "operation-failed", "the entity tag is stale");
        }
        if let Some((status, tag)) = self.deny {
            return error(status, tag, "the carrier says no");
        }
        let mut slice = request.body[SERVICE][0].clone();
        let status = match (request.method.as_str(), id, slice["id"].as_str()) {
            ("DELETE", Some(id), None) if self.slices.remove(id).is_some() => {
                self.revision += 1;
                return (204, Value::Null);
            }
            ("DELETE", ..) => return error(409, "data-missing", "no such slice"),
            ("POST", None, Some(key)) if self.slices.contains_key(key) => {
                return error(409, "resource-denied", "it exists");
            }
            ("POST", None, Some(_)) => 201,
            ("PUT", Some(id), Some(key)) if id == key => 204,
            _ => return error(400, "invalid-value", "the method, path and body do not agree"),
        };
        self.written.push(slice.clone());
        restate(&mut slice);
        slice["status"]["oper-status"] = json!({"status": "ietf-vpn-common:op-up"});
        if let Some(status) = &self.status {
            slice["status"] = status.clone();
        }
        self.store(slice);
        (status, Value::Null)
    }
}

fn read_request(stream: impl Read) -> io::Result<Request> {
    let mut reader = BufReader::new(stream);
    let lines = reader.by_ref().lines().take_while(|line| !line.as_ref().is_ok_and(String::is_empty));
    let lines: Vec<String> = lines.collect::<Result<_, _>>()?;
    let mut words = lines.first().ok_or(io::ErrorKind::UnexpectedEof)?.split(' ').map(str::to_owned);
    let headers = lines.iter().filter_map(|line| line.split_once(": "));
    let headers: HashMap<_, _> = headers.map(|(name, value)| (name.to_lowercase(), value.to_owned())).collect();
    let mut body = vec![0; headers.get("content-length").map_or(0, |length| length.parse().unwrap())];
    reader.read_exact(&mut body)?;
    let body = serde_json::from_slice(&body).unwrap_or_default();
    Ok(Request { method: words.next().unwrap(), path: words.next().unwrap(), headers, body })
}

fn serve(mut stream: impl Read + Write, carrier: &Mutex<Carrier>) -> io::Result<()> {
    let request = read_request(&mut stream)?;
    let mut carrier = carrier.lock().unwrap();
    carrier.requests += 1;
    let is_edit = request.method != "GET";
    if is_edit && mem::take(&mut carrier.lose_edit) {
        return Ok(());
    }
    let ((status, mut body), mut head) = match carrier.retry_after.take_if(|_| is_edit) {
        Some(seconds) => ((429, Value::Null), format!("retry-after: {seconds}\r\n")),
        None => (carrier.answer(&request), String::new()),
    };
    if is_edit && mem::take(&mut carrier.lose_answer) {
        return Ok(());
    }
    if is_edit && mem::take(&mut carrier.hang) {
        drop(carrier);
        return io::copy(&mut stream, &mut io::sink()).map(drop);
    }
    if !carrier.like_clixon {
        head += &format!("etag: {}\r\n", carrier.etag());
    } else if let Some(errors) = body.pointer_mut("/ietf-restconf:errors/error") {
        *errors = errors[0].take();
    }
    let terse = carrier.terse && status >= 400;
    drop(carrier);
    let body = if body.is_null() || terse { String::new() } else { body.to_string() };
    head += &format!("content-type: {MEDIA_TYPE}\r\ncontent-length: {}", body.len());
    stream.write_all(format!("HTTP/1.1 {status} -\r\nconnection: close\r\n{head}\r\n\r\n{body}").as_bytes())?;
    stream.flush()
}

pub(crate) struct Mock {
    pub(crate) address: SocketAddr,
    carrier: Arc<Mutex<Carrier>>,
}

impl Mock {
    /// `wrap` can put TLS around each connection.
    pub(crate) fn start<S: Read + Write + Send + 'static>(wrap: impl Fn(TcpStream) -> S + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mock = Self { address: listener.local_addr().unwrap(), carrier: Arc::default() };
        let carrier = mock.carrier.clone();
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let (stream, carrier) = (wrap(stream), carrier.clone());
                thread::spawn(move || serve(stream, &carrier));
            }
        });
        mock
    }

    pub(crate) fn carrier(&self) -> MutexGuard<'_, Carrier> {
        self.carrier.lock().unwrap()
    }
}
