//! Ranges of numbers in names, such as `shard-{000..123}.tar`, as WebDataset and shells write them.

use std::ops::RangeInclusive;

use crate::{Invalid, inert};

/// How many paths the ranges of one list may stand for.
pub const MAX_EXPANDED: u64 = 10_000_000;

struct Range<'a> {
    before: &'a str,
    numbers: RangeInclusive<u64>,
    /// Numbers are padded with zeros to this.
    width: usize,
    after: &'a str,
}

fn first_range(text: &str) -> Option<Range<'_>> {
    text.match_indices('{').find_map(|(at, _)| {
        let (inside, after) = text[at + 1..].split_once('}')?;
        let ends = <[&str; 2]>::from(inside.split_once("..")?);
        let number = |end: &str| {
            (end.len() <= 18 && end.bytes().all(|it| it.is_ascii_digit())).then(|| end.parse::<u64>().ok())?
        };
        let (a, b) = (number(ends[0])?, number(ends[1])?);
        let is_padded = ends.iter().any(|end| end.len() > 1 && end.starts_with('0'));
        let width = if is_padded { ends[0].len().max(ends[1].len()) } else { 1 };
        (!text[..at].ends_with('\\')).then(|| Range { before: &text[..at], numbers: a.min(b)..=a.max(b), width, after })
    })
}

pub fn has_range(text: &str) -> bool {
    first_range(text).is_some()
}

/// Hands over each name that `text` stands for, and takes their number from `allowance`.
pub fn expand<E>(
    text: &str,
    allowance: &mut u64,
    each: &mut dyn FnMut(&str) -> Result<(), E>,
) -> Result<Result<(), E>, Invalid> {
    let ranges = std::iter::successors(first_range(text), |range| first_range(range.after));
    let count = ranges.fold(1u64, |count, it| count.saturating_mul(it.numbers.end() - it.numbers.start() + 1));
    *allowance = allowance.checked_sub(count).ok_or_else(|| {
        Invalid(format!("with \"{}\", the ranges stand for more than {MAX_EXPANDED} paths", inert(text)))
    })?;
    Ok(expand_after("", text, each))
}

fn expand_after<E>(done: &str, rest: &str, each: &mut dyn FnMut(&str) -> Result<(), E>) -> Result<(), E> {
    let Some(Range { before, mut numbers, width, after }) = first_range(rest) else {
        return each(&format!("{done}{rest}"));
    };
    numbers.try_for_each(|number| expand_after(&format!("{done}{before}{number:0width$}"), after, each))
}

/// The same glob, with each range as a few alternatives of digit classes.
pub(crate) fn in_glob(pattern: &str) -> String {
    let Some(Range { before, numbers, width, after }) = first_range(pattern) else { return pattern.into() };
    let (mut next, mut alternatives) = (*numbers.start(), Vec::new());
    while next <= *numbers.end() {
        let digits = format!("{next:0width$}");
        let fits = |free: &u32| next.is_multiple_of(10u64.pow(*free)) && next + 10u64.pow(*free) - 1 <= *numbers.end();
        let free = (1..=digits.len() as u32).take_while(fits).last().unwrap_or(0);
        alternatives.push(format!("{}{}", &digits[..digits.len() - free as usize], "[0-9]".repeat(free as usize)));
        next += 10u64.pow(free);
    }
    format!("{before}{{{}}}{}", alternatives.join(","), in_glob(after))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::filter::{Filter, Filters, Verdict};

    fn names(text: &str) -> Result<Vec<String>, Invalid> {
        let mut names = Vec::new();
        let mut keep = |name: &str| {
            names.push(name.into());
            Ok::<(), ()>(())
        };
        expand(text, &mut { MAX_EXPANDED }, &mut keep).map(|_| names)
    }

    #[test]
    fn a_range_keeps_its_zeros_and_has_a_limit() {
        assert_eq!(names("s-{08..10}.tar").unwrap(), ["s-08.tar", "s-09.tar", "s-10.tar"]);
        assert_eq!(names("{9..10}/{a}{1..0}").unwrap(), ["9/{a}0", "9/{a}1", "10/{a}0", "10/{a}1"]);
        assert_eq!(names("{a..c}{..}{+1..2}").unwrap(), ["{a..c}{..}{+1..2}"]);
        assert!(names("{0..9999}{0..9999}").is_err());
    }

    #[test]
    fn a_pattern_matches_just_the_names_that_its_range_stands_for() {
        for pattern in ["s{000..123}", "s{0..1100}", "s{7..7}", "s{0019..1000}", "s{00..120}"] {
            let (filters, wanted) =
                (Filters::new(&[Filter::Include(pattern.into())]).unwrap(), names(pattern).unwrap());
            for name in (0..1300).flat_map(|number| (1..6).map(move |width| format!("s{number:0width$}"))) {
                let is_taken = filters.judge(name.as_bytes(), false) == Verdict::Take;
                assert_eq!(is_taken, wanted.contains(&name), "{pattern} on {name}");
            }
        }
    }
}
