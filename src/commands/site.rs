//! `spanlease site`

use spanlease_model::Name;

use super::impact::{self, RenameArgs};
use crate::{client::Client, confirm::Confirmation, exit::Exit, output::Output};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Rename a site; its links, endpoints and schedules follow
    Rename(RenameArgs),
    /// Remove a site that has no endpoints, and its links
    Remove {
        /// The site
        name: Name,
        #[command(flatten)]
        confirmation: Confirmation,
    },
}

pub(crate) async fn run(client: &Client, command: Command, output: Output) -> anyhow::Result<Exit> {
    match command {
        Command::Rename(args) => impact::rename(client, "sites", args, output).await,
        Command::Remove { name, confirmation } => {
            impact::remove(client, (&format!("/sites/{name}"), &format!("site {name}")), false, confirmation, output)
                .await
        }
    }
}
