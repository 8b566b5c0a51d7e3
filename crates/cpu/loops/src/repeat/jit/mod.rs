//! Machine code for a loop, from Cranelift.
//!
//! Leaves on tiny arrays are unrolled, so that their values stay in the processor's registers and moving them costs
//! nothing. The code calls the interpreter for the other leaves, and the interpreter's own primitives for functions such as
//! `exp`. It never traps. Cranelift's optimiser is off, since it would fold constants without flushing subnormals.
//!
//! - `control` translates loops and branches, and `leaf` the steps between them.
//! - `arithmetic` has the instructions for each operation, and `lanes` puts elements where those need them.

mod arithmetic;
mod calls;
mod control;
mod lanes;
mod leaf;

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering};

use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext};
use cranelift_jit::{JITBuilder, JITModule};
use cranelift_module::{Module, default_libcall_names};
use parking_lot::Mutex;
use simtpu_status::Result;
use simtpu_support::simd::InstructionSet;

use self::control::Translator;
use super::machine::Machine;
use super::program::Program;

/// The fuel that the interpreter burns in the time that it takes to compile: to start, and for each instruction.
const START_FUEL: i64 = 200_000;
const INSTRUCTION_FUEL: i64 = 3_000;
/// The first time in a process, the compiler itself must be read from disk.
const FIRST_START_FUEL: i64 = 4_000_000;
/// Bounds the time of compiling. Leaves beyond it are left to the interpreter.
const MAX_INSTRUCTIONS: usize = 50_000;

static HAS_COMPILED: AtomicBool = AtomicBool::new(false);

/// Takes the machine, its addresses and its counters. Returns whether the loop has ended.
type Entry = unsafe extern "C" fn(*mut Machine, *const Cell<*mut u8>, *const Cell<i64>) -> bool;

/// It holds addresses of primitives and constants in its program, and so must not outlive that.
pub struct Code {
    entry: Entry,
    _memory: Mutex<CodeMemory>,
}

struct CodeMemory(Option<JITModule>);

impl Drop for CodeMemory {
    fn drop(&mut self) {
        if let Some(module) = self.0.take() {
            // SAFETY: only the code that owns this memory has its address, and running that borrows it.
            unsafe { module.free_memory() };
        }
    }
}

/// What compiling a program is worth in fuel.
pub fn cost(program: &Program) -> i64 {
    let instructions = program.leaves.iter().map(|leaf| leaf::instructions(program, leaf).unwrap_or(4)).sum::<usize>();
    let start = if HAS_COMPILED.load(Ordering::Relaxed) { START_FUEL } else { FIRST_START_FUEL };
    start + INSTRUCTION_FUEL * instructions.min(MAX_INSTRUCTIONS) as i64
}

impl Code {
    /// `None` if the system refuses executable memory, or the processor has no fused multiply-add.
    pub fn compile(program: &Program) -> Option<Self> {
        if !InstructionSet::widest().has_fma() {
            return None;
        }
        HAS_COMPILED.store(true, Ordering::Relaxed);
        let verifies = if cfg!(debug_assertions) { "true" } else { "false" };
        let flags = [("enable_verifier", verifies), ("enable_probestack", "true"), ("probestack_strategy", "inline")];
        let mut memory = CodeMemory(None);
        let module = memory.0.insert(JITModule::new(JITBuilder::with_flags(&flags, default_libcall_names()).ok()?));

        let (mut context, mut scratch) = (module.make_context(), FunctionBuilderContext::new());
        let builder = FunctionBuilder::new(&mut context.func, &mut scratch);
        Translator::translate(program, builder).finalize(module.target_config());
        let function = module.declare_anonymous_function(&context.func.signature).ok()?;
        let defined = module.define_function(function, &mut context);
        debug_assert!(defined.is_ok(), "{defined:?}");
        defined.ok()?;
        module.finalize_definitions().ok()?;
        // SAFETY: the translator has given the function this signature, in the host's calling convention.
        let entry = unsafe { std::mem::transmute::<*const u8, Entry>(module.get_finalized_function(function)) };
        Some(Self { entry, _memory: Mutex::new(memory) })
    }

    /// Does what [`Machine::interpret`] does, for a machine of the program that was compiled.
    pub fn run(&self, machine: &mut Machine, fuel: i64) -> Result<bool> {
        machine.counters[0].set(fuel);
        let (addresses, counters) = (machine.addresses.as_ptr(), machine.counters.as_ptr());
        // SAFETY: the code touches only what the program's steps do, and clamps every index as they do.
        let is_finished = unsafe { (self.entry)(machine, addresses, counters) };
        machine.failure.take().map_or(Ok(is_finished), Err)
    }
}
