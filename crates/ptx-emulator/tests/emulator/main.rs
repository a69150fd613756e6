//! The emulator's tests, and the small kernel that most of them fill in.

mod compiled;
mod faults;
mod instructions;
mod refusals;
mod rounding;

use lanefold_ptx_emulator::{Allocation, Counters, Launch, LaunchError, Module};

/// A kernel whose `body` starts on line 2. `%t` and `%block` are the thread's and block's x, `%out` and `%in` point at
/// allocations 0 and 1, `%mine` at the thread's word of `%out`, and `%slot` at its word of the shared `tile`.
fn kernel(body: &str) -> String {
    format!(
        ".version 7.8 .target sm_80 .address_size 64 .const .align 4 .u32 table[4] = {{7, -2}}; \
         .extern .shared .align 16 .b8 dynamic[]; .entry test(.param .u64 out, .param .u64 in) {{ \
         .reg .pred %p<4>; .reg .b16 %h<4>; .reg .b32 %r<10>, %t, %block, %slot; .reg .b64 %d<4>, %out, %in, %mine; \
         .shared .align 16 .b8 tile[512]; .local .align 4 .b8 stack[8]; \
         ld.param.u64 %out, [out]; ld.param.u64 %in, [in]; mov.u32 %t, %tid.x; mov.u32 %block, %ctaid.x; \
         mad.wide.u32 %mine, %t, 4, %out; mov.u32 %slot, tile; mad.lo.u32 %slot, %t, 4, %slot;\n{body}\n}}"
    )
}

/// Parameters that point at the first `allocations`, followed by 32-bit `words`.
fn parameters(allocations: usize, words: &[u32]) -> Vec<u8> {
    let pointers = (0..allocations).flat_map(|index| Allocation::address(index).to_le_bytes());
    pointers.chain(words.iter().flat_map(|word| word.to_le_bytes())).collect()
}

fn shape(blocks: u32, threads: u32, seed: u64) -> Launch<'static> {
    Launch { grid: [blocks, 1, 1], block: [threads, 1, 1], seed, ..Launch::default() }
}

fn run(body: &str, launch: Launch, out: Allocation, input: &[u8]) -> Result<Counters, LaunchError> {
    let module = Module::parse(&kernel(body)).unwrap_or_else(|error| panic!("{error}\n{body}"));
    let launch =
        Launch { parameters: &parameters(2, &[]), dynamic_shared_bytes: 64, instruction_limit: 100_000, ..launch };
    module.launch("test", &launch, &mut [out, Allocation::read_only(input)])
}
