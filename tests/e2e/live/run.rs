//! `spanlease run`, and the lease under it.

use std::{fs, process::Command};

use rustix::process::Signal;

use super::*;

impl Cluster {
    fn job(&self, flags: &str, script: &str) -> Command {
        let mut command = self.command("acme.context", &format!("run hq aidc {flags} -- sh -ec"));
        command.arg(script);
        command
    }

    /// Returns its reservation too, once the job runs. The job says which signals it gets, and ends with 3 at SIGTERM.
    fn start_job(&self, name: &str, flags: &str) -> (Daemon, String) {
        let traps = "trap 'echo got USR1' USR1; trap 'echo got TERM; exit 3' TERM";
        let script = format!("{traps}; echo started on $SPANLEASE_RESERVATION; while :; do sleep 0.05; done");
        let mut job = Daemon::start(&mut self.job(flags, &script), self.path(name));
        job.wait_for_log("started on", 1);
        let id = job.log().split("started on ").nth(1).unwrap()[..36].into();
        (job, id)
    }

    fn open_reservations(&self) -> usize {
        let all = self.tenant("list reservations --json").json();
        all.as_array().unwrap().iter().filter(|it| it["finished_at"].is_null()).count()
    }
}

#[test]
fn a_job_has_its_rate_and_its_share_and_leaves_nothing_booked_however_it_ends() {
    let cluster = Cluster::direct(100).allowing_loopback();
    write_noise(&cluster.path("hq-root/data/sample"), 100_000);
    let (terms, address) = ("--rate 50Mbit/s --for 1h", cluster.socket(2, 7200));
    let script = format!(
        r#"{BINARY} show $SPANLEASE_RESERVATION --json
        test -z "$AWS_SESSION_TOKEN" && grep -q $AWS_ACCESS_KEY_ID $SPANLEASE_SHARES/1.env && echo $SPANLEASE_SHARES > shares
        curl -sSf --noproxy '*' --aws-sigv4 aws:amz:$AWS_REGION:s3 -H x-amz-content-sha256:UNSIGNED-PAYLOAD \
            -u $AWS_ACCESS_KEY_ID:$AWS_SECRET_ACCESS_KEY $AWS_ENDPOINT_URL/$SPANLEASE_BUCKET/sample | cmp - hq-root/data/sample
        test $(stat -c %a $SPANLEASE_SHARES) = 700
        exit 42"#
    );
    let mut job = cluster.job(&format!("{terms} --share hq:/data --listen aidc={address}"), &script);
    let seen = run(job.env("AWS_SESSION_TOKEN", "another store's")).exits(42).json();
    assert_eq!((&seen["state"], &seen["pairs"][0]["in_force_bps"]), (&"running".into(), &50_000_000.into()));
    assert!(!fs::exists(fs::read_to_string(cluster.path("shares")).unwrap().trim()).unwrap());

    run(&mut cluster.job(terms, "kill -9 $$")).exits(137);
    cluster.tenant(&format!("run hq aidc {terms} -- no-such-program")).fails(127, "cannot run no-such-program");
    let never = |flags: &str| run(&mut cluster.job(flags, "touch started"));
    never("--rate 1Gbit/s --for 1h").fails(7, "cannot be guaranteed");
    never(&format!("{terms} --share hq:/none --listen aidc={address}")).fails(3, "cannot be shared");
    never(&format!("{terms} --share hq:/data")).fails(2, "needs one --listen");
    assert!(!cluster.path("started").exists());

    let (mut job, _) = cluster.start_job("job.log", terms);
    job.signal(Signal::USR1);
    job.wait_for_log("got USR1", 1);
    assert_eq!(cluster.open_reservations(), 1);
    job.signal(Signal::TERM);
    wait_until("its end", || job.exit_code().is_some());
    assert_eq!((job.exit_code(), cluster.open_reservations()), (Some(3), 0));
}

#[test]
fn a_reservation_is_extended_as_far_as_there_is_room_and_lapses_without_its_holder() {
    let cluster = Cluster::direct(100);
    let request = |more: Value| {
        let mut request = serde_json::json!({"endpoints": ["hq", "aidc"], "rate_bps": 1_000_000, "duration_s": 3600});
        request.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        cluster.post("acme.context", "/v1/reservations", &request).1
    };
    let unrenewed = request(serde_json::json!({"lease_s": 10}));
    for (more, field) in
        [(serde_json::json!({"lease_s": 9}), "lease_s"), (serde_json::json!({"extend_s": 60}), "extend_s")]
    {
        assert_eq!(request(more)["field"], field);
    }

    let time = |value: &Value| value.as_str().unwrap().parse::<spanlease_model::Time>().unwrap();
    let taken_from = chrono::Utc::now() + Duration::from_secs(30);
    cluster.reserve(&format!("--rate 90Mbit/s --for 1h --start {}", taken_from.to_rfc3339()));
    let (mut job, id) = cluster.start_job("job.log", "--rate 50Mbit/s --for 4s");
    job.wait_for_log("there is no room so far to extend it", 1);
    let held = cluster.show(&id);
    assert!(held["state"] == "running" && (0..4).contains(&(taken_from - time(&held["end"])).num_seconds()), "{held}");
    assert!(time(&held["lapses_at"]) < chrono::Utc::now() + Duration::from_secs(46));
    assert!(!cluster.tenant("audit").stdout.contains("renew"));
    job.signal(Signal::KILL);
    wait_until("the job to be told", || job.log().contains("got TERM"));

    let id = unrenewed["id"].as_str().unwrap();
    cluster.tenant(&format!("wait {id}")).exits(9);
    assert_contains(cluster.events(id), "its lease has lapsed");
    assert_eq!(
        cluster.post("acme.context", &format!("/v1/reservations/{id}/renew"), &Value::Null).1["state"],
        "cancelled"
    );
}
