//! When stores should bypass the cache.

use crate::{Access, Buffers, Cpu, Group};

/// Whether a kernel that reads and writes `bytes` finds little of them in the last-level cache when it runs again.
pub(super) fn outgrows_cache(bytes: usize, cpu: &Cpu) -> bool {
    bytes > cpu.l3_bytes * 3 / 4
}

/// Whether such a kernel should and can stream `access`, in vectors of `lanes` along `axis` with this `tile`.
pub(super) fn is_streamed(
    group: &Group,
    buffers: &Buffers,
    cpu: &Cpu,
    access: &Access,
    [axis, lanes, tile]: [usize; 3],
) -> bool {
    let bytes = (lanes * access.dtype.bytes()) as i64;
    let is_aligned = access.buffer().is_some_and(|buffer| buffers[buffer].is_aligned())
        && access.address.offset % bytes == 0
        && access.address.terms().iter().all(|&(other, stride)| other == axis || stride % bytes == 0);
    let is_whole = tile == group.axes[axis].extent;
    let run = tile * access.dtype.bytes();
    is_aligned
        && bytes >= 16
        && (is_whole || run >= 4 * Cpu::LINE_BYTES && run.is_multiple_of(Cpu::LINE_BYTES))
        && suits_streaming(group, cpu, access, axis)
}

/// Whether `access` is to a large buffer that the kernel does not read, and is contiguous along `axis`.
pub(super) fn suits_streaming(group: &Group, cpu: &Cpu, access: &Access, axis: usize) -> bool {
    access.buffer().is_some()
        && access.stride(axis) == access.dtype.bytes() as i64
        && group.bytes(access) > cpu.l3_bytes / 8
        && group.loads().all(|load| load.memory != access.memory)
}
