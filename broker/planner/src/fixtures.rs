//! Topologies, names and times for tests. The control crate's tests include this file too.

use spanlease_model::{Name, Time, topology::Topology};

/// Each link is `name from to Mbit/s delay-ms`, then any other lines of its entry.
pub(crate) fn topology(links: &[&str]) -> Topology {
    let mut file: String = ["a", "b", "t", "u"].map(|site| format!("[[site]]\nname = '{site}'\n")).concat();
    for link in links {
        let [name, from, to, rate, delay, rest] = link.splitn(6, ' ').chain([""]).take(6).collect::<Vec<_>>()[..]
        else {
            panic!("{link}")
        };
        file += &format!(
            "[[link]]\nname = '{name}'\nbetween = ['{from}', '{to}']\ncapacity = '{rate}Mbit/s'\ndelay = '{delay}ms'\n{rest}\n"
        );
    }
    Topology::from_toml(file.as_bytes()).unwrap()
}

/// The same, with controller `c` on every link that names none.
pub(crate) fn controlled(links: &[&str]) -> Topology {
    let mut topology = topology(links);
    topology.links.iter_mut().for_each(|link| _ = link.controller.get_or_insert(name("c")));
    topology
}

pub(crate) const TRIANGLE: [&str; 3] = ["ab a b 1000 2", "at a t 500 2", "tb t b 500 2"];
pub(crate) const PAIRS: [(&str, &str); 6] = [("a", "b"), ("b", "a"), ("a", "t"), ("t", "a"), ("t", "b"), ("b", "t")];

pub(crate) fn name(text: &str) -> Name {
    text.parse().unwrap()
}

pub(crate) fn at(seconds: i64) -> Time {
    Time::from_timestamp(1_800_000_000 + seconds, 0).unwrap()
}
