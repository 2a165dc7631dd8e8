//! Pages of a list.

use spanlease_model::{Page, problem::Failure};
use spanlease_store::PageRange;
use uuid::Uuid;

use crate::Result;

const DEFAULT_PAGE: u32 = 100;
const LARGEST_PAGE: u32 = 500;

/// Which page of a list is wanted.
#[derive(Clone, Copy, Debug)]
pub struct Paging {
    after: Option<Uuid>,
    size: u32,
}

impl Paging {
    pub fn new(cursor: Option<&str>, limit: Option<u32>) -> Result<Self> {
        let size = limit.unwrap_or(DEFAULT_PAGE);
        if !(1..=LARGEST_PAGE).contains(&size) {
            return Err(Failure::invalid("limit", format!("a page holds 1 to {LARGEST_PAGE} items")).into());
        }
        let after = cursor
            .map(str::parse)
            .transpose()
            .map_err(|_| Failure::invalid("cursor", "pass the `next_cursor` of the page before"))?;
        Ok(Self { after, size })
    }

    /// One more row than fits, to learn whether another page follows.
    pub(super) fn range(&self) -> PageRange {
        PageRange { after: self.after, rows: i64::from(self.size) + 1 }
    }

    pub(super) fn page<T>(&self, mut items: Vec<T>, id: impl Fn(&T) -> Uuid) -> Page<T> {
        let more = items.len() > self.size as usize;
        items.truncate(self.size as usize);
        Page { next_cursor: items.last().filter(|_| more).map(|last| id(last).to_string()), items }
    }
}
