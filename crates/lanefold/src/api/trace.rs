//! Records the operations on [`Tensor`]s into the graph that the current thread is building.

use std::cell::RefCell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicU64, Ordering};

use lanefold_graph::{Builder, Error, ErrorKind, NodeId, Operand, Result};

use super::Value;

thread_local! {
    static CURRENT: RefCell<Option<Trace>> = const { RefCell::new(None) };
}

/// A value inside a function given to [`jit`](crate::jit). It has a type and a shape, but no data.
///
/// Operations never fail on the spot: the first error is kept, and the call returns it.
#[derive(Clone, Copy, Debug)]
#[must_use = "operations on tensors return their result and change nothing"]
pub struct Tensor {
    /// The trace that made it, and its node there. An operation that failed has none.
    origin: Option<(TraceId, NodeId)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct TraceId(u64);

struct Trace {
    id: TraceId,
    /// The graph so far, until something fails.
    builder: Result<Builder>,
}

impl TraceId {
    pub(super) fn node(self, tensor: Tensor) -> Result<NodeId> {
        let own = tensor.origin.filter(|origin| origin.0 == self).map(|origin| origin.1);
        own.ok_or_else(|| {
            Error::new(ErrorKind::Value, "jit: a tensor was used outside the call or the thread that made it")
        })
    }

    pub(super) fn nodes(self, tensors: impl IntoIterator<Item = Tensor>) -> Result<Vec<NodeId>> {
        tensors.into_iter().map(|tensor| self.node(tensor)).collect()
    }

    pub(super) fn operand(self, value: Value) -> Result<Operand> {
        Ok(match value {
            Value::Tensor(tensor) => Operand::Node(self.node(tensor)?),
            Value::Bool(value) => Operand::Bool(value),
            Value::Int(value) => Operand::Int(value),
            Value::Float(value) => Operand::Float(value),
        })
    }

    pub(super) fn tensor(self, node: NodeId) -> Tensor {
        Tensor { origin: Some((self, node)) }
    }
}

/// Runs `function` while this thread records into a new graph, and returns that graph or its first error.
pub(super) fn trace(function: impl FnOnce()) -> Result<Builder> {
    static STARTED: AtomicU64 = AtomicU64::new(0);
    let id = TraceId(STARTED.fetch_add(1, Ordering::Relaxed));
    let outer = CURRENT.replace(Some(Trace { id, builder: Ok(Builder::new()) }));
    let outcome = panic::catch_unwind(AssertUnwindSafe(function));
    let Trace { builder, .. } = CURRENT.replace(outer).expect("each inner trace restores this one");
    match (outcome, builder) {
        (Err(payload), Ok(_)) => panic::resume_unwind(payload),
        // A panic after an error is most likely its consequence, such as an index into a shape that does not exist.
        (_, builder) => builder,
    }
}

/// Runs `step` on the current graph. `None` if it fails, an earlier step did, or nothing is being traced.
pub(super) fn with_builder<T>(step: impl FnOnce(&mut Builder, TraceId) -> Result<T>) -> Option<T> {
    CURRENT.with_borrow_mut(|trace| {
        let Trace { id, builder } = trace.as_mut()?;
        step(builder.as_mut().ok()?, *id).map_err(|error| *builder = Err(error)).ok()
    })
}

/// The tensor that `operation` adds to the current graph.
pub(super) fn record(operation: impl FnOnce(&mut Builder, TraceId) -> Result<NodeId>) -> Tensor {
    with_builder(|builder, id| Ok(id.tensor(operation(builder, id)?))).unwrap_or(Tensor { origin: None })
}

impl Tensor {
    /// The tensor that `operation` makes from this one alone.
    pub(super) fn derive(self, operation: impl FnOnce(&mut Builder, NodeId) -> Result<NodeId>) -> Tensor {
        record(|builder, id| operation(builder, id.node(self)?))
    }
}
