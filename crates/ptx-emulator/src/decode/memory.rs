//! Loads, stores, atomics, fences and asynchronous copies.

use super::float::FloatMode;
use super::{Decoded, Decoder, Operand};
use crate::float::{Format, Rounding};
use crate::program::{Merge, Operation, Scope, Space, Strength, Transfer, Update};
use crate::types::Type;

const ELEMENTS: &str = "b8 b16 b32 b64 u8 u16 u32 u64 s8 s16 s32 s64 f32 f64";
const EVICTION_HINTS: &str = "L1::evict_normal L1::evict_unchanged L1::evict_first L1::evict_last L1::no_allocate";
const PREFETCH_HINTS: &str = "L2::64B L2::128B L2::256B";

/// The function of an integer `atom`, `red` or `redux`.
pub(super) fn integer_merge(name: &str, ty: Type) -> Merge {
    match name {
        "and" => Box::new(|a, b| a & b),
        "or" => Box::new(|a, b| a | b),
        "xor" => Box::new(|a, b| a ^ b),
        "min" => Box::new(move |a, b| ty.integer(a).min(ty.integer(b)) as u64),
        "max" => Box::new(move |a, b| ty.integer(a).max(ty.integer(b)) as u64),
        "inc" => Box::new(|old, bound| if old >= bound { 0 } else { old + 1 }),
        "dec" => Box::new(|old, bound| if old == 0 || old > bound { bound } else { old - 1 }),
        "exch" => Box::new(|_, new| new),
        _ => Box::new(u64::wrapping_add),
    }
}

impl Decoder<'_, '_> {
    pub(super) fn space(&mut self, names: &str) -> Option<Space> {
        Some(match self.take(names)? {
            "global" => Space::Global,
            "local" => Space::Local,
            "const" => Space::Const,
            "param" | "param::entry" => Space::Param,
            _ => Space::Shared,
        })
    }

    fn scope(&mut self, names: &str) -> Option<Scope> {
        self.take(names).map(|name| if name == "cta" { Scope::Block } else { Scope::Device })
    }

    /// Takes the ordering of a load or store, and says whether it is `ordered`: an acquire or a release.
    fn strength(&mut self, ordered: &str) -> Decoded<(Strength, bool)> {
        let is_ordered = self.flag(ordered);
        let strength = if is_ordered || self.flag("relaxed") {
            Strength::Strong(self.scope("cta gpu sys").ok_or("expected a scope")?)
        } else if self.take("weak volatile") == Some("volatile") {
            Strength::Strong(Scope::Device)
        } else {
            Strength::Weak
        };
        Ok((strength, is_ordered))
    }

    /// Takes `.L2::cache_hint` and its operand, which comes last and changes no result.
    fn cache_policy(&mut self) -> Decoded<()> {
        if self.flag("L2::cache_hint") {
            let policy = self.operands.next_back().ok_or("expected a cache policy")?;
            self.source(policy, Type::B64)?;
        }
        Ok(())
    }

    pub(super) fn create_policy(&mut self) -> Decoded {
        self.require("fractional")?;
        self.require("L2::evict_last L2::evict_normal L2::evict_first L2::evict_unchanged")?;
        self.take("L2::evict_first L2::evict_unchanged");
        let ty = self.ty("b64")?;
        self.signature(ty, &[])?;
        if let Some(fraction) = self.operands.next() {
            self.source(fraction, Type::F32)?;
        }
        let policy = self.constant(0);
        self.inputs.push(policy);
        Ok(Operation::Move)
    }

    fn vector_length(&mut self, element: Type) -> usize {
        match self.take(if element.bits < 64 { "v2 v4" } else { "v2" }) {
            None => 1,
            Some("v2") => 2,
            Some(_) => 4,
        }
    }

    pub(super) fn load(&mut self) -> Decoded {
        let space = self.space("global shared shared::cta local const param param::entry");
        let (mut strength, acquire) = self.strength("acquire")?;
        if space == Some(Space::Global) && strength == Strength::Weak && self.flag("nc") {
            strength = Strength::NonCoherent;
        }
        for hints in ["ca cg cs lu cv", EVICTION_HINTS, PREFETCH_HINTS] {
            self.take(hints);
        }
        let element = self.ty(ELEMENTS)?;
        let length = self.vector_length(element);
        self.wide_registers = true;
        self.output_vector(length, element)?;
        let address = self.address(space)?;
        self.cache_policy()?;
        Ok(Operation::Load(Transfer { address, element, strength, acquire, release: false }))
    }

    pub(super) fn store(&mut self) -> Decoded {
        let space = self.space("global shared shared::cta local");
        let (strength, release) = self.strength("release")?;
        for hints in ["wb cg cs wt", EVICTION_HINTS] {
            self.take(hints);
        }
        let element = self.ty(ELEMENTS)?;
        let (length, address) = (self.vector_length(element), self.address(space)?);
        self.wide_registers = true;
        self.input_vector(length, element)?;
        self.cache_policy()?;
        Ok(Operation::Store(Transfer { address, element, strength, acquire: false, release }))
    }

    pub(super) fn atomic(&mut self) -> Decoded {
        let returns = self.opcode == "atom";
        let space = self.space("global shared shared::cta");
        let ordering = self.take(if returns { "relaxed acquire release acq_rel" } else { "relaxed release" });
        let strength = Strength::Strong(self.scope("cta gpu sys").unwrap_or(Scope::Device));
        let swap = if returns { self.take("cas exch") } else { None };
        let name = swap.map_or_else(|| self.require("and or xor add inc dec min max"), Ok)?;
        let element = self.ty(match name {
            "add" => "u32 s32 u64 f32 f64",
            "inc" | "dec" => "u32",
            "min" | "max" => "u32 s32 u64 s64",
            _ => "b32 b64",
        })?;
        if returns {
            self.signature(element, &[])?;
        }
        let address = self.address(space)?;
        self.inputs(&[element; 2][usize::from(name != "cas")..])?;
        let update = match element.format() {
            Some(format) => {
                let flush = format == Format::F32 && space != Some(Space::Shared);
                let mode = FloatMode { flush, ..FloatMode::plain(format) };
                Update::Merge(Box::new(move |a, b| {
                    mode.finish(format.add(mode.read(a), mode.read(b), Rounding::Nearest))
                }))
            }
            None if name == "cas" => Update::CompareAndSwap,
            None => Update::Merge(integer_merge(name, element)),
        };
        let acquire = matches!(ordering, Some("acquire" | "acq_rel"));
        let release = matches!(ordering, Some("release" | "acq_rel"));
        Ok(Operation::Atomic(Transfer { address, element, strength, acquire, release }, update))
    }

    pub(super) fn fence(&mut self) -> Decoded {
        let scope = if self.opcode == "membar" {
            self.scope("cta gl sys")
        } else {
            self.take("sc acq_rel");
            self.scope("cta gpu sys")
        };
        Ok(Operation::Fence(scope.ok_or("expected a scope")?))
    }

    pub(super) fn prefetch(&mut self) -> Decoded {
        let space = self.space("global local");
        self.require("L1 L2 L2::evict_last L2::evict_normal")?;
        self.address(space)?;
        Ok(Operation::Nothing)
    }

    pub(super) fn copy_async(&mut self) -> Decoded {
        self.require("async")?;
        let cache = match self.require("ca cg commit_group wait_group wait_all")? {
            "commit_group" => return Ok(Operation::CommitCopies),
            "wait_group" => return Ok(Operation::WaitForCopies(self.immediate()? as usize)),
            "wait_all" => return Ok(Operation::WaitForAllCopies),
            cache => cache,
        };
        self.require("shared shared::cta")?;
        self.require("global")?;
        self.take(PREFETCH_HINTS);
        let (to, from) = (self.address(Some(Space::Shared))?, self.address(Some(Space::Global))?);
        let bytes = match (cache, self.immediate()?) {
            (_, bytes @ 16) | ("ca", bytes @ (4 | 8)) => bytes,
            (_, bytes) => return Err(format!("`.{cache}` cannot copy {bytes} bytes")),
        };
        self.cache_policy()?;
        let read = match self.operands.next() {
            Some(Operand::Name(name)) => {
                self.register(name, Type::PREDICATE).or_else(|_| self.register(name, Type::B32))?
            }
            Some(operand) => self.source(operand, Type::B32)?,
            None => self.constant(bytes),
        };
        self.inputs.push(read);
        Ok(Operation::CopyAsync { to, from, bytes: bytes as usize })
    }
}
