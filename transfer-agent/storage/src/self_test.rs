//! Measures storage for a moment: on files of its own where it may write them, and otherwise by reading some that are there.

use std::{
    io,
    time::{Duration, Instant},
};

use spanlease_model::capacity::{Figure, SelfTest};

use crate::{
    entry::{Entry, EntryKind, TreePath},
    traits::{Extent, Tree},
};

/// Each part stops after this long, or at its most.
pub(crate) const PART_LASTS: Duration = Duration::from_millis(150);
pub(crate) const MOST_BYTES: u64 = 128 << 20;
pub(crate) const MOST_FILES: usize = 512;
/// Less than this says little, and is left out.
const LEAST_FILES: usize = 8;
pub(crate) const LEAST_BYTES: u64 = 4 << 20;

/// `amount` is in bytes or in files.
pub(crate) fn record(figures: &mut SelfTest, figure: Figure, amount: u64, began: Instant) {
    let (least, unit) = if figure.counts_files() { (LEAST_FILES as u64, 1.0) } else { (LEAST_BYTES, 8.0) };
    figures.extend((amount >= least).then(|| (figure, (amount as f64 * unit / began.elapsed().as_secs_f64()) as u64)));
}

/// It opens no file that has holes or is archived, since that could recall it from tape.
pub(crate) fn by_reading(tree: &dyn Tree) -> SelfTest {
    let (mut figures, mut entries, began) = (SelfTest::new(), Vec::new(), Instant::now());
    let _ = tree.walk(&TreePath::default(), &mut |entry| {
        entries.push(entry);
        if entries.len() < MOST_FILES && began.elapsed() < PART_LASTS {
            Ok(true)
        } else {
            Err(io::ErrorKind::Interrupted.into())
        }
    });
    record(&mut figures, Figure::Listing, entries.len() as u64, began);
    entries.retain(|it| {
        matches!(it.kind, EntryKind::File { .. })
            && it.allocated_bytes() == it.size()
            && it.size() > 0
            && !it.file_id.is_archived
    });
    entries.sort_by_key(Entry::size);

    let began = Instant::now();
    let smallest = entries.iter().take_while(|_| began.elapsed() < PART_LASTS);
    let opened = smallest
        .filter(|it| tree.open(&it.path).and_then(|mut file| file.read(0, it.size().min(4096))).is_ok())
        .count();
    record(&mut figures, Figure::ReadingFiles, opened as u64, began);

    let (began, mut bytes) = (Instant::now(), 0);
    for entry in entries.iter().rev().take_while(|_| began.elapsed() < PART_LASTS) {
        let Ok(mut file) = tree.open(&entry.path) else { continue };
        let (size, mut offset) = (file.version().size.min(MOST_BYTES - bytes), 0);
        let mut file = file.range(0..size);
        while offset < size
            && began.elapsed() < PART_LASTS
            && let Ok(Extent::Data(data)) = file.read(offset, (size - offset).min(1 << 20))
        {
            offset += data.len() as u64;
        }
        bytes += offset;
    }
    record(&mut figures, Figure::Reading, bytes, began);
    figures
}
