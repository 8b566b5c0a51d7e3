//! The client for the devices of this process.

mod executable;
mod pool;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

pub use executable::{LocalExecutable, RunOptions};
use parking_lot::Mutex;
pub use pool::PooledStream;
use pool::StreamPool;
use simtpu_status::{Error, Result, ensure, error, invalid};

use crate::{CompileOptions, Executable, Literal, Platform, Shape, ShapedBuffer};

/// Names a value that a [`LocalClient`] keeps on its devices, until it is unregistered.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct GlobalDataHandle(u64);

impl GlobalDataHandle {
    fn unknown(self) -> Error {
        error!(NotFound, "there is no global data {}: it was unregistered, or is another client's", self.0)
    }
}

/// Compiles programs for the devices of this process, and moves literals to and from them. Clones share the client.
///
/// ```
/// use simtpu::{CompileOptions, Literal, LocalClient, Platform};
///
/// let client = LocalClient::new(&Platform::new(&[])?);
/// let program = "x = s32[2] parameter(0)
///                ROOT y = s32[2] negate(x)";
/// let executable = client.compile(program, &CompileOptions::default())?;
/// let x = client.literal_to_shaped_buffer(&Literal::vector(&[1, -2])?, 0)?;
/// let y = executable.run([x.lend()], &client.run_options())?;
/// assert_eq!(client.shaped_buffer_to_literal(&y)?.as_slice::<i32>()?, [-1, 2]);
/// # Ok::<(), simtpu::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct LocalClient(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    platform: Platform,
    /// By ordinal.
    pools: Vec<StreamPool>,
    /// A buffer for each replica.
    global_data: Mutex<HashMap<GlobalDataHandle, Vec<Arc<ShapedBuffer>>>>,
}

impl LocalClient {
    /// A client for a platform's devices.
    pub fn new(platform: &Platform) -> Self {
        let pools = (0..platform.device_count()).map(|_| StreamPool::default()).collect();
        Self(Arc::new(Shared { platform: platform.clone(), pools, global_data: Mutex::default() }))
    }

    /// The slice, which gives the executors and is the default allocator.
    pub fn platform(&self) -> &Platform {
        &self.0.platform
    }

    /// The devices of this process.
    pub fn device_count(&self) -> usize {
        self.platform().device_count()
    }

    /// Whether there is a device with this ordinal.
    pub fn device_ordinal_supported(&self, device_ordinal: usize) -> bool {
        device_ordinal < self.device_count()
    }

    /// The device of a run that names none.
    pub fn default_device_ordinal(&self) -> usize {
        0
    }

    /// The device that a replica of an unpartitioned program runs on by default.
    pub fn replica_number_to_device_ordinal(&self, replica: usize) -> Result<usize> {
        let count = self.device_count();
        ensure!(replica < count, "there is no device for replica {replica}: the client has {count} devices");
        Ok(replica)
    }

    /// An idle stream that has not failed. It returns to the device's pool when it is dropped.
    pub fn borrow_stream(&self, device_ordinal: usize) -> Result<PooledStream<'_>> {
        let executor = self.platform().executor(device_ordinal)?;
        self.0.pools[device_ordinal].borrow(&executor)
    }

    /// Options that run on the default device, with the platform as the allocator.
    pub fn run_options(&self) -> RunOptions<'_> {
        RunOptions { allocator: Some(self.platform()), ..RunOptions::default() }
    }

    /// Compiles HLO as text or as a proto, or StableHLO as text or bytecode.
    pub fn compile(&self, program: impl AsRef<[u8]>, options: &CompileOptions) -> Result<LocalExecutable> {
        Ok(LocalExecutable::new(self.clone(), Executable::compile(self.platform(), program, options)?))
    }

    /// Compiles a program to bytes that any process can [`load`](Self::load), and run on the same kind of chip.
    pub fn compile_ahead_of_time(&self, program: impl AsRef<[u8]>, options: &CompileOptions) -> Result<Vec<u8>> {
        Executable::compile(self.platform(), program, options)?.serialize()
    }

    /// Loads a program that was compiled ahead of time. The options may give it other devices.
    pub fn load(&self, bytes: &[u8], options: &CompileOptions) -> Result<LocalExecutable> {
        Ok(LocalExecutable::new(self.clone(), Executable::deserialize(self.platform(), bytes, options)?))
    }

    /// Copies a literal to a device, in the default layout. [`ShapedBuffer::from_literal`] takes another layout or
    /// allocator.
    pub fn literal_to_shaped_buffer(&self, literal: &Literal, device_ordinal: usize) -> Result<ShapedBuffer> {
        let stream = self.borrow_stream(device_ordinal)?;
        let buffer = ShapedBuffer::from_literal(&stream, self.platform(), literal, &literal.shape())?;
        buffer.block_until_ready().map(|()| buffer)
    }

    /// Copies a buffer to the host, once it has been computed.
    pub fn shaped_buffer_to_literal(&self, buffer: &ShapedBuffer) -> Result<Literal> {
        self.check_own(buffer)?;
        let stream = self.borrow_stream(buffer.executor().device_ordinal())?;
        buffer.to_literal(&stream)?.wait()
    }

    /// Copies a literal to a device, and keeps it there as the data of one replica.
    pub fn transfer_to_local_server(&self, literal: &Literal, device_ordinal: usize) -> Result<GlobalDataHandle> {
        self.register_replicated_buffers(vec![self.literal_to_shaped_buffer(literal, device_ordinal)?])
    }

    /// Keeps a buffer for each replica under one handle.
    pub fn register_replicated_buffers(&self, buffers: Vec<ShapedBuffer>) -> Result<GlobalDataHandle> {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        buffers.iter().try_for_each(|buffer| self.check_own(buffer))?;
        let handle = GlobalDataHandle(NEXT.fetch_add(1, Ordering::Relaxed));
        self.0.global_data.lock().insert(handle, buffers.into_iter().map(Arc::new).collect());
        Ok(handle)
    }

    /// One replica's buffer of some global data.
    pub fn global_data_to_shaped_buffer(&self, data: GlobalDataHandle, replica: usize) -> Result<Arc<ShapedBuffer>> {
        let registered = self.0.global_data.lock();
        let buffers = registered.get(&data).ok_or_else(|| data.unknown())?;
        let missing = || invalid!("the global data has {} replicas, and no replica {replica}", buffers.len());
        buffers.get(replica).cloned().ok_or_else(missing)
    }

    /// Forgets global data. Its memory is freed once nothing else holds its buffers.
    pub fn unregister(&self, data: GlobalDataHandle) -> Result<()> {
        self.0.global_data.lock().remove(&data).map(drop).ok_or_else(|| data.unknown())
    }

    /// Adds a literal to a device's infeed. Blocks while that is full.
    pub fn transfer_to_infeed(&self, literal: &Literal, device_ordinal: usize) -> Result<()> {
        self.platform().executor(device_ordinal)?.transfer_to_infeed(literal)
    }

    /// Takes a literal of this shape from a device's outfeed. Blocks while that is empty.
    pub fn transfer_from_outfeed(&self, shape: &Shape, device_ordinal: usize) -> Result<Literal> {
        self.platform().executor(device_ordinal)?.transfer_from_outfeed(shape)
    }

    fn check_own(&self, buffer: &ShapedBuffer) -> Result<()> {
        ensure!(buffer.executor().platform() == self.platform(), "the buffer belongs to another platform");
        Ok(())
    }
}
