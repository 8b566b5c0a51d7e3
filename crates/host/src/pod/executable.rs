//! Runs on all of a program's local devices at once.

use std::sync::Arc;

use parking_lot::Mutex;
use simtpu_status::{Context, Result, ensure, error, invalid};

use super::{ShardedToken, TpuBuffer, TpuClient, TpuDevice, TpuToken};
use crate::argument::check_arguments;
use crate::launch::Launch;
use crate::{CompileOptions, DeviceAssignment, Executable, Shape, ShapedBuffer, Stream};

/// A program with a device for each of its replicas and partitions.
///
/// A run gives a buffer for each element of a tuple result, and otherwise one. The methods without a token block until
/// it has ended; those with one return at once. A device takes runs in order, and a run that fails also fails those
/// that are queued behind it at that moment. If one core fails, every core that waits for it ends with an error.
///
/// ```
/// use simtpu::{CompileOptions, Grid, TpuClient, TpuExecutable};
///
/// let program = "add {
///                  a = u32[] parameter(0)
///                  b = u32[] parameter(1)
///                  ROOT c = u32[] add(a, b)
///                }
///                id = u32[] replica-id()
///                ROOT sum = u32[] all-reduce(id), replica_groups={}, to_apply=add";
/// let options = CompileOptions { grid: Some(Grid { replicas: 4, partitions: 1 }), ..CompileOptions::default() };
/// let executable = TpuExecutable::compile(&TpuClient::get("v5e:2x2")?, program, &options)?;
/// for shard in &executable.execute_sharded(&[])?[0] {
///     assert_eq!(shard.to_literal()?.to_scalar::<u32>()?, 1 + 2 + 3);
/// }
/// # Ok::<(), simtpu::Error>(())
/// ```
#[derive(Debug)]
pub struct TpuExecutable {
    client: TpuClient,
    /// `None` once it is deleted.
    executable: Mutex<Option<Arc<Executable>>>,
    assignment: DeviceAssignment,
    local_devices: Vec<TpuDevice>,
    local_logical_ids: Vec<(usize, usize)>,
    tuple_arguments: bool,
}

impl TpuExecutable {
    /// Compiles HLO text or an `HloModuleProto`. The arguments and results of a partitioned program are its shards.
    pub fn compile(client: &TpuClient, program: impl AsRef<[u8]>, options: &CompileOptions) -> Result<Self> {
        Self::new(client, Executable::compile(client.platform(), program, options)?)
    }

    /// Compiles StableHLO, as text or bytecode. It is [`Self::compile`] by another name, as the content decides.
    pub fn compile_mlir(client: &TpuClient, module: impl AsRef<[u8]>, options: &CompileOptions) -> Result<Self> {
        Self::compile(client, module, options)
    }

    /// Puts a compiled or deserialized program on the devices that it names, or else on the default ones.
    pub fn new(client: &TpuClient, executable: Executable) -> Result<Self> {
        let (platform, grid) = (client.platform(), executable.grid());
        ensure!(executable.executor().platform() == platform, "the executable belongs to another platform");
        let assignment = executable.device_assignment().cloned();
        let assignment = assignment.map_or_else(|| platform.default_device_assignment(grid), Ok)?;
        let (mut local_devices, mut local_logical_ids) = (Vec::new(), Vec::new());
        for (core, &id) in assignment.devices().iter().enumerate() {
            let device = client.device(id)?;
            if device.is_addressable() {
                local_devices.push(device);
                local_logical_ids.push(assignment.logical_id(core));
            }
        }
        ensure!(!local_devices.is_empty(), "the device assignment has no device of this process");
        let (client, executable) = (client.clone(), Mutex::new(Some(Arc::new(executable))));
        Ok(Self { client, executable, assignment, local_devices, local_logical_ids, tuple_arguments: false })
    }

    /// For a program whose one parameter is a tuple: runs then take that tuple's elements as their arguments.
    pub fn with_tuple_arguments(self) -> Result<Self> {
        match self.executable()?.parameter_shapes() {
            [only] if only.is_tuple() => Ok(Self { tuple_arguments: true, ..self }),
            other => Err(invalid!("tuple arguments need one tuple parameter, not {}", Shape::tuple(other.to_vec()))),
        }
    }

    /// The client that the program was compiled with.
    pub fn client(&self) -> &TpuClient {
        &self.client
    }

    /// The compiled program, which knows its shapes, counts its copies and can be serialized.
    pub fn executable(&self) -> Result<Arc<Executable>> {
        self.executable.lock().clone().ok_or_else(|| error!(FailedPrecondition, "the executable was deleted"))
    }

    /// The copies of the program that run side by side.
    pub fn num_replicas(&self) -> usize {
        self.assignment.grid().replicas
    }

    /// The devices that each replica is spread over.
    pub fn num_partitions(&self) -> usize {
        self.assignment.grid().partitions
    }

    /// The device of each replica's partitions.
    pub fn device_assignment(&self) -> &DeviceAssignment {
        &self.assignment
    }

    /// Those of its devices that this process has. Lists of arguments and results come in this order.
    pub fn local_devices(&self) -> &[TpuDevice] {
        &self.local_devices
    }

    /// The replica and the partition that each of [`Self::local_devices`] runs.
    pub fn local_logical_device_ids(&self) -> &[(usize, usize)] {
        &self.local_logical_ids
    }

    /// The bytes that the program's plan and constants take.
    pub fn code_size(&self) -> Result<u64> {
        Ok(self.executable()?.code_size())
    }

    /// Lets go of the program. Queued runs still happen; a new one is an error.
    pub fn delete(&self) {
        self.executable.lock().take();
    }

    /// Runs a program of one core.
    pub fn execute(&self, arguments: &[&TpuBuffer]) -> Result<Vec<TpuBuffer>> {
        let (results, token) = self.execute_with_token(arguments)?;
        token.wait().map(|()| results)
    }

    /// Queues a run of a program of one core.
    pub fn execute_with_token(&self, arguments: &[&TpuBuffer]) -> Result<(Vec<TpuBuffer>, TpuToken)> {
        let cores = self.assignment.devices().len();
        ensure!(cores == 1, "the program runs on {cores} devices, not on one. Use `execute_on_local_devices`");
        let (mut results, mut tokens) = self.execute_on_local_devices_with_tokens(&[arguments.to_vec()])?;
        Ok((results.swap_remove(0), tokens.0.swap_remove(0)))
    }

    /// Runs on every local device, from `arguments[device][argument]` to `results[device][result]`.
    pub fn execute_on_local_devices(&self, arguments: &[Vec<&TpuBuffer>]) -> Result<Vec<Vec<TpuBuffer>>> {
        let (results, tokens) = self.execute_on_local_devices_with_tokens(arguments)?;
        tokens.wait().map(|()| results)
    }

    /// Queues a run on every local device, from `arguments[device][argument]` to `results[device][result]`.
    pub fn execute_on_local_devices_with_tokens(
        &self,
        arguments: &[Vec<&TpuBuffer>],
    ) -> Result<(Vec<Vec<TpuBuffer>>, ShardedToken)> {
        let (executable, wanted, given) = (self.executable()?, self.local_devices.len(), arguments.len());
        ensure!(wanted == given, "the program runs on {wanted} local devices, but got arguments for {given}");
        let prepare = |(device, arguments): (&TpuDevice, &Vec<_>)| {
            self.prepare(executable.parameter_shapes(), device, arguments).context(|| format!("TPU {}", device.id()))
        };
        let arguments = self.local_devices.iter().zip(arguments).map(prepare).collect::<Result<Vec<_>>>()?;
        let results = self.launch(&executable, &arguments)?;

        let tokens = results.iter().map(|result| TpuToken(result.written().clone())).collect();
        let untuple = |(device, result): (&TpuDevice, ShapedBuffer)| {
            let parts = if result.shape().is_tuple() { result.into_elements()? } else { vec![result] };
            Ok(parts.into_iter().map(|part| TpuBuffer::new(device, part)).collect())
        };
        Ok((self.local_devices.iter().zip(results).map(untuple).collect::<Result<_>>()?, ShardedToken(tokens)))
    }

    /// Runs on every local device, from `arguments[argument][device]` to `results[result][device]`.
    pub fn execute_sharded(&self, arguments: &[&[TpuBuffer]]) -> Result<Vec<Vec<TpuBuffer>>> {
        let (results, tokens) = self.execute_sharded_with_tokens(arguments)?;
        tokens.wait().map(|()| results)
    }

    /// Queues a run on every local device, from `arguments[argument][device]` to `results[result][device]`.
    pub fn execute_sharded_with_tokens(
        &self,
        arguments: &[&[TpuBuffer]],
    ) -> Result<(Vec<Vec<TpuBuffer>>, ShardedToken)> {
        let devices = self.local_devices.len();
        for (index, given) in arguments.iter().map(|shards| shards.len()).enumerate() {
            ensure!(
                given == devices,
                "argument {index} has {given} shards, but the program has {devices} local devices"
            );
        }
        let of_device = |device| arguments.iter().map(|shards| &shards[device]).collect();
        let (by_device, tokens) =
            self.execute_on_local_devices_with_tokens(&(0..devices).map(of_device).collect::<Vec<_>>())?;
        let mut by_result: Vec<_> = by_device[0].iter().map(|_| Vec::with_capacity(devices)).collect();
        for results in by_device {
            by_result.iter_mut().zip(results).for_each(|(shards, shard)| shards.push(shard));
        }
        Ok((by_result, tokens))
    }

    /// One device's arguments as the program takes them, checked so that a mistake starts no core.
    fn prepare(
        &self,
        parameters: &[Shape],
        device: &TpuDevice,
        arguments: &[&TpuBuffer],
    ) -> Result<Vec<Arc<ShapedBuffer>>> {
        let held = TpuBuffer::all_on_device(arguments, "argument")?;
        let buffers: Vec<_> = held.iter().map(Arc::as_ref).collect();
        if !self.tuple_arguments {
            return check_arguments(&device.executor()?, parameters, &buffers).map(|()| held);
        }
        check_arguments(&device.executor()?, &parameters[0].elements().unwrap_or_default(), &buffers)?;
        Ok(vec![Arc::new(ShapedBuffer::tuple(&device.new_stream()?, &buffers)?)])
    }

    fn launch(&self, executable: &Executable, arguments: &[Vec<Arc<ShapedBuffer>>]) -> Result<Vec<ShapedBuffer>> {
        let (platform, mut latest) = (self.client.platform(), self.client.latest_runs());
        let streams =
            self.local_devices.iter().map(|device| next_stream(device, &latest)).collect::<Result<Vec<_>>>()?;
        let run_id = platform.next_run_id(&self.assignment);
        let on = |stream| Launch { stream, allocator: platform, assignment: Some(&self.assignment), run_id };
        let mut results = Vec::new();
        for ((stream, arguments), device) in streams.iter().zip(arguments).zip(&self.local_devices) {
            match executable.launch(on(stream), arguments.iter().map(|argument| argument.lend()).collect()) {
                Ok(result) => results.push(result),
                Err(error) => {
                    // A core that cannot even be abandoned could not have joined the run, and nobody waits for it.
                    streams[results.len()..].iter().for_each(|stream| _ = executable.abandon(&on(stream)));
                    return Err(error.context(format_args!("TPU {}", device.id())));
                }
            }
        }
        for stream in streams {
            let ordinal = stream.executor().device_ordinal();
            latest[ordinal] = Some(stream);
        }
        Ok(results)
    }
}

/// A stream that follows the device's latest run, unless that has failed.
fn next_stream(device: &TpuDevice, latest: &[Option<Stream>]) -> Result<Stream> {
    let stream = device.new_stream()?;
    let previous = latest[stream.executor().device_ordinal()].as_ref().filter(|previous| previous.status().is_ok());
    if let Some(previous) = previous {
        stream.wait_for_stream(previous)?;
    }
    Ok(stream)
}
