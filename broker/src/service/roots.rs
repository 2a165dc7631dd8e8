//! Finds an agent whose `--root` is not the storage that its endpoint's other agents have.

use spanlease_model::{RootedPath, files::FileEntry};
use spanlease_protocol::message::QueryTarget;
use spanlease_store as store;
use uuid::Uuid;

use super::files::{Files, query};
use crate::Result;

const NAMES_COMPARED: u32 = 200;

impl Files<'_> {
    async fn top_of_root(&self, agent: Uuid) -> Result<Vec<FileEntry>> {
        let target = QueryTarget::Directory { path: RootedPath::default(), guest: false };
        Ok(self.ask(agent, &query(target, None, Some(NAMES_COMPARED))?).await?.items)
    }

    /// The older one is read before and after, so that a file that comes or goes meanwhile is no difference.
    async fn roots_differ(&self, older: Uuid, newer: Uuid) -> Result<bool> {
        let (before, own, after) =
            (self.top_of_root(older).await?, self.top_of_root(newer).await?, self.top_of_root(older).await?);
        let resembles = |theirs: &Vec<FileEntry>| {
            (own.is_empty() && theirs.is_empty())
                || own.iter().any(|it| theirs.iter().any(|other| other.name == it.name))
        };
        Ok(![before, after].iter().any(resembles))
    }

    /// Call it when an agent has connected. The oldest of those that are connected sets the standard.
    pub async fn compare_roots(&self, agent: Uuid) -> Result<()> {
        let mut connection = self.store.connection().await?;
        let Some((endpoint, _)) = store::agents::standing(&mut connection, agent).await? else { return Ok(()) };
        let mut agents = store::agents::of_endpoints(&mut connection, &[endpoint]).await?;
        drop(connection);
        agents.retain(|it| it.online && it.hello().is_some_and(|host| host.has_root));
        let Some((oldest, others)) = agents.split_first() else { return Ok(()) };
        for other in others.iter().filter(|other| agent == oldest.id || agent == other.id) {
            let differs = self.roots_differ(oldest.id, other.id).await?;
            if differs {
                tracing::warn!(agent = %other.id, "its --root has nothing in common with that of agent {}", oldest.id);
            }
            store::agents::set_differs_from(self.store, other.id, differs.then_some(oldest.id)).await?;
        }
        Ok(())
    }
}
