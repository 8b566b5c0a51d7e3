//! Compiled programs, which the clients build on.

use std::fmt;
use std::ptr::{null, null_mut};

use simtpu_status::{Result, ensure};

use crate::grid::counts;
use crate::sys::{
    Handle, Plain, SE_Executable, Scratch, XLA_ComputationLayout, XLA_HloModule, XLA_HloModuleConfig, call, checked,
    entry, int, proto,
};
use crate::{DeviceAssignment, Grid, Library, Platform, Shape, TpuExecutor};

/// How to compile a program. The default takes everything from the program itself.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CompileOptions {
    /// The numbers of replicas and partitions. An `HloModuleProto` does not hold them, and is otherwise for one core.
    pub grid: Option<Grid>,
    /// The device of each replica's partitions, unless a run names others.
    pub device_assignment: Option<DeviceAssignment>,
    /// The parameters' shapes, with the layouts that they are to have.
    pub argument_layouts: Option<Vec<Shape>>,
    /// The result's shape, with the layouts that it is to have.
    pub result_layout: Option<Shape>,
    /// The device to compile for, or else device 0. The executable runs on any device of that kind.
    pub device_ordinal: Option<usize>,
}

/// The arrays that a program has copied between device and host memory, for the ops that it runs on the host.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct CopyCounts {
    /// From the device to the host.
    pub to_host: u64,
    /// From the host to the device.
    pub to_device: u64,
}

/// A compiled program. Its shapes are those that one core sees, with their device layouts.
///
/// ```
/// use simtpu::{CompileOptions, Executable, Platform};
///
/// let platform = Platform::new(&[])?;
/// let executable = Executable::compile(&platform, "ROOT two = s32[] constant(2)", &CompileOptions::default())?;
/// let stream = platform.executor(0)?.create_stream()?;
/// let result = executable.execute_async(&stream, [])?;
/// assert_eq!(result.to_literal(&stream)?.wait()?.to_scalar::<i32>()?, 2);
/// # Ok::<(), simtpu::Error>(())
/// ```
pub struct Executable {
    pub(crate) handle: Handle<SE_Executable>,
    executor: TpuExecutor,
    grid: Grid,
    assignment: Option<DeviceAssignment>,
    parameters: Vec<Shape>,
    result: Shape,
}

impl Executable {
    /// Compiles HLO as text or as a proto, or StableHLO as text or bytecode. The content decides which.
    pub fn compile(platform: &Platform, program: impl AsRef<[u8]>, options: &CompileOptions) -> Result<Self> {
        let (library, executor) = (platform.library(), platform.executor(options.device_ordinal.unwrap_or(0))?);
        let compiler = Handle::owned(call!(library, TpuCompiler_NewFn()), library.table.TpuCompiler_FreeFn)?;
        let compile = entry!(library, TpuCompiler_RunBackendFn);
        let (mut scratch, mut raw) = (Scratch::default(), null_mut());
        let module = XLA_HloModule { proto: proto(program.as_ref()), module_config: config(&mut scratch, options)? };
        // SAFETY: `program` and `scratch` back the module, and the allocator is not read.
        library.with_status(|status| unsafe {
            compile(compiler.raw(), &module, executor.handle().raw(), null(), &mut raw, status);
        })?;
        Self::adopt(executor, raw, options)
    }

    /// Loads what [`Self::serialize`] gave, in any process. Damaged bytes are refused, and so are options that differ
    /// from those it was compiled with, other than its devices.
    pub fn deserialize(platform: &Platform, bytes: &[u8], options: &CompileOptions) -> Result<Self> {
        let (library, executor) = (platform.library(), platform.executor(options.device_ordinal.unwrap_or(0))?);
        let (load, size) = (entry!(library, TpuExecutable_DeserializeFn), int(bytes.len(), "the executable's size")?);
        let mut raw = null_mut();
        // SAFETY: there are that many bytes.
        library.with_status(|status| unsafe { load(size, bytes.as_ptr(), &mut raw, status) })?;
        let loaded = Self::adopt(executor, raw, options)?;
        let Grid { replicas, partitions } = loaded.grid;
        ensure!(
            options.grid.is_none_or(|grid| grid == loaded.grid),
            "the executable was compiled for {replicas} replicas of {partitions} partitions. Loading cannot change that"
        );
        let given = options.argument_layouts.iter().flatten().zip(&loaded.parameters);
        for (given, built) in given.chain(options.result_layout.iter().zip([&loaded.result])) {
            ensure!(
                orders_agree(given, built),
                "the executable was compiled for {built}, which loading cannot change to {given}"
            );
        }
        Ok(loaded)
    }

    fn adopt(executor: TpuExecutor, raw: *mut SE_Executable, options: &CompileOptions) -> Result<Self> {
        let library = executor.library();
        let handle = Handle::owned(raw, library.table.TpuExecutable_FreeFn)?;
        let (mut replicas, mut partitions) = (0_i32, 0_i32);
        checked!(library, SimTpu_ExecutableGridFn(&handle, &mut replicas, &mut partitions))?;
        let grid = Grid::read(replicas.into(), partitions.into())?;
        let assignment = options.device_assignment.clone();
        assignment.iter().try_for_each(|assignment| assignment.check(executor.platform(), grid))?;

        let parameter = entry!(library, SimTpu_ExecutableParameterShapeFn);
        // SAFETY: the function fills its output.
        let parameter = |index| unsafe { library.take_shape(|shape, status| parameter(raw, index, shape, status)) };
        let parameters = (0..call!(library, SimTpu_ExecutableParameterCountFn(&handle))).map(parameter);
        let result = entry!(library, SimTpu_ExecutableResultShapeFn);
        // SAFETY: the function fills its output.
        let result = unsafe { library.take_shape(|shape, status| result(raw, shape, status)) }?;
        Ok(Self { parameters: parameters.collect::<Result<_>>()?, result, handle, executor, grid, assignment })
    }

    /// The device that the program was compiled or loaded for.
    pub fn executor(&self) -> &TpuExecutor {
        &self.executor
    }

    /// The numbers of replicas and partitions.
    pub fn grid(&self) -> Grid {
        self.grid
    }

    /// The devices that its options named.
    pub fn device_assignment(&self) -> Option<&DeviceAssignment> {
        self.assignment.as_ref()
    }

    /// The shape of each parameter.
    pub fn parameter_shapes(&self) -> &[Shape] {
        &self.parameters
    }

    /// The shape of the result.
    pub fn result_shape(&self) -> &Shape {
        &self.result
    }

    /// The bytes that its plan and constants take. There is no TPU code to measure.
    pub fn code_size(&self) -> u64 {
        call!(self.library(), SimTpu_ExecutableCodeSizeFn(&self.handle)) as u64
    }

    /// Equal for equal programs, options and chips.
    pub fn fingerprint(&self) -> String {
        let (mut bytes, mut size) = (null(), 0);
        // SAFETY: there is room for both outputs, and the bytes live as long as the executable.
        unsafe {
            entry!(self.library(), TpuExecutable_FingerprintFn)(self.handle.raw(), &mut bytes, &mut size);
            String::from_utf8_lossy(std::slice::from_raw_parts(bytes.cast(), size)).into_owned()
        }
    }

    /// The copies that all of its runs so far have made.
    pub fn copy_counts(&self) -> Result<CopyCounts> {
        let CopyCounts { mut to_host, mut to_device } = CopyCounts::default();
        checked!(self.library(), SimTpu_ExecutableCopyCountsFn(&self.handle, &mut to_host, &mut to_device))?;
        Ok(CopyCounts { to_host, to_device })
    }

    /// Bytes for [`Self::deserialize`], with a version and a checksum. The device assignment is left out.
    pub fn serialize(&self) -> Result<Vec<u8>> {
        let (library, mut raw) = (self.library(), null_mut());
        let serialize = entry!(library, TpuExecutable_SerializeFn);
        // SAFETY: there is room for a handle.
        library.with_status(|status| unsafe { serialize(self.handle.raw(), &mut raw, status) })?;
        let serialized = Handle::owned(raw, library.table.TpuExecutableSerialize_FreeHandleFn)?;
        let mut bytes = vec![0; call!(library, TpuExecutableSerialize_GetByteSizeFn(&serialized))];
        let write = entry!(library, TpuExecutableSerialize_WriteToArrayFn);
        let size = int(bytes.len(), "the executable's size")?;
        // SAFETY: there is room for that many bytes.
        library.with_status(|status| unsafe { write(serialized.raw(), size, bytes.as_mut_ptr(), status) })?;
        Ok(bytes)
    }

    pub(crate) fn library(&self) -> Library {
        self.executor.library()
    }
}

impl fmt::Debug for Executable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Executable{} -> {}", Shape::tuple(self.parameters.clone()), self.result)
    }
}

/// A partitioned program's shapes are shards of the given ones, so only the order of their axes compares.
fn orders_agree(given: &Shape, built: &Shape) -> bool {
    given.tree.leaves().zip(built.tree.leaves()).all(|(given, built)| match (&given.layout, &built.layout) {
        (Some(given), Some(built)) => given.minor_to_major == built.minor_to_major,
        _ => true,
    })
}

fn config(scratch: &mut Scratch, options: &CompileOptions) -> Result<XLA_HloModuleConfig> {
    let mut layout = XLA_ComputationLayout::default();
    if let Some(shapes) = &options.argument_layouts {
        layout.parameter_count = int(shapes.len(), "the number of argument layouts")?;
        layout.parameter_layouts = scratch.shapes(shapes.iter().map(|shape| &shape.tree));
    }
    if let Some(shape) = &options.result_layout {
        layout.result_layout = scratch.shape(&shape.tree);
    }
    let (replica_count, num_partitions) = counts(options.grid)?;
    Ok(XLA_HloModuleConfig {
        replica_count: replica_count.into(),
        num_partitions: num_partitions.into(),
        has_entry_computation_layout: true,
        entry_computation_layout: layout,
        ..XLA_HloModuleConfig::default()
    })
}
