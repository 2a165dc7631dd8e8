//! What happens to a dataset's files, beyond one plain copy.

mod crash;
mod crews;
mod disks;
mod metadata;
mod objects;
mod permissions;
mod quirks;
mod reports;
mod results;
mod resume;
mod stores;
mod sync;
mod volumes;
mod writers;
