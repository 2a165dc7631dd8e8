//! What a model needs on its way: `--links`, `--chmod`, `--chown`, and ranges of shards.

use std::{
    fs::{self, Permissions},
    os::unix::fs::{MetadataExt, PermissionsExt, symlink},
};

use crate::support::*;

#[test]
fn a_snapshot_of_a_model_cache_is_warned_of_or_arrives_with_its_contents() {
    let cluster = Cluster::direct(1000);
    let (root, copies) = (cluster.path("hq-root"), cluster.path("aidc-root"));
    write_noise(&root.join("cache/blobs/abc"), 9_000_000);
    write_noise(&root.join("cache/tokens/vocab"), 10);
    write_noise(&root.join("cache/snapshots/v1/config"), 10);
    let link = |target: &str, name: &str| symlink(target, root.join("cache/snapshots/v1").join(name)).unwrap();
    link("../../blobs/abc", "weights");
    link(root.join("cache/tokens").to_str().unwrap(), "tokens");
    link("config", "alias");
    let copy = |to: &str, flags: &str| {
        cluster.tenant(&format!("copy hq:/cache/snapshots/v1 aidc:/{to} --wait --json {flags}"))
    };
    let are_links = |to: &str| ["weights", "tokens", "alias"].map(|name| copies.join(to).join(name).is_symlink());

    copy("kept", "").fails(0, "2 links point outside the source, and may dangle at the destination; --links outside");
    let outside = copy("outside", "--links outside").exits(0).json();
    copy("all", "--links follow").exits(0);
    assert_eq!(["kept", "outside", "all"].map(are_links), [[true; 3], [false, false, true], [false; 3]]);
    assert!(fs::read(copies.join("outside/weights")).unwrap() == fs::read(root.join("cache/blobs/abc")).unwrap());
    assert_eq!(
        (names_in(&copies.join("outside/tokens")), &outside["warnings"]),
        (vec!["vocab".into()], &serde_json::json!([]))
    );
    cluster.tenant(&format!("verify {}", outside["id"].as_str().unwrap())).exits(0);

    fs::write(cluster.path("secret"), "not the endpoint's").unwrap();
    link(cluster.path("secret").to_str().unwrap(), "absolute");
    link("../../../../secret", "relative");
    link("../../missing", "dangling");
    link("..", "loop");
    let partial = copy("outside", "--links outside").exits(6).json();
    assert_eq!(cluster.with_result(&partial, "failed"), ["absolute", "dangling", "loop", "relative"]);
    assert_eq!(partial["problems"][0]["reason"], partial["problems"][1]["reason"]);
    assert_eq!(names_in(&copies.join("outside")), ["alias", "config", "tokens", "weights"]);
}

#[test]
fn modes_and_owners_are_changed_on_the_way_and_a_second_run_changes_nothing() {
    let mut cluster = Cluster::direct(1000);
    let (source, copy) = (cluster.path("hq-root/data"), cluster.path("aidc-root/data"));
    write_noise(&source.join("dir/large"), 9_000_000);
    write_noise(&source.join("small"), 10);
    let names = ["", "dir", "dir/large", "small"];
    for (name, mode) in names.iter().zip([0o700, 0o700, 0o600, 0o600]) {
        fs::set_permissions(source.join(name), Permissions::from_mode(mode)).unwrap();
    }
    let stats = || names.map(|name| fs::metadata(copy.join(name)).unwrap());
    cluster.copy("--chmod rw").fails(2, "--chmod: \"rw\" is not a mode");
    cluster.copy("--chmod a+rX").exits(0);
    assert_eq!(stats().map(|it| it.mode() & 0o777), [0o755, 0o755, 0o644, 0o644]);
    assert_eq!(cluster.copy("--chmod 640").exits(0).json()["transferred_bytes"], 0);
    assert_eq!(stats().map(|it| it.mode() & 0o777), [0o750, 0o750, 0o640, 0o640]);

    cluster.copy("--chown 1234:567").fails(4, "--chown is refused: the agent runs without --allow-metadata owner");
    if is_root("--chown") {
        cluster.start_agent("aidc", "--allow-metadata owner");
        cluster.copy("--chown no-such-user").fails(3, "this gateway has no user no-such-user");
        cluster.copy("--chown :567").fails(2, "write it as USER or USER:GROUP");
        cluster.copy("--chown nobody").exits(0);
        assert_eq!(stats().map(|it| (it.uid(), it.gid())), [(65534, 65534); 4]);
        write_noise(&source.join("new"), 10);
        cluster.copy("--chown nobody:567").exits(0);
        assert_eq!(stats().map(|it| (it.uid(), it.gid())), [(65534, 567); 4]);
        assert_eq!(fs::metadata(copy.join("new")).unwrap().uid(), 65534);
    }
}

#[test]
fn a_range_takes_its_shards_and_what_selects_nothing_or_names_the_root_says_so() {
    let cluster = Cluster::direct(1000);
    (0..12).for_each(|shard| write_noise(&cluster.path(&format!("hq-root/data/s-{shard:03}.tar")), 10));
    fs::write(cluster.path("list"), "s-{008..010}.tar\n").unwrap();
    for (to, from) in
        [("a", "/data/s-{008..010}.tar"), ("b", "/data --include s-{008..010}.tar"), ("c", "/data --files-from list")]
    {
        cluster.tenant(&format!("copy hq:{from} aidc:/{to} --wait")).exits(0);
        assert_eq!(names_in(&cluster.path(&format!("aidc-root/{to}"))), ["s-008.tar", "s-009.tar", "s-010.tar"]);
    }
    assert_contains(cluster.tenant("copy hq:/data/s-{011..012}.tar aidc:/d --wait").exits(6).stdout, "s-012.tar: ");
    cluster.copy("--include *.tgz").fails(0, "warning: the filters select no file");

    let [source, destination] = ["hq-root/data", "aidc-root/e"].map(|it| cluster.path(it).display().to_string());
    cluster.tenant(&format!("copy hq:{source} aidc:/e --wait")).fails(3, "starts at the agent's --root, so try /data");
    cluster.tenant(&format!("ls hq:{source}")).fails(3, "so try /data");
    cluster.tenant(&format!("copy hq:/data aidc:{destination} --dry-run")).fails(0, "begins with its agent's --root");
}
