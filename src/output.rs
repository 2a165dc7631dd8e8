//! Results go to stdout, in the form that was asked for. Everything else goes to stderr.

use std::{
    fmt::Display,
    io::{BufWriter, IsTerminal, Stdout, Write},
};

use anyhow::Context;
use comfy_table::{Table, presets};
use serde::Serialize;
use spanlease_model::{inert, problem::Failure};

use crate::{
    exit::{self, Exit},
    flags,
};

#[derive(Clone, Copy, clap::Args)]
#[command(next_help_heading = "Common options")]
pub(crate) struct Output {
    /// Print JSON on stdout
    #[arg(long, global = true)]
    pub(crate) json: bool,
    /// Print only the id, and no progress
    #[arg(short, long, global = true, conflicts_with = "json")]
    pub(crate) quiet: bool,
}

/// Keeps the line breaks, and spells out any other control character.
fn safe(text: &str) -> String {
    text.lines().map(|line| inert(line.trim_end())).collect::<Vec<_>>().join("\n")
}

/// A reader that has gone away, as `head` does, is no error.
pub(crate) fn print(text: impl Display) {
    let _ = writeln!(std::io::stdout(), "{text}");
}

/// Output of any length. Unlike [`print`], it fails if that cannot be written, since a part would pass for the whole.
pub(crate) struct Stream(BufWriter<Stdout>);

impl Stream {
    pub(crate) fn new() -> Self {
        Self(BufWriter::new(std::io::stdout()))
    }

    pub(crate) fn text(&mut self, text: impl Display) -> anyhow::Result<()> {
        Self::check_write(write!(self.0, "{text}"))
    }

    pub(crate) fn finish(mut self) -> anyhow::Result<()> {
        Self::check_write(self.0.flush())
    }

    fn check_write(written: std::io::Result<()>) -> anyhow::Result<()> {
        if written.as_ref().is_err_and(|error| error.kind() == std::io::ErrorKind::BrokenPipe) {
            std::process::exit(Exit::Done as i32);
        }
        written.context("cannot write the output")
    }
}

pub(crate) fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    table_without(&[], header, rows)
}

/// The same without the `hidden` columns.
pub(crate) fn table_without<const N: usize>(
    hidden: &[&str],
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let shown = |row: [String; N]| {
        Vec::from_iter(
            row.into_iter().zip(header).filter(|(_, name)| !hidden.contains(name)).map(|(cell, _)| inert(cell)),
        )
    };
    let mut table = Table::new();
    table
        .load_preset(presets::NOTHING)
        .set_header(shown(header.map(String::from)))
        .add_rows(rows.into_iter().map(shown));
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table.trim_fmt()
}

impl Output {
    /// `ids` is what `--quiet` prints, one on each line.
    pub(crate) fn result(
        self,
        value: &impl Serialize,
        ids: impl IntoIterator<Item = impl Display>,
        text: impl FnOnce() -> String,
    ) {
        if self.json {
            print(serde_json::to_string_pretty(value).unwrap_or_default());
        } else if self.quiet {
            ids.into_iter().for_each(print);
        } else {
            print(safe(&text()));
        }
    }

    pub(crate) fn note(self, text: impl Display) {
        if !self.quiet {
            self.warn(text);
        }
    }

    pub(crate) fn warn(self, text: impl Display) {
        let _ = writeln!(std::io::stderr(), "{}", safe(&text.to_string()));
    }

    /// Repeats on stderr why the result is a failure, unless a terminal has just shown that.
    pub(crate) fn echo(self, text: impl Display) {
        if self.json || self.quiet || !std::io::stdout().is_terminal() {
            self.warn(text);
        }
    }

    /// It is told in terms of the `command`'s flags. JSON keeps the API's own.
    pub(crate) fn error(self, error: &anyhow::Error, command: &clap::Command) -> Exit {
        let (field, refusal) =
            error.downcast_ref::<Failure>().map(|it| (it.field.clone(), it.refusal.clone())).unwrap_or_default();
        let failure = Failure { code: exit::code_of(error), detail: format!("{error:#}"), field, refusal };
        self.warn(format_args!(
            "error: {}",
            inert(flags::in_terms_of(command, &failure.detail, failure.field.as_deref()))
        ));
        for alternative in failure.refusal.iter().flat_map(|refusal| &refusal.alternatives) {
            self.warn(format_args!("would fit: {}", inert(&alternative.description)));
        }
        if self.json {
            print(serde_json::to_string_pretty(&failure).unwrap_or_default());
        }
        failure.code.into()
    }
}
