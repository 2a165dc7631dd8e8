//! Running it for real: replicas, failovers of the database, backups, upgrades, monitoring and config files.

mod config;
mod database;
mod formats;
mod monitoring;
mod pooler;
mod replicas;
mod secrets;
