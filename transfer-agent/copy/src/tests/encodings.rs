//! Compression and deltas, from file systems and buckets, and with bases that are not what they should be.

use std::{
    fs::{self, File},
    os::unix::fs::{FileExt, MetadataExt},
};

use rand::{Rng, RngCore, SeedableRng, rngs::StdRng};
use serde_json::json;
use spanlease_model::options::{AutoOrOff, CopyOptions};
use spanlease_protocol::grant::{CopyTerms, Side};

use super::rig::{Ended, Rig, Root};

const MIB: usize = 1 << 20;
const DISKS: [Root; 2] = [Root::Disk("from"), Root::Disk("into")];
const FROM_A_BUCKET: [Root; 2] = [Root::Bucket("from"), Root::Disk("into")];

type Files = Vec<(&'static str, Vec<u8>)>;

fn noise(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    blake3::Hasher::new().update(&seed.to_le_bytes()).finalize_xof().fill(&mut bytes);
    bytes
}

/// bf16 numbers with any sign and mantissa, and one of four exponents.
fn weights(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = noise(seed, len);
    bytes.iter_mut().skip(1).step_by(2).for_each(|high| *high = *high & 0x81 | 0x3c);
    bytes
}

fn rigs() -> [Rig; 3] {
    [Rig::new(DISKS), Rig::new(FROM_A_BUCKET), Rig::new(DISKS).along_a_tree()]
}

fn trained(mut tensor: Vec<u8>) -> Vec<u8> {
    let (mut random, count) = (StdRng::seed_from_u64(tensor.len() as u64), tensor.len() / 2);
    (0..count / 100).for_each(|_| tensor[2 * random.random_range(0..count)] = random.next_u32() as u8);
    tensor
}

fn safetensors(tensors: &[(&str, &Vec<u8>)]) -> Vec<u8> {
    let (mut header, mut data) = (json!({}), Vec::new());
    for (name, bytes) in tensors {
        header[name] = json!({"dtype": "BF16", "shape": [bytes.len() / 2], "data_offsets": [data.len(), data.len() + bytes.len()]});
        data.extend_from_slice(bytes);
    }
    let header = header.to_string();
    [&(header.len() as u64).to_le_bytes(), header.as_bytes(), &data].concat()
}

/// Two steps of a model. The second is sharded otherwise, and one of its tensors has grown.
fn checkpoints() -> [Files; 2] {
    let [a, b, c] = [(1, 9 * MIB), (2, 2 * MIB), (3, 300_000)].map(|(seed, len)| weights(seed, len));
    let ([new_a, mut new_b], tokenizer) = ([a.clone(), b.clone()].map(trained), ("tokenizer", noise(4, 50_000)));
    new_b.extend(weights(5, 10_000));
    [
        vec![
            ("1-of-2.safetensors", safetensors(&[("a", &a)])),
            ("2-of-2.safetensors", safetensors(&[("b", &b), ("c", &c)])),
            tokenizer.clone(),
        ],
        vec![("model.safetensors", safetensors(&[("c", &c), ("b", &new_b), ("a", &new_a)])), tokenizer],
    ]
}

fn put(rig: &Rig, side: Side, directory: &str, files: &Files) {
    files.iter().for_each(|(name, bytes)| rig.place(side, directory).write_bytes(name, bytes));
}

fn with(options: CopyOptions) -> CopyTerms {
    CopyTerms { options, ..CopyTerms::default() }
}

fn on_base(path: &str) -> CopyTerms {
    with(CopyOptions { base: Some(path.parse().unwrap()), ..CopyOptions::default() })
}

/// Checks what has arrived, and returns the part of it that has crossed the WAN.
fn check(rig: &Rig, ended: &Ended, directory: &str, files: &Files) -> f64 {
    assert_eq!((&ended.error, ended.stats.files.copied), (&None, files.len() as u64), "{ended:?}");
    for (name, bytes) in files {
        assert!(fs::read(rig.dir.path().join("into").join(directory).join(name)).unwrap() == *bytes, "{name}");
        assert_eq!(ended.rows[name.as_bytes()].blake3, Some(blake3::hash(bytes).to_string()));
    }
    let (stats, reported) = (&ended.stats, ended.rows.values().map(|row| row.saved_bytes).sum::<u64>());
    assert_eq!((stats.received_bytes, stats.savings.total()), (stats.needed_bytes, reported));
    1.0 - reported as f64 / stats.received_bytes as f64
}

fn send(rig: &Rig, [from, to]: [&str; 2], files: &Files, terms: &CopyTerms) -> (f64, Ended) {
    put(rig, Side::Source, from, files);
    let ended = rig.copy([from, to], terms, || {});
    (check(rig, &ended, to, files), ended)
}

#[test]
fn what_compresses_is_compressed_unless_that_is_turned_off() {
    let text = include_bytes!("model.rs").to_vec();
    let files =
        vec![("a.rs", text.clone()), ("b.rs", text), ("noise", noise(1, MIB)), ("weights", weights(2, 9 * MIB))];
    for rig in rigs() {
        let (_, ended) = send(&rig, ["a", "a"], &files, &CopyTerms::default());
        let left =
            |name: &str| 100 - 100 * ended.rows[name.as_bytes()].saved_bytes / ended.rows[name.as_bytes()].size_bytes;
        assert!(left("a.rs") < 35 && left("noise") == 100 && (63..66).contains(&left("weights")), "{:?}", ended.rows);
        assert_eq!(ended.stats.savings.delta_bytes, 0);
        let off = with(CopyOptions { compress: AutoOrOff::Off, ..CopyOptions::default() });
        assert_eq!(send(&rig, ["a", "off"], &files, &off).0, 1.0);
    }
}

#[test]
fn a_changed_file_sends_little_more_than_its_changes() {
    let old = noise(1, 26 * MIB);
    let edited =
        [&old[..MIB], &noise(2, 100_001), &old[MIB..10 * MIB], &noise(3, 50_000), &old[11 * MIB..], b"end"].concat();
    for rig in rigs() {
        put(&rig, Side::Destination, "d", &vec![("large", old.clone())]);
        let (sent, _) = send(&rig, ["d", "d"], &vec![("large", edited.clone())], &CopyTerms::default());
        assert!((150_004.0..260_000.0).contains(&(sent * edited.len() as f64)), "{sent}");
        let off = with(CopyOptions { delta: AutoOrOff::Off, ..CopyOptions::default() });
        assert_eq!(send(&rig, ["d", "d"], &vec![("large", old.clone())], &off).0, 1.0);
    }
}

#[test]
fn random_edits_of_files_of_any_size_arrive_as_they_are() {
    let (rig, mut random) = (Rig::new(DISKS), StdRng::seed_from_u64(7));
    let sizes =
        [("a", 0), ("b", 1500), ("c", 20_000), ("d", 256 << 10), ("e.bin", MIB), ("f", 8 * MIB), ("g", 8 * MIB + 1)];
    let mut files = Files::from_iter(sizes.map(|(name, size)| (name, weights(size as u64, size))));
    for round in 0..6 {
        send(&rig, ["d", "d"], &files, &CopyTerms::default());
        for (_, bytes) in &mut files {
            let (start, before) = (random.random_range(0..=bytes.len()), bytes.len());
            let end = random.random_range(start..=bytes.len().min(start + 100_000));
            bytes.splice(start..end, noise(round, random.random_range(0..30_000)));
            bytes.extend((bytes.len() == before).then_some(0));
        }
    }
}

#[test]
fn holes_stay_holes_in_a_delta() {
    let rig = Rig::new(DISKS);
    let (path, data) = (rig.dir.path().join("from/disk"), noise(1, 2 * MIB));
    let file = File::create(&path).unwrap();
    file.write_all_at(&data, 7 << 20).and(file.set_len(40 << 20)).unwrap();
    rig.copy(["/", "/"], &CopyTerms::default(), || {});
    file.write_all_at(&data[..4096], 3 << 20).and(file.set_len(41 << 20)).unwrap();
    let ended = rig.copy(["/", "/"], &CopyTerms::default(), || {});
    assert!(check(&rig, &ended, "", &vec![("disk", fs::read(path).unwrap())]) < 0.05);
    assert!(fs::metadata(rig.dir.path().join("into/disk")).unwrap().blocks() * 512 < 3 << 20);
}

#[test]
fn tensors_are_xored_with_those_of_their_names_wherever_the_source_keeps_its_base() {
    let [first, second] = checkpoints();
    for rig in rigs() {
        put(&rig, Side::Source, "run/0", &vec![("1-of-2.safetensors", trained(first[0].1.clone()))]);
        put(&rig, Side::Source, "run/1", &first);
        put(&rig, Side::Destination, "old", &first);
        let (sent, ended) = send(&rig, ["run/2", "new"], &second, &on_base("/old"));
        assert!(sent < 0.02 && ended.stats.warnings.is_empty(), "{sent} {ended:?}");

        let (far, mut terms) = (["other/place/2", "far"], on_base("/old"));
        let (sent, ended) = send(&rig, far, &second, &terms);
        assert!(sent > 0.6 && ended.stats.warnings[0].contains("--source-base"), "{sent}");
        terms.options.source_base = Some("/run/1".parse().unwrap());
        assert!(send(&rig, [far[0], "named"], &second, &terms).0 < 0.02);
    }
}

#[test]
fn the_destination_is_its_own_base_where_the_source_still_has_that_version() {
    let (rig, tensor) = (Rig::new(DISKS), weights(1, 2 * MIB));
    let steps = [tensor.clone(), trained(tensor)].map(|it| vec![("model.safetensors", safetensors(&[("a", &it)]))]);
    for (to, atomic) in [("in-place", false), ("swapped", true)] {
        let terms = with(CopyOptions { atomic, replace: atomic, ..CopyOptions::default() });
        send(&rig, ["run/1", to], &steps[0], &terms);
        assert!(send(&rig, ["run/2", to], &steps[1], &terms).0 < 0.02, "{to}");
    }
}

#[test]
fn a_base_may_be_one_file() {
    let (rig, tensor) = (Rig::new(DISKS), weights(1, 2 * MIB));
    let [old, new] = [("v1.safetensors", tensor.clone()), ("v2.safetensors", trained(tensor))]
        .map(|(name, it)| vec![(name, safetensors(&[("a", &it)]))]);
    put(&rig, Side::Source, "m", &[old.clone(), new.clone()].concat());
    put(&rig, Side::Destination, "m", &old);
    let ended = rig.copy(["m/v2.safetensors", "m"], &on_base("/m/v1.safetensors"), || {});
    assert!(check(&rig, &ended, "m", &new) < 0.02);
}

#[test]
fn a_base_that_is_missing_damaged_or_changed_after_the_scan_gives_the_right_files() {
    let (rig, [first, second]) = (Rig::new(DISKS), checkpoints());
    put(&rig, Side::Source, "1", &first);
    let (sent, ended) = send(&rig, ["2", "none"], &second, &on_base("/1"));
    assert!(sent > 0.6 && ended.stats.warnings[0].contains("not at the destination"));

    let shard = rig.dir.path().join("into/1").join(first[0].0);
    let open = || File::options().write(true).open(&shard).unwrap();
    let harms: [&dyn Fn(); 4] = [
        &|| open().write_all_at(b"x", 777_777).unwrap(),
        &|| open().set_len(MIB as u64).unwrap(),
        &|| fs::write(&shard, weights(9, first[0].1.len())).unwrap(),
        &|| fs::remove_dir_all(shard.parent().unwrap()).unwrap(),
    ];
    for (index, harm) in harms.into_iter().enumerate() {
        put(&rig, Side::Destination, "1", &first);
        let ended = rig.copy(["2", &format!("harmed-{index}")], &on_base("/1"), harm);
        assert!(
            check(&rig, &ended, &format!("harmed-{index}"), &second) > 0.3 && ended.stats.discarded_bytes > 0,
            "{index}"
        );
    }
}

#[test]
fn a_guest_saves_nothing_by_what_the_inbox_has() {
    let (rig, files) = (Rig::new(DISKS), vec![("secret", noise(1, MIB))]);
    put(&rig, Side::Destination, "base", &files);
    put(&rig, Side::Destination, "in", &vec![("secret", [&files[0].1[..], b"x"].concat())]);
    let (sent, ended) = send(&rig, ["a", "in"], &files, &CopyTerms { guest: true, ..on_base("/base") });
    assert!(sent == 1.0 && ended.stats.warnings[0].contains("an inbox takes no deltas"));
    let (_, elsewhere) = send(&rig, ["a", "in2"], &files, &CopyTerms { guest: true, ..on_base("/nothing") });
    assert_eq!(elsewhere.stats.warnings, ended.stats.warnings);
}
