//! `--config FILE`: a TOML file whose keys are the command's own flags.

use std::{ffi::OsString, path::PathBuf};

use spanlease_model::{Invalid, decode, inert};
use toml::Value;

use crate::input::read_file;

const VERSION: i64 = 1;

#[derive(clap::Args)]
pub(crate) struct File {
    /// A TOML file of these flags, without their dashes; a flag given here replaces the file's, or adds to its list
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

fn flags(file: &[u8], command: &clap::Command) -> Result<Vec<OsString>, Invalid> {
    let text = decode(file)?;
    let mut table: toml::Table = text.parse().map_err(|error: toml::de::Error| {
        let before = text.bytes().take(error.span().map_or(0, |span| span.start));
        Invalid(format!("line {}: {}", 1 + before.filter(|byte| *byte == b'\n').count(), inert(error.message())))
    })?;
    if let Some(version) = table.remove("version").filter(|version| version.as_integer() != Some(VERSION)) {
        return Err(Invalid(format!("this is version {version}, and this release reads version {VERSION}")));
    }
    let mut flags = Vec::new();
    for (key, value) in table {
        let (name, shown) = (key.replace('_', "-"), inert(&key));
        let known = command.get_arguments().find(|flag| flag.get_long() == Some(&name) && name != "config");
        let flag = known.ok_or_else(|| Invalid(format!("`{shown}` is no flag of this command; see its --help")))?;
        let repeats = matches!(flag.get_action(), clap::ArgAction::Append);
        let values = match value {
            Value::Array(values) if repeats => values,
            value => vec![value],
        };
        for value in values {
            flags.extend(match (flag.get_action().takes_values(), value) {
                (false, Value::Boolean(set)) => set.then(|| format!("--{name}")),
                (false, _) => return Err(Invalid(format!("`{shown}` is true or false, without quotes"))),
                (true, Value::String(text)) if !text.contains('\0') => Some(format!("--{name}={text}")),
                (true, Value::Integer(number)) => Some(format!("--{name}={number}")),
                (true, _) => {
                    let or_list = if repeats { ", or a list of them" } else { "" };
                    return Err(Invalid(format!("`{shown}` takes a value in quotes{or_list}")));
                }
            });
        }
    }
    Ok(flags.into_iter().map(OsString::from).collect())
}

/// The command line, with the flags of its `--config` file put before its own.
pub(crate) fn expand(mut line: Vec<OsString>, cli: clap::Command) -> Result<Vec<OsString>, Invalid> {
    let Ok(matches) = cli.clone().ignore_errors(true).try_get_matches_from(&line) else { return Ok(line) };
    let (mut matches, mut command, mut position) = (&matches, &cli, 0);
    while let Some((name, inner)) = matches.subcommand() {
        let Some(subcommand) = command.find_subcommand(name) else { break };
        position += 1 + line[position + 1..].iter().position(|word| word == name).unwrap_or_default();
        (matches, command) = (inner, subcommand);
    }
    let takes_one = command.is_args_override_self();
    if let Some(path) = matches.try_get_one::<PathBuf>("config").ok().flatten().filter(|_| takes_one) {
        line.splice(position + 1..position + 1, read_file(path, |file| flags(file, command))?);
    }
    Ok(line)
}
