//! Runs a program on tensors that are on a GPU: in place, on their library's current stream, with no wait.

use lanefold::check::Tensor;
use lanefold::cuda::{Device, Input, Stream};
use lanefold::{Program, Target};
use lanefold_graph::{Error, ErrorKind, Layout, Result};
use pyo3::prelude::*;
use smallvec::SmallVec;

use crate::arrays::{Exchange, Library};
use crate::error::Raise;
use crate::program::Sink;

/// Where the tensors of a call are, if some are on a GPU.
pub struct Placement {
    exchange: &'static Exchange,
    device: &'static Device,
    /// For each input, its size if it is one element on the host, which goes with the launch.
    scalars: Vec<Option<usize>>,
}

impl Placement {
    /// The placement of `inputs`, each of a library or else a scalar, for the `named` target if there is one.
    pub fn of(
        inputs: &[(&Layout, Option<Library>)],
        outputs: &[(Layout, Sink)],
        named: Option<&Target>,
    ) -> Result<Option<Self>> {
        let on_gpu =
            |library| if let Some(Library::Cuda(exchange, device)) = library { Some((exchange, device)) } else { None };
        let Some((exchange, ordinal)) = inputs.iter().find_map(|input| on_gpu(input.1)) else { return Ok(None) };
        let refuse =
            |kind, why: String| Err(Error::new(kind, format!("jit: a tensor is on cuda:{ordinal}, but {why}")));
        if let Some(target) = named.filter(|&target| *target != Target::Cuda) {
            return refuse(ErrorKind::Target, format!("the target {target} takes arrays on the host"));
        }
        let mut scalars = Vec::new();
        for (number, &(layout, library)) in inputs.iter().enumerate() {
            let is_written = outputs.iter().any(|output| matches!(output.1, Sink::Input(written) if written == number));
            scalars.push(match on_gpu(library) {
                Some((_, other)) if other != ordinal => {
                    return refuse(ErrorKind::Value, format!("another is on cuda:{other}"));
                }
                Some(_) => None,
                None if layout.elements() == 1 && !is_written => Some(layout.dtype.bytes()),
                None => {
                    return refuse(
                        ErrorKind::Unsupported,
                        format!("an array of shape {:?} is on the host", layout.shape),
                    );
                }
            });
        }
        if outputs.iter().any(|output| matches!(output.1, Sink::Scalar | Sink::Array(Library::NumPy))) {
            return refuse(ErrorKind::Unsupported, "a result belongs on the host".into());
        }
        Ok(Some(Self { exchange, device: Device::get(ordinal as usize)?, scalars }))
    }

    fn stream(&self, py: Python<'_>) -> PyResult<Stream> {
        let handle = self.exchange.current_stream(py, self.device.ordinal() as i32)?;
        // SAFETY: libraries on the CUDA runtime use the primary context, and a stream outlives the call that it is
        // current for.
        Ok(unsafe { Stream::borrow(self.device, handle) })
    }

    /// Starts `program` on the tensors at these addresses.
    ///
    /// # Safety
    /// They are the tensors that this placement and the program were made for.
    #[inline]
    pub unsafe fn launch(
        &self,
        py: Python<'_>,
        program: &Program,
        inputs: &[*mut u8],
        outputs: &[*mut u8],
    ) -> PyResult<()> {
        let input = |(&address, scalar): (&*mut u8, &Option<usize>)| match *scalar {
            None => Input::Address(address as u64),
            Some(bytes) => {
                let mut word = [0; 8];
                // SAFETY: the element is on the host, and has this many bytes.
                unsafe { address.copy_to_nonoverlapping(word.as_mut_ptr(), bytes) };
                Input::Scalar(u64::from_le_bytes(word))
            }
        };
        let inputs: SmallVec<[Input; 8]> = inputs.iter().zip(&self.scalars).map(input).collect();
        let outputs: SmallVec<[u64; 8]> = outputs.iter().map(|&address| address as u64).collect();
        // SAFETY: the library reuses a tensor's memory only for later work on the same stream.
        unsafe { program.launch(&inputs, &outputs, self.stream(py)?) }.raise()
    }

    /// A copy of the input of this `number`, unless it is on the host.
    ///
    /// # Safety
    /// The input has this `layout`, and its first element is at `address`.
    pub unsafe fn download(
        &self,
        py: Python<'_>,
        number: usize,
        layout: &Layout,
        address: *mut u8,
    ) -> PyResult<Option<Tensor>> {
        if self.scalars[number].is_some() {
            return Ok(None);
        }
        let (start, mut bytes) =
            (address.wrapping_offset(layout.span().start as isize), vec![0; layout.span().count()]);
        // SAFETY: the caller vouches for the span.
        unsafe { self.stream(py)?.read(start as u64, &mut bytes) }.raise()?;
        Ok(Some(Tensor::read(layout, &bytes)))
    }
}
