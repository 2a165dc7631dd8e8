//! The demo's data, and a check of the copy that does not rely on the agents.

use std::{
    fs::{self, File},
    io::{self, BufWriter, Read},
    path::Path,
};

use spanlease_model::inert;
use walkdir::{DirEntry, WalkDir};

const SHARDS: u64 = 16;
const LABELS: u64 = 200;

/// A few large shards and many small label files, none of them compressible.
pub(super) fn generate(dir: &Path, size: u64) -> io::Result<()> {
    let mut random = blake3::Hasher::new().finalize_xof();
    let label = (size / 100 / LABELS).min(4096);
    for (folder, count, each) in [("shards", SHARDS, (size - label * LABELS) / SHARDS), ("labels", LABELS, label)] {
        fs::create_dir_all(dir.join(folder))?;
        for index in 0..count {
            let mut file = BufWriter::with_capacity(1 << 20, File::create(dir.join(format!("{folder}/{index:04}")))?);
            io::copy(&mut random.by_ref().take(each), &mut file)?;
            file.into_inner()?;
        }
    }
    Ok(())
}

/// How many files and links match, and the paths of those that do not.
pub(super) fn compare(source: &Path, copy: &Path) -> (u64, Vec<String>) {
    let hash = |path: &Path| Ok::<_, io::Error>(blake3::Hasher::new().update_reader(File::open(path)?)?.finalize());
    let (mut matching, mut differing) = (0, Vec::new());
    for entry in WalkDir::new(source) {
        let original = entry.as_ref().map_or_else(|error| error.path().unwrap_or(source), DirEntry::path).to_owned();
        let copied = copy.join(original.strip_prefix(source).unwrap_or(&original));
        let same = entry.map_err(io::Error::from).and_then(|entry| match entry.file_type() {
            kind if kind.is_file() => Ok(Some(hash(&original)? == hash(&copied)?)),
            kind if kind.is_symlink() => Ok(Some(fs::read_link(&original)? == fs::read_link(&copied)?)),
            kind => Ok((kind.is_dir() && !copied.is_dir()).then_some(false)),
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
