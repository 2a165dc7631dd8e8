//! Include and exclude rules, and lists of files.

use std::{ffi::OsStr, os::unix::ffi::OsStrExt};

use globset::{GlobBuilder, GlobSet, GlobSetBuilder};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Invalid, inert, text};

pub const MAX_FILTERS: usize = 256;
/// All patterns together, which travel in every grant.
const MAX_PATTERN_BYTES: usize = 8192;
pub const MAX_LISTED_PATH: usize = 4096;

/// A glob. It matches the end of a path, or with a leading `/` all of it. With a trailing `/` it matches only
/// directories. `*` stays within one name, and `**` spans directories.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Filter {
    Include(String),
    Exclude(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Take,
    Leave,
    /// A directory that is taken only if something in it is.
    Search,
}

pub struct Filters {
    globs: GlobSet,
    /// For each glob: whether it is for directories only, and what it says of a file and of a directory.
    rules: Vec<(bool, [Verdict; 2])>,
    otherwise: [Verdict; 2],
}

impl Filters {
    pub fn new(filters: &[Filter]) -> Result<Self, Invalid> {
        const THE_REST: [Verdict; 2] = [Verdict::Leave, Verdict::Search];
        let patterns = filters.iter().map(|(Filter::Include(pattern) | Filter::Exclude(pattern))| pattern);
        if filters.len() > MAX_FILTERS || patterns.clone().map(String::len).sum::<usize>() > MAX_PATTERN_BYTES {
            return Err(Invalid(format!("give at most {MAX_FILTERS} patterns, of {MAX_PATTERN_BYTES} bytes in all")));
        }
        let (mut globs, mut rules) = (GlobSetBuilder::new(), Vec::new());
        for (filter, pattern) in filters.iter().zip(patterns) {
            let bad = |why: &dyn std::fmt::Display| Invalid(inert(format!("the pattern \"{pattern}\" {why}")));
            let (anchored, body) = match pattern.strip_prefix('/').or(pattern.strip_prefix("./")) {
                Some(rest) => (true, rest.trim_end_matches('/')),
                None => (false, pattern.trim_end_matches('/')),
            };
            if body.split('/').any(|part| matches!(part, "" | "." | "..")) || body.contains('\0') {
                return Err(bad(&"can match nothing"));
            }
            if body.split('/').any(|part| part.contains("**") && part != "**") {
                return Err(bad(&"has ** within a name; write it between slashes, as in logs/**/*.txt"));
            }
            let glob = if anchored { body.into() } else { format!("**/{body}") };
            let glob = GlobBuilder::new(&glob).literal_separator(true).backslash_escape(true).build();
            globs.add(glob.map_err(|error| bad(&format_args!("is not a glob: {}", error.kind())))?);
            let verdicts = match filter {
                Filter::Include(_) => [Verdict::Take; 2],
                Filter::Exclude(_) if matches!(pattern.as_str(), "*" | "**") => THE_REST,
                Filter::Exclude(_) => [Verdict::Leave; 2],
            };
            rules.push((pattern.ends_with('/'), verdicts));
        }
        let globs =
            globs.build().map_err(|error| Invalid(format!("the patterns are too complex: {}", error.kind())))?;
        let otherwise = if matches!(filters.last(), Some(Filter::Include(_))) { THE_REST } else { [Verdict::Take; 2] };
        Ok(Self { globs, rules, otherwise })
    }

    /// `path` is below the transfer's directory. What is in a directory that is left is never asked about.
    pub fn judge(&self, path: &[u8], is_directory: bool) -> Verdict {
        if self.rules.is_empty() {
            return Verdict::Take;
        }
        let matching = self.globs.matches(OsStr::from_bytes(path)).into_iter();
        let first = matching.filter(|&rule| is_directory || !self.rules[rule].0).min();
        first.map_or(self.otherwise, |rule| self.rules[rule].1)[usize::from(is_directory)]
    }
}

/// A listed path in its one spelling, without a leading slash. It is empty for the source directory itself.
pub fn listed_path(path: &[u8]) -> Result<Vec<u8>, Invalid> {
    if path.len() > MAX_LISTED_PATH {
        return Err(Invalid(format!("a path has at most {MAX_LISTED_PATH} bytes")));
    }
    let parts: Vec<&[u8]> = path.split(|&byte| byte == b'/').filter(|part| !matches!(*part, b"" | b".")).collect();
    if path.is_empty() || path.contains(&0) || parts.contains(&b"..".as_slice()) {
        return Err(Invalid(format!("\"{}\" is not a path below the source", inert(path))));
    }
    Ok(parts.join(&b'/'))
}

/// What a line of a list says, unless it is blank or a comment.
pub fn content_of_line(line: &[u8]) -> Option<&[u8]> {
    let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
    let line = line.strip_suffix(b"\r").unwrap_or(line);
    (!line.trim_ascii().is_empty() && !line.starts_with(b"#")).then_some(line)
}

/// The items of a list as people save one: on lines, or each ended by a NUL. Each comes with its line's number.
///
/// It stops after `most`, since a short item takes many times its length in memory.
pub fn parse_list(file: &[u8], most: usize) -> Result<Vec<(usize, String)>, Invalid> {
    let text = text::decode(file)?;
    if text.contains('\0') {
        let items = (1..).zip(text.split('\0').map(String::from));
        return Ok(items.filter(|(_, item)| !item.is_empty()).take(most).collect());
    }
    let lines = (1..).zip(text.split(if text.contains('\n') { '\n' } else { '\r' }));
    let item = |(number, line): (usize, &str)| {
        Some((number, String::from_utf8_lossy(content_of_line(line.as_bytes())?).into_owned()))
    };
    Ok(lines.filter_map(item).take(most).collect())
}

#[cfg(test)]
mod tests {
    use super::{Verdict::*, *};

    fn filters(rules: &str) -> Result<Filters, Invalid> {
        let rule = |rule: &str| match rule.split_at(1) {
            ("+", pattern) => Filter::Include(pattern.into()),
            (_, pattern) => Filter::Exclude(pattern.into()),
        };
        Filters::new(&rules.split(' ').map(rule).collect::<Vec<_>>())
    }

    #[test]
    fn the_first_rule_that_matches_decides() {
        for (rules, path, verdict) in [
            ("+keep.tmp -*.tmp", "a/keep.tmp", Take),
            ("-*.tmp +keep.tmp", "a/keep.tmp", Leave),
            ("-*.tmp", "a/b\n.tmp", Leave),
            ("-*.tmp", "a.tmp.gz", Take),
            ("-/cache", "a/cache/", Take),
            ("-/cache", "cache/", Leave),
            ("-cache/", "a/cache", Take),
            ("-a/*.o", "x/a/b.o", Leave),
            ("-a/*.o", "a/b/c.o", Take),
            ("+*.jpg", "a/b.png", Leave),
            ("+*.jpg", "a/", Search),
            ("+*.jpg -*", "a/", Search),
            ("+*/ +*.jpg -*", "a/", Take),
            ("+*/ +*.jpg -*", "a/b.png", Leave),
            ("+/photos/**", "photos/a/b", Take),
            ("+*.{jpg,png} -**", "b.png", Take),
        ] {
            let judged = filters(rules).unwrap().judge(path.trim_end_matches('/').as_bytes(), path.ends_with('/'));
            assert_eq!(judged, verdict, "{rules} on {path}");
        }
        assert_eq!(filters("-*.tmp").unwrap().judge(b"caf\xe9.tmp", false), Leave);
    }

    #[test]
    fn a_pattern_that_would_mislead_is_refused() {
        for bad in ["-", "-/", "-[a", "-a//b", "-../a", "-**.jpg", "+{a"] {
            assert!(filters(bad).is_err(), "{bad}");
        }
        assert!(filters("-[a-\u{1b}]").is_err_and(|error| !error.0.contains('\u{1b}')));
    }

    #[test]
    fn a_list_is_read_as_people_save_it() {
        let items = |file: &[u8]| parse_list(file, 9).unwrap().into_iter().map(|(_, item)| item).collect::<Vec<_>>();
        for file in ["a b\nc", "\u{feff}a b\r\n\r\n# note\r\nc\r\n", "a b\rc\r", "a b\0c\0"] {
            assert_eq!(items(file.as_bytes()), ["a b", "c"], "{file:?}");
        }
        assert_eq!(items(b"\xff\xfea\0\n\0c\0"), ["a", "c"]);
        assert_eq!([b"a\n", b"a\0"].map(|item| items(&item.repeat(10)).len()), [9, 9]);
        assert_eq!(listed_path(b"./a//b/").unwrap(), b"a/b");
        assert!(listed_path(b"a/../b").is_err());
    }
}
