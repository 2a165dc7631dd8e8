//! Single values as people type them: rates, sizes, durations, names, paths, months and pins.
#![no_main]

use std::{
    fmt::{Debug, Display},
    str::FromStr,
};

use spanlease_api_types::usage::Month;
use spanlease_model::{
    EndpointRef, Invalid, Name, Rate, RootedPath, inert,
    pin::Pin,
    units::{MAX_BYTES, format_duration, format_size, parse_duration, parse_size},
};

/// An error may quote its input, but must not let it steer a terminal.
fn accepted<T>(parsed: Result<T, Invalid>) -> Option<T> {
    parsed.inspect_err(|error| assert_eq!(inert(&error.0), error.0)).ok()
}

fn reads_back<T: FromStr<Err = Invalid> + Display + Debug + PartialEq>(text: &str) {
    if let Some(value) = accepted(text.parse::<T>()) {
        assert_eq!(value.to_string().parse(), Ok(value));
    }
}

/// Amounts are shown to three figures.
fn check_near(exact: f64, shown: f64, tolerance: f64) {
    assert!((exact - shown).abs() <= tolerance.max(exact * 0.0051), "{exact} is shown as {shown}");
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Some(rate) = accepted(text.parse::<Rate>()) {
        assert!((Rate::MIN..=Rate::MAX).contains(&rate));
        check_near(rate.0 as f64, rate.to_string().parse::<Rate>().unwrap().0 as f64, 0.0);
    }
    if let Some(size) = accepted(parse_size(text)) {
        assert!((1..=MAX_BYTES).contains(&size));
        check_near(size as f64, parse_size(&format_size(size)).unwrap() as f64, 0.0);
    }
    if let Some(duration) = accepted(parse_duration(text)) {
        let shown = parse_duration(&format_duration(duration)).unwrap();
        check_near(duration.as_secs_f64(), shown.as_secs_f64(), if duration.as_secs() < 60 { 1e-5 } else { 1.0 });
    }
    reads_back::<Name>(text);
    reads_back::<EndpointRef>(text);
    reads_back::<RootedPath>(text);
    reads_back::<Month>(text);
    reads_back::<Pin>(text);
});
