//! Queues one core's run of an executable.

use std::collections::HashMap;
use std::ffi::{c_int, c_void};

use simtpu_status::{Result, ensure, internal};

use crate::argument::await_arguments;
use crate::sys::{
    Plain, SE_DeviceMemoryAllocator, SE_ExecutableRunOptions, SE_ExecutionOutput, SE_ScopedDeviceMemory, Scratch,
    TF_Status, entry, guard, int,
};
use crate::{Allocator, Argument, DeviceAssignment, DeviceMemory, Executable, ShapedBuffer, Stream, TpuExecutor};

/// Where one core's run goes.
pub(crate) struct Launch<'a> {
    pub stream: &'a Stream,
    pub allocator: &'a dyn Allocator,
    pub assignment: Option<&'a DeviceAssignment>,
    pub run_id: u64,
}

impl Launch<'_> {
    fn raw(&self, scratch: &mut Scratch) -> SE_ExecutableRunOptions {
        SE_ExecutableRunOptions {
            stream: self.stream.handle().raw(),
            device_assignment: scratch.assignment(self.assignment),
            run_id: self.run_id as i64,
            ..SE_ExecutableRunOptions::default()
        }
    }
}

/// The memory that a result may be made of, by address: what was donated, and what the library has asked for.
struct ResultMemory<'a> {
    executor: &'a TpuExecutor,
    allocator: &'a dyn Allocator,
    blocks: HashMap<usize, DeviceMemory>,
}

unsafe extern "C" fn allocate_result(
    context: *mut c_void,
    _device_ordinal: c_int,
    size: u64,
    _retry_on_failure: bool,
    _memory_space: i64,
    result: *mut SE_ScopedDeviceMemory,
    status: *mut TF_Status,
) {
    // SAFETY: the library calls this only within `Executable::launch`, with its context and with room for the result.
    let (memory, result) = unsafe { (&mut *context.cast::<ResultMemory>(), &mut *result) };
    let outcome = guard("the allocator", || {
        let block = memory.executor.allocate_with(memory.allocator, size)?;
        result.wrapped = block.base();
        ensure!(memory.blocks.insert(block.address(), block).is_none(), "the allocator gave memory that is in use");
        Ok(())
    });
    if let Err(error) = outcome {
        memory.executor.library().set_status(status, &error);
    }
}

impl Executable {
    /// Queues a run on the stream's device, and returns the result's buffer at once.
    ///
    /// A program of several cores is queued once on each of its devices, and their nth runs meet in collectives.
    pub fn execute_async<'a>(
        &self,
        stream: &Stream,
        arguments: impl IntoIterator<Item = Argument<'a>>,
    ) -> Result<ShapedBuffer> {
        let launch = Launch { stream, allocator: stream.executor().platform(), assignment: None, run_id: 0 };
        self.launch(launch, arguments.into_iter().collect())
    }

    pub(crate) fn launch(&self, launch: Launch, arguments: Vec<Argument>) -> Result<ShapedBuffer> {
        let (library, stream, executor) = (self.library(), launch.stream, launch.stream.executor());
        self.executor().check_platform(executor, "the stream")?;
        let assignment =
            DeviceAssignment::of_run(executor, self.grid(), launch.assignment.or(self.device_assignment()))?;
        let launch = Launch { assignment: Some(&assignment), ..launch };
        let buffers: Vec<_> = arguments.iter().map(Argument::buffer).collect();
        await_arguments(stream, self.parameter_shapes(), &buffers)?;

        let mut memory = ResultMemory { executor, allocator: launch.allocator, blocks: HashMap::new() };
        for donated in arguments.iter().filter(|argument| argument.is_donated()).map(Argument::buffer) {
            donated.await_reads(stream)?;
            memory.blocks.extend(donated.memory().iter().map(|block| (block.address(), block.clone())));
        }
        let (mut scratch, mut output) = (Scratch::default(), SE_ExecutionOutput::default());
        let allocator = SE_DeviceMemoryAllocator {
            ctx: (&raw mut memory).cast(),
            allocate: Some(allocate_result),
            ..SE_DeviceMemoryAllocator::default()
        };
        let options = SE_ExecutableRunOptions { allocator, ..launch.raw(&mut scratch) };
        let mut inputs: Vec<_> = arguments.iter().map(|argument| argument.raw(&mut scratch)).collect();
        let count = int(inputs.len(), "the number of arguments")?;
        let execute = entry!(library, TpuExecutable_ExecuteAsyncOnStreamFn);
        // SAFETY: `scratch` backs the options and the inputs, and `memory` outlives the call.
        library.with_status(|status| unsafe {
            execute(self.handle.raw(), &options, inputs.as_mut_ptr(), count, &mut output, status);
        })?;
        // SAFETY: the library has filled the output, which is not used after it is destroyed.
        let nodes: Option<Vec<_>> = unsafe {
            let bases = std::slice::from_raw_parts(output.result.bases, output.result.count);
            let nodes = bases.iter().map(|base| memory.blocks.remove(&base.opaque.addr())).collect();
            entry!(library, SimTpu_DestroyExecutionOutputFn)(&mut output);
            nodes
        };
        let nodes = nodes.ok_or_else(|| internal!("the result is in memory that was neither allocated nor donated"))?;
        ShapedBuffer::computed_from(stream, &buffers, self.result_shape().clone(), nodes)
    }

    /// Stands in for a launch that cannot be made, so that the other cores of the run do not wait for it.
    pub(crate) fn abandon(&self, launch: &Launch) -> Result<()> {
        let (abandon, mut scratch) = (entry!(self.library(), SimTpu_AbandonRunFn), Scratch::default());
        let options = launch.raw(&mut scratch);
        // SAFETY: `scratch` backs the options.
        self.library().with_status(|status| unsafe { abandon(self.handle.raw(), &options, status) })
    }
}
