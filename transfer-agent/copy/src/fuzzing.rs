//! Fuzzes the records that a copy sends and stores.

use std::{fs, sync::LazyLock};

pub use spanlease_codec::fuzzing::{layouts, pieces};
use spanlease_storage::{EntryKind, TreePath, fuzzing::records, write_frame};
use tempfile::TempDir;
use uuid::Uuid;

use crate::{
    digest::BlockSet,
    journal::{JournalRecord, decode, encode},
    listing::{ListingHeader, Record, complete},
    reports::{self, ReportRow},
    wire::{Abilities, Answer, BlockRecord, Request},
};

/// No listing names anything outside its tree.
pub fn copy_wire(input: &[u8]) {
    records::<ListingHeader>(input);
    records::<Abilities>(input);
    records::<BlockRecord>(input);
    records::<Answer>(input);
    for request in records(input) {
        let Request::Part { part, .. } = request else { continue };
        if let Some(held) = BlockSet::of(part.version.size, &part.held) {
            assert!(part.held.iter().all(|subtree| held.has_all_of(subtree)));
            assert_eq!(BlockSet::of(part.version.size, &held.subtrees()), Some(held));
        }
    }
    let mut last = TreePath::default();
    for record in records(input) {
        let Record::Item { shared, item } = record else { return };
        let Some(path) = complete(&last, shared, &item.entry) else { return };
        let stays_inside = !path.starts_with(b"/") && !path.contains(&0) && path.names().all(|name| name != b"..");
        assert!(path >= last && (stays_inside || matches!(item.entry.kind, EntryKind::Unreadable(_))));
        last = path;
    }
}

fn journal_records(mut journal: &[u8]) -> Option<Vec<JournalRecord>> {
    let mut found = Vec::new();
    let each = |record| {
        found.push(record);
        Ok(())
    };
    decode(&mut journal, each).ok().map(|()| found)
}

/// The input is tried as a journal, as a torn tail, and behind a valid hash, which no fuzzer would guess.
pub fn journal(input: &[u8]) {
    let sealed = [&(input.len() as u32).to_be_bytes()[..], blake3::hash(input).as_bytes(), input].concat();
    let Some(found) = journal_records(&sealed) else { return };
    let written = encode(&found).expect("notes can be written");
    assert_eq!(journal_records(&written).as_ref(), Some(&found));
    if let Some(tail) = journal_records(input) {
        assert_eq!(journal_records(&[&written, input].concat()), Some(found.into_iter().chain(tail).collect()));
    }
}

/// Page by page, a report has all its rows. A cursor that is made up may fail, but no worse.
pub fn report(input: &[u8]) {
    static STATE: LazyLock<TempDir> = LazyLock::new(|| TempDir::new().expect("a temporary directory"));
    let rows = records::<ReportRow>(input);
    if rows.is_empty() {
        return;
    }
    let mut frames = Vec::new();
    rows.iter().for_each(|row| write_frame(&mut frames, row).expect("a row can be written"));
    let (directory, task) = (reports::directory(STATE.path()), Uuid::nil());
    fs::create_dir_all(&directory).expect("a directory for reports");
    fs::write(directory.join(format!("{task}.1-0")), [reports::HEADER_1, &frames].concat()).expect("a report");
    let page = |cursor: Option<&str>| reports::report_page(STATE.path(), (task, 0), cursor, 1);
    let mut cursor = None;
    for row in &rows {
        let page = page(cursor.as_deref()).expect("a page with a whole row");
        assert_eq!(Vec::from_iter(page.items.iter().map(|it| (it.size_bytes, it.result))), [(row.size, row.outcome)]);
        cursor = page.next_cursor;
    }
    assert_eq!(cursor, None);
    let _ = page(Some(&format!("{}.{}", rows[0].size, rows[0].modified.1)));
    fs::write(directory.join(format!("{task}.1-0")), [reports::HEADER, input].concat()).expect("a report");
    let _ = page(None);
}
