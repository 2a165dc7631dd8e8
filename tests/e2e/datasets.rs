//! What happens to a dataset's files, beyond one plain copy.

mod crash;
mod crews;
mod disks;
mod objects;
mod results;
mod resume;
mod stores;
mod sync;
