//! Ids that carry the time at which they were made.

use rand::Rng;
use spanlease_model::Time;
use uuid::Uuid;

/// A version 7 UUID that sorts by `now`, and from which that can be read back to the millisecond.
pub fn new_id(now: Time, rng: &mut impl Rng) -> Uuid {
    let mut rest: [u8; 10] = rng.random();
    rest[..2].copy_from_slice(&((now.timestamp_subsec_nanos() % 1_000_000 / 250) as u16).to_be_bytes());
    uuid::Builder::from_unix_timestamp_millis(now.timestamp_millis() as u64, &rest).into_uuid()
}
