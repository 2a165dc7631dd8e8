//! `--owner`, `--acls` and `--xattrs`, checked with the tools that people use.

use std::{fs, path::Path, process::Command};

use crate::support::*;

fn shell(dir: &Path, script: &str) -> String {
    run(Command::new("sh").args(["-ec", script]).current_dir(dir)).exits(0).stdout
}

#[test]
fn owners_acls_and_attributes_are_kept_where_the_operator_allows_it() {
    if !is_root("owners and ACLs") {
        return;
    }
    let mut cluster = Cluster::direct(1000);
    let (source, copy) = (cluster.path("hq-root/data"), cluster.path("aidc-root/data"));
    ["dir/file", "plain"].iter().for_each(|name| write_noise(&source.join(name), 10));
    shell(
        &source,
        "ln -s plain link; ln dir/file twin; chown -h 1234:567 dir dir/file link; setfacl -m u:99:rw dir/file
         setfacl -d -m g:98:rx dir; setfattr -n user.origin -v camera dir dir/file; setfattr -n trusted.x -v 1 plain",
    );
    // What a new file inherits here must not stay on it.
    fs::create_dir(&copy).unwrap();
    shell(&copy, "setfacl -d -m u:97:rwx .");
    let describe =
        |dir| shell(dir, "F='dir dir/file plain twin'; stat -c '%n %u:%g %a' $F link; getfacl -n $F; getfattr -d $F");
    let all = "--owner --acls --xattrs";

    cluster.copy(all).fails(4, "the agent runs without --allow-metadata owner");
    cluster.start_agent("aidc", "--allow-metadata owner,acls");
    cluster.copy(all).fails(4, "--allow-metadata xattrs");
    assert_eq!(names_in(&copy), [""; 0]);

    cluster.start_agent("aidc", "--allow-metadata owner,acls --allow-metadata xattrs");
    cluster.copy(all).exits(0);
    assert_eq!(describe(&copy), describe(&source));
    assert!(!shell(&copy, "getfattr -m - plain").contains("trusted"));

    shell(&source, "chown 4321 plain; setfattr -x user.origin dir/file; setfacl -b dir/file; setfacl -m u:96:r plain");
    assert_eq!(cluster.copy(all).exits(0).json()["files"]["unchanged"], 4);
    assert_eq!(describe(&copy), describe(&source));

    cluster.tenant("copy hq:/data aidc:/bare --wait").exits(0);
    assert_eq!(shell(&cluster.path("aidc-root/bare"), "stat -c %u dir dir/file; getfattr -d dir"), "0\n0\n");
}
