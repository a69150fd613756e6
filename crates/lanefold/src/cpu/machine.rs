//! This processor: its instruction set, its caches, and the code generator for it.

use std::num::NonZeroU32;
use std::sync::{Arc, LazyLock};

use lanefold_graph::{Error, ErrorKind, Result};
use lanefold_kernel::{Code, CodeError, Features, Kernel};
use lanefold_plan::Cpu;
use lanefold_x86::Isa;

use crate::Target;
use crate::cache::Cache;

/// The most kernels whose machine code is kept for programs that are yet to be compiled.
const CACHED_KERNELS: usize = 2048;

type CodeCache = Cache<(CpuTarget, Kernel), Arc<dyn Code>>;
static CODE: CodeCache = Cache::new(CACHED_KERNELS);

/// Bytes in the first three levels of data cache.
static CACHES: LazyLock<[usize; 3]> = LazyLock::new(|| named_caches().unwrap_or_else(detected_caches));

/// The sizes that `LANEFOLD_CACHE_KIB` gives, such as `48,1024,8192`.
fn named_caches() -> Option<[usize; 3]> {
    let text = std::env::var("LANEFOLD_CACHE_KIB").ok()?;
    let bytes = text.split(',').map(|kib| Some((kib.trim().parse::<NonZeroU32>().ok()?.get() as usize) << 10));
    bytes.collect::<Option<Vec<usize>>>()?.try_into().ok()
}

/// What the processor says, or else the sizes of a common one.
fn detected_caches() -> [usize; 3] {
    #[allow(unused_mut)]
    let mut bytes = [32 << 10, 512 << 10, 16 << 20];
    #[cfg(target_arch = "x86_64")]
    for cache in raw_cpuid::CpuId::new().get_cache_parameters().into_iter().flatten() {
        if cache.cache_type() != raw_cpuid::CacheType::Instruction && (1..=3).contains(&cache.level()) {
            let set = cache.associativity() * cache.physical_line_partitions() * cache.coherency_line_size();
            bytes[usize::from(cache.level()) - 1] = set * cache.sets();
        }
    }
    bytes
}

static CORES: LazyLock<usize> = LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));

/// Examines the processor and builds the encoder's tables, which otherwise adds about a millisecond to the first
/// compile of a process.
pub fn warm_up() {
    LazyLock::force(&CACHES);
    if let Ok(CpuTarget::X86(_)) = CpuTarget::new(&Target::Cpu) {
        lanefold_x86::warm_up();
    }
}

/// A CPU target that runs here.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum CpuTarget {
    X86(Isa),
    Portable,
}

impl CpuTarget {
    pub fn new(target: &Target) -> Result<Self> {
        let isa = match target {
            Target::Avx512 => Isa::avx512(),
            Target::Avx2 => Isa::avx2(),
            Target::Portable => return Ok(Self::Portable),
            _ => return Ok(Isa::avx512().or_else(Isa::avx2).map_or(Self::Portable, Self::X86)),
        };
        let absent = || Error::new(ErrorKind::Target, format!("target: this processor cannot run {target}; use cpu"));
        isa.map(Self::X86).ok_or_else(absent)
    }

    pub fn target(self) -> Target {
        match self {
            Self::X86(isa) if isa.features().vector_bits == 512 => Target::Avx512,
            Self::X86(_) => Target::Avx2,
            Self::Portable => Target::Portable,
        }
    }

    pub fn features(self) -> Features {
        match self {
            Self::X86(isa) => isa.features(),
            Self::Portable => lanefold_portable::features(),
        }
    }

    pub fn description(self) -> Cpu {
        let (Features { vector_bits, dot_bf16, dot_u8_i8, dot_i16, .. }, [l1_bytes, l2_bytes, l3_bytes]) =
            (self.features(), *CACHES);
        let vector_registers = match self {
            Self::X86(isa) => isa.vector_registers(),
            // Of 16, some go to copies: Cranelift's multiply-add overwrites a factor there, and not the sum.
            Self::Portable if cfg!(target_arch = "x86_64") => 12,
            Self::Portable => 32,
        };
        Cpu {
            vector_bits: vector_bits as usize,
            vector_registers,
            cores: *CORES,
            l1_bytes,
            l2_bytes,
            l3_bytes,
            dot_bf16,
            dot_u8_i8,
            dot_i16,
        }
    }

    /// The machine code for `kernel`, which equal kernels share.
    pub fn code(self, kernel: Kernel) -> Result<Arc<dyn Code>> {
        fn shared(code: Result<impl Code + 'static, CodeError>) -> Result<Arc<dyn Code>> {
            let kind = if matches!(code, Err(CodeError::Memory(_))) { ErrorKind::Memory } else { ErrorKind::Internal };
            Ok(Arc::new(code.map_err(|error| Error::new(kind, format!("compile: {error}")))?))
        }
        CODE.get_or_make((self, kernel), |(_, kernel)| match self {
            Self::X86(isa) => shared(lanefold_x86::compile(kernel, isa)),
            Self::Portable => shared(lanefold_portable::compile(kernel)),
        })
    }
}
