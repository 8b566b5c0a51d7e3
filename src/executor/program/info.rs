//! Describes a program in TensorFlow's messages.

use prost::Message;
use simtpu_array::{ArrayShape, Shape, Tree};
use simtpu_hlo::proto::tpu::{
    ExecutableInfo, HostTransferInfo, ShapeIndex, TensorDim, TensorShape, Transfer, Variable,
};
use simtpu_hlo::{assignment_to_proto, shape_to_proto};
use simtpu_runtime::{Executable, HostTransfer};

use crate::executor::executable::Compiled;

/// `GetTpuProgramResponse`.
#[derive(Message)]
pub struct ProgramResponse {
    #[prost(message, optional, tag = "1")]
    pub executable: Option<Blob>,
}

#[derive(Message)]
pub struct Blob {
    #[prost(bytes = "vec", tag = "1")]
    pub data: Vec<u8>,
}

/// The one tuple that a launch takes: the program's parameter if that is all it has, or else all of them.
pub fn input_shape(executable: &Executable) -> Shape {
    match executable.parameters() {
        [tuple @ Tree::Tuple(_)] => tuple.clone(),
        parameters => Tree::Tuple(parameters.to_vec()),
    }
}

/// The one tuple that a launch fills.
pub fn output_shape(executable: &Executable) -> Shape {
    match executable.result() {
        array @ Tree::Leaf(_) => Tree::Tuple(vec![array.clone()]),
        tuple => tuple.clone(),
    }
}

pub fn transfer_shape(transfer: &HostTransfer) -> Shape {
    Tree::flat(transfer.shapes.iter().cloned().map(Into::into))
}

pub fn executable_info(Compiled { executable, assignment }: &Compiled) -> Vec<u8> {
    let output = output_shape(executable);
    let tensor = |array: &ArrayShape| TensorShape {
        dims: array.dims.iter().map(|&size| TensorDim { size: size as i64 }).collect(),
    };
    let dynamic = output.leaves().zip(output.leaf_paths()).filter(|(leaf, _)| !leaf.dynamic.is_empty());
    let mut updates: Vec<_> =
        executable.aliases().iter().filter_map(|alias| Some((alias.result?, alias.parameter))).collect();
    updates.sort_unstable();
    let numbers = |leaves: &[usize]| leaves.iter().map(|&leaf| leaf as u64).collect();
    let info = ExecutableInfo {
        input_shapes: vec![shape_to_proto(&input_shape(executable))],
        output_shape: Some(shape_to_proto(&output)),
        device_assignment: assignment.as_ref().map(assignment_to_proto),
        output_tensor_shapes: output.leaves().map(|leaf| tensor(&leaf.array)).collect(),
        variable_indices: updates.into_iter().map(|(_, leaf)| Variable { index: leaf as i32, updated: true }).collect(),
        dynamic_output_indices: dynamic
            .map(|(_, path)| ShapeIndex { index: path.iter().map(|&i| i as i32).collect() })
            .collect(),
        replicas: executable.grid().replicas as u64,
        cores_per_replica: executable.grid().partitions as u64,
        source_parameters: numbers(executable.source_parameters()),
        source_results: numbers(executable.source_results()),
    };
    info.encode_to_vec()
}

pub fn host_transfer_info(compiled: &Compiled) -> Vec<u8> {
    let transfers = compiled.executable.host_transfers().iter().map(|transfer| Transfer {
        channel: transfer.channel,
        direction: if transfer.to_host { Transfer::TO_HOST } else { Transfer::TO_DEVICE },
        key: transfer.key.as_deref().unwrap_or_default().into(),
        shape: Some(shape_to_proto(&transfer_shape(transfer))),
    });
    HostTransferInfo { transfers: transfers.collect(), version: 1 }.encode_to_vec()
}
