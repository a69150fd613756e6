//! Collects instructions over real registers, and encodes them with their frame and constant pool.

use iced_x86::{Code, Encoder, IcedError, Instruction, MemoryOperand, OpKind, Register};
use rustc_hash::FxHashMap;

use crate::Isa;
use crate::machine::{Class, Constant, Storage, Width, memory_bytes};
use crate::opcodes as op;

/// Where the code is taken to start while it is encoded. The pool grows down from here.
const CODE_ADDRESS: u64 = 1 << 31;
const PAGE_BYTES: usize = 4096;
const LOOP_ALIGNMENT: usize = 32;
/// The no-operation instructions of 1 to 8 bytes that Intel and AMD recommend.
const NOPS: [&[u8]; 8] = [
    b"\x90",
    b"\x66\x90",
    b"\x0f\x1f\0",
    b"\x0f\x1f\x40\0",
    b"\x0f\x1f\x44\0\0",
    b"\x66\x0f\x1f\x44\0\0",
    b"\x0f\x1f\x80\0\0\0\0",
    b"\x0f\x1f\x84\0\0\0\0\0",
];

/// Position-independent code, which expects its pool right before it and a 64-byte boundary between the two.
pub struct Image {
    pub pool: Vec<u8>,
    pub code: Vec<u8>,
}

/// An operand after allocation.
#[derive(Clone, Copy)]
pub enum Arg<'a> {
    Register(Register),
    Memory(MemoryOperand),
    Constant(&'a Constant),
    Byte(u8),
    Immediate(i32),
}

/// A place that jumps go to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Label(usize);

enum Step {
    Instruction(Instruction),
    AlignLoop,
    SwitchSection,
    Bind(Label),
    Jump(Code, Label),
}

pub struct Assembler {
    isa: Isa,
    steps: Vec<Step>,
    /// Instructions that go in before the step with this number.
    inserted: Vec<(usize, Instruction)>,
    labels: usize,
    /// How far below the code each constant starts, by its bytes and size.
    pool: FxHashMap<(Constant, usize), usize>,
    pool_bytes: usize,
    frame_bytes: usize,
    /// The registers that the caller expects back.
    pub saved: Vec<Register>,
}

/// `[base + index * scale + offset]`, with the shortest displacement.
pub fn address(base: Register, index: Option<(Register, u8)>, offset: i64) -> MemoryOperand {
    let (index, scale) = index.unwrap_or((Register::None, 1));
    MemoryOperand::with_base_index_scale_displ_size(base, index, scale.into(), offset, (offset != 0).into())
}

impl Assembler {
    pub fn new(isa: Isa, capacity: usize) -> Self {
        let (inserted, pool, saved) = Default::default();
        let steps = Vec::with_capacity(capacity);
        Self { isa, steps, inserted, labels: 0, pool, pool_bytes: 0, frame_bytes: 0, saved }
    }

    /// The number of the next step.
    pub fn position(&self) -> usize {
        self.steps.len()
    }

    pub fn label(&mut self) -> Label {
        self.labels += 1;
        Label(self.labels - 1)
    }

    pub fn bind(&mut self, label: Label) {
        self.steps.push(Step::Bind(label));
    }

    pub fn align_loop(&mut self) {
        self.steps.push(Step::AlignLoop);
    }

    /// Switches between the main code and the rare code that is placed after it.
    pub fn switch_section(&mut self) {
        self.steps.push(Step::SwitchSection);
    }

    /// Adds the jump whose 32-bit form is `near`.
    pub fn jump(&mut self, near: Code, target: Label) {
        self.steps.push(Step::Jump(near, target));
    }

    /// The offset of `bytes` more of the frame, aligned to their size. The first 8 hold the caller's stack pointer.
    pub fn grow_frame(&mut self, bytes: usize) -> u32 {
        let offset = self.frame_bytes.max(8).next_multiple_of(bytes);
        self.frame_bytes = offset + bytes;
        offset as u32
    }

    pub fn push(&mut self, instruction: Instruction) {
        self.steps.push(Step::Instruction(instruction));
    }

    pub fn emit(&mut self, code: Code, args: &[Arg]) {
        let instruction = self.instruction(code, args);
        self.push(instruction);
    }

    /// Puts `instruction` back at an earlier `position`.
    pub fn insert(&mut self, position: usize, instruction: Instruction) {
        self.inserted.push((position, instruction));
    }

    pub fn instruction(&mut self, code: Code, args: &[Arg]) -> Instruction {
        let mut instruction = Instruction::new();
        instruction.set_code(code);
        for (number, &arg) in (0..).zip(args) {
            let kind = match arg {
                Arg::Register(register) => {
                    instruction.set_op_register(number, register);
                    OpKind::Register
                }
                // Bochs, which runs the AVX-512 tests, scales the short displacement of these by the wrong size.
                Arg::Memory(memory) if memory.displacement != 0 && is_evex_insert_or_extract(code) => {
                    set_memory(&mut instruction, MemoryOperand { displ_size: 8, ..memory })
                }
                Arg::Memory(memory) => set_memory(&mut instruction, memory),
                Arg::Constant(constant) => set_memory(&mut instruction, self.pooled(code, constant)),
                Arg::Byte(byte) => {
                    instruction.set_immediate8(byte);
                    OpKind::Immediate8
                }
                Arg::Immediate(immediate) => {
                    instruction.set_immediate32to64(immediate.into());
                    OpKind::Immediate32to64
                }
            };
            instruction.set_op_kind(number, kind);
        }
        instruction
    }

    /// As much of `constant` as `code` reads, which is one lane if it can broadcast that.
    fn pooled(&mut self, code: Code, constant: &Constant) -> MemoryOperand {
        let lane = memory_bytes(code, true);
        let is_broadcast = lane != 0 && constant.splat(lane).is_some();
        let bytes = memory_bytes(code, is_broadcast);
        let depth = *self.pool.entry((*constant, bytes)).or_insert_with(|| {
            self.pool_bytes = self.pool_bytes.next_multiple_of(bytes) + bytes;
            self.pool_bytes
        });
        let target = CODE_ADDRESS as i64 - depth as i64;
        MemoryOperand { is_broadcast, ..MemoryOperand::with_base_displ_size(Register::RIP, target, 8) }
    }

    /// The instruction that copies a value, with a register on at least one side. It leaves the flags alone.
    pub fn copy(&mut self, storage: Storage, to: Arg, from: Arg) -> Instruction {
        let (isa, width) = (self.isa, storage.width);
        let code = match (storage.class, to, from) {
            (Class::General, Arg::Memory(_), _) => Code::Mov_rm64_r64,
            (Class::General, _, Arg::Constant(constant))
                if let Some(Ok(small)) = constant.splat(8).map(|bits| i32::try_from(bits as i64)) =>
            {
                return self.instruction(Code::Mov_rm64_imm32, &[to, Arg::Immediate(small)]);
            }
            (Class::General, ..) => Code::Mov_r64_rm64,
            (Class::Mask, Arg::Memory(_), _) => Code::VEX_Kmovq_m64_kr,
            (Class::Mask, ..) => Code::VEX_Kmovq_kr_km64,
            (Class::Vector, Arg::Memory(_), _) => op::STORE.code(isa, width),
            (Class::Vector, _, Arg::Register(_)) => op::MOVE.code(isa, width),
            (Class::Vector, Arg::Register(to), Arg::Constant(constant)) if constant.splat(1) == Some(0) => {
                let low = Arg::Register(Register::XMM0 + to.number() as u32);
                return self.instruction(op::XOR[2].code(isa, Width::Xmm), &[low; 3]);
            }
            (Class::Vector, _, Arg::Constant(constant)) if constant.splat(4).is_some() => {
                op::LOAD_BROADCAST_32.code(isa, width)
            }
            (Class::Vector, ..) => op::LOAD.code(isa, width),
        };
        self.instruction(code, &[to, from])
    }

    fn prologue(&self) -> Result<Vec<Instruction>, IcedError> {
        let pushes = self.saved.iter().map(|&register| Instruction::with1(Code::Push_r64, register));
        let mut prologue = pushes.collect::<Result<Vec<_>, _>>()?;
        if self.frame_bytes > 0 {
            let top = MemoryOperand::with_base(Register::RSP);
            prologue.push(Instruction::with2(Code::Mov_r64_rm64, Register::RAX, Register::RSP)?);
            prologue.push(Instruction::with2(Code::And_rm64_imm8, Register::RSP, -64)?);
            // Each step writes to the stack, and none is long enough to pass over a guard page.
            let mut remaining = self.frame_bytes.next_multiple_of(64);
            while remaining > 0 {
                let step = remaining.min(PAGE_BYTES - 64);
                prologue.push(Instruction::with2(Code::Sub_rm64_imm32, Register::RSP, step as i32)?);
                prologue.push(Instruction::with2(Code::Mov_rm64_r64, top, Register::RAX)?);
                remaining -= step;
            }
        }
        Ok(prologue)
    }

    fn epilogue(&self) -> Result<Vec<Instruction>, IcedError> {
        let mut epilogue = vec![Instruction::with(Code::VEX_Vzeroupper)];
        if self.frame_bytes > 0 {
            let top = MemoryOperand::with_base(Register::RSP);
            epilogue.push(Instruction::with2(Code::Mov_r64_rm64, Register::RSP, top)?);
        }
        for &register in self.saved.iter().rev() {
            epilogue.push(Instruction::with1(Code::Pop_r64, register)?);
        }
        epilogue.push(Instruction::with(Code::Retnq));
        Ok(epilogue)
    }

    pub fn finish(mut self) -> Result<Image, IcedError> {
        let encoder = Encoder::try_with_capacity(64, 8 * self.steps.len())?;
        let mut writer = Writer { encoder, length: 0, labels: vec![None; self.labels], forward_jumps: Vec::new() };
        let epilogue = self.epilogue()?;
        self.steps.extend(epilogue.into_iter().map(Step::Instruction));
        self.inserted.sort_by_key(|&(position, _)| position);
        self.prologue()?.iter().try_for_each(|instruction| writer.write(instruction))?;
        self.write_section(&mut writer, true)?;
        self.write_section(&mut writer, false)?;

        let mut pool = vec![0; self.pool_bytes.next_multiple_of(64)];
        for (&(constant, bytes), depth) in &self.pool {
            let start = pool.len() - depth;
            pool[start..start + bytes].copy_from_slice(&constant.0[..bytes]);
        }
        Ok(Image { pool, code: writer.finish() })
    }

    fn write_section(&self, writer: &mut Writer, is_main: bool) -> Result<(), IcedError> {
        let mut inserted = self.inserted.iter().peekable();
        let mut is_inside = is_main;
        for (position, step) in self.steps.iter().enumerate() {
            while let Some((_, instruction)) = inserted.next_if(|&&(at, _)| at == position) {
                if is_inside {
                    writer.write(instruction)?;
                }
            }
            match *step {
                Step::SwitchSection => is_inside = !is_inside,
                _ if !is_inside => {}
                Step::Instruction(ref instruction) => writer.write(instruction)?,
                Step::AlignLoop => writer.align(),
                Step::Bind(label) => writer.labels[label.0] = Some(writer.length),
                Step::Jump(_, label) if self.falls_through(position, label) => {}
                Step::Jump(near, label) => writer.jump(near, label)?,
            }
        }
        Ok(())
    }

    /// Whether the jump at `position` only passes over an empty second side of a branch.
    fn falls_through(&self, position: usize, target: Label) -> bool {
        matches!(self.steps[position + 1..], [Step::Bind(_), Step::Bind(label), ..] if label == target)
    }
}

/// Whether `code` moves one byte or word between a vector and memory, in the EVEX encoding.
fn is_evex_insert_or_extract(code: Code) -> bool {
    use Code::*;
    matches!(code, EVEX_Vpinsrb_xmm_xmm_r32m8_imm8 | EVEX_Vpextrb_r32m8_xmm_imm8 | EVEX_Vpextrw_r32m16_xmm_imm8)
}

fn set_memory(instruction: &mut Instruction, memory: MemoryOperand) -> OpKind {
    instruction.set_memory_base(memory.base);
    instruction.set_memory_index(memory.index);
    instruction.set_memory_index_scale(memory.scale);
    instruction.set_memory_displacement64(memory.displacement as u64);
    instruction.set_memory_displ_size(memory.displ_size);
    instruction.set_is_broadcast(memory.is_broadcast);
    OpKind::Memory
}

/// An encoder that resolves labels.
struct Writer {
    encoder: Encoder,
    length: usize,
    /// The offset of each label that has been passed.
    labels: Vec<Option<usize>>,
    /// Where each jump ends whose last four bytes are still to be filled in.
    forward_jumps: Vec<(usize, Label)>,
}

impl Writer {
    fn write(&mut self, instruction: &Instruction) -> Result<(), IcedError> {
        self.length += self.encoder.encode(instruction, CODE_ADDRESS + self.length as u64)?;
        Ok(())
    }

    fn align(&mut self) {
        while !self.length.is_multiple_of(LOOP_ALIGNMENT) {
            let nop = NOPS[(LOOP_ALIGNMENT - self.length % LOOP_ALIGNMENT).min(NOPS.len()) - 1];
            nop.iter().for_each(|&byte| self.encoder.write_u8(byte));
            self.length += nop.len();
        }
    }

    fn jump(&mut self, near: Code, label: Label) -> Result<(), IcedError> {
        let target = self.labels[label.0];
        let is_short = target.is_some_and(|target| self.length + 2 - target <= 128);
        let code = if is_short { near.as_short_branch() } else { near };
        self.write(&Instruction::with_branch(code, CODE_ADDRESS + target.unwrap_or(self.length) as u64)?)?;
        if target.is_none() {
            self.forward_jumps.push((self.length, label));
        }
        Ok(())
    }

    fn finish(mut self) -> Vec<u8> {
        let mut code = self.encoder.take_buffer();
        for (end, label) in self.forward_jumps {
            let distance = self.labels[label.0].expect("every label is bound") - end;
            code[end - 4..end].copy_from_slice(&(distance as u32).to_le_bytes());
        }
        code
    }
}
