//! What has been kept for long enough is deleted, and a statement stays whole until it goes altogether.

use chrono::{TimeDelta, Utc};

use crate::support::*;

#[test]
fn an_old_task_goes_and_its_line_stays_until_its_month_s_usage_goes() {
    let mut cluster = Cluster::direct(1000);
    write_dataset(&cluster.path("hq-root/data"), 2);
    let [old, recent] = ["old", "recent"].map(|name| cluster.tenant(&format!("copy hq:/data aidc:/{name} -q")).id());
    [&old, &recent].iter().for_each(|id| cluster.wait_for_release(id));
    let paused = cluster.submit("--max-rate 100kbit/s");
    assert!(cluster.holds(
        "WITH first AS (SELECT id FROM tasks ORDER BY id LIMIT 1),
             tasks AS (UPDATE tasks SET changed_at = changed_at - interval '401 days' WHERE live OR id = (TABLE first)),
             spans AS (
                 UPDATE meter_spans SET began_at = began_at - interval '401 days', ended_at = ended_at - interval '401 days'
                 WHERE task_id = (TABLE first)
             ),
             days AS (UPDATE meter_days SET day = day - 401 WHERE task_id = (TABLE first)),
             entry AS (
                 INSERT INTO audit_entries (id, at, actor, action, target) VALUES (gen_random_uuid(), now() - interval '1101 days', 'old', '', '')
                 RETURNING id
             )
         INSERT INTO audit_outcomes SELECT id, 200 FROM entry RETURNING true"
    ));
    let route = format!("/v1/statements/{}", (Utc::now() - TimeDelta::days(401)).format("%Y-%m"));
    let statement = |cluster: &Cluster| [&route, &format!("{route}/lines")].map(|route| cluster.get("acme", route));
    let before = statement(&cluster);
    assert_eq!(before[1]["items"][0]["task_id"], old);

    cluster.restart_broker();
    wait_until("the old entry to go", || cluster.holds("SELECT count(*) = 0 FROM audit_entries WHERE actor = 'old'"));
    cluster.tenant(&format!("show {old}")).fails(3, "there is no");
    [&recent, &paused].iter().for_each(|id| drop(cluster.show(id)));
    assert_eq!(statement(&cluster), before);
    assert_contains(cluster.sql("DELETE FROM audit_outcomes RETURNING true").unwrap_err(), "append-only");

    let config = std::fs::read_to_string(cluster.path("broker.toml")).unwrap();
    std::fs::write(cluster.path("broker.toml"), config + "\nkeep-usage = '300d'\nkeep-tasks = 'forever'").unwrap();
    cluster.restart_broker();
    wait_until("the old usage to go", || cluster.holds("SELECT count(*) = 0 FROM statement_subjects"));
    let gone = cluster.call("acme", &format!("GET {route}"), &serde_json::Value::Null);
    assert!(gone.status == 404 && gone.body["detail"].as_str().unwrap().contains("--keep-usage"), "{gone:?}");
    assert!(
        cluster.get("acme", &format!("/v1/statements/{}", Utc::now().format("%Y-%m")))["tasks"].as_u64() >= Some(1)
    );
    run(&mut spanlease(cluster.dir.path(), "server --dir other --keep-usage 1d")).fails(2, "between 90d and");
}
