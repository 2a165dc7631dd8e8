//! The `spanlease` command.

mod allocator;
mod client;
mod commands;
mod config;
mod confirm;
mod demo;
mod event_stream;
mod exit;
mod flags;
mod input;
mod interrupt;
mod monitoring;
mod output;
mod parse;
mod process;
mod progress;
#[cfg(test)]
mod reference;
mod render;
mod server;
mod share_env;
mod tls;

use std::{ffi::OsString, path::Path, process::ExitCode};

use clap::{CommandFactory, Parser, Subcommand};

use self::{client::Client, commands::*, exit::Exit, output::Output};

/// WAN bandwidth on demand: book a deadline, and the data arrives by it
#[derive(Parser)]
#[command(version, after_help = exit::HELP)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// The file with the broker's URL, its key pin and your token
    #[arg(long, global = true, env = "SPANLEASE_CONTEXT", value_name = "FILE", help_heading = "Common options")]
    context: Option<OsString>,
    #[command(flatten)]
    output: Output,
}

#[derive(Subcommand)]
enum Command {
    /// Copy a directory between two endpoints, by a deadline
    Copy(copy::Args),
    /// Read a directory and its copy again, and compare their checksums
    Verify(verify::Args),
    /// Print each file's result and BLAKE3 hash, for a transfer that has ended
    Report(report::Args),
    /// List a directory at an endpoint
    Ls(ls::Args),
    /// Remove a file or a directory at an endpoint
    Rm(rm::Args),
    /// Ask what a volume would be promised and what it would cost
    Quote(quote::Args),
    /// Reserve a rate between endpoints for a window
    Reserve(reserve::Args),
    /// Run a job on a reservation that lasts as long as the job does
    Run(run::Args),
    /// Carry a TCP port to an address at another endpoint, on a reservation
    Forward(services::ForwardArgs),
    /// Serve a directory read-only over HTTP and S3 at another endpoint, on a reservation
    Share(services::ShareArgs),
    /// Carry TCP, UDP and ICMP between the hosts behind gateways, on a reservation
    Route(services::RouteArgs),
    /// Close a forward, share or route, and reset its connections
    Close(services::CloseArgs),
    /// Copy a directory again and again, by a cron pattern
    Schedule(schedule::Args),
    /// Run a schedule now
    Trigger(schedule::TriggerArgs),
    /// List transfers, reservations or schedules, newest first
    List(list::Args),
    /// Show a transfer, reservation or schedule
    Show(tasks::Id),
    /// Follow a task's progress, paths and events until it ends
    Watch(tasks::WaitArgs),
    /// Wait for a task to end; the exit code says how it did
    Wait(tasks::WaitArgs),
    /// Print a task's events
    Events(tasks::EventsArgs),
    /// Change a transfer's deadline or rate limit, a reservation's rate or window, or a schedule
    Change(change::Args),
    /// Pause a task; it keeps its progress and its booking
    Pause(tasks::Id),
    /// Resume a paused task
    Resume(tasks::Id),
    /// End a reservation early, as a success, once the copies that it carries have ended
    Release(tasks::ReleaseArgs),
    /// Cancel a task and give its bandwidth back
    Cancel(tasks::Id),
    /// Check reachability, MTU, buffers, clocks and routing between two endpoints
    Doctor(doctor::Args),
    /// Print a link that signs in to the portal
    Portal,
    /// Show a month's usage and cost; an operator who names no tenant sees them all
    Statement(statement::Args),
    /// Add and list the users who sign in to the portal
    #[command(subcommand)]
    User(user::Command),
    /// Create and revoke API tokens
    #[command(subcommand)]
    Token(token::Command),
    /// Have events posted to your own systems
    #[command(subcommand)]
    Webhook(webhook::Command),
    /// Let another tenant write at your endpoint
    #[command(subcommand)]
    Inbox(sharing::InboxCommand),
    /// Limit where your data may go
    #[command(subcommand)]
    Destinations(sharing::DestinationsCommand),
    /// Show who has changed what, newest first
    Audit(audit::Args),
    /// List, change and remove endpoints
    #[command(subcommand)]
    Endpoint(endpoint::Command),
    /// Invite, run or revoke a transfer agent
    #[command(subcommand)]
    Agent(agent::Command),
    /// Run the broker
    #[command(args_override_self = true)]
    Server(server::Args),
    /// Describe the WAN
    #[command(subcommand)]
    Topology(topology::Command),
    /// Rename and remove sites
    #[command(subcommand)]
    Site(site::Command),
    /// List, show and drain links
    #[command(subcommand)]
    Link(link::Command),
    /// Run the planner over a file of requests, beside a circuit service; needs no broker
    Simulate(simulate::Args),
    /// Set prices
    #[command(subcommand)]
    Tariff(tariff::Command),
    /// Create, rename and remove tenants, and set their terms
    #[command(subcommand)]
    Tenant(tenant::Command),
    /// Set the identity provider for the portal
    #[command(subcommand)]
    Oidc(oidc::Command),
    /// Rotate the key that signs tokens and grants
    #[command(subcommand)]
    Key(key::Command),
    /// Register network controllers
    #[command(subcommand)]
    Controller(controller::Command),
    /// Tell an agent about a link, from a router's script
    Notify(notify::Args),
    /// Run the whole system on loopback, and move a dataset through a path failure
    Demo(demo::Args),
    /// Run or disturb an emulated WAN
    #[command(subcommand)]
    Lab(lab::Command),
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
}

async fn run(Cli { command, context, output }: Cli) -> anyhow::Result<Exit> {
    let client = || Client::open(context.as_deref().filter(|path| !path.is_empty()).map(Path::new));
    match command {
        Command::Copy(args) => return copy::run(&client()?, args, output).await,
        Command::Verify(args) => return verify::run(&client()?, args, output).await,
        Command::Ls(args) => return ls::run(&client()?, args, output).await,
        Command::Watch(args) => return tasks::wait(&client()?, args, true, output).await,
        Command::Wait(args) => return tasks::wait(&client()?, args, false, output).await,
        Command::Doctor(args) => return doctor::run(&client()?, args, output).await,
        Command::Demo(args) => return demo::run(args, output).await,
        Command::Quote(args) => return quote::run(&client()?, args, output).await,
        Command::Reserve(args) => return reserve::run(&client()?, args, output).await,
        Command::Run(args) => return run::run(&client()?, args, output).await,
        Command::Forward(args) => return services::forward(&client()?, args, output).await,
        Command::Share(args) => return services::share(&client()?, args, output).await,
        Command::Route(args) => return services::route(&client()?, args, output).await,
        Command::Close(args) => services::close(&client()?, args, output).await,
        Command::Schedule(args) => return schedule::run(&client()?, args, output).await,
        Command::Trigger(args) => return schedule::trigger(&client()?, args, output).await,
        Command::Rm(args) => return rm::run(&client()?, args, output).await,
        Command::Site(command) => return site::run(&client()?, command, output).await,
        Command::List(args) => list::run(&client()?, args, output).await,
        Command::Report(args) => report::run(&client()?, args, output).await,
        Command::Show(id) => tasks::show(&client()?, id, output).await,
        Command::Events(args) => tasks::events(&client()?, args, output).await,
        Command::Change(args) => change::run(&client()?, args, output).await,
        Command::Pause(id) => tasks::act(&client()?, id, "pause", output).await,
        Command::Resume(id) => tasks::act(&client()?, id, "resume", output).await,
        Command::Release(args) => return tasks::release(&client()?, args, output).await,
        Command::Cancel(id) => tasks::act(&client()?, id, "cancel", output).await,
        Command::Link(command) => link::run(&client()?, command, output).await,
        Command::Simulate(args) => simulate::run(args, output),
        Command::Tariff(command) => tariff::run(&client()?, command, output).await,
        Command::Endpoint(command) => return endpoint::run(&client()?, command, output).await,
        Command::Agent(agent::Command::Invite(args)) => agent::invite(&client()?, args, output).await,
        Command::Agent(agent::Command::Run(args)) => agent::run(*args).await,
        Command::Agent(agent::Command::List) => agent::list(&client()?, output).await,
        Command::Agent(agent::Command::Revoke { id }) => agent::revoke(&client()?, id, output).await,
        Command::Agent(agent::Command::Invites) => agent::invites(&client()?, output).await,
        Command::Agent(agent::Command::Uninvite { id }) => agent::uninvite(&client()?, id, output).await,
        Command::Portal => user::portal(&client()?, output).await,
        Command::Statement(args) => statement::run(&client()?, args, output).await,
        Command::User(command) => user::run(&client()?, command, output).await,
        Command::Token(command) => token::run(&client()?, command, output).await,
        Command::Webhook(command) => webhook::run(&client()?, command, output).await,
        Command::Inbox(command) => sharing::inbox(&client()?, command, output).await,
        Command::Destinations(command) => sharing::destinations(&client()?, command, output).await,
        Command::Audit(args) => audit::run(&client()?, args, output).await,
        Command::Oidc(command) => oidc::run(&client()?, command, output).await,
        Command::Key(command) => key::run(&client()?, command, output).await,
        Command::Server(args) => server::run(args).await,
        Command::Topology(topology::Command::Import(args)) => topology_import::run(args, output),
        Command::Topology(command) => topology::run(&client()?, command, output).await,
        Command::Tenant(command) => return tenant::run(&client()?, command, output).await,
        Command::Controller(command) => return controller::run(client, command, output).await,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "spanlease", &mut script);
            output::print(String::from_utf8_lossy(&script).trim_end());
            Ok(())
        }
        Command::Notify(args) => notify::run(args),
        Command::Lab(command) => lab::run(command, output).await,
    }?;
    Ok(Exit::Done)
}

/// The innermost subcommand of a line that has been parsed.
fn command_of(line: &[OsString]) -> clap::Command {
    let (mut command, mut matches) = (Cli::command(), Cli::command().get_matches_from(line));
    while let Some((name, inner)) = matches.remove_subcommand()
        && let Some(found) = command.find_subcommand(name)
    {
        (command, matches) = (found.clone(), inner);
    }
    command
}

fn main() -> ExitCode {
    let line = match config::expand(std::env::args_os().collect(), Cli::command()) {
        Ok(line) => line,
        Err(error) => {
            return ExitCode::from(Output { json: false, quiet: false }.error(&error.into(), &Cli::command()) as u8);
        }
    };
    let cli = Cli::parse_from(&line);
    let output = cli.output;
    // rustls is built with two providers, and would leave a library that names none without any.
    let _ = std::sync::Arc::unwrap_or_clone(spanlease_model::pin::provider()).install_default();
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().build();
    let result = runtime.map_err(anyhow::Error::from).and_then(|runtime| {
        let result = runtime.block_on(run(cli));
        runtime.shutdown_background();
        result
    });
    ExitCode::from(result.unwrap_or_else(|error| output.error(&error, &command_of(&line))) as u8)
}
