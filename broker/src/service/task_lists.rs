//! Finding tasks: by filters, and by the beginning of an id.

use std::cmp::Reverse;

use spanlease_api_types::{
    state::State,
    task::{Task, TaskKind},
};
use spanlease_control::Tag;
use spanlease_model::{
    EndpointRef, Name, Page, Time,
    labels::MAX_LABELS,
    problem::{Code, Failure},
};
use spanlease_store::{self as store, PageRange, tasks::RecordRow};
use uuid::Uuid;

use super::{accounts, ends, paging::Paging, tasks::Tasks};
use crate::{Account, Error, Result, plan::read_record};

const SHORTEST_PREFIX: usize = 4;
const STATES: [State; 9] = {
    use State::*;
    [Scanning, Scheduled, Running, Paused, Succeeded, Partial, Failed, Refused, Cancelled]
};

/// Which tasks a list has. They meet all of it.
#[derive(Clone, Debug, Default)]
pub struct TaskFilter {
    /// Any one of them, unless there are none.
    pub states: Vec<State>,
    pub unfinished: bool,
    pub at_risk: bool,
    /// Each a name, or `NAME=VALUE`.
    pub labels: Vec<String>,
    /// Submitted from this time on, and before that.
    pub since: Option<Time>,
    pub until: Option<Time>,
    pub endpoint: Option<EndpointRef>,
    pub link: Option<Name>,
    pub tenant: Option<Name>,
    pub schedule: Option<Uuid>,
}

/// Ids begin with the millisecond in which they were made.
fn first_id_at(time: Time) -> Uuid {
    Uuid::from_u128((time.timestamp_millis().clamp(0, (1 << 48) - 1) as u128) << 80)
}

impl Tasks<'_> {
    /// The scope and the tags that a filter stands for.
    async fn resolve(&self, account: Account, filter: &TaskFilter) -> Result<(Option<Uuid>, Vec<String>)> {
        if filter.labels.len() > MAX_LABELS || filter.labels.iter().any(|label| label.contains(char::is_control)) {
            return Err(
                Failure::invalid("label", format!("give at most {MAX_LABELS}, each as NAME or NAME=VALUE")).into()
            );
        }
        let (mut scope, mut endpoint) = (account.scope(), None);
        if let Some(name) = &filter.tenant {
            scope = Some(accounts::find_even_removed(&mut *self.store.connection().await?, account, name).await?.id);
        }
        if let Some(wanted) = &filter.endpoint {
            let mut connection = self.store.connection().await?;
            endpoint = Some(match scope {
                Some(id) => ends::find_destination(&mut connection, Account::Tenant(id), id, wanted).await?.endpoint,
                None => ends::find(&mut connection, account, wanted).await?.id,
            });
        }
        let labels = filter.labels.iter().map(|label| match label.split_once('=') {
            Some((name, value)) => Tag::Label(name, Some(value)),
            None => Tag::Label(label, None),
        });
        let tags = filter.schedule.map(Tag::Schedule).into_iter().chain(labels).chain(endpoint.map(Tag::Endpoint));
        let tags = tags.chain(filter.link.as_ref().map(Tag::Link)).chain(filter.at_risk.then_some(Tag::Risk));
        let mut names = Vec::new();
        for name in tags.map(|tag| tag.to_string()) {
            if !names.contains(&name) {
                names.push(name);
            }
        }
        Ok((scope, names))
    }

    /// Newest first. Dry runs are left out, and so are records that cannot be read.
    pub async fn list(
        &self,
        account: Account,
        kind: TaskKind,
        filter: TaskFilter,
        paging: Paging,
    ) -> Result<Page<Task>> {
        let ((scope, tags), unfinished) = (self.resolve(account, &filter).await?, filter.unfinished || filter.at_risk);
        let (first, range) = (filter.since.map_or(Uuid::nil(), first_id_at), paging.range());
        let range = PageRange { after: range.after.into_iter().chain(filter.until.map(first_id_at)).min(), ..range };
        let mut states = filter.states;
        states.sort_by_key(|state| *state as u8);
        states.dedup();
        let mut rows = Vec::new();
        if tags.is_empty() {
            // Each state has its own stretch of an index.
            for state in states.iter().copied().map(Some).chain(states.is_empty().then_some(None)) {
                rows.extend(store::tasks::list(self.store, scope, kind, state, unfinished, range).await?);
            }
            rows.retain(|row| row.id >= first);
            rows.sort_by_key(|row| Reverse(row.id));
            rows.dedup_by_key(|row| row.id);
        } else {
            let is_wanted = |it: &State| (states.is_empty() || states.contains(it)) && !(unfinished && it.is_final());
            let states = Vec::from_iter(STATES.into_iter().filter(is_wanted));
            rows = store::tasks::search(self.store, (scope, kind), (&states, &tags), first, range).await?;
        }
        let Page { items, next_cursor } = paging.page(rows, |row: &RecordRow| row.id);
        let shown = |row: &RecordRow| read_record(row).ok()?.view(account == Account::Operator, chrono::Utc::now());
        Ok(Page { items: items.iter().filter_map(shown).collect(), next_cursor })
    }

    /// A whole id as it is, or the one task of the lists' whose id begins so.
    pub async fn complete_id(&self, account: Account, text: &str) -> Result<Uuid> {
        if let Ok(id) = text.parse() {
            return Ok(id);
        }
        let digits = text.replace('-', "");
        let padded =
            |digit| Uuid::parse_str(&format!("{digits}{}", str::repeat(digit, 32usize.saturating_sub(digits.len()))));
        let (Ok(first), Ok(last), true) = (padded("0"), padded("f"), digits.len() >= SHORTEST_PREFIX) else {
            let detail = format!("that is neither a task's id nor its first {SHORTEST_PREFIX} or more characters");
            return Err(Error::new(Code::NotFound, detail));
        };
        match store::tasks::ids_between(self.store, account.scope(), [first, last]).await?[..] {
            [id] => Ok(id),
            [] => Err(Error::new(
                Code::NotFound,
                format!("no transfer, reservation or schedule has an id that begins {text}"),
            )),
            ref several => {
                let detail =
                    format!("several ids begin {text}, such as {} and {}; give more of it", several[0], several[1]);
                Err(Error::new(Code::InvalidRequest, detail))
            }
        }
    }
}
