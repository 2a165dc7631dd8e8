//! Trouble that passes, and waits that are interrupted.

use rustix::process::Signal;

use crate::support::*;

fn in_background(cluster: &Cluster, line: &str, log: &str) -> Daemon {
    Daemon::start(&mut cluster.command("acme.context", line), cluster.path(log))
}

/// What `--quiet` prints first.
fn id_from(command: &mut Daemon) -> String {
    command.wait_for_log("\n", 1);
    command.log().lines().next().unwrap().into()
}

#[test]
fn an_agent_that_is_stopped_as_a_transfer_starts_is_named_and_waited_for() {
    let mut cluster = Cluster::direct(100);
    write_dataset(&cluster.path("hq-root/data"), 1);
    cluster.agent("aidc").signal(Signal::STOP);
    let mut copy = in_background(&cluster, "copy hq:/data aidc:/data --within 5h --wait -q", "copy.log");
    let id = id_from(&mut copy);
    for cause in ["the agent of aidc does not answer", "the agent of aidc is not connected"] {
        cluster.wait_for_transfer(&id, cause, |it| it["notice"].to_string().contains(cause));
    }
    cluster.agent("aidc").signal(Signal::CONT);
    cluster.finish(&id);
    assert_eq!(wait_for("the command", || copy.exit_code()), 0);
    assert!(!cluster.events(&id).contains("no UDP"));
}

#[test]
fn a_firewall_is_named_to_whoever_waits_and_the_transfer_goes_on_once_it_is_open() {
    let cluster = Cluster::with_lab(&controlled(&["line hq aidc 100"]));
    write_dataset(&cluster.path("hq-root/data"), 1);
    cluster.cut("line", true);
    let mut copy = in_background(&cluster, "copy hq:/data aidc:/data --within 5h --wait -q", "copy.log");
    copy.wait_for_log("is paused: no UDP gets through between hq and aidc", 1);
    let id = id_from(&mut copy);
    cluster.cut("line", false);
    cluster.finish(&id);
}

#[test]
fn an_interrupted_wait_has_printed_the_id_and_says_what_stays() {
    let cluster = Cluster::direct(100);
    write_dataset(&cluster.path("hq-root/data"), 5);
    let tomorrow = (chrono::Utc::now() + chrono::TimeDelta::days(1)).to_rfc3339();
    for (line, signal, stays) in [
        (format!("reserve hq aidc --rate 1Mbit/s --for 1h --start {tomorrow} --wait -q"), Signal::INT, "stays booked"),
        ("copy hq:/data aidc:/data --max-rate 100kbit/s --wait -q".into(), Signal::TERM, "goes on"),
    ] {
        let mut command = in_background(&cluster, &line, &format!("{stays}.log"));
        let id = id_from(&mut command);
        command.signal(signal);
        assert_eq!(
            wait_for("its end", || command.exit_code()),
            -1,
            "it dies of the signal, so that a script stops too"
        );
        assert_contains(command.log(), &format!("{id} {stays}; `spanlease cancel {id}`"));
        assert_eq!(cluster.tenant(&format!("cancel {id} --json")).exits(0).json()["state"], "cancelled");
    }
}
