//! Turns a file's labels into names that are legal and distinct.

use std::collections::{BTreeMap, BTreeSet};

use super::{Attributes, label};
use crate::Name;

const MAX_NAME: usize = 63;
/// Leaves room for a number.
const MAX_STEM: usize = 57;

/// Each plain letter, and then its forms with accents.
const ACCENTS: &str =
    "aàáâãäåāăą cçćč dďđ eèéêëēėęě gğģ iìíîïīįı kķ lļľł nñńņň oòóôõöøōő rř sśşšș tţťț uùúûüūůűų yýÿ zźżž";

fn unaccented(letter: char) -> char {
    ACCENTS.split(' ').find(|forms| forms.contains(letter)).and_then(|forms| forms.chars().next()).unwrap_or(letter)
}

/// Empty if the text has no Latin letter or digit.
fn slug(text: &str) -> String {
    let is_mark = |c| matches!(c, '\'' | '’' | '\u{300}'..='\u{36f}');
    let text: String = text.to_lowercase().replace(is_mark, "").replace('ß', "ss").chars().map(unaccented).collect();
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && !"-_.".contains(c)).filter(|word| !word.is_empty());
    Vec::from_iter(words).join("-").trim_start_matches(['-', '_', '.']).into()
}

/// A repeat gets a number, which never makes it the name that another one wants.
pub(super) fn distinct(wanted: Vec<String>) -> Result<Vec<Name>, String> {
    let wanted: Vec<String> = wanted.iter().map(|name| format!("{name:.MAX_NAME$}")).collect();
    let (mut taken, mut counts) = (BTreeSet::from_iter(wanted.clone()), BTreeMap::new());
    let mut names = Vec::new();
    for first in &wanted {
        let (count, mut name) = (counts.entry(first).or_insert(0), first.clone());
        *count += 1;
        while *count > 1 {
            name = format!("{first:.MAX_STEM$}-{count}");
            if taken.insert(name.clone()) {
                break;
            }
            *count += 1;
        }
        names.push(name.parse::<Name>().map_err(|error| error.0)?);
    }
    Ok(names)
}

/// Each node's name, and a note for each one that differs from its label in more than letter case.
pub(super) fn of_sites(nodes: &[Attributes]) -> Result<(Vec<Name>, Vec<String>), String> {
    let labels = |node| ["name", "label", "id"].into_iter().filter_map(move |key| label(node, &[key]));
    let wanted =
        nodes.iter().map(|node| labels(node).map(|it| slug(&it)).find(|it| !it.is_empty()).unwrap_or("site".into()));
    let names = distinct(wanted.collect())?;
    let note = |(node, name): (_, &Name)| {
        let old = labels(node).next().filter(|old| !old.eq_ignore_ascii_case(name.as_str()))?;
        let id = label(node, &["id"]).filter(|id| *id != old).map(|id| format!(" (id {id:.80})"));
        Some(format!("node \"{old:.80}\"{} is named {name}", id.unwrap_or_default()))
    };
    let notes = nodes.iter().zip(&names).filter_map(note).collect();
    Ok((names, notes))
}
