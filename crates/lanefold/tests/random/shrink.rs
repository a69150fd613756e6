//! Makes a failing case as small as it can be while it still fails.

use lanefold_graph::{Destination, Graph, Layout, Node, NodeId, Op, Output};

use crate::case::Case;
use crate::generate::Recipe;

/// The most smaller cases that are tried at each stage.
const MAX_ATTEMPTS: usize = 150;

/// A smaller version of `case`, whose graph came from `recipe`, for which `fails` still holds.
pub fn shrink(recipe: Recipe, case: Case, fails: impl Fn(&Case) -> bool) -> Case {
    let with = |recipe: &Recipe| Case { graph: recipe.graph(), ..case.clone() };
    let recipe = descend(recipe, smaller_recipes, |recipe| fails(&with(recipe)));
    descend(with(&recipe), smaller_cases, fails)
}

/// Moves to any smaller version that fails, until none does.
fn descend<T>(mut best: T, smaller: fn(&T) -> Vec<T>, fails: impl Fn(&T) -> bool) -> T {
    // After a success the search goes on from the same place, since the earlier candidates have just been refused.
    let (mut place, mut refused) = (0, 0);
    for _ in 0..MAX_ATTEMPTS {
        let mut candidates = smaller(&best);
        if refused >= candidates.len() {
            break;
        }
        let candidate = candidates.swap_remove(place % candidates.len());
        if fails(&candidate) {
            (best, refused) = (candidate, 0);
        } else {
            (place, refused) = (place + 1, refused + 1);
        }
    }
    best
}

fn edited<T: Clone>(original: &T, edit: impl FnOnce(&mut T)) -> T {
    let mut copy = original.clone();
    edit(&mut copy);
    copy
}

fn smaller_recipes(recipe: &Recipe) -> Vec<Recipe> {
    let mut smaller = Vec::new();
    for step in (0..recipe.steps.len()).rev() {
        smaller.push(edited(recipe, |recipe| _ = recipe.steps.remove(step)));
    }
    for (axis, &extent) in recipe.shape.iter().enumerate() {
        for less in [1, 2, extent / 2, extent * 7 / 8].into_iter().filter(|&less| 0 < less && less < extent) {
            smaller.push(edited(recipe, |recipe| recipe.shape[axis] = less));
        }
    }
    smaller
}

fn smaller_cases(case: &Case) -> Vec<Case> {
    let mut smaller: Vec<Case> =
        smaller_graphs(&case.graph).into_iter().map(|graph| Case { graph, ..case.clone() }).collect();
    smaller.extend(case.variation.map(|_| Case { variation: None, ..case.clone() }));
    smaller
}

fn smaller_graphs(graph: &Graph) -> Vec<Graph> {
    let mut smaller = Vec::new();
    for (number, output) in graph.outputs.iter().enumerate() {
        if graph.outputs.len() > 1 {
            smaller.push(edited(graph, |graph| _ = graph.outputs.remove(number)));
        }
        if output.destination != Destination::Fresh {
            smaller.push(edited(graph, |graph| graph.outputs[number].destination = Destination::Fresh));
        }
    }
    let live = graph.live();
    let is_output = |id: NodeId| graph.outputs.iter().any(|output| output.node == id);
    for (id, node) in graph.nodes.iter().filter(|&(id, node)| live.contains(id) && !node.operands.is_empty()) {
        if !is_output(id) {
            smaller.push(edited(graph, |graph| {
                graph.outputs = vec![Output { node: id, destination: Destination::Fresh }]
            }));
        }
        // The operand of a contraction is a broadcast, far larger than anything that is stored.
        if !matches!(node.op, Op::View(_)) || node.elements() <= graph[node.operands[0]].elements() {
            smaller.push(edited(graph, |graph| {
                graph.nodes[id] =
                    Node { op: Op::Input(graph.inputs.len()), operands: Default::default(), ..node.clone() };
                graph.inputs.push(Layout::row_major(node.dtype, &node.shape));
            }));
        }
    }
    for (number, layout) in graph.inputs.iter().enumerate() {
        let plain = Layout::row_major(layout.dtype, &layout.shape);
        if *layout != plain {
            smaller.push(edited(graph, |graph| graph.inputs[number] = plain));
        }
    }
    smaller
}
