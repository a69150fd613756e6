//! Runs a program on tensors that are on a GPU: in place, on their library's current stream, with no wait.

use std::collections::VecDeque;
use std::sync::{Mutex, PoisonError};

use lanefold::check::Tensor;
use lanefold::cuda::{Device, Event, Input, Stream};
use lanefold::{Program, Target};
use lanefold_graph::{Error, ErrorKind, Layout, Result};
use pyo3::prelude::*;
use smallvec::SmallVec;

use crate::arrays::{DLPackArray, Exchange, Keeper, Library};
use crate::error::Raise;
use crate::program::Sink;
use crate::script::Frame;

/// Where the tensors of a call are, if some are on a GPU.
pub struct Placement {
    /// PyTorch's table, or none if they are borrowed from another library.
    exchange: Option<&'static Exchange>,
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
        let on_gpu = |library: Option<Library>| Some((library?, library?.gpu()?));
        let Some((first, ordinal)) = inputs.iter().find_map(|input| on_gpu(input.1)) else { return Ok(None) };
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
                Some((other, _)) if other.is_torch() != first.is_torch() => {
                    return refuse(
                        ErrorKind::Value,
                        "only some are PyTorch's; torch.from_dlpack wraps the rest".into(),
                    );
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
        let is_on_host = |sink| matches!(sink, Sink::Scalar) || matches!(sink, Sink::Array(it) if it.gpu().is_none());
        if outputs.iter().any(|output| is_on_host(output.1)) {
            return refuse(ErrorKind::Unsupported, "a result belongs on the host".into());
        }
        let exchange = if let Library::Cuda(exchange, _) = first { Some(exchange) } else { None };
        Ok(Some(Self { exchange, device: Device::get(ordinal as usize)?, scalars }))
    }

    #[inline]
    fn stream(&self, py: Python<'_>, frame: &Frame<'_>) -> PyResult<Stream> {
        let Some(exchange) = self.exchange else { return DLPackArray::leader(&frame.objects).stream() };
        let handle = exchange.current_stream(py, self.device.ordinal() as i32)?;
        // SAFETY: libraries on the CUDA runtime use the primary context, and a stream outlives the call that it is
        // current for.
        Ok(unsafe { Stream::borrow(self.device, handle) })
    }

    /// Starts `program` on the frame's inputs, and on outputs at these addresses.
    ///
    /// # Safety
    /// They are the tensors that this placement and the program were made for.
    #[inline]
    pub unsafe fn launch(
        &self,
        py: Python<'_>,
        program: &Program,
        frame: &Frame<'_>,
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
        let inputs: SmallVec<[Input; 8]> = frame.inputs.iter().zip(&self.scalars).map(input).collect();
        let outputs: SmallVec<[u64; 8]> = outputs.iter().map(|&address| address as u64).collect();
        let stream = self.stream(py, frame)?;
        // SAFETY: a library reuses a tensor's memory only for later work on the same stream, or else the memory is held.
        let launched = unsafe { program.launch(&inputs, &outputs, stream) };
        if self.exchange.is_none() {
            hold_guests(stream, frame).raise()?;
        }
        launched.raise()
    }

    /// A copy of the frame's input of this `number`, unless it is on the host.
    ///
    /// # Safety
    /// The input has this `layout`.
    pub unsafe fn download(
        &self,
        py: Python<'_>,
        frame: &Frame<'_>,
        number: usize,
        layout: &Layout,
    ) -> PyResult<Option<Tensor>> {
        if self.scalars[number].is_some() {
            return Ok(None);
        }
        let (start, mut bytes) =
            (frame.inputs[number].wrapping_offset(layout.span().start as isize), vec![0; layout.span().count()]);
        // SAFETY: the caller vouches for the span.
        unsafe { self.stream(py, frame)?.read(start as u64, &mut bytes) }.raise()?;
        Ok(Some(Tensor::read(layout, &bytes)))
    }
}

/// Keeps the frame's arrays whose libraries do not follow `stream` until a later call finds that it is done with them.
fn hold_guests(stream: Stream, frame: &Frame<'_>) -> Result<()> {
    static HELD: Mutex<VecDeque<(Event, Vec<Keeper>)>> = Mutex::new(VecDeque::new());
    let guests = DLPackArray::borrowed_on_gpu(&frame.objects).filter(|it| it.loan.iter().any(|loan| loan.is_guest));
    let keepers: Vec<Keeper> = guests.map(|guest| guest.keeper.clone()).collect();
    if keepers.is_empty() {
        return Ok(());
    }
    let (event, mut held) = (stream.mark()?, HELD.lock().unwrap_or_else(PoisonError::into_inner));
    let done = held.iter().take_while(|it| !it.0.is_pending()).count();
    let returned: Vec<_> = held.drain(..done).collect();
    held.push_back((event, keepers));
    // A deleter may run Python code, and so make another call.
    drop((held, returned));
    Ok(())
}
