//! Who may use a share or a forward.

use std::{fs, net::IpAddr, process::Command};

use rustix::process::Signal;
use serde_json::json;

use super::*;

/// As strict as Python 3.13 is by default.
const PYTHON_READER: &str = "import ssl, sys, urllib.request as u
context = ssl.create_default_context(cafile='share.pem')
context.verify_flags |= ssl.VERIFY_X509_STRICT
request = u.Request(sys.argv[1], headers={'Authorization': 'Bearer ' + open('token').read().strip()})
print(u.build_opener(u.ProxyHandler({}), u.HTTPSHandler(context=context)).open(request).read().decode(), end='')";
/// curl's exit code for a certificate that it cannot verify.
const UNTRUSTED: i32 = 60;

fn with_sample() -> (Cluster, String) {
    let cluster = Cluster::direct(100).allowing_loopback();
    fs::write(cluster.path("hq-root/sample"), "canary").unwrap();
    let id = cluster.reserve("--rate 50Mbit/s --for 1h --wait");
    (cluster, id)
}

fn curl(cluster: &Cluster, line: &str) -> Ran {
    run(Command::new("curl").args(["-sS", "--noproxy", "*"]).args(line.split(' ')).current_dir(cluster.dir.path()))
}

#[test]
fn a_share_s_certificate_is_its_own_and_outlasts_a_restart() {
    let (mut cluster, id) = with_sample();
    let share = |port, flags: &str| format!("share {id} hq:/ --listen aidc={} {flags}", cluster.socket(2, port));
    cluster.tenant(&share(7200, "-q")).fails(2, "--token-out");
    cluster.tenant(&share(7201, "--cert-out other.pem")).exits(0);
    let created = cluster.tenant(&share(7200, "--token-out token --cert-out share.pem --json")).exits(0).json();
    assert_eq!(created["certificate"], fs::read_to_string(cluster.path("share.pem")).unwrap());
    let (url, token) = (created["url"].as_str().unwrap(), fs::read_to_string(cluster.path("token")).unwrap());
    let read = format!("-f --oauth2-bearer {} {url}sample", token.trim());

    assert_eq!(curl(&cluster, &format!("--cacert share.pem {read}")).exits(0).stdout, "canary");
    curl(&cluster, &read).exits(UNTRUSTED);
    curl(&cluster, &format!("--cacert other.pem {read}")).exits(UNTRUSTED);
    curl(&cluster, &format!("--cacert share.pem -f {url}sample")).fails(22, "401");
    assert_eq!(curl(&cluster, &read.replace("https:", "http:")).stdout, "");
    write_noise(&cluster.path("hq-root/big"), 4_000_000);
    curl(&cluster, &format!("--cacert share.pem -o big {}", read.replace("/sample", "/big"))).exits(0);
    assert_same_tree(&cluster.path("hq-root/big"), &cluster.path("big"));

    cluster.start_agent("aidc", &cluster.allow_net());
    wait_until("the share", || curl(&cluster, &format!("--cacert share.pem {read}")).stdout == "canary");
    let mut python = Command::new("python3");
    python.args(["-c", PYTHON_READER, &format!("{url}sample")]).current_dir(cluster.dir.path());
    assert_eq!(run(&mut python).exits(0).stdout, "canary");
}

#[test]
fn no_request_and_no_stored_record_makes_a_share_without_a_token() {
    let (mut cluster, id) = with_sample();
    let addresses = [7200, 7201].map(|port| cluster.socket(2, port));
    let shares = addresses.map(|address| {
        let listen = json!({"endpoint": "aidc", "address": address});
        let request = json!({"source": {"endpoint": "hq", "path": "/"}, "listen": listen, "require_token": false});
        let (_, share) = cluster.post("acme.context", &format!("/v1/reservations/{id}/shares"), &request);
        assert_contains(&share["token"], "sls_");
        let share = share["id"].as_str().unwrap().to_owned();
        wait_until("the share", || cluster.service(&id, &share)["state"] == "active");
        curl(&cluster, &format!("-f http://{address}/sample")).fails(22, "401");
        share
    });

    // Both as an earlier release has stored them. The second keeps a digest in the broker's own terms, so that it is the
    // agent that has to refuse it, as it must with a kept grant while the broker is away.
    cluster.agent("aidc").kill();
    wait_until("the broker to miss the agent", || {
        shares.iter().all(|share| cluster.service(&id, share)["state"] == "pending")
    });
    let strip = r#"UPDATE tasks SET record = regexp_replace(
        regexp_replace(record, '("path":"/","token_digest":)"[^"]*","masked_token":"[^"]*","tls":false', '\1null', 'g'),
        '(:7200"},"require_token":false},"token_digest":)"[^"]*","masked_token":"[^"]*"', '\1null'),
        revision = revision + 1
        WHERE id IN (SELECT id FROM tasks FOR UPDATE SKIP LOCKED)
        RETURNING record LIKE '%"token_digest":null%"token_digest":null%"token_digest":null%'"#;
    wait_until("a moment when the broker is not writing the record", || {
        cluster.broker.signal(Signal::STOP);
        let stripped = cluster.sql(strip).inspect_err(|_| cluster.broker.signal(Signal::CONT));
        stripped.inspect(|all| assert!(all)).is_ok()
    });
    cluster.restart_broker();
    let state_on_refusal = |cluster: &Cluster, share: &str, field: &str| {
        let refused = |it: &Value| it[field].to_string().contains("without a token");
        wait_for("the refusal", || Some(cluster.service(&id, share)).filter(refused))["state"].clone()
    };
    // Until then the signed grants still have the digests.
    assert_eq!(state_on_refusal(&cluster, &shares[0], "error"), "failed");
    fs::remove_file(cluster.path("aidc-agent/grants.json")).unwrap();
    cluster.start_agent("aidc", &cluster.allow_net());
    assert_eq!(state_on_refusal(&cluster, &shares[1], "notice"), "pending");
    assert!(addresses.into_iter().all(is_refused));
}

#[test]
fn a_forward_lets_in_only_the_agent_s_prefixes_or_its_own() {
    let (cluster, id) = with_sample();
    let server = TcpListener::bind(cluster.socket(2, 0)).unwrap();
    let back = server.local_addr().unwrap();
    echo(server);
    let forward = |port, flags: &str| {
        cluster.tenant(&format!("forward {id} --listen hq={} --to aidc={back} -q {flags}", cluster.socket(1, port)))
    };
    let gets_in = |client: IpAddr, port| {
        let connected = cluster.runtime.block_on(async {
            let socket = tokio::net::TcpSocket::new_v4().unwrap();
            socket.bind((client, 0).into()).unwrap();
            socket.connect(cluster.socket(1, port)).await?.into_std()
        });
        let pinged = connected.and_then(|stream| stream.set_nonblocking(false).and_then(|()| ping(&patient(stream))));
        pinged.map_err(|error| assert_ne!(error.kind(), io::ErrorKind::WouldBlock)).is_ok()
    };
    let (neighbour, stranger) = (cluster.address(9), IpAddr::from([127, 1, 0, 9]));

    let plain = forward(7100, "").exits(0).stdout;
    assert!(gets_in(neighbour, 7100) && !gets_in(stranger, 7100));
    let notice = || cluster.service(&id, plain.trim())["notice"].to_string();
    wait_until("the notice", || notice().contains("127.1.0.9 is not within the agent's --allow-net"));

    let named = forward(7101, "--allow-from 127.1.0.0/24").exits(0).stdout;
    assert!(gets_in(stranger, 7101) && !gets_in(neighbour, 7101));
    assert_eq!(cluster.service(&id, named.trim())["allow_from"], json!(["127.1.0.0/24"]));

    forward(7102, "--allow-from 127.1.0.9/24").fails(2, "write 127.1.0.0/24");
    forward(7102, "--allow-from gpu1").fails(2, "a prefix or an IP address");
    forward(7102, &"--allow-from 127.1.0.9 ".repeat(17)).fails(2, "at most 16 prefixes");
}

#[cfg(target_os = "linux")]
#[test]
fn a_share_off_loopback_has_tls_unasked() {
    if !is_root("shares off loopback") {
        return;
    }
    let (dir, gateway, host) = (tempfile::tempdir().unwrap(), Namespace::new(), Namespace::new());
    gateway.join(&host, "lan", "10.2.0");
    let spanlease = |context: &str, line: &str| gateway.spanlease(dir.path(), context, line);
    let mut broker = Daemon::start(&mut spanlease("", "server --dir d"), dir.path().join("broker.log"));
    broker.wait_for_log("serving", 1);
    fs::write(dir.path().join("wan.toml"), topology(&["line hq aidc 100"])).unwrap();
    for line in ["topology apply wan.toml", "tenant create acme"] {
        run(&mut spanlease("d/admin.context", line)).exits(0);
    }
    fs::create_dir(dir.path().join("root")).and(fs::write(dir.path().join("root/sample"), "canary")).unwrap();
    let _agents = [("hq", "4433-4442"), ("aidc", "4443-4452")].map(|(name, ports)| {
        run(&mut spanlease("d/admin.context", &format!("agent invite {name} --site {name} --tenant acme"))).exits(0);
        let line = format!(
            "agent run --dir {name} --invite {name}.invite --root root --ports {ports} --bind 10.2.0.1 \
             --allow-net 10.2.0.0/24 --allow-net 0.0.0.0/32"
        );
        Daemon::start(&mut spanlease("", &line), dir.path().join(format!("{name}.log")))
    });
    let tenant = |line: &str| run(&mut spanlease("acme.context", line)).exits(0);
    wait_until("the agents", || {
        tenant("endpoint list --json").json().as_array().unwrap().iter().all(|it| it["online"] == true)
    });
    let id = tenant("reserve hq aidc --rate 10Mbit/s --for 1h --wait -q").stdout;
    for (address, port) in [("10.2.0.1", 7200), ("0.0.0.0", 7201)] {
        let shown =
            tenant(&format!("share {} hq:/ --listen aidc={address}:{port} --token-out token", id.trim())).stdout;
        assert_contains(&shown, "as https://");
        fs::write(dir.path().join("share.pem"), &shown[shown.find("-----BEGIN").unwrap()..]).unwrap();
        let mut python = host.command("python3 -c");
        python.args([PYTHON_READER, &format!("https://10.2.0.1:{port}/sample")]).current_dir(dir.path());
        assert_eq!(run(&mut python).exits(0).stdout, "canary");
    }
}
