//! What is stored comes back whole, and its JSON stays as it is.

use serde_json::Value;

use super::{mixed_run::MixedRun, *};

/// Records of every kind in format 1, which between them have most of its fields. Lines may be added, but not changed.
const PINNED: &str = include_str!("records.jsonl");

/// Whether `new` has every field of `old`, with the same value.
fn has_all_of(new: &Value, old: &Value) -> bool {
    match (new, old) {
        (Value::Object(new), Value::Object(old)) => {
            old.iter().all(|(key, old)| new.get(key).is_some_and(|new| has_all_of(new, old)))
        }
        (Value::Array(new), Value::Array(old)) => {
            new.len() == old.len() && new.iter().zip(old).all(|(new, old)| has_all_of(new, old))
        }
        _ => new == old,
    }
}

#[test]
fn pinned_records_of_every_kind_are_written_as_they_were_read() {
    let records = Vec::from_iter(PINNED.lines().map(|line| Record::from_json(line).unwrap()));
    records.iter().zip(PINNED.lines()).for_each(|(record, line)| assert_eq!(record.to_json().unwrap(), line));
    assert_eq!(BTreeSet::from_iter(records.iter().map(Record::kind_name)).len(), 4);
}

#[test]
fn the_records_of_the_released_sample_lose_no_field() {
    let dump = include_str!("../../../../../tests/formats/1/cluster/database.sql");
    let rows = dump.lines().filter(|line| line.starts_with("INSERT INTO public.tasks "));
    let stored = Vec::from_iter(rows.map(|row| &row[row.find('{').unwrap()..=row.rfind('}').unwrap()]));
    assert_eq!(stored.len(), 4);
    for old in stored {
        let new = Record::from_json(old).unwrap().to_json().unwrap();
        assert!(has_all_of(&serde_json::from_str(&new).unwrap(), &serde_json::from_str(old).unwrap()), "{old}\n{new}");
    }
}

#[test]
fn every_record_of_a_mixed_run_comes_back_as_it_was_stored() {
    let mut kinds = BTreeSet::new();
    for seed in 0..3 {
        let mut run = MixedRun::new(seed);
        for _ in 0..40 {
            (0..7).for_each(|_| run.tick());
            for record in run.scene.state.records() {
                assert_eq!(run.scene.record(record.id()), *record);
                kinds.insert(record.kind_name());
            }
        }
    }
    assert_eq!(kinds.len(), 5);
}

#[test]
fn a_leg_outside_its_reservation_cannot_be_read() {
    let reservation: Value =
        serde_json::from_str(PINNED.lines().find(|it| it.starts_with(r#"{"res"#)).unwrap()).unwrap();
    assert!(
        Record::from_json(&serde_json::json!({"task": reservation["reservation"]["legs"][0]}).to_string()).is_err()
    );
}
