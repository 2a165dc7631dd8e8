//! Two agents, a session between them, and the broker's part in one attempt.

use std::{collections::BTreeMap, fs, net::SocketAddr, path::PathBuf, sync::Arc, thread, time::Duration};

use object_store::aws::AmazonS3Builder;
use spanlease_model::{Rate, files::FileResult, problem::Failure};
use spanlease_multipath::{Channel, Credentials, PathSpec, Session, SessionConfig};
use spanlease_protocol::{
    grant::{CopyTerms, HopTerms, Side},
    message::{CopyStats, Stage},
};
use spanlease_relay::{Hop, Nodes, Tunnel};
use spanlease_storage::Storage;
use tempfile::TempDir;
use tokio::{runtime::Runtime, sync::watch};
use uuid::Uuid;

use super::{bucket::Bucket, trees::Place};
use crate::{
    attempt::{Attempt, CopyContext, Permit},
    carrier::Carrier,
    progress::Progress,
    reports::report_page,
    run::run,
    staging_cleanup::StagingRegistry,
};

const TREE: Uuid = Uuid::nil();
const SIDES: [Side; 2] = [Side::Source, Side::Destination];

/// An agent's root, as a name in the rig's directory or as a prefix in its bucket.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Root {
    Disk(&'static str),
    Bucket(&'static str),
}

pub(super) struct Rig {
    agents: [Arc<CopyContext>; 2],
    sessions: [Session; 2],
    /// If copies go through tunnels, as along a tree.
    hop: Option<[(Nodes, Hop); 2]>,
    roots: [Root; 2],
    bucket: Bucket,
    runtime: Runtime,
    pub(super) dir: TempDir,
    /// The task and the attempt of the next copy. Otherwise it is a new task.
    pub(super) attempt: Option<(Uuid, u32)>,
    pub(super) relay: Option<Relay>,
    /// What encodings have to keep up with. The session is not held to it.
    pub(super) granted: Rate,
    /// The grant is withdrawn when this returns, and the copy is not waited for.
    pub(super) withdraws_after: Option<Box<dyn Fn()>>,
}

/// Stands between the agents, with a channel to the source and one to the destination.
pub(super) type Relay = Box<dyn Fn([Channel; 2])>;

#[derive(Debug)]
pub(super) struct Ended {
    pub(super) error: Option<Failure>,
    pub(super) stats: CopyStats,
    pub(super) rows: BTreeMap<Vec<u8>, FileResult>,
}

impl Ended {
    /// As the command line has it, but 1 for any error.
    pub(super) fn exit_code(&self) -> u8 {
        if self.error.is_some() {
            1
        } else if self.stats.files.failed > 0 {
            6
        } else {
            0
        }
    }
}

async fn agent(state_dir: PathBuf, root: Root, url: &str) -> Arc<CopyContext> {
    fs::create_dir(&state_dir).unwrap();
    let storage = match root {
        Root::Disk(name) => {
            let root = state_dir.with_file_name(name);
            fs::create_dir_all(&root).unwrap();
            Storage::open(Some(&root), false, &state_dir).await.unwrap()
        }
        Root::Bucket(prefix) => {
            let client = AmazonS3Builder::new().with_access_key_id("id").with_secret_access_key("secret");
            Storage::open_bucket(&format!("bucket/{prefix}"), client.with_endpoint(url), &state_dir).await.unwrap()
        }
    };
    Arc::new(CopyContext {
        storage: storage.into(),
        staging_registry: StagingRegistry::load(&state_dir, tokio::sync::broadcast::channel(1).0),
        state_dir,
        max_reports_bytes: 64 << 10,
        memory_bytes: 1 << 30,
        allowed_metadata: Vec::new(),
        contention: Default::default(),
        shared_blocks: Default::default(),
        fetch_file_list: Box::new(|id| panic!("there is no broker to hold the file list {id}")),
    })
}

async fn connect() -> [Session; 2] {
    let keys = [(); 2].map(|()| Credentials::new(rcgen::KeyPair::generate_for(&rcgen::PKCS_ED25519).unwrap()));
    let ([b, c], id) = ([rand::random_range(16..250), rand::random()], Uuid::new_v4());
    let addresses = [1, 2].map(|host| SocketAddr::from(([127, b, c, host], 4600)));
    let sessions =
        [0, 1].map(|own| Session::start(&keys[own], keys[1 - own].pin, "test", SessionConfig::default()).unwrap());
    for (own, session) in sessions.iter().enumerate() {
        let path = PathSpec {
            id,
            links: Vec::new(),
            local: addresses[own],
            remote: addresses[1 - own],
            dscp: 0,
            rtt: Duration::from_millis(1),
            shared: false,
            by_port: false,
            udp_only: false,
            allocated: true,
            backup: false,
            send_rate: Rate::mbit(10_000),
            receive_rate: Rate::mbit(10_000),
            largest_datagram: 1400,
        };
        session.set_paths(vec![path]).await;
    }
    sessions
}

impl Rig {
    /// The source's root, and the destination's.
    pub(super) fn new(roots: [Root; 2]) -> Self {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let (dir, bucket) = (tempfile::tempdir_in("/dev/shm").unwrap(), Bucket::default());
        let (agents, sessions) = runtime.block_on(async {
            let url = bucket.serve().await;
            let source = agent(dir.path().join("source-agent"), roots[0], &url).await;
            let sessions = connect().await;
            ([source, agent(dir.path().join("destination-agent"), roots[1], &url).await], sessions)
        });
        Self {
            agents,
            sessions,
            hop: None,
            roots,
            bucket,
            runtime,
            dir,
            attempt: None,
            relay: None,
            granted: Rate::MIN,
            withdraws_after: None,
        }
    }

    pub(super) fn along_a_tree(mut self) -> Self {
        let _runtime = self.runtime.enter();
        self.hop = Some([0, 1].map(|end| {
            let nodes = Nodes::new(256 << 20);
            let hop = Hop::start(&nodes, &self.sessions[end], SIDES[end], &HopTerms::default());
            (nodes, hop)
        }));
        self
    }

    /// As with the broker, a hop carries no file bytes until the transfer is admitted.
    fn set_hop_terms(&self, branch: Uuid, is_admitted: bool) {
        let colours = Vec::from_iter(is_admitted.then_some((0, u16::MAX)));
        let terms = HopTerms {
            transfer: TREE,
            branches: vec![branch],
            late_colours: colours.clone(),
            colours,
            window_bytes: 2 << 20,
            cache_bytes: 8 << 20,
            ..HopTerms::default()
        };
        self.hop.iter().flatten().for_each(|(_, hop)| hop.set_terms(&terms));
    }

    fn carriers(&self, attempt: (Uuid, u32)) -> [Carrier; 2] {
        if let Some(hop) = &self.hop {
            let _runtime = self.runtime.enter();
            let tunnel = |end: usize| Tunnel::start(&hop[end].0, TREE, attempt, SIDES[end]);
            return [0, 1].map(|end| Carrier::Tunnel(tunnel(end), self.agents[end].shared_blocks.of(attempt.0)));
        }
        let mut channels = self.channel();
        if let Some(relay) = &self.relay {
            let [to_destination, destination] = self.channel();
            relay([std::mem::replace(&mut channels[1], destination), to_destination]);
        }
        channels.map(Carrier::Channel)
    }

    /// The source's end, and the destination's.
    fn channel(&self) -> [Channel; 2] {
        let opened = self.sessions[0].open();
        // The peer learns of a channel with its first write.
        opened.writer(31, true).and_then(|writer| writer.finish()).unwrap();
        [opened, self.runtime.block_on(self.sessions[1].accept()).unwrap()]
    }

    /// A directory at the source or the destination.
    pub(super) fn place(&self, side: Side, path: &str) -> Place {
        match self.roots[usize::from(side == Side::Destination)] {
            Root::Disk(name) => Place::Disk(self.dir.path().join(name).join(path)),
            Root::Bucket(root) => Place::Bucket(self.bucket.clone(), format!("{root}/{path}/")),
        }
    }

    /// `after_scan` runs when the agents have compared their listings, and have written nothing yet.
    pub(super) fn copy(&self, [from, to]: [&str; 2], terms: &CopyTerms, after_scan: impl FnOnce()) -> Ended {
        let ((task, number), (admit, permit)) =
            (self.attempt.unwrap_or((Uuid::new_v4(), 1)), watch::channel(Permit::default()));
        self.set_hop_terms(task, false);
        let carriers = self.carriers((task, number));
        let progress: [Arc<Progress>; 2] = Default::default();
        let threads = [0, 1].map(|end| {
            let attempt = Attempt {
                context: self.agents[end].clone(),
                runtime: self.runtime.handle().clone(),
                side: SIDES[end],
                task,
                number,
                from: from.parse().unwrap(),
                to: to.parse().unwrap(),
                terms: CopyTerms { began_at: chrono::Utc::now(), ..terms.clone() },
                carrier: carriers[end].clone(),
                permit: permit.clone(),
                progress: progress[end].clone(),
            };
            thread::spawn(move || run(&attempt))
        });
        let reach = |goal: Stage| {
            self.runtime.block_on(async {
                loop {
                    match progress.each_ref().map(|end| end.snapshot().0) {
                        [Stage::Failed(failure), _] | [_, Stage::Failed(failure)] => return Some(failure),
                        [Stage::Interrupted(why), _] | [_, Stage::Interrupted(why)] => panic!("interrupted: {why}"),
                        [_, stage] if stage == goal => return None,
                        _ => {}
                    }
                    let news = async { tokio::select! { () = progress[0].stage_changed() => {}, () = progress[1].stage_changed() => {} } };
                    tokio::time::timeout(Duration::from_secs(90), news).await.expect("the copy stands still");
                }
            })
        };
        let mut error = reach(Stage::Scanned);
        if error.is_none() && !terms.dry_run {
            after_scan();
            self.set_hop_terms(task, !terms.verify);
            admit.send_replace(Permit { admitted: true, granted: Some(self.granted), ..Permit::default() });
            match &self.withdraws_after {
                Some(wait) => wait(),
                None => error = reach(Stage::Finished),
            }
        }
        let stats = progress[1].snapshot().1;
        drop(admit);
        carriers.iter().for_each(Carrier::cancel);
        threads.into_iter().for_each(|thread| thread.join().unwrap());
        let CopyContext { staging_registry, storage, state_dir, .. } = &*self.agents[1];
        staging_registry.remove_ended(&[task], storage);
        let items = report_page(state_dir, (task, 0), None, usize::MAX).map_or(Vec::new(), |page| page.items);
        let count = items.len();
        let rows: BTreeMap<_, _> = items.into_iter().map(|row| (row.path.bytes(), row)).collect();
        assert_eq!(rows.len(), count, "a path has two results");
        Ended { error, stats, rows }
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        self.sessions.iter().for_each(|session| drop(self.runtime.block_on(session.stop())));
    }
}
