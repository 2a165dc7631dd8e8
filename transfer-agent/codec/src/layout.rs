//! Where a checkpoint's tensors are: from a safetensors header, or from a PyTorch zip file's directory and pickle.
//!
//! A layout only guides the encoder. One that is wrong costs bytes, and cannot change what arrives.

use std::{
    collections::HashMap,
    io::{self, Read, Seek, SeekFrom},
    ops::Range,
};

use safetensors::tensor::Metadata;
use zip::{CompressionMethod, ZipArchive};

use crate::{format::Width, pickle, tensor_name::TensorName};

/// Of a header, and of a zip file's directory and pickle together.
const MAX_HEADER: u64 = 16 << 20;
const EXTENSIONS: [&str; 7] = [".safetensors", ".sft", ".pt", ".pth", ".pth.tar", ".bin", ".ckpt"];
/// PyTorch begins each tensor at a multiple of this.
const ZIP_ALIGNMENT: u64 = 64;
/// A part that is shorter is not worth planes of its own.
const LEAST_RUN: u64 = 4 << 10;

#[derive(Clone, Debug, PartialEq)]
pub struct Tensor {
    pub name: TensorName,
    /// In the file.
    pub bytes: Range<u64>,
    pub width: Option<Width>,
}

/// Its tensors are in order, lie within the file, and do not overlap. Any other file's has none.
#[derive(Debug, Default)]
pub struct Layout(Vec<Tensor>);

/// It seems to end once it has given so many bytes, wherever they were.
struct Rationed<R>(R, u64);

impl<R: Read> Read for Rationed<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        (&mut self.0).take(self.1).read(out).inspect(|read| self.1 -= *read as u64)
    }
}

impl<R: Seek> Seek for Rationed<R> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.0.seek(to)
    }
}

fn of_safetensors(mut file: impl Read, header_len: u64) -> Option<Vec<Tensor>> {
    let mut header = Vec::new();
    (&mut file).take(Some(header_len).filter(|len| *len <= MAX_HEADER)?).read_to_end(&mut header).ok()?;
    let (header, start) = (serde_json::from_slice::<Metadata>(&header).ok()?, 8 + header_len);
    let tensors = header.tensors().into_iter().map(|(name, info)| Tensor {
        name: TensorName::default().child(name.as_bytes()),
        bytes: start.saturating_add(info.data_offsets.0 as u64)..start.saturating_add(info.data_offsets.1 as u64),
        width: Some(Width::of_bits(info.dtype.bitsize())),
    });
    Some(tensors.collect())
}

fn of_pytorch(file: impl Read + Seek) -> Option<Vec<Tensor>> {
    let mut archive = ZipArchive::new(Rationed(file, MAX_HEADER)).ok()?;
    let (mut members, mut pickle_index) = (Vec::new(), None);
    for index in 0..archive.len() {
        let entry = archive.by_index_data(index).ok()?;
        let name = entry.name_raw().splitn(2, |byte| *byte == b'/').nth(1).unwrap_or_default();
        pickle_index = pickle_index.or((name == b"data.pkl").then_some(index));
        let key = name.strip_prefix(b"data/").filter(|_| entry.compression() == CompressionMethod::Stored);
        members.push((entry.header_start(), entry.size(), key.map(Vec::from)));
    }
    members.sort();
    // Going back from the next member saves reading each one's own header, which in a bucket is a request.
    let ends = members.iter().skip(1).map(|(start, ..)| *start).chain([archive.central_directory_start()]);
    let place = |((_, len, key), end): (&(u64, u64, Option<Vec<u8>>), u64)| {
        let start = end.checked_sub(*len)? / ZIP_ALIGNMENT * ZIP_ALIGNMENT;
        Some((key.clone()?, start..start + len))
    };
    let (places, mut code) = (HashMap::<_, _>::from_iter(members.iter().zip(ends).filter_map(place)), Vec::new());
    archive.by_index_raw(pickle_index?).ok()?.read_to_end(&mut code).ok()?;
    let tensor =
        |it: pickle::Storage| Some(Tensor { name: it.name, bytes: places.get(it.key)?.clone(), width: it.width });
    Some(pickle::storages(&code)?.into_iter().filter_map(tensor).collect())
}

impl Layout {
    /// Whether a file of this name is worth a look.
    pub fn may_have(name: &[u8]) -> bool {
        EXTENSIONS.iter().any(|extension| name.ends_with(extension.as_bytes()))
    }

    pub fn read(mut file: impl Read + Seek, size: u64) -> Self {
        let mut head = [0; 8];
        let found = match file.read_exact(&mut head) {
            Ok(()) if head.starts_with(b"PK\x03\x04") => of_pytorch(file),
            Ok(()) => of_safetensors(file, u64::from_le_bytes(head)),
            Err(_) => None,
        };
        let (mut tensors, mut end) = (found.unwrap_or_default(), 0);
        tensors.sort_by_key(|tensor| tensor.bytes.start);
        tensors.retain(|Tensor { bytes, .. }| {
            let fits = end <= bytes.start && !bytes.is_empty() && bytes.end <= size;
            end = if fits { bytes.end } else { end };
            fits
        });
        Self(tensors)
    }

    pub fn tensors(&self) -> &[Tensor] {
        &self.0
    }

    /// Cuts some bytes of the file where tensors begin and end.
    pub fn segments(&self, mut bytes: Range<u64>) -> impl Iterator<Item = (Range<u64>, Option<&Tensor>)> {
        std::iter::from_fn(move || {
            let next = self.0.get(self.0.partition_point(|tensor| tensor.bytes.end <= bytes.start));
            let inside = next.filter(|tensor| tensor.bytes.start <= bytes.start);
            let end =
                inside.map(|it| it.bytes.end).or(next.map(|it| it.bytes.start)).unwrap_or(u64::MAX).min(bytes.end);
            (!bytes.is_empty()).then(|| (std::mem::replace(&mut bytes.start, end)..end, inside))
        })
    }

    /// The same, but only where the width changes for long.
    pub fn runs(&self, bytes: Range<u64>) -> Vec<(Range<u64>, Option<Width>)> {
        let mut runs: Vec<(Range<u64>, Option<Width>)> = Vec::new();
        let is_short = |bytes: &Range<u64>| bytes.end - bytes.start < LEAST_RUN;
        for (bytes, tensor) in self.segments(bytes) {
            let width = tensor.and_then(|tensor| tensor.width);
            match runs.last_mut() {
                Some((run, own)) if *own == width || is_short(&bytes) => run.end = bytes.end,
                _ => runs.push((bytes, width)),
            }
        }
        runs
    }
}
