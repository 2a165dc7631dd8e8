//! Changes to modes, written as for rsync's `--chmod`.

use std::str::FromStr;

use crate::{Invalid, inert};

const MAX_LEN: usize = 200;

/// Clauses with commas between, such as `D755,F644` or `go+rX`. A number by itself is for files, and lets whoever may
/// read those into the directories.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Chmod(Vec<Clause>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Clause {
    /// `None` for files and directories alike.
    directories: Option<bool>,
    clear: u32,
    set: u32,
    /// What `X` stands for. It counts only on a directory, or on a file that somebody may execute.
    search: u32,
    removes_search: bool,
}

fn clauses(text: &str) -> Option<Vec<Clause>> {
    let (directories, text) = match text.split_at_checked(1)? {
        ("D", rest) => (Some(true), rest),
        ("F", rest) => (Some(false), rest),
        _ => (None, text),
    };
    let exactly = |directories, set| Clause { directories, clear: 0o7777, set, search: 0, removes_search: false };
    if (3..=4).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_digit()) {
        let mode = u32::from_str_radix(text, 8).ok().filter(|mode| *mode <= 0o3777)?;
        return Some(match directories {
            Some(_) => vec![exactly(directories, mode)],
            None => vec![exactly(Some(false), mode), exactly(Some(true), mode | (mode & 0o444) >> 2)],
        });
    }
    let (who, rest) = text.split_at(text.find(['+', '-', '='])?);
    let class = |letter| Some([0o4700, 0o2070, 0o1007, 0o7777]["ugoa".find(letter)?]);
    let who =
        if who.is_empty() { 0o7777 } else { who.chars().try_fold(0, |all, letter| Some(all | class(letter)?))? };
    let right = |letter| Some([0o444, 0o222, 0o111, 0, 0o2000, 0o1000]["rwxXst".find(letter)?]);
    let rights: u32 = who & rest[1..].chars().try_fold(0, |all, letter| Some(all | right(letter)?))?;
    let (clear, set) = match &rest[..1] {
        "+" => (0, rights),
        "-" => (rights, 0),
        _ => (who, rights),
    };
    let search = if rest.contains('X') { who & 0o111 } else { 0 };
    Some(vec![Clause { directories, clear, set, search, removes_search: rest.starts_with('-') }])
}

impl FromStr for Chmod {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        if text.len() > MAX_LEN {
            return Err(Invalid(format!("modes are written in at most {MAX_LEN} characters")));
        }
        let read = |clause: &str| {
            let example = "write it like 644, a+rX or D750,F640";
            clauses(clause.trim()).ok_or_else(|| Invalid(format!("\"{}\" is not a mode; {example}", inert(clause))))
        };
        Ok(Self(text.split(',').map(read).collect::<Result<Vec<_>, _>>()?.concat()))
    }
}

impl Chmod {
    pub fn apply(&self, mode: u32, is_directory: bool) -> u32 {
        let own = self.0.iter().filter(|clause| clause.directories.is_none_or(|it| it == is_directory));
        own.fold(mode, |mode, clause| {
            let search = if is_directory || mode & 0o111 != 0 { clause.search } else { 0 };
            let mode = mode & !clause.clear | clause.set;
            if clause.removes_search { mode & !search } else { mode | search }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_private_file_a_program_and_a_directory_get_what_chmod_would_give_them() {
        for (text, modes) in [
            ("644", [0o644, 0o644, 0o755]),
            ("0640", [0o640, 0o640, 0o750]),
            ("a+rX", [0o644, 0o755, 0o755]),
            ("D2750, F640", [0o640, 0o640, 0o2750]),
            ("Fg+r", [0o640, 0o740, 0o700]),
            ("u=r,g=rX", [0o440, 0o440, 0o450]),
            ("-w", [0o400, 0o500, 0o500]),
            ("Dg+s,Fu-X", [0o600, 0o600, 0o2700]),
        ] {
            let chmod: Chmod = text.parse().unwrap();
            assert_eq!(
                [chmod.apply(0o600, false), chmod.apply(0o700, false), chmod.apply(0o700, true)],
                modes,
                "{text}"
            );
        }
        for bad in ["", "64", "688", "4755", "rw", "a+q", "z+r", "644,", "é"] {
            assert!(bad.parse::<Chmod>().is_err(), "{bad}");
        }
    }
}
