//! How services are refused, restarted and ended.

use serde_json::json;

use super::*;

#[test]
fn what_cannot_or_may_not_be_started_is_refused_with_its_cause() {
    let mut cluster = Cluster::direct(100);
    let id = cluster.reserve("--rate 10Mbit/s --for 1h --wait");
    let (front, back) = (cluster.socket(1, 7100), cluster.socket(2, 7101));
    let forward = |cluster: &Cluster, listen: &str, to: &str| {
        cluster.tenant(&format!("forward {id} --listen {listen} --to {to}"))
    };
    let (listen, to) = (format!("hq={front}"), format!("aidc={back}"));
    forward(&cluster, &listen, &to).fails(4, &format!("at hq, {} is not within the agent's --allow-net", front.ip()));
    cluster.start_agent("hq", &cluster.allow_net());
    forward(&cluster, &listen, &to).fails(4, "at aidc");
    cluster.start_agent("aidc", &cluster.allow_net());

    forward(&cluster, "hq=0.0.0.0:7100", &to).fails(4, "--allow-net 0.0.0.0/32");
    forward(&cluster, &listen, "aidc=0.0.0.0:80").fails(2, "not one host's address");
    forward(&cluster, &listen, "aidc=gpu1:80").fails(2, "with an IP address");
    forward(&cluster, &format!("hq={}:0", front.ip()), &to).fails(2, "between 1 and 65535");
    forward(&cluster, &listen, &format!("hq={back}")).fails(2, "the same endpoint");
    forward(&cluster, &listen, &format!("metro={back}")).fails(2, "not among the reservation's endpoints");
    for (nets, cause) in [
        ("hq=10.1.0.0/24", "two or more endpoints"),
        ("hq=10.1.0.0/16 --net aidc=10.1.2.0/24", "overlaps"),
        ("hq=10.1.0.1/24 --net aidc=10.2.0.0/24", "write 10.1.0.0/24"),
        ("hq=10.1.0.0/24 --net aidc=fd00::/64", "same address families"),
        ("hq=0.0.0.0/0 --net aidc=10.2.0.0/24", "not a prefix of hosts"),
    ] {
        cluster.tenant(&format!("route {id} --net {nets}")).fails(2, cause);
    }
    cluster
        .tenant(&format!("route {id} --net hq=10.1.0.0/24 --net aidc=10.2.0.0/24"))
        .fails(4, "--allow-net 10.1.0.0/24");
    assert_eq!(cluster.show(&id)["services"], json!([]));

    let taken = TcpListener::bind(front).unwrap();
    forward(&cluster, &listen, &to).fails(2, &format!("at hq, cannot listen on {front}"));
    cluster.tenant(&format!("share {id} hq:/missing --listen {to}")).fails(3, "at hq, the directory cannot be shared");
    wait_until("the failed share to stop listening", || is_refused(back));
    drop(taken);
    forward(&cluster, &listen, &to).exits(0);
    let states =
        cluster.show(&id)["services"].as_array().unwrap().iter().map(|it| it["state"].clone()).collect::<Vec<_>>();
    assert_eq!(states, ["failed", "failed", "active"]);

    cluster.tenant(&format!("release {id}")).exits(0);
    forward(&cluster, &listen, &to).fails(2, "has already ended");
}

#[test]
fn rest_creates_a_service_once_and_hides_it_from_others() {
    let cluster = Cluster::direct(100).allowing_loopback();
    cluster.admin("tenant create rival --out rival.context").exits(0);
    std::fs::create_dir(cluster.path("hq-root/secret-name")).unwrap();
    let id = cluster.reserve("--rate 10Mbit/s --for 1h --wait");
    let (route, address) = (format!("/v1/reservations/{id}/shares"), cluster.socket(2, 7200));
    let request = json!({
        "source": {"endpoint": "hq", "path": "/secret-name"},
        "listen": {"endpoint": "aidc", "address": address},
        "require_token": true,
    });
    let create =
        || cluster.curl("acme.context", "POST", &route, &["-d", &request.to_string(), "-H", "Idempotency-Key: k"]);
    let [first, again] = [create(), create()].map(|(status, body)| {
        assert_eq!(status, 201, "{body}");
        serde_json::from_str::<Value>(&body).unwrap()
    });
    let (share, token) = (first["id"].as_str().unwrap(), first["token"].as_str().unwrap());
    assert_eq!((&again["id"], &again["token"]), (&first["id"], &first["token"]));
    wait_until("the share", || cluster.service(&id, share)["state"] == "active");
    assert_eq!(cluster.show(&id)["services"].as_array().unwrap().len(), 1);

    let own = format!("/v1/reservations/{id}/services/{share}");
    assert_eq!(cluster.post("rival.context", &route, &request).0, 404);
    assert_eq!(cluster.curl("rival.context", "GET", &own, &[]).0, 404);
    assert_eq!(cluster.curl("rival.context", "POST", &format!("{own}/close"), &[]).0, 404);
    let (for_tenant, for_operator) =
        (cluster.curl("acme.context", "GET", &own, &[]).1, cluster.admin(&format!("show {id} --json")).stdout);
    assert!(
        for_tenant.contains("secret-name") && !(for_operator.clone() + &cluster.events(&id)).contains("secret-name")
    );
    let logs = cluster.agents.values().chain([&cluster.broker]).map(Daemon::log).collect::<String>();
    assert!(![for_tenant, for_operator, logs].concat().contains(token));

    for _ in 0..2 {
        assert_contains(cluster.tenant(&format!("close {id} {share}")).exits(0).stdout, "closed");
    }
    wait_until("the listener to close", || is_refused(address));
}

#[test]
fn a_forward_comes_back_after_either_agent_is_killed_even_with_no_broker() {
    let mut cluster = Cluster::direct(100).allowing_loopback();
    let id = cluster.reserve("--rate 10Mbit/s --for 1h --wait");
    let (forward, front, server) = cluster.forward(&id, 7100);
    echo(server);
    let working =
        || wait_for("the forward", || TcpStream::connect(front).ok().map(patient).filter(|it| ping(it).is_ok()));
    for name in ["hq", "aidc"] {
        let old = working();
        cluster.agent(name).kill();
        cluster.start_agent(name, &cluster.allow_net());
        assert_reset(&old);
    }

    let old = working();
    cluster.broker.kill();
    for name in ["aidc", "hq"] {
        cluster.agent(name).kill();
        let agent =
            Daemon::start(&mut cluster.agent_command(name, &cluster.allow_net()), cluster.path(&format!("{name}.log")));
        cluster.agents.insert(name.into(), agent);
        working();
    }
    assert_reset(&old);

    // The broker hears of those restarts only now, which must not break what has been connected since.
    let (kept, restarts) = (working(), |cluster: &Cluster| cluster.events(&id).matches("was restarted").count());
    cluster.restart_broker();
    wait_until("the news", || restarts(&cluster) == 4 && cluster.service(&id, &forward)["state"] == "active");
    cluster.forward(&id, 7101);
    ping(&kept).unwrap();

    // The agent's own flags have the last word, whatever was granted before.
    cluster.start_agent("aidc", "");
    assert_reset(&kept);
    wait_until("the refusal", || {
        let service = cluster.service(&id, &forward);
        service["state"] == "pending" && service["notice"].as_str().unwrap().contains("--allow-net")
    });
    assert!(ping(&connect(front)).is_err());
    cluster.start_agent("aidc", &cluster.allow_net());
    working();
}

#[test]
fn services_end_with_their_reservation_after_a_warning_and_also_with_no_broker() {
    let mut cluster = Cluster::direct(100).allowing_loopback();
    for (port, broker_stays) in [(7100, true), (7101, false)] {
        let id = cluster.reserve("--rate 10Mbit/s --for 1h --wait");
        let (forward, front, server) = cluster.forward(&id, port);
        let (client, server) = pair(front, &server);
        let end = chrono::Utc::now() + chrono::TimeDelta::seconds(6);
        cluster.tenant(&format!("change {id} --until {}", end.to_rfc3339())).exits(0);
        wait_until("the warning", || cluster.events(&id).contains("ending_soon"));
        if !broker_stays {
            cluster.broker.kill();
        }
        assert_reset(&client);
        assert_reset(&server);
        assert!(chrono::Utc::now() >= end - chrono::TimeDelta::milliseconds(1));
        wait_until("the listener to close", || is_refused(front));
        if broker_stays {
            wait_until("the end", || cluster.service(&id, &forward)["state"] == "closed");
            let events = cluster.events(&id);
            assert!(
                events.matches("ending_soon").count() == 1 && events.find("ending_soon") < events.find("is closed"),
                "{events}"
            );
        }
    }
}

#[test]
fn a_service_of_a_later_reservation_waits_for_it() {
    let cluster = Cluster::direct(100).allowing_loopback();
    let id = cluster.reserve(&format!("--rate 10Mbit/s --for 1h --start {}", crate::reservations::tomorrow(0)));
    let front = cluster.socket(1, 7100);
    let line = format!("forward {id} --listen hq={front} --to aidc={} --timeout 100ms", cluster.socket(2, 7101));
    assert_contains(cluster.tenant(&line).exits(8).stdout, "the reservation begins at");
    assert!(is_refused(front));
    cluster.tenant(&format!("change {id} --start {}", chrono::Utc::now().to_rfc3339())).exits(0);
    wait_until("the forward", || cluster.show(&id)["services"][0]["state"] == "active");
    assert!(!is_refused(front));
}
