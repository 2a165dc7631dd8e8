use serde_json::json;

use super::*;

fn defaults() -> Options {
    Options { capacity: Some(Rate::mbit(1)), delay: Some(Duration::from_micros(7)), ..Options::default() }
}

fn read(graph: Value, options: &Options) -> Result<Imported, String> {
    import(graph.to_string().as_bytes(), options).map_err(|error| error.0)
}

/// An edge from Paris to London, which are 344 km apart.
fn edge(mut attributes: Value, options: &Options) -> Result<(u64, u64, String), String> {
    (attributes["source"], attributes["target"]) = (json!(1), json!("2"));
    let nodes = json!([{"id": 1.0, "pos": [2.3522, 48.8566]}, {"id": 2, "pos": [-0.1276, 51.5072]}]);
    let Imported { topology, notes } = read(json!({"nodes": nodes, "edges": [attributes]}), options)?;
    Ok((topology.links[0].capacity_bps.0 / 1_000_000, topology.links[0].delay_us, notes.join("\n")))
}

#[test]
fn units_come_from_the_key_the_value_or_a_flag_and_each_assumption_is_noted() {
    let unit = |text: &str| Some(text.to_owned());
    let units =
        Options { capacity_unit: unit("Gbit/s"), delay_unit: unit("us"), distance_unit: unit("mi"), ..defaults() };
    for (attributes, options, mbit, delay_us, note) in [
        (json!({"capacity_mbps": 400, "delay_ms": 2.5}), &units, 400, 2500, "taken as the one-way delay"),
        (json!({"Capacity_MBps": "10", "dist_km": 10}), &units, 80, 50, "in km"),
        (json!({"bw": "2.5 Gbit/s", "latency": "3ms", "dist": 1}), &units, 2500, 3000, "\"dist\" is not used"),
        (json!({"capacity": 1e1, "delay": 40}), &units, 10_000, 40, "one-way"),
        (json!({"length": 100}), &units, 1, 805, "in mi"),
        (json!({"dist": 339.42}), &defaults(), 1, 1697, "assumed to be in km"),
        (json!({"capacity": 5000, "delay": 3}), &defaults(), 1, 7, "\"capacity\" is not used"),
        (json!({"capacity_mbps": null}), &defaults(), 1, 7, "from --capacity"),
        (json!({}), &Options { pos: Some(Axes::LonLat), ..defaults() }, 1, 1718, "great circle"),
    ] {
        let found = edge(attributes, options).unwrap();
        assert_eq!((found.0, found.1), (mbit, delay_us), "{found:?}");
        assert!(found.2.contains(note), "{found:?}");
    }
}

#[test]
fn named_coordinates_need_no_flag_and_must_be_on_earth() {
    let graph = |latitude: f64| {
        let nodes = json!([{"id": 0, "Latitude": latitude, "Longitude": 179.5}, {"id": 1, "lat": 0, "lon": -179.5}]);
        read(json!({"nodes": nodes, "edges": [{"source": 0, "target": 1}]}), &defaults())
    };
    assert_eq!(graph(0.0).unwrap().topology.links[0].delay_us, 556);
    assert!(graph(110.0).unwrap_err().contains("not a place on Earth"));
}

#[test]
fn a_measure_that_is_unclear_or_absurd_is_refused() {
    for (attributes, cause) in [
        (json!({"capacity": 5000}), "edge 1 (1 to 2): capacity 5000 has no unit: give --capacity-unit"),
        (json!({}), "give --capacity, such as 10Gbit/s; and it has no delay"),
        (json!({"bw": "1Gbps"}), "or --pos"),
        (json!({"bw": "10G", "dist": 1}), "could be bits or bytes"),
        (json!({"capacity_MBPS": 10, "dist": 1}), "could be bits or bytes"),
        (json!({"capacity_mbps": 0, "dist": 1}), "a rate lies between"),
        (json!({"capacity_mbps": 1e30, "dist": 1}), "a rate lies between"),
        (json!({"bw": "1Gbps", "delay": 3, "dist": 1}), "give --delay-unit"),
        (json!({"bw": "1Gbps", "dist": -1}), "dist is -1, not a number of 0 or more"),
        (json!({"bw": "1Gbps", "dist": "NaN"}), "not a number"),
        (json!({"bw": "1Gbps", "dist": 1e300}), "link 1-2: the one-way delay is at most 2s"),
    ] {
        let error = edge(attributes, &Options::default()).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn opposite_edges_become_one_link_and_parallel_ones_stay_apart() {
    let edges = [
        ("a", "b", 10, 1),
        ("a", "b", 20, 1),
        ("b", "a", 10, 1),
        ("b", "a", 15, 3),
        ("b", "c", 5, 1),
        ("c", "c", 5, 1),
    ];
    let edges = edges.map(|(a, b, mbit, us)| json!({"source": a, "target": b, "capacity_mbps": mbit, "delay_us": us}));
    let graph =
        |directed| json!({"directed": directed, "nodes": [{"id": "a"}, {"id": "b"}, {"id": "c"}], "links": edges});
    let Imported { topology, notes } = read(graph(true), &Options::default()).unwrap();
    let links = topology.links.iter().map(|it| format!("{} {} {}", it.name, it.capacity_bps, it.delay_us));
    assert_eq!(Vec::from_iter(links), ["a-b 10 Mbit/s 1", "a-b-2 15 Mbit/s 3", "b-c 5 Mbit/s 1"]);
    for note in ["joined with the opposite", "joined with a differing", "no opposite edge", "left out", "parallel"] {
        assert!(notes.iter().any(|it| it.starts_with(&format!("1 edge: {note}"))), "{notes:?}");
    }
    assert_eq!(read(graph(false), &Options::default()).unwrap().topology.links.len(), 5);
}

#[test]
fn labels_become_distinct_names_and_each_change_is_noted() {
    let long = "x".repeat(70);
    let labels =
        ["Paris", "PARIS", "paris-2", "Xi'an", " New York\u{1b}[2J", "北京", &long, &long, "Łódź", "Zu\u{308}rich"];
    let nodes = Vec::from_iter(labels.iter().enumerate().map(|(id, name)| json!({"id": id, "name": name})));
    let Imported { topology, notes } =
        read(json!({"nodes": nodes, "edges": [{"source": 6, "target": 7}]}), &defaults()).unwrap();
    let names = Vec::from_iter(topology.sites.iter().map(|site| site.name.as_str()));
    assert_eq!(
        names,
        [
            "paris",
            "paris-3",
            "paris-2",
            "xian",
            "new-york-2j",
            "5",
            &long[..63],
            &format!("{}-2", &long[..57]),
            "lodz",
            "zurich"
        ]
    );
    assert_eq!(notes[0], "node \"PARIS\" (id 1) is named paris-3");
    assert_eq!(notes.iter().filter(|note| note.starts_with("node ") && !note.contains('\u{1b}')).count(), 8);
}

#[test]
fn a_graph_that_makes_no_sense_is_refused_with_the_place() {
    let (two, edge) = (json!([{"id": 0}, {"id": 1}]), json!({"source": 0, "target": 1}));
    for (graph, cause) in [
        (json!({"nodes": two}), "not node-link JSON: missing field `edges`"),
        (json!({"nodes": [], "edges": []}), "1 to 1000 sites"),
        (json!({"nodes": vec![json!({}); 1001], "edges": []}), "has 1001 nodes"),
        (json!({"nodes": [{"name": "a"}], "edges": []}), "node 1 has no id"),
        (json!({"nodes": [{"id": 1}, {"id": "1"}], "edges": []}), "nodes 1 and 2 both have the id \"1\""),
        (json!({"nodes": two, "edges": [edge, {"source": 0}]}), "edge 2 has no target"),
        (json!({"nodes": two, "edges": [{"source": 0, "target": 9}]}), "edge 1: no node has the id \"9\""),
        (
            json!({"multigraph": false, "nodes": two, "edges": [edge, {"source": 1, "target": 0}]}),
            "multigraph is false",
        ),
        (json!({"nodes": two, "edges": vec![edge.clone(); 4001]}), "at most 4000 links"),
    ] {
        let error = read(graph, &defaults()).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}
