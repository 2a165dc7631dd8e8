//! The names and values that users put on tasks, to find them again.

use std::collections::BTreeMap;

use crate::problem::Failure;

pub const MAX_LABELS: usize = 16;
const MAX_NAME: usize = 63;
const MAX_VALUE: usize = 256;

pub type Labels = BTreeMap<String, String>;

pub fn check(labels: &Labels) -> Result<(), Failure> {
    let is_name = |name: &String| {
        (1..=MAX_NAME).contains(&name.len()) && name.chars().all(|it| it.is_ascii_alphanumeric() || "-_./".contains(it))
    };
    let is_value =
        |value: &String| value.len() <= MAX_VALUE && !value.contains(|it: char| it.is_control() || it == ',');
    let flaw = if labels.len() > MAX_LABELS {
        format!("a task has at most {MAX_LABELS} labels")
    } else if !labels.keys().all(is_name) {
        format!("a label's name is 1 to {MAX_NAME} letters, digits, '-', '_', '.' and '/', as in team=vision")
    } else if !labels.values().all(is_value) {
        format!("a label's value has at most {MAX_VALUE} bytes, on one line and without commas")
    } else {
        return Ok(());
    };
    Err(Failure::invalid("labels", flaw))
}
