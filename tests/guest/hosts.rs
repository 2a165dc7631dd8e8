//! What a gateway has and lacks.

use std::fs;

use crate::{
    support::*,
    wan::{Wan, path, shell},
};

#[test]
#[ignore = "needs the guest"]
fn a_low_locked_memory_limit_shrinks_the_buffers_and_doctor_reports_it_with_the_devices() {
    let mut wan = Wan::with_agents("");
    wan.start_agent("aidc", "prlimit --memlock=1048576 setpriv --bounding-set=-ipc_lock", "");
    let mut said = String::new();
    // A checkup lasts a fixed time, in which a slow guest may not finish.
    wait_until("doctor to find RDMA", || {
        said = wan.tenant("doctor hq aidc").stdout;
        said.matches("RDMA works").count() == 2
    });
    assert_contains(&said, "endpoint hq: 10.77.0.1 is on rxe_a0 port 1, with GID ::ffff:10.77.0.1 at index 1");
    assert_contains(&said, "rxe_b1 port 1, with GID ::ffff:10.77.1.2 at index 1 and an MTU of 4096");
    assert_contains(&said, "endpoint hq: locked memory is unlimited");
    assert_contains(&said, "WARNING  endpoint aidc: locked memory is limited to 1.05 MB");

    write_dataset(&wan.path("hq-root/data"), 6);
    let before = wan.rdma_bytes(0) + wan.rdma_bytes(1);
    wan.finish(&wan.submit(""));
    assert!(wan.rdma_bytes(0) + wan.rdma_bytes(1) > before + 500_000);
}

#[test]
#[ignore = "needs the guest"]
fn without_libibverbs_auto_uses_quic_and_says_why_and_rdma_refuses() {
    let mut wan = Wan::with_agents("");
    // A mount namespace of its own, in which the library is empty.
    let script = wan.path("without-verbs");
    let library = shell("ldconfig -p | awk '/libibverbs.so.1 / {print $NF; exit}'");
    fs::write(&script, format!("mount --bind /dev/null {library}exec \"$@\"\n")).unwrap();
    let without = format!("unshare --mount sh -e {}", script.display());
    run(&mut wan.agent_command("aidc", &without, "--transport rdma")).fails(2, "libibverbs is not installed");

    wan.start_agent("aidc", &without, "");
    write_dataset(&wan.path("hq-root/data"), 4);
    let transfer = wan.finish(&wan.submit(""));
    assert_eq!(path(&transfer, 0)["transport"], "quic");
    assert_contains(&path(&transfer, 0)["transport_note"], "at 10.77.0.2 there is no RDMA device");

    wan.start_agent("hq", "", "--transport rdma");
    wan.tenant("copy hq:/data aidc:/refused --wait").fails(1, "--transport rdma");
    assert!(!wan.path("aidc-root/refused/part-0/0").exists());
}
