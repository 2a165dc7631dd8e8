//! Messages between the broker and a controller, signed with the lab's secret.

use std::process::Command;

use chrono::Utc;
use serde_json::Value;
use spanlease_model::{Secret, controller::signature_headers};

use super::{Cluster, LAB_SECRET, run};

/// Returns the status and the body, which is null if there is none.
pub(crate) fn post_signed(url: &str, secret: &str, message: &Value) -> (u16, Value) {
    let body = message.to_string();
    let mut curl = Command::new("curl");
    curl.args(["-sS", "--noproxy", "*", "-w", "%{http_code}", "-d", &body, url]);
    for (name, value) in signature_headers(&Secret::new(secret), "test", Utc::now(), body.as_bytes()).unwrap() {
        curl.args(["-H", &format!("{name}: {value}")]);
    }
    let output = run(&mut curl).exits(0).stdout;
    let (body, status) = output.split_at(output.len() - 3);
    (status.parse().unwrap(), if body.is_empty() { Value::Null } else { serde_json::from_str(body).unwrap() })
}

impl Cluster {
    /// Calls the broker back as the lab's controller, and returns the status.
    pub(crate) fn call_back(&self, message: &Value) -> u16 {
        let broker = self.context("broker/admin.context");
        post_signed(&format!("{}/v1/controllers/lab/callbacks", broker["url"].as_str().unwrap()), LAB_SECRET, message).0
    }
}
