//! `TpuExecutable_ExecuteAsyncOnStream`: checks the arguments, finds memory for the result, and queues the run.

use std::collections::{HashMap, HashSet};
use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::ptr::null_mut;

use simtpu_array::Shape;
use simtpu_device::Region;
use simtpu_runtime::Executable;
use simtpu_status::{Context, Result, ensure, invalid};

use super::abi::{
    SE_DeviceMemoryAllocator, SE_DeviceMemoryBase, SE_Executable, SE_ExecutableRunOptions, SE_ExecutionInput,
    SE_ExecutionOutput, SE_MaybeOwningDeviceMemory, SE_ScopedDeviceMemory, TF_Status, XLA_Shape, XLA_ShapeIndex,
    XLA_ShapedBuffer,
};
use super::config::read_assignment;
use super::device::Executor;
use super::executable::{Compiled, EXECUTABLES};
use super::heap;
use super::launch::{Operands, Run};
use super::layout::device_bytes;
use super::status::{self, boundary};
use super::stream::{DeviceStream, STREAMS};
use super::transfer::admits;
use super::value::DeviceValue;
use crate::ffi::{or_log, raw};

/// An argument, and who owns each of its nodes.
struct Argument {
    value: DeviceValue,
    nodes: Vec<Node>,
}

struct Node {
    buffer: SE_MaybeOwningDeviceMemory,
    /// Donated, but still the host's to free.
    is_kept_by_host: bool,
    is_reused: bool,
}

impl Argument {
    /// # Safety
    /// `input` is null or filled.
    unsafe fn read(executor: &Executor, input: *const SE_ExecutionInput, parameter: &Shape) -> Result<Self> {
        // SAFETY: promised by the caller.
        let (shape, buffers, kept) = unsafe {
            let input = raw::borrow(input, "it")?;
            let shape = XLA_Shape::read(&input.shape_tree.shape, "its shape")?;
            let buffers = raw::slice(input.shape_tree.buffers, shape.nodes().count(), "buffers")?;
            let count = raw::count(input.unowned_indices_size, "unowned_indices_size")?;
            let kept = raw::slice(input.unowned_indices, count, "unowned_indices")?.iter();
            let kept = kept.map(|index| node_number(&shape, &index.read()?)).collect::<Result<Vec<_>>>()?;
            (shape, buffers, kept)
        };
        ensure!(admits(parameter, &shape), "the executable takes {parameter}, but got {shape}");
        let bases: Vec<_> = buffers.iter().map(|buffer| buffer.memory).collect();
        let node = |(number, &buffer)| Node { buffer, is_kept_by_host: kept.contains(&number), is_reused: false };
        let nodes = buffers.iter().enumerate().map(node).collect();
        Ok(Self { value: DeviceValue::new(&executor.device, shape, &bases)?, nodes })
    }

    /// Each array of argument `index`, with that index.
    fn leaves((index, Self { value, nodes }): (usize, &mut Self)) -> impl Iterator<Item = (usize, &mut Node, &Region)> {
        let nodes = value.shape().nodes().zip(nodes).filter_map(|(shape, node)| shape.as_leaf().and(Some(node)));
        nodes.zip(value.leaves()).map(move |(node, (_, region))| (index, node, region))
    }
}

/// The position in pre-order of the node at `path`.
fn node_number(shape: &Shape, path: &[usize]) -> Result<usize> {
    let node = shape.at(path).ok_or_else(|| invalid!("{shape} has no element {path:?}"))?;
    Ok(shape.nodes().take_while(|&other| !std::ptr::eq(other, node)).count())
}

impl XLA_ShapeIndex {
    fn new(path: &[usize]) -> Result<Self> {
        let indices = std::array::from_fn(|depth| MaybeUninit::new(path.get(depth).map_or(0, |&index| index as i64)));
        ensure!(path.len() <= indices.len(), "the aliased result {path:?} nests deeper than a shape index can say");
        Ok(Self { indices, count: path.len() as i64 })
    }

    /// # Safety
    /// The first `count` indices are filled.
    unsafe fn read(&self) -> Result<Vec<usize>> {
        let indices = self.indices.get(..raw::count(self.count, "a shape index's count")?);
        let indices = indices.ok_or_else(|| invalid!("a shape index cannot have {} parts", self.count))?;
        // SAFETY: promised by the caller.
        indices.iter().map(|index| raw::count(unsafe { index.assume_init() }, "a shape index")).collect()
    }
}

/// The new memory of a result, which goes back where it came from unless the call succeeds.
struct NewMemory<'a> {
    executor: &'a Executor,
    allocator: SE_DeviceMemoryAllocator,
    blocks: Vec<SE_DeviceMemoryBase>,
}

/// Lends the host's function a status, and returns what it leaves there.
fn with_status(call: impl FnOnce(*mut TF_Status)) -> Result<()> {
    let status = status::give(Ok(()))?;
    call(status);
    status::take(status)?
}

impl NewMemory<'_> {
    fn allocate(&mut self, size: u64, program: &str) -> Result<SE_DeviceMemoryBase> {
        let block = match self.allocator.allocate {
            None => {
                SE_DeviceMemoryBase::allocate(&self.executor.device, size, 0, format_args!("a result of `{program}`"))?
            }
            Some(allocate) => {
                let (ctx, ordinal, mut scoped) =
                    (self.allocator.ctx, self.executor.ordinal, SE_ScopedDeviceMemory::default());
                // SAFETY: the host gave this function for this context.
                with_status(|status| unsafe { allocate(ctx, ordinal, size, true, 0, &mut scoped, status) })?;
                scoped.wrapped
            }
        };
        self.blocks.push(block);
        Ok(block)
    }
}

impl Drop for NewMemory<'_> {
    fn drop(&mut self) {
        let (ctx, ordinal) = (self.allocator.ctx, self.executor.ordinal);
        for block in &mut self.blocks {
            // The call is failing already, for a reason that matters more than any error here.
            _ = match (self.allocator.allocate, self.allocator.deallocate) {
                (None, _) => block.free(&self.executor.device),
                // SAFETY: the host gave this function for this context.
                (_, Some(deallocate)) => with_status(|status| unsafe { deallocate(ctx, block, ordinal, status) }),
                (_, None) => Ok(()),
            };
        }
    }
}

/// What the results take over from the arguments.
#[derive(Default)]
struct Reuse {
    /// By result leaf.
    memory: HashMap<usize, SE_DeviceMemoryBase>,
    regions: Vec<Region>,
    paths: Vec<XLA_ShapeIndex>,
}

fn reuse_donations(executable: &Executable, arguments: &mut [Argument]) -> Result<Reuse> {
    let mut reuse = Reuse::default();
    if executable.aliases().is_empty() {
        return Ok(reuse);
    }
    let mut leaves: Vec<_> = arguments.iter_mut().enumerate().flat_map(Argument::leaves).collect();
    let results: Vec<_> = executable.result().leaves().zip(executable.result().leaf_paths()).collect();
    let mut addresses = HashSet::new();
    for alias in executable.aliases() {
        let (argument, node, region) = &mut leaves[alias.parameter];
        let SE_MaybeOwningDeviceMemory { memory, owned, .. } = node.buffer;
        ensure!(owned || !alias.required, "argument {argument} must be donated, since a result must alias it");
        let Some(result) = alias.result.filter(|_| owned && !memory.opaque.is_null()) else { continue };
        ensure!(addresses.insert(memory.address()), "argument {argument} donates memory that is already donated");
        let (shape, path) = &results[result];
        if region.check_fits(&shape.array).is_ok() {
            node.is_reused = true;
            reuse.memory.insert(result, memory);
            reuse.regions.push(region.clone());
            reuse.paths.push(XLA_ShapeIndex::new(path)?);
        }
    }
    Ok(reuse)
}

fn execute(
    stream: &DeviceStream,
    mut run: Run,
    executable: &Executable,
    allocator: SE_DeviceMemoryAllocator,
    mut arguments: Vec<Argument>,
) -> Result<SE_ExecutionOutput> {
    let (executor, shape) = (&*stream.executor, executable.result());
    let reuse = reuse_donations(executable, &mut arguments)?;
    let (mut new, mut leaves) = (NewMemory { executor, allocator, blocks: Vec::new() }, 0..);
    let memory = |node: &Shape| match node.as_leaf().and_then(|_| reuse.memory.get(&leaves.next()?)) {
        Some(&donated) => Ok(donated),
        None => new.allocate(device_bytes(node), executable.name()).context(|| format!("the result {node}")),
    };
    let bases: Vec<_> = shape.nodes().map(memory).collect::<Result<_>>()?;
    let result = DeviceValue::new(&executor.device, shape.clone(), &bases).context(|| "the allocator's memory")?;
    run.reserve_temporaries()?;
    new.blocks.clear();

    let nodes = arguments.iter().flat_map(|argument| &argument.nodes);
    let left_over = nodes.filter(|node| node.buffer.owned && !node.is_kept_by_host && !node.is_reused);
    let left_over: Vec<_> = left_over.map(|node| node.buffer).collect();
    let arguments = arguments.into_iter().map(|argument| argument.value).collect();
    run.enqueue(stream, Operands { arguments, donated: reuse.regions, result, host: None });
    Ok(SE_ExecutionOutput {
        result: XLA_ShapedBuffer {
            on_device_shape: XLA_Shape::give(shape),
            device_ordinal: executor.ordinal,
            bases: heap::give(&bases),
            count: bases.len(),
        },
        to_be_released: heap::give(&left_over),
        to_be_released_size: left_over.len() as c_int,
        aliased_indices: heap::give(&reuse.paths),
        aliased_indices_size: reuse.paths.len() as c_int,
    })
}

/// # Safety
/// `options` is filled.
unsafe fn read_run(compiled: &Compiled, stream: &DeviceStream, options: &SE_ExecutableRunOptions) -> Result<Run> {
    // SAFETY: promised by the caller.
    let assignment = unsafe { read_assignment(&options.device_assignment) }?.or_else(|| compiled.assignment.clone());
    Run::new(&stream.executor, compiled.executable.clone(), assignment, options.run_id as u64)
}

/// Queues a run on `options->stream`, and gives the result's memory at once. Its contents follow in stream order.
///
/// A program of several replicas or partitions is queued once on each of its devices, with one `run_id`. On failure,
/// nothing is queued or allocated, and the caller keeps every argument.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TpuExecutable_ExecuteAsyncOnStream(
    executable: *mut SE_Executable,
    options: *const SE_ExecutableRunOptions,
    arguments: *mut *mut SE_ExecutionInput,
    arguments_size: c_int,
    output: *mut SE_ExecutionOutput,
    status: *mut TF_Status,
) {
    // SAFETY: the caller passes filled options and arguments, and room for the output.
    boundary(status, || unsafe {
        raw::fill(output, "output", || {
            let (compiled, options) = (EXECUTABLES.get(executable)?, raw::borrow(options, "options")?);
            let (executable, stream) = (&compiled.executable, STREAMS.get(options.stream)?);
            let run = read_run(&compiled, &stream, options)?;

            let (wanted, given) = (executable.parameters().len(), raw::count(arguments_size, "arguments_size")?);
            ensure!(wanted == given, "`{}` takes {wanted} arguments, but got {given}", executable.name());
            let inputs = raw::slice(arguments, given, "arguments")?.iter().zip(executable.parameters()).enumerate();
            let arguments = inputs.map(|(index, (&input, parameter))| {
                Argument::read(&stream.executor, input, parameter).context(|| format!("argument {index}"))
            });
            execute(&stream, run, executable, options.allocator, arguments.collect::<Result<_>>()?)
        })
    })
}

/// Stands in for a `TpuExecutable_ExecuteAsyncOnStream` that the host cannot make, so that the run's other cores end
/// with an error rather than wait. It takes effect at once, and the stream works on.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn SimTpu_AbandonRun(
    executable: *mut SE_Executable,
    options: *const SE_ExecutableRunOptions,
    status: *mut TF_Status,
) {
    // SAFETY: the caller passes filled options.
    boundary(status, || unsafe {
        let (compiled, options) = (EXECUTABLES.get(executable)?, raw::borrow(options, "options")?);
        read_run(&compiled, &*STREAMS.get(options.stream)?, options).map(|run| run.abandon("the host abandoned it"))
    })
}

impl Default for SE_ExecutionOutput {
    fn default() -> Self {
        Self {
            result: XLA_ShapedBuffer {
                on_device_shape: XLA_Shape::NOTHING,
                device_ordinal: -1,
                bases: null_mut(),
                count: 0,
            },
            to_be_released: null_mut(),
            to_be_released_size: 0,
            aliased_indices: null_mut(),
            aliased_indices_size: 0,
        }
    }
}

/// Frees an output's shape and lists, but no device memory. The struct itself is the caller's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn SimTpu_DestroyExecutionOutput(output: *mut SE_ExecutionOutput) {
    // SAFETY: the library filled `output`, which forgets each block that is freed here.
    or_log((), || unsafe {
        let mut output = std::mem::take(raw::borrow_mut(output, "output")?);
        output.result.on_device_shape.destroy();
        heap::free(output.result.bases);
        heap::free(output.to_be_released);
        heap::release(output.aliased_indices)
    })
}

/// Frees an output's `aliased_indices`, for a caller that does not use `SimTpu_DestroyExecutionOutput`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TpuExecutable_FreeXlaShapeIndexArray(array: *mut XLA_ShapeIndex) {
    // SAFETY: the library gave `array`.
    or_log((), || unsafe { heap::release(array) })
}

/// Frees the list `to_be_released`, for a caller that does not use `SimTpu_DestroyExecutionOutput`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TpuExecutable_FreeMaybeOwningDeviceMemoryArray(array: *mut SE_MaybeOwningDeviceMemory) {
    // SAFETY: the library gave `array`.
    or_log((), || unsafe { heap::release(array) })
}
