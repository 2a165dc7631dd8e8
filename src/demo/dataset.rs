//! The demo's data, and a check of the copy that does not rely on the agents.

use std::{
    fs::{self, File},
    io::{self, BufWriter, Read},
    path::Path,
};

use spanlease_model::inert;

const SHARDS: u64 = 16;
const LABELS: u64 = 200;

/// A few large shards and many small label files, none of them compressible.
pub(super) fn generate(dir: &Path, size: u64) -> io::Result<()> {
    let mut noise = blake3::Hasher::new().finalize_xof();
    let label = (size / 100 / LABELS).min(4096);
    for (folder, count, each) in [("shards", SHARDS, (size - label * LABELS) / SHARDS), ("labels", LABELS, label)] {
        fs::create_dir_all(dir.join(folder))?;
        for index in 0..count {
            let mut file = BufWriter::with_capacity(1 << 20, File::create(dir.join(format!("{folder}/{index:04}")))?);
            io::copy(&mut noise.by_ref().take(each), &mut file)?;
            file.into_inner()?;
        }
    }
    Ok(())
}

/// How many files and links match, and the paths of those that do not.
pub(super) fn compare(source: &Path, copy: &Path) -> (u64, Vec<String>) {
    let hash = |path: &Path| Ok::<_, io::Error>(blake3::Hasher::new().update_reader(File::open(path)?)?.finalize());
    let (mut matching, mut differing) = (0, Vec::new());
    let mut pending = vec![(source.to_owned(), copy.to_owned())];
    while let Some((original, copied)) = pending.pop() {
        let same = fs::symlink_metadata(&original).and_then(|metadata| match metadata.file_type() {
            kind if kind.is_file() => Ok(Some(hash(&original)? == hash(&copied)?)),
            kind if kind.is_symlink() => Ok(Some(fs::read_link(&original)? == fs::read_link(&copied)?)),
            kind if kind.is_dir() => {
                for entry in fs::read_dir(&original)? {
                    let name = entry?.file_name();
                    pending.push((original.join(&name), copied.join(&name)));
                }
                Ok((!copied.is_dir()).then_some(false))
            }
            _ => Ok(None),
        });
        match same {
            Ok(None) => {}
            Ok(Some(true)) => matching += 1,
            Ok(Some(false)) | Err(_) => differing.push(inert(original.as_os_str().as_encoded_bytes())),
        }
    }
    (matching, differing)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_comparison_finds_a_changed_and_a_missing_file() {
        let dir = tempfile::tempdir().unwrap();
        let [source, copy] = ["source", "copy"].map(|name| dir.path().join(name));
        generate(&source, 100_000).and(generate(&copy, 100_000)).unwrap();
        assert_eq!(compare(&source, &copy), (SHARDS + LABELS, vec![]));
        fs::write(copy.join("labels/0001"), "other").and(fs::remove_file(copy.join("shards/0002"))).unwrap();
        assert_eq!(compare(&source, &copy).1.len(), 2);
    }
}
