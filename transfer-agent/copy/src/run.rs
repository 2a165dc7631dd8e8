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
use spanlease_storage::is_in_scratch;

use crate::{
    attempt::Attempt,
    error::{Halt, Obstacle, is_lack_of_space},
    receive::receive,
    select::source_has_files,
    send::send,
};

const LOOK_EVERY: Duration = Duration::from_millis(500);
/// Storage that is full but claims to have room, as under a quota, is tried again after this long.
const TRY_AGAIN_AFTER: Duration = Duration::from_secs(30);
/// An agent's own directory that was full needs this much more before the next attempt.
const SCRATCH_ROOM: u64 = 1 << 20;

pub fn run(attempt: &Attempt) {
    let _working = attempt.context.leftovers.work_on(attempt.task);
    let work = || match attempt.side {
        _ if attempt.is_withdrawn() => Ok(()),
        _ if attempt.absence().is_some() => Err(Halt::Blocked(Obstacle::StorageLost)),
        Side::Source => send(attempt),
        Side::Destination => receive(attempt),
    };
    // Otherwise the transfer would hold its bandwidth, and wait for this thread for ever.
    let ended = catch_unwind(AssertUnwindSafe(work));
    let halt = match ended.unwrap_or_else(|_| Err(io::Error::other("a bug; see the agent's log").into())) {
        Ok(()) => return,
        Err(Halt::Interrupted(error)) => error.downcast::<Halt>().unwrap_or_else(Halt::Interrupted),
        Err(halt) => halt,
    };
    let halt = match halt {
        Halt::Interrupted(error) if is_in_scratch(&error) && is_lack_of_space(&error) => {
            Halt::Blocked(Obstacle::ScratchFull)
        }
        halt => halt,
    };
    attempt.progress.reach(match halt {
        Halt::Interrupted(error) if is_in_scratch(&error) => {
            Stage::Failed(Failure::new(Code::StorageError, error.to_string()))
        }
        Halt::Interrupted(error) => Stage::Interrupted(error.to_string()),
        Halt::Failed(failure) => Stage::Failed(failure),
        Halt::Unshared => Stage::Unshared,
        Halt::Blocked(obstacle) => {
            let waited = wait_out(attempt, &obstacle).err();
            Stage::Interrupted(waited.map_or("its storage can be used again".into(), |error| error.to_string()))
        }
    });
}

/// What the attempt had spooled is gone by now, so some room says nothing. There must be more than that.
fn wait_for_scratch(attempt: &Attempt) -> io::Result<()> {
    let free =
        || rustix::fs::statvfs(&attempt.context.state_dir).map_or(0, |it| it.f_bavail.saturating_mul(it.f_frsize));
    let (before, since) = (free(), Instant::now());
    while free() < SCRATCH_ROOM + if since.elapsed() < TRY_AGAIN_AFTER { before } else { 0 } {
        attempt.progress.block("the agent's --dir is full".into());
        attempt.sleep(LOOK_EVERY)?;
    }
    Ok(())
}

fn wait_out(attempt: &Attempt, obstacle: &Obstacle) -> io::Result<()> {
    if matches!(obstacle, Obstacle::ScratchFull) {
        wait_for_scratch(attempt)?;
    }
    if matches!(obstacle, Obstacle::Full(..)) && blocked_reason(attempt, obstacle).is_none() {
        attempt.progress.block("the destination takes no more, as when a quota is used up".into());
        attempt.sleep(TRY_AGAIN_AFTER)?;
    }
    while let Some(cause) = blocked_reason(attempt, obstacle) {
        attempt.progress.block(cause);
        attempt.sleep(LOOK_EVERY)?;
    }
    Ok(())
}

/// `None` once the obstacle has gone.
fn blocked_reason(attempt: &Attempt, obstacle: &Obstacle) -> Option<String> {
    let storage = &attempt.context.storage;
    attempt.absence().or_else(|| match obstacle {
        Obstacle::StorageLost | Obstacle::ScratchFull => None,
        Obstacle::SourceEmptied => (!source_has_files(attempt))
            .then(|| "the source had files and is now empty; check that its storage is mounted".into()),
        Obstacle::Full(volume, needed) => {
            let free =
                storage.destination(&attempt.site(), attempt.turn(), true).and_then(|it| it.free_bytes(volume)).ok()?;
            let missing = needed.checked_sub(free).filter(|missing| *missing > 0)?;
            Some(format!("the destination is full; {} is missing", format_size(missing)))
        }
    })
}
