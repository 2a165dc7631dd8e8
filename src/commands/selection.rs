//! The options that `copy`, `schedule` and `verify` share.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use clap::{ArgAction, ArgMatches, Command, FromArgMatches};
use spanlease_model::{
    Invalid, RootedPath,
    filter::{Filter, Filters, MAX_FILTERS, listed_path, parse_list},
    options::{AutoOrOff, Compare, CopyOptions, Links, Overwrite},
    units::parse_duration,
};

use crate::{
    input::{read_file, read_up_to},
    parse,
};

/// A request's body has 2 MiB, and this leaves room for the rest.
const MAX_LIST: usize = 2_000_000;
const SENDING_LESS: &str = "Sending less";
pub(super) const PUBLISHING: &str = "Publishing";

#[derive(clap::Args)]
#[command(next_help_heading = "Which files")]
pub(crate) struct Selection {
    #[command(flatten)]
    rules: Rules,
    /// Only the paths in this file, one on each line or ended by NULs; - is standard input
    #[arg(long, value_name = "FILE")]
    files_from: Option<PathBuf>,
    /// The same, of any size, from a file at the source endpoint
    #[arg(long, value_name = "/PATH", conflicts_with = "files_from")]
    source_list: Option<RootedPath>,
    /// Skip files that were modified less than this long ago, such as 10m
    #[arg(long, value_parser = parse_duration, value_name = "DURATION")]
    min_age: Option<Duration>,
    /// Split the work among at most this many pairs of agents [default: 8]
    #[arg(long, value_name = "COUNT")]
    max_pairs: Option<u8>,
    /// Which symbolic links are replaced by what they lead to, within the endpoint's root [default: keep]
    #[arg(long, value_enum, value_name = "WHICH")]
    links: Option<WhichLinks>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub(super) enum WhichLinks {
    Keep,
    Outside,
    Follow,
}

impl From<WhichLinks> for Links {
    fn from(links: WhichLinks) -> Self {
        match links {
            WhichLinks::Keep => Self::Keep,
            WhichLinks::Outside => Self::Outside,
            WhichLinks::Follow => Self::Follow,
        }
    }
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum By {
    Existence,
    Size,
    SizeAndTime,
    Checksum,
}

#[derive(clap::Args)]
#[command(next_help_heading = "What is there already", group = clap::ArgGroup::new("deleting").multiple(true))]
pub(crate) struct Policy {
    /// What makes a file count as unchanged
    #[arg(long, value_enum, default_value = "size-and-time", value_name = "BY")]
    compare: By,
    /// The same as --compare checksum
    #[arg(long, conflicts_with = "compare")]
    checksum: bool,
    /// Never replace a file
    #[arg(long, visible_alias = "ignore-existing")]
    no_clobber: bool,
    /// Never replace a file that is newer than the source's
    #[arg(long, conflicts_with = "no_clobber")]
    update: bool,
    /// Delete what the source does not have: last, and only if nothing failed
    #[arg(long, group = "deleting")]
    delete: bool,
    /// If more than this would be deleted, delete nothing [default: 1000]
    #[arg(long, value_name = "COUNT", requires = "deleting")]
    max_delete: Option<u64>,
    /// Delete even if the source has no files at all
    #[arg(long, requires = "delete")]
    allow_empty_source: bool,
    /// Keep the numeric owner and group, if the destination's agent allows it
    #[arg(long, help_heading = "What else is kept")]
    owner: bool,
    /// Keep POSIX and NFSv4 ACLs, if the destination's agent allows it
    #[arg(long, help_heading = "What else is kept")]
    acls: bool,
    /// Keep extended attributes named user.*, if the destination's agent allows it
    #[arg(long, help_heading = "What else is kept")]
    xattrs: bool,
    /// Change the modes, such as 644, a+rX or D750,F640
    #[arg(long, value_name = "MODES", allow_hyphen_values = true, help_heading = "What else is kept")]
    chmod: Option<String>,
    /// Give everything this owner, if the destination's agent allows it
    #[arg(long, value_name = "USER[:GROUP]", conflicts_with = "owner", help_heading = "What else is kept")]
    chown: Option<String>,
    /// Make a directory that appears only when it is complete; one that is there must be identical
    #[arg(long, conflicts_with = "delete", help_heading = PUBLISHING)]
    atomic: bool,
    /// Swap a directory that is there and differs, in one step
    #[arg(long, requires = "atomic", group = "deleting", help_heading = PUBLISHING)]
    replace: bool,
    /// Place files that match last, like _SUCCESS, and only if nothing in their directory failed; repeatable
    #[arg(long, value_name = "GLOB", help_heading = PUBLISHING)]
    marker: Vec<String>,
    /// Compress what is worth it, as long as that is no slower
    #[arg(long, value_enum, default_value = "auto", value_name = "WHEN", help_heading = SENDING_LESS)]
    compress: When,
    /// Send only what differs from the destination's copy of a file, as long as that is no slower
    #[arg(long, value_enum, default_value = "auto", value_name = "WHEN", help_heading = SENDING_LESS)]
    delta: When,
    /// An earlier version at the destination, such as the last checkpoint; only what differs from it is sent
    #[arg(long, value_name = "/PATH", value_parser = parse::path, help_heading = SENDING_LESS)]
    base: Option<RootedPath>,
    /// Where the source has that version, if neither at the same path nor beside the source
    #[arg(long, value_name = "/PATH", value_parser = parse::path, help_heading = SENDING_LESS)]
    source_base: Option<RootedPath>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum When {
    Auto,
    Off,
}

impl From<When> for AutoOrOff {
    fn from(when: When) -> Self {
        match when {
            When::Auto => Self::Auto,
            When::Off => Self::Off,
        }
    }
}

/// Each flag and its value, in the order in which they were given, which clap's own types would lose.
struct Rules(Vec<(&'static str, String)>);

const RULES: [(&str, &str, &str); 4] = [
    ("include", "GLOB", "Take what matches; the first rule that matches decides"),
    ("exclude", "GLOB", "Leave out what matches, such as '*.tmp' or /cache/"),
    ("include-from", "FILE", "The same as --include for each line of a file"),
    ("exclude-from", "FILE", "The same as --exclude for each line of a file"),
];

impl clap::Args for Rules {
    fn augment_args(command: Command) -> Command {
        command.args(RULES.map(|(flag, value, help)| {
            clap::Arg::new(flag).long(flag).value_name(value).help(help).action(ArgAction::Append)
        }))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for Rules {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut given = Vec::new();
        for (flag, ..) in RULES {
            let values = matches.get_many::<String>(flag).into_iter().flatten();
            given.extend(matches.indices_of(flag).into_iter().flatten().zip(values.map(|value| (flag, value.clone()))));
        }
        given.sort();
        Ok(Self(given.into_iter().map(|(_, rule)| rule).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|rules| *self = rules)
    }
}

/// Each item of a list, as `take` makes it. An error names the line. Of too many, it takes only enough to show that.
fn each_line<T>(file: &[u8], most: usize, take: impl Fn(String) -> Result<T, Invalid>) -> Result<Vec<T>, Invalid> {
    let taken = |(line, item)| take(item).map_err(|error| Invalid(format!("line {line}: {error}")));
    parse_list(file, most + 1)?.into_iter().map(taken).collect()
}

/// What a pattern on a line of a file was most likely meant to be instead, and how to write that.
fn likely_mistake(pattern: &str) -> Option<&'static str> {
    let (first, later) = (pattern.split_whitespace().next()?, || pattern.split_whitespace().skip(1));
    let is_quoted = |quote: &char| pattern.len() > 1 && pattern.starts_with(*quote) && pattern.ends_with(*quote);
    let is_rule = ["P", "R", "H", "S", "protect", "exclude", "include", "hide", "show", "merge"].contains(&first);
    Some(if pattern.starts_with('!') {
        "to take something back, put \"+ PATTERN\" first; for a name with !, write \\!"
    } else if ['"', '\''].iter().any(is_quoted) {
        "leave out the quotes; if a name has them, put \\ before each"
    } else if later().any(|word| word.starts_with('#')) {
        "put a comment on a line of its own; for a name with #, write \\#"
    } else if pattern.replace("\\\\", "").contains("\\*") || pattern.replace("\\\\", "").contains("\\.") {
        "this is a glob, with / between directories; for a name with *, write [*]"
    } else if later().any(|word| word.starts_with("*."))
        || pattern.contains(";*")
        || pattern.contains(",*") && !pattern.contains('{')
        || pattern.ends_with([',', ';'])
    {
        "put one pattern on each line; for a name with a space, comma or semicolon, put \\ before it"
    } else if pattern.starts_with("--exclude")
        || pattern.starts_with("--include")
        || is_rule && later().next().is_some()
    {
        "write only the pattern, or \"+ \" or \"- \" before it; for a name with a space, put \\ before that"
    } else {
        return None;
    })
}

/// A line of a file of patterns. One that is misread would match nothing, and nobody would notice.
fn rule_of(line: &str, usual: fn(String) -> Filter) -> Result<Filter, Invalid> {
    let line = line.trim();
    let rule = match line.split_at_checked(2) {
        Some(("+ ", pattern)) => Filter::Include(pattern.trim_start().into()),
        Some(("- ", pattern)) => Filter::Exclude(pattern.trim_start().into()),
        _ => usual(line.into()),
    };
    // What is escaped is meant as it stands.
    let plain = ["\\ ", "\\,", "\\;"].iter().fold(rule.pattern().to_owned(), |it, escaped| it.replace(escaped, "-"));
    likely_mistake(&plain).map_or(Ok(()), |advice| Err(Invalid(advice.into())))?;
    Filters::new(std::slice::from_ref(&rule)).and(rule.check_intent()).map(|()| rule)
}

impl Rules {
    fn filters(self) -> Result<Vec<Filter>, Invalid> {
        let mut filters = Vec::new();
        for (flag, value) in self.0 {
            let rule = if flag.starts_with("include") { Filter::Include } else { Filter::Exclude };
            if flag.ends_with("-from") {
                filters.extend(read_file(value.as_ref(), |file| {
                    match each_line(file, MAX_FILTERS, |line| rule_of(&line, rule))? {
                        rules if rules.is_empty() && flag == "include-from" => {
                            Err(Invalid("it has no patterns, so every file would be taken".into()))
                        }
                        rules => Ok(rules),
                    }
                })?);
            } else {
                filters.push(rule(value));
            }
        }
        Filters::new(&filters).map(|_| filters)
    }
}

fn read_list(path: &Path) -> Result<Vec<String>, Invalid> {
    let path = if path == "-" { Path::new("/dev/stdin") } else { path };
    let too_long =
        || Invalid("a list has at most 2 MB; put a longer one at the source endpoint, and use --source-list".into());
    read_up_to(path, 32 * MAX_LIST as u64, |file| {
        // In JSON, the shortest path takes four bytes.
        let paths = each_line(file, MAX_LIST / 4, |path| listed_path(path.as_bytes()).map(|_| path))?;
        let fits = serde_json::to_writer(&mut vec![0u8; MAX_LIST][..], &paths).is_ok();
        if fits { Ok(paths) } else { Err(too_long()) }
    })
}

impl Selection {
    /// Adds to `options`, and returns them with the list of files, if there is one.
    pub(super) fn apply(self, mut options: CopyOptions) -> Result<(CopyOptions, Option<Vec<String>>), Invalid> {
        options.filters.splice(..0, self.rules.filters()?);
        let files = self.files_from.as_deref().map(read_list).transpose()?;
        options.files_from = self.source_list.or(options.files_from.filter(|_| files.is_none()));
        options.min_age_s = self.min_age.map(parse::seconds).or(options.min_age_s);
        options.max_pairs = self.max_pairs.or(options.max_pairs);
        options.links = self.links.map_or(options.links, Links::from);
        Ok((options, files))
    }
}

impl From<Policy> for CopyOptions {
    fn from(policy: Policy) -> Self {
        let Policy {
            compare,
            checksum,
            no_clobber,
            update,
            delete,
            max_delete,
            allow_empty_source,
            owner,
            acls,
            xattrs,
            chmod,
            chown,
            atomic,
            replace,
            marker: markers,
            compress,
            delta,
            base,
            source_base,
        } = policy;
        let compare = match if checksum { By::Checksum } else { compare } {
            By::Existence => Compare::Existence,
            By::Size => Compare::Size,
            By::SizeAndTime => Compare::SizeAndTime,
            By::Checksum => Compare::Checksum,
        };
        let overwrite = match (no_clobber, update) {
            (true, _) => Overwrite::Never,
            (_, true) => Overwrite::UnlessNewer,
            _ => Overwrite::Always,
        };
        Self {
            compare,
            overwrite,
            delete,
            max_delete,
            allow_empty_source,
            owner,
            acls,
            xattrs,
            chmod,
            chown,
            atomic,
            replace,
            markers,
            compress: compress.into(),
            delta: delta.into(),
            base,
            source_base,
            ..Self::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_that_was_most_likely_meant_otherwise_is_refused() {
        let misread = [
            "*.tmp  # scratch",
            "*.tmp #scratch",
            r"sub\b.txt",
            r"sub\*.txt",
            r".*\.tmp",
            "*.tmp *.log",
            "*.tmp, *.log",
            "*.tmp;*.log",
            "*.tmp,",
            "- '*.tmp'",
            "--exclude=*.tmp",
            "P keep",
            "protect keep",
            "!keep",
        ];
        for line in misread {
            assert!(rule_of(line, Filter::Exclude).is_err(), "{line}");
        }
        for line in
            ["My Documents/", r"track \#1", r"a\ *.tmp", "{*.a,*.b}", r"\!x", "[*]", r"a\\b", "include", r"P\ x"]
        {
            assert_eq!(rule_of(line, Filter::Exclude), Ok(Filter::Exclude(line.into())));
        }
    }
}
