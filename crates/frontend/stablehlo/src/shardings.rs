//! Shardy's meshes, shardings and ops, and shardings in HLO's notation.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use simtpu_array::ArrayShape;
use simtpu_hlo::DeviceLists;
use simtpu_ir::{
    AxisRef, AxisRefs, DimSharding, Func, ManualComputation, Mesh, MeshAxis, Sharding, ShardingConstraint,
    ShardingGroup, Tiling, Value, Values,
};
use simtpu_mlir::import::{DialectReader, OpView, exactly, one};
use simtpu_mlir::tree::{Attr, Attribute, AttributeId, SHARDY_COLLECTIVES};
use simtpu_status::{Context, Result, ensure, invalid, unsupported};

use crate::reader::ModuleReader;
use crate::unknown_op;

/// What has been converted so far.
#[derive(Default)]
pub struct Shardings {
    meshes: FxHashMap<AttributeId, DeclaredMesh>,
    shardings: FxHashMap<AttributeId, Arc<Sharding>>,
    lists: DeviceLists,
}

#[derive(Clone)]
pub struct DeclaredMesh {
    pub mesh: Arc<Mesh>,
    /// Shardy pins a value to one device with a mesh that has that device and no axis.
    only_device: Option<usize>,
}

impl<'d> ModuleReader<'d> {
    /// A mesh that is written out, or named by a symbol.
    pub fn mesh(&mut self, mut attr: Attr<'d>) -> Result<DeclaredMesh> {
        if let Attribute::String(_) = attr.get() {
            attr = self.importer.symbols.resolve(attr, "mesh")?.attr("mesh")?;
        }
        if let Some(mesh) = self.shardings.meshes.get(&attr.id) {
            return Ok(mesh.clone());
        }
        let axis =
            |axis: Attr| Ok(MeshAxis { name: axis.field("name")?.text()?.into(), size: axis.field("size")?.size()? });
        let axes: Vec<_> = attr.field("axes")?.items()?.map(axis).collect::<Result<_>>()?;
        let mut devices = attr.find("device_ids").map(Attr::sizes).transpose()?.unwrap_or_default().into_vec();
        let only_device = if axes.is_empty() { devices.pop() } else { None };
        let mesh = DeclaredMesh { mesh: Arc::new(Mesh::new(axes, devices)?), only_device };
        self.shardings.meshes.insert(attr.id, mesh.clone());
        Ok(mesh)
    }

    fn sharding(&mut self, attr: Attr<'d>, shape: &ArrayShape) -> Result<Arc<Sharding>> {
        if !shape.is_token()
            && let Some(sharding) = self.shardings.shardings.get(&attr.id)
        {
            return Ok(sharding.clone());
        }
        let DeclaredMesh { mesh, only_device } = self.mesh(attr.field("mesh")?)?;
        let sharding = Arc::new(match only_device {
            Some(device) => Sharding::Maximal(device),
            None => Sharding::Tiled(tiling(attr, mesh, shape)?),
        });
        if !shape.is_token() {
            self.shardings.shardings.insert(attr.id, sharding.clone());
        }
        Ok(sharding)
    }

    /// The sharding of each array, from either attribute that may give them.
    pub fn annotations(
        &mut self,
        find: impl Fn(&str) -> Option<Attr<'d>>,
        shapes: &[ArrayShape],
    ) -> Result<Vec<Option<Arc<Sharding>>>> {
        let mut shardings = if let Some(attr) = find("sdy.sharding") {
            let each = attr.items().map_or_else(|_| vec![attr; shapes.len()], Iterator::collect);
            each.into_iter()
                .zip(shapes)
                .map(|(attr, shape)| self.sharding(attr, shape).map(Some))
                .collect::<Result<_>>()?
        } else if let Some(attr) = find("mhlo.sharding") {
            hlo_shardings(attr, shapes, &self.shardings.lists).context(|| "mhlo.sharding")?
        } else {
            Vec::new()
        };
        shardings.resize(shapes.len(), None);
        Ok(shardings)
    }

    pub fn annotate(&mut self, op: OpView<'d>, results: &mut [Value], first_new: usize) -> Result<()> {
        self.apply_annotations(|name| op.find(name), results, first_new)?;
        // Only an op that passes its operand on, as the custom call `Sharding` does, puts that in a group.
        if let ([value], Some(attr)) = (results, op.find("mhlo.sharding"))
            && value.index() < first_new
            && let Some(group) = op_sharding(attr)?.group()
        {
            *value = self.importer.scope.builder.add1(group, &[*value])?;
        }
        Ok(())
    }

    /// A value from before `first_new` has other uses, which the annotation is not about, so it gets a constraint.
    pub fn apply_annotations(
        &mut self,
        find: impl Fn(&str) -> Option<Attr<'d>>,
        values: &mut [Value],
        first_new: usize,
    ) -> Result<()> {
        if !is_annotated(&find) {
            return Ok(());
        }
        let shapes: Vec<_> = values.iter().map(|&value| self.importer.scope.builder.shape(value).clone()).collect();
        for (value, sharding) in values.iter_mut().zip(self.annotations(find, &shapes)?) {
            match sharding {
                Some(sharding) if value.index() >= first_new => {
                    self.importer.scope.builder.set_sharding(*value, sharding)?
                }
                Some(sharding) => *value = self.importer.scope.builder.add1(ShardingConstraint(sharding), &[*value])?,
                None => {}
            }
        }
        Ok(())
    }

    /// Constrains values to the sharding, or the list of them, that an attribute holds.
    pub fn constrain_each(&mut self, shardings: Option<Attr<'d>>, values: &mut [Value]) -> Result<()> {
        self.apply_annotations(|_| shardings, values, usize::MAX)
    }

    pub fn sharding_op(&mut self, op: OpView<'d>, operands: &[Value]) -> Result<Values> {
        let sharding = match op.name {
            "sharding_constraint" | "reshard" => Some(op.attr("sharding")?),
            "data_flow_edge" | "func_data_flow_edge" | "propagation_barrier" => op.find("sharding"),
            // A collective on global shapes changes only the sharding, so the partitioner will come up with it again.
            name if SHARDY_COLLECTIVES.contains(&name) => Some(op.attr("out_sharding")?),
            "sharding_group" => {
                // It has no result in Shardy. The later uses of its operand keep it alive here.
                let group = ShardingGroup(op.attr("group_id")?.integer()? as u64);
                let (member, [id]) = (self.importer.scope.builder.add1(group, operands)?, exactly(&op.operands)?);
                self.importer.scope.bind(self.importer.uncast(id), one(member));
                return Ok(Values::new());
            }
            _ => return Err(unknown_op()),
        };
        let mut values = Values::from(operands);
        self.constrain_each(sharding, &mut values)?;
        Ok(values)
    }

    pub fn manual_computation(&mut self, op: OpView<'d>, operands: &[Value]) -> Result<Values> {
        let [region] = op.regions()?;
        let body = self.region("manual", region, &[])?;
        ensure!(body.captures.is_empty(), "its body uses a value from outside");
        self.add_manual_computation(op, body.finish(), operands)
    }

    fn add_manual_computation(&mut self, op: OpView<'d>, body: Arc<Func>, operands: &[Value]) -> Result<Values> {
        let (inputs, outputs) = (op.attr("in_shardings")?, op.attr("out_shardings")?);
        // A token's sharding may name a mesh of no axes, beside the one that all arrays share.
        let mut mesh = Arc::<Mesh>::default();
        for sharding in inputs.items()?.chain(outputs.items()?) {
            if mesh.axes().is_empty() {
                mesh = self.mesh(sharding.field("mesh")?)?.mesh;
            }
        }
        let tilings = |shardings: Attr, values: &[Value]| -> Result<Vec<Tiling>> {
            shardings.items()?.zip(values).map(|(attr, &value)| tiling(attr, mesh.clone(), body.shape(value))).collect()
        };
        let (inputs, outputs) = (tilings(inputs, body.parameters())?, tilings(outputs, body.results())?);
        let names = op.attr("manual_axes")?.items()?;
        // With no operand and no result there is no mesh to look the axes up in, and no shard to tell apart.
        let manual_axes =
            names.filter(|_| !mesh.axes().is_empty()).map(|name| axis_named(&mesh, name)).collect::<Result<_>>()?;
        self.importer.scope.builder.add(ManualComputation { mesh, manual_axes, inputs, outputs, body }, operands)
    }
}

pub fn is_annotated<'d>(find: impl Fn(&str) -> Option<Attr<'d>>) -> bool {
    find("sdy.sharding").is_some() || find("mhlo.sharding").is_some()
}

/// From text, or serialized.
fn op_sharding(attr: Attr) -> Result<simtpu_hlo::proto::OpSharding> {
    match attr.text() {
        Ok(text) if text.starts_with('{') => simtpu_hlo::parse_op_sharding(text),
        _ => simtpu_hlo::proto::decode(attr.bytes()?),
    }
}

fn hlo_shardings(attr: Attr, shapes: &[ArrayShape], lists: &DeviceLists) -> Result<Vec<Option<Arc<Sharding>>>> {
    let proto = op_sharding(attr)?;
    let shardings = simtpu_hlo::leaf_shardings_from_proto(&proto, &shapes.iter().collect::<Vec<_>>(), lists)?;
    Ok(shardings.into_iter().map(|sharding| sharding.map(Arc::new)).collect())
}

fn axis_named(mesh: &Mesh, name: Attr) -> Result<usize> {
    let name = name.text()?;
    mesh.axes().iter().position(|axis| *axis.name == *name).ok_or_else(|| invalid!("the mesh has no axis {name}"))
}

pub fn axis_refs(mesh: &Mesh, list: Attr) -> Result<AxisRefs> {
    let part = |attr: Attr| {
        let whole = mesh.whole(axis_named(mesh, attr.field("name")?)?);
        let Some(info) = attr.find("sub_axis_info") else { return Ok(whole) };
        let (pre_size, size) = (info.field("pre_size")?.size()?, info.field("size")?.size()?);
        let fits = whole.size.is_multiple_of(pre_size.saturating_mul(size));
        ensure!(fits, "({pre_size}){size} is no part of an axis of size {}", whole.size);
        Ok(AxisRef { pre_size, size, ..whole })
    };
    list.items()?.map(part).collect()
}

fn tiling(attr: Attr, mesh: Arc<Mesh>, shape: &ArrayShape) -> Result<Tiling> {
    if shape.is_token() {
        return Ok(Tiling::replicated(mesh, shape.rank()));
    }
    if attr.find("reduction").map_or(Ok(0), Attr::integer)? != 0 {
        return Err(unsupported!("unreduced axes are supported for sums only. Reduce a maximum or a minimum at once"));
    }
    let dim = |dim: Attr| {
        Ok(DimSharding {
            axes: axis_refs(&mesh, dim.field("axes")?)?,
            open: !dim.field("is_closed")?.flag()?,
            priority: dim.find("priority").map_or(Ok(0), Attr::size)?.try_into().unwrap_or(u32::MAX),
        })
    };
    let list = |name| attr.find(name).map_or(Ok(AxisRefs::new()), |list| axis_refs(&mesh, list));
    let dims = attr.field("dims")?.items()?.map(dim).collect::<Result<_>>()?;
    Ok(Tiling { dims, replicated: list("replicated")?, unreduced: list("unreduced")?, mesh })
}
