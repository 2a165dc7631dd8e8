//! Blocks that arrive in any order, and files that earlier attempts have begun.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::Read,
    os::unix::fs::{FileExt, MetadataExt},
    thread,
};

use futures_executor::block_on;
use rand::{Rng, SeedableRng, rngs::StdRng, seq::SliceRandom};
use spanlease_model::files::Outcome;
use spanlease_multipath::Channel;
use spanlease_protocol::grant::CopyTerms;
use spanlease_storage::{Attributes, BLOCK, FileVersion, TreePath, write_frame};
use uuid::Uuid;

use super::rig::{Ended, Rig, Root};
use crate::{
    digest::{BlockHasher, BlockSet, Subtree},
    stream::{Input, Output},
    wire::{self, BlockRecord, Reading, RecordReader, RecordWriter},
};

/// A block's records with their bytes, or a record that stands alone.
type Unit = Vec<(BlockRecord, Vec<u8>)>;

fn read_units(source: &Channel, stream: u8) -> Vec<Unit> {
    let (mut input, mut units) =
        (RecordReader::new(Input::Channel(source.reader(stream).unwrap())), Vec::<Unit>::new());
    thread::scope(|scope| {
        let mut others = Vec::new();
        while let Some(record) = input.record().unwrap() {
            let mut bytes = vec![0; if let BlockRecord::Data(len) = record { len as usize } else { 0 }];
            input.read_exact(&mut bytes).unwrap();
            match record {
                BlockRecord::Stream(other) => others.push(scope.spawn(move || read_units(source, other))),
                BlockRecord::Begin(..) | BlockRecord::Whole(..) => units.push(vec![(record, bytes)]),
                _ => units.last_mut().unwrap().push((record, bytes)),
            }
        }
        units.extend(others.into_iter().flat_map(|other| other.join().unwrap()));
    });
    units
}

fn write_units(destination: &Channel, stream: u8, units: Vec<Unit>) {
    let mut out = RecordWriter::new(Output::Channel(destination.writer(stream, false).unwrap()), 1 << 20);
    for (record, bytes) in units.into_iter().flatten() {
        out.record(&record).and_then(|()| out.file_bytes(bytes.into())).unwrap();
    }
    out.finish().unwrap();
}

/// Takes all that the source sends, changes it, and deals it out to three streams.
fn relay([source, destination]: [Channel; 2], change: impl FnOnce(&mut Vec<Unit>) + Send + 'static) {
    let (forth, back) = ((&source, &destination), (&destination, &source));
    for ((from, to), stream) in [(forth, wire::LISTING), (forth, wire::REPLIES), (back, wire::REQUESTS)] {
        let (mut reader, writer) = (from.reader(stream).unwrap(), to.writer(stream, true).unwrap());
        thread::spawn(move || {
            while let Ok(Some(bytes)) = block_on(reader.read()) {
                let _ = block_on(writer.write(bytes));
            }
            writer.finish()
        });
    }
    thread::spawn(move || {
        let (mut units, first) = (read_units(&source, wire::BLOCKS.start), wire::BLOCKS.start);
        change(&mut units);
        let mut streams =
            [vec![[1, 2].map(|other| (BlockRecord::Stream(first + other), vec![])).into()], vec![], vec![]];
        units.into_iter().enumerate().for_each(|(index, unit)| streams[index % 3].push(unit));
        for (stream, units) in (first..).zip(streams) {
            let destination = destination.clone();
            thread::spawn(move || write_units(&destination, stream, units));
        }
    });
}

/// Each name with its contents. The file `sparse` has a hole in its middle and one at its end.
fn write_files(rig: &Rig) -> BTreeMap<&'static str, Vec<u8>> {
    let sizes = [("a", 0), ("b", 1000), ("block", BLOCK), ("large", 2 * BLOCK + 5), ("sparse", 3 * BLOCK), ("z", 1)];
    let write = |(name, size): (&'static str, u64)| {
        let (path, mut bytes) = (rig.dir.path().join("from").join(name), vec![0; size as usize]);
        let file = File::create(path).unwrap();
        for data in if name == "sparse" { [0..4096, 9 << 20..10 << 20] } else { [0..size as usize, 0..0] } {
            blake3::Hasher::new().update(name.as_bytes()).finalize_xof().fill(&mut bytes[data.clone()]);
            file.write_all_at(&bytes[data.clone()], data.start as u64).unwrap();
        }
        file.set_len(size).unwrap();
        (name, bytes)
    };
    sizes.map(write).into()
}

fn copy(rig: &Rig) -> Ended {
    rig.copy(["/", "/"], &CopyTerms::default(), || {})
}

fn assert_copied(rig: &Rig, ended: &Ended, files: &BTreeMap<&str, Vec<u8>>) {
    for (name, bytes) in files {
        assert!(fs::read(rig.dir.path().join("into").join(name)).unwrap() == *bytes, "{name}");
        assert_eq!(ended.rows[name.as_bytes()].blake3, Some(blake3::hash(bytes).to_string()), "{name}");
    }
    assert_eq!(ended.stats.received_bytes, ended.stats.needed_bytes);
}

fn new_rig() -> Rig {
    Rig::new([Root::Disk("from"), Root::Disk("into")])
}

/// As if the source had read zeros of another version first, and had then found the file changed.
fn void_reading(reading: Reading, block: u64) -> Unit {
    let reading = Reading { number: 0, version: FileVersion { size: 4 * BLOCK, ..reading.version }, ..reading };
    let mut hasher = BlockHasher::new(4 * BLOCK, block);
    hasher.update_zeros(BLOCK);
    let data =
        [(BlockRecord::Data(BLOCK / 8), vec![0; BLOCK as usize / 8]), (BlockRecord::Hole(BLOCK / 8 * 7), vec![])];
    [(BlockRecord::Begin(reading, block), vec![])]
        .into_iter()
        .chain(data)
        .chain([(BlockRecord::End(hasher.finish()), vec![])])
        .collect()
}

#[test]
fn blocks_in_any_order_among_those_of_a_void_reading_give_the_same_files() {
    for seed in 0..6 {
        let mut rig = new_rig();
        let files = write_files(&rig);
        let shuffle = move |units: &mut Vec<Unit>| {
            let (mut random, mut void) = (StdRng::seed_from_u64(seed), Vec::new());
            for unit in units.iter_mut() {
                let (BlockRecord::Begin(reading, _) | BlockRecord::Whole(reading, _)) = &mut unit[0].0 else {
                    continue;
                };
                reading.number = 1;
                if let (BlockRecord::Begin(reading, block), true) = (&unit[0].0, random.random()) {
                    void.push(void_reading(*reading, *block));
                }
            }
            units.append(&mut void);
            units.shuffle(&mut random);
        };
        rig.relay = Some(Box::new(move |channels| relay(channels, shuffle)));
        let ended = copy(&rig);
        assert_copied(&rig, &ended, &files);
        assert!(ended.stats.discarded_bytes > 0, "seed {seed}");
        assert!(fs::metadata(rig.dir.path().join("into/sparse")).unwrap().blocks() * 512 < BLOCK);
    }
}

#[test]
fn a_block_that_is_damaged_on_its_way_fails_its_file_alone() {
    let mut rig = new_rig();
    let mut files = write_files(&rig);
    let damage = |units: &mut Vec<Unit>| {
        let is_it =
            |unit: &&mut Unit| matches!(unit[0].0, BlockRecord::Begin(it, 1) if it.version.size == 2 * BLOCK + 5);
        units.iter_mut().find(is_it).unwrap()[1].1[0] ^= 1;
    };
    rig.relay = Some(Box::new(move |channels| relay(channels, damage)));
    let ended = copy(&rig);
    let row = &ended.rows[&b"large"[..]];
    assert!(row.result == Outcome::Failed && row.reason.as_ref().unwrap().contains("BLAKE3"), "{row:?}");
    assert!(!rig.dir.path().join("into/large").exists());
    files.remove("large");
    assert_copied(&rig, &ended, &files);
}

#[test]
fn a_source_that_skips_far_ahead_holds_no_thread_beyond_its_grant() {
    let mut rig = new_rig();
    write_files(&rig);
    let (waits, is_waiting) = std::sync::mpsc::channel();
    let skip_ahead = move |units: &mut Vec<Unit>| {
        let record = || BlockRecord::Unreadable { file: wire::FILES_IN_FLIGHT + 9, reason: String::new() };
        units.retain(|unit| matches!(unit[0].0, BlockRecord::Begin(it, _) if it.version.size == 0));
        units.extend([(); 3].map(|()| vec![(record(), vec![])]));
        waits.send(()).unwrap();
    };
    rig.relay = Some(Box::new(move |channels| relay(channels, skip_ahead.clone())));
    let first = rig.dir.path().join("into/a");
    rig.withdraws_after = Some(Box::new(move || {
        is_waiting.recv().unwrap();
        while !first.exists() {
            thread::yield_now();
        }
    }));
    assert!(copy(&rig).stats.files.copied <= 1);
}

#[test]
fn a_file_that_the_first_release_has_begun_goes_on_where_its_journal_ends() {
    let (mut rig, task) = (new_rig(), Uuid::new_v4());
    let files = write_files(&rig);
    let (staged, source) =
        (&files["large"][..2 * BLOCK as usize], fs::metadata(rig.dir.path().join("from/large")).unwrap());
    let version = FileVersion {
        attributes: Attributes { mode: source.mode() & 0o7777, modified: (source.mtime(), source.mtime_nsec() as u32) },
        size: source.len(),
        change_id: (source.ino(), (source.ctime(), source.ctime_nsec() as u32)),
    };
    let leaves = [0, 1].map(|block| {
        let mut hasher = BlockHasher::new(version.size, block);
        hasher.update(&staged[(block * BLOCK) as usize..][..BLOCK as usize]);
        Subtree::of_block(block, hasher.finish())
    });
    let subtrees = vec![BlockSet::of(version.size, &leaves).unwrap().subtrees()[0].hash];
    // The path, the order, the kind of event, the handle, the position, the bytes and the parts' tags.
    let position = (version, 2 * BLOCK, subtrees);
    let record = (TreePath("large".into()), (1u32, 1u64), 1u32, "1-0.4", position, 2 * BLOCK, Vec::<String>::new());
    let mut body = vec![1];
    write_frame(&mut body, &record).unwrap();
    let work_dir = rig.dir.path().join(format!("into/.spanlease-{task}/1-0"));
    fs::create_dir_all(&work_dir).unwrap();
    let piece = [&(body.len() as u32).to_be_bytes()[..], blake3::hash(&body).as_bytes(), &body].concat();
    fs::write(work_dir.join("journal"), piece).and(fs::write(work_dir.join("1-0.4"), staged)).unwrap();

    let only_the_rest = |units: &mut Vec<Unit>| {
        units.retain(|unit| !matches!(unit[0].0, BlockRecord::Begin(it, 0 | 1) if it.version.size == 2 * BLOCK + 5));
    };
    rig.attempt = Some((task, 2));
    rig.relay = Some(Box::new(move |channels| relay(channels, only_the_rest)));
    assert_copied(&rig, &copy(&rig), &files);
}
