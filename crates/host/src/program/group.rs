//! The programs of all the cores of a replica, and their runs.

use std::ptr::null_mut;

use prost::Message;
use simtpu_hlo::proto::decode;
use simtpu_status::{Context, Result, ensure, error, invalid};

use super::{HostChannels, TpuProgram};
use crate::argument::await_arguments;
use crate::sys::{
    Plain, Scratch, TpuExecutable_LoadProgramAndEnqueueToStream_Params as Params, TpuProgramShardingType, entry,
    kSharding, kUnsharding,
};
use crate::{DeviceAssignment, Grid, Platform, Shape, ShapedBuffer, Stream};

/// How to run one core of a [`TpuProgramGroup`].
#[derive(Clone, Copy, Debug, Default)]
pub struct ProgramRunOptions<'a> {
    /// The devices of all the run's cores. Otherwise they are the default ones, and any will do for a single core.
    pub device_assignment: Option<&'a DeviceAssignment>,
    /// The host's end of this core's sends and receives.
    pub host: Option<&'a HostChannels>,
}

/// A serialized group. The count shows a list that was cut short.
#[derive(Message)]
struct Stored {
    #[prost(uint64, tag = "1")]
    count: u64,
    #[prost(bytes = "vec", repeated, tag = "2")]
    programs: Vec<Vec<u8>>,
}

/// One program that every core of a replica runs, or one for each core.
///
/// ```
/// use simtpu::{Grid, Platform, ProgramRunOptions, TpuProgramGroup};
///
/// let platform = Platform::new(&[("topology", "v5e:2x2")])?;
/// let program = "id = u32[] replica-id(), sharding={maximal device=0}
///                ROOT ones = u32[] not(id), sharding={maximal device=1}";
/// let group = TpuProgramGroup::compile(&platform, program, Some(Grid { replicas: 1, partitions: 2 }))?;
/// assert_eq!(group.programs().len(), 2);
///
/// let streams = [platform.executor(0)?.create_stream()?, platform.executor(1)?.create_stream()?];
/// group.execute(0, &streams[0], &[], ProgramRunOptions::default())?;
/// let results = group.execute(1, &streams[1], &[], ProgramRunOptions::default())?;
/// assert_eq!(results[0].to_literal(&streams[1])?.wait()?.to_scalar::<u32>()?, u32::MAX);
/// # Ok::<(), simtpu::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct TpuProgramGroup {
    /// Never empty.
    programs: Vec<TpuProgram>,
}

impl TpuProgramGroup {
    /// Compiles HLO or StableHLO. If maximal shardings give its ops to single cores, each gets a program of its own.
    ///
    /// The partitions of `grid` are the cores of a replica. Without it, the program's own counts hold.
    pub fn compile(platform: &Platform, program: impl AsRef<[u8]>, grid: Option<Grid>) -> Result<Self> {
        Self::new(TpuProgram::compile(platform, program.as_ref(), grid)?)
    }

    /// A group of one program, or of one for each core of a replica in order. Any other number is an error.
    pub fn new(programs: Vec<TpuProgram>) -> Result<Self> {
        let first = programs.first().ok_or_else(|| invalid!("a group needs a program"))?;
        let (count, grid) = (programs.len(), first.executable_info().grid);
        let cores = grid.partitions;
        ensure!(
            count == 1 || count == cores,
            "a group has one program, or one for each of a replica's {cores} cores, but got {count}"
        );
        for (core, program) in programs.iter().enumerate() {
            ensure!(
                program.0.platform == first.0.platform,
                "program {core} belongs to another platform than program 0"
            );
            ensure!(program.executable_info().grid == grid, "program {core} is for other core counts than program 0");
        }
        Ok(Self { programs })
    }

    /// Loads what [`Self::serialize`] gave, in any process. Damaged bytes are refused.
    pub fn load(platform: &Platform, bytes: &[u8]) -> Result<Self> {
        let stored = decode::<Stored>(bytes).ok().filter(|stored| stored.count == stored.programs.len() as u64);
        let stored = stored.ok_or_else(|| error!(DataLoss, "the serialized group is damaged. Compile it again"))?;
        let load =
            |(core, bytes): (usize, &Vec<u8>)| TpuProgram::load(platform, bytes).context(|| format!("program {core}"));
        Self::new(stored.programs.iter().enumerate().map(load).collect::<Result<_>>()?)
    }

    /// The group as bytes, in which each program has a version and a checksum.
    pub fn serialize(&self) -> Result<Vec<u8>> {
        let programs = self.programs.iter().map(TpuProgram::serialize).collect::<Result<_>>()?;
        Ok(Stored { count: self.programs.len() as u64, programs }.encode_to_vec())
    }

    /// The replicas, and the cores of each as its partitions.
    pub fn grid(&self) -> Grid {
        self.programs[0].executable_info().grid
    }

    /// The one program, or that of each core.
    pub fn programs(&self) -> &[TpuProgram] {
        &self.programs
    }

    /// The program that a core of a replica runs, with that core's metadata.
    pub fn program(&self, core: usize) -> Result<&TpuProgram> {
        let cores = self.grid().partitions;
        ensure!(core < cores, "there is no core {core}: a replica has {cores}");
        Ok(self.programs.get(core).unwrap_or(&self.programs[0]))
    }

    /// The bytes that all the programs take.
    pub fn program_size(&self) -> u64 {
        self.programs.iter().map(TpuProgram::size).sum()
    }

    /// For each program, whether a result is the new value of an argument.
    pub fn may_modify_variables(&self) -> Vec<bool> {
        self.programs.iter().map(TpuProgram::may_modify_variables).collect()
    }

    /// If the program updates variables that are split among its cores: the group that takes a whole copy of each on
    /// every core, and gives that core's shard.
    pub fn sharding_programs(&self) -> Result<Option<Self>> {
        self.siblings(kSharding)
    }

    /// The reverse of [`Self::sharding_programs`], from shards to whole copies.
    pub fn unsharding_programs(&self) -> Result<Option<Self>> {
        self.siblings(kUnsharding)
    }

    /// Queues a core's program on a stream of that core's device, and returns the buffers of its results at once.
    ///
    /// The nth runs of the cores of one assignment go together, and each waits for what the others send it.
    pub fn execute(
        &self,
        core: usize,
        stream: &Stream,
        arguments: &[&ShapedBuffer],
        options: ProgramRunOptions,
    ) -> Result<Vec<ShapedBuffer>> {
        let program = self.program(core)?;
        let (platform, library, info) = (&program.0.platform, program.library(), program.executable_info());
        ensure!(stream.executor().platform() == platform, "the stream belongs to another platform");
        let assignment = self.assignment(core, stream, options.device_assignment)?;
        await_arguments(stream, &info.argument_shapes, arguments)?;
        let input = ShapedBuffer::tuple(stream, arguments)?;
        let output = ShapedBuffer::allocate(stream, platform, &Shape::tuple(info.result_shapes.clone()))?;
        let channels = options.host.map(|channels| channels.register(library)).transpose()?;

        let mut scratch = Scratch::default();
        let assignment = scratch.assignment(Some(&assignment));
        let mut params = Params {
            struct_size: size_of::<Params>() as i32,
            program: program.handle().raw(),
            arguments: scratch.keep(vec![input.memory()[0].base()]),
            arguments_len: 1,
            result: scratch.keep(vec![output.memory()[0].base()]),
            device_assignment: scratch.keep(vec![assignment]),
            stream: stream.handle().raw(),
            outside_compilation_params: channels.as_ref().map_or(null_mut(), Plain::raw),
            ..Params::default()
        };
        library.with_status(|status| {
            params.status = status;
            // SAFETY: `scratch` backs the parameters.
            unsafe { entry!(library, TpuExecutable_LoadProgramAndEnqueueToStreamFn)(&mut params) }
        })?;
        let sources = [arguments, &[&input]].concat();
        ShapedBuffer::computed_from(stream, &sources, output.shape().clone(), output.memory().to_vec())?.into_elements()
    }

    /// The devices of a run, in which the stream's must be the given core of a replica.
    fn assignment(&self, core: usize, stream: &Stream, given: Option<&DeviceAssignment>) -> Result<DeviceAssignment> {
        let (id, grid) = (stream.executor().core_location().id, self.grid());
        let assignment = DeviceAssignment::of_run(stream.executor(), grid, given)?;
        ensure!(
            assignment.0.core_of(id).is_some_and(|position| assignment.logical_id(position).1 == core),
            "the stream is on TPU {id}, which is not core {core} of a replica in the device assignment {:?}",
            assignment.devices()
        );
        Ok(assignment)
    }

    fn siblings(&self, kind: TpuProgramShardingType) -> Result<Option<Self>> {
        let programs = self.programs.iter().map(|program| program.sibling(kind)).collect::<Result<Option<_>>>()?;
        programs.map(Self::new).transpose()
    }
}
