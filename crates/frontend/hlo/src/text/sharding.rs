//! Shardings and groups of devices in text: `{devices=[2,1,2]<=[2,2]T(1,0) last_tile_dim_replicate}`.

use std::fmt::{self, Formatter};

use simtpu_status::Result;

use super::cursor::Cursor;
use super::syntax::{Syntax, join};
use crate::proto::*;

/// The kinds of [`OpSharding`], by number.
const KINDS: [&str; 7] = ["replicated", "maximal", "tuple", "other", "manual", "unknown", "unreduced"];

impl Syntax for OpSharding {
    fn read(cursor: &mut Cursor) -> Result<Self> {
        if cursor.ahead(|next| next.eat("{") && (next.at("{") || next.at("}"))) {
            return Ok(Self { kind: Self::TUPLE, tuple_shardings: cursor.read()?, ..Self::default() });
        }
        cursor.expect("{")?;
        let mut sharding = Self::default();
        while !cursor.eat("}") {
            read_sharding_part(cursor, &mut sharding)?;
            cursor.eat(",");
        }
        Ok(sharding)
    }

    fn write(&self, f: &mut Formatter) -> fmt::Result {
        let devices = join(",", &self.tile_assignment_devices);
        let kind = |kind: &i32| KINDS.get(*kind as usize).copied().unwrap_or_default();
        match self.kind {
            Self::TUPLE => write!(f, "{{{}}}", join(", ", self.tuple_shardings.iter().map(Self::text))),
            Self::MAXIMAL => write!(f, "{{maximal device={devices}}}"),
            Self::TILED => {
                write!(f, "{{devices=[{}]{devices}", join(",", &self.tile_assignment_dimensions))?;
                if self.replicate_on_last_tile_dim {
                    f.write_str(" last_tile_dim_replicate")?;
                } else if !self.last_tile_dims.is_empty() {
                    write!(f, " last_tile_dims={{{}}}", join(", ", self.last_tile_dims.iter().map(kind)))?;
                }
                f.write_str("}")
            }
            other => write!(f, "{{{}}}", kind(&other)),
        }
    }
}

fn read_sharding_part(cursor: &mut Cursor, sharding: &mut OpSharding) -> Result<()> {
    if cursor.at("mesh") {
        sharding.named_sharding = Some(Box::new(read_named_sharding(cursor)?));
        return Ok(());
    }
    let start = *cursor;
    let word = cursor.word()?;
    match (word, cursor.eat("=")) {
        ("device", true) => sharding.tile_assignment_devices = vec![cursor.integer()?],
        ("devices", true) => {
            sharding.kind = OpSharding::TILED;
            sharding.tile_assignment_dimensions = cursor.list("[", "]", Cursor::integer)?;
            if cursor.eat("<=") {
                (sharding.iota_reshape_dims, sharding.iota_transpose_perm) = read_iota(cursor)?;
            } else {
                sharding.tile_assignment_devices = cursor.separated(",", Cursor::integer)?;
            }
        }
        ("maximal_mesh", false) => {
            ["[", "device_id", "="].into_iter().try_for_each(|token| cursor.expect(token))?;
            (sharding.kind, sharding.tile_assignment_devices) = (OpSharding::MAXIMAL, vec![cursor.integer()?]);
            cursor.expect("]")?;
        }
        ("last_tile_dim_replicate", false) => sharding.replicate_on_last_tile_dim = true,
        ("last_tile_dims", true) => sharding.last_tile_dims = cursor.list("{", "}", |cursor| cursor.one_of(&KINDS))?,
        ("shard_as" | "shard_like", false) => {
            (sharding.is_shard_group, sharding.shard_group_id) = (true, cursor.integer()?)
        }
        ("metadata", true) => cursor.skip_value()?,
        _ => {
            *cursor = start;
            sharding.kind = cursor.one_of(&KINDS)?;
        }
    }
    Ok(())
}

/// `[2,4]T(1,0)`: the ids in order, reshaped and transposed.
fn read_iota<T: Syntax>(cursor: &mut Cursor) -> Result<(Vec<i64>, Vec<T>)> {
    let dims = cursor.list("[", "]", Cursor::integer)?;
    let permutation = if cursor.eat("T") { cursor.list("(", ")", T::read)? } else { Vec::new() };
    Ok((dims, permutation))
}

/// `mesh['x'=4,'y'=2], [{'x', ?}, {}], manual={'y'}`.
fn read_named_sharding(cursor: &mut Cursor) -> Result<NamedShardingProto> {
    let mesh = read_mesh(cursor)?;
    let mut named = NamedShardingProto::default();
    while cursor.eat(",") {
        if cursor.at("[") {
            named.dim_shardings = cursor.list("[", "]", |cursor| read_axes(cursor, &mesh))?;
            continue;
        }
        let part = cursor.word()?;
        let axes = match (part, cursor.eat("=")) {
            ("metadata", true) => cursor.skip_value().map(|()| Vec::new())?,
            (_, true) => read_axes(cursor, &mesh)?.axes,
            (_, false) => (0..mesh.axes.len()).map(|axis| axis_ref(axis, None)).collect(),
        };
        match part {
            "manual" => named.manual_axes = axes,
            "unreduced" => named.unreduced_axes = axes,
            "replicated" | "metadata" => {}
            _ => return Err(cursor.error(format_args!("a sharding has no part `{part}`"))),
        }
    }
    Ok(NamedShardingProto { mesh: Some(mesh), ..named })
}

/// `mesh['x'=4,'y'=2]`, perhaps with `, device_ids=(3,2,1,0)` or `, device_ids=([2,4]T(1,0))`.
fn read_mesh(cursor: &mut Cursor) -> Result<MeshProto> {
    cursor.expect("mesh")?;
    let mut mesh = MeshProto { axes: cursor.list("[", "]", read_mesh_axis)?, ..Default::default() };
    if cursor.ahead(|next| next.eat(",") && next.eat_word("device_ids")) {
        [",", "device_ids", "=", "("].into_iter().try_for_each(|token| cursor.expect(token))?;
        if cursor.at("[") {
            let (reshape_dims, transpose_perm) = read_iota(cursor)?;
            mesh.iota_transform = Some(IotaTransform { reshape_dims, transpose_perm });
        } else {
            mesh.device_ids = cursor.separated(",", Cursor::integer)?;
        }
        cursor.expect(")")?;
    }
    Ok(mesh)
}

pub(super) fn read_mesh_axis(cursor: &mut Cursor) -> Result<MeshAxis> {
    let name = cursor.read()?;
    cursor.expect("=")?;
    Ok(MeshAxis { name, size: cursor.integer()? })
}

/// `{'x', 'y':(1)2, ?}`.
pub(super) fn read_axes(cursor: &mut Cursor, mesh: &MeshProto) -> Result<DimensionSharding> {
    let mut dimension = DimensionSharding { axes: Vec::new(), is_closed: true };
    cursor.each("{", "}", |cursor| {
        if cursor.eat("?") {
            dimension.is_closed = false;
            return Ok(());
        }
        let name: String = cursor.read()?;
        let axis = mesh.axes.iter().position(|axis| axis.name == name);
        let axis = axis.ok_or_else(|| cursor.error(format_args!("the mesh has no axis '{name}'")))?;
        let mut part = None;
        if cursor.eat(":(") {
            let pre_size = cursor.integer()?;
            cursor.expect(")")?;
            part = Some(SubAxis { pre_size, size: cursor.integer()? });
        }
        dimension.axes.push(axis_ref(axis, part));
        Ok(())
    })?;
    Ok(dimension)
}

fn axis_ref(axis: usize, sub_axis_info: Option<SubAxis>) -> AxisRefProto {
    AxisRefProto { mesh_axis_index: axis as i64, sub_axis_info }
}

/// Reads any of the three spellings: `{{0,1},{2,3}}`, `[2,2]<=[4]` and `mesh['x'=2,'y'=2] {'y'}`.
pub(super) fn read_replica_groups(cursor: &mut Cursor, instruction: &mut HloInstructionProto) -> Result<()> {
    if cursor.at("{") {
        instruction.replica_groups = cursor.read()?;
    } else if cursor.at("mesh") {
        let mesh = read_mesh(cursor)?;
        let axes = read_axes(cursor, &mesh)?.axes;
        instruction.mesh_axes_replica_group_list =
            Some(Box::new(MeshAxesReplicaGroupListProto { mesh: Some(mesh), axes }));
    } else {
        let [num_replica_groups, num_devices_per_group] = cursor.list("[", "]", Cursor::integer)?[..] else {
            return Err(cursor.error("replica groups start with [groups,devices in each]"));
        };
        cursor.expect("<=")?;
        let (iota_reshape_dims, iota_transpose_perm) = read_iota(cursor)?;
        instruction.iota_collective_device_list = Some(Contested::new(IotaReplicaGroupListProto {
            num_replica_groups,
            num_devices_per_group,
            iota_reshape_dims,
            iota_transpose_perm,
        }));
    }
    Ok(())
}
