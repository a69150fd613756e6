//! Each spelling of argmax is recognised, and gives what its body gives when it runs step by step.

use lanefold_graph::{DType, Op};
use lanefold_reference::{Order, Tensor, evaluate};

use crate::lower_text;

const VALUES: [f64; 5] = [f64::NAN, f64::NEG_INFINITY, 1.0, 2.0, f64::INFINITY];
const LENGTH: usize = 3;
const ROWS: usize = VALUES.len().pow(LENGTH as u32);

/// A body's text, whether it is recognised, and its meaning from `(best, position, element, counter)`.
type Spelling = (String, bool, fn(f64, f64, f64, f64) -> (f64, f64));

fn spellings() -> Vec<Spelling> {
    let picking = |predicate: &str, value: &str| {
        format!(
            "%new = arith.cmpf {predicate}, %x, %best : f32\n%value = {value} : f32\n%at = arith.select %new, %j, %i : i32"
        )
    };
    let selected = "arith.select %new, %x, %best";
    let lowest_index_of_first_nan = "%better = arith.cmpf ogt, %best, %x : f32\n%nan = arith.cmpf une, %best, %best : f32
        %keep = arith.ori %better, %nan : i1\n%tie = arith.cmpf oeq, %best, %x : f32\n%earlier = arith.cmpi slt, %i, %j : i32
        %first = arith.andi %tie, %earlier : i1\n%stay = arith.ori %keep, %first : i1
        %value = arith.select %keep, %best, %x : f32\n%at = arith.select %stay, %i, %j : i32";
    vec![
        (lowest_index_of_first_nan.into(), true, |best, i, x, j| {
            let keeps = best > x || best.is_nan();
            (if keeps { best } else { x }, if keeps || (best == x && i < j) { i } else { j })
        }),
        (picking("ogt", "arith.maximumf %x, %best"), true, |best, i, x, j| {
            (if x > best || x.is_nan() { x } else { best }, if x > best { j } else { i })
        }),
        (picking("olt", "arith.minimumf %best, %x"), true, |best, i, x, j| {
            (if x < best || x.is_nan() { x } else { best }, if x < best { j } else { i })
        }),
        (picking("ogt", selected), true, |best, i, x, j| if x > best { (x, j) } else { (best, i) }),
        (picking("ogt", "arith.maxnumf %x, %best"), true, |best, i, x, j| (x.max(best), if x > best { j } else { i })),
        (picking("oge", selected), false, |best, i, x, j| if x >= best { (x, j) } else { (best, i) }),
        (picking("ugt", selected), false, |best, i, x, j| if x <= best { (best, i) } else { (x, j) }),
    ]
}

#[test]
fn every_spelling_keeps_its_rules_for_nan_ties_and_initial_values() {
    let element = |flat: usize| VALUES[flat / LENGTH / VALUES.len().pow((flat % LENGTH) as u32) % VALUES.len()];
    let inputs = [Tensor::from_floats(DType::F32, &[ROWS, LENGTH], (0..ROWS * LENGTH).map(element))];
    for (body, is_recognised, step) in spellings() {
        for (initial, position) in VALUES.into_iter().flat_map(|value| [(value, 0.0), (value, 1.0), (value, -1.0)]) {
            let (bits, values, positions) =
                ((initial as f32).to_bits(), format!("tensor<{ROWS}xf32>"), format!("tensor<{ROWS}xi32>"));
            let text = format!(
                "func.func @f(%a: tensor<{ROWS}x{LENGTH}xf32>) -> ({values}, {positions}) {{
                  %v = arith.constant dense<{bits:#x}> : {values}
                  %p = arith.constant dense<{position}> : {positions}
                  %r:2 = linalg.generic {{iterator_types = [\"parallel\", \"reduction\"], indexing_maps =
                      [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i)>, affine_map<(i, j) -> (i)>]}}
                      ins(%a : tensor<{ROWS}x{LENGTH}xf32>) outs(%v, %p : {values}, {positions}) {{
                  ^bb0(%x: f32, %best: f32, %i: i32):
                    %counter = linalg.index 1 : index
                    %j = arith.index_cast %counter : index to i32
                    {body}
                    linalg.yield %value, %at : f32, i32
                  }} -> ({values}, {positions})
                  return %r#0, %r#1 : {values}, {positions}
                }}"
            );
            let graph = lower_text(&text).unwrap().graph;
            let folds = graph.nodes.values().any(|node| matches!(node.op, Op::Fold(..)));
            assert!(initial.is_nan() || folds != is_recognised, "{text}");

            let outputs = evaluate(&graph, &inputs, Order::Blocked).unwrap().tensors();
            for row in 0..ROWS {
                let elements = [0, 1, 2].map(|column| element(row * LENGTH + column));
                let expected =
                    (0..LENGTH).fold((initial, position), |(best, at), j| step(best, at, elements[j], j as f64));
                let actual = (outputs[0].float(row), outputs[1].float(row));
                assert_eq!(format!("{actual:?}"), format!("{expected:?}"), "{elements:?} in {text}");
            }
        }
    }
}
