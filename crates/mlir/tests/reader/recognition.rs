//! Bodies become the primitives that the other front ends build.

use lanefold_graph::{Graph, Op};

use crate::lower_text;

/// The work in `graph`, leaving out what only names or rearranges values.
fn work(graph: &Graph) -> String {
    let live = graph.live();
    let names = graph.nodes.iter().filter(|node| live.contains(node.0)).filter_map(|(_, node)| match &node.op {
        Op::Input(_) | Op::Splat(_) | Op::View(_) => None,
        Op::Reduce(reducer, _) => Some(format!("reduce-{}", reducer.name())),
        Op::Window(reducer, _) => Some(format!("window-{}", reducer.name())),
        Op::Contract(_) => Some(format!("contract-{}", graph[node.operands[0]].dtype)),
        op => Some(op.name().into()),
    });
    names.collect::<Vec<_>>().join(" ")
}

/// A generic over the loops `i`, `j` and `k` that reads `%a` and `%b`, and whose body ends by defining `%r`.
fn generic(maps: [&str; 3], [a, b, result]: [&str; 3], initial: &str, before: &str, body: &str) -> String {
    let maps = maps.map(|map| format!("affine_map<(i, j, k) -> ({map})>")).join(", ");
    let [x, y, z] = [a, b, result].map(|ty| ty.rsplit('x').next().unwrap());
    let (operand, padded) = if before.is_empty() { ("%a", a.into()) } else { ("%padded", a.replace("8x", "10x")) };
    format!(
        "func.func @f(%a: tensor<{a}>, %b: tensor<{b}>) -> tensor<{result}> {{
          %initial = arith.constant dense<{initial}> : tensor<{result}>
          {before}
          %0 = linalg.generic {{indexing_maps = [{maps}], iterator_types = [\"parallel\", \"parallel\", \"reduction\"]}}
              ins({operand}, %b : tensor<{padded}>, tensor<{b}>) outs(%initial : tensor<{result}>) {{
          ^bb0(%x: {x}, %y: {y}, %z: {z}):
            {body}
            linalg.yield %r : {z}
          }} -> tensor<{result}>
          return %0 : tensor<{result}>
        }}"
    )
}

#[test]
fn bodies_are_recognised() {
    const LOWEST: &str = "0xFF800000";
    let rows = |initial, body| {
        generic(["i, j, k", "i, j, k", "i, j"], ["2x3x4xf32", "2x3x4xf32", "2x3xf32"], initial, "", body)
    };
    let product = |types, initial, body| generic(["i, k", "k, j", "i, j"], types, initial, "", body);
    let pool = |fill: &str, initial, body| {
        let pad = format!(
            "%fill = arith.constant {fill} : f32
            %padded = tensor.pad %a low[0, 1] high[0, 1] {{ ^bb0(%i: index, %j: index): tensor.yield %fill : f32 }}
                : tensor<2x8xf32> to tensor<2x10xf32>"
        );
        generic(["i, j * 2 + k", "k", "i, j"], ["2x8xf32", "3xf32", "2x4xf32"], initial, &pad, body)
    };
    let (sum, max) = ("%r = arith.addf %z, %x : f32", "%r = arith.maximumf %x, %z : f32");
    let dot = "%p = arith.mulf %x, %y : f32\n%r = arith.addf %p, %z : f32";
    let mixed = "%u = arith.extui %x : i8 to i32\n%s = arith.extsi %y : i8 to i32
        %p = arith.muli %u, %s : i32\n%r = arith.addi %z, %p : i32";
    let cases = [
        (rows("0.0", sum), "reduce-sum"),
        (rows("-0.0", sum), "reduce-sum"),
        (rows("1.0", sum), "reduce-sum add"),
        (rows("1.0", "%r = arith.mulf %z, %x : f32"), "reduce-prod"),
        (rows(LOWEST, max), "reduce-max"),
        (rows("0.0", max), "reduce-max max"),
        (rows(LOWEST, "%r = arith.maxnumf %x, %z : f32"), "ne select reduce-max"),
        (rows("0.0", dot), "mul reduce-sum"),
        (rows("0.0", "%r = arith.subf %x, %z : f32"), "fold"),
        (product(["2x4xf32", "4x3xf32", "2x3xf32"], "0.0", dot), "contract-float32"),
        (product(["2x4xf32", "4x3xf32", "2x3xf32"], "2.0", dot), "contract-float32 add"),
        (product(["2x4xi8", "4x3xi8", "2x3xi32"], "0", mixed), "cast contract-uint8"),
        (pool(LOWEST, LOWEST, max), "window-max"),
        (pool("-9.0", "-9.0", max), "window-max max"),
        (pool("0.0", LOWEST, max), "pad window-max"),
        (pool("0.0", "0.0", sum), "window-sum"),
        (pool("1.0", "1.0", sum), "pad window-sum add"),
    ];
    for (text, expected) in cases {
        assert_eq!(work(&lower_text(&text).unwrap().graph), expected, "{text}");
    }
}

#[test]
fn tensor_operations_are_recognised() {
    let insert =
        |into, at| format!("tensor.insert_slice %a into {into}[{at}] [2] [1] : tensor<2xf32> into tensor<4xf32>");
    let generate =
        |body| format!("%r = tensor.generate {{ ^bb0(%i: index): {body} tensor.yield %x : f32 }} : tensor<4xf32>");
    let cases = [
        (format!("%r = {}", insert("%blank", 1)), "pad"),
        (format!("%0 = {}\n%r = {}", insert("%blank", 2), insert("%0", 0)), "concat"),
        (format!("%r = {}", insert("%b", 1)), "update"),
        (generate("%j = affine.apply affine_map<(i) -> (3 - i)>(%i) %x = tensor.extract %b[%j] : tensor<4xf32>"), ""),
        ("%0 = math.exp %b : tensor<4xf32>\n%r = util.optimization_barrier %0 : tensor<4xf32>".into(), "exp barrier"),
    ];
    for (body, expected) in cases {
        let text = format!(
            "func.func @f(%a: tensor<2xf32>, %b: tensor<4xf32>) -> tensor<4xf32> {{
              %blank = tensor.empty() : tensor<4xf32>\n{body}\nreturn %r : tensor<4xf32> }}"
        );
        assert_eq!(work(&lower_text(&text).unwrap().graph), expected, "{body}");
    }
}
