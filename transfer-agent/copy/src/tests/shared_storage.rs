//! Two endpoints whose roots are one storage.

use spanlease_model::{filter::Filter, options::CopyOptions};
use spanlease_protocol::grant::{CopyTerms, Side};

use super::{
    rig::{Rig, Root},
    trees::{Name, Node, Type},
};

fn a_source_is_never_deleted_overwritten_or_copied_into_itself(root: fn(&'static str) -> Root) {
    // The source's agent cannot see above its own root.
    let rig = Rig::new([root("all/p"), root("all")]);
    let all = rig.place(Side::Destination, "p");
    for (path, text) in [("raw/a", "outer"), ("raw/raw/a", "inner"), ("other/b", "b")] {
        all.put(&Name::of(path.as_bytes()), &Node::file(text));
    }
    let files = || Vec::from_iter(all.read().into_iter().filter(|(_, node)| node.of != Type::Directory));
    let before = files();
    for (from, to, delete, cause) in [
        ("/raw", "/p", true, "the source lies within the destination"),
        ("/raw", "/p", false, "the source lies within the destination"),
        ("/other", "/", true, "the source lies within the destination"),
        ("/", "/", true, "the source lies within the destination"),
        ("/raw", "/p/raw", true, "the destination is the source"),
        ("/raw/a", "/p/raw", false, "the destination is the source"),
        ("/", "/p/other", true, "the destination lies within the source"),
        ("/", "/p/raw/new/deep", false, "the destination lies within the source"),
    ] {
        for dry_run in [true, false] {
            let terms =
                CopyTerms { options: CopyOptions { delete, ..Default::default() }, dry_run, ..Default::default() };
            let error = rig.copy([from, to], &terms, || {}).error;
            assert!(error.as_ref().is_some_and(|it| it.detail.contains(cause)), "{from} to {to}: {error:?}");
            assert_eq!(files(), before, "{from} to {to}");
        }
    }
    for (from, to, excluded, copied) in
        [("/raw", "/p/beside", "x", 2), ("/raw/a", "/p/raw/one", "x", 1), ("/other", "/p/other/old", "/old/", 1)]
    {
        let options = CopyOptions { filters: vec![Filter::Exclude(excluded.into())], ..Default::default() };
        for copied in [copied, 0] {
            let ended = rig.copy([from, to], &CopyTerms { options: options.clone(), ..Default::default() }, || {});
            assert_eq!((ended.exit_code(), ended.stats.files.copied), (0, copied), "{from} to {to}: {ended:?}");
        }
    }
}

#[test]
fn in_one_file_system() {
    a_source_is_never_deleted_overwritten_or_copied_into_itself(Root::Disk);
}

#[test]
fn in_one_bucket() {
    a_source_is_never_deleted_overwritten_or_copied_into_itself(Root::Bucket);
}
