//! Shardings, to and from their protos.

use std::sync::Arc;

use prost::Message;
use simtpu_array::{ArrayShape, Dims, Shape, Tree};
use simtpu_ir::{AxisRefs, DimSharding, Mesh, MeshAxis, Sharding, ShardingGroup, Tiling};
use simtpu_status::limits::MAX_RANK;
use simtpu_status::{Result, ensure, invalid};

use crate::devices::{DeviceLists, axes_from_proto, iota_devices, mesh_from_proto, partitions_along};
use crate::proto::{NamedShardingProto, OpSharding};
use crate::shape::{natural, signed, unsigned};

/// The sharding of one array. `None` where the proto leaves it open, or says that the array is already a shard.
fn sharding_from_proto(proto: &OpSharding, shape: &ArrayShape, lists: &DeviceLists) -> Result<Option<Sharding>> {
    let sharding = match (&proto.named_sharding, proto.kind, &proto.tile_assignment_devices[..]) {
        (Some(named), ..) if !named.manual_axes.is_empty() => return Ok(None),
        (Some(named), ..) => named_from_proto(named, shape.rank(), lists)?,
        (_, OpSharding::UNKNOWN | OpSharding::MANUAL, _) => return Ok(None),
        (_, OpSharding::TILED, _) if proto.last_tile_dims.contains(&OpSharding::MANUAL) => return Ok(None),
        (_, OpSharding::REPLICATED, _) => Sharding::replicated(shape.rank()),
        (_, OpSharding::MAXIMAL, &[device]) => Sharding::Maximal(natural(device)?),
        (_, OpSharding::TILED, _) => Sharding::Tiled(tiling_from_proto(proto, lists)?),
        (_, OpSharding::UNREDUCED, _) => return Err(invalid!("an unreduced sharding must list its devices")),
        _ => return Err(invalid!("the sharding of {shape} is not one of a single array")),
    };
    sharding.check(shape)?;
    Ok(Some(sharding))
}

impl OpSharding {
    /// The arrays that GSPMD's `shard_as` or `shard_like` ties this one to.
    pub fn group(&self) -> Option<ShardingGroup> {
        self.is_shard_group.then_some(ShardingGroup(self.shard_group_id.cast_unsigned()))
    }
}

/// A sharding per leaf, from a tuple of them or from one for all.
pub fn leaf_shardings_from_proto(
    proto: &OpSharding,
    leaves: &[&ArrayShape],
    lists: &DeviceLists,
) -> Result<Vec<Option<Sharding>>> {
    if proto.kind != OpSharding::TUPLE {
        return leaves.iter().map(|leaf| sharding_from_proto(proto, leaf, lists)).collect();
    }
    // An empty tuple has a sharding of its own.
    let count = proto.tuple_shardings.len();
    ensure!(count == leaves.len() || leaves.is_empty(), "{count} shardings are given for {} arrays", leaves.len());
    proto.tuple_shardings.iter().zip(leaves).map(|(proto, leaf)| sharding_from_proto(proto, leaf, lists)).collect()
}

/// The sharding of a value of this shape, if any of its leaves has one.
pub fn leaf_shardings_to_proto<'s>(
    shape: &Shape,
    leaves: impl Iterator<Item = Option<&'s Arc<Sharding>>> + Clone,
) -> Option<Box<OpSharding>> {
    leaves.clone().flatten().next()?;
    let unknown = || OpSharding { kind: OpSharding::UNKNOWN, ..Default::default() };
    let mut protos = leaves.map(|leaf| leaf.map_or_else(unknown, |sharding| sharding_to_proto(sharding)));
    Some(Box::new(match shape {
        Tree::Leaf(_) => protos.next()?,
        Tree::Tuple(_) => {
            OpSharding { kind: OpSharding::TUPLE, tuple_shardings: protos.collect(), ..Default::default() }
        }
    }))
}

fn tiling_from_proto(proto: &OpSharding, lists: &DeviceLists) -> Result<Tiling> {
    let counts: Dims = unsigned(&proto.tile_assignment_dimensions)?;
    let extra = if proto.replicate_on_last_tile_dim { &[OpSharding::REPLICATED] } else { &proto.last_tile_dims[..] };
    let rank = counts.len().checked_sub(extra.len()).filter(|&rank| rank <= MAX_RANK);
    let rank = rank.ok_or_else(|| invalid!("a sharding has the wrong number of tile dimensions"))?;
    let split: Dims = (0..counts.len()).filter(|&dim| counts[dim] != 1).collect();
    let mesh = lists.mesh([b"tiles", &proto.encode_to_vec()[..]].concat(), || {
        let devices = match proto.iota_reshape_dims[..] {
            [] => unsigned(&proto.tile_assignment_devices)?,
            _ => iota_devices(&proto.iota_reshape_dims, &proto.iota_transpose_perm)?,
        };
        ensure!(!devices.is_empty(), "a tiled sharding lists no devices");
        let axes = split.iter().map(|&dim| MeshAxis { name: format!("tile{dim}").into(), size: counts[dim] });
        Mesh::new(axes.collect(), devices)
    })?;
    let mut tiling = Tiling::replicated(mesh, rank);
    for (axis, &dim) in split.iter().enumerate() {
        let part = tiling.mesh.whole(axis);
        match tiling.dims.get_mut(dim) {
            Some(dim) => dim.axes.push(part),
            None if extra[dim - rank] == OpSharding::UNREDUCED => tiling.unreduced.push(part),
            None => {}
        }
    }
    Ok(tiling)
}

/// The result is not yet [checked](Sharding::check).
pub(crate) fn named_from_proto(proto: &NamedShardingProto, rank: usize, lists: &DeviceLists) -> Result<Sharding> {
    let mesh = proto.mesh.as_ref().ok_or_else(|| invalid!("a sharding has no mesh"))?;
    if let ([], &[device]) = (&mesh.axes[..], &mesh.device_ids[..]) {
        return Ok(Sharding::Maximal(natural(device)?));
    }
    let mesh = lists.mesh([b"named", &mesh.encode_to_vec()[..]].concat(), || mesh_from_proto(mesh))?;
    let mut tiling = Tiling::replicated(mesh, rank);
    tiling.unreduced = axes_from_proto(&tiling.mesh, &proto.unreduced_axes)?;
    let count = proto.dim_shardings.len();
    ensure!(count == 0 || count == rank, "a sharding of {count} dimensions is given for an array of rank {rank}");
    for (dim, proto) in tiling.dims.iter_mut().zip(&proto.dim_shardings) {
        *dim = DimSharding { axes: axes_from_proto(&tiling.mesh, &proto.axes)?, open: !proto.is_closed, priority: 0 };
    }
    Ok(Sharding::Tiled(tiling))
}

/// As a tile assignment, which has no names for axes, and no open dimensions.
pub fn sharding_to_proto(sharding: &Sharding) -> OpSharding {
    let tiling = match sharding {
        Sharding::Maximal(device) => {
            return OpSharding {
                kind: OpSharding::MAXIMAL,
                tile_assignment_devices: signed(&[*device]),
                ..Default::default()
            };
        }
        Sharding::Tiled(tiling) => tiling,
    };
    let parts: AxisRefs = tiling.dims.iter().flat_map(|dim| &dim.axes).chain(&tiling.unreduced).copied().collect();
    let distinct: usize = parts.iter().map(|part| part.size).product();
    if distinct == 1 {
        return OpSharding::default();
    }
    let mut counts: Dims = tiling.dims.iter().map(DimSharding::shard_count).collect();
    let extra = [
        (OpSharding::UNREDUCED, distinct / counts.iter().product::<usize>()),
        (OpSharding::REPLICATED, tiling.mesh.size() / distinct),
    ];
    let (kinds, sizes): (Vec<_>, Dims) = extra.into_iter().filter(|&(_, size)| size > 1).unzip();
    counts.extend(sizes);
    let replicate_on_last_tile_dim = kinds == [OpSharding::REPLICATED];
    OpSharding {
        kind: OpSharding::TILED,
        tile_assignment_dimensions: signed(&counts),
        tile_assignment_devices: signed(&partitions_along(&tiling.mesh, &parts)),
        replicate_on_last_tile_dim,
        last_tile_dims: if replicate_on_last_tile_dim { Vec::new() } else { kinds },
        ..Default::default()
    }
}
