//! S3 as the source and the destination, against SeaweedFS.

use std::{
    ffi::OsStr,
    fs::{self, Permissions},
    os::unix::{
        ffi::OsStrExt,
        fs::{MetadataExt, PermissionsExt, symlink},
    },
};

use serde_json::json;

use crate::support::*;

fn with_bucket_at_aidc(mbit: u64) -> (Cluster, ObjectStore, Gateway) {
    let mut cluster = Cluster::direct(mbit);
    let store = ObjectStore::start(cluster.address(50));
    let gateway = Gateway::new("aidc", 0).on(&store);
    cluster.start_gateway(&gateway);
    (cluster, store, gateway)
}

#[test]
fn a_tree_goes_into_a_bucket_and_comes_back_as_it_was() {
    let (cluster, store, _) = with_bucket_at_aidc(1000);
    let (source, back) = (cluster.path("hq-root/data"), cluster.path("hq-root/back"));
    let odd: [&[u8]; 4] = [b"caf\xe9", b"a\nb", b"100% a+b?#&", "größe".as_bytes()];
    odd.iter().for_each(|name| write_noise(&source.join(OsStr::from_bytes(name)), 10));
    // More than a page of a listing.
    (0..1100).for_each(|index| write_noise(&source.join(format!("many/{index}")), index % 3));
    write_noise(&source.join("dir/large"), 20_000_000);
    fs::File::create(source.join("holes")).unwrap().set_len(9_000_000).unwrap();
    symlink("dir/large", source.join("link")).and(fs::hard_link(source.join("größe"), source.join("twin"))).unwrap();
    fs::set_permissions(source.join("dir/large"), Permissions::from_mode(0o750)).unwrap();

    assert_eq!(cluster.copy("").exits(0).json()["files"]["copied"], 1108);
    assert!(store.get("aidc/data/dir/large") == fs::read(source.join("dir/large")).ok());
    assert_eq!((store.keys("aidc/data/.").len(), store.open_uploads()), (0, 0));
    assert_eq!(cluster.copy("").exits(0).json()["files"]["unchanged"], 1108);
    assert_eq!(cluster.tenant("ls aidc:/data/many -q").exits(0).stdout.lines().count(), 1100);

    cluster.tenant("copy aidc:/data hq:/back --wait").exits(0);
    assert_same_tree(&source, &back);
    let [a, b] = [&source, &back].map(|dir| fs::metadata(dir.join("dir/large")).unwrap());
    assert_eq!((a.mode(), a.modified().unwrap()), (b.mode(), b.modified().unwrap()));

    fs::remove_dir_all(source.join("many")).unwrap();
    write_noise(&source.join("dir/large"), 5);
    assert_eq!(cluster.copy("--no-clobber").exits(0).json()["files"]["skipped"], 1);
    assert_eq!(cluster.copy("--delete --max-delete 1100").exits(0).json()["files_deleted"], 1100);
    assert!(!cluster.tenant("ls aidc:/data -R -q").exits(0).stdout.contains("many/"));
    cluster.tenant("verify hq:/data aidc:/data --exact").exits(0);
    cluster.tenant("copy hq:/data aidc:/new --atomic --wait").fails(2, "takes no atomic copy");

    // Objects that another tool has stored, one of them under a key that no request of ours can name.
    write_noise(&cluster.path("object"), 3_000_000);
    ["aidc/foreign/a/b", "aidc/foreign/bad%1Bname", "aidc/foreign/z"]
        .iter()
        .for_each(|key| store.put(key, &cluster.path("object")));
    let foreign = cluster.tenant("copy aidc:/foreign hq:/foreign --wait --json").exits(6).json();
    assert_eq!(
        foreign["problems"],
        json!([{"path": "bad\\u{1b}name", "skipped": false, "reason": "at the source: its key is not a legal path"}])
    );
    assert_eq!(files_below(&cluster.path("hq-root/foreign")), ["a/b", "z"]);
    fs::write(cluster.path("list.txt"), "a\nmissing").unwrap();
    cluster.tenant("copy aidc:/foreign hq:/some --files-from list.txt --wait").fails(6, "1 of 2 files failed");
    cluster.tenant("copy aidc:/foreign/z hq:/some --wait").exits(0);
    ["a/b", "z"]
        .iter()
        .for_each(|name| assert_same_tree(&cluster.path("object"), &cluster.path("hq-root/some").join(name)));
    cluster.tenant("copy aidc:/misspelt hq:/some --wait").exits(3);

    for log in ["aidc.log", "hq.log", "broker.log"].map(|log| fs::read_to_string(cluster.path(log)).unwrap()) {
        assert!(!log.contains(S3_SECRET) && !log.contains(S3_KEY_ID));
    }
}

#[test]
fn a_multipart_upload_resumes_after_a_crash_and_is_aborted_after_a_cancel() {
    let (mut cluster, store, gateway) = with_bucket_at_aidc(200);
    let source = cluster.path("hq-root/data/file");
    write_noise(&source, 160 << 20);
    let cancelled = cluster.submit("");
    cluster.wait_for_bytes(&cancelled, 10 << 20);
    cluster.agent("aidc").kill();
    assert_eq!(store.open_uploads(), 1);
    cluster.tenant(&format!("cancel {cancelled}")).exits(0);
    cluster.start_gateway(&gateway);
    wait_until("the clean-up", || store.open_uploads() == 0 && store.keys("aidc/").is_empty());

    let id = cluster.submit("");
    cluster.wait_for_bytes(&id, 100 << 20);
    cluster.agent("aidc").kill();
    assert_eq!(store.get("aidc/data/file"), None);
    cluster.start_gateway(&gateway);
    let transfer = cluster.tenant(&format!("wait {id} --json")).exits(0).json();
    assert!(transfer["resent_bytes"].as_u64().unwrap() <= 64 << 20, "{transfer}");
    assert!(store.get("aidc/data/file") == fs::read(source).ok());
    assert_eq!((store.keys("aidc/"), store.open_uploads()), (vec!["aidc/data/file".into()], 0));

    let start = |secret: Option<&str>| {
        let mut agent = spanlease(cluster.dir.path(), "agent run --dir spare --root s3://bucket/aidc");
        let address =
            store.environment().into_iter().filter(|(name, _)| secret.is_some() || *name == "AWS_ENDPOINT_URL");
        run(agent.env_clear().envs(address).envs(secret.map(|secret| ("AWS_SECRET_ACCESS_KEY", secret))))
    };
    start(None).fails(2, "there are no credentials");
    assert!(!start(Some("wrong")).fails(2, "SignatureDoesNotMatch").stderr.contains(S3_KEY_ID));
}
