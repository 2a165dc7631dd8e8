//! What reports cost, and that they are whole.

use std::fs;

use crate::support::*;

#[test]
fn repeated_syncs_share_their_rows_and_the_oldest_reports_make_room() {
    let mut cluster = Cluster::direct(1000);
    let (source, reports) = (cluster.path("hq-root/data"), cluster.path("aidc-agent/reports"));
    (0..6000).for_each(|index| write_noise(&source.join(format!("{index:0>30}")), 0));
    let size = || names_in(&reports).iter().map(|name| fs::metadata(reports.join(name)).unwrap().len()).sum::<u64>();
    let first = cluster.copy("").exits(0).json();
    cluster.copy("").exits(0);
    let before = size();
    let repeated = cluster.copy("").exits(0).json();
    assert!(size() - before < 5000, "{before} has grown to {}", size());
    assert_eq!(cluster.with_result(&repeated, "unchanged"), names_in(&source));

    cluster.start_agent("aidc", "--max-reports 450kB");
    cluster.copy("").exits(0);
    assert!(size() < 450_000);
    cluster.tenant(&format!("report {}", first["id"].as_str().unwrap())).fails(3, "made room");
    assert_eq!(cluster.report(&repeated).len(), 6000);
}

#[test]
fn a_full_agent_directory_pauses_a_transfer() {
    if !is_root("a small volume") {
        return;
    }
    let mut cluster = Cluster::direct(1000);
    write_dataset(&cluster.path("hq-root/data"), 1);
    for end in ["hq", "aidc"] {
        let (state, enrolment) = (cluster.path(&format!("{end}-agent")), format!("{end}-agent/agent.json"));
        let enrolled = fs::read(cluster.path(&enrolment)).unwrap();
        cluster.agents.remove(end);
        let volume = Volume::mount(&state, "4m");
        fs::write(cluster.path(&enrolment), enrolled).unwrap();
        cluster.start_agent(end, "");
        assert!(fs::write(state.join("ballast"), vec![1; 4 << 20]).is_err());
        let id = cluster.submit("--size 1MB");
        let paused = cluster.wait_for_transfer(&id, "the pause", |it| it["state"] == "paused");
        assert_contains(&paused["notice"], &format!("at {end}, the agent's --dir is full"));
        fs::remove_file(state.join("ballast")).unwrap();
        cluster.finish(&id);
        cluster.agents.remove(end);
        drop(volume);
        cluster.start_agent(end, "");
    }
}

#[test]
fn every_deletion_is_reported_after_a_crash_in_the_midst_of_deleting() {
    if !is_root("a disk that stalls") {
        return;
    }
    let mut cluster = Cluster::direct(1000);
    let (disk, copy) = (Disk::mount(&cluster.path("aidc-root")), cluster.path("aidc-root/data"));
    write_noise(&cluster.path("hq-root/data/kept"), 10);
    let extras: Vec<String> = (1000..1700).map(|index| index.to_string()).collect();
    extras.iter().for_each(|name| write_noise(&copy.join(name), 0));
    let agent = cluster.agents["aidc"].id();
    disk.after_removals(100, move || rustix::process::kill_process(agent, rustix::process::Signal::KILL).unwrap());
    let id = cluster.submit("--delete");
    wait_until("the crash", || cluster.agent("aidc").exit_code().is_some());
    assert!((500..700).contains(&names_in(&copy).len()));
    cluster.start_agent("aidc", "");
    let transfer = cluster.finish(&id);
    assert_eq!((cluster.with_result(&transfer, "deleted"), transfer["files_deleted"].as_u64()), (extras, Some(700)));
}
