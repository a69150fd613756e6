//! Instructions that several threads execute together.

use super::memory::integer_merge;
use super::{Decoded, Decoder};
use crate::program::{Collective, Operation, Shuffle, Vote};
use crate::types::Type;

impl Decoder<'_, '_> {
    /// Takes the `.sync` and the member mask that all collectives have.
    fn collective(&mut self, collective: Collective) -> Decoded {
        self.require("sync")?;
        self.inputs(&[Type::B32])?;
        Ok(Operation::Collective(collective))
    }

    pub(super) fn barrier(&mut self) -> Decoded {
        if self.opcode == "bar" && self.flag("warp") {
            return self.collective(Collective::Barrier);
        }
        self.require("sync")?;
        self.flag("cta");
        if self.opcode == "barrier" {
            self.flag("aligned");
        }
        match self.immediate()? {
            0..16 => Ok(Operation::BlockBarrier),
            number => Err(format!("there is no barrier {number}")),
        }
    }

    pub(super) fn shuffle(&mut self) -> Decoded {
        let mode = match self.require("up down bfly idx")? {
            "up" => Shuffle::Up,
            "down" => Shuffle::Down,
            "bfly" => Shuffle::Butterfly,
            _ => Shuffle::Index,
        };
        let ty = self.ty("b32")?;
        self.output_with_predicate(ty)?;
        self.inputs(&[ty; 3])?;
        self.collective(Collective::Shuffle(mode))
    }

    pub(super) fn vote(&mut self) -> Decoded {
        let mode = match self.require("all any uni ballot")? {
            "all" => Vote::All,
            "any" => Vote::Any,
            "uni" => Vote::Uniform,
            _ => Vote::Ballot,
        };
        let ty = self.ty(if mode == Vote::Ballot { "b32" } else { "pred" })?;
        self.signature(ty, &[])?;
        let negated = self.condition_input()?;
        self.collective(Collective::Vote { mode, negated })
    }

    pub(super) fn reduce(&mut self) -> Decoded {
        let name = self.require("add min max and or xor")?;
        let ty = self.ty(if matches!(name, "add" | "min" | "max") { "u32 s32" } else { "b32" })?;
        self.signature(ty, &[ty])?;
        self.collective(Collective::Reduce(integer_merge(name, ty)))
    }

    pub(super) fn active_mask(&mut self) -> Decoded {
        let ty = self.ty("b32")?;
        self.signature(ty, &[]).map(|()| Operation::ActiveMask)
    }

    pub(super) fn load_matrix(&mut self) -> Decoded {
        for modifier in ["sync", "aligned", "m8n8", "b16"] {
            self.require(modifier)?;
        }
        let matrices = match self.require("x1 x2 x4")? {
            "x1" => 1,
            "x2" => 2,
            _ => 4,
        };
        self.output_vector(matrices, Type::B32)?;
        let space = self.space("shared shared::cta");
        Ok(Operation::LoadMatrix { address: self.address(space)?, transposed: self.flag("trans") })
    }

    pub(super) fn matrix_multiply(&mut self) -> Decoded {
        for modifier in ["sync", "aligned"] {
            self.require(modifier)?;
        }
        if (self.require("row col")?, self.require("row col")?) != ("row", "col") {
            return Err("expected .row.col".into());
        }
        let integer = self.require("m16n8k16 m16n8k32")? == "m16n8k32";
        let (sums, factors) = if integer { ("s32", "s8 u8") } else { ("f32", "f16 bf16") };
        let (result, left, right, addend) = (self.ty(sums)?, self.ty(factors)?, self.ty(factors)?, self.ty(sums)?);
        if !integer && left != right {
            return Err("the factors' types differ".into());
        }
        self.output_vector(4, result)?;
        self.input_vector(4, Type::B32)?;
        self.input_vector(2, Type::B32)?;
        self.input_vector(4, addend)?;
        Ok(Operation::MatrixMultiply { left, right, saturate: integer && self.flag("satfinite") })
    }
}
