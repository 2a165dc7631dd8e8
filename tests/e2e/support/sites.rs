//! Two hosts in namespaces, joined by two veth links, with a broker and a dataset.

use std::fs;

use tempfile::TempDir;

use super::{Daemon, Namespace, Ran, assert_same_tree, run, topology, wait_until, write_dataset};

const LINKS: [&str; 2] = [
    "north hq aidc 200 addresses = ['10.77.1.1', '10.77.1.2']",
    "south hq aidc 200 addresses = ['10.77.2.1', '10.77.2.2']",
];

/// The broker and the `hq` agent run on `hq`. `edge` is at the links' far ends, and is or fronts the `aidc` gateway.
pub(crate) struct Sites {
    pub(crate) daemons: Vec<Daemon>,
    pub(crate) hq: Namespace,
    pub(crate) edge: Namespace,
    pub(crate) dir: TempDir,
}

impl Sites {
    pub(crate) fn new() -> Self {
        let (hq, edge, dir) = (Namespace::new(), Namespace::new(), tempfile::tempdir().unwrap());
        hq.join(&edge, "north", "10.77.1");
        hq.join(&edge, "south", "10.77.2");
        fs::write(dir.path().join("wan.toml"), topology(&LINKS)).and(fs::create_dir(dir.path().join("aidc"))).unwrap();
        let mut broker = Daemon::start(
            &mut hq.spanlease(dir.path(), "", "server --dir d --listen 10.77.1.1:7443"),
            dir.path().join("broker.log"),
        );
        broker.wait_for_log("serving https://", 1);
        for line in [
            "topology apply wan.toml",
            "tenant create acme",
            "agent invite hq --site hq --tenant acme --max-rate 10Gbit/s --max-files-per-s 2000",
            "agent invite aidc --site aidc --tenant acme --max-rate 10Gbit/s --max-files-per-s 2000",
        ] {
            run(&mut hq.spanlease(dir.path(), "d/admin.context", line)).exits(0);
        }
        write_dataset(&dir.path().join("hq/data"), 60);
        Self { daemons: vec![broker], hq, edge, dir }
    }

    pub(crate) fn agent(&self, host: &Namespace, name: &str, flags: &str) -> Daemon {
        let line = format!("agent run --dir {name}-agent --invite {name}.invite --root {name} {flags}");
        let agent =
            Daemon::start(&mut host.spanlease(self.dir.path(), "", &line), self.dir.path().join(format!("{name}.log")));
        wait_until("the agent", || {
            self.tenant("endpoint list --json")
                .json()
                .as_array()
                .unwrap()
                .iter()
                .any(|it| it["name"] == name && it["online"] == true)
        });
        agent
    }

    pub(crate) fn tenant(&self, line: &str) -> Ran {
        run(&mut self.hq.spanlease(self.dir.path(), "acme.context", line))
    }

    pub(crate) fn assert_both_links_carried_the_copy(&self) {
        assert_same_tree(&self.dir.path().join("hq/data"), &self.dir.path().join("aidc/data"));
        assert!(["north", "south"].iter().all(|device| self.edge.received_bytes(device) > 10_000_000));
    }
}
