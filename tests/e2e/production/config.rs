//! Config files and completions.

use std::{fs, process::Command};

use crate::support::*;

#[test]
fn an_agent_takes_its_flags_from_a_file_and_the_command_line_wins() {
    let mut cluster = Cluster::direct(10);
    let config = "\u{feff}version = 1\r\nread_only = true\r\nports = '5000-5001'\r\nallow-net = ['192.0.2.0/25']\r\n";
    fs::write(cluster.path("agent.toml"), config).unwrap();
    cluster.start_agent("hq", "--config agent.toml --ports 6000-6009 --allow-net 192.0.2.128/25");
    let host = &cluster.tenant("agent list --json").json()[0]["host"];
    assert_eq!(
        serde_json::json!([host["read_only"], host["first_port"], host["allowed_nets"]]),
        serde_json::json!([true, 6000, ["192.0.2.0/25", "192.0.2.128/25"]])
    );
}

#[test]
fn a_mistake_in_a_config_file_is_named_and_nothing_starts() {
    let dir = tempfile::tempdir().unwrap();
    for (config, cause) in [
        ("readonly = true", "`readonly` is no flag"),
        ("read-only = 'false'", "true or false"),
        ("root = ['/a', '/b']", "takes a value in quotes"),
        ("config = 'other.toml'", "`config` is no flag"),
        ("version = 2", "reads version 1"),
        ("ports = 'many'", "FIRST-LAST"),
        ("dir = state", "line 1"),
    ] {
        fs::write(dir.path().join("agent.toml"), config).unwrap();
        run(&mut spanlease(dir.path(), "agent run --config agent.toml --dir state")).fails(2, cause);
    }
    run(&mut spanlease(dir.path(), "server --config missing.toml")).fails(2, "missing.toml");
    assert_eq!(names_in(dir.path()), ["agent.toml"]);
}

#[test]
fn bash_completes_a_command() {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("script"), run(&mut spanlease(dir.path(), "completions bash")).exits(0).stdout).unwrap();
    let typed = "source ./script; COMP_WORDS=(spanlease token rev); COMP_CWORD=2; _spanlease spanlease rev token; \
                 echo ${COMPREPLY[@]}";
    assert_eq!(run(Command::new("bash").args(["-c", typed]).current_dir(dir.path())).exits(0).stdout, "revoke\n");
}
