//! What a provider needs to serve tenants: users, tokens, keys, inboxes, meters and webhooks.

mod endpoints;
mod inboxes;
mod keys;
mod lists;
mod metering;
mod operating;
mod retention;
mod routes;
mod schedules;
mod sharing;
mod stale;
mod timeline;
mod tokens;
mod users;
mod webhooks;

use reqwest::header::HeaderMap;
use serde_json::Value;

use crate::support::*;

const PASSWORD: &str = "a long enough password";

#[derive(Debug)]
struct Answer {
    status: u16,
    headers: HeaderMap,
    /// Null unless it is JSON.
    body: Value,
}

impl Cluster {
    /// `line` is a method and a route. Redirects are not followed, and an event stream is not read.
    fn http(&self, line: &str, headers: &[(&str, &str)], body: &Value) -> Answer {
        let (method, route) = line.split_once(' ').unwrap();
        let url = format!("http://{}:7443{route}", self.address(200));
        let client = http_client(&url, None).build().unwrap();
        let request = client.request(method.parse().unwrap(), url).body(body.to_string());
        let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        self.runtime.block_on(async {
            let response = request.send().await.unwrap();
            let (status, headers) = (response.status().as_u16(), response.headers().clone());
            let is_json = headers.get("content-type").is_some_and(|kind| kind.as_bytes().ends_with(b"json"));
            Answer { status, headers, body: if is_json { response.json().await.unwrap() } else { Value::Null } }
        })
    }

    /// As the holder of `NAME.context`.
    fn call(&self, name: &str, line: &str, body: &Value) -> Answer {
        let token = self.context(&format!("{name}.context"))["token"].clone();
        self.http(line, &[("authorization", &format!("Bearer {}", token.as_str().unwrap()))], body)
    }

    #[track_caller]
    fn get(&self, name: &str, route: &str) -> Value {
        let answer = self.call(name, &format!("GET {route}"), &Value::Null);
        assert_eq!(answer.status, 200, "{answer:?}");
        answer.body
    }

    /// For a pattern with spaces in it.
    fn with_cron(&self, line: &str, cron: &str) -> Ran {
        run(self.command("acme.context", line).args(["--cron", cron]))
    }

    fn with(&self, name: &str, line: &str) -> Ran {
        run(&mut self.command(&format!("{name}.context"), line))
    }
}
