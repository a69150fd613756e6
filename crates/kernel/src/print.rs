//! The text form of kernels. Constants and arguments are printed where they are used.

use std::fmt::{self, Debug, Display, Formatter, Write};

use crate::*;

impl Display for Elem {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        match self {
            Elem::Mask(bits) => write!(f, "mask{bits}"),
            _ => write!(f, "{}", snake_case(self)),
        }
    }
}

impl Display for Type {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        if self.lanes == 1 { write!(f, "{}", self.elem) } else { write!(f, "{}x{}", self.elem, self.lanes) }
    }
}

impl Display for Kernel {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        self.write_block(f, &self.body, &[], 0)
    }
}

/// The name of an enum's variant, in lower case.
fn snake_case(variant: impl Debug) -> String {
    let mut name = String::new();
    let mut follows_word = false;
    for letter in format!("{variant:?}").chars() {
        if follows_word && letter.is_ascii_uppercase() {
            name.push('_');
        }
        follows_word = !letter.is_ascii_uppercase();
        name.push(letter.to_ascii_lowercase());
    }
    name
}

/// `items` with commas between them.
fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

fn lane(elem: Elem, bits: u64) -> String {
    match elem {
        Elem::F32 if !f32::from_bits(bits as u32).is_nan() => format!("{:?}", f32::from_bits(bits as u32)),
        Elem::F64 if !f64::from_bits(bits).is_nan() => format!("{:?}", f64::from_bits(bits)),
        Elem::Mask(_) => (bits != 0).to_string(),
        Elem::Index => (bits as i64).to_string(),
        _ if bits < 256 => bits.to_string(),
        _ => format!("{bits:#x}"),
    }
}

impl Kernel {
    /// The line that defines `value`, without any inner block.
    pub(crate) fn definition(&self, value: Value) -> impl Display {
        let Inst { op, ty } = &self.insts[value];
        let results = |results: Vec<Value>| {
            let typed = results.iter().map(|&result| format!("{result}: {}", self.insts[result].ty));
            if results.is_empty() { String::new() } else { format!("{} = ", list(typed)) }
        };
        let defined = match op {
            Op::Store(_) | Op::Prefetch(..) => Vec::new(),
            Op::Gpu(it) if it.is_effect() => Vec::new(),
            Op::Loop(it) => it.carried.iter().map(|carried| carried.result).collect(),
            Op::If(it) => it.merged.iter().map(|merged| merged.result).collect(),
            _ => vec![value],
        };
        results(defined) + &self.operation(op, *ty)
    }

    fn operand(&self, value: Value) -> String {
        match self.insts.get(value) {
            Some(Inst { op, ty }) if op.is_floating() => self.operation(op, *ty),
            _ => value.to_string(),
        }
    }

    fn address(&self, Address { space, base, index, offset }: Address) -> String {
        let mut text = format!("{}[{}", snake_case(space), self.operand(base));
        _ = match index {
            Some((index, 1)) => write!(text, " + {}", self.operand(index)),
            Some((index, scale)) => write!(text, " + {} * {scale}", self.operand(index)),
            None => Ok(()),
        };
        if offset != 0 {
            _ = write!(text, " {} {}", if offset < 0 { '-' } else { '+' }, offset.unsigned_abs());
        }
        text + "]"
    }

    fn operation(&self, op: &Op, ty: Type) -> String {
        let call =
            |name: &str, operands: &[Value]| format!("{name} {}", list(operands.iter().map(|&it| self.operand(it))));
        let first = |lanes: u8, ty: Type| if lanes == ty.lanes { String::new() } else { format!(", first {lanes}") };
        match *op {
            Op::Const(bits) => lane(ty.elem, bits),
            Op::Lanes(ref lanes) => format!("[{}]", list(lanes.iter().map(|&bits| lane(ty.elem, bits)))),
            Op::Argument(argument) => snake_case(argument),
            Op::Bound => "bound".into(),
            Op::Unary(op, a) => call(&snake_case(op), &[a]),
            Op::Binary(op, a, b) => call(&snake_case(op), &[a, b]),
            Op::Fma(a, b, c) => call("fma", &[a, b, c]),
            Op::Compare(op, a, b) => call(&snake_case(op), &[a, b]),
            Op::Select(mask, a, b) => call("select", &[mask, a, b]),
            Op::Convert(kind, a) => call(&snake_case(kind), &[a]),
            Op::Splat(a) => call("splat", &[a]),
            Op::Shuffle(a, b, ref pattern) => {
                let picks = pattern.iter().map(|&pick| if pick == ANY_LANE { "_".into() } else { pick.to_string() });
                format!("{}, [{}]", call("shuffle", &[a, b]), list(picks))
            }
            Op::Dot(dot, sum, a, b) => call(&format!("dot_{}", snake_case(dot)), &[sum, a, b]),
            Op::Extract(a, lane) => format!("{}, {lane}", call("extract", &[a])),
            Op::Any(mask) => call("any", &[mask]),
            Op::Load(at, lanes) => format!("load {}{}", self.address(at), first(lanes, ty)),
            Op::Gather(at, offsets) => format!("gather {}, {}", self.address(at), self.operand(offsets)),
            Op::Store(Store { address, value, lanes, streaming }) => {
                let (name, ty) = (if streaming { "stream" } else { "store" }, self.insts[value].ty);
                format!("{name} {ty} {}, {}{}", self.address(address), self.operand(value), first(lanes, ty))
            }
            Op::Prefetch(at, level) => format!("prefetch_{} {}", snake_case(level), self.address(at)),
            Op::Gpu(ref it) => {
                let (addresses, values) = it.operands();
                let operands =
                    addresses.iter().map(|&at| self.address(at)).chain(values.iter().map(|&it| self.operand(it)));
                format!("{} {}", it.name(), list(operands)).trim_end().into()
            }
            Op::Loop(ref it) => {
                let [start, end, step] = [it.start, it.end, it.step].map(|value| self.operand(value));
                let carried = it.carried.iter().map(|it| format!("{} = {}", it.current, self.operand(it.initial)));
                let with = if it.carried.is_empty() { "" } else { " with " };
                format!("for {} in {start}..{end} step {step}{with}{}", it.counter, list(carried))
            }
            Op::If(ref it) => call(&format!("if {}", snake_case(it.condition.0)), &[it.condition.1, it.condition.2]),
        }
    }

    fn write_block(&self, f: &mut Formatter, block: &[Value], yielded: &[Value], depth: usize) -> fmt::Result {
        let indent = "  ".repeat(depth);
        for &value in block {
            write!(f, "{indent}{}", self.definition(value))?;
            let inner: Vec<(_, _, Vec<_>)> = match &self.insts[value].op {
                Op::Loop(it) => vec![("", &it.body, it.carried.iter().map(|it| it.next).collect())],
                Op::If(it) => vec![
                    ("", &it.then, it.merged.iter().map(|it| it.then).collect()),
                    (" else", &it.otherwise, it.merged.iter().map(|it| it.otherwise).collect()),
                ],
                _ => Vec::new(),
            };
            for (keyword, block, yielded) in inner {
                if keyword.is_empty() || !block.is_empty() || !yielded.is_empty() {
                    writeln!(f, "{keyword} {{")?;
                    self.write_block(f, block, &yielded, depth + 1)?;
                    write!(f, "{indent}}}")?;
                }
            }
            writeln!(f)?;
        }
        if !yielded.is_empty() {
            writeln!(f, "{indent}yield {}", list(yielded.iter().map(|&value| self.operand(value))))?;
        }
        Ok(())
    }
}
