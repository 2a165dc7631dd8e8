//! Reads the files that the user names, each up to a limit on its size.

use std::{fs, io::Read, path::Path};

use spanlease_model::{Invalid, Secret};

/// The most that a context, topology or key file may hold.
const MAX_FILE: u64 = 2 << 20;

/// Reads a small file that the user named, and parses it. An error names the file.
pub(crate) fn read_file<T>(path: &Path, parse: impl FnOnce(&[u8]) -> Result<T, Invalid>) -> Result<T, Invalid> {
    read_up_to(path, MAX_FILE, parse)
}

/// A file that holds a secret or a certificate, without the space around it.
pub(crate) fn read_secret(path: &Path) -> Result<Secret, Invalid> {
    read_file(path, |file| Ok(Secret::new(spanlease_model::decode(file)?.trim())))
}

pub(crate) fn read_up_to<T>(
    path: &Path,
    most: u64,
    parse: impl FnOnce(&[u8]) -> Result<T, Invalid>,
) -> Result<T, Invalid> {
    let mut bytes = Vec::new();
    let parsed = match fs::File::open(path).and_then(|file| file.take(most + 1).read_to_end(&mut bytes)) {
        Err(error) => Err(Invalid(error.to_string())),
        Ok(len) if len as u64 > most => Err(Invalid(format!("the file is larger than {most} bytes"))),
        Ok(_) => parse(&bytes),
    };
    parsed.map_err(|error| Invalid(format!("{}: {error}", path.display())))
}
