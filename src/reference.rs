//! Writes `docs/reference/commands.md` from the commands' own help.

use std::{fmt::Write, fs};

use clap::{Arg, Command, CommandFactory};

use crate::{Cli, exit};

fn row(argument: &Arg) -> String {
    let mut help = argument.get_help().map(ToString::to_string).unwrap_or_default();
    if argument.get_action().takes_values() {
        let choices = Vec::from_iter(argument.get_possible_values().iter().map(|it| format!("`{}`", it.get_name())));
        let notes = (!choices.is_empty()).then(|| format!("one of {}", choices.join(", "))).into_iter();
        let notes = notes.chain(argument.get_default_values().first().map(|it| format!("default: `{}`", it.display())));
        help = Vec::from_iter([help].into_iter().chain(notes.map(|note| format!("[{note}]")))).join(" ");
    }
    format!("| `{}` | {} |\n", argument.to_string().replace('|', "\\|"), help.trim().replace('|', "\\|"))
}

fn table(command: &Command, global: bool) -> String {
    let shown = |it: &&Arg| it.is_global_set() == global && it.get_id() != "help" && !it.is_hide_set();
    let rows = String::from_iter(command.get_arguments().filter(shown).map(row));
    if rows.is_empty() { rows } else { format!("\n| Argument | Meaning |\n|---|---|\n{rows}") }
}

fn sections(parent: &Command, page: &mut String) -> std::fmt::Result {
    for command in parent.get_subcommands().filter(|it| it.get_name() != "help" && !it.is_hide_set()) {
        if command.has_subcommands() {
            sections(command, page)?;
        } else {
            let (name, about) = (command.get_bin_name().unwrap_or_default(), command.get_about().cloned());
            write!(page, "\n## {name}\n\n{}.\n{}", about.unwrap_or_default(), table(command, false))?;
        }
    }
    Ok(())
}

#[test]
fn the_committed_reference_is_current() {
    let mut cli = Cli::command();
    cli.build();
    let mut page = format!(
        "# Commands\n\n`make openapi` writes this page from the commands' `--help`. Every command takes these:\n{}\n{}\n",
        table(&cli, true),
        exit::HELP
    );
    sections(&cli, &mut page).unwrap();
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/reference/commands.md");
    if std::env::var_os("UPDATE_OPENAPI").is_some() {
        fs::write(path, &page).unwrap();
    }
    assert!(fs::read_to_string(path).unwrap() == page, "{path} is out of date; run `make openapi`");
}
