//! A PostgreSQL server that the test controls, as an operator's own would be.

use std::{
    fs,
    os::unix::{
        fs::{PermissionsExt, symlink},
        process::CommandExt,
    },
    path::{Path, PathBuf},
    process::Command,
};

use rustix::process::Signal;
use tempfile::TempDir;

use crate::support::*;

/// Any user will do but root, whom PostgreSQL refuses.
const NOBODY: u32 = 65_534;

/// Brokers reach it through the link `current`, which stands for the address that a failover moves.
pub(super) struct Database {
    servers: Vec<(&'static str, Daemon)>,
    dir: TempDir,
}

pub(super) fn programs() -> PathBuf {
    let versioned = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().map(|it| it.unwrap().path().join("bin"));
    let path = std::env::var_os("PATH").unwrap();
    versioned.max().into_iter().chain(std::env::split_paths(&path)).find(|dir| dir.join("initdb").exists()).unwrap()
}

impl Database {
    pub(super) fn start() -> Self {
        let dir = tempfile::Builder::new().permissions(fs::Permissions::from_mode(0o777)).tempdir().unwrap();
        fs::set_permissions(dir.path(), fs::Permissions::from_mode(0o777)).unwrap();
        let mut database = Self { servers: Vec::new(), dir };
        database.run("initdb -D primary -U spanlease --auth=trust --encoding=UTF8 --locale=C --no-sync");
        database.serve("primary");
        database.point_at("primary");
        let url =
            format!("postgres://spanlease@localhost/postgres?host={}", database.dir.path().join("current").display());
        fs::write(database.url_file(), url).unwrap();
        database
    }

    pub(super) fn url_file(&self) -> PathBuf {
        self.dir.path().join("url")
    }

    /// It runs in the database's directory.
    pub(super) fn unprivileged(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        command.current_dir(self.dir.path());
        if rustix::process::geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }

    fn command(&self, line: &str) -> Command {
        let (program, arguments) = line.split_once(' ').unwrap();
        let mut command = self.unprivileged(programs().join(program));
        command.args(arguments.split(' '));
        command.env("PGHOST", self.dir.path().join("current")).env("PGUSER", "spanlease").env("PGDATABASE", "postgres");
        command
    }

    #[track_caller]
    pub(super) fn run(&self, line: &str) {
        run(&mut self.command(line)).exits(0);
    }

    #[track_caller]
    pub(super) fn sql(&self, statement: &str) -> String {
        run(self.command("psql -XAt -c").arg(statement)).exits(0).stdout.trim().into()
    }

    /// As SQL, without comments or the guards that older clients do not know.
    pub(super) fn dump(&self) -> String {
        let dump = run(&mut self.command("pg_dump --no-owner --inserts")).exits(0).stdout;
        let is_noise = |line: &str| line.is_empty() || line.starts_with("--") || line.contains("restrict ");
        dump.lines().filter(|line| !is_noise(line)).flat_map(|line| [line, "\n"]).collect()
    }

    pub(super) fn load(&self, dump: &str) {
        fs::write(self.dir.path().join("dump.sql"), dump).unwrap();
        self.run("psql -X --single-transaction --set ON_ERROR_STOP=1 --file dump.sql");
    }

    fn serve(&mut self, name: &'static str) {
        let (mut command, log) =
            (self.command("postgres -c listen_addresses= -k ."), self.dir.path().join(format!("{name}.log")));
        let starts = fs::read_to_string(&log).unwrap_or_default().matches("ready to accept").count();
        let mut server = Daemon::start(command.args(["-D", name]), log);
        server.wait_for_log("ready to accept", starts + 1);
        self.servers.push((name, server));
    }

    fn point_at(&self, name: &str) {
        symlink(Path::new(name), self.dir.path().join("next")).unwrap();
        fs::rename(self.dir.path().join("next"), self.dir.path().join("current")).unwrap();
    }

    /// Without a checkpoint, as in a power cut that spares the disk.
    pub(super) fn crash(&mut self) {
        let (_, mut primary) =
            self.servers.remove(self.servers.iter().position(|(name, _)| *name == "primary").unwrap());
        primary.signal(Signal::QUIT);
        wait_for("the database to end", || primary.exit_code());
    }

    pub(super) fn restart(&mut self) {
        self.crash();
        self.serve("primary");
    }

    pub(super) fn add_synchronous_standby(&mut self) {
        self.run("pg_basebackup -D standby --write-recovery-conf --checkpoint=fast --no-sync");
        // The primary's socket is in its data directory, so the backup holds its lock.
        fs::remove_file(self.dir.path().join("standby/.s.PGSQL.5432.lock")).unwrap();
        self.serve("standby");
        self.sql("ALTER SYSTEM SET synchronous_standby_names = '*'");
        self.sql("SELECT pg_reload_conf()");
        wait_until("the standby", || self.sql("SELECT sync_state FROM pg_stat_replication") == "sync");
    }

    pub(super) fn promote(&self) {
        self.run("pg_ctl promote -D standby --wait");
        self.point_at("standby");
    }
}

impl Drop for Database {
    /// The usual signal would make it wait for its clients.
    fn drop(&mut self) {
        self.servers.iter_mut().for_each(|(_, server)| server.signal(Signal::QUIT));
    }
}
