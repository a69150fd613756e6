//! Turns one written instruction into a decoded one. Each family takes the modifiers and operands that it knows, and
//! anything left over is an error.

mod compare;
mod convert;
mod float;
mod integer;
mod memory;
mod warp;

use crate::parse::{Literal, Symbols};
use crate::program::{Address, Instruction, Operation, Preset, RegisterId, RowFunction, Space};
use crate::types::{Type, low_bits};

type Decoded<T = Operation> = Result<T, String>;

pub(crate) struct Statement<'a> {
    pub line: u32,
    pub guard: Option<Operand<'a>>,
    pub mnemonic: &'a str,
    pub operands: Vec<Operand<'a>>,
}

pub(crate) enum Operand<'a> {
    Name(&'a str),
    /// `!name`
    Not(&'a str),
    /// `name+offset`
    Offset(&'a str, u64),
    Literal(Literal),
    /// `[inner]`
    Address(Box<Self>),
    /// `{a, b}`
    Vector(Vec<Self>),
    /// `a|b`
    Pair(Box<[Self; 2]>),
}

/// Returns the instruction and, for a branch, the label that the caller must resolve.
pub(crate) fn decode<'a>(
    statement: Statement<'a>,
    symbols: &mut Symbols<'a>,
) -> Decoded<(Instruction, Option<&'a str>)> {
    let Statement { line, guard, mnemonic, operands } = statement;
    let mut modifiers: Vec<_> = mnemonic.split('.').collect();
    let opcode = modifiers.remove(0);
    let mut decoder = Decoder {
        symbols,
        opcode,
        modifiers,
        operands: operands.into_iter(),
        wide_registers: false,
        outputs: Vec::new(),
        inputs: Vec::new(),
        label: None,
    };
    let (guard, operation) = decoder.instruction(guard).map_err(|message| format!("`{mnemonic}`: {message}"))?;
    Ok((Instruction { line, guard, operation, outputs: decoder.outputs, inputs: decoder.inputs }, decoder.label))
}

/// Applies a function of one lane's inputs to a whole warp. It also meets idle lanes, so it must accept any bits.
fn lanewise(function: impl Fn([u64; 4]) -> u64 + Send + Sync + 'static) -> RowFunction {
    Box::new(move |[a, b, c, d]| std::array::from_fn(|lane| function([a[lane], b[lane], c[lane], d[lane]])))
}

fn compute(function: impl Fn([u64; 4]) -> u64 + Send + Sync + 'static) -> Operation {
    Operation::Compute(vec![lanewise(function)])
}

struct Decoder<'s, 'a> {
    symbols: &'s mut Symbols<'a>,
    opcode: &'a str,
    modifiers: Vec<&'a str>,
    operands: std::vec::IntoIter<Operand<'a>>,
    /// Whether a register may be wider than its type, as in `ld`, `st` and `cvt`.
    wide_registers: bool,
    outputs: Vec<RegisterId>,
    inputs: Vec<RegisterId>,
    label: Option<&'a str>,
}

impl<'a> Decoder<'_, 'a> {
    fn instruction(&mut self, guard: Option<Operand<'a>>) -> Decoded<(Option<(RegisterId, bool)>, Operation)> {
        let guard = guard.map(|guard| self.condition(guard)).transpose()?;
        let operation = self.operation()?;
        if let Some(modifier) = self.modifiers.first() {
            return Err(format!("`.{modifier}` is not supported here"));
        }
        if self.operands.next().is_some() {
            return Err("too many operands".into());
        }
        Ok((guard, operation))
    }

    fn operation(&mut self) -> Decoded {
        let is_float = self.modifiers.iter().any(|name| Type::named(name).and_then(Type::format).is_some());
        match self.opcode {
            "add" | "sub" | "mul" | "mad" | "div" if is_float => self.float_arithmetic(),
            "abs" | "neg" | "min" | "max" if is_float => self.float_exact(),
            "fma" | "rcp" | "sqrt" => self.float_arithmetic(),
            "copysign" => self.float_exact(),
            "rsqrt" | "ex2" | "lg2" | "sin" | "cos" | "tanh" => self.float_approximation(),
            "add" | "sub" | "div" | "rem" | "abs" | "neg" | "min" | "max" => self.integer_arithmetic(),
            "mul" | "mad" => self.integer_multiply(),
            "dp4a" => self.dot_product(),
            "and" | "or" | "xor" | "not" | "lop3" => self.logic(),
            "shl" | "shr" => self.shift(),
            "shf" => self.funnel_shift(),
            "popc" | "clz" | "brev" | "bfind" => self.bit_scan(),
            "bfe" => self.extract_field(),
            "bfi" => self.insert_field(),
            "prmt" => self.permute(),
            "setp" | "set" => self.compare(),
            "testp" => self.classify(),
            "selp" => self.select(),
            "mov" => self.mov(),
            "cvt" => self.convert(),
            "cvta" => self.convert_address(),
            "ld" => self.load(),
            "st" => self.store(),
            "atom" | "red" => self.atomic(),
            "fence" | "membar" => self.fence(),
            "cp" => self.copy_async(),
            "createpolicy" => self.create_policy(),
            "prefetch" => self.prefetch(),
            "bar" | "barrier" => self.barrier(),
            "shfl" => self.shuffle(),
            "vote" => self.vote(),
            "redux" => self.reduce(),
            "activemask" => self.active_mask(),
            "ldmatrix" => self.load_matrix(),
            "mma" => self.matrix_multiply(),
            "bra" => self.branch(),
            "ret" | "exit" => Ok(Operation::Exit),
            "trap" => Ok(Operation::Trap),
            _ => Err("unknown instruction".into()),
        }
    }

    fn branch(&mut self) -> Decoded {
        self.flag("uni");
        let Operand::Name(label) = self.operand()? else { return Err("expected a label".into()) };
        self.label = Some(label);
        Ok(Operation::Branch(0))
    }

    /// Takes the first modifier that is among the space-separated `names`.
    fn take(&mut self, names: &str) -> Option<&'a str> {
        let at = self.modifiers.iter().position(|modifier| names.split(' ').any(|name| name == *modifier))?;
        Some(self.modifiers.remove(at))
    }

    fn flag(&mut self, names: &str) -> bool {
        self.take(names).is_some()
    }

    fn require(&mut self, names: &str) -> Decoded<&'a str> {
        self.take(names).ok_or_else(|| format!("expected .{}", names.replace(' ', " or .")))
    }

    fn ty(&mut self, names: &str) -> Decoded<Type> {
        Ok(Type::named(self.require(names)?).expect("callers list only types"))
    }

    fn operand(&mut self) -> Decoded<Operand<'a>> {
        self.operands.next().ok_or_else(|| "too few operands".into())
    }

    fn register(&mut self, name: &'a str, ty: Type) -> Decoded<RegisterId> {
        let id = self.symbols.declared_register(name).ok_or_else(|| format!("`{name}` is not a declared register"))?;
        let bits = self.symbols.registers[id].bits;
        if bits == ty.bits || self.wide_registers && bits > ty.bits {
            Ok(id)
        } else {
            Err(format!("`{name}` has {bits} bits where {} are needed", ty.bits))
        }
    }

    fn constant(&mut self, value: u64) -> RegisterId {
        self.symbols.preset(Preset::Constant(value))
    }

    fn source(&mut self, operand: Operand<'a>, ty: Type) -> Decoded<RegisterId> {
        let (name, offset) = match operand {
            Operand::Literal(literal) => return Ok(self.constant(literal.encode(ty)?)),
            Operand::Name(name) => (name, 0),
            Operand::Offset(name, offset) if self.symbols.variable(name).is_some() => (name, offset),
            _ => return Err("expected a register or a literal".into()),
        };
        if let Some(variable) = self.symbols.variable(name) {
            if !matches!(self.opcode, "mov" | "cvta") {
                return Err(format!("only `mov` and `cvta` take the address of `{name}`"));
            }
            Ok(self.constant(variable.address.wrapping_add(offset) & low_bits(ty.bits)))
        } else if ty.bits <= 32
            && let Some(special) = self.symbols.special_register(name)
        {
            Ok(special)
        } else {
            self.register(name, ty)
        }
    }

    /// A predicate, and the value that makes the condition true.
    fn condition(&mut self, operand: Operand<'a>) -> Decoded<(RegisterId, bool)> {
        match operand {
            Operand::Not(name) => Ok((self.register(name, Type::PREDICATE)?, false)),
            _ => Ok((self.source(operand, Type::PREDICATE)?, true)),
        }
    }

    fn add_input(&mut self, operand: Operand<'a>, ty: Type) -> Decoded<()> {
        self.source(operand, ty).map(|id| self.inputs.push(id))
    }

    fn add_output(&mut self, operand: Operand<'a>, ty: Type) -> Decoded<()> {
        let id = match operand {
            Operand::Name("_") => self.symbols.sink(),
            Operand::Name(name) => self.register(name, ty)?,
            _ => return Err("expected a register to write".into()),
        };
        self.outputs.push(id);
        Ok(())
    }

    fn inputs(&mut self, types: &[Type]) -> Decoded<()> {
        types.iter().try_for_each(|&ty| self.operand().and_then(|operand| self.add_input(operand, ty)))
    }

    /// Takes a destination and then sources, of these types.
    fn signature(&mut self, output: Type, inputs: &[Type]) -> Decoded<()> {
        let operand = self.operand()?;
        self.add_output(operand, output)?;
        self.inputs(inputs)
    }

    /// Takes a predicate that may be negated, and returns whether it is.
    fn condition_input(&mut self) -> Decoded<bool> {
        let (id, sense) = self.operand().and_then(|operand| self.condition(operand))?;
        self.inputs.push(id);
        Ok(!sense)
    }

    /// Takes `d` or `d|p`.
    fn output_with_predicate(&mut self, ty: Type) -> Decoded<()> {
        match self.operand()? {
            Operand::Pair(pair) => {
                pair.into_iter().zip([ty, Type::PREDICATE]).try_for_each(|(operand, ty)| self.add_output(operand, ty))
            }
            operand => self.add_output(operand, ty),
        }
    }

    fn vector(&mut self, length: usize) -> Decoded<Vec<Operand<'a>>> {
        let elements = match self.operand()? {
            Operand::Vector(elements) => elements,
            scalar => vec![scalar],
        };
        if elements.len() == length { Ok(elements) } else { Err(format!("expected a vector of {length}")) }
    }

    fn output_vector(&mut self, length: usize, ty: Type) -> Decoded<()> {
        self.vector(length)?.into_iter().try_for_each(|operand| self.add_output(operand, ty))
    }

    fn input_vector(&mut self, length: usize, ty: Type) -> Decoded<()> {
        self.vector(length)?.into_iter().try_for_each(|operand| self.add_input(operand, ty))
    }

    fn immediate(&mut self) -> Decoded<u64> {
        match self.operand()? {
            Operand::Literal(Literal::Integer(value)) => Ok(value),
            _ => Err("expected an integer literal".into()),
        }
    }

    fn address(&mut self, space: Option<Space>) -> Decoded<Address> {
        let (name, offset) = match self.operand()? {
            Operand::Address(inner) => match *inner {
                Operand::Name(name) => (name, 0),
                Operand::Offset(name, offset) => (name, offset),
                _ => return Err("an address needs a register or a variable".into()),
            },
            _ => return Err("expected an address in brackets".into()),
        };
        let base = match self.symbols.variable(name) {
            Some(variable) => self.constant(variable.address + space.map_or(variable.space.window(), |_| 0)),
            None if matches!(space, None | Some(Space::Global)) => self.register(name, Type::B64)?,
            None => self.register(name, Type::B32).or_else(|_| self.register(name, Type::B64))?,
        };
        self.inputs.push(base);
        Ok(Address { space, base, offset })
    }
}
