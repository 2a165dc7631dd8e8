//! Kills agents and the broker at random points of mirroring random trees.
//!
//! `CRASH_ROUNDS` is the number of rounds for each setting, and `CRASH_SEED` that of the first. A seed fixes the tree,
//! the victims and the delays.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    os::unix::fs::FileExt,
    time::{Duration, SystemTime},
};

use rand::{Rng, SeedableRng, rngs::StdRng};
use serde_json::json;

use crate::support::*;

type Files = BTreeMap<String, Vec<u8>>;

struct Setting {
    cluster: Cluster,
    gateways: Vec<Gateway>,
    /// The endpoint whose root is a bucket, and its store.
    bucket: Option<(&'static str, ObjectStore)>,
    /// The destination's root, which loses power whenever its agent is killed.
    disk: Option<Disk>,
}

fn noise(random: &mut StdRng, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    blake3::Hasher::new().update(&random.random::<[u8; 8]>()).finalize_xof().fill(&mut bytes);
    bytes
}

/// The source's files, and what the destination has at first: older versions of some, and one to delete.
fn invent(random: &mut StdRng, has_several_pairs: bool) -> [Files; 2] {
    let (mut new, mut old) = (Files::new(), Files::from([("d0/extra".into(), vec![1])]));
    for index in 0..24 {
        let len = match index {
            // Large enough to be striped.
            1 if has_several_pairs => random.random_range(74 << 20..84 << 20),
            0 | 1 => random.random_range(17 << 20..40 << 20),
            2 => 16 << 20,
            3 => 0,
            _ => random.random_range(1..300_000),
        };
        let (name, mut bytes) = (format!("d{}/e{}/{index}", random.random_range(0..3), index % 2), noise(random, len));
        if index == 1 {
            bytes[random.random_range(0..9 << 20)..][..8 << 20].fill(0);
        }
        if index % 5 == 0 {
            make_weights(&mut bytes);
        }
        // Its first block is a delta.
        if index == 2 {
            old.insert(name.clone(), bytes[1000..7 << 20].into());
        }
        if index > 3 && random.random_bool(0.3) {
            old.insert(name.clone(), noise(random, len + 1));
        }
        new.insert(name, bytes);
    }
    [new, old]
}

impl Setting {
    fn new(agents_each: u8, bucket: Option<&'static str>) -> Self {
        let mut cluster = Cluster::direct(250);
        let bucket = bucket.map(|endpoint| (endpoint, ObjectStore::start(cluster.address(50))));
        let gateway = |endpoint, number| match &bucket {
            Some((at, store)) if *at == endpoint => Gateway::new(endpoint, number).on(store),
            _ => Gateway::new(endpoint, number),
        };
        let gateways: Vec<_> =
            (0..agents_each).flat_map(|number| ["hq", "aidc"].map(|end| gateway(end, number))).collect();
        gateways.iter().for_each(|gateway| cluster.start_gateway(gateway));
        Self { cluster, gateways, bucket, disk: None }
    }

    fn store(&self, end: &str) -> Option<&ObjectStore> {
        self.bucket.as_ref().filter(|(at, _)| *at == end).map(|(_, store)| store)
    }

    /// Blocks of zeros become holes.
    fn put(&self, end: &str, dir: &str, files: &Files) {
        for (name, bytes) in files {
            let path = self.cluster.path(&format!("{end}-root/{dir}/{name}"));
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            let file = File::create(&path).unwrap();
            for (index, block) in bytes.chunks(1 << 16).enumerate().filter(|(_, block)| **block != [0; 1 << 16]) {
                file.write_all_at(block, (index as u64) << 16).unwrap();
            }
            file.set_len(bytes.len() as u64)
                .and(file.set_modified(SystemTime::UNIX_EPOCH))
                .and(file.sync_all())
                .unwrap();
            path.ancestors().skip(1).take(4).for_each(|dir| File::open(dir).unwrap().sync_all().unwrap());
            self.store(end).inspect(|store| store.put(&format!("{end}/{dir}/{name}"), &path));
        }
    }

    /// What the destination has, by name.
    fn arrived(&self, dir: &str) -> Vec<(String, Option<Vec<u8>>)> {
        let (prefix, root) = (format!("aidc/{dir}/"), self.cluster.path("aidc-root").join(dir));
        let staged = |name: &str| name.starts_with(".spanlease-");
        let read = |name: String| {
            let bytes = || {
                self.store("aidc")
                    .map_or_else(|| fs::read(root.join(&name)).ok(), |it| it.get(&format!("{prefix}{name}")))
            };
            (name.clone(), if staged(&name) { None } else { bytes() })
        };
        match self.store("aidc") {
            Some(store) => store.keys(&prefix).iter().map(|key| read(key[prefix.len()..].into())).collect(),
            None => files_below(&root).into_iter().map(read).collect(),
        }
    }

    fn round(&mut self, seed: u64) {
        let (mut random, dir) = (StdRng::seed_from_u64(seed), seed.to_string());
        let [new, old] = invent(&mut random, self.gateways.len() > 2);
        self.put("hq", &dir, &new);
        self.put("aidc", &dir, &old);
        let id = self.cluster.tenant(&format!("copy hq:/{dir} aidc:/{dir} --delete --size 150MB -q")).exits(0).stdout;
        let mut left_dead = None;
        for _ in 0..random.random_range(2..5) {
            // Short delays hit the scan, and the start of an attempt.
            let longest = if random.random_bool(0.3) { 100 } else { 1500 };
            std::thread::sleep(Duration::from_millis(random.random_range(0..longest)));
            let victim = self.gateways.get(random.random_range(0..=self.gateways.len())).cloned();
            let (for_good, spared) =
                (random.random_bool(0.4), if random.random() { Spared::Names } else { Spared::Nothing });
            println!("seed {seed}: killing {}", victim.as_ref().map_or("the broker", |victim| &victim.name));
            let Some(victim) = victim else {
                self.cluster.restart_broker();
                continue;
            };
            // While one is left dead, the others all come back.
            if left_dead.as_ref().is_some_and(|dead: &Gateway| dead.name == victim.name) {
                continue;
            }
            self.cluster.agent(&victim.name).kill();
            self.disk.iter_mut().filter(|_| victim.name == "aidc").for_each(|disk| disk.cut_power(spared));
            for (name, bytes) in self.arrived(&dir).into_iter().filter(|(_, bytes)| bytes.is_some()) {
                assert!(
                    bytes.as_ref() == new.get(&name) || bytes.as_ref() == old.get(&name),
                    "seed {seed}: {name} is partial or wrong"
                );
            }
            if for_good && self.gateways.len() > 2 && left_dead.is_none() {
                left_dead = Some(victim);
            } else {
                self.cluster.start_gateway(&victim);
            }
        }
        let transfer = self.cluster.tenant(&format!("wait {id} --json --timeout 5m")).exits(0).json();
        left_dead.iter().for_each(|gateway| self.cluster.start_gateway(gateway));
        self.check(&transfer, &dir, &new);
    }

    fn check(&mut self, transfer: &serde_json::Value, dir: &str, new: &Files) {
        wait_until("the end of the staging", || self.arrived(dir).iter().all(|(_, bytes)| bytes.is_some()));
        let arrived: Files = self.arrived(dir).into_iter().map(|(name, bytes)| (name, bytes.unwrap())).collect();
        assert!(arrived == *new, "seed {dir}: the trees differ: {:?}", arrived.keys());
        let files = &transfer["files"];
        assert_eq!((&files["found"], &files["failed"]), (&json!(24), &json!(0)), "seed {dir}: {transfer:#}");
        wait_until("the agents", || {
            let endpoints = self.cluster.tenant("endpoint list --json").json();
            endpoints
                .as_array()
                .unwrap()
                .iter()
                .flat_map(|it| it["agents"].as_array().unwrap())
                .all(|it| it["online"] == true)
        });
        let id = transfer["id"].as_str().unwrap();
        wait_until("the report", || self.cluster.tenant(&format!("report {id}")).code == 0);
        let mut rows = self.cluster.report(transfer);
        rows.retain(|row| row["result"] != "deleted");
        assert_eq!(rows.len(), 24, "seed {dir}: {rows:#?}");
        // Only if an agent dies for good after the staging has gone can another not know what it had copied.
        for row in rows.iter().filter(|row| self.gateways.len() == 2 || row["result"] != "unchanged") {
            assert_eq!(
                row["blake3"],
                blake3::hash(&new[row["path"].as_str().unwrap()]).to_string(),
                "seed {dir}: {row}"
            );
        }
        for end in ["hq", "aidc"] {
            fs::remove_dir_all(self.cluster.path(&format!("{end}-root/{dir}"))).unwrap();
            for store in self.store(end).into_iter() {
                new.keys().for_each(|name| drop(store.curl(&format!("/{end}/{dir}/{name}"), &["-X", "DELETE"])));
            }
        }
    }

    fn run(mut self, offset: u64) {
        let number = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
        // A root that is emptied between rounds must not be taken for a bare mount point.
        ["hq-root/keep", "aidc-root/keep"].iter().for_each(|name| fs::create_dir(self.cluster.path(name)).unwrap());
        (0..number("CRASH_ROUNDS", 1)).for_each(|round| self.round(number("CRASH_SEED", 0) + offset + round));
    }
}

#[test]
fn between_file_systems() {
    Setting::new(1, None).run(1000);
}

#[test]
fn among_two_agents_at_each_end() {
    Setting::new(2, None).run(2000);
}

#[test]
fn into_a_bucket_with_two_agents_at_each_end() {
    Setting::new(2, Some("aidc")).run(3000);
}

#[test]
fn out_of_a_bucket() {
    Setting::new(1, Some("hq")).run(4000);
}

#[test]
fn onto_a_disk_that_forgets_unsynced_writes() {
    if is_root("crashes on a disk that forgets unsynced writes") {
        let setting = Setting::new(1, None);
        Setting { disk: Some(Disk::mount(&setting.cluster.path("aidc-root"))), ..setting }.run(5000);
    }
}
