//! Writes the small files in which an agent keeps its state. A crash leaves the old contents or the new, never a mix.

use std::{
    fs::File,
    io::{self, Write},
    path::Path,
};

/// Replaces a file atomically and durably, readable by its owner alone.
pub fn write_private(path: &Path, contents: &[u8]) -> io::Result<()> {
    let dir = path.parent().filter(|dir| !dir.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let mut file = tempfile::NamedTempFile::new_in(dir)?;
    file.write_all(contents)?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    File::open(dir)?.sync_all()
}
