//! The `spanlease` command.

mod client;
mod commands;
mod demo;
mod exit;
mod follow;
mod output;
mod process;
mod render;
mod server;

use std::{ffi::OsString, path::Path, process::ExitCode};

use clap::{Parser, Subcommand};

use self::{client::Client, commands::*, exit::Exit, output::Output};

/// The system's allocator hands flowlet buffers back to the kernel and faults them in again, at every flowlet.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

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
    /// List transfers, newest first
    List(transfers::ListArgs),
    /// Show a transfer
    Show(transfers::Id),
    /// Follow a transfer's progress, paths and events until it ends
    Watch(transfers::WaitArgs),
    /// Wait for a transfer to end; the exit code says how it did
    Wait(transfers::WaitArgs),
    /// Print a transfer's events
    Events(transfers::EventsArgs),
    /// Cancel a transfer and give its bandwidth back
    Cancel(transfers::Id),
    /// Check reachability, MTU, buffers and clocks between two endpoints
    Doctor(doctor::Args),
    /// List endpoints
    #[command(subcommand)]
    Endpoint(endpoint::Command),
    /// Invite or run a transfer agent
    #[command(subcommand)]
    Agent(agent::Command),
    /// Run the broker
    Server(server::Args),
    /// Describe the WAN
    #[command(subcommand)]
    Topology(topology::Command),
    /// Create and list tenants
    #[command(subcommand)]
    Tenant(tenant::Command),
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
}

async fn run(Cli { command, context, output }: Cli) -> anyhow::Result<Exit> {
    let client = || Client::open(context.as_deref().filter(|path| !path.is_empty()).map(Path::new));
    match command {
        Command::Copy(args) => return copy::run(&client()?, args, output).await,
        Command::Watch(args) => return transfers::wait(&client()?, args, true, output).await,
        Command::Wait(args) => return transfers::wait(&client()?, args, false, output).await,
        Command::Doctor(args) => return doctor::run(&client()?, args, output).await,
        Command::Demo(args) => return demo::run(args, output).await,
        Command::List(args) => transfers::list(&client()?, args, output).await,
        Command::Show(id) => transfers::show(&client()?, id, output).await,
        Command::Events(args) => transfers::events(&client()?, args, output).await,
        Command::Cancel(id) => transfers::cancel(&client()?, id, output).await,
        Command::Endpoint(command) => endpoint::run(&client()?, command, output).await,
        Command::Agent(agent::Command::Invite(args)) => agent::invite(&client()?, args, output).await,
        Command::Agent(agent::Command::Run(args)) => agent::run(args).await,
        Command::Server(args) => server::run(args).await,
        Command::Topology(topology::Command::Import(args)) => topology_import::run(args, output),
        Command::Topology(command) => topology::run(&client()?, command, output).await,
        Command::Tenant(command) => tenant::run(&client()?, command, output).await,
        Command::Controller(controller::Command::Linux(args)) => router::run(args).await,
        Command::Controller(command) => controller::run(&client()?, command, output).await,
        Command::Notify(args) => notify::run(args),
        Command::Lab(command) => lab::run(command, output).await,
    }?;
    Ok(Exit::Done)
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    let output = cli.output;
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().build();
    let result = runtime.map_err(anyhow::Error::from).and_then(|runtime| {
        let result = runtime.block_on(run(cli));
        runtime.shutdown_background();
        result
    });
    ExitCode::from(result.unwrap_or_else(|error| output.error(&error)) as u8)
}
