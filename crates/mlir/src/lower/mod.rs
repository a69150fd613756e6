//! Interprets a function with concrete shapes. Each value, scalar or tensor, is a graph node.

mod body;
mod checks;
mod constants;
mod elementwise;
mod emit;
mod known;
mod linalg;
mod nest;
mod pack;
mod reduction;
mod selection;
mod slices;
mod tensor;
mod trial;
mod window;

use std::ops::Range;

use lanefold_graph::{Builder, DType, Destination, Graph, Layout, MAX_NODES, NodeId, Scalar, Shape};
use rustc_hash::FxHashMap;

pub use self::checks::{Expectation, Expected, Tolerance};
pub use self::constants::Constant;
use self::emit::Emit;
use self::known::Known;
use crate::error::{ensure, error};
use crate::ir::{Attribute, DYNAMIC, Operation, Region, Section, Symbol, Value};
use crate::ops::Kind;
use crate::{Function, MAX_NESTING, Module, Result, Type};

/// What is known of an argument when its function is lowered.
#[derive(Clone, Debug)]
pub struct Argument {
    /// Its type, shape and strides.
    pub layout: Layout,
    /// The value of a scalar, if shapes may depend on it. The graph is then right for that value only.
    pub value: Option<Scalar>,
}

impl From<Layout> for Argument {
    fn from(layout: Layout) -> Self {
        Self { layout, value: None }
    }
}

/// A function as a graph.
#[derive(Clone, Debug)]
pub struct Lowered {
    /// Its inputs are the arguments and then [`Self::constants`]. Its outputs, all row-major, are the function's
    /// results and then what the expectations compare.
    pub graph: Graph,
    /// The constants behind optimisation barriers. As inputs, they cannot be folded and take no kernel to make.
    pub constants: Vec<Constant>,
    /// The `check` operations, in the order that they ran.
    pub expectations: Vec<Expectation>,
    /// The largest tensor that an operation gives, whether or not a plan would store it.
    pub largest: Option<Footprint>,
}

/// The size of an operation's result.
#[derive(Clone, Debug)]
pub struct Footprint {
    /// Its type and shape.
    pub layout: Layout,
    /// Where the operation is in the source.
    pub span: Range<usize>,
}

impl Module {
    /// Builds the graph of one of this module's functions.
    pub fn lower(&self, function: &Function, arguments: &[Argument]) -> Result<Lowered> {
        let lowering = Lowering {
            module: self,
            builder: Builder::new(),
            known: Known::default(),
            constants: Vec::new(),
            globals: FxHashMap::default(),
            compared: Vec::new(),
            first_compared: function.results.len(),
            expectations: Vec::new(),
            largest: None,
            depth: 0,
            steps: 0,
        };
        lowering.run(function, arguments).map_err(|error| error.within(&format!("@{}", function.name), &function.span))
    }
}

struct Lowering<'m> {
    module: &'m Module,
    builder: Builder,
    known: Known,
    constants: Vec<Constant>,
    /// The present value of each global that has been used.
    globals: FxHashMap<(&'m str, Section), NodeId>,
    /// The outputs that expectations read, and the number of the first.
    compared: Vec<NodeId>,
    first_compared: usize,
    expectations: Vec<Expectation>,
    largest: Option<Footprint>,
    /// The calls in progress.
    depth: usize,
    /// The work so far, which calls can multiply.
    steps: usize,
}

/// One call of a function.
struct Frame<'m> {
    types: &'m [Type],
    section: Section,
    values: Vec<Option<NodeId>>,
    /// The global that each pointer stands for.
    pointers: FxHashMap<Value, &'m str>,
    /// Inside a body, the extents of its loops. A scalar there is a tensor over those loops, with an extent of one
    /// along each that it does not vary with, or with no axes if it varies with none.
    loops: Option<Shape>,
}

impl Frame<'_> {
    fn get(&self, value: Value) -> NodeId {
        self.values[value].expect("the parser resolves only values that are already defined")
    }

    fn get_all(&self, values: &[Value]) -> Vec<NodeId> {
        values.iter().map(|&value| self.get(value)).collect()
    }
}

/// An operation, with its operands' nodes and its results' types.
struct Site<'m> {
    op: &'m Operation,
    operands: Vec<NodeId>,
    results: &'m [Type],
}

impl<'m> Site<'m> {
    /// The first `N` operands, and the rest.
    fn leading<const N: usize>(&self) -> Result<([NodeId; N], &[NodeId])> {
        let missing = || error!(Value, "takes {N} operands, not {}", self.operands.len());
        self.operands.split_first_chunk().map(|(first, rest)| (*first, rest)).ok_or_else(missing)
    }

    /// The operands, of which there must be `N`.
    fn exactly<const N: usize>(&self) -> Result<[NodeId; N]> {
        self.operands[..].try_into().map_err(|_| error!(Value, "takes {N} operands, not {}", self.operands.len()))
    }

    /// The type of the only result, and its element type.
    fn result(&self) -> Result<(&'m Type, DType)> {
        match self.results {
            [ty] => Ok((ty, ty.dtype().ok_or_else(|| error!(Type, "cannot give a {ty}"))?)),
            results => Err(error!(Value, "gives one result, not {}", results.len())),
        }
    }

    fn region(&self) -> Result<&'m Region> {
        self.op.region.as_ref().ok_or_else(|| error!(Value, "needs a region"))
    }
}

impl<'m> Lowering<'m> {
    fn run(mut self, function: &'m Function, arguments: &[Argument]) -> Result<Lowered> {
        let mut inputs = Vec::new();
        for Argument { layout, value } in arguments {
            let input = self.builder.input(layout.clone())?;
            self.known.assume(&self.builder, input, *value);
            inputs.push(input);
        }
        let results = self.call(function, &inputs, None)?;
        for &node in results.iter().chain(&self.compared) {
            self.builder.output(node, Destination::Fresh)?;
        }

        let mut graph = self.builder.finish();
        let orders = graph.memory_orders();
        for output in &mut graph.outputs {
            let node = &graph.nodes[output.node];
            if !orders[output.node].iter().filter(|&&axis| node.shape[axis] != 1).is_sorted() {
                output.destination = Destination::Strided(Layout::row_major(node.dtype, &node.shape).strides);
            }
        }
        Ok(Lowered { graph, constants: self.constants, expectations: self.expectations, largest: self.largest })
    }

    fn call(&mut self, function: &'m Function, arguments: &[NodeId], loops: Option<Shape>) -> Result<Vec<NodeId>> {
        let body = function.body.as_ref().map_err(Clone::clone)?;
        ensure!(self.depth < MAX_NESTING, Limit, "calls nest past the limit of {MAX_NESTING} levels");
        self.steps += body.types.len() + body.region.operations.len();
        ensure!(self.steps <= MAX_NODES, Limit, "with its calls, this is past the limit of {MAX_NODES} operations");
        let values = vec![None; body.types.len()];
        let mut frame =
            Frame { types: &body.types, section: function.section, values, pointers: FxHashMap::default(), loops };
        self.depth += 1;
        let results = self.region(&mut frame, &body.region, arguments)?;
        self.depth -= 1;
        Ok(results)
    }

    fn region(&mut self, frame: &mut Frame<'m>, region: &'m Region, arguments: &[NodeId]) -> Result<Vec<NodeId>> {
        self.define(frame, &region.arguments, arguments, "argument")?;
        region.operations.iter().try_for_each(|op| self.operation(frame, op))?;
        Ok(frame.get_all(&region.results))
    }

    /// Gives `values` their nodes, which must be of the types that the text states.
    fn define(&self, frame: &mut Frame, values: &[Value], nodes: &[NodeId], role: &str) -> Result<()> {
        ensure!(values.len() == nodes.len(), Value, "expected {} {role}s, but found {}", values.len(), nodes.len());
        for (number, (&value, &node)) in values.iter().zip(nodes).enumerate() {
            let (stated, found) = (&frame.types[value], &self.builder[node]);
            let is_looped = frame.loops.is_some() && matches!(stated, Type::Scalar(_));
            let shape = if is_looped { &[][..] } else { &found.shape };
            if *stated != Type::Pointer && !stated.admits(found.dtype, shape) {
                let is_scalar = shape.is_empty() && matches!(stated, Type::Scalar(_));
                let found = if is_scalar { Type::Scalar(found.dtype) } else { self.builder.type_of(node) };
                return Err(error!(Type, "{role} {number} is a {found}, but its stated type is {stated}"));
            }
            frame.values[value] = Some(node);
        }
        Ok(())
    }

    fn operation(&mut self, frame: &mut Frame<'m>, op: &'m Operation) -> Result<()> {
        let site = Site { op, operands: frame.get_all(&op.operands), results: &frame.types[op.results.clone()] };
        let results: Vec<Value> = op.results.clone().collect();
        let defined = self.results(frame, &site).and_then(|nodes| self.define(frame, &results, &nodes, "result"));
        defined.map_err(|error| error.within(&op.name, &op.span))?;
        for &value in results.iter().filter(|_| frame.loops.is_none()) {
            let node = &self.builder[frame.get(value)];
            let bytes = node.elements() * node.dtype.bytes();
            if self.largest.as_ref().is_none_or(|largest| largest.layout.bytes() < bytes) {
                self.largest =
                    Some(Footprint { layout: Layout::row_major(node.dtype, &node.shape), span: op.span.clone() });
            }
        }
        Ok(())
    }

    fn results(&mut self, frame: &mut Frame<'m>, site: &Site<'m>) -> Result<Vec<NodeId>> {
        let (op, attributes) = (site.op, &site.op.attributes);
        let gives_tensor = site.results.iter().any(|ty| matches!(ty, Type::Tensor(..)));
        let is_allowed = frame.loops.is_none() || (!gives_tensor && op.region.is_none()) || op.kind == Kind::Constant;
        ensure!(is_allowed, Unsupported, "making a tensor inside a body is not supported");
        let node = match op.kind {
            Kind::Terminator => return Ok(Vec::new()),
            Kind::Call => {
                let name = attributes.required("callee", Attribute::text)?;
                let Some(&Symbol::Function(callee)) = self.module.symbol(name, frame.section) else {
                    return Err(error!(Value, "there is no function @{name} with a body"));
                };
                return self.call(&self.module.functions[callee], &site.operands, frame.loops.clone());
            }
            Kind::Linalg(linalg) => return self.linalg(frame, site, linalg),
            Kind::Barrier => return site.operands.iter().map(|&operand| self.barrier(operand)).collect(),
            Kind::Check(check) => return self.check(site, check).map(|()| Vec::new()),
            Kind::Assert => return self.assert(site).map(|()| Vec::new()),
            Kind::GlobalLoad | Kind::GlobalStore | Kind::GlobalAddress | Kind::LoadIndirect | Kind::StoreIndirect => {
                return Ok(self.global(frame, site)?.into_iter().collect());
            }
            Kind::Constant => self.constant_node(attributes.required("value", Some)?)?,
            Kind::OpaqueConstant => self.hidden_input(self.constant(attributes.required("value", Some)?)?)?,
            Kind::Affine(combiner) => {
                let results = self.builder.apply_map(attributes.required("map", Attribute::map)?, &site.operands)?;
                let (&first, rest) = results.split_first().ok_or_else(|| error!(Value, "the map has no results"))?;
                rest.iter().try_fold(first, |so_far, &next| self.builder.zip(combiner, &[so_far, next]))?
            }
            Kind::LoopIndex => {
                let loops =
                    frame.loops.as_ref().ok_or_else(|| error!(Value, "belongs in a linalg operation's body"))?;
                let axis = attributes.required("dim", Attribute::integer)? as usize;
                ensure!(axis < loops.len(), Value, "there is no loop {axis} among {}", loops.len());
                self.builder.counter(loops, axis)?
            }
            Kind::Elementwise(kind) => {
                if gives_tensor {
                    self.builder.ensure_same_shapes(&site.operands)?;
                }
                elementwise::lower(&mut self.builder, kind, attributes, &site.operands, site.result()?.1)?
            }
            Kind::Tensor(tensor) => self.tensor(frame, site, tensor)?,
        };
        Ok(vec![node])
    }

    /// The value of an integer that a shape depends on.
    fn integer(&mut self, node: NodeId) -> Result<i64> {
        let value = self.known.integer(&self.builder, node);
        value.ok_or_else(|| error!(Unsupported, "a size that depends on a tensor's values is not supported"))
    }

    /// The list in the attribute `name`, with each dynamic entry taken from the front of `operands`.
    fn mixed(&mut self, site: &Site, name: &str, operands: &mut &[NodeId]) -> Result<Vec<i64>> {
        let entries = site.op.attributes.required(name, Attribute::integers)?.into_iter();
        entries.map(|entry| if entry == DYNAMIC { self.next_integer(operands) } else { Ok(entry) }).collect()
    }

    fn next_integer(&mut self, operands: &mut &[NodeId]) -> Result<i64> {
        self.integer(*operands.split_off_first().ok_or_else(|| error!(Value, "a dynamic size has no operand"))?)
    }
}

/// `integers` as extents.
fn sizes(integers: &[i64]) -> Result<Shape> {
    ensure!(integers.iter().all(|&integer| integer >= 0), Value, "the sizes {integers:?} cannot be negative");
    Ok(integers.iter().map(|&integer| integer as usize).collect())
}
