//! Memory instructions, a lane at a time, and the sectors that they move.

use std::collections::VecDeque;

use super::memory::{MAX_ACCESS_BYTES, Place};
use super::warp::Warp;
use super::{Checked, Machine, lanes_of, violation};
use crate::program::{Address, Instruction, RegisterId, Space, Strength, Transfer, Update};
use crate::types::{from_bytes, low_bits};
use crate::{FaultKind, Traffic};

/// The global sectors that the current instruction has touched, each with a mask of its bytes.
#[derive(Default)]
pub(super) struct Request(Vec<(u64, u32)>);

impl Request {
    /// An aligned access lies within one sector.
    fn touch(&mut self, place: Place) {
        let Some(address) = place.global_address else { return };
        let sector = address / Traffic::SECTOR_BYTES;
        let bytes = (low_bits(place.size as u32) as u32) << (address % Traffic::SECTOR_BYTES);
        match self.0.iter_mut().rfind(|(known, _)| *known == sector) {
            Some((_, mask)) => *mask |= bytes,
            None => self.0.push((sector, bytes)),
        }
    }

    fn finish(&mut self, traffic: &mut Traffic) {
        traffic.requests += u64::from(!self.0.is_empty());
        traffic.sectors += self.0.len() as u64;
        traffic.bytes_used += self.0.drain(..).map(|(_, mask)| u64::from(mask.count_ones())).sum::<u64>();
    }
}

struct PendingCopy {
    group: usize,
    to: Place,
    data: [u8; MAX_ACCESS_BYTES],
    line: u32,
}

/// One thread's asynchronous copies that it has not waited for, oldest first.
#[derive(Default)]
pub(super) struct CopyQueue {
    copies: VecDeque<PendingCopy>,
    committed_groups: usize,
}

impl CopyQueue {
    pub fn commit(&mut self) {
        self.committed_groups += 1;
    }
}

/// The lanes that do not repeat an earlier lane's address and values. One instruction's repeats are a single store.
fn distinct_stores(warp: &Warp, active: u32, base: RegisterId, values: &[RegisterId]) -> u32 {
    if lanes_of(active).map(|lane| warp.rows[base][lane]).is_sorted_by(|a, b| a < b) {
        return active;
    }
    let same = |a: usize, b: usize| [base].iter().chain(values).all(|&id| warp.rows[id][a] == warp.rows[id][b]);
    lanes_of(active).fold(0, |kept, lane| kept | u32::from(!lanes_of(kept).any(|earlier| same(earlier, lane))) << lane)
}

impl Machine<'_> {
    pub(super) fn locate(&self, warp: &Warp, lane: usize, address: Address, size: usize) -> Checked<Place> {
        self.memory.locate(
            warp.first_thread + lane,
            address.space,
            warp.address(self.kernel, address, lane),
            size,
            size,
        )
    }

    pub(super) fn read(&mut self, place: Place, strength: Strength, data: &mut [u8]) -> Checked {
        self.request.touch(place);
        self.memory.read(place, self.ordering.stamp(place.thread, self.line, strength), &self.ordering, data)
    }

    fn write(&mut self, place: Place, strength: Strength, data: &[u8]) -> Checked {
        self.request.touch(place);
        self.memory.write(place, self.ordering.stamp(place.thread, self.line, strength), &self.ordering, data)
    }

    pub(super) fn load(&mut self, warp: &Warp, active: u32, transfer: &Transfer, length: usize) -> Checked {
        let (element, mut buffer) = (transfer.element, [0; MAX_ACCESS_BYTES]);
        let data = &mut buffer[..length * element.bytes()];
        for lane in lanes_of(active) {
            let place = self.locate(warp, lane, transfer.address, data.len())?;
            self.read(place, transfer.strength, data)?;
            self.ordering.observe(place, transfer);
            for (result, bytes) in self.results.iter_mut().zip(data.chunks(element.bytes())) {
                result[lane] = element.extend(from_bytes(bytes));
            }
        }
        self.request.finish(&mut self.counters.loads);
        Ok(())
    }

    pub(super) fn store(&mut self, warp: &Warp, active: u32, transfer: &Transfer, values: &[RegisterId]) -> Checked {
        // Each value is written whole, and the next covers its excess.
        let (size, mut buffer) = (transfer.element.bytes(), [0; MAX_ACCESS_BYTES + 8]);
        self.ordering.prepare(transfer);
        let distinct = distinct_stores(warp, active, transfer.address.base, values);
        for lane in lanes_of(active) {
            for (index, &value) in values.iter().enumerate() {
                buffer[index * size..][..8].copy_from_slice(&warp.rows[value][lane].to_le_bytes());
            }
            let place = self.locate(warp, lane, transfer.address, values.len() * size)?;
            // Equal local addresses are different places.
            if distinct >> lane & 1 == 0 && self.memory.space(place) != Space::Local {
                continue;
            }
            self.write(place, transfer.strength, &buffer[..place.size])?;
            self.ordering.forget_releases(place);
            self.ordering.publish(place, transfer);
        }
        self.request.finish(&mut self.counters.stores);
        Ok(())
    }

    pub(super) fn atomic(
        &mut self,
        warp: &Warp,
        active: u32,
        transfer: &Transfer,
        update: &Update,
        instruction: &Instruction,
    ) -> Checked {
        self.ordering.prepare(transfer);
        for lane in lanes_of(active) {
            let place = self.locate(warp, lane, transfer.address, transfer.element.bytes())?;
            let (old, operand) = (self.memory.peek(place)?, |index: usize| warp.rows[instruction.inputs[index]][lane]);
            let new = match update {
                Update::Merge(merge) => merge(old, operand(1)),
                Update::CompareAndSwap if old == operand(1) => operand(2),
                Update::CompareAndSwap => old,
            };
            self.results[0][lane] = old;
            self.write(place, transfer.strength, &new.to_le_bytes()[..place.size])?;
            self.ordering.publish(place, transfer);
            // `red` is not a read for the memory model.
            if !instruction.outputs.is_empty() {
                self.ordering.observe(place, transfer);
            }
        }
        self.request.finish(&mut self.counters.stores);
        Ok(())
    }

    pub(super) fn start_copies(
        &mut self,
        warp: &mut Warp,
        active: u32,
        [to, from]: [Address; 2],
        size: usize,
        extent: RegisterId,
    ) -> Checked {
        for lane in lanes_of(active) {
            let thread = warp.first_thread + lane;
            let read_size = match (self.kernel.registers[extent].bits, warp.rows[extent][lane]) {
                (1, 0) => size,
                (1, _) => 0,
                (_, bytes) => bytes as usize,
            };
            let mut data = [0; MAX_ACCESS_BYTES];
            if read_size > size {
                return violation(FaultKind::OutOfRange, thread, format!("a copy of {size} bytes reads {read_size}"));
            } else if read_size > 0 {
                let from =
                    self.memory.locate(thread, from.space, warp.address(self.kernel, from, lane), read_size, size)?;
                self.read(from, Strength::Weak, &mut data[..read_size])?;
            }
            let to = self.locate(warp, lane, to, size)?;
            self.memory.claim(to, self.ordering.stamp(thread, self.line, Strength::InFlight), &self.ordering)?;
            let queue = &mut warp.copies[lane];
            queue.copies.push_back(PendingCopy { group: queue.committed_groups, to, data, line: self.line });
        }
        self.request.finish(&mut self.counters.loads);
        Ok(())
    }

    /// Completes the committed groups but the newest `pending`; with no count, every copy.
    pub(super) fn finish_copies(&mut self, warp: &mut Warp, active: u32, pending: Option<usize>) {
        for lane in lanes_of(active) {
            let queue = &mut warp.copies[lane];
            let first_kept = pending.map_or(usize::MAX, |pending| queue.committed_groups.saturating_sub(pending));
            while let Some(PendingCopy { to, data, line, .. }) =
                queue.copies.pop_front_if(|copy| copy.group < first_kept)
            {
                self.memory.deliver(to, self.ordering.stamp(to.thread, line, Strength::Weak), &data[..to.size]);
            }
        }
    }
}
