//! Entry points for the fuzz targets. They are no part of the interface.

use std::fmt::Debug;

use serde::{Serialize, de::DeserializeOwned};

pub use crate::s3::fuzzing::object;
use crate::spill::{read_frame, write_frame};

/// The input's records, up to the first that is damaged. Each must read back as it is written.
pub fn records<T: Debug + Serialize + DeserializeOwned>(mut input: &[u8]) -> Vec<T> {
    let (mut records, mut body) = (Vec::new(), Vec::new());
    while let Ok(Some(record)) = read_frame::<T>(&mut input, &mut body) {
        let mut written = Vec::new();
        write_frame(&mut written, &record).expect("a record can be written");
        let again = read_frame::<T>(&mut written.as_slice(), &mut body).expect("a record of our own");
        assert_eq!(format!("{again:?}"), format!("{:?}", Some(&record)));
        records.push(record);
    }
    records
}
