//! The broker: admits tasks, stores the plan, and converges controllers and agents on it.
//!
//! All state is in Postgres, so a broker that crashes loses nothing that it has confirmed. Any number of brokers may
//! serve requests, and one at a time reconciles.
//!
//! Each of these layers uses only those before it: `secrets`, `auth`, `plan`, `status_relay`, then the drivers in
//! `controllers` and `webhooks`, then `service`, `retention` and `reconciler`. `broker` puts them together.

mod auth;
mod broker;
mod change_feed;
mod config;
mod controllers;
mod error;
mod json_body;
mod plan;
mod reconciler;
mod retention;
mod secrets;
mod service;
mod status_relay;
mod webhooks;

pub use spanlease_control::{Action, Bill, Conditions, Simulated, simulate};
pub use spanlease_planner::Tiers;

pub use self::{
    auth::{Account, Actor, Authenticator, Caller},
    broker::Broker,
    change_feed::Subscription,
    config::{Config, Retention},
    controllers::transport::{body as controller_answer, client as controller_client},
    error::{Error, Result},
    json_body::{check_shape, with_integers},
    secrets::{KeyFile, discard_secrets},
    service::*,
};
