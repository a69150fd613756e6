//! The skeleton of independent positions.

use lanefold_kernel::Gpu;
use lanefold_plan::gpu::{Map, Staging, Walk};
use lanefold_scalar as scalar;

use super::guarded::roots;
use super::site::{Site, Unit};
use super::{Block, combine};
use crate::emitter::Emitter;

pub(super) fn lower(e: &mut Emitter<'_>, block: Block<'_>, map: &Map) {
    let roots = roots(&block.launch.stores);
    let mut root = Site::new(e, map.walk.vector);
    // Idle threads run what is hoisted too, and must not read a lone element that is being written over.
    if map.walk.units() * map.walk.lanes() > 1 {
        root.hoist(e, &roots, map.walk.axes());
    }
    let mut sites = sites(e, block, &root, &map.walk, map.unroll);
    if let Some(staging) = &map.staging {
        stage(e, block, staging, map.unroll * map.walk.lanes() / staging.walk.lanes());
        for site in &mut sites {
            for (load, turned) in &staging.loads {
                let stored = site.enter(e, |e, spot| e.read(turned, &spot.point, None));
                let value = scalar::from_stored(&mut e.b, turned.dtype, stored);
                site.assume(e, *load, value);
            }
        }
    }
    sites.iter_mut().for_each(|site| site.fetch(e, &roots));
    sites.iter_mut().for_each(|site| site.store(e, &block.launch.stores));
}

/// The thread's `count` sites in its block's run of `walk`.
fn sites(e: &mut Emitter<'_>, block: Block<'_>, root: &Site, walk: &Walk, count: usize) -> Vec<Site> {
    let (blocks, threads) = (block.launch.blocks, block.launch.threads);
    let base = combine(&mut e.b, &[(block.number, threads * count), (block.thread, 1)]);
    let unit = |at: usize| Unit { base, ahead: at * threads, end: blocks * count * threads };
    (0..count).map(|at| root.at(e, walk, unit(at))).collect()
}

/// Fills the block's tiles in shared memory, with zeros past the end of the domain.
fn stage(e: &mut Emitter<'_>, block: Block<'_>, staging: &Staging, count: usize) {
    let (root, loads): (_, Vec<_>) = (Site::new(e, staging.walk.vector), staging.loads.iter().map(|it| it.0).collect());
    let mut sites = sites(e, block, &root, &staging.walk, count);
    sites.iter_mut().for_each(|site| site.fetch(e, &loads));
    for site in &mut sites {
        for (load, turned) in &staging.loads {
            let stored = site.stored(e, *load, turned.dtype);
            site.enter(e, |e, spot| e.write(turned, &spot.point, stored, false));
        }
    }
    e.b.gpu(Gpu::Barrier);
}
