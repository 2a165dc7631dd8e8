//! Remembers where transfers have staging, and removes it once the broker says that they have ended.
//!
//! A grant that is gone is not reason enough, since another agent may have taken over and be using that staging.
//!
//! It owns the `staging-TASK` files in the agent's directory. Each is durable before anything is staged, so a crash
//! leaves no staging that the agent does not know of.

use std::{
    collections::{HashMap, HashSet},
    fs, io,
    path::{Path, PathBuf},
};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use spanlease_model::capacity::SelfTest;
use spanlease_protocol::message::ToBroker;
use spanlease_storage::{CopyTarget, Storage, scratch_error, write_private};
use tokio::sync::broadcast;
use uuid::Uuid;

const PREFIX: &str = "staging-";
const VERSION: u32 = 1;
const MAX_ASKED: usize = 1000;

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u32,
    #[serde(flatten)]
    copy_target: CopyTarget,
}

pub struct StagingRegistry {
    dir: PathBuf,
    to_broker: broadcast::Sender<ToBroker>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    targets: HashMap<Uuid, CopyTarget>,
    /// How many threads are working on each transfer, or cleaning up after it.
    active: HashMap<Uuid, usize>,
    /// Those whose staging could not be removed, which is logged once.
    stuck: HashSet<Uuid>,
}

/// Keeps a transfer's staging from being removed, until it is dropped.
pub(crate) struct ActiveGuard<'a> {
    registry: &'a StagingRegistry,
    task: Uuid,
    /// A copy has stopped, so its transfer may have ended.
    asks_when_done: bool,
}

impl Drop for ActiveGuard<'_> {
    fn drop(&mut self) {
        self.registry.state.lock().active.retain(|task, count| {
            *count -= usize::from(*task == self.task);
            *count > 0
        });
        if self.asks_when_done {
            self.registry.ask_broker();
        }
    }
}

impl StagingRegistry {
    pub fn load(dir: &Path, to_broker: broadcast::Sender<ToBroker>) -> Self {
        let files = fs::read_dir(dir).into_iter().flatten().flatten();
        let notes = files.filter(|file| file.file_name().to_string_lossy().starts_with(PREFIX));
        let stored = notes.filter_map(|note| serde_json::from_slice::<Stored>(&fs::read(note.path()).ok()?).ok());
        let targets =
            stored.filter(|it| it.version == VERSION).map(|it| (it.copy_target.task, it.copy_target)).collect();
        Self { dir: dir.into(), to_broker, state: Mutex::new(State { targets, ..State::default() }) }
    }

    pub(crate) fn mark_active(&self, task: Uuid) -> ActiveGuard<'_> {
        *self.state.lock().active.entry(task).or_default() += 1;
        ActiveGuard { registry: self, task, asks_when_done: true }
    }

    pub(crate) fn is_active(&self, task: Uuid) -> bool {
        self.state.lock().active.contains_key(&task)
    }

    /// Call it before anything is staged.
    pub(crate) fn register(&self, copy_target: &CopyTarget) -> io::Result<()> {
        if !self.state.lock().targets.contains_key(&copy_target.task) {
            let note = serde_json::to_vec(&Stored { version: VERSION, copy_target: copy_target.clone() })?;
            write_private(&self.dir.join(format!("{PREFIX}{}", copy_target.task)), &note).map_err(scratch_error)?;
            self.state.lock().targets.insert(copy_target.task, copy_target.clone());
        }
        Ok(())
    }

    /// Measures the storage, in a staging of no transfer's. One that a crash leaves is removed like any other.
    pub fn test_storage(&self, storage: &Storage) -> io::Result<SelfTest> {
        let copy_target = CopyTarget { task: Uuid::new_v4(), destination: Default::default(), atomic: false };
        let _active = self.mark_active(copy_target.task);
        let figures = storage.self_test(&copy_target, || self.register(&copy_target));
        self.remove(copy_target.task, storage);
        figures
    }

    /// Returns whether it is gone. If not, it is tried again once the transfer has ended.
    pub fn remove(&self, task: Uuid, storage: &Storage) -> bool {
        let Some(copy_target) = self.state.lock().targets.get(&task).cloned() else { return true };
        let removed = storage.remove_staging(&copy_target);
        let mut state = self.state.lock();
        match removed {
            Ok(()) => {
                let _ = fs::remove_file(self.dir.join(format!("{PREFIX}{task}")));
                state.targets.remove(&task);
                state.stuck.remove(&task);
            }
            Err(error) if state.stuck.insert(task) => {
                tracing::warn!(%task, "its staging cannot be removed yet: {error}")
            }
            Err(_) => {}
        }
        !state.targets.contains_key(&task)
    }

    /// Asks the broker about the transfers that have staging and are not being worked on.
    pub fn ask_broker(&self) {
        let state = self.state.lock();
        let idle = state.targets.keys().filter(|task| !state.active.contains_key(task));
        let tasks: Vec<Uuid> = idle.copied().take(MAX_ASKED).collect();
        if !tasks.is_empty() {
            let _ = self.to_broker.send(ToBroker::Staged { tasks });
        }
    }

    /// It blocks.
    pub fn remove_ended(&self, ended: &[Uuid], storage: &Storage) {
        for &task in ended {
            let mut state = self.state.lock();
            if let std::collections::hash_map::Entry::Vacant(idle) = state.active.entry(task) {
                idle.insert(1);
                drop(state);
                let _active = ActiveGuard { registry: self, task, asks_when_done: false };
                self.remove(task, storage);
            }
        }
    }
}
