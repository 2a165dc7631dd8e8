//! Writes, lists and reads back files of its own in a staging directory, which the caller removes.

use std::{
    io::{self, Read, Write},
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    thread,
    time::Instant,
};

use rustix::fs::{Advice, fadvise};
use spanlease_model::capacity::{Figure, SelfTest};

use super::{folder::Folder, root::Root};
use crate::{
    self_test::{LEAST_BYTES, MOST_BYTES, MOST_FILES, PART_LASTS, record},
    staging_name::CopyTarget,
};

/// A copy syncs small files on several threads too.
const THREADS: usize = 8;
/// It takes no more than this part of the free space.
const PART_OF_FREE: u64 = 20;

/// Does a job for each of up to `most` numbered files, for as long as a part lasts. Returns how many that was.
fn for_files(most: usize, job: impl Fn(&[u8]) -> io::Result<()> + Sync) -> io::Result<usize> {
    let (next, began) = (AtomicUsize::new(0), Instant::now());
    let work = || {
        while began.elapsed() < PART_LASTS
            && let Ok(number) = next.fetch_update(Relaxed, Relaxed, |it| (it < most).then_some(it + 1))
        {
            job(number.to_string().as_bytes())?;
        }
        Ok(())
    };
    thread::scope(|scope| {
        let threads = Vec::from_iter((0..THREADS).map(|_| scope.spawn(work)));
        threads
            .into_iter()
            .try_for_each(|thread| thread.join().unwrap_or_else(|_| Err(io::Error::other("a thread panicked"))))
    })?;
    Ok(next.into_inner())
}

fn small_files(folder: &Folder, content: &[u8], figures: &mut SelfTest) -> io::Result<()> {
    let began = Instant::now();
    let count = for_files(MOST_FILES, |name| {
        let mut file = folder.create_file(name)?;
        file.write_all(content).and_then(|()| file.sync_all())?;
        Ok(fadvise(&file, 0, None, Advice::DontNeed)?)
    })?;
    folder.sync()?;
    record(figures, Figure::WritingFiles, count as u64, began);

    let began = Instant::now();
    let listed = folder.names()?.filter(|name| name.as_ref().is_ok_and(|name| folder.stat(name).is_ok())).count();
    record(figures, Figure::Listing, listed as u64, began);

    let began = Instant::now();
    let read = for_files(count, |name| folder.open_file(name)?.read_to_end(&mut Vec::new()).map(drop))?;
    record(figures, Figure::ReadingFiles, read as u64, began);
    Ok(())
}

fn large_file(folder: &Folder, (buffer, most): (&mut [u8], u64), figures: &mut SelfTest) -> io::Result<()> {
    let (mut file, began, mut bytes) = (folder.create_file(b"large")?, Instant::now(), 0);
    // It syncs after ever more, so that a slow disk is not left with much to write.
    while bytes < most && began.elapsed() < PART_LASTS {
        for _ in 0..bytes.max(LEAST_BYTES).min(most - bytes).div_ceil(buffer.len() as u64) {
            file.write_all(buffer)?;
            bytes += buffer.len() as u64;
        }
        file.sync_data()?;
    }
    record(figures, Figure::Writing, bytes, began);

    fadvise(&file, 0, None, Advice::DontNeed)?;
    let (mut file, began, mut bytes) = (folder.open_file(b"large")?, Instant::now(), 0);
    while (bytes < LEAST_BYTES || began.elapsed() < PART_LASTS)
        && let count @ 1.. = file.read(buffer)?
    {
        bytes += count as u64;
    }
    record(figures, Figure::Reading, bytes, began);
    Ok(())
}

/// `None` if the root takes no files, or has too little room. `before_writing` is called first.
pub(crate) fn by_writing(
    root: &Root,
    copy_target: &CopyTarget,
    before_writing: impl FnOnce() -> io::Result<()>,
) -> io::Result<Option<SelfTest>> {
    let top = root.folder(".")?;
    let most = (top.free_bytes()? / PART_OF_FREE).min(MOST_BYTES);
    if most < LEAST_BYTES {
        return Ok(None);
    }
    before_writing()?;
    let Ok((folder, _)) = top.create(copy_target.staging_name().as_bytes(), 0o700) else { return Ok(None) };
    // Storage may compress or share blocks.
    let (mut figures, mut buffer) = (SelfTest::new(), vec![0; 1 << 20]);
    rand::fill(&mut buffer[..]);
    small_files(&folder, &buffer[..4096], &mut figures)?;
    large_file(&folder, (&mut buffer, most), &mut figures)?;
    Ok(Some(figures))
}
