//! A closure with its compiled programs, one for each signature.

use std::fmt;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, PoisonError, RwLock};

use lanefold_graph::{Builder, Destination, Error, ErrorKind, Layout, NodeId, Result};
use rustc_hash::FxHashMap;

use super::data::copy_of;
use super::signature::{Role, Signature};
use super::trace::{record, trace, with_builder};
use super::{Input, Output, Results, Tensor};
use crate::check::{self, Agreement};
use crate::{Executor, Explanation, Options, Program, Schedule, Target, compile, pool};

/// The most programs that one [`Function`] keeps. Past that, the one that has gone unused longest is dropped.
pub const MAX_SIGNATURES: usize = 256;

/// What a traced closure returns: one [`Tensor`], or an array of `M`.
pub trait Tensors<const M: usize> {
    /// The tensors.
    fn into_array(self) -> [Tensor; M];
}

impl Tensors<1> for Tensor {
    fn into_array(self) -> [Tensor; 1] {
        [self]
    }
}

impl<const M: usize> Tensors<M> for [Tensor; M] {
    fn into_array(self) -> Self {
        self
    }
}

/// Makes a [`Function`] of a closure over `N` tensors. Nothing is compiled until it is called.
///
/// ```
/// let axpy = lanefold::jit(|[a, x, y]| a * x + y);
/// let result: Vec<f32> = axpy.call([&2.0f32, &[1.0f32, 2.0], &[10.0f32, 20.0]])?;
/// assert_eq!(result, [12.0, 24.0]);
/// # Ok::<(), lanefold::Error>(())
/// ```
pub fn jit<const N: usize, const M: usize, R: Tensors<M>>(
    body: impl Fn([Tensor; N]) -> R + Send + Sync + 'static,
) -> Function<N, M> {
    Function {
        body: Box::new(move |inputs| body(inputs).into_array()),
        options: Options::default(),
        executor: None,
        programs: RwLock::default(),
        compilations: AtomicU64::new(0),
    }
}

/// A function from `N` tensors to `M`, which is traced and compiled once for each set of types, shapes and strides.
#[must_use]
pub struct Function<const N: usize, const M: usize = 1> {
    body: Box<Body<N, M>>,
    options: Options,
    executor: Option<Arc<dyn Executor + Send>>,
    programs: RwLock<FxHashMap<Signature, Cached>>,
    /// The clock by which programs age.
    compilations: AtomicU64,
}

type Body<const N: usize, const M: usize> = dyn Fn([Tensor; N]) -> [Tensor; M] + Send + Sync;

struct Cached {
    program: Arc<Program>,
    last_used: AtomicU64,
}

impl<const N: usize, const M: usize> Function<N, M> {
    /// Compiles for this target in place of the best CPU one.
    pub fn target(self, target: Target) -> Self {
        Self { options: Options { target, ..self.options }, programs: RwLock::default(), ..self }
    }

    /// Forces some of the scheduler's choices.
    pub fn schedule(self, schedule: Schedule) -> Self {
        Self { options: Options { schedule, ..self.options }, programs: RwLock::default(), ..self }
    }

    /// Runs on this executor in place of Lanefold's pool.
    pub fn executor(self, executor: Arc<dyn Executor + Send>) -> Self {
        Self { executor: Some(executor), ..self }
    }

    /// Runs the function, and returns its results as the types that the caller names.
    pub fn call<R: Results<M>>(&self, inputs: [&dyn Input; N]) -> Result<R> {
        Signature::with_empty(|signature| {
            let inputs = inputs.map(|input| input.describe(signature).cast_mut());
            R::ENTRIES.into_iter().for_each(|(role, dtype)| signature.push(role, dtype, &[], &[]));
            let program = self.program(signature)?;
            // SAFETY: the program was built for these inputs, which it only reads, and for the roles of the new
            // memory. A run that succeeds has written every output.
            unsafe { R::produce(program.outputs(), |outputs| program.run(&inputs, &outputs, self.threads())) }
        })
    }

    /// Runs the function into the caller's memory. Repeating a call allocates nothing.
    pub fn call_into(&self, inputs: [&dyn Input; N], outputs: [&mut dyn Output; M]) -> Result<()> {
        Signature::with_empty(|signature| {
            let inputs = inputs.map(|input| input.describe(signature).cast_mut());
            let outputs = outputs.map(|output| output.describe_mut(signature, false));
            // SAFETY: the program was built for these layouts, and writes only to what is borrowed exclusively.
            unsafe { self.program(signature)?.run(&inputs, &outputs, self.threads()) }
        })
    }

    /// Runs the function on `states` and then `others`, and writes its results over `states`.
    ///
    /// The results are those that separate memory would get. Repeating a call allocates nothing.
    pub fn update<const K: usize>(&self, states: [&mut dyn Output; M], others: [&dyn Input; K]) -> Result<()> {
        const { assert!(M + K == N, "the states and the other inputs must make up the function's inputs") };
        Signature::with_empty(|signature| {
            let states = states.map(|state| state.describe_mut(signature, true));
            let others = others.map(|other| other.describe(signature).cast_mut());
            let inputs: [_; N] = std::array::from_fn(|at| if at < M { states[at] } else { others[at - M] });
            // SAFETY: the program was built for these layouts, and writes only to what is borrowed exclusively.
            unsafe { self.program(signature)?.run(&inputs, &states, self.threads()) }
        })
    }

    /// Applies the closure inside another traced one, so that the two fuse.
    pub fn apply(&self, inputs: [Tensor; N]) -> [Tensor; M] {
        (self.body)(inputs)
    }

    /// The kernels that a call on `inputs` runs, their schedules and their code.
    pub fn explain(&self, inputs: [&dyn Input; N]) -> Result<Explanation> {
        Ok(self.compile_for(inputs)?.explain())
    }

    /// Runs on copies of `inputs`, and compares the results with the reference evaluator's.
    ///
    /// A difference is an error of kind [`ErrorKind::Mismatch`], which shows the elements around it.
    pub fn check(&self, inputs: [&dyn Input; N]) -> Result<Agreement> {
        let program = self.compile_for(inputs)?;
        let copies = inputs.into_iter().map(copy_of).collect::<Result<Vec<_>>>()?;
        check::check(&program, &copies)?.into_result("call `Function::check` with the same inputs")
    }

    fn threads(&self) -> &dyn Executor {
        self.executor.as_deref().map_or(pool(), |executor| executor)
    }

    pub(super) fn program(&self, signature: &Signature) -> Result<Arc<Program>> {
        if let Some(cached) = self.programs.read().unwrap_or_else(PoisonError::into_inner).get(signature) {
            cached.last_used.store(self.compilations.load(Relaxed), Relaxed);
            return Ok(Arc::clone(&cached.program));
        }
        // No lock is held meanwhile: other signatures keep running, and the closure may call anything.
        let (inputs, destinations) = signature.entries().partition::<Vec<_>, _>(|entry| entry.0 == Role::Input);
        let program = Arc::new(self.compile(inputs.into_iter().map(|entry| entry.1), |builder, results| {
            let destination = |(at, &node)| match destinations.get(at) {
                Some((role, given)) => destination(builder, at, node, *role, given),
                None => Ok(Destination::Input(at)),
            };
            results.iter().enumerate().map(destination).collect()
        })?);
        let mut programs = self.programs.write().unwrap_or_else(PoisonError::into_inner);
        if programs.len() >= MAX_SIGNATURES
            && let Some((oldest, _)) = programs.iter().min_by_key(|(_, cached)| cached.last_used.load(Relaxed))
        {
            let oldest = oldest.clone();
            programs.remove(&oldest);
        }
        let last_used = AtomicU64::new(self.compilations.fetch_add(1, Relaxed));
        programs.insert(signature.clone(), Cached { program: Arc::clone(&program), last_used });
        Ok(program)
    }

    fn compile_for(&self, inputs: [&dyn Input; N]) -> Result<Program> {
        let mut signature = Signature::default();
        inputs.into_iter().for_each(|input| _ = input.describe(&mut signature));
        self.compile(signature.entries().map(|entry| entry.1), |_, _| Ok(vec![Destination::Fresh; M]))
    }

    /// Traces the closure on `inputs`, sends its results where `place` says, and compiles the graph.
    fn compile(
        &self,
        mut inputs: impl Iterator<Item = Layout>,
        place: impl FnOnce(&Builder, &[NodeId]) -> Result<Vec<Destination>>,
    ) -> Result<Program> {
        let builder = trace(|| {
            let inputs = [(); N].map(|()| record(|b, _| b.input(inputs.next().expect("each input has a layout"))));
            let results = self.apply(inputs);
            with_builder(|b, trace| {
                let results = trace.nodes(results)?;
                let destinations = place(b, &results)?;
                results.into_iter().zip(destinations).try_for_each(|(node, destination)| b.output(node, destination))
            });
        })?;
        compile(builder.finish(), &self.options)
    }
}

/// Where result number `at` goes, for an entry of the signature that must suit it.
fn destination(builder: &Builder, at: usize, node: NodeId, role: Role, given: &Layout) -> Result<Destination> {
    let result = &builder[node];
    let refusal =
        |kind, problem| Error::new(kind, format!("call: result {at} is {}, but {problem}", result.tensor_type()));
    if result.dtype != given.dtype && role != Role::Device {
        return Err(refusal(ErrorKind::Type, format!("its destination holds {}", given.dtype)));
    }
    let layout = match role {
        Role::Fresh => return Ok(Destination::Fresh),
        Role::Strided if given.shape == result.shape => given.clone(),
        Role::Flat if given.elements() == result.elements() => Layout::row_major(result.dtype, &result.shape),
        Role::RowMajor | Role::Device => Layout::row_major(result.dtype, &result.shape),
        #[cfg(feature = "ndarray")]
        Role::Ordered => Layout::dense(result.dtype, &result.shape, &builder.graph().memory_orders()[node]),
        Role::Input | Role::Strided | Role::Flat => {
            return Err(refusal(ErrorKind::Value, format!("its destination has shape {:?}", given.shape)));
        }
    };
    Ok(Destination::Strided(layout.strides))
}

impl<const N: usize, const M: usize> fmt::Debug for Function<N, M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Function")
            .field("inputs", &N)
            .field("results", &M)
            .field("options", &self.options)
            .finish_non_exhaustive()
    }
}
