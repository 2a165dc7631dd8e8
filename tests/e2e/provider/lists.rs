//! Labels, the filters of lists, and the beginnings of ids.

use super::*;

#[test]
fn lists_filter_on_every_page_and_for_no_other_tenant() {
    let mut cluster = Cluster::bare();
    cluster.populate(&topology(&["line hq aidc 100", "spur hq metro 100"]));
    cluster.admin("agent invite edge --site metro --tenant acme").exits(0);
    write_dataset(&cluster.path("hq-root/data"), 1);
    let done = cluster.submit("--label team=vision --label run=1 --wait");
    let failed =
        cluster.tenant("copy hq:/none aidc:/x --label team=speech --wait -q").exits(3).stdout.trim().to_owned();
    let between = cluster.show(&failed)["finished_at"].as_str().unwrap().to_owned();
    let start = (chrono::Utc::now() + chrono::TimeDelta::hours(1)).to_rfc3339();
    let booked = cluster
        .tenant(&format!("copy hq:/data edge:/x --size 1GB --start {start} --within 1h --label team=vision -q"))
        .id();
    let reserved = cluster.reserve("--rate 1Mbit/s --for 1h --label team=vision");
    cluster.wait_for_release(&done);
    cluster.admin("link drain spur").exits(0);

    let list = |name: &str, flags: &str| cluster.with(name, &format!("list {flags} -q")).exits(0).stdout;
    for (flags, expected) in [
        ("--label team=vision", vec![&booked, &done]),
        ("--label team --label run", vec![&done]),
        ("--label team=vis", vec![]),
        ("--state failed,succeeded", vec![&failed, &done]),
        ("--state failed,scheduled --label team", vec![&booked, &failed]),
        (&format!("--since {between}"), vec![&booked]),
        (&format!("--since 1h --until {between} --label team"), vec![&failed, &done]),
        ("--endpoint edge", vec![&booked]),
        ("--link spur", vec![&booked]),
        ("--link line --state succeeded", vec![&done]),
        ("--at-risk", vec![&booked]),
        ("reservations --label team=vision", vec![&reserved]),
    ] {
        assert_eq!(Vec::from_iter(list("acme", flags).lines()), expected, "{flags}");
    }
    for filter in ["label=team", "state=succeeded,failed,scheduled"] {
        let first = cluster.get("acme", &format!("/v1/transfers?{filter}&limit=2"));
        let second = cluster
            .get("acme", &format!("/v1/transfers?{filter}&limit=2&cursor={}", first["next_cursor"].as_str().unwrap()));
        assert_eq!((&second["items"][0]["id"], &second["next_cursor"]), (&done.clone().into(), &Value::Null));
    }
    cluster.tenant("copy hq:/data aidc:/x --label a,b=c").fails(2, "--label: a label's name is");

    cluster.admin("tenant create rival").exits(0);
    assert_eq!([list("rival", "--label team"), list("broker/admin", "--tenant rival")], ["", ""]);
    cluster.with("rival", "list --tenant acme").exits(3);
    assert_contains(cluster.admin("list --tenant acme").stdout, "TENANT");
    assert!(!cluster.tenant("list").stdout.contains("TENANT"));
    assert_contains(cluster.admin("link show line").exits(0).stdout, &format!("{reserved}  reservation  acme"));

    assert_eq!(cluster.tenant(&format!("show {} -q", &failed[..18])).id(), failed);
    cluster.tenant(&format!("show {}", &failed[..4])).fails(2, "several ids begin");
    cluster.with("rival", &format!("show {}", &failed[..4])).exits(3);
}
