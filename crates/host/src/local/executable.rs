//! Runs on one device at a time, checked before anything is queued.

use std::ops::Deref;

use simtpu_status::{Result, ensure, invalid};

use super::LocalClient;
use crate::argument::check_arguments;
use crate::launch::Launch;
use crate::{Allocator, Argument, DeviceAssignment, Executable, ShapedBuffer, Stream, TpuExecutor};

/// Where and how to run a [`LocalExecutable`]. Start from [`LocalClient::run_options`], which sets the allocator.
#[derive(Clone, Copy, Default)]
pub struct RunOptions<'a> {
    /// The source of the result's memory. It is required.
    pub allocator: Option<&'a dyn Allocator>,
    /// The stream to queue the run on, or else one from the pool.
    pub stream: Option<&'a Stream>,
    /// The device, if no stream decides it, or else the client's default.
    pub device_ordinal: Option<usize>,
    /// The devices of all the run's cores, in place of those given at compilation.
    pub device_assignment: Option<&'a DeviceAssignment>,
    /// Cores that are run with the same id and devices meet in collectives.
    pub run_id: u32,
}

/// A program that a [`LocalClient`] has compiled or loaded. It derefs to its [`Executable`], for shapes and counts.
#[derive(Debug)]
pub struct LocalExecutable {
    client: LocalClient,
    executable: Executable,
}

impl LocalExecutable {
    pub(super) fn new(client: LocalClient, executable: Executable) -> Self {
        Self { client, executable }
    }

    /// Runs the program on one device, and blocks until it has ended.
    pub fn run<'a>(
        &self,
        arguments: impl IntoIterator<Item = Argument<'a>>,
        options: &RunOptions,
    ) -> Result<ShapedBuffer> {
        let result = self.run_async(arguments, options)?;
        result.block_until_ready().map(|()| result)
    }

    /// Queues a run on one device, and returns the result's buffer at once. A program of several replicas or partitions
    /// is queued once on each of its devices.
    ///
    /// ```
    /// # use simtpu::{CompileOptions, Literal, LocalClient, Platform};
    /// # let client = LocalClient::new(&Platform::new(&[])?);
    /// let program = "HloModule double, input_output_alias={ {}: (0, {}) }
    ///                ENTRY main {
    ///                  x = s32[] parameter(0)
    ///                  ROOT y = s32[] add(x, x)
    ///                }";
    /// let double = client.compile(program, &CompileOptions::default())?;
    /// let mut x = client.literal_to_shaped_buffer(&Literal::scalar(1), 0)?;
    /// let address = x.memory()[0].address();
    /// for _ in 0..10 {
    ///     x = double.run_async([x.donate()], &client.run_options())?;
    /// }
    /// assert_eq!(client.shaped_buffer_to_literal(&x)?.to_scalar::<i32>()?, 1024);
    /// assert_eq!(x.memory()[0].address(), address);
    /// # Ok::<(), simtpu::Error>(())
    /// ```
    pub fn run_async<'a>(
        &self,
        arguments: impl IntoIterator<Item = Argument<'a>>,
        options: &RunOptions,
    ) -> Result<ShapedBuffer> {
        let (executor, allocator) = (self.device(options)?, self.allocator(options)?);
        let arguments: Vec<_> = arguments.into_iter().collect();
        let buffers: Vec<_> = arguments.iter().map(Argument::buffer).collect();
        check_arguments(&executor, self.parameter_shapes(), &buffers)?;
        self.check_layouts(&buffers)?;

        let borrowed;
        let stream = match options.stream {
            Some(stream) => stream,
            None => {
                borrowed = self.client.borrow_stream(executor.device_ordinal())?;
                &borrowed
            }
        };
        let launch = Launch { stream, allocator, assignment: options.device_assignment, run_id: options.run_id.into() };
        self.executable.launch(launch, arguments)
    }

    fn device(&self, options: &RunOptions) -> Result<TpuExecutor> {
        let platform = self.client.platform();
        let Some(stream) = options.stream else {
            return platform.executor(options.device_ordinal.unwrap_or(self.client.default_device_ordinal()));
        };
        stream.status().map_err(|failure| invalid!("the stream has failed, so use a new one: {failure}"))?;
        ensure!(stream.executor().platform() == platform, "the stream belongs to another platform than the client");
        ensure!(
            options.device_ordinal.is_none(),
            "the options have both a device ordinal and a stream. Leave the ordinal out: the stream decides the device"
        );
        Ok(stream.executor().clone())
    }

    fn allocator<'a>(&self, options: &RunOptions<'a>) -> Result<&'a dyn Allocator> {
        let missing = || invalid!("the options have no allocator. Start from `LocalClient::run_options`");
        let allocator = options.allocator.ok_or_else(missing)?;
        let is_ours = allocator.platform() == self.client.platform();
        ensure!(is_ours, "the allocator belongs to another platform than the client");
        Ok(allocator)
    }

    fn check_layouts(&self, arguments: &[&ShapedBuffer]) -> Result<()> {
        for (index, (parameter, argument)) in self.parameter_shapes().iter().zip(arguments).enumerate() {
            // An array that is smaller than a dynamic bound has tiles of its own.
            let mut leaves = parameter.tree.leaves().zip(argument.shape().tree.leaves());
            ensure!(
                leaves.all(|(wanted, given)| wanted.layout == given.layout || wanted.array != given.array),
                "argument {index} has the wrong layout: the program takes {parameter}, but got {}",
                argument.shape()
            );
        }
        Ok(())
    }
}

impl Deref for LocalExecutable {
    type Target = Executable;

    fn deref(&self) -> &Executable {
        &self.executable
    }
}
