//! Runs one attempt to its end, and waits out storage that is full or has gone.

use std::{
    io,
    panic::{AssertUnwindSafe, catch_unwind},
    time::{Duration, Instant},
};

use spanlease_model::{
    problem::{Code, Failure},
    units::format_size,
};
use spanlease_protocol::{grant::Side, message::Stage};
use spanlease_storage::is_scratch_error;

use crate::{
    attempt::Attempt,
    error::{BlockReason, CopyError, is_out_of_space},
    receive::receive,
    select::source_has_files,
    send::send,
};

const POLL_EVERY: Duration = Duration::from_millis(500);
/// Storage that is full but claims to have room, as under a quota, is tried again after this long.
const TRY_AGAIN_AFTER: Duration = Duration::from_secs(30);
/// An agent's own directory that was full needs this much more before the next attempt.
const SCRATCH_ROOM: u64 = 1 << 20;

pub fn run(attempt: &Attempt) {
    let _active = attempt.context.staging_registry.mark_active(attempt.task);
    let work = || match attempt.side {
        _ if attempt.is_withdrawn() => Ok(()),
        _ if attempt.unavailable_reason().is_some() => Err(CopyError::Blocked(BlockReason::StorageLost)),
        Side::Source => send(attempt),
        Side::Destination => receive(attempt),
    };
    // Otherwise the transfer would hold its bandwidth, and wait for this thread for ever.
    let ended = catch_unwind(AssertUnwindSafe(work));
    let cause = match ended.unwrap_or_else(|_| Err(io::Error::other("a bug; see the agent's log").into())) {
        Ok(()) => return,
        Err(CopyError::Interrupted(error)) => error.downcast::<CopyError>().unwrap_or_else(CopyError::Interrupted),
        Err(cause) => cause,
    };
    let cause = match cause {
        CopyError::Interrupted(error) if is_scratch_error(&error) && is_out_of_space(&error) => {
            CopyError::Blocked(BlockReason::ScratchFull)
        }
        cause => cause,
    };
    attempt.progress.set_stage(match cause {
        CopyError::Interrupted(error) if is_scratch_error(&error) => {
            Stage::Failed(Failure::new(Code::StorageError, error.to_string()))
        }
        CopyError::Interrupted(error) => Stage::Interrupted(error.to_string()),
        CopyError::Failed(failure) => Stage::Failed(failure),
        CopyError::Unstriped(_) => Stage::Interrupted(cause.to_string()),
        CopyError::Unshared => Stage::Unshared,
        CopyError::Blocked(reason) => {
            let waited = wait_until_unblocked(attempt, &reason).err();
            Stage::Interrupted(waited.map_or("its storage can be used again".into(), |error| error.to_string()))
        }
    });
}

/// What the attempt had spilled is gone by now, so some room says nothing. There must be more than that.
fn wait_for_scratch(attempt: &Attempt) -> io::Result<()> {
    let free =
        || rustix::fs::statvfs(&attempt.context.state_dir).map_or(0, |it| it.f_bavail.saturating_mul(it.f_frsize));
    let (before, since) = (free(), Instant::now());
    while free() < SCRATCH_ROOM + if since.elapsed() < TRY_AGAIN_AFTER { before } else { 0 } {
        attempt.progress.set_blocked("the agent's --dir is full".into());
        attempt.sleep(POLL_EVERY)?;
    }
    Ok(())
}

fn wait_until_unblocked(attempt: &Attempt, reason: &BlockReason) -> io::Result<()> {
    if matches!(reason, BlockReason::ScratchFull) {
        wait_for_scratch(attempt)?;
    }
    if matches!(reason, BlockReason::Full(..)) && blocked_reason(attempt, reason).is_none() {
        attempt.progress.set_blocked("the destination takes no more, as when a quota is used up".into());
        attempt.sleep(TRY_AGAIN_AFTER)?;
    }
    while let Some(cause) = blocked_reason(attempt, reason) {
        attempt.progress.set_blocked(cause);
        attempt.sleep(POLL_EVERY)?;
    }
    Ok(())
}

/// `None` once the cause has gone.
fn blocked_reason(attempt: &Attempt, reason: &BlockReason) -> Option<String> {
    let storage = &attempt.context.storage;
    attempt.unavailable_reason().or_else(|| match reason {
        BlockReason::StorageLost | BlockReason::ScratchFull => None,
        BlockReason::SourceEmptied => (!source_has_files(attempt))
            .then(|| "the source had files and is now empty; check that its storage is mounted".into()),
        BlockReason::Full(volume, needed) => {
            let free = storage
                .destination(&attempt.copy_target(), attempt.attempt_id(), true)
                .and_then(|it| it.free_bytes(volume))
                .ok()?;
            let missing = needed.checked_sub(free).filter(|missing| *missing > 0)?;
            Some(format!("the destination is full; {} is missing", format_size(missing)))
        }
    })
}
