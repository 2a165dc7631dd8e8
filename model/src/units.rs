//! Rates, sizes and durations as people write them. Whatever could be bits or bytes is refused.

use std::{fmt, iter::Sum, ops::Add, str::FromStr, time::Duration};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Invalid, inert};

/// The largest volume of one transfer: 1 EB.
pub const MAX_BYTES: u64 = 1_000_000_000_000_000_000;

/// Bits per second at the IP level.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ToSchema)]
#[serde(transparent)]
pub struct Rate(pub u64);

impl Rate {
    pub const ZERO: Self = Self(0);
    /// The least that a user may state.
    pub const MIN: Self = Self(100_000);
    /// The most that a user may state.
    pub const MAX: Self = Self(1_000_000_000_000_000);

    pub const fn mbit(megabits: u64) -> Self {
        Self(megabits * 1_000_000)
    }

    pub fn of(bytes: u64, took: Duration) -> Self {
        Self((bytes as f64 * 8.0 / took.as_secs_f64().max(1e-9)) as u64)
    }

    pub fn is_zero(self) -> bool {
        self.0 == 0
    }

    pub fn bytes_per_second(self) -> f64 {
        self.0 as f64 / 8.0
    }

    pub fn saturating_sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }

    /// Refuses a stated rate outside [`Rate::MIN`] to [`Rate::MAX`].
    pub fn checked(self) -> Result<Self, Invalid> {
        if (Self::MIN..=Self::MAX).contains(&self) {
            Ok(self)
        } else {
            Err(Invalid(format!("a rate lies between {} and {}, and this one is {self}", Self::MIN, Self::MAX)))
        }
    }

    /// For example `10 Gbit/s (1.25 GB/s)`.
    pub fn in_both_units(self) -> String {
        format!("{self} ({}/s)", format_size(self.0 / 8))
    }
}

impl Add for Rate {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl Sum for Rate {
    fn sum<I: Iterator<Item = Self>>(rates: I) -> Self {
        rates.fold(Self::ZERO, Add::add)
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&scaled(self.0, "bit/s"))
    }
}

impl FromStr for Rate {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let unclear =
            || Invalid(format!("\"{}\" could be bits or bytes; write it like 10Gbit/s or 1.25GB/s", inert(text)));
        let (number, unit) = split(text)?;
        let (scale, unit) = prefix(&unit);
        let bits = match (unit, unit.to_ascii_lowercase().as_str()) {
            ("bps" | "b/s", _) | (_, "bit/s" | "bits/s" | "bit" | "bitps") => 1.0,
            ("Bps" | "B/s", _) | (_, "byte/s" | "bytes/s") => 8.0,
            (_, "" | "b" | "bps" | "b/s" | "/s") => return Err(unclear()),
            _ => return Err(Invalid(format!("\"{}\" is not a rate; write it like 10Gbit/s or 1.25GB/s", inert(text)))),
        };
        Self((number * scale * bits).round() as u64).checked()
    }
}

/// Reads `10TB`, `1.5 GiB` or a plain count of bytes.
pub fn parse_size(text: &str) -> Result<u64, Invalid> {
    let (number, unit) = split(text)?;
    let (scale, base) = prefix(&unit);
    if !(unit.is_empty() || base == "B" || ["byte", "bytes"].contains(&base.to_ascii_lowercase().as_str())) {
        return Err(Invalid(format!(
            "\"{}\" is not clearly a size in bytes; write it like 10TB or 500GiB",
            inert(text)
        )));
    }
    let bytes = (number * scale).round();
    if !(1.0..=MAX_BYTES as f64).contains(&bytes) {
        return Err(Invalid(format!("a size lies between 1 B and {}", format_size(MAX_BYTES))));
    }
    Ok(bytes as u64)
}

/// Reads `3h`, `1h 30m` or `2.5ms`.
pub fn parse_duration(text: &str) -> Result<Duration, Invalid> {
    let refused =
        |why: String| Invalid(format!("\"{}\" is not a duration ({why}); write it like 3h, 90s or 2.5ms", inert(text)));
    // To humantime `5M` is five months, which is rarely what was meant.
    if text.split(|c: char| !c.is_alphabetic()).any(|unit| unit == "M") {
        return Err(refused("M could be minutes or months".into()));
    }
    let plain = decimal_point(text.trim())?.to_lowercase().replace(['µ', 'μ'], "u");
    humantime::parse_duration(&plain).map_err(|error| refused(inert(error.to_string())))
}

/// Decimal units, to three figures.
pub fn format_size(bytes: u64) -> String {
    scaled(bytes, "B")
}

/// In a form that [`parse_duration`] reads back, such as `2h13m20s` or `4.2s`.
pub fn format_duration(duration: Duration) -> String {
    let seconds = duration.as_secs_f64();
    if seconds < 1.0 {
        format!("{}ms", three_figures(seconds * 1e3))
    } else if seconds < 60.0 {
        format!("{}s", three_figures(seconds))
    } else {
        let whole = duration.as_secs();
        let parts = [(whole / 86_400, "d"), (whole / 3600 % 24, "h"), (whole / 60 % 60, "m"), (whole % 60, "s")];
        parts.iter().filter(|(count, _)| *count > 0).map(|(count, unit)| format!("{count}{unit}")).collect()
    }
}

fn scaled(value: u64, unit: &str) -> String {
    let (mut value, mut prefixes) = (value as f64, ["", "k", "M", "G", "T", "P", "E"].as_slice());
    while value >= 999.5 && prefixes.len() > 1 {
        (value, prefixes) = (value / 1000.0, &prefixes[1..]);
    }
    format!("{} {}{unit}", three_figures(value), prefixes[0])
}

fn three_figures(value: f64) -> f64 {
    let scale = if value < 10.0 {
        100.0
    } else if value < 100.0 {
        10.0
    } else {
        1.0
    };
    (value * scale).round() / scale
}

/// Turns a decimal comma into a point, unless it could be separating thousands.
fn decimal_point(text: &str) -> Result<String, Invalid> {
    match text.split_once(',') {
        Some((_, rest)) if rest.chars().take_while(char::is_ascii_digit).count() == 3 => Err(Invalid(format!(
            "the comma in \"{}\" could mark decimals or thousands; use a point, and no separators",
            inert(text)
        ))),
        _ => Ok(text.replacen(',', ".", 1)),
    }
}

fn split(text: &str) -> Result<(f64, String), Invalid> {
    let plain = decimal_point(text.trim())?;
    let (number, unit) = plain.split_at(plain.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(plain.len()));
    let number =
        number.parse().map_err(|_| Invalid(format!("\"{}\" does not start with a positive number", inert(text))))?;
    Ok((number, unit.split_whitespace().collect()))
}

fn prefix(unit: &str) -> (f64, &str) {
    let Some(power) = unit.chars().next().and_then(|first| "kmgtpe".find(first.to_ascii_lowercase())) else {
        return (1.0, unit);
    };
    let power = power as i32 + 1;
    match unit[1..].strip_prefix(['i', 'I']) {
        Some(rest) => (1024f64.powi(power), rest),
        None => (1000f64.powi(power), &unit[1..]),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clear_rates_are_read() {
        for text in ["10Gbps", "10 Gbit/s", "1.25GB/s", "10000 mbit/s", "10Gb/s", " 10\u{a0}GBIT/S "] {
            assert_eq!(text.parse(), Ok(Rate(10_000_000_000)), "{text}");
        }
        assert_eq!("1,5 Gbit/s".parse(), Ok(Rate(1_500_000_000)));
        assert_eq!(Rate(10_000_000_000).in_both_units(), "10 Gbit/s (1.25 GB/s)");
    }

    #[test]
    fn ambiguous_and_absurd_rates_are_refused_with_the_cause() {
        for (text, cause) in [
            ("10G", "bits or bytes"),
            ("10gb", "bits or bytes"),
            ("10GBPS", "bits or bytes"),
            ("0", "bits or bytes"),
            ("0Gbit/s", "lies between"),
            ("1e30", "not a rate"),
            ("99999999999999999999Gbit/s", "lies between"),
            ("-1Gbit/s", "positive number"),
            ("1,500 Mbit/s", "thousands"),
        ] {
            let error = text.parse::<Rate>().unwrap_err().0;
            assert!(error.contains(cause), "{text}: {error}");
        }
    }

    #[test]
    fn sizes_need_a_capital_b() {
        assert_eq!(parse_size("10TiB"), Ok(10 << 40));
        assert_eq!(parse_size("1.5 GB"), Ok(1_500_000_000));
        assert_eq!(parse_size("4096"), Ok(4096));
        for bad in ["10G", "10gb", "10Gb", "0", "1e30", "2EB"] {
            assert!(parse_size(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn durations_read_back_what_is_printed() {
        for duration in [Duration::from_micros(2500), Duration::from_millis(4200), Duration::from_secs(94_000)] {
            assert_eq!(parse_duration(&format_duration(duration)), Ok(duration));
        }
        assert_eq!(parse_duration("2,5 MS"), Ok(Duration::from_micros(2500)));
        assert!(parse_duration("5M").is_err() && parse_duration("5").is_err());
    }
}
