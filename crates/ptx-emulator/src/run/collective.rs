//! Instructions that move values between the lanes of a warp.

use super::warp::Warp;
use super::{Checked, Machine, lanes_of, violation};
use crate::FaultKind;
use crate::float::Format;
use crate::program::{Address, Collective, LANES, RegisterId, Shuffle, Space, Strength, Vote};
use crate::types::{Type, from_bytes};

/// The lane that `lane` reads, unless that is beyond its segment's clamp.
fn shuffle_source(mode: Shuffle, lane: usize, operand: u64, control: u64) -> Option<usize> {
    let (operand, clamp, segment) = (operand as usize & 31, control as usize & 31, control as usize >> 8 & 31);
    let bound = lane & segment | clamp & !segment;
    let source = match mode {
        Shuffle::Up => return lane.checked_sub(operand).filter(|&source| source >= bound),
        Shuffle::Down => lane + operand,
        Shuffle::Butterfly => lane ^ operand,
        Shuffle::Index => lane & segment | operand & !segment,
    };
    (source <= bound).then_some(source)
}

impl Machine<'_> {
    /// Returns the lanes in which the first result has a value.
    pub(super) fn collective(
        &mut self,
        warp: &Warp,
        active: u32,
        collective: &Collective,
        inputs: &[RegisterId],
    ) -> u32 {
        let members = |lane: usize| warp.rows[inputs[inputs.len() - 1]][lane] as u32 & active;
        let (values, mut defined) = (&warp.rows[inputs[0]], active);
        match collective {
            Collective::Barrier => self.ordering.warp_barrier(warp.first_thread, active, members),
            Collective::Shuffle(mode) => {
                for lane in lanes_of(active) {
                    let source = shuffle_source(*mode, lane, warp.rows[inputs[1]][lane], warp.rows[inputs[2]][lane]);
                    self.results[1][lane] = source.is_some().into();
                    let source = source.unwrap_or(lane);
                    self.results[0][lane] = values[source];
                    if (members(lane) & warp.defined[inputs[0]]) >> source & 1 == 0 {
                        defined &= !(1 << lane);
                    }
                }
            }
            Collective::Vote { mode, negated } => {
                let votes = if *negated { !warp.true_lanes(inputs[0]) } else { warp.true_lanes(inputs[0]) };
                for lane in lanes_of(active) {
                    let ayes = votes & members(lane);
                    self.results[0][lane] = match mode {
                        Vote::All => (ayes == members(lane)).into(),
                        Vote::Any => (ayes != 0).into(),
                        Vote::Uniform => (ayes == 0 || ayes == members(lane)).into(),
                        Vote::Ballot => ayes.into(),
                    };
                }
            }
            Collective::Reduce(merge) => {
                for lane in lanes_of(active) {
                    let others = lanes_of(members(lane) & !(1 << lane));
                    self.results[0][lane] = others.fold(values[lane], |total, other| merge(total, values[other]));
                }
            }
        }
        defined
    }

    /// Lanes `8m..8m + 8` point at the rows of matrix `m`. Four lanes share a row, two elements each.
    pub(super) fn load_matrix(&mut self, warp: &Warp, address: Address, transposed: bool, matrices: usize) -> Checked {
        for matrix in 0..matrices {
            let mut rows = [[0; 16]; 8];
            for (index, row) in rows.iter_mut().enumerate() {
                let lane = 8 * matrix + index;
                let place = self.locate(warp, lane, address, row.len())?;
                if self.memory.space(place) != Space::Shared {
                    return violation(FaultKind::OutOfRange, place.thread, "the row is not in shared memory".into());
                }
                self.read(place, Strength::Weak, row)?;
            }
            let element = |row: usize, column: usize| {
                let (row, column) = if transposed { (column, row) } else { (row, column) };
                from_bytes(&rows[row][2 * column..][..2])
            };
            self.results[matrix] =
                std::array::from_fn(|lane| element(lane / 4, lane % 4 * 2) | element(lane / 4, lane % 4 * 2 + 1) << 16);
        }
        Ok(())
    }

    /// A 16 x K by K x 8 product, where K is 32 bytes. The inputs are four registers of A, two of B and four of C.
    ///
    /// A factor's register covers 8 rows (columns, of B) by 16 bytes of K: lane / 4 is the row and lane % 4 the word.
    /// A's registers go down, then along K. Doubles hold every product, and every integer sum, exactly.
    pub(super) fn matrix_multiply(&mut self, warp: &Warp, inputs: &[RegisterId], types: [Type; 2], saturate: bool) {
        let per_word = 4 / types[0].bytes();
        let unpack = |lines: &mut [[f64; 32]], register: RegisterId, half: usize, ty: Type| {
            for (lane, word) in warp.rows[register].iter().enumerate() {
                for index in 0..per_word {
                    let raw = word >> (index as u32 * ty.bits);
                    let value = ty.format().map_or(ty.extend(raw) as i64 as f64, |format| format.value(raw));
                    lines[lane / 4][(4 * half + lane % 4) * per_word + index] = value;
                }
            }
        };
        let (mut rows, mut columns) = ([[0.0; 32]; 16], [[0.0; 32]; 8]);
        for half in 0..2 {
            unpack(&mut rows[..8], inputs[2 * half], half, types[0]);
            unpack(&mut rows[8..], inputs[2 * half + 1], half, types[0]);
            unpack(&mut columns, inputs[4 + half], half, types[1]);
        }
        for (index, (result, &addend)) in self.results.iter_mut().zip(&inputs[6..]).enumerate() {
            for lane in 0..LANES {
                let (row, column) = (&rows[lane / 4 + index / 2 * 8], &columns[lane % 4 * 2 + index % 2]);
                let product: f64 = row[..8 * per_word].iter().zip(column).map(|(a, b)| a * b).sum();
                let addend = warp.rows[addend][lane];
                result[lane] = match types[0].format() {
                    Some(_) => Format::F32.nearest(product + Format::F32.value(addend)),
                    None if saturate => (addend as i32).saturating_add(product as i32) as u64,
                    None => (addend as i32).wrapping_add(product as i32) as u64,
                };
            }
        }
    }
}
