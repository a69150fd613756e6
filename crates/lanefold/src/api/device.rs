//! Arrays that stay on a GPU, and functions that run on them.

use lanefold_graph::{DType, Error, ErrorKind, Layout, Result};

use super::data::{copy_of, reserve};
use super::signature::{Role, Signature};
use super::{Element, Function, Input};
use crate::Program;
use crate::cuda::{self, Device, Memory};

/// A row-major array in the memory of a GPU.
///
/// All work on it is ordered on one stream of its device, and only [`DeviceArray::to_vec`] waits for that.
#[derive(Debug)]
pub struct DeviceArray {
    memory: Memory,
    layout: Layout,
}

impl DeviceArray {
    /// A copy of `host` on the device whose context is current, or else on the first.
    pub fn from_host(host: &dyn Input) -> Result<Self> {
        let host = copy_of(host)?;
        let memory = Memory::holding(Device::current()?, 0, &host.bytes)?;
        Ok(Self { memory, layout: Layout::row_major(host.dtype, &host.shape) })
    }

    /// The element type.
    pub fn dtype(&self) -> DType {
        self.layout.dtype
    }

    /// The extents.
    pub fn shape(&self) -> &[usize] {
        &self.layout.shape
    }

    /// The device address of the first element.
    pub fn address(&self) -> u64 {
        self.memory.address()
    }

    /// The elements, once all that has been launched is finished. This reports a kernel that failed, or that met an
    /// index out of range.
    pub fn to_vec<T: Element + Default>(&self) -> Result<Vec<T>> {
        if T::DTYPE != self.dtype() {
            return Err(Error::new(
                ErrorKind::Type,
                format!("to_vec: the array holds {}, not {}", self.dtype(), T::DTYPE),
            ));
        }
        cuda::synchronize(self.memory.device().stream())?;
        let mut elements = reserve("to_vec", &self.layout)?;
        elements.resize(self.layout.elements(), T::default());
        // SAFETY: elements have no padding, and every one on the device was copied from the host or written by a
        // kernel, so a `bool` there is 0 or 1.
        let bytes = unsafe { std::slice::from_raw_parts_mut(elements.as_mut_ptr().cast(), size_of_val(&elements[..])) };
        self.memory.read(0, bytes).map(|()| elements)
    }

    fn describe(&self, signature: &mut Signature, role: Role) {
        let size = self.dtype().bytes() as i64;
        let steps: smallvec::SmallVec<[isize; 8]> = self.layout.strides.iter().map(|it| (it / size) as isize).collect();
        signature.push(role, self.dtype(), self.shape(), &steps);
    }
}

/// Starts `program`, which was built for these arrays, on the device that they are all on.
fn start(program: &Program, inputs: &[&DeviceArray], outputs: &[&mut DeviceArray]) -> Result<()> {
    let mut devices = inputs.iter().copied().chain(outputs.iter().map(|it| &**it)).map(|it| it.memory.device());
    let Some(device) = devices.next() else { return Ok(()) };
    if let Some(other) = devices.find(|other| other.ordinal() != device.ordinal()) {
        let text = format!("launch: the arrays are on devices {} and {}", device.ordinal(), other.ordinal());
        return Err(Error::new(ErrorKind::Value, text));
    }
    let inputs: Vec<_> = inputs.iter().map(|it| cuda::Input::Address(it.address())).collect();
    let outputs: Vec<_> = outputs.iter().map(|it| it.address()).collect();
    // SAFETY: the layouts are the program's, what is written is borrowed exclusively, all later use of the arrays is on
    // the same stream, and freeing one waits for the kernels.
    unsafe { program.launch(&inputs, &outputs, device.stream()) }
}

impl<const N: usize, const M: usize> Function<N, M> {
    /// Starts the function, whose target must be [`crate::Target::Cuda`], and returns new arrays without waiting.
    pub fn launch(&self, inputs: [&DeviceArray; N]) -> Result<[DeviceArray; M]> {
        let program = Signature::with_empty(|signature| {
            inputs.iter().for_each(|input| input.describe(signature, Role::Input));
            (0..M).for_each(|_| signature.push(Role::Device, DType::Bool, &[], &[]));
            self.program(signature)
        })?;
        let device = inputs.first().map_or_else(Device::current, |input| Ok(input.memory.device()))?;
        let allocate = |layout: &Layout| {
            Ok(DeviceArray { memory: Memory::new(device, layout.span().count())?, layout: layout.clone() })
        };
        let mut outputs = program.outputs().iter().map(allocate).collect::<Result<Vec<_>>>()?;
        start(&program, &inputs, &outputs.iter_mut().collect::<Vec<_>>())?;
        Ok(outputs.try_into().expect("the function has this many results"))
    }

    /// The same, into arrays that exist. That saves allocating and freeing, both of which are slow.
    pub fn launch_into(&self, inputs: [&DeviceArray; N], outputs: [&mut DeviceArray; M]) -> Result<()> {
        let program = Signature::with_empty(|signature| {
            inputs.iter().for_each(|input| input.describe(signature, Role::Input));
            outputs.iter().for_each(|output| output.describe(signature, Role::Strided));
            self.program(signature)
        })?;
        start(&program, &inputs, &outputs)
    }
}
