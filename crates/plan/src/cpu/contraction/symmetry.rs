//! A matrix times its own transpose, of which one triangle is computed and stored twice.
//!
//! A sum and its mirror image add the same products in the same order. So where tiles cross the diagonal, and both are
//! computed, each position is written twice with the same bits.

use lanefold_graph::{Affine, IndexMap};
use rustc_hash::FxHashMap;

use super::factors::Axes;
use crate::{Access, Contraction, Expr, ExprId, Group, Kind, Store};

/// The shortest side of the result, and the shortest sum, for which half the products outweigh the scattered stores.
const LEAST_SIDE: usize = 96;
const LEAST_DEPTH: usize = 64;

/// The group's stores for the mirror image of each position, if its sums are symmetric and that is worth using.
pub(super) fn mirrored_stores(group: &mut Group, contraction: &Contraction, axes: &Axes) -> Option<Vec<Store>> {
    let [rows, columns] = axes.main.map(|axis| group.axes[axis].extent);
    // A write in place must be made only once.
    let is_in_place = group.loads().any(|load| group.stores.iter().any(|store| store.access.memory == load.memory));
    if rows != columns || rows < LEAST_SIDE || group.volume(axes.summed()) < LEAST_DEPTH || is_in_place {
        return None;
    }
    let mut swap: IndexMap = (0..group.axes.len()).map(Affine::axis).collect();
    swap.swap(axes.main[0], axes.main[1]);
    let [left, right] = contraction.factors.map(|factor| factor.value);
    let stores = group.stores.clone();
    (mirrored(group, left, contraction.sum, &swap) == right).then(|| {
        let mirror = |Store { access, value }| Store {
            access: Access { address: access.address.compose(&swap), ..access },
            value: mirrored(group, value, contraction.sum, &swap),
        };
        stores.into_iter().map(mirror).collect()
    })
}

/// `root` at the position that `swap` gives, where `sum` is the same.
fn mirrored(group: &mut Group, root: ExprId, sum: ExprId, swap: &[Affine]) -> ExprId {
    let exprs = &mut group.exprs;
    let mut images = FxHashMap::from_iter([(sum, sum)]);
    for id in exprs.needed([root], |id| id == sum).into_iter().filter(|&id| id != sum) {
        let Expr { mut kind, mut operands, dtype } = exprs[id].clone();
        if let Kind::Index(function) | Kind::Load(Access { address: function, .. }) = &mut kind {
            *function = function.compose(swap);
        }
        operands.iter_mut().for_each(|operand| *operand = images[operand]);
        images.insert(id, exprs.add(kind, &operands, dtype));
    }
    images[&root]
}
