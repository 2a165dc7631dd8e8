//! Decodes the pieces of one encoder.

use std::io;

use zstd_safe::{DCtx, DParameter, InBuffer, OutBuffer};

use crate::{
    format::{Method, WINDOW_LOG, corrupt},
    planes, sparse,
};

/// It takes memory only for the methods that it has met: a few megabytes, whatever it is given.
#[derive(Default)]
pub struct Decoder {
    planes: Option<DCtx<'static>>,
    stream: Option<DCtx<'static>>,
}

impl Decoder {
    /// Fails unless all of `encoded` gives exactly as much as fills `out`.
    pub fn decode(&mut self, method: Method, mut encoded: &[u8], out: &mut [u8]) -> io::Result<()> {
        match method {
            Method::Stream => return self.continue_stream(encoded, out),
            Method::Planes(width) => {
                planes::read(self.planes.get_or_insert_with(DCtx::create), width, &mut encoded, out)?
            }
            Method::Sparse(width) => {
                sparse::read(self.planes.get_or_insert_with(DCtx::create), width, &mut encoded, out)?
            }
        }
        encoded.is_empty().then_some(()).ok_or_else(corrupt)
    }

    fn continue_stream(&mut self, encoded: &[u8], out: &mut [u8]) -> io::Result<()> {
        let stream = self.stream.get_or_insert_with(|| {
            let mut context = DCtx::create();
            context.set_parameter(DParameter::WindowLogMax(WINDOW_LOG)).expect("zstd takes its own parameters");
            context
        });
        let (len, mut input, mut output) = (out.len(), InBuffer::around(encoded), OutBuffer::around(out));
        stream.decompress_stream(&mut output, &mut input).map_err(|_| corrupt())?;
        let mut beyond = [0];
        let mut beyond = OutBuffer::around(&mut beyond[..]);
        stream.decompress_stream(&mut beyond, &mut input).map_err(|_| corrupt())?;
        ((input.pos(), output.pos(), beyond.pos()) == (encoded.len(), len, 0)).then_some(()).ok_or_else(corrupt)
    }
}
