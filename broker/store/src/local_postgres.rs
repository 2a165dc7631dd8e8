//! Runs the system's PostgreSQL as a child, on a private Unix socket, for a broker that is given no database.
//!
//! PostgreSQL refuses to run as root, and its user may be unable to enter the directories above the data. So on Linux
//! it reaches the data through an inherited descriptor, which also keeps the socket's path short.

use std::{
    fs::{self, File},
    io,
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::{
            fs::{DirBuilderExt, MetadataExt, chown},
            process::CommandExt,
        },
    },
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::mpsc::{self, RecvTimeoutError},
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use anyhow::{Context, bail, ensure};
use nix::unistd::{Uid, User};
use rustix::process::{Pid, Signal};
use sqlx::{Connection, PgConnection, postgres::PgConnectOptions};

const START_WITHIN: Duration = Duration::from_secs(60);
const CHECK_EVERY: Duration = Duration::from_millis(200);
/// Begins the name of a data directory that `initdb` has not finished.
const UNFINISHED: &str = ".unfinished-";
const ROLE: &str = "spanlease";

/// It is restarted if it dies, and shut down when this is dropped.
pub struct LocalPostgres {
    options: PgConnectOptions,
    stop: Option<mpsc::Sender<()>>,
    supervisor: Option<JoinHandle<()>>,
    /// The socket's path goes through this.
    _dir: OwnedFd,
}

struct Cluster {
    dir: PathBuf,
    handle: OwnedFd,
    programs: PathBuf,
    /// Whom to run as, when the broker is root.
    owner: Option<(u32, u32)>,
}

/// The path by which a process that holds `handle` reaches `dir`.
fn reach(dir: &Path, handle: &OwnedFd) -> PathBuf {
    if cfg!(target_os = "linux") { format!("/proc/self/fd/{}", handle.as_raw_fd()).into() } else { dir.into() }
}

/// The directory with `initdb` and `postgres`: of the data's major version if there is data, or else the newest.
fn find_programs(wanted: Option<u32>) -> anyhow::Result<PathBuf> {
    let versioned = |parent: &str, prefix: &'static str| {
        let entries = fs::read_dir(parent).into_iter().flatten().flatten();
        entries
            .filter(move |entry| entry.file_name().to_string_lossy().starts_with(prefix))
            .map(|entry| entry.path().join("bin"))
    };
    let path = std::env::var_os("PATH").unwrap_or_default();
    let places =
        std::env::split_paths(&path).chain(versioned("/usr/lib/postgresql", "")).chain(versioned("/usr", "pgsql-"));
    let major = |dir: &Path| -> Option<u32> {
        let output = Command::new(dir.join("postgres")).arg("--version").output().ok()?;
        String::from_utf8_lossy(&output.stdout).split(|c: char| !c.is_ascii_digit()).find_map(|part| part.parse().ok())
    };
    let found = places.filter(|dir| dir.join("initdb").is_file()).filter_map(|dir| Some((major(&dir)?, dir)));
    match (found.filter(|(major, _)| wanted.is_none_or(|wanted| wanted == *major)).max(), wanted) {
        (Some((_, dir)), _) => Ok(dir),
        (None, Some(major)) => bail!(
            "the database is PostgreSQL {major}, which is not installed; on Debian or Ubuntu, `apt-get install postgresql-{major}`"
        ),
        (None, None) => bail!(
            "PostgreSQL is not installed; on Debian or Ubuntu run `apt-get install postgresql`, or else set DATABASE_URL"
        ),
    }
}

impl Cluster {
    fn prepare(dir: &Path) -> anyhow::Result<Self> {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(dir)?;
        let metadata = fs::metadata(dir)?;
        let owner = match (Uid::effective().is_root(), metadata.uid()) {
            (false, _) => None,
            (true, 0) => {
                let user = ["postgres", "nobody"].into_iter().find_map(|name| User::from_name(name).ok().flatten());
                let user = user.context("there is neither a postgres nor a nobody user to run PostgreSQL as")?;
                chown(dir, Some(user.uid.as_raw()), Some(user.gid.as_raw()))?;
                Some((user.uid.as_raw(), user.gid.as_raw()))
            }
            (true, uid) => Some((uid, metadata.gid())),
        };
        let major = fs::read_to_string(dir.join("data/PG_VERSION")).ok().and_then(|text| text.trim().parse().ok());
        // Unlike std's, rustix's open leaves the descriptor to be inherited.
        let handle = rustix::fs::open(
            dir,
            rustix::fs::OFlags::RDONLY | rustix::fs::OFlags::DIRECTORY,
            rustix::fs::Mode::empty(),
        )?;
        let cluster = Self { dir: dir.canonicalize()?, handle, programs: find_programs(major)?, owner };
        if major.is_none() {
            cluster.create()?;
        }
        Ok(cluster)
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(self.programs.join(program));
        // In a group of its own, Ctrl-C reaches it only through the broker, after the broker has finished with it.
        command.env_clear().current_dir("/").stdin(Stdio::null()).process_group(0);
        if let Some((uid, gid)) = self.owner {
            command.uid(uid).gid(gid);
        }
        #[cfg(target_os = "linux")]
        #[allow(unsafe_code)]
        // SAFETY: the closure makes one system call, and neither allocates nor locks.
        unsafe {
            command.pre_exec(|| Ok(rustix::process::set_parent_process_death_signal(Some(Signal::INT))?));
        }
        command
    }

    /// The data gets its final name only when complete, so an interrupted first start does no harm.
    fn create(&self) -> anyhow::Result<()> {
        let scratch = format!("{UNFINISHED}{}", uuid::Uuid::new_v4().simple());
        for old in fs::read_dir(&self.dir)?
            .flatten()
            .filter(|entry| entry.file_name().to_string_lossy().starts_with(UNFINISHED))
        {
            let _ = fs::remove_dir_all(old.path());
        }
        let mut initdb = self.command("initdb");
        initdb.arg("-D").arg(reach(&self.dir, &self.handle).join(&scratch));
        let output = initdb
            .args(["--username", ROLE, "--auth=trust", "--encoding=UTF8", "--locale=C", "--data-checksums"])
            .output()
            .context("cannot run initdb")?;
        ensure!(output.status.success(), "initdb failed: {}", String::from_utf8_lossy(&output.stderr).trim());
        fs::rename(self.dir.join(scratch), self.dir.join("data"))?;
        Ok(File::open(&self.dir)?.sync_all()?)
    }

    /// PostgreSQL clears its lock files if their process is gone, but takes one that nobody has reaped for alive.
    fn clear_locks_of_a_zombie(&self) {
        let lock = self.dir.join("data/postmaster.pid");
        let pid = fs::read_to_string(&lock).ok().and_then(|text| text.lines().next()?.parse::<u32>().ok());
        if pid
            .and_then(|pid| fs::read_to_string(format!("/proc/{pid}/stat")).ok())
            .is_some_and(|stat| stat.contains(") Z "))
        {
            let _ = (fs::remove_file(lock), fs::remove_file(self.dir.join(".s.PGSQL.5432.lock")));
        }
    }

    fn spawn(&self) -> io::Result<Child> {
        self.clear_locks_of_a_zombie();
        let (home, log) = (
            reach(&self.dir, &self.handle),
            File::options().create(true).append(true).open(self.dir.with_extension("log"))?,
        );
        let mut postgres = self.command("postgres");
        postgres.arg("-D").arg(home.join("data")).arg("-k").arg(home);
        // Statements and their parameters hold tokens, so errors are logged without them.
        postgres.args([
            "-c",
            "listen_addresses=",
            "-c",
            "log_min_error_statement=panic",
            "-c",
            "log_error_verbosity=terse",
            "-c",
            "log_checkpoints=off",
            "-c",
            "jit=off",
        ]);
        postgres.stdout(log.try_clone()?).stderr(log).spawn()
    }

    /// The death signal is tied to the thread that spawns the child, so this thread does nothing else.
    fn supervise(&self, stop: &mpsc::Receiver<()>) {
        let mut child: Option<Child> = None;
        loop {
            if child.as_mut().is_none_or(|child| !matches!(child.try_wait(), Ok(None))) {
                child = self.spawn().inspect_err(|error| tracing::error!(%error, "cannot start PostgreSQL")).ok();
            }
            if stop.recv_timeout(CHECK_EVERY) != Err(RecvTimeoutError::Timeout) {
                break;
            }
        }
        if let Some(mut child) = child {
            let _ = rustix::process::kill_process(Pid::from_child(&child), Signal::INT);
            let _ = child.wait();
        }
    }
}

impl LocalPostgres {
    /// The caller must keep other brokers out of `dir`. The server's log goes beside it, with the extension `.log`.
    pub async fn start(dir: &Path) -> anyhow::Result<Self> {
        let cluster =
            Cluster::prepare(dir).with_context(|| format!("cannot set up PostgreSQL in {}", dir.display()))?;
        let (handle, log) = (cluster.handle.try_clone()?, cluster.dir.with_extension("log"));
        let options = PgConnectOptions::new_without_pgpass()
            .socket(reach(&cluster.dir, &handle))
            .port(5432)
            .username(ROLE)
            .database("postgres");
        let options = options.ssl_mode(sqlx::postgres::PgSslMode::Disable);
        let (stop, stopped) = mpsc::channel();
        let supervisor = thread::Builder::new().name("postgres".into()).spawn(move || cluster.supervise(&stopped))?;
        let postgres = Self { options, stop: Some(stop), supervisor: Some(supervisor), _dir: handle };
        let started = Instant::now();
        while let Err(error) = PgConnection::connect_with(&postgres.options).await {
            ensure!(started.elapsed() < START_WITHIN, "PostgreSQL did not start ({error}); see {}", log.display());
            tokio::time::sleep(Duration::from_millis(25)).await;
        }
        Ok(postgres)
    }

    pub fn options(&self) -> PgConnectOptions {
        self.options.clone()
    }
}

impl Drop for LocalPostgres {
    fn drop(&mut self) {
        drop(self.stop.take());
        let _ = self.supervisor.take().map(JoinHandle::join);
    }
}
