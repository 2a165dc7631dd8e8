//! Where serde and the spec differ on a JSON body. Serde takes a list for an object, and does not take `1e9` for an integer.

use std::{borrow::Cow, collections::BTreeMap, mem::discriminant};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use spanlease_model::problem::{Code, Failure};

/// The body with each whole number written as an integer. Any other body is left as it is, so that a parser's
/// message names the right line and column.
pub fn with_integers(body: &[u8]) -> Cow<'_, [u8]> {
    let Ok(mut value) = serde_json::from_slice(body) else { return body.into() };
    // A `Value` keeps only the last of two fields with one name, which would hide that mistake from the parser.
    if make_integers(&mut value) == 0 || serde_json::from_slice::<UniqueFields>(body).is_err() {
        return body.into();
    }
    value.to_string().into_bytes().into()
}

/// Any JSON in which no object repeats a field.
#[derive(Deserialize)]
#[serde(untagged)]
#[expect(dead_code, reason = "only whether it parses matters")]
enum UniqueFields {
    Number(f64),
    Text(String),
    Flag(Option<bool>),
    List(Vec<Self>),
    Object(#[serde(with = "serde_with::rust::maps_duplicate_key_is_error")] BTreeMap<String, Self>),
}

/// Returns how many numbers it has changed.
fn make_integers(value: &mut Value) -> usize {
    match (value.as_f64().filter(|_| value.is_f64()), value) {
        (Some(number), value) if number.fract() == 0.0 && number.abs() < i64::MAX as f64 => {
            *value = (number as i64).into();
            1
        }
        (_, Value::Array(items)) => items.iter_mut().map(make_integers).sum(),
        (_, Value::Object(fields)) => fields.values_mut().map(make_integers).sum(),
        _ => 0,
    }
}

fn kind(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "true or false",
        Value::Number(_) => "a number",
        Value::String(_) => "a string",
        Value::Array(_) => "a list",
        Value::Object(_) => "an object",
    }
}

fn within(step: String, failure: Failure) -> Failure {
    let below = failure.field.as_deref().unwrap_or_default();
    let dot = if below.is_empty() || below.starts_with('[') { "" } else { "." };
    Failure { field: Some(format!("{step}{dot}{below}")), ..failure }
}

/// Compares a body with what was read from it, as that would be written.
pub fn check_shape(body: &[u8], read: &impl Serialize) -> Result<(), Failure> {
    let given = serde_json::from_slice(body).map_err(|error| Failure::new(Code::InvalidRequest, error.to_string()))?;
    check(&given, &json!(read))
}

fn check(given: &Value, read: &Value) -> Result<(), Failure> {
    match (given, read) {
        (Value::Object(given), Value::Object(read)) => read.iter().try_for_each(|(name, read)| {
            given.get(name).map_or(Ok(()), |given| check(given, read)).map_err(|it| within(name.clone(), it))
        }),
        (Value::Array(given), Value::Array(read)) => {
            let mut items = given.iter().zip(read).enumerate();
            items.try_for_each(|(index, (given, read))| {
                check(given, read).map_err(|it| within(format!("[{index}]"), it))
            })
        }
        (_, Value::Number(read)) if read.is_u64() && !read.is_i64() => {
            Err(Failure::new(Code::InvalidRequest, format!("a number is at most {}", i64::MAX)))
        }
        _ if discriminant(given) == discriminant(read) => Ok(()),
        _ => {
            let cause = format!("invalid type: {}, expected {}", kind(given), kind(read));
            Err(Failure::new(Code::InvalidRequest, cause))
        }
    }
}

#[cfg(test)]
mod tests {
    use spanlease_model::topology::Topology;

    use super::*;

    #[test]
    fn a_list_does_not_pass_for_an_object() {
        let checked = |given: Value| {
            let read: Topology = serde_json::from_value(given.clone()).unwrap();
            check(&given, &json!(read)).map_err(|failure| (failure.field, failure.detail))
        };
        let refusal =
            |field: Option<&str>| Err((field.map(String::from), "invalid type: a list, expected an object".into()));
        assert_eq!(checked(json!({"sites": [{"name": "HQ"}], "links": []})), Ok(()));
        assert_eq!(checked(json!({"sites": [{"name": "a"}, ["b"]], "links": []})), refusal(Some("sites[1]")));
        assert_eq!(checked(json!([[], []])), refusal(None));
    }

    #[test]
    fn whole_numbers_become_integers_and_nothing_else_changes() {
        let given = br#"{"a\\": [1e9, 7.0, -0.0, 1.5, 1e30, 9007199254740993, true, null], "\"2.0": "3.0"}"#;
        let wanted =
            json!({"a\\": [1_000_000_000, 7, 0, 1.5, 1e30, 9_007_199_254_740_993_u64, true, null], "\"2.0": "3.0"});
        assert_eq!(serde_json::from_slice::<Value>(&with_integers(given)).unwrap(), wanted);
        assert_eq!(&*with_integers(b"1822340874686815.0"), b"1822340874686815");
        let repeated = br#"[{"a": 1e9, "a": "\u003a"}]"#;
        for untouched in [&b"[7.0, 01.0]"[..], br#"[7.0, "3.0"#, b"[ 1.5,\n 2 ]", br#"{"a": 1e9, "a": 2}"#, repeated] {
            assert_eq!(with_integers(untouched), untouched);
        }
    }

    #[test]
    fn a_number_fits_the_spec_s_int64() {
        let checked = |number: u64| check_shape(number.to_string().as_bytes(), &number).is_ok();
        assert!(checked((1 << 63) - 1) && !checked(1 << 63));
    }
}
