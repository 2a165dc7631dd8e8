//! Remembers where transfers have staging, and removes it once the broker says that they have ended.
//!
//! A grant that is gone is not reason enough, since another agent may have taken over and be using that staging.

use std::{
    collections::{HashMap, HashSet},
    fs, io,
    path::{Path, PathBuf},
};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use spanlease_protocol::message::ToBroker;
use spanlease_storage::{Site, Storage, in_scratch, write_private};
use tokio::sync::broadcast;
use uuid::Uuid;

const PREFIX: &str = "staging-";
const VERSION: u32 = 1;
const MOST_ASKED: usize = 1000;

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u32,
    #[serde(flatten)]
    site: Site,
}

pub struct Leftovers {
    dir: PathBuf,
    to_broker: broadcast::Sender<ToBroker>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    sites: HashMap<Uuid, Site>,
    /// How many threads are working on each transfer, or cleaning up after it.
    busy: HashMap<Uuid, usize>,
    /// Those whose staging could not be removed, which is logged once.
    stuck: HashSet<Uuid>,
}

/// Keeps a transfer's staging from being removed, until it is dropped.
pub(crate) struct Working<'a> {
    registry: &'a Leftovers,
    task: Uuid,
    /// A copy has stopped, so its transfer may have ended.
    asks_when_done: bool,
}

impl Drop for Working<'_> {
    fn drop(&mut self) {
        self.registry.state.lock().busy.retain(|task, count| {
            *count -= usize::from(*task == self.task);
            *count > 0
        });
        if self.asks_when_done {
            self.registry.ask();
        }
    }
}

impl Leftovers {
    pub fn load(dir: &Path, to_broker: broadcast::Sender<ToBroker>) -> Self {
        let files = fs::read_dir(dir).into_iter().flatten().flatten();
        let notes = files.filter(|file| file.file_name().to_string_lossy().starts_with(PREFIX));
        let stored = notes.filter_map(|note| serde_json::from_slice::<Stored>(&fs::read(note.path()).ok()?).ok());
        let sites = stored.filter(|it| it.version == VERSION).map(|it| (it.site.task, it.site)).collect();
        Self { dir: dir.into(), to_broker, state: Mutex::new(State { sites, ..State::default() }) }
    }

    pub(crate) fn work_on(&self, task: Uuid) -> Working<'_> {
        *self.state.lock().busy.entry(task).or_default() += 1;
        Working { registry: self, task, asks_when_done: true }
    }

    pub(crate) fn is_busy(&self, task: Uuid) -> bool {
        self.state.lock().busy.contains_key(&task)
    }

    /// Call it before anything is staged.
    pub(crate) fn remember(&self, site: &Site) -> io::Result<()> {
        if !self.state.lock().sites.contains_key(&site.task) {
            let note = serde_json::to_vec(&Stored { version: VERSION, site: site.clone() })?;
            write_private(&self.dir.join(format!("{PREFIX}{}", site.task)), &note).map_err(in_scratch)?;
            self.state.lock().sites.insert(site.task, site.clone());
        }
        Ok(())
    }

    /// If that fails, it is tried again once the transfer has ended.
    pub fn remove(&self, task: Uuid, storage: &Storage) {
        let Some(site) = self.state.lock().sites.get(&task).cloned() else { return };
        let removed = storage.remove_staging(&site);
        let mut state = self.state.lock();
        match removed {
            Ok(()) => {
                let _ = fs::remove_file(self.dir.join(format!("{PREFIX}{task}")));
                state.sites.remove(&task);
                state.stuck.remove(&task);
            }
            Err(error) if state.stuck.insert(task) => {
                tracing::warn!(%task, "its staging cannot be removed yet: {error}")
            }
            Err(_) => {}
        }
    }

    /// Asks the broker about the transfers that have staging and are not being worked on.
    pub fn ask(&self) {
        let state = self.state.lock();
        let idle = state.sites.keys().filter(|task| !state.busy.contains_key(task));
        let tasks: Vec<Uuid> = idle.copied().take(MOST_ASKED).collect();
        if !tasks.is_empty() {
            let _ = self.to_broker.send(ToBroker::Staged { tasks });
        }
    }

    /// It blocks.
    pub fn sweep(&self, ended: &[Uuid], storage: &Storage) {
        for &task in ended {
            let mut state = self.state.lock();
            if let std::collections::hash_map::Entry::Vacant(idle) = state.busy.entry(task) {
                idle.insert(1);
                drop(state);
                let _working = Working { registry: self, task, asks_when_done: false };
                self.remove(task, storage);
            }
        }
    }
}
