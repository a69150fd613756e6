//! The text form of a graph, one node a line.

use std::fmt;

use crate::{Affine, Destination, GatherAxis, Graph, Node, Op, Tuple, WindowAxis, WindowSpan};

impl fmt::Display for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let live = self.live();
        for (id, node) in self.nodes.iter().filter(|&(id, node)| live.contains(id) || matches!(node.op, Op::Input(_))) {
            write!(f, "{id}: {} = {}", node.tensor_type(), node.op.name())?;
            if !node.operands.is_empty() {
                write!(f, " {}", list(&node.operands))?;
            }
            write!(f, "{}", node.op.attributes())?;
            match &node.op {
                &Op::Input(number) => writeln!(f, " strides {}", Tuple(&self.inputs[number].strides))?,
                Op::Fold(fold, _) => {
                    writeln!(f)?;
                    fold.step.to_string().lines().try_for_each(|line| writeln!(f, "    {line}"))?;
                }
                _ => writeln!(f)?,
            }
        }
        self.outputs.iter().try_for_each(|output| match &output.destination {
            Destination::Fresh => writeln!(f, "output {}", output.node),
            Destination::Strided(strides) => writeln!(f, "output {} strides {}", output.node, Tuple(strides)),
            Destination::Input(number) => writeln!(f, "output {} over input {number}", output.node),
        })
    }
}

impl Node {
    /// The element type and shape, as in `float32[3, 4]`.
    pub fn tensor_type(&self) -> String {
        format!("{}[{}]", self.dtype, list(&self.shape))
    }
}

impl Op {
    /// The primitive's own arguments, each after a space.
    pub(crate) fn attributes(&self) -> String {
        match self {
            Self::Map(_) | Self::Reshape | Self::Barrier => String::new(),
            Self::Input(number) => format!(" {number}"),
            Self::Splat(value) => format!(" {value}"),
            Self::Literal(bytes) => format!(" of {} bytes", bytes.len()),
            Self::Iota(axis) | Self::Concat(axis) => format!(" along {axis}"),
            Self::View(map) | Self::Update(map) => format!(" at [{}]", list(map)),
            Self::Pad(offsets) => format!(" at [{}]", list(offsets)),
            Self::Gather(axes) => format!(" at [{}]", list(axes)),
            Self::Reduce(reducer, axes) => format!(" {} over {}", reducer.name(), Tuple(axes)),
            Self::Fold(fold, result) => format!(" result {result} over {}", Tuple(&fold.axes)),
            Self::Window(reducer, axes) => format!(" {} over [{}]", reducer.name(), list(axes)),
            Self::Contract(axes) => format!(" over {}", Tuple(axes)),
        }
    }
}

impl fmt::Display for Affine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let term = |&(axis, coefficient): &(usize, i64)| match coefficient {
            1 => format!("i{axis}"),
            -1 => format!("-i{axis}"),
            _ => format!("{coefficient}*i{axis}"),
        };
        let offset = (self.offset != 0 || self.terms().is_empty()).then(|| self.offset.to_string());
        let parts: Vec<String> = self.terms().iter().map(term).chain(offset).collect();
        f.write_str(&parts.join(" + ").replace("+ -", "- "))
    }
}

impl fmt::Display for GatherAxis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Indexed => f.write_str("indexed"),
            Self::Along(axis) => write!(f, "i{axis}"),
        }
    }
}

impl fmt::Display for WindowAxis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.span {
            WindowSpan::Sliding { size, stride, dilation, padding } => {
                write!(f, "{}: size {size} stride {stride} dilation {dilation} padding {padding}", self.axis)
            }
            WindowSpan::Adaptive => write!(f, "{}: adaptive", self.axis),
        }
    }
}

fn list<T: ToString>(items: &[T]) -> String {
    items.iter().map(T::to_string).collect::<Vec<_>>().join(", ")
}
