//! Any number of sites, each with an endpoint of its name, joined by links that only the agents' pacing limits.

use std::{collections::BTreeSet, fs};

use super::{Cluster, DECLARED, spanlease};

pub(crate) struct Mesh {
    pub(crate) cluster: Cluster,
    sites: Vec<String>,
}

impl std::ops::Deref for Mesh {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

impl Mesh {
    /// Each link is `from to Mbit/s`. The site `hub` has no endpoint.
    pub(crate) fn new(links: &[&str]) -> Self {
        let links = Vec::from_iter(links.iter().map(|link| Vec::from_iter(link.split(' '))));
        let sites = BTreeSet::from_iter(links.iter().flat_map(|link| [link[0], link[1]]));
        let mut mesh = Self { cluster: Cluster::bare(), sites: sites.into_iter().map(String::from).collect() };
        let mut file: String = mesh.sites.iter().map(|site| format!("[[site]]\nname = '{site}'\n")).collect();
        for link in &links {
            let [from, to, rate] = link[..] else { panic!("{link:?}") };
            file += &format!(
                "[[link]]\nname = '{from}-{to}'\nbetween = ['{from}', '{to}']\ncapacity = '{rate}Mbit/s'\ndelay = '1ms'\n"
            );
        }
        mesh.apply(&file).exits(0);
        mesh.admin("tenant create acme --out acme.context").exits(0);
        for site in mesh.sites.clone().iter().filter(|site| *site != "hub") {
            mesh.admin(&format!("agent invite {site} --site {site} --tenant acme --out {site}.invite {DECLARED}"))
                .exits(0);
            mesh.start(site, &[]);
        }
        mesh
    }

    /// Its root is the directory `SITE-root`, or with a store's `environment`, a prefix of its name there.
    pub(crate) fn start(&mut self, site: &str, environment: &[(&str, String)]) {
        let address = self.address(1 + self.sites.iter().position(|it| it == site).unwrap() as u8);
        let root = if environment.is_empty() { format!("{site}-root") } else { format!("s3://bucket/{site}") };
        fs::create_dir_all(self.path(&format!("{site}-root/keep"))).unwrap();
        let line = format!(
            "agent run --dir {site}-agent --invite {site}.invite --root {root} --bind {address} --advertise {address} --memory 256MB"
        );
        let mut command = spanlease(self.dir.path(), &line);
        command.env_clear().env("SPANLEASE_LOG", "debug").envs(environment.iter().cloned());
        self.cluster.start_agent_as(site, command);
    }

    pub(crate) fn kill(&mut self, site: &str) {
        self.cluster.agent(site).kill();
    }

    /// Compares `data` with that at `hq`.
    #[track_caller]
    pub(crate) fn assert_has_the_data(&self, sites: &[&str]) {
        sites.iter().for_each(|site| {
            super::assert_same_tree(&self.path("hq-root/data"), &self.path(&format!("{site}-root/data")))
        });
    }
}
