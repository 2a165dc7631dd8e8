//! Include and exclude rules, and lists of files.

use std::borrow::Cow;

use globset::{Glob, GlobBuilder};
use regex_automata::{Input, MatchKind, PatternSet, meta::Regex, util::syntax};
use serde::{Deserialize, Serialize};
use unicode_normalization::UnicodeNormalization;
use utoipa::ToSchema;

use crate::{Invalid, inert, ranges, text};

pub const MAX_FILTERS: usize = 256;
/// All patterns together, which travel in every grant.
const MAX_PATTERN_BYTES: usize = 8192;
pub const MAX_LISTED_PATH: usize = 4096;

/// A glob. It matches the end of a path, or with a leading `/` all of it. With a trailing `/` it matches only
/// directories. `*` stays within one name, `**` spans directories, and `{000..123}` is any of those numbers.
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
    globs: Regex,
    /// For each glob: whether it is for directories only, and what it says of a file and of a directory.
    rules: Vec<(bool, [Verdict; 2])>,
    otherwise: [Verdict; 2],
}

/// An accented letter is one character, whether it is stored composed, as on Linux, or decomposed, as on macOS.
fn composed(text: &[u8]) -> Cow<'_, str> {
    let text = String::from_utf8_lossy(text);
    if text.is_ascii() { text } else { Cow::Owned(text.nfc().collect()) }
}

/// globset's expression matches bytes, and spells each byte of a longer character as `\xNN`. This one matches characters.
fn over_characters(glob: &Glob) -> String {
    let (mut rest, mut bytes) = (glob.regex().trim_start_matches("(?-u)").as_bytes(), Vec::new());
    while !rest.is_empty() {
        let spelt =
            rest.strip_prefix(b"\\x").and_then(|hex| u8::from_str_radix(str::from_utf8(hex.get(..2)?).ok()?, 16).ok());
        let (piece, after) =
            rest.split_at(rest.len().min(if spelt.is_some() { 4 } else { 1 + usize::from(rest[0] == b'\\') }));
        bytes.extend_from_slice(spelt.as_ref().map_or(piece, std::slice::from_ref));
        rest = after;
    }
    String::from_utf8_lossy(&bytes).into()
}

impl Filter {
    pub fn pattern(&self) -> &str {
        let (Self::Include(pattern) | Self::Exclude(pattern)) = self;
        pattern
    }

    /// Refuses a valid glob that was most likely meant otherwise. It would match nothing, and so protect nothing.
    pub fn check_intent(&self) -> Result<(), Invalid> {
        let pattern = self.pattern();
        let unescaped = pattern.replace("\\\\", "");
        let mut escaped = unescaped.split('\\').skip(1).filter_map(|rest| rest.chars().next());
        let why = if escaped.any(|next| next.is_alphanumeric() || next == '_') {
            "has \\ before a letter or digit; separate directories with /, and for a name with \\, write \\\\"
        } else if pattern.split_whitespace().skip(1).any(|word| word == "#") {
            "has a comment after it; put that on a line of its own, and for a name with #, write \\#"
        } else if unescaped.contains("[[:") {
            "has a named class; write the range, such as [0-9]"
        } else {
            return Ok(());
        };
        Err(Invalid(inert(format!("the pattern \"{pattern}\" {why}"))))
    }
}

impl Filters {
    pub fn new(filters: &[Filter]) -> Result<Self, Invalid> {
        const THE_REST: [Verdict; 2] = [Verdict::Leave, Verdict::Search];
        let patterns = filters.iter().map(Filter::pattern);
        if filters.len() > MAX_FILTERS || patterns.clone().map(str::len).sum::<usize>() > MAX_PATTERN_BYTES {
            return Err(Invalid(format!("give at most {MAX_FILTERS} patterns, of {MAX_PATTERN_BYTES} bytes in all")));
        }
        let (mut globs, mut rules) = (Vec::new(), Vec::new());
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
            let glob = format!("{}{}", if anchored { "" } else { "**/" }, ranges::in_glob(&composed(body.as_bytes())));
            let glob = GlobBuilder::new(&glob).literal_separator(true).backslash_escape(true).build();
            globs.push(over_characters(&glob.map_err(|error| bad(&format_args!("is not a glob: {}", error.kind())))?));
            let verdicts = match filter {
                Filter::Include(_) => [Verdict::Take; 2],
                Filter::Exclude(_) if matches!(pattern, "*" | "**") => THE_REST,
                Filter::Exclude(_) => [Verdict::Leave; 2],
            };
            rules.push((pattern.ends_with('/'), verdicts));
        }
        let globs = Regex::builder()
            .syntax(syntax::Config::new().dot_matches_new_line(true))
            .configure(Regex::config().match_kind(MatchKind::All))
            .build_many(&globs)
            .map_err(|error| Invalid(format!("the patterns are too complex: {error}")))?;
        let otherwise = if matches!(filters.last(), Some(Filter::Include(_))) { THE_REST } else { [Verdict::Take; 2] };
        Ok(Self { globs, rules, otherwise })
    }

    /// `path` is below the transfer's directory. What is in a directory that is left is never asked about.
    pub fn judge(&self, path: &[u8], is_directory: bool) -> Verdict {
        if self.rules.is_empty() {
            return Verdict::Take;
        }
        let mut matching = PatternSet::new(self.rules.len());
        self.globs.which_overlapping_matches(&Input::new(&*composed(path)), &mut matching);
        let first = matching.iter().map(|rule| rule.as_usize()).find(|&rule| is_directory || !self.rules[rule].0);
        first.map_or(self.otherwise, |rule| self.rules[rule].1)[usize::from(is_directory)]
    }
}

/// A listed path in its one spelling, without a leading slash.
pub fn listed_path(path: &[u8]) -> Result<Vec<u8>, Invalid> {
    if path.len() > MAX_LISTED_PATH {
        return Err(Invalid(format!("a path has at most {MAX_LISTED_PATH} bytes")));
    }
    let parts: Vec<&[u8]> = path.split(|&byte| byte == b'/').filter(|part| !matches!(*part, b"" | b".")).collect();
    if path.is_empty() || path.contains(&0) || parts.contains(&b"..".as_slice()) {
        return Err(Invalid(format!("\"{}\" is not a path below the source", inert(path))));
    }
    if parts.is_empty() {
        let path = inert(path);
        return Err(Invalid(format!("\"{path}\" would take the whole source; leave it out, or give no list")));
    }
    Ok(parts.join(&b'/'))
}

/// In UTF-16 with no byte-order mark, every ASCII character looks like an item that is ended by a NUL.
pub fn check_nul_ended(item: &[u8]) -> Result<(), Invalid> {
    match item {
        b"\n" | b"\r" | b"/" | b"*" => Err(Invalid("this looks like UTF-16; save the file as UTF-8".into())),
        _ => Ok(()),
    }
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
        text.split('\0').try_for_each(|item| check_nul_ended(item.as_bytes()))?;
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
            ("-?.txt", "猫.txt", Leave),
            ("-???.txt", "猫.txt", Take),
            ("-[犬猫].txt", "a/猫.txt", Leave),
            ("-[à-ü]", "é", Leave),
            ("-[!é]", "è", Leave),
            ("-[!é]", "é", Take),
            ("-caf?", "cafe\u{301}", Leave),
            ("-caf\u{e9}", "cafe\u{301}", Leave),
            ("-cafe\u{301}", "caf\u{e9}", Leave),
            (r"-a\\xe9", r"a\xe9", Leave),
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
    fn a_glob_that_was_most_likely_meant_otherwise_is_refused() {
        let check = |pattern: &str| Filter::Exclude(pattern.into()).check_intent();
        for bad in [r"sub\b.txt", r"C:\data", "*.tmp  # scratch", "[[:digit:]]*"] {
            assert!(check(bad).is_err(), "{bad}");
        }
        for fine in [r"sub\\b.txt", r"a \# b", "track #1*", r"\*", "#*#"] {
            assert_eq!(check(fine), Ok(()), "{fine}");
        }
    }

    #[test]
    fn no_item_of_a_list_means_everything() {
        for path in ["", ".", "/", "./", "//."] {
            assert!(listed_path(path.as_bytes()).is_err(), "{path}");
        }
        for unit in [u16::to_le_bytes, u16::to_be_bytes] {
            let file: Vec<u8> = "dir/a.txt\r\nb\r\n".encode_utf16().flat_map(unit).collect();
            assert!(parse_list(&file, 2).is_err_and(|error| error.0.contains("UTF-16")));
        }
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
