//! Test data, and an independent check of a copy.

use std::{fs, io::Read, path::Path, process::Command};

/// Incompressible bytes that depend on the file's name.
pub(crate) fn write_noise(path: &Path, bytes: u64) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    let noise = blake3::Hasher::new().update(path.as_os_str().as_encoded_bytes()).finalize_xof();
    std::io::copy(
        &mut noise.take(bytes),
        &mut std::io::BufWriter::with_capacity(1 << 20, fs::File::create(path).unwrap()),
    )
    .unwrap();
}

/// Like bf16 weights, and compressible to five eighths: any sign and mantissa, and one of four exponents.
pub(crate) fn make_weights(noise: &mut [u8]) {
    noise.iter_mut().skip(1).step_by(2).for_each(|high| *high = *high & 0x81 | 0x3c);
}

/// One file for each megabyte.
pub(crate) fn write_dataset(dir: &Path, megabytes: u64) {
    (0..megabytes).for_each(|index| write_noise(&dir.join(format!("part-{}/{index}", index % 3)), 1_000_000));
}

#[track_caller]
pub(crate) fn assert_same_tree(a: &Path, b: &Path) {
    super::run(Command::new("diff").args(["-r", "--no-dereference"]).args([a, b])).exits(0);
}

pub(crate) fn names_in(dir: &Path) -> Vec<String> {
    let mut names: Vec<String> =
        fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().file_name().to_string_lossy().into()).collect();
    names.sort();
    names
}

/// The sorted paths of all but directories. What goes meanwhile is left out.
pub(crate) fn files_below(dir: &Path) -> Vec<String> {
    let mut paths = Vec::new();
    for entry in fs::read_dir(dir).into_iter().flatten().flatten() {
        let name = entry.file_name().to_string_lossy().into_owned();
        match entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            true => paths.extend(files_below(&entry.path()).iter().map(|path| format!("{name}/{path}"))),
            false => paths.push(name),
        }
    }
    paths.sort();
    paths
}
