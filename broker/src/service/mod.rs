//! What users, agents and controllers can ask of the broker. Every check of what is whose is made here.
//!
//! A service is a type that borrows the parts of the broker that it uses, and holds no state of its own. Its method
//! checks the request, and then calls the store or changes the plan.

mod accounts;
mod agent_connection;
mod agent_input;
mod agents;
mod audit;
mod callbacks;
mod capacities;
mod checkups;
mod controllers;
mod destinations;
mod endpoints;
mod ends;
mod fields;
mod files;
mod idempotency;
mod inboxes;
mod invites;
mod live_services;
mod monitoring;
mod network;
mod oidc;
mod oidc_client;
mod paging;
mod removals;
mod renames;
mod reservations;
mod roots;
mod schedules;
mod sessions;
mod signing_keys;
mod statements;
mod submission;
mod tariffs;
mod task_lists;
mod tasks;
mod tenants;
mod throttle;
mod timeline;
mod tokens;
mod traffic;
mod transfers;
mod users;
mod webhooks;

pub use self::{
    agent_connection::AgentConnection,
    agents::Agents,
    audit::{Audit, AuditedRequest},
    callbacks::Callbacks,
    checkups::Checkups,
    controllers::Controllers,
    destinations::DestinationLimits,
    endpoints::Endpoints,
    files::Files,
    idempotency::IdempotencyKey,
    inboxes::Inboxes,
    live_services::{LiveServices, NewService},
    monitoring::{Metrics, Monitoring},
    network::Network,
    oidc::Oidc,
    paging::Paging,
    reservations::Reservations,
    schedules::Schedules,
    sessions::Sessions,
    signing_keys::SigningKeys,
    statements::Statements,
    tariffs::Tariffs,
    task_lists::TaskFilter,
    tasks::{TaskUpdate, Tasks},
    tenants::Tenants,
    timeline::{TimeSteps, Timeline},
    tokens::Tokens,
    transfers::Transfers,
    users::Users,
    webhooks::Webhooks,
};
