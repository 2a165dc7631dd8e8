//! Rotating the signing key, and revoking agents.

use rustix::process::Signal;

use super::*;

#[test]
fn a_key_is_rotated_and_retired_under_running_tasks() {
    let mut cluster = Cluster::direct(40);
    write_dataset(&cluster.path("hq-root/data"), 30);
    let (reservation, id) = (cluster.reserve("--rate 1Mbit/s --for 1h --wait"), cluster.submit("--max-rate 2Mbit/s"));
    cluster.wait_for_bytes(&id, 1);
    let old = cluster.context("hq-agent/agent.json")["enrolled"]["broker"].to_string();
    std::fs::write(cluster.path("old-agent.context"), old).unwrap();

    cluster.admin("key retire 1").fails(2, "rotate first");
    assert_eq!(cluster.admin("key rotate -q").id(), "2");
    wait_until("the agents to store it", || cluster.admin("key list --json").json()[1]["agents"] == 2);
    assert_eq!(cluster.call("old-agent", "GET /v1/agents/connection", &Value::Null).status, 401);
    cluster.admin("token create operator").exits(0);
    cluster.admin("key retire 1").fails(2, "2 tokens and 0 agents");
    cluster.tenant("token create next").exits(0);
    cluster.with("operator", "key retire 1 --force").exits(0);
    cluster.tenant("list").exits(4);
    std::fs::rename(cluster.path("next.context"), cluster.path("acme.context")).unwrap();
    let keys = || cluster.context("aidc-agent/agent.json")["enrolled"]["grant_keys"].as_array().unwrap().len();
    wait_until("the agent to forget the old key", || keys() == 1);

    wait_until("the kept grant to be under the new key", || {
        let kept = cluster.context("aidc-agent/grants.json")["grants"].as_object().unwrap().values().next().cloned();
        jsonwebtoken::decode_header(kept.unwrap().as_str().unwrap()).unwrap().kid.unwrap() == "2"
    });

    cluster.tenant(&format!("change {id} --max-rate none")).exits(0);
    cluster.finish(&id);
    assert!(!cluster.events(&id).contains("restarted") && !cluster.events(&id).contains("refused"));
    cluster.start_agent("aidc", "");
    cluster.tenant(&format!("copy hq:/data aidc:/data --reservation {reservation} --wait --timeout 90s")).exits(0);
    assert!(!cluster.events(&reservation).contains("refused"));
    cluster.restart_broker();
    assert_eq!(cluster.admin("key list -q").id(), "2");
}

#[test]
fn retiring_a_key_names_who_is_cut_off_and_leaves_an_operator_a_way_in() {
    let mut cluster = Cluster::direct(10);
    std::fs::write(cluster.path("password"), PASSWORD).unwrap();
    cluster.tenant("user add data@acme.example --role admin --password-file password").exits(0);
    let person = serde_json::json!({"tenant": "acme", "name": "data@acme.example", "password": PASSWORD});
    assert_eq!(cluster.http("POST /v1/session", &[("content-type", "application/json")], &person).status, 200);
    cluster.admin("agent invite hq --tenant acme --out unused.invite").exits(0);
    cluster.agent("aidc").kill();
    cluster.admin("key rotate").exits(0);
    cluster.admin("portal").exits(0);
    wait_until("hq's agent to store it", || cluster.admin("key list --json").json()[1]["agents"] == 1);

    for no_way_in in [
        "tenant context acme --out next.context",
        "token create brief --for 1h",
        "token create member --role member",
        "token create narrow --scopes access",
        "user add never@carrier.example --role admin",
        "user add member@carrier.example --role member --password-file password",
    ] {
        cluster.admin(no_way_in).exits(0);
        cluster.admin("key retire 1 --force").fails(2, "no operator's admin could get in");
    }
    cluster.admin("token create operator").exits(0);
    let said = cluster.admin("key retire 1").fails(2, "3 tokens and 1 agents depend on it, and 2 sessions").stderr;
    let rows =
        Vec::from_iter(said.lines().skip(2).take(6).map(|line| Vec::from_iter(line.split_whitespace()).join(" ")));
    let expected = [
        "(operators) session admin.context 1",
        "(operators) token admin.context 1",
        "acme agent aidc 1",
        "acme invite hq 1",
        "acme session data@acme.example 1",
        "acme token context 1",
    ];
    assert_eq!(rows, expected, "{said}");
    assert_contains(cluster.admin("key retire 1 --force").exits(0).stderr, "data@acme.example");
    cluster.admin("key list").exits(4);
    assert_eq!(cluster.with("operator", "key list -q").id(), "2");
}

#[test]
fn a_revoked_agent_is_shut_out_by_its_peer_too_and_another_finishes_its_work() {
    let mut cluster = Cluster::direct(40);
    write_dataset(&cluster.path("hq-root/data"), 30);
    let id = cluster.submit("--max-rate 2Mbit/s");
    cluster.wait_for_bytes(&id, 1);
    let agent = cluster.context("aidc-agent/agent.json")["enrolled"]["agent_id"].as_str().unwrap().to_owned();

    // Stopped, it stands for an agent that takes no notice.
    cluster.agent("aidc").signal(Signal::STOP);
    cluster.tenant(&format!("agent revoke {agent}")).exits(0);
    let names_its_key = "SELECT bool_or(position(key IN convert_from(decode(rpad(translate(part, '-_', '+/'), (length(part) + 3) / 4 * 4, '='), 'base64'), 'UTF8')) > 0)
         FROM grant_holders, split_part(token, '.', 2) part, agents WHERE revoked_at IS NOT NULL";
    wait_until("grants without its key", || !cluster.holds(names_its_key));
    cluster.agent("aidc").signal(Signal::CONT);
    assert_eq!(wait_for("the agent to exit", || cluster.agent("aidc").exit_code()), 4);
    assert_contains(cluster.agent("aidc").log(), "revoked");
    cluster.wait_for_transfer(&id, "a pause", |transfer| transfer["state"] == "paused");
    cluster.tenant(&format!("change {id} --max-rate none")).exits(0);

    std::fs::remove_dir_all(cluster.path("aidc-agent")).unwrap();
    cluster.tenant("agent run --dir aidc-agent --invite aidc.invite").fails(4, "revoked");
    cluster.tenant("agent invite aidc").exits(0);
    cluster.start_agent("aidc", "");
    cluster.finish(&id);
}
