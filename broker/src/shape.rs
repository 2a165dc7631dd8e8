//! Where serde and the spec differ on a JSON body. Serde takes a list for an object, and does not take `1e9` for an integer.

use std::mem::discriminant;

use serde::Serialize;
use serde_json::{Value, json};
use spanlease_model::problem::{Code, Failure};

/// The body with each whole number written as an integer.
pub fn with_integers(body: &[u8]) -> Vec<u8> {
    let (mut out, mut rest) = (Vec::with_capacity(body.len()), body);
    while let [first, after @ ..] = rest {
        let mut escaped = false;
        let closes = |byte: &u8| {
            let plain = !escaped;
            escaped = plain && *byte == b'\\';
            plain && *byte == b'"'
        };
        let len = match first {
            b'"' => after.iter().position(closes).map(|at| at + 2),
            b'-' | b'0'..=b'9' => rest.iter().position(|byte| !b"0123456789+-.eE".contains(byte)),
            _ => Some(1),
        };
        let token;
        (token, rest) = rest.split_at(len.unwrap_or(rest.len()));
        let fractional = *first != b'"' && token.len() > 2 && token.iter().any(|byte| b".eE".contains(byte));
        let number = fractional.then(|| serde_json::from_slice::<f64>(token).ok()).flatten();
        match number.filter(|number| number.fract() == 0.0 && number.abs() < i64::MAX as f64) {
            Some(whole) => out.extend((whole as i64).to_string().bytes()),
            None => out.extend(token),
        }
    }
    out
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
        let given = br#"{"a\\": [1e9, 7.0, -0.0, 1.5, 1e30, 01.0, 9007199254740993, true], "\"2.0": "3.0"#;
        let wanted = br#"{"a\\": [1000000000, 7, 0, 1.5, 1e30, 01.0, 9007199254740993, true], "\"2.0": "3.0"#;
        assert_eq!(with_integers(given), wanted);
    }

    #[test]
    fn a_number_fits_the_spec_s_int64() {
        let checked = |number: u64| check_shape(number.to_string().as_bytes(), &number).is_ok();
        assert!(checked((1 << 63) - 1) && !checked(1 << 63));
    }
}
