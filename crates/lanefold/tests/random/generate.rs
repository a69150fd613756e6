//! Grows a random graph from a recipe, one step at a time.

use lanefold_graph::{Builder, DType, Destination, Graph, Layout, NodeId, Op, Result, Scalar, Shape};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use crate::shapes::{self, pick};
use crate::steps::Kind;

/// Everything that decides a graph. Any step may be left out and any extent changed, which is how a case shrinks.
#[derive(Clone, Debug)]
pub struct Recipe {
    pub shape: Shape,
    pub steps: Vec<(&'static Kind, u64)>,
    /// The most elements in a value.
    budget: usize,
    dtypes: Vec<DType>,
    seed: u64,
}

impl Recipe {
    pub fn random(random: &mut SmallRng, kinds: &[&'static Kind], dtypes: &[DType]) -> Self {
        // The largest size is split between threads, and needs several levels of a summation tree.
        let (budget, most_steps) = match random.random_range(0..40) {
            0 => (400_000, 3),
            1..=4 => (30_000, 5),
            5..=8 => (300, 14),
            9 => (100, 90),
            _ => (3_000, 7),
        };
        let weighted: Vec<&Kind> = kinds.iter().flat_map(|&kind| vec![kind; kind.weight]).collect();
        let steps =
            (0..random.random_range(1..=most_steps)).map(|_| (pick(random, &weighted), random.random())).collect();
        Self {
            shape: shapes::shape(random, budget),
            steps,
            budget: 2 * budget,
            dtypes: dtypes.into(),
            seed: random.random(),
        }
    }

    pub fn graph(&self) -> Graph {
        let random = SmallRng::seed_from_u64(self.seed);
        let mut g = Generator { b: Builder::new(), random, values: Vec::new(), recipe: self, written: Vec::new() };
        let dtype = g.dtype();
        let first = g.input(dtype, &self.shape).expect("the first input is valid");
        g.values.push(first);
        for &(kind, seed) in &self.steps {
            g.random = SmallRng::seed_from_u64(seed);
            // A step that does not suit its operand is refused by the builder, and tried again.
            for _ in 0..4 {
                let before = (g.b.clone(), g.values.clone(), g.written.clone());
                let x = if g.chance(0.7) { g.values[g.values.len() - 1] } else { pick(&mut g.random, &g.values) };
                match (kind.step)(&mut g, x) {
                    Ok(value) if g.b[value].elements() <= self.budget => {
                        g.values.push(value);
                        break;
                    }
                    _ => (g.b, g.values, g.written) = before,
                }
            }
        }
        g.random = SmallRng::seed_from_u64(!self.seed);
        g.finish()
    }
}

pub struct Generator<'a> {
    pub b: Builder,
    pub random: SmallRng,
    /// The results of the steps so far.
    pub values: Vec<NodeId>,
    /// Values that are meant to be written over an input, with its number.
    pub written: Vec<(NodeId, usize)>,
    recipe: &'a Recipe,
}

impl Generator<'_> {
    pub fn chance(&mut self, probability: f64) -> bool {
        self.random.random_bool(probability)
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        pick(&mut self.random, choices)
    }

    pub fn dtype(&mut self) -> DType {
        shapes::dtype(&mut self.random, &self.recipe.dtypes)
    }

    pub fn shape(&self, x: NodeId) -> Shape {
        self.b[x].shape.clone()
    }

    /// An extent by which a value of `elements` can be multiplied within the budget.
    pub fn extent(&mut self, elements: usize) -> usize {
        shapes::extent(&mut self.random, (self.recipe.budget / elements.max(1)).min(300))
    }

    pub fn input(&mut self, dtype: DType, shape: &[usize]) -> Result<NodeId> {
        self.b.input(shapes::layout(&mut self.random, dtype, shape, false))
    }

    /// `x` if it is a float, and otherwise `x` cast to one.
    pub fn float(&mut self, x: NodeId) -> Result<NodeId> {
        if self.b[x].dtype.is_float() { Ok(x) } else { self.b.cast(x, DType::F32) }
    }

    /// A second operand: an earlier value, an input or a constant, broadcast as need be.
    pub fn partner(&mut self, dtype: DType, shape: &[usize]) -> Result<NodeId> {
        let fits = |own: &[usize]| {
            own.len() <= shape.len() && own.iter().rev().zip(shape.iter().rev()).all(|(a, b)| a == b || *a == 1)
        };
        let earlier: Vec<NodeId> = self.values.iter().copied().filter(|&x| fits(&self.b[x].shape)).collect();
        let thin: Shape = shape.iter().map(|&extent| if self.chance(0.5) { extent } else { 1 }).collect();
        let value = match self.random.random_range(0..20) {
            0..=7 if !earlier.is_empty() => self.pick(&earlier),
            0..=10 => self.input(dtype, shape)?,
            11..=14 => self.input(dtype, &thin)?,
            15 if !shape.is_empty() => self.b.iota(shape, self.random.random_range(0..shape.len()))?,
            16 => {
                let bytes: Vec<u8> =
                    (0..thin.iter().product()).map(|_| self.random.random_range(-4i8..=4) as u8).collect();
                self.b.literal(DType::I8, &thin, bytes)?
            }
            _ => self.b.splat(
                Scalar::from_f64(dtype, pick(&mut self.random, &[0.0, 1.0, 2.0, -1.0, 0.5, 3.0, -0.7, 7.0])),
                shape,
            )?,
        };
        let value = self.b.cast(value, dtype)?;
        self.b.rearrange(value, |view| view.broadcast_to(shape))
    }

    /// Makes outputs of the last value, of the others that nothing uses, and now and then of one that is used.
    fn finish(mut self) -> Graph {
        for (value, input) in std::mem::take(&mut self.written).into_iter().rev() {
            self.write_over(value, input);
        }
        for value in self.values.clone().into_iter().rev() {
            let graph = self.b.graph();
            let is_wanted =
                !graph.live().contains(value) && (graph.outputs.is_empty() || !matches!(graph[value].op, Op::Input(_)));
            if graph.outputs.len() >= 4 + self.values.len() / 8 || !(is_wanted || self.chance(0.1)) {
                continue;
            }
            let input = self.random.random_range(0..self.b.graph().inputs.len());
            if self.chance(0.25) && self.write_over(value, input) {
                continue;
            }
            let (dtype, shape) = (self.b[value].dtype, self.shape(value));
            let destination = match self.chance(0.25) {
                true => Destination::Strided(shapes::layout(&mut self.random, dtype, &shape, true).strides),
                false => Destination::Fresh,
            };
            self.b.output(value, destination).expect("the layout suits the value");
        }
        self.b.finish()
    }

    /// Makes `value` an output that is written over `input`, if that input can take it.
    fn write_over(&mut self, value: NodeId, input: usize) -> bool {
        let Layout { strides, .. } = &self.b.graph().inputs[input];
        !strides.contains(&0) && self.b.output(value, Destination::Input(input)).is_ok()
    }
}
