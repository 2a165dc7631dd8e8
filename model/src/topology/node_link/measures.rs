//! An edge's capacity and delay, from whichever attributes it has.

use serde_json::Value;

use super::{Attributes, Axes, CopyStats, Options, find};
use crate::{
    Rate,
    units::{format_duration, parse_duration},
};

/// Keys that carry their unit come first.
const CAPACITY: &[&str] = &[
    "capacity_bps",
    "capacity_kbps",
    "capacity_mbps",
    "capacity_gbps",
    "bandwidth_bps",
    "bandwidth_kbps",
    "bandwidth_mbps",
    "bandwidth_gbps",
    "capacity",
    "bandwidth",
    "bw",
];
const DELAY: &[&str] =
    &["delay_s", "delay_ms", "delay_us", "latency_s", "latency_ms", "latency_us", "delay", "latency"];
const DISTANCE: &[&str] = &["dist_km", "distance_km", "length_km", "dist", "distance", "length"];
/// Light in fibre travels at about two thirds of its speed in a vacuum.
const MICROSECONDS_PER_KM: f64 = 5.0;
const EARTH_RADIUS_KM: f64 = 6371.0;

struct Reader<'a> {
    edge: &'a Attributes,
    options: &'a Options,
    stats: &'a mut CopyStats,
    used: Vec<&'a str>,
}

fn number(value: &Value) -> Option<f64> {
    value.as_f64().or_else(|| value.as_str()?.trim().parse().ok()).filter(|number: &f64| number.is_finite())
}

fn amount(key: &str, value: &Value) -> Result<f64, String> {
    number(value)
        .filter(|number| *number >= 0.0)
        .ok_or_else(|| format!("{key} is {:.80}, not a number of 0 or more", value.to_string()))
}

/// Text that should hold a unit as well as a number.
fn spelt_out(value: &Value) -> Option<&str> {
    value.as_str().filter(|_| number(value).is_none())
}

fn unit_in(key: &str) -> Option<&str> {
    key.split_once('_').map(|(_, unit)| unit)
}

fn scale(unit: &str, units: [(&str, f64); 3]) -> Result<f64, String> {
    let found = units.iter().find(|(name, _)| name.eq_ignore_ascii_case(unit));
    found.map(|(_, scale)| *scale).ok_or_else(|| format!("\"{unit}\" is none of {}", units.map(|it| it.0).join(", ")))
}

/// Latitude and longitude, in radians.
fn place(node: &Attributes, axes: Option<Axes>) -> Result<Option<[f64; 2]>, String> {
    let named = find(node, &["latitude", "lat"]).zip(find(node, &["longitude", "lon", "lng"]));
    let (latitude, longitude) = match (named, find(node, &["pos"]), axes) {
        (Some(((_, latitude), (_, longitude))), ..) => (latitude, longitude),
        (None, Some((_, pos)), Some(Axes::LatLon)) => (&pos[0], &pos[1]),
        (None, Some((_, pos)), Some(Axes::LonLat)) => (&pos[1], &pos[0]),
        _ => return Ok(None),
    };
    let degrees = |value, most: f64| number(value).filter(|degrees| degrees.abs() <= most).map(f64::to_radians);
    match (degrees(latitude, 90.0), degrees(longitude, 180.0)) {
        (Some(latitude), Some(longitude)) => Ok(Some([latitude, longitude])),
        _ => Err(format!(
            "latitude {:.80} and longitude {:.80} are not a place on Earth",
            latitude.to_string(),
            longitude.to_string()
        )),
    }
}

fn great_circle_km([lat_a, lon_a]: [f64; 2], [lat_b, lon_b]: [f64; 2]) -> f64 {
    let haversine = |angle: f64| (angle / 2.0).sin().powi(2);
    let central = haversine(lat_b - lat_a) + lat_a.cos() * lat_b.cos() * haversine(lon_b - lon_a);
    2.0 * EARTH_RADIUS_KM * central.sqrt().min(1.0).asin()
}

impl<'a> Reader<'a> {
    fn capacity(&mut self) -> Result<Rate, String> {
        let mut missing = "it has no capacity: give --capacity, such as 10Gbit/s".to_owned();
        if let Some((key, value)) = find(self.edge, CAPACITY) {
            let text = match (spelt_out(value), unit_in(key).or(self.options.capacity_unit.as_deref())) {
                (Some(text), _) => Some(text.to_owned()),
                (None, Some(unit)) => Some(format!("{} {unit}", amount(key, value)?)),
                (None, None) => None,
            };
            if let Some(text) = text {
                self.used.push(key);
                return text.parse().map_err(|error| format!("{key}: {error}"));
            }
            missing = format!(
                "{key} {} has no unit: give --capacity-unit, such as Mbit/s, or --capacity",
                amount(key, value)?
            );
        }
        let rate = self.options.capacity.ok_or(missing)?;
        self.stats.add(format!("capacity {}, from --capacity", rate.in_both_units()));
        Ok(rate)
    }

    fn stated_delay(&mut self) -> Result<Option<f64>, String> {
        let Some((key, value)) = find(self.edge, DELAY) else { return Ok(None) };
        let microseconds = match (spelt_out(value), unit_in(key).or(self.options.delay_unit.as_deref())) {
            (Some(text), _) => parse_duration(text).map_err(|error| format!("{key}: {error}"))?.as_secs_f64() * 1e6,
            (None, Some(unit)) => amount(key, value)? * scale(unit, [("s", 1e6), ("ms", 1e3), ("us", 1.0)])?,
            (None, None) if self.options.delay.is_some() => return Ok(None),
            (None, None) => {
                return Err(format!("{key} {} has no unit: give --delay-unit, or --delay", amount(key, value)?));
            }
        };
        self.used.push(key);
        self.stats.add(format!("\"{key}\" is taken as the one-way delay"));
        Ok(Some(microseconds))
    }

    fn kilometres(&mut self, ends: [&Attributes; 2]) -> Result<Option<f64>, String> {
        let pace = format!("at {MICROSECONDS_PER_KM} µs per km");
        if let Some((key, value)) = find(self.edge, DISTANCE) {
            let unit = unit_in(key).or(self.options.distance_unit.as_deref());
            let read_as = unit.map_or("assumed to be in km (see --distance-unit)".into(), |unit| format!("in {unit}"));
            self.used.push(key);
            self.stats.add(format!("delay from \"{key}\", {read_as}, {pace}"));
            return Ok(Some(
                amount(key, value)? * scale(unit.unwrap_or("km"), [("km", 1.0), ("m", 1e-3), ("mi", 1.609344)])?,
            ));
        }
        let places = place(ends[0], self.options.pos)?.zip(place(ends[1], self.options.pos)?);
        Ok(places.map(|(a, b)| {
            self.stats.add(format!("delay from the great circle between the nodes, {pace}; real fibre is longer"));
            great_circle_km(a, b)
        }))
    }

    fn delay_us(&mut self, ends: [&Attributes; 2]) -> Result<u64, String> {
        if let Some(microseconds) = self.stated_delay()? {
            return Ok(microseconds.round() as u64);
        }
        if let Some(kilometres) = self.kilometres(ends)? {
            return Ok((kilometres * MICROSECONDS_PER_KM).round() as u64);
        }
        let positioned = ends.iter().all(|node| find(node, &["pos"]).is_some());
        let hint = if positioned { ", or --pos if the nodes' pos is in degrees" } else { "" };
        let missing = || format!("it has no delay, distance or coordinates: give --delay, such as 5ms{hint}");
        let delay = self.options.delay.ok_or_else(missing)?;
        self.stats.add(format!("delay {}, from --delay", format_duration(delay)));
        Ok(delay.as_micros().try_into().unwrap_or(u64::MAX))
    }
}

/// The capacity, and the delay in microseconds. An error names all that is missing, so that one more run is enough.
pub(super) fn read(
    edge: &Attributes,
    ends: [&Attributes; 2],
    options: &Options,
    stats: &mut CopyStats,
) -> Result<(Rate, u64), String> {
    let mut reader = Reader { edge, options, stats, used: vec!["source", "target", "key", "id"] };
    let measures = match (reader.capacity(), reader.delay_us(ends)) {
        (Ok(capacity), Ok(delay)) => (capacity, delay),
        (Err(capacity), Err(delay)) => return Err(format!("{capacity}; and {delay}")),
        (Err(cause), _) | (_, Err(cause)) => return Err(cause),
    };
    for key in edge.keys().filter(|key| !reader.used.iter().any(|used| key.eq_ignore_ascii_case(used))) {
        reader.stats.add(format!("\"{key:.80}\" is not used"));
    }
    Ok(measures)
}
