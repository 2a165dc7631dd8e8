//! Running it for real: replicas, failovers of the database, backups, monitoring and config files.

mod config;
mod database;
mod monitoring;
mod replicas;
