//! What happens to a dataset's files, beyond one plain copy.

mod crash;
mod crews;
mod disks;
mod links;
mod markers;
mod metadata;
mod objects;
mod permissions;
mod publishing;
mod quirks;
mod removal;
mod reports;
mod results;
mod resume;
mod savings;
mod stores;
mod sync;
mod volumes;
mod writers;
