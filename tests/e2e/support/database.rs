//! An empty PostgreSQL data directory to copy, since `initdb` costs more than most tests.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
    sync::LazyLock,
};

use spanlease_store::LocalPostgres;

use super::run;

static TEMPLATE: LazyLock<PathBuf> = LazyLock::new(|| {
    let dir = Path::new(env!("CARGO_TARGET_TMPDIR")).join(concat!(env!("CARGO_CRATE_NAME"), "-postgres"));
    let _ = fs::remove_dir_all(&dir);
    drop(tokio::runtime::Runtime::new().unwrap().block_on(LocalPostgres::start(&dir)).unwrap());
    dir
});

/// Makes a broker's `--dir`, with a database that has no schema yet.
pub(super) fn create_broker_dir(dir: &Path) {
    run(Command::new("mkdir").args(["-m", "700"]).arg(dir)).exits(0);
    run(Command::new("cp").arg("-aT").arg(&*TEMPLATE).arg(dir.join("postgres"))).exits(0);
}
