//! Machine code, and the memory that it lives in.

use std::sync::Mutex;

use cranelift_codegen::Context;
use cranelift_codegen::isa::OwnedTargetIsa;
use cranelift_jit::{JITBuilder, JITModule};
use cranelift_module::{Module, ModuleResult, default_libcall_names};
use lanefold_kernel::{Code, Entry, Kernel};

use crate::translate::translate;

/// A compiled kernel. Dropping it frees the code.
pub struct Executable {
    entry: Entry,
    /// Only `drop` touches the module. The lock is there because a module is not `Sync`.
    module: Mutex<Option<JITModule>>,
    /// Cranelift gives text only while it compiles, so [`Code::assembly`] compiles this again.
    kernel: Kernel,
    isa: OwnedTargetIsa,
}

impl Executable {
    #[allow(clippy::result_large_err)]
    pub(crate) fn new(kernel: &Kernel, isa: OwnedTargetIsa) -> ModuleResult<Self> {
        let mut module = JITModule::new(JITBuilder::with_isa(isa.clone(), default_libcall_names()));
        let mut context = Context::for_function(translate(kernel, isa.default_call_conv()));
        let id = module.declare_anonymous_function(&context.func.signature)?;
        module.define_function(id, &mut context)?;
        module.finalize_definitions()?;
        // SAFETY: the function takes four 64-bit arguments in the host's C convention, and returns nothing.
        let entry = unsafe { std::mem::transmute::<*const u8, Entry>(module.get_finalized_function(id)) };
        Ok(Self { entry, module: Mutex::new(Some(module)), kernel: kernel.clone(), isa })
    }
}

impl Code for Executable {
    fn entry(&self) -> Entry {
        self.entry
    }

    fn assembly(&self) -> String {
        let mut context = Context::for_function(translate(&self.kernel, self.isa.default_call_conv()));
        context.set_disasm(true);
        let code = context.compile(&*self.isa, &mut Default::default()).expect("this kernel compiled before");
        code.vcode.clone().unwrap_or_default()
    }
}

impl Drop for Executable {
    fn drop(&mut self) {
        if let Ok(Some(module)) = self.module.get_mut().map(Option::take) {
            // SAFETY: an entry point may be called only while its `Code` lives.
            unsafe { module.free_memory() }
        }
    }
}
