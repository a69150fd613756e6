//! Single instructions against values worked out from the ISA's definitions.

use bytemuck::{bytes_of_mut, cast_slice_mut};
use lanefold_ptx_emulator::Allocation;

use crate::{run, shape};

/// The result is in `%p0`, `%h0`, `%r0` or `%d0`: whichever the last statement names first.
const SCALARS: &[(&str, u64)] = &[
    ("add.s32 %r0, 0x7fffffff, 1", 0x8000_0000),
    ("add.sat.s32 %r0, 0x7fffffff, 1", 0x7fff_ffff),
    ("sub.u16 %h0, 0, 010", 0xfff8),
    ("mul.hi.s32 %r0, -2, 3", 0xffff_ffff),
    ("mul.hi.u64 %d0, -1, -1", u64::MAX - 1),
    ("mul.wide.s16 %r0, -2, 3", 0xffff_fffa),
    ("mad.wide.u32 %d0, -1, 2, 3", 0x2_0000_0001),
    ("div.s32 %r0, -7, 2", 0xffff_fffd),
    ("div.s64 %d0, 0x8000000000000000, -1", 1 << 63),
    ("rem.u32 %r0, -1, 10", 5),
    ("min.s16 %h0, -1, 1", 0xffff),
    ("min.u16 %h0, -1, 1", 1),
    ("abs.s32 %r0, -5", 5),
    ("dp4a.s32.u32 %r0, 0x01ff0280, 0x04ff0302, 1000", 1000 - 256 + 6 - 255 + 4),
    ("shl.b32 %r0, 1, 32", 0),
    ("shr.s32 %r0, -8, 100", 0xffff_ffff),
    ("shr.u64 %d0, -8, 64", 0),
    ("shf.l.wrap.b32 %r0, 0xab000000, 0x12, 40", 0x12ab),
    ("shf.r.clamp.b32 %r0, 1, 2, 40", 2),
    ("lop3.b32 %r0, 0xf0, 0xcc, 0xaa, 0x1a", 0x1a),
    ("not.b16 %h0, 1", 0xfffe),
    ("popc.b64 %r0, -1", 64),
    ("clz.b32 %r0, 0", 32),
    ("brev.b32 %r0, 3", 0xc000_0000),
    ("bfind.s32 %r0, -5", 2),
    ("bfind.shiftamt.u32 %r0, 0", 0xffff_ffff),
    ("bfe.s32 %r0, 0xf80, 4, 8", 0xffff_fff8),
    ("bfe.s32 %r0, 0x80000000, 28, 8", 0xffff_fff8),
    ("bfe.u32 %r0, 0x80000000, 28, 8", 8),
    ("bfe.s32 %r0, -1, 3, 0", 0),
    ("bfi.b32 %r0, 0xabc, 0x11111111, 24, 12", 0xbc11_1111),
    ("prmt.b32 %r0, 0x33221180, 0x77665544, 0x9872", 0x00ff_7722),
    ("mov.b32 %r0, {1, 2}", 0x2_0001),
    ("mov.b64 %d1, 0x0004000300020001; mov.b64 {_, _, %h0, _}, %d1", 3),
    ("setp.lt.s32 %p0, -1, 0", 1),
    ("setp.lo.u32 %p0, -1, 0", 0),
    ("setp.ne.f32 %p0, 0f7fc00000, 1.0", 0),
    ("setp.neu.f32 %p0, 0f7fc00000, 1.0", 1),
    ("setp.eq.ftz.f32 %p0, 0f00000001, 0.0", 1),
    ("mov.pred %p1, 0; setp.gt.and.s32 %p1|%p0, 1, 2, !%p1", 1),
    ("set.le.f32.f64 %r0, -0.0, 0.0", 0x3f80_0000),
    ("testp.subnormal.f32 %p0, 0f00000001", 1),
    ("mov.pred %p1, 0; selp.b32 %r0, %r9, 4, %p1", 4),
    ("add.rn.f32 %r0, 1.5e+0, 25e-2", 0x3fe0_0000),
    ("add.rm.f32 %r0, 1.0, -1.0", 0x8000_0000),
    ("add.rz.f32 %r0, 0f7f7fffff, 0f7f7fffff", 0x7f7f_ffff),
    ("add.sat.f32 %r0, 0f7fc00000, 1.0", 0),
    ("sub.f32 %r0, 0f7f800000, 0f7f800000", 0x7fff_ffff),
    ("mul.f32 %r0, 0f00800000, 0.5", 0x0040_0000),
    ("mul.ftz.f32 %r0, 0f80800000, 0.5", 0x8000_0000),
    ("mul.rp.f64 %d0, 0d0000000000000001, 0.25", 1),
    ("fma.rn.f32 %r0, 0f3f800001, 0f3f800001, 0fbf800002", 0x2880_0000),
    ("fma.rm.f64 %d0, 0d0000000000000001, -0.5, 1.0", 0x3fef_ffff_ffff_ffff),
    ("rcp.rz.f32 %r0, 3.0", 0x3eaa_aaaa),
    ("div.approx.f32 %r0, 0f7f000000, 0f7f000000", 0),
    ("div.full.f32 %r0, 0f7f000000, 0f7f000000", 0x3f80_0000),
    ("ex2.approx.ftz.f32 %r0, -130.0", 0),
    ("lg2.approx.f32 %r0, 8.0", 0x4040_0000),
    ("rsqrt.approx.f32 %r0, -0.0", 0xff80_0000),
    ("rcp.approx.ftz.f64 %d0, 3.0", 0x3fd5_5555_0000_0000),
    ("max.f32 %r0, 0f7fc00000, 1.0", 0x3f80_0000),
    ("max.NaN.f32 %r0, 1.0, 0f7fc00000", 0x7fff_ffff),
    ("min.f32 %r0, 0.0, -0.0", 0x8000_0000),
    ("copysign.f32 %r0, -1.0, 2.0", 0xc000_0000),
    ("mov.b32 %r1, 0x40003c00; add.f16x2 %r0, %r1, %r1", 0x4400_4000),
    ("mov.b32 %r1, 0xc0003f80; fma.rn.bf16x2 %r0, %r1, %r1, %r1", 0x4000_4000),
    ("mov.b32 %r1, 0xc0003f80; neg.bf16x2 %r0, %r1", 0x4000_bf80),
    ("mov.b32 %r1, 0x180; cvt.s64.s8 %d0, %r1", -128i64 as u64),
    ("cvt.s8.s32 %r0, 0x180", 0xffff_ff80),
    ("cvt.u32.s8 %r0, -1", 0xffff_ffff),
    ("cvt.sat.u8.s32 %h0, 300", 255),
    ("cvt.rzi.s32.f32 %r0, 3e10", 0x7fff_ffff),
    ("cvt.rzi.u32.f32 %r0, -3.0", 0),
    ("cvt.rni.s32.f32 %r0, 2.5", 2),
    ("cvt.rzi.s32.f32 %r0, 0f7fc00000", 0),
    ("cvt.rzi.u64.f32 %d0, 0f7fc00000", 1 << 63),
    ("cvt.rzi.s32.f64 %r0, 0d7ff8000000000000", 1 << 31),
    ("cvt.rmi.f32.f32 %r0, -0.5", 0xbf80_0000),
    ("cvt.rn.f32.u64 %r0, 0x8000008000000001", 0x5f00_0001),
    ("cvt.rz.f32.u32 %r0, -1", 0x4f7f_ffff),
    ("cvt.rn.f16.f32 %h0, 65520.0", 0x7c00),
    ("cvt.rz.f16.f32 %h0, 1e9", 0x7bff),
    ("cvt.rn.f16.f64 %h0, 0d3ff0020000000001", 0x3c01),
    ("cvt.rn.bf16.f32 %h0, 0fffc00000", 0x7fff),
    ("cvt.rn.bf16x2.f32 %r0, 1.0, 0f40018000", 0x3f80_4002),
    ("cvt.rn.relu.f16x2.f32 %r0, -1.0, 2.0", 0x4000),
    ("mov.b16 %h1, 1; cvt.f32.f16 %r0, %h1", 0x3380_0000),
    ("ld.const.s8 %r0, [table+4]", 0xffff_fffe),
    ("ld.const.u32 %r0, [table+12]", 0),
    ("st.local.v2.u16 [stack+4], {1, 2}; cvta.local.u64 %d1, stack; ld.u32 %r0, [%d1+4]", 0x2_0001),
    ("st.shared.u32 [dynamic+60], 9; mov.u32 %r1, dynamic+64; ld.shared.u32 %r0, [%r1+-4]", 9),
    ("st.shared.u32 [tile], 5; atom.shared.cas.b32 %r1, [tile], 5, 6; ld.shared.u32 %r0, [tile]", 6),
    ("st.shared.u32 [tile], 5; red.shared.inc.u32 [tile], 5; atom.shared.exch.b32 %r0, [tile], 1", 0),
    ("st.shared.f32 [tile], 1.0; red.shared.add.f32 [tile], 1.0; ld.shared.u32 %r0, [tile]", 0x4000_0000),
    ("prefetch.global.L2 [%in+4096]; mov.u32 %r0, %dynamic_smem_size", 64),
    ("{ .reg .b32 %t; mov.b32 %t, 3; bra A; A: } { bra A; trap; A: } mov.b32 %r0, %t", 0),
];

#[test]
fn scalar_instructions() {
    for &(code, expected) in SCALARS {
        let stores = [
            ("%p0", "selp.b32 %r0, 1, 0, %p0; st.b32 [%out], %r0;"),
            ("%h0", "st.b16 [%out], %h0;"),
            ("%r0", "st.b32 [%out], %r0;"),
            ("%d0", "st.b64 [%out], %d0;"),
        ];
        let (_, store) = stores.iter().find(|(register, _)| code.contains(register)).unwrap();
        let mut out = 0u64;
        let result =
            run(&format!("{code}; {store}"), shape(1, 1, 0), Allocation::writable(bytes_of_mut(&mut out)), &[]);
        assert_eq!(result.map(|_| out), Ok(expected), "{code}");
    }
}

/// Code that leaves a result in `%r0`, and the value for each lane.
type WarpCase = (&'static str, fn(u32) -> u32);

const WARPS: &[WarpCase] = &[
    ("shfl.sync.bfly.b32 %r0, %t, 5, 31, -1", |lane| lane ^ 5),
    ("shfl.sync.down.b32 %r0, %t, 3, 0x181f, -1", |lane| if lane % 8 < 5 { lane + 3 } else { lane }),
    ("shfl.sync.up.b32 %r0|%p0, %t, 2, 0x1000, -1; @!%p0 mov.b32 %r0, 99", |lane| {
        if lane % 16 < 2 { 99 } else { lane - 2 }
    }),
    ("shfl.sync.idx.b32 %r0, %t, 6, 0x1c1f, -1", |lane| lane / 4 * 4 + 2),
    ("setp.eq.u32 %p0, %t, 7; @%p0 mov.b32 %r1, 42; shfl.sync.idx.b32 %r0, %r1, 7, 31, -1", |_| 42),
    ("setp.lt.u32 %p0, %t, 5; vote.sync.ballot.b32 %r0, !%p0, -1", |_| !31),
    (
        "setp.lt.u32 %p0, %t, 16; selp.b32 %r1, 0xffff, 0xffff0000, %p0; setp.lt.u32 %p1, %t, 20;
         vote.sync.all.pred %p2, %p1, %r1; selp.b32 %r0, 1, 0, %p2",
        |lane| u32::from(lane < 16),
    ),
    ("redux.sync.add.u32 %r0, %t, -1", |_| 496),
    ("sub.s32 %r1, %t, 9; redux.sync.min.s32 %r0, %r1, -1", |_| -9i32 as u32),
    ("mov.b32 %r0, 0; setp.ge.u32 %p0, %t, 3; @%p0 bra A; activemask.b32 %r0; A: add.u32 %r0, %r0, 0", |lane| {
        if lane < 3 { 7 } else { 0 }
    }),
    // The lanes that jump ahead come back to a shuffle at which the others are waiting.
    (
        "mov.b32 %r1, %t; setp.lt.u32 %p0, %t, 16; @%p0 bra FAR; BACK: shfl.sync.bfly.b32 %r0, %r1, 16, 31, -1; bra END;
         FAR: add.u32 %r1, %t, 100; bra BACK; END: add.u32 %r0, %r0, 0",
        |lane| if lane < 16 { lane + 16 } else { lane + 84 },
    ),
    (
        "st.shared.u32 [%slot], %t; bar.warp.sync -1; and.b32 %r1, %t, 7; mov.u32 %r2, tile; \
         mad.lo.u32 %r2, %r1, 16, %r2;
         ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%r0}, [%r2]",
        |lane| lane,
    ),
    (
        "setp.ne.u32 %p0, %t, 3; st.shared.u32 [%slot], 9; createpolicy.fractional.L2::evict_last.b64 %d0;
         cp.async.ca.shared.global.L2::cache_hint [%slot], [%in], 4, %p0, %d0; cp.async.wait_all; \
         ld.shared.u32 %r0, [%slot]",
        |lane| if lane == 3 { 0x0403_0201 } else { 0 },
    ),
    // Three of the four source bytes are read, and the last is filled with zero.
    (
        "cp.async.ca.shared.global [%slot], [%in], 4, 3; cp.async.wait_all; ld.shared.u32 %r0, [%slot]",
        |_| 0x03_0201,
    ),
];

#[test]
fn warp_instructions() {
    for &(code, expected) in WARPS {
        let mut out = [0u32; 32];
        let body = format!("{code}; st.global.b32 [%mine], %r0;");
        let result = run(&body, shape(1, 32, 0), Allocation::writable(cast_slice_mut(&mut out)), &[1, 2, 3, 4]);
        assert_eq!(result.map(|_| out), Ok(std::array::from_fn(|lane| expected(lane as u32))), "{code}");
    }
}
