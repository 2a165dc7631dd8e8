//! A share as an S3 client sees it. curl signs the requests.

use std::{
    collections::BTreeMap,
    fs,
    os::unix::fs::{PermissionsExt, symlink},
    process::Command,
};

use super::*;

#[derive(Clone)]
struct S3Client(BTreeMap<String, String>);

impl S3Client {
    fn of(cluster: &Cluster, source: &str, flags: &str) -> Self {
        let (id, address) = (cluster.reserve("--rate 200Mbit/s --for 1h --wait"), cluster.socket(2, 7200));
        let shown =
            cluster.tenant(&format!("share {id} {source} --listen aidc={address} --env-out s3.env {flags}")).exits(0);
        assert_eq!(fs::metadata(cluster.path("s3.env")).unwrap().permissions().mode() & 0o777, 0o600);
        let lines = fs::read_to_string(cluster.path("s3.env")).unwrap();
        let client =
            Self(lines.lines().map(|line| line.split_once('=').map(|(a, b)| (a.into(), b.into())).unwrap()).collect());
        assert!(!shown.stdout.contains(&client.0["AWS_SECRET_ACCESS_KEY"]));
        client
    }

    /// The status, the head and the body. curl signs a query as it stands, so that must be sorted and encoded.
    fn ask(&self, route: &str, flags: &[&str]) -> (u16, String, Vec<u8>) {
        let (mut curl, env) = (Command::new("curl"), &self.0);
        curl.args(["-sSi", "--noproxy", "*", "--path-as-is", "-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD"])
            .args(flags);
        curl.arg("--aws-sigv4").arg(format!("aws:amz:{}:s3", env["AWS_REGION"]));
        curl.arg("-u").arg(format!("{}:{}", env["AWS_ACCESS_KEY_ID"], env["AWS_SECRET_ACCESS_KEY"]));
        curl.args(env.get("AWS_CA_BUNDLE").into_iter().flat_map(|file| ["--cacert", file]));
        let output =
            curl.arg(format!("{}/{}{route}", env["AWS_ENDPOINT_URL"], env["SPANLEASE_BUCKET"])).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let end = output.stdout.windows(4).position(|it| it == b"\r\n\r\n").unwrap();
        let head = String::from_utf8(output.stdout[..end].into()).unwrap();
        (head[9..12].parse().unwrap(), head, output.stdout[end + 4..].into())
    }

    fn error(&self, route: &str, flags: &[&str]) -> String {
        let (status, _, body) = self.ask(route, flags);
        format!("{status} {}", fields(&body, "Code").concat())
    }

    /// All pages of two entries. `query` sorts after `max-keys`.
    fn list(&self, is_shallow: bool, query: &str) -> Vec<String> {
        let (mut all, mut token, delimiter) =
            (Vec::new(), String::new(), if is_shallow { "delimiter=%2F&" } else { "" });
        loop {
            let (status, _, page) = self.ask(&format!("?{token}{delimiter}list-type=2&max-keys=2{query}"), &[]);
            assert_eq!(status, 200, "{}", String::from_utf8_lossy(&page));
            all.extend(fields(&page, "Key").into_iter().chain(fields(&page, "CommonPrefixes><Prefix")));
            match fields(&page, "NextContinuationToken").pop() {
                Some(next) => token = format!("continuation-token={next}&"),
                None => {
                    all.sort();
                    return all;
                }
            }
        }
    }

    /// Of a share that has what [`KEYS`] says, with `big` as the first.
    fn assert_reads(&self, big: &[u8]) {
        assert_eq!(self.list(false, ""), KEYS);
        assert_eq!(self.list(true, ""), ["big", "empty", "set-1", "set/"]);
        assert_eq!(self.list(true, "&prefix=set%2F"), ["set/a", "set/b/"]);
        assert_eq!(self.list(false, "&prefix=set%2Fb"), ["set/b/c", "set/b/d"]);
        assert_eq!(self.list(false, "&prefix=set%2F&start-after=set%2Fb%2Fc"), ["set/b/d"]);
        assert!(
            ["none", "..%2F", "set%2F..%2F", "%2F", "big%2F"]
                .iter()
                .all(|it| self.list(false, &format!("&prefix={it}")).is_empty())
        );
        assert_eq!(fields(&self.ask("?marker=set%2Fa&prefix=set%2F", &[]).2, "Key"), ["set/b/c", "set/b/d"]);

        let (status, head, body) = self.ask("/big", &[]);
        assert!(status == 200 && body == big);
        let tag = fields(&self.ask("?list-type=2&prefix=big", &[]).2, "ETag").concat().replace("&quot;", "\"");
        assert!(head.contains(&format!("etag: {tag}")) && tag.ends_with("-1\""), "{tag} in {head}");
        assert_contains(&self.ask("/big", &["-I"]).1, "content-length: 3000000");
        for first in (0..2_000_000).step_by(500_000) {
            let (status, _, part) =
                self.ask("/big", &["-r", &format!("{first}-{}", first + 499_999), "-H", &format!("If-Match: {tag}")]);
            assert!(status == 206 && part == big[first..first + 500_000]);
        }
        assert!(self.ask("/big", &["-r", "-7"]).2 == big[big.len() - 7..]);
        assert_eq!(
            (self.ask("/empty", &[]).0, self.ask("/big", &["-H", &format!("If-None-Match: {tag}")]).0),
            (200, 304)
        );
        assert_eq!(self.error("/big", &["-H", "If-Match: other"]), "412 PreconditionFailed");
        assert_eq!(self.error("/big", &["-r", "3000000-"]), "416 InvalidRange");
        for key in ["/none", "/set", "/set/", "/../secret", "/set/../big", "/..%5Csecret"] {
            assert_eq!(self.error(key, &[]), "404 NoSuchKey", "{key}");
        }
        for method in ["PUT", "DELETE", "POST"] {
            assert_eq!(self.error("/big", &["-X", method]), "403 AccessDenied");
        }
    }
}

const KEYS: [&str; 6] = ["big", "empty", "set-1", "set/a", "set/b/c", "set/b/d"];

fn fields(document: &[u8], name: &str) -> Vec<String> {
    let rest =
        str::from_utf8(document).unwrap().split(&format!("<{name}>")).skip(1).map(String::from).collect::<Vec<_>>();
    rest.iter().map(|rest| rest.split('<').next().unwrap().into()).collect()
}

fn size_of(key: &str) -> u64 {
    match key {
        "big" => 3_000_000,
        "empty" => 0,
        _ => 10,
    }
}

#[test]
fn a_directory_is_a_bucket_that_only_its_own_key_reads() {
    let cluster = Cluster::direct(400).allowing_loopback();
    let file = |key: &str| cluster.path("hq-root/data").join(key);
    KEYS.into_iter().chain(["../secret"]).for_each(|key| write_noise(&file(key), size_of(key)));
    symlink("../secret", file("outside")).and(symlink("nowhere", file("set/broken"))).unwrap();
    let client = S3Client::of(&cluster, "hq:/data", "--cert-out share.pem");
    assert!(client.0["AWS_ENDPOINT_URL"].starts_with("https://"));
    client.assert_reads(&fs::read(file("big")).unwrap());

    symlink("..", file("set/up")).unwrap();
    write_noise(&file("ü +&\n"), 1);
    assert_eq!(client.list(false, "").len(), KEYS.len() + 1);
    assert_eq!(
        fields(&client.ask("?encoding-type=url&list-type=2&prefix=%C3%BC", &[]).2, "Key"),
        ["%C3%BC%20%2B%26%0A"]
    );

    for (name, refusal) in [
        ("AWS_ACCESS_KEY_ID", "403 InvalidAccessKeyId"),
        ("AWS_SECRET_ACCESS_KEY", "403 SignatureDoesNotMatch"),
        ("SPANLEASE_BUCKET", "404 NoSuchBucket"),
    ] {
        let mut other = client.clone();
        other.0.get_mut(name).unwrap().push('0');
        assert_eq!(other.error("/big", &[]), refusal);
    }
    let shown =
        cluster.tenant("list reservations --json").stdout + &cluster.agents["aidc"].log() + &cluster.broker.log();
    assert!(["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"].iter().all(|name| !shown.contains(&client.0[*name])));
    cluster
        .tenant("share 0 hq:/data --listen aidc=0.0.0.0:7201 --env-out s3.env")
        .fails(2, "the address that readers use");
}

#[test]
fn a_prefix_in_a_bucket_is_shared_like_a_directory() {
    let mut cluster = Cluster::direct(400).allowing_loopback();
    let store = ObjectStore::start(cluster.address(9));
    for key in KEYS.into_iter().chain(["../secret"]) {
        write_noise(&cluster.path("files/data").join(key), size_of(key));
        store.put(&format!("root/data/{key}").replace("data/../", ""), &cluster.path("files/data").join(key));
    }
    let mut agent = cluster.agent_command("hq", "--root s3://bucket/root");
    agent.envs(store.environment());
    cluster.start_agent_as("hq", agent);
    let client = S3Client::of(&cluster, "hq:/data", "");
    client.assert_reads(&fs::read(cluster.path("files/data/big")).unwrap());

    let mut curl = Command::new("curl");
    curl.args(["-sSf", "--noproxy", "*", "--oauth2-bearer", &client.0["AWS_SECRET_ACCESS_KEY"]]);
    let page = run(curl.arg(format!("{}/set/", client.0["AWS_ENDPOINT_URL"]))).exits(0).stdout;
    assert!(page.contains("href=\"a\"") && page.contains("href=\"b/\""), "{page}");

    let (id, address) = (cluster.reserve("--rate 10Mbit/s --for 1h --wait"), cluster.socket(2, 7201));
    cluster.tenant(&format!("share {id} hq:/none --listen aidc={address}")).fails(3, "no key starts with that");
}
