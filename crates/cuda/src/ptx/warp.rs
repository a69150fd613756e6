//! The operations that only a GPU has.

use lanefold_kernel::{Address, Gpu, Type, Value};

use super::Printer;
use super::registers::{Class, Held, Operand, list};

impl Printer<'_> {
    pub(super) fn gpu(&mut self, op: &Gpu, ty: Type) -> Held {
        match *op {
            Gpu::Thread => return Held::Lanes(vec![self.text.compute_from(Class::B32, "mov.u32", "%tid.x")]),
            Gpu::ToBF16(value) => return self.narrow_floats(value, "bf16"),
            Gpu::FromBF16(value) => return self.widen_bf16(value),
            Gpu::Extreme(op, values) => {
                let (opcode, operands) =
                    (format!("{op:?}").to_lowercase() + ".NaN.f32", values.map(|it| self.floats(it)));
                return Held::Lanes(self.each(Class::B32, opcode, &operands));
            }
            Gpu::Butterfly(value, bits) => {
                let parts = self.dense(value).into_iter().map(|part| self.butterfly(part, bits));
                return Held::dense(ty, parts.collect());
            }
            Gpu::LoadMatrices { row, transposed } => {
                let (row, result) = (self.place(row), [(); 4].map(|()| self.text.fresh(Class::B32)));
                let turn = if transposed { ".trans" } else { "" };
                self.text
                    .line(format_args!("ldmatrix.sync.aligned.m8n8.x4{turn}.shared.b16 {{{}}}, {row}", list(&result)));
                return Held::Lanes(result.into());
            }
            Gpu::Mma(factors, fragments) => {
                let [sums, left, right] = fragments.map(|fragment| {
                    let lanes = self.lanes(fragment);
                    list(&self.registers(lanes)).to_string()
                });
                let result = [(); 4].map(|()| self.text.fresh(Class::B32));
                let [a, b] = factors.map(|factor| format!("{factor:?}").to_lowercase());
                let (depth, sum) = if ty.elem.is_float() { (16, "f32") } else { (32, "s32") };
                let opcode = format!("mma.sync.aligned.m16n8k{depth}.row.col.{sum}.{a}.{b}.{sum}");
                self.text.line(format_args!("{opcode} {{{}}}, {{{left}}}, {{{right}}}, {{{sums}}}", list(&result)));
                return Held::Lanes(result.into());
            }
            Gpu::Barrier => self.text.line(format_args!("bar.sync 0")),
            Gpu::Copy { to, from, bytes, present } => self.copy(to, from, bytes.into(), present),
            Gpu::CommitCopies => self.text.line(format_args!("cp.async.commit_group")),
            Gpu::AwaitCopies(pending) => self.text.line(format_args!("cp.async.wait_group {pending}")),
        }
        Held::Nothing
    }

    /// `shfl` moves 32 bits, so other registers are made into words and back.
    fn butterfly(&mut self, operand: Operand, bits: u8) -> Operand {
        match operand.class() {
            Class::Predicate => {
                let flag = self.text.compute(Class::B32, "selp.b32", &[Operand::word(1), Operand::word(0), operand]);
                let flag = self.butterfly(flag, bits);
                self.text.compute(Class::Predicate, "setp.ne.b32", &[flag, Operand::word(0)])
            }
            Class::B64 => {
                let halves = [0, 4].map(|byte| self.text.bytes_from(operand, byte));
                let halves = halves.map(|half| self.butterfly(half, bits));
                self.text.join(&halves, 4)
            }
            _ => {
                let (source, result) = (self.text.register(operand), self.text.fresh(Class::B32));
                self.text.line(format_args!("shfl.sync.bfly.b32 {result}, {source}, {bits}, 31, 0xffffffff"));
                result
            }
        }
    }

    fn copy(&mut self, to: Address, from: Address, bytes: usize, present: Value) {
        let (to, from, present) = (self.place(to), self.place(from), self.lanes(present)[0]);
        if to.alignment().min(from.alignment()) >= bytes {
            let read = self.text.compute(Class::B32, "selp.b32", &[Operand::word(bytes), Operand::word(0), present]);
            let level = if bytes == 16 { "cg" } else { "ca" };
            return self.text.line(format_args!("cp.async.{level}.shared.global {to}, {from}, {bytes}, {read}"));
        }
        // The instruction needs alignment, and a copy that has already finished keeps the same promise.
        let (words, skip): (Vec<Operand>, _) =
            ((0..bytes / 4).map(|_| self.text.fresh(Class::B32)).collect(), self.text.label());
        words.iter().for_each(|word| self.text.line(format_args!("mov.b32 {word}, 0")));
        self.text.line(format_args!("@!{present} bra {skip}"));
        self.scoped(|this| {
            for (word, read) in words.iter().zip(this.read(from, bytes, 4)) {
                this.text.line(format_args!("mov.b32 {word}, {read}"));
            }
        });
        self.text.place(&skip);
        self.write(to, bytes, 4, &words);
    }
}
