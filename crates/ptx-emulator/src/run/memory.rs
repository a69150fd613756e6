//! Variables and allocations, and the checks on each access to them.

use std::ops::Range;

use super::ordering::{Ordering, Stamp};
use super::shadow::Shadow;
use super::{Checked, violation};
use crate::launch::Bytes;
use crate::program::{Contents, Kernel, Space, Strength, Variable};
use crate::types::from_bytes;
use crate::{Allocation, FaultKind, Launch};

pub(super) const MAX_ACCESS_BYTES: usize = 16;

/// One thread's access, known to be aligned and in range.
#[derive(Clone, Copy)]
pub(super) struct Place {
    pub thread: usize,
    pub region: usize,
    pub offset: usize,
    pub size: usize,
    pub global_address: Option<u64>,
}

impl Place {
    fn range(self) -> Range<usize> {
        self.offset..self.offset + self.size
    }
}

/// A variable's bytes, and which of them have a value where not all do. Local variables have a copy for each thread.
pub(super) type Storage = (Vec<u8>, Option<Vec<bool>>);

pub(super) fn variable_storage(kernel: &Kernel, launch: &Launch, threads: usize) -> Vec<Storage> {
    let storage = |variable: &Variable| {
        let size = variable.size.unwrap_or(launch.dynamic_shared_bytes as usize);
        match &variable.contents {
            Contents::Undefined => {
                let size = if variable.space == Space::Local { size * threads } else { size };
                (vec![0; size], Some(vec![false; size]))
            }
            Contents::Bytes(bytes) => (bytes.iter().copied().chain(std::iter::repeat(0)).take(size).collect(), None),
            Contents::Parameter(offset) => (launch.parameters[*offset..][..size].to_vec(), None),
        }
    };
    kernel.variables.iter().map(storage).collect()
}

struct Region<'a> {
    name: String,
    space: Space,
    /// The generic address of the first byte.
    base: u64,
    /// The size that one thread sees.
    size: usize,
    bytes: Bytes<'a>,
    written: Option<&'a mut [bool]>,
    history: History,
}

/// For each byte, the accesses that a later one may race with.
#[derive(Default)]
struct History {
    last_write: Shadow<Stamp>,
    reads: Shadow<[Stamp; 2]>,
}

impl Region<'_> {
    fn can_race(&self) -> bool {
        matches!(self.bytes, Bytes::Writable(_)) && self.space != Space::Local
    }

    /// The place's bytes, counted from an aligned address so that an aligned access stays within a shadow's page.
    fn shadow_range(&self, place: Place) -> Range<usize> {
        Place { offset: place.offset + self.base as usize % MAX_ACCESS_BYTES, ..place }.range()
    }

    #[cold]
    fn fault<T>(&self, kind: FaultKind, place: Place, remark: &str) -> Checked<T> {
        let (size, offset, name) = (place.size, place.offset % self.size, &self.name);
        violation(kind, place.thread, format!("{size} bytes at offset {offset} of {name}{remark}"))
    }

    fn check_against(&self, earlier: Stamp, did: &str, place: Place, stamp: Stamp, ordering: &Ordering) -> Checked {
        if !ordering.conflict(earlier, stamp) {
            return Ok(());
        }
        let reason = match (earlier.strength, stamp.strength) {
            (Strength::InFlight, _) => "the copy has not been waited for",
            (_, Strength::NonCoherent) => "`ld.global.nc` may miss it",
            _ => "nothing orders the two",
        };
        self.fault(FaultKind::Race, place, &format!(" were {did} by {}, and {reason}", ordering.describe(earlier)))
    }

    fn check_last_write(&self, place: Place, stamp: Stamp, ordering: &Ordering) -> Checked {
        let writes = self.history.last_write.get(self.shadow_range(place));
        writes.iter().try_for_each(|&write| self.check_against(write, "written", place, stamp, ordering))
    }

    fn contents(&self, place: Place) -> Checked<&[u8]> {
        if self.written.as_ref().is_some_and(|written| !written[place.range()].iter().all(|&written| written)) {
            return self.fault(FaultKind::UninitialisedMemory, place, "");
        }
        Ok(match &self.bytes {
            Bytes::ReadOnly(bytes) => &bytes[place.range()],
            Bytes::Writable(bytes) => &bytes[place.range()],
        })
    }

    fn fill(&mut self, place: Place, data: &[u8]) {
        if let Bytes::Writable(bytes) = &mut self.bytes {
            bytes[place.range()].copy_from_slice(data);
        }
        if let Some(written) = &mut self.written {
            written[place.range()].fill(true);
        }
    }
}

pub(super) struct Memory<'a> {
    /// The variables, then the allocations.
    regions: Vec<Region<'a>>,
    variables: usize,
}

impl<'a> Memory<'a> {
    pub fn new(kernel: &Kernel, threads: usize, storage: &'a mut [Storage], allocations: &'a mut [Allocation]) -> Self {
        let variables = kernel.variables.iter().zip(storage).map(|(variable, (bytes, written))| {
            let Variable { name, space, address, .. } = variable;
            let size = if *space == Space::Local { bytes.len() / threads } else { bytes.len() };
            let is_constant = matches!(space, Space::Const | Space::Param);
            let bytes = if is_constant { Bytes::ReadOnly(bytes) } else { Bytes::Writable(bytes) };
            let (name, base, written) = (format!("`{name}`"), space.window() + address, written.as_deref_mut());
            Region { name, space: *space, base, size, bytes, written, history: History::default() }
        });
        let allocations = allocations.iter_mut().enumerate().map(|(index, Allocation { bytes, written })| {
            let (size, bytes) = match bytes {
                Bytes::ReadOnly(bytes) => (bytes.len(), Bytes::ReadOnly(bytes)),
                Bytes::Writable(bytes) => (bytes.len(), Bytes::Writable(bytes)),
            };
            let (name, base, written) =
                (format!("allocation {index}"), Allocation::address(index), written.as_deref_mut());
            Region { name, space: Space::Global, base, size, bytes, written, history: History::default() }
        });
        Self { regions: variables.chain(allocations).collect(), variables: kernel.variables.len() }
    }

    pub fn start_block(&mut self) {
        for region in self.regions.iter_mut().filter(|region| matches!(region.space, Space::Shared | Space::Local)) {
            region.written.iter_mut().for_each(|written| written.fill(false));
            (region.history.last_write, region.history.reads) = Default::default();
        }
    }

    /// The region whose start is nearest to a generic address, so that an underrun blames the right one too.
    fn nearest(&self, generic: u64) -> Option<usize> {
        let index = |address: u64, spacing: u64| (address.checked_sub(spacing / 2)? / spacing).try_into().ok();
        match index(generic, Allocation::SPACING) {
            Some(allocation) => Some(self.variables + allocation).filter(|&region| region < self.regions.len()),
            None => index(u64::from(generic as u32), Variable::SPACING).filter(|&region| region < self.variables),
        }
    }

    pub fn locate(
        &self,
        thread: usize,
        space: Option<Space>,
        address: u64,
        size: usize,
        alignment: usize,
    ) -> Checked<Place> {
        let generic = address.wrapping_add(space.map_or(0, Space::window));
        let in_space = |&index: &usize| space.is_none_or(|space| space == self.regions[index].space);
        let Some(index) = self.nearest(generic).filter(in_space) else {
            return violation(FaultKind::OutOfRange, thread, format!("nothing is at {address:#x} in this state space"));
        };
        let region = &self.regions[index];
        let offset = generic.wrapping_sub(region.base);
        let inside = offset.saturating_add(size as u64) <= region.size as u64;
        if !inside || generic & (alignment as u64 - 1) != 0 {
            let access = format!("{size} bytes at offset {} of {}", offset as i64, region.name);
            return if inside {
                violation(FaultKind::Misaligned, thread, format!("{access} are not aligned to {alignment}"))
            } else {
                violation(FaultKind::OutOfRange, thread, format!("{access}, which has {}", region.size))
            };
        }
        let offset = offset as usize + if region.space == Space::Local { thread * region.size } else { 0 };
        Ok(Place {
            thread,
            region: index,
            offset,
            size,
            global_address: (region.space == Space::Global).then_some(generic),
        })
    }

    pub fn space(&self, place: Place) -> Space {
        self.regions[place.region].space
    }

    pub fn read(&mut self, place: Place, stamp: Stamp, ordering: &Ordering, data: &mut [u8]) -> Checked {
        let region = &mut self.regions[place.region];
        if region.can_race() {
            region.check_last_write(place, stamp, ordering)?;
            let range = region.shadow_range(place);
            region.history.reads.get_mut(range).iter_mut().for_each(|reads| ordering.remember_read(reads, stamp));
        }
        data.copy_from_slice(region.contents(place)?);
        Ok(())
    }

    /// The value that an atomic is about to replace. Its write does the race checks.
    pub fn peek(&self, place: Place) -> Checked<u64> {
        self.regions[place.region].contents(place).map(from_bytes)
    }

    pub fn write(&mut self, place: Place, stamp: Stamp, ordering: &Ordering, data: &[u8]) -> Checked {
        self.claim(place, stamp, ordering)?;
        self.regions[place.region].fill(place, data);
        Ok(())
    }

    /// Checks and records a write, without its data.
    pub fn claim(&mut self, place: Place, stamp: Stamp, ordering: &Ordering) -> Checked {
        let region = &mut self.regions[place.region];
        if matches!(region.bytes, Bytes::ReadOnly(_)) {
            return region.fault(FaultKind::ReadOnly, place, "");
        }
        if region.can_race() {
            region.check_last_write(place, stamp, ordering)?;
            let reads = region.history.reads.get(region.shadow_range(place)).as_flattened();
            reads.iter().try_for_each(|&read| region.check_against(read, "read", place, stamp, ordering))?;
            let range = region.shadow_range(place);
            region.history.last_write.get_mut(range).fill(stamp);
        }
        Ok(())
    }

    /// Completes a write that was claimed earlier.
    pub fn deliver(&mut self, place: Place, stamp: Stamp, data: &[u8]) {
        let region = &mut self.regions[place.region];
        let range = region.shadow_range(place);
        region.history.last_write.get_mut(range).fill(stamp);
        region.fill(place, data);
    }
}
