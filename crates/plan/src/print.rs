//! Groups and their parts as text.

use std::fmt::{self, Display, Formatter};

use lanefold_graph::Affine;

use crate::{Access, AxisSet, Combine, Expr, Group, Kind, Memory, Role, Setting};

struct Function<'a>(&'a Affine);

impl Display for Function<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let terms = self.0.terms().iter().map(|&(axis, step)| format!("{step}*i{axis}"));
        let offset = (self.0.offset != 0 || self.0.terms().is_empty()).then(|| self.0.offset.to_string());
        f.write_str(&terms.chain(offset).collect::<Vec<_>>().join(" + "))
    }
}

impl Display for AxisSet {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "({})", self.iter().map(|axis| format!("i{axis}")).collect::<Vec<_>>().join(", "))
    }
}

impl Display for Role {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Role::Kept => "parallel",
            Role::Row | Role::Inner => "reduced",
            Role::Source => "windowed",
            Role::Part => "parts",
        })
    }
}

impl Display for Access {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self.memory {
            Memory::Global(buffer) => write!(f, "{buffer}")?,
            Memory::Scratch => f.write_str("scratch")?,
        }
        write!(f, ".{}[{}]", self.dtype, Function(&self.address))
    }
}

impl Display for Expr {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match &self.kind {
            Kind::Const(value) => write!(f, "{}", value.to_f64()),
            Kind::Index(index) => write!(f, "index {}", Function(index)),
            Kind::Load(access) => write!(f, "load {access}"),
            Kind::Map(op) => f.write_str(op.name()),
            Kind::Round => f.write_str("round"),
            Kind::ExpNonPositive => f.write_str("exp"),
            Kind::Checked { extent, .. } => write!(f, "check below {extent}"),
            Kind::After => f.write_str("after"),
            Kind::Cut { axis, at } => write!(f, "cut i{axis} at {at}"),
            Kind::Reduce { reduction, component } => match &reduction.combine {
                Combine::Merge(reducer) => write!(f, "{} over {}", reducer.name(), reduction.axes),
                Combine::MaxOfNumbers => write!(f, "max of numbers over {}", reduction.axes),
                Combine::InOrder(_) => write!(f, "fold.{component} over {}", reduction.axes),
            },
            Kind::Window(reducer, dims) => {
                write!(f, "window {} over {}", reducer.name(), dims.iter().map(|dim| dim.source).collect::<AxisSet>())
            }
        }?;
        self.operands.iter().try_for_each(|operand| write!(f, " {operand}"))
    }
}

impl Display for Group {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for id in self.exprs.needed(self.stores.iter().map(|store| store.value), |_| false) {
            writeln!(f, "{id}: {} = {}", self.exprs[id].dtype, self.exprs[id])?;
        }
        self.stores.iter().try_for_each(|store| writeln!(f, "store {} = {}", store.access, store.value))
    }
}

impl Display for Setting {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Setting::Count(count) => write!(f, "{count}"),
            Setting::Extents(extents) => write!(f, "{extents:?}"),
            Setting::Sharding(sharding) => f.write_str(&format!("{sharding:?}").to_lowercase()),
            Setting::Word(word) => f.write_str(word),
        }
    }
}
