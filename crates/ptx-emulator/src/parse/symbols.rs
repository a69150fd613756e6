//! The names in one kernel, and the register rows that they get when first used.

use rustc_hash::FxHashMap;

use crate::program::{Preset, Register, RegisterId, Variable};

/// The declarations of one pair of braces.
#[derive(Default)]
struct Names<'a> {
    /// A register's width.
    single: FxHashMap<&'a str, u32>,
    /// The width and count of `prefix<count>`.
    numbered: FxHashMap<&'a str, (u32, u64)>,
    used: FxHashMap<&'a str, RegisterId>,
}

impl Names<'_> {
    fn width(&self, name: &str) -> Option<u32> {
        let prefix = name.trim_end_matches(|c: char| c.is_ascii_digit());
        self.single.get(name).copied().or_else(|| {
            let &(bits, count) = self.numbered.get(prefix)?;
            (name[prefix.len()..].parse::<u64>().ok()? < count).then_some(bits)
        })
    }
}

#[derive(Clone, Default)]
pub(crate) struct Variables<'a> {
    pub list: Vec<Variable>,
    pub indices: FxHashMap<&'a str, usize>,
}

#[derive(Default)]
pub(crate) struct Symbols<'a> {
    pub variables: Variables<'a>,
    pub registers: Vec<Register>,
    scopes: Vec<Names<'a>>,
    presets: FxHashMap<Preset, RegisterId>,
}

impl<'a> Symbols<'a> {
    pub fn open_scope(&mut self) {
        self.scopes.push(Names::default());
    }

    pub fn close_scope(&mut self) {
        self.scopes.pop();
    }

    pub fn declare_register(&mut self, name: &'a str, bits: u32, count: Option<u64>) -> Result<(), String> {
        let names = self.scopes.last_mut().expect("registers are declared within braces");
        let repeated = match count {
            Some(count) => names.numbered.insert(name, (bits, count)).is_some(),
            None => names.single.insert(name, bits).is_some(),
        };
        if repeated { Err(format!("`{name}` is declared twice")) } else { Ok(()) }
    }

    pub fn declared_register(&mut self, name: &'a str) -> Option<RegisterId> {
        let (bits, names) = self.scopes.iter_mut().rev().find_map(|names| Some((names.width(name)?, names)))?;
        Some(*names.used.entry(name).or_insert_with(|| {
            self.registers.push(Register { name: name.into(), bits, preset: None });
            self.registers.len() - 1
        }))
    }

    /// A register that nothing reads, for the operand `_`.
    pub fn sink(&mut self) -> RegisterId {
        self.registers.push(Register { name: "_".into(), bits: 64, preset: None });
        self.registers.len() - 1
    }

    pub fn preset(&mut self, preset: Preset) -> RegisterId {
        *self.presets.entry(preset).or_insert_with(|| {
            self.registers.push(Register { name: String::new(), bits: 64, preset: Some(preset) });
            self.registers.len() - 1
        })
    }

    pub fn special_register(&mut self, name: &str) -> Option<RegisterId> {
        let preset = match name {
            "%laneid" => Preset::Lane,
            "%dynamic_smem_size" => Preset::DynamicSharedBytes,
            "WARP_SZ" => Preset::Constant(32),
            _ => {
                let (vector, axis) = name.split_once('.')?;
                let axis = ["x", "y", "z"].iter().position(|&known| known == axis)?;
                match vector {
                    "%tid" => Preset::Thread(axis),
                    "%ntid" => Preset::BlockSize(axis),
                    "%ctaid" => Preset::Block(axis),
                    "%nctaid" => Preset::GridSize(axis),
                    _ => return None,
                }
            }
        };
        Some(self.preset(preset))
    }

    pub fn variable(&self, name: &str) -> Option<&Variable> {
        self.variables.indices.get(name).map(|&index| &self.variables.list[index])
    }
}
