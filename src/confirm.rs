//! Asks before something that cannot be undone.

use std::io::{IsTerminal, Write};

use spanlease_model::Invalid;

use crate::output::Output;

#[derive(Clone, Copy, clap::Args)]
pub(crate) struct Confirmation {
    /// Show what it would do, and change nothing
    #[arg(long)]
    pub(crate) dry_run: bool,
    /// Do not ask first; a script must say this
    #[arg(short, long, conflicts_with = "dry_run")]
    yes: bool,
}

impl Confirmation {
    pub(crate) fn asks(self) -> bool {
        !self.yes && !self.dry_run
    }

    /// Shows `preview`, and returns whether the user has agreed.
    pub(crate) fn ask(self, preview: &str, question: &str, output: Output) -> anyhow::Result<bool> {
        output.warn(preview);
        if !std::io::stdin().is_terminal() {
            return Err(Invalid("nothing was changed, since there is no terminal to ask at; add --yes".into()).into());
        }
        write!(std::io::stderr(), "{question} [y/N] ")?;
        let mut answer = String::new();
        std::io::stdin().read_line(&mut answer)?;
        let agrees = matches!(answer.trim().to_lowercase().as_str(), "y" | "yes");
        if !agrees {
            output.warn("nothing was changed");
        }
        Ok(agrees)
    }
}
