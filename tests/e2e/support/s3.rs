//! SeaweedFS on a loopback address of its own, with one bucket, and curl as an independent client.

use std::{fs, net::IpAddr, path::Path, process::Command};

use serde_json::json;
use tempfile::TempDir;

use super::{Daemon, wait_until};

pub(crate) const S3_KEY_ID: &str = "canary-key-id";
pub(crate) const S3_SECRET: &str = "canary-secret-key";

pub(crate) struct ObjectStore {
    pub(crate) server: Daemon,
    url: String,
    _dir: TempDir,
}

impl ObjectStore {
    pub(crate) fn start(address: IpAddr) -> Self {
        // It names sockets in /tmp after its ports, so those must differ too.
        let (dir, base) = (tempfile::tempdir().unwrap(), rand::random_range(1100..2000) * 10);
        let credentials = [json!({"accessKey": S3_KEY_ID, "secretKey": S3_SECRET})];
        let identity =
            json!({"name": "test", "credentials": credentials, "actions": ["Admin", "Read", "Write", "List"]});
        fs::write(dir.path().join("s3.json"), json!({"identities": [identity]}).to_string()).unwrap();
        let ports =
            ["master", "volume", "filer", "s3"].iter().zip(base..).map(|(part, port)| format!("-{part}.port={port}"));
        let line = format!(
            "server -dir=. -ip={address} -ip.bind={address} -s3.ip.bind={address} -master.telemetry=false -s3 \
             -s3.config=s3.json -s3.port.iceberg=0 -volume.max=64 -master.volumeSizeLimitMB=512 -volume.minFreeSpace=0 \
             -volume.preStopSeconds=0 -filer.localSocket=filer.sock -s3.localSocket=s3.sock"
        );
        let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/target/tools/bin/weed"));
        command.args(line.split_whitespace()).args(ports).current_dir(dir.path()).env_clear().env("HOME", dir.path());
        let server = Daemon::start(&mut command, dir.path().join("weed.log"));
        let mut store = Self { server, url: format!("http://{address}:{}", base + 3), _dir: dir };
        wait_until("the object store", || {
            assert!(store.server.exit_code().is_none(), "{}", store.server.log());
            store.curl("", &["-X", "PUT"]);
            store.curl("/ready", &["-X", "PUT", "-d", "yes"]).is_some()
        });
        store
    }

    pub(crate) fn environment(&self) -> Vec<(&'static str, String)> {
        let values =
            [("AWS_ENDPOINT_URL", &*self.url), ("AWS_ACCESS_KEY_ID", S3_KEY_ID), ("AWS_SECRET_ACCESS_KEY", S3_SECRET)];
        values.map(|(name, value)| (name, value.into())).into()
    }

    /// `route` follows the bucket's name. `None` unless it succeeds.
    pub(crate) fn curl(&self, route: &str, extra: &[&str]) -> Option<Vec<u8>> {
        let mut curl = Command::new("curl");
        curl.args(["-sf", "--noproxy", "*", "--max-time", "60", "--aws-sigv4", "aws:amz:us-east-1:s3"]);
        curl.args(["-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD", "-H", "content-type: application/octet-stream"]);
        curl.arg("-u").arg(format!("{S3_KEY_ID}:{S3_SECRET}")).args(extra);
        let output = curl.arg(format!("{}/bucket{route}", self.url)).output().unwrap();
        output.status.success().then_some(output.stdout)
    }

    /// `key` is as it stands in a URL.
    pub(crate) fn get(&self, key: &str) -> Option<Vec<u8>> {
        self.curl(&format!("/{key}"), &[])
    }

    /// Like any S3 client it repeats a request after a 5xx, which SeaweedFS can give while it makes a bucket's volumes.
    pub(crate) fn put(&self, key: &str, file: &Path) {
        let body = format!("@{}", file.display());
        self.curl(&format!("/{key}"), &["--retry", "4", "-X", "PUT", "--data-binary", &body]).unwrap();
    }

    fn fields(&self, query: &str, field: &str) -> Vec<String> {
        let document = String::from_utf8(self.curl(query, &[]).unwrap()).unwrap();
        let rest = document.split(&format!("<{field}>")).skip(1).map(String::from).collect::<Vec<_>>();
        rest.iter().map(|rest| rest.split('<').next().unwrap().into()).collect()
    }

    /// The first 1,000 that start with `prefix`, without directories' markers.
    pub(crate) fn keys(&self, prefix: &str) -> Vec<String> {
        let mut keys = self.fields(&format!("?list-type=2&prefix={}", prefix.replace('/', "%2F")), "Key");
        keys.retain(|key| !key.ends_with('/'));
        keys.sort();
        keys
    }

    pub(crate) fn open_uploads(&self) -> usize {
        self.fields("?uploads=", "UploadId").len()
    }
}

impl Drop for ObjectStore {
    fn drop(&mut self) {
        self.server.kill();
    }
}
