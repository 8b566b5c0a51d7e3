//! What the library tells about a program, read from TensorFlow's messages.

use simtpu_hlo::proto::{ShapeProto, decode, tpu};
use simtpu_hlo::shape_from_proto;
use simtpu_status::{Result, internal};

use super::channels::unwrap_single;
use crate::{Grid, Shape};

/// What one core's program takes and gives.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ExecutableInfo {
    /// The replicas, and the cores of each as its partitions.
    pub grid: Grid,
    /// This core's arguments. If the program has one parameter and that is a tuple, these are its elements.
    pub argument_shapes: Vec<Shape>,
    /// This core's results: the elements of a tuple, or else the one array.
    pub result_shapes: Vec<Shape>,
    /// For each array of the arguments, the array of the whole program's parameters that it is, or is a shard of.
    pub source_parameters: Vec<usize>,
    /// The same for each array of the results.
    pub source_results: Vec<usize>,
    /// The arrays of the arguments that are variables, in the order of the results that are their new values.
    pub updated_arguments: Vec<usize>,
}

/// Which way a host transfer goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// The program's `send`.
    ToHost,
    /// The program's `recv`.
    ToDevice,
}

/// One of a program's sends to the host or receives from it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct HostTransfer {
    /// Its `channel_id`.
    pub channel: i64,
    /// Which way it goes.
    pub direction: Direction,
    /// Its rendezvous key, which may be empty.
    pub key: String,
    /// One array, or a flat tuple of any other number.
    pub shape: Shape,
}

fn tuple(proto: Option<&ShapeProto>) -> Result<Shape> {
    shape_from_proto(proto.ok_or_else(|| internal!("a program's description lacks a shape"))?).map(Shape::new)
}

impl ExecutableInfo {
    pub(super) fn decode(bytes: &[u8]) -> Result<Self> {
        let proto: tpu::ExecutableInfo = decode(bytes)?;
        let indices = |numbers: Vec<u64>| numbers.into_iter().map(|number| number as usize).collect();
        Ok(Self {
            grid: Grid::read(proto.replicas as i64, proto.cores_per_replica as i64)?,
            argument_shapes: tuple(proto.input_shapes.first())?.elements().unwrap_or_default(),
            result_shapes: tuple(proto.output_shape.as_ref())?.elements().unwrap_or_default(),
            source_parameters: indices(proto.source_parameters),
            source_results: indices(proto.source_results),
            updated_arguments: proto.variable_indices.iter().map(|variable| variable.index as usize).collect(),
        })
    }
}

impl HostTransfer {
    pub(super) fn decode_all(bytes: &[u8]) -> Result<Vec<Self>> {
        let transfer = |tpu::Transfer { channel, direction, key, shape }| {
            let direction = if direction == tpu::Transfer::TO_HOST { Direction::ToHost } else { Direction::ToDevice };
            let shape = Shape::new(unwrap_single(tuple(shape.as_ref())?.without_layouts().tree));
            Ok(Self { channel, direction, key, shape })
        };
        decode::<tpu::HostTransferInfo>(bytes)?.transfers.into_iter().map(transfer).collect()
    }
}
