//! Files that users write: topologies, node-link graphs, simulations, contexts, lists and filters.
#![no_main]

use std::{sync::LazyLock, time::Duration};

use spanlease_api_types::simulation::Request;
use spanlease_model::{
    Invalid, Rate,
    context::Context,
    filter::{Filter, Filters, listed_path, parse_list},
    inert,
    topology::{
        Topology,
        node_link::{self, Axes, Options},
    },
};

/// An error may quote its input, but must not let it steer a terminal.
fn accepted<T>(parsed: Result<T, Invalid>) -> Option<T> {
    parsed.inspect_err(|error| assert_eq!(inert(&error.0), error.0)).ok()
}

fn reads_back(topology: Topology) {
    assert_eq!(topology.validate(), Ok(()));
    assert_eq!(Topology::from_toml(topology.to_toml().as_bytes()), Ok(topology));
}

fn graph(file: &[u8], options: Options) {
    if let Some(imported) = accepted(node_link::import(file, &options)) {
        assert!(imported.notes.iter().all(|note| inert(note) == *note));
        reads_back(imported.topology);
    }
}

fn requests(file: &[u8]) {
    static SITES: LazyLock<Topology> =
        LazyLock::new(|| Topology::from_toml(b"site = [{name = 'a'}, {name = 'b'}]").unwrap());
    for request in accepted(Request::from_json_lines(file, &SITES)).into_iter().flatten() {
        assert!(request.arrive_s < request.deadline_s && request.deadline_s.is_finite() && request.size_bytes > 0);
        assert!(Request::from_json_lines(&serde_json::to_vec(&request).unwrap(), &SITES).is_ok());
    }
}

/// Each item is tried as a path, and as a pattern against all the paths.
fn list(file: &[u8]) {
    let Some(items) = accepted(parse_list(file, usize::MAX)) else { return };
    let paths = Vec::from_iter(items.iter().filter_map(|(_, item)| accepted(listed_path(item.as_bytes()))));
    let rule =
        |(line, item): (usize, String)| if line % 2 == 0 { Filter::Include(item) } else { Filter::Exclude(item) };
    let filters = accepted(Filters::new(&Vec::from_iter(items.into_iter().take(3).map(rule))));
    for path in paths.iter().filter(|path| !path.is_empty()) {
        assert_eq!(listed_path(path).as_ref(), Ok(path));
        filters.as_ref().map(|filters| filters.judge(path, path.len() % 2 == 0));
    }
}

// The first byte says what kind of file follows.
libfuzzer_sys::fuzz_target!(|input: &[u8]| match input {
    [b't', file @ ..] => accepted(Topology::from_toml(file)).into_iter().for_each(reads_back),
    [b'g', file @ ..] => graph(file, Options::default()),
    [b'o', file @ ..] => {
        let (capacity, delay) = (Some(Rate::mbit(100)), Some(Duration::from_millis(5)));
        let (capacity_unit, delay_unit) = (Some("Mbit/s".into()), Some("ms".into()));
        graph(
            file,
            Options { capacity, capacity_unit, delay, delay_unit, pos: Some(Axes::LonLat), ..Options::default() },
        );
    }
    [b's', file @ ..] => requests(file),
    [b'c', file @ ..] => {
        if let Some(context) = accepted(Context::parse(file)) {
            assert!(Context::parse(context.to_json().as_bytes()).is_ok_and(|again| again.token == context.token));
        }
    }
    [b'l', file @ ..] => list(file),
    _ => {}
});
