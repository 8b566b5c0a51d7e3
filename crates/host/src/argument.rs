//! The arguments of a run, and their checks.

use simtpu_array::Tree;
use simtpu_status::{Context, Result, ensure};

use crate::shape::ShapeTree;
use crate::sys::{SE_ExecutionInput, SE_MaybeOwningDeviceMemory, Scratch, XLA_MaybeOwningDeviceMemoryShapeTree};
use crate::{DeviceMemory, Shape, ShapedBuffer, Stream, TpuExecutor};

/// An argument of a run, from [`ShapedBuffer::lend`] or [`ShapedBuffer::donate`].
#[derive(Debug)]
pub struct Argument<'a>(Passing<'a>);

#[derive(Debug)]
enum Passing<'a> {
    Lent(&'a ShapedBuffer),
    Donated(ShapedBuffer),
}

impl ShapedBuffer {
    /// An argument that the run only reads.
    pub fn lend(&self) -> Argument<'_> {
        Argument(Passing::Lent(self))
    }

    /// An argument whose memory an aliased result takes over, once all queued reads of it have ended. What is left is
    /// freed after the run.
    pub fn donate(self) -> Argument<'static> {
        Argument(Passing::Donated(self))
    }
}

impl Argument<'_> {
    pub(crate) fn buffer(&self) -> &ShapedBuffer {
        match &self.0 {
            Passing::Lent(buffer) => buffer,
            Passing::Donated(buffer) => buffer,
        }
    }

    pub(crate) fn is_donated(&self) -> bool {
        matches!(self.0, Passing::Donated(_))
    }

    pub(crate) fn raw(&self, scratch: &mut Scratch) -> *mut SE_ExecutionInput {
        let node = |memory: &DeviceMemory| SE_MaybeOwningDeviceMemory {
            memory: memory.base(),
            owned: self.is_donated(),
            ..SE_MaybeOwningDeviceMemory::default()
        };
        let shape_tree = XLA_MaybeOwningDeviceMemoryShapeTree {
            shape: scratch.shape(&self.buffer().shape().tree),
            buffers: scratch.keep(self.buffer().memory().iter().map(node).collect()),
        };
        scratch.keep(vec![SE_ExecutionInput { shape_tree, ..SE_ExecutionInput::default() }])
    }
}

/// Checks the arguments of a run, and holds its stream back until they have been computed.
pub(crate) fn await_arguments(stream: &Stream, parameters: &[Shape], arguments: &[&ShapedBuffer]) -> Result<()> {
    check_arguments(stream.executor(), parameters, arguments)?;
    for (index, argument) in arguments.iter().enumerate() {
        argument.await_write(stream).context(|| format!("argument {index}"))?;
    }
    Ok(())
}

/// Checks the number, the shapes and the device of a run's arguments.
pub(crate) fn check_arguments(executor: &TpuExecutor, parameters: &[Shape], arguments: &[&ShapedBuffer]) -> Result<()> {
    let (wanted, given) = (parameters.len(), arguments.len());
    ensure!(wanted == given, "wrong number of arguments: the program takes {wanted}, but got {given}");
    for (index, (parameter, argument)) in parameters.iter().zip(arguments).enumerate() {
        ensure!(
            admits(&parameter.tree, &argument.shape().tree),
            "argument {index} has the wrong shape: the program takes {}, but got {}",
            parameter.without_layouts(),
            argument.shape().without_layouts()
        );
        executor.check_device(argument.executor(), format_args!("argument {index}"))?;
    }
    Ok(())
}

fn admits(parameter: &ShapeTree, argument: &ShapeTree) -> bool {
    match (parameter, argument) {
        (Tree::Leaf(parameter), Tree::Leaf(argument)) => {
            parameter.admits(&argument.array) && argument.dynamic.axes().all(|axis| parameter.dynamic.contains(axis))
        }
        (Tree::Tuple(parameters), Tree::Tuple(arguments)) => {
            parameters.len() == arguments.len() && parameters.iter().zip(arguments).all(|(p, a)| admits(p, a))
        }
        _ => false,
    }
}
