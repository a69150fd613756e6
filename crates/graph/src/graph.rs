//! The table of nodes, with a function's inputs and outputs.

use cranelift_entity::PrimaryMap;

use crate::{Layout, Node, NodeId, Strides};

/// A function from tensors to tensors, in topological order.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Graph {
    /// Every value.
    pub nodes: PrimaryMap<NodeId, Node>,
    /// How each input lies in memory.
    pub inputs: Vec<Layout>,
    /// The values that a call leaves behind.
    pub outputs: Vec<Output>,
}

/// A value that a call leaves behind.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Output {
    /// The value.
    pub node: NodeId,
    /// Where it goes.
    pub destination: Destination,
}

/// Where an output is written.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Destination {
    /// A dense buffer, aligned to 64 bytes, in the memory order that NumPy would give.
    Fresh,
    /// A buffer of any alignment with these strides.
    Strided(Strides),
    /// Over the input of this number, which has the same type and shape.
    Input(usize),
}

impl std::ops::Index<NodeId> for Graph {
    type Output = Node;

    fn index(&self, node: NodeId) -> &Node {
        &self.nodes[node]
    }
}
