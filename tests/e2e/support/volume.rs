//! A file system of a known size that can be unmounted.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use super::run;

pub(crate) struct Volume(PathBuf);

impl Volume {
    pub(crate) fn mount(at: &Path, size: &str) -> Self {
        std::fs::create_dir_all(at).unwrap();
        run(Command::new("mount").args(["-t", "tmpfs", "-o", &format!("size={size}"), "tmpfs"]).arg(at)).exits(0);
        Self(at.into())
    }

    /// An ext4 file system in a file.
    pub(crate) fn of_image(image: &Path, at: &Path) -> Self {
        std::fs::create_dir_all(at).unwrap();
        // With a long commit interval, nothing is durable unless somebody has asked for that.
        run(Command::new("mount").args(["-o", "loop,commit=600"]).args([image, at])).exits(0);
        Self(at.into())
    }

    /// Mounts it in a second place, where it outlasts being unmounted from the first.
    pub(crate) fn bind(&self, at: &Path) -> Self {
        std::fs::create_dir_all(at).unwrap();
        run(Command::new("mount").args(["--bind", "--make-private"]).args([&self.0, at])).exits(0);
        Self(at.into())
    }
}

impl Drop for Volume {
    fn drop(&mut self) {
        run(Command::new("umount").arg("--lazy").arg(&self.0));
    }
}
