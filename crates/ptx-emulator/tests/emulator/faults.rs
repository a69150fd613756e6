//! Planted faults, each beside the repair that makes it pass. Two blocks of 64 threads run under several seeds.

use lanefold_ptx_emulator::FaultKind::{self, *};
use lanefold_ptx_emulator::{Allocation, LaunchError};

use crate::{run, shape};

const SEEDS: u64 = 8;

/// Keeps block 0 alone.
macro_rules! one_block {
    ($code:literal) => {
        concat!("setp.ne.u32 %p3, %block, 0; @%p3 exit; ", $code)
    };
}

/// Thread 0 writes its block's word, and the block that arrives second reads both.
macro_rules! ticket {
    ($synchronise:literal) => {
        concat!(
            "setp.ne.u32 %p0, %t, 0; @%p0 exit; mad.wide.u32 %d0, %block, 4, %out; st.global.u32 [%d0], 1; ",
            $synchronise,
            " setp.eq.u32 %p0, %r0, 0; @%p0 exit; ld.global.v2.u32 {%r1, %r2}, [%out];"
        )
    };
}

/// `«faulty¦repaired»` marks the difference between the two kernels.
const CASES: &[(FaultKind, &str)] = &[
    (OutOfRange, "ld.global.u32 %r0, [%in+«16¦12»];"),
    (OutOfRange, "ld.global.u32 %r0, [%in+«-4¦0»];"),
    (OutOfRange, "ld.global.v4.u32 {%r0, %r1, %r2, %r3}, [%in+«16¦0»];"),
    (OutOfRange, "mov.u64 %d0, «0¦%in»; ld.global.u8 %r0, [%d0];"),
    (OutOfRange, "st.shared.u32 [%slot+«260¦256»], 1;"),
    (OutOfRange, "cvt.u64.u32 %d0, %slot; «¦cvta.shared.u64 %d0, %d0;» st.u32 [%d0], 1;"),
    (OutOfRange, "mov.u32 %r0, dynamic; add.u32 %r0, %r0, %t; st.shared.u8 [%r0+«1¦0»], 1;"),
    (OutOfRange, "st.local.u32 [stack+«8¦4»], 1;"),
    (OutOfRange, "ld.const.u32 %r0, [table+«16¦12»];"),
    (OutOfRange, "cp.async.ca.shared.global [%slot], [%in+16], 4, «1¦0»;"),
    (Misaligned, "ld.global.u32 %r0, [%in+«2¦4»];"),
    (Misaligned, "ld.global.v2.u32 {%r0, %r1}, [%in+«4¦8»];"),
    (Misaligned, "st.local.«u64¦u32» [stack], 1;"),
    (Misaligned, "cp.async.ca.shared.global [%slot], [%in+«2¦4»], 4;"),
    (ReadOnly, "red.global.add.u32 [«%in¦%out»], 1;"),
    (UninitialisedMemory, "«¦st.shared.u32 [%slot], 1;» ld.shared.u32 %r0, [%slot];"),
    (UninitialisedMemory, "st.local.«u16¦u32» [stack], 1; ld.local.u32 %r0, [stack];"),
    (
        UninitialisedMemory,
        "setp.«eq¦ge».u32 %p0, %block, 0; @%p0 st.shared.u32 [%slot], 1; ld.shared.u32 %r0, [%slot];",
    ),
    (UninitialisedRegister, "«¦mov.b32 %r1, 0;» add.u32 %r0, %r1, 1;"),
    (UninitialisedRegister, "«¦mov.pred %p0, 0;» @%p0 exit;"),
    (
        UninitialisedRegister,
        "setp.ne.u32 %p0, %t, «40¦64»; @%p0 mov.b32 %r1, 0; mov.b32 %r2, %r1; st.shared.u32 [%slot], %r2;",
    ),
    (
        UninitialisedRegister,
        "setp.gt.u32 %p0, %t, 7; @%p0 exit; shfl.sync.bfly.b32 %r0, %t, «8¦4», 31, -1; not.b32 %r0, %r0;",
    ),
    (Race, "setp.lt.u32 %p0, %t, 32; @%p0 st.shared.u32 [tile], «%t¦1»;"),
    (Race, "st.shared.u32 [«tile¦%slot»], 1;"),
    (Race, "st.shared.u32 [%slot], 1; bar.sync 0; ld.shared.u32 %r0, [tile]; «¦bar.sync 0;» st.shared.u32 [%slot], 2;"),
    (Race, "st.shared.u32 [%slot], 1; «¦bar.warp.sync -1;» setp.eq.u32 %p0, %t, 0; @%p0 ld.shared.u32 %r0, [tile+4];"),
    (
        Race,
        "st.shared.u32 [%slot], 1; setp.eq.u32 %p0, %t, 0; «membar.cta¦bar.sync 0»; @%p0 ld.shared.u8 %r0, [tile+7];",
    ),
    (Race, "«¦mad.wide.u32 %mine, %block, 256, %mine;» st.global.u32 [%mine], 1;"),
    (
        Race,
        "ld.global.u32 %r0, [%out]; or.b32 %r1, %t, %block; setp.eq.u32 %p0, %r1, 0; \
         @%p0 st.global.u8 [%out+«3¦4»], 1;",
    ),
    (Race, "red.«cta¦gpu».global.add.u32 [%out], 1;"),
    (Race, one_block!("st.global.u32 [%mine], 1; «bar.warp.sync -1¦bar.sync 0»; ld.global.u32 %r0, [%out];")),
    (Race, one_block!("st.global.u32 [%mine], 1; bar.sync 0; ld.global«.nc¦».u32 %r0, [%out];")),
    (
        Race,
        "cp.async.ca.shared.global [%slot], [%in], 4; bar.sync 0; «¦cp.async.wait_all;» ld.shared.u32 %r0, [%slot];",
    ),
    (
        Race,
        "cp.async.ca.shared.global [%slot], [%in], 4; «¦cp.async.commit_group;» cp.async.wait_group 0; \
         ld.shared.u32 %r0, [%slot];",
    ),
    (
        Race,
        "cp.async.ca.shared.global [%slot], [%in], 4; cp.async.commit_group; \
         cp.async.ca.shared.global [%slot+256], [%in], 4; \
         cp.async.commit_group; cp.async.wait_group 1; ld.shared.u32 %r0, [%slot+«256¦0»];",
    ),
    (
        Race,
        "cp.async.ca.shared.global [%slot], [%in], 4; bar.sync 0; cp.async.wait_all; \
         «¦bar.sync 0;» ld.shared.u32 %r0, [tile];",
    ),
    (Race, ticket!("«¦fence.acq_rel.gpu;» atom.global.inc.u32 %r0, [%out+8], 1; fence.acq_rel.gpu;")),
    (Race, ticket!("fence.acq_rel.gpu; atom.global.inc.u32 %r0, [%out+8], 1; «¦fence.acq_rel.gpu;»")),
    (Race, ticket!("fence.acq_rel.«cta¦gpu»; atom.global.inc.u32 %r0, [%out+8], 1; fence.acq_rel.gpu;")),
    (Race, ticket!("fence.acq_rel.gpu; atom.global.inc.u32 %r0, [%out+8], 1; fence.acq_rel.«cta¦gpu»;")),
    (Race, ticket!("atom.«release¦acq_rel».gpu.global.inc.u32 %r0, [%out+8], 1;")),
    (Race, ticket!("membar.gl; «st.global.u32 [%d0], 2;¦» atom.global.inc.u32 %r0, [%out+8], 1; membar.gl;")),
    // One thread's release covers the rest of its block only after a barrier.
    (
        Race,
        "mad.wide.u32 %mine, %block, 256, %mine; st.global.u32 [%mine+16], 1; \
         «¦bar.sync 0;» setp.ne.u32 %p0, %t, 0; @%p0 exit; \
         atom.acq_rel.gpu.global.inc.u32 %r0, [%out], 1; setp.eq.u32 %p0, %r0, 0; @%p0 exit; \
         ld.global.u32 %r0, [%out+20]; ld.global.u32 %r0, [%out+276];",
    ),
    // One warp spins on a flag that the other sets.
    (
        Race,
        one_block!(
            "setp.eq.u32 %p0, %t, 32; @%p0 st.global.u32 [%out+4], 1; @%p0 st.release.cta.global.u32 [%out], 1; \
             setp.ne.u32 %p0, %t, 0; @%p0 exit; SPIN: ld.«relaxed¦acquire».cta.global.u32 %r0, [%out]; \
             setp.eq.u32 %p1, %r0, 0; @%p1 bra SPIN; ld.global.u32 %r0, [%out+4];"
        ),
    ),
    (DivergentBarrier, "setp.ge.u32 %p0, %t, «60¦64»; @%p0 exit; bar.sync 0;"),
    (DivergentBarrier, "setp.lt.u32 %p0, %t, «32¦64»; @%p0 bar.sync 0;"),
    (DivergentBarrier, "setp.lt.u32 %p0, %t, «5¦0»; @%p0 bar.sync 0;"),
    (DivergentBarrier, "setp.lt.u32 %p0, «%t¦%block», 32; @%p0 bra A; bar.sync 0; exit; A: bar.sync 0;"),
    (DivergentBarrier, "setp.lt.u32 %p0, %t, 3; @%p0 bra A; «bar.sync 0;¦» A: bar.sync 0;"),
    (DivergentBarrier, "setp.lt.u32 %p0, %t, 16; @%p0 shfl.sync.bfly.b32 %r0, %t, 1, 31, «-1¦0xffff»;"),
    (DivergentBarrier, "redux.sync.add.u32 %r0, %t, «0xffff¦-1»;"),
    (Trap, "setp.eq.u32 %p0, %t, «63¦64»; @%p0 trap;"),
    (InstructionLimit, "A: «bra A;¦»"),
];

fn variant(code: &str, repaired: bool) -> String {
    let (before, rest) = code.split_once('«').unwrap();
    let (choices, after) = rest.split_once('»').unwrap();
    let (fault, repair) = choices.split_once('¦').unwrap();
    [before, if repaired { repair } else { fault }, after].concat()
}

#[test]
fn planted_faults_are_found_and_their_repairs_pass() {
    for &(kind, code) in CASES {
        let [faulty, repaired] = [false, true].map(|repaired| variant(code, repaired));
        let outcome = |body, seed| run(body, shape(2, 64, seed), Allocation::writable(&mut [0; 1024]), &[0; 16]);
        let mut found = Vec::new();
        for seed in 0..SEEDS {
            assert_eq!(outcome(&repaired, seed).err(), None, "{repaired}");
            match outcome(&faulty, seed) {
                Err(LaunchError::Fault(fault)) if fault.line == 2 => found.push(fault.kind),
                other => panic!("{faulty}\nseed {seed}: {other:?}"),
            }
        }
        // A read that wins its race finds nothing there.
        found.retain(|&found| (kind, found) != (Race, UninitialisedMemory));
        found.dedup();
        assert_eq!(found, [kind], "{faulty}");
    }
}

#[test]
fn a_fault_names_both_accesses() {
    let body = "setp.eq.u32 %p0, %block, 1; setp.eq.and.u32 %p1, %t, 3, %p0; setp.eq.and.u32 %p2, %t, 4, %p0;
                @%p1 st.global.u32 [%out+8], 1;
                @%p2 ld.global.u16 %r0, [%out+10];";
    let error = run(body, shape(2, 32, 0), Allocation::writable(&mut [0; 16]), &[]).unwrap_err();
    assert_eq!(
        error.to_string(),
        "launch: race at PTX line 4, block [1, 0, 0], thread [4, 0, 0]: 2 bytes at offset 10 of allocation 0 were \
         written by block [1, 0, 0], thread [3, 0, 0] at line 3, and nothing orders the two"
    );
}

#[test]
fn the_seed_alone_decides_the_order_of_warps_and_blocks() {
    let body = "mad.lo.u32 %r1, %block, 128, %t; atom.global.exch.b32 %r0, [%out], %r1;";
    let last_thread = |seed| {
        let mut out = [0; 4];
        run(body, shape(2, 128, seed), Allocation::writable(&mut out), &[]).unwrap();
        out[0]
    };
    let winners: std::collections::BTreeSet<_> = (0..64).map(last_thread).collect();
    assert_eq!(winners.len(), 8);
    assert!((0..8).all(|seed| last_thread(seed) == last_thread(seed)));
}
