//! The file with the secrets key: 64 hexadecimal digits.

use std::{
    fs::{self, File},
    io::{self, Read, Write},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, bail};
use spanlease_model::{Invalid, decode};

use super::SecretsKey;

const MAX_FILE: u64 = 1024;
const MAKE_ONE: &str = "`openssl rand -hex 32` makes one";

pub struct KeyFile {
    path: PathBuf,
    /// A file that the operator names is never made: it would hide a mistyped path or a volume that is not mounted.
    named: bool,
}

fn parse(file: &[u8]) -> Option<[u8; 32]> {
    hex::FromHex::from_hex(decode(file).ok()?.trim()).ok()
}

impl KeyFile {
    /// The named file, or else `secrets.key` in a directory that no other broker uses.
    pub fn new(named: Option<&Path>, dir: &Path) -> Self {
        Self { path: named.map_or_else(|| dir.join("secrets.key"), Path::to_owned), named: named.is_some() }
    }

    /// `None` if there is no such file.
    pub(super) fn read(&self) -> anyhow::Result<Option<SecretsKey>> {
        let (path, mut file) = (self.path.display(), Vec::new());
        match File::open(&self.path).and_then(|opened| opened.take(MAX_FILE).read_to_end(&mut file)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            Err(error) => bail!(Invalid(format!("cannot read the secrets key {path}: {error}"))),
            Ok(_) => {}
        }
        let malformed = || Invalid(format!("{path} is no secrets key, which is 64 hexadecimal digits; {MAKE_ONE}"));
        SecretsKey::derive(&parse(&file).ok_or_else(malformed)?).map(Some)
    }

    /// Finds a mistake in the file before the database is migrated, after which the old release would not start.
    pub(crate) fn check(&self) -> anyhow::Result<()> {
        if self.read()?.is_none() && self.named {
            let path = self.path.display();
            bail!(Invalid(format!("the secrets key {path} is missing; put it back, or for a first start, {MAKE_ONE}")));
        }
        Ok(())
    }

    /// It is on the disk, whole, before anything is sealed under it.
    pub(super) fn create(&self) -> anyhow::Result<SecretsKey> {
        self.check()?;
        let (bytes, draft): ([u8; 32], _) = (rand::random(), self.path.with_extension("new"));
        let write = || {
            let mut file = File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
            writeln!(file, "{}", hex::encode(bytes))?;
            file.sync_all()?;
            fs::rename(&draft, &self.path)?;
            File::open(self.path.with_file_name("."))?.sync_all()
        };
        write().with_context(|| format!("cannot write {}", self.path.display()))?;
        tracing::info!("made the secrets key {}; back it up, and give it to every replica", self.path.display());
        SecretsKey::derive(&bytes)
    }

    pub(super) fn matching(&self, fingerprint: &[u8]) -> anyhow::Result<SecretsKey> {
        let fault = match self.read()? {
            Some(key) if key.fingerprint == fingerprint => return Ok(key),
            Some(_) => "is another key",
            None => "is missing",
        };
        bail!(Invalid(format!(
            "this database's secrets are sealed under a key, and {} {fault}; copy the key from another replica or \
             from a backup. If it is lost, add --discard-secrets to this command to see the way back",
            self.path.display()
        )))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_64_hexadecimal_digits_from_any_editor() {
        let digits = "a0".repeat(32);
        for text in [digits.clone(), format!("\u{feff}{}\r\n", digits.to_uppercase())] {
            assert_eq!(parse(text.as_bytes()), Some([0xa0; 32]));
        }
        for text in ["", &digits[1..], &format!("{digits}0"), &digits.replace('a', "g"), &"é".repeat(64)] {
            assert_eq!(parse(text.as_bytes()), None, "{text}");
        }
    }
}
