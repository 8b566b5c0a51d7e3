//! Shardings, and the custom calls that only annotate a program.

use std::sync::Arc;

use simtpu_array::{ArrayShape, Dims};
use simtpu_ir::*;
use simtpu_status::{Context, Result, ensure, invalid};

use super::attribute;
use super::instruction::InstructionView;
use crate::leaf_shardings_from_proto;
use crate::proto::{HloInstructionProto, OutputOperandAliasing};
use crate::sharding::named_from_proto;
use crate::text::{parse_unspecified_dims, sdy};

/// The sharding of each leaf of an instruction's shape, if it has any. Shardy's form says more, so it goes first.
pub(super) fn shardings(i: &InstructionView) -> Result<Option<Vec<Option<Arc<Sharding>>>>> {
    let leaves = || i.shape.leaves().map(|leaf| &leaf.array).collect::<Vec<_>>();
    // XLA copies the attributes of an op onto the elements taken from it.
    let text = i.attribute(sdy::SHARDING).filter(|_| i.opcode != "get-tuple-element" && !i.opcode.ends_with("-done"));
    let shardings = match (text, &i.proto.sharding) {
        (Some(text), _) => sdy_shardings(i, text, &leaves()).context(|| sdy::SHARDING)?.into_iter().map(Some).collect(),
        (None, Some(_)) if i.opcode == "outfeed" => return Ok(None),
        (None, Some(sharding)) => leaf_shardings_from_proto(sharding, &leaves(), &i.program.lists)?,
        (None, None) => return Ok(None),
    };
    Ok(Some(shardings.into_iter().map(|sharding| sharding.map(Arc::new)).collect()))
}

fn sdy_shardings(i: &InstructionView, text: &str, leaves: &[&ArrayShape]) -> Result<Vec<Sharding>> {
    let protos = i.program.meshes.parse_shardings(text)?;
    let count = protos.len();
    ensure!(count == leaves.len() || count == 1, "{count} shardings are given for {} arrays", leaves.len());
    protos
        .iter()
        .cycle()
        .zip(leaves)
        .map(|(proto, leaf)| named_from_proto(proto, leaf.rank(), &i.program.lists))
        .collect()
}

/// The operands, with the instruction's sharding and its group, if it has those.
pub(super) fn constrain(b: &mut Builder, i: &InstructionView) -> Result<Values> {
    let Some(shardings) = shardings(i)? else { return Ok(i.operands.clone()) };
    ensure!(shardings.len() == i.operands.len(), "expected a result for each operand");
    let open = parse_unspecified_dims(i.backend_config()?);
    let group = i.proto.sharding.as_ref().and_then(|sharding| sharding.group());
    let constrain_one = |(&x, sharding): (&Value, Option<Arc<Sharding>>)| {
        let x = group.map_or(Ok(x), |group| b.add1(group, &[x]))?;
        let Some(mut sharding) = sharding else { return Ok(x) };
        if let Sharding::Tiled(tiling) = Arc::make_mut(&mut sharding) {
            (0..).zip(&mut tiling.dims).for_each(|(axis, dim)| dim.open |= open.contains(&axis));
        }
        b.add1(ShardingConstraint(sharding), &[x])
    };
    i.operands.iter().zip(shardings).map(constrain_one).collect()
}

/// An outfeed's sharding is that of its arrays, perhaps followed by that of its token.
pub(super) fn outfeed(b: &mut Builder, i: &InstructionView) -> Result<Values> {
    let (mut operands, mut pin) = (i.operands.clone(), None);
    if let Some(proto) = &i.proto.sharding {
        let count = proto.tuple_shardings.len().max(operands.len().saturating_sub(1)).max(1).min(operands.len());
        let shardings = leaf_shardings_from_proto(proto, &b.shapes(&operands[..count]), &i.program.lists)?;
        for (operand, sharding) in operands.iter_mut().zip(shardings) {
            match sharding {
                Some(Sharding::Maximal(_)) => pin = pin.or(sharding),
                Some(tiled) => *operand = b.add1(ShardingConstraint(Arc::new(tiled)), &[*operand])?,
                None => {}
            }
        }
    }
    let token = b.add1(Outfeed, &operands)?;
    if let Some(pin) = pin {
        b.set_sharding(token, pin)?;
    }
    Ok([token][..].into())
}

pub(super) fn custom_call(b: &mut Builder, i: &InstructionView) -> Result<Values> {
    let target = &i.proto.custom_call_target;
    match target.as_str() {
        "Sharding" | "xla.sdy.FuncResultSharding" => constrain(b, i),
        "xla.sdy.PropagationBarrier" | "SetBound" => Ok(i.operands.clone()),
        "xla.sdy.ShardingGroup" => Ok(Values::new()),
        _ => {
            let attributes = i.proto.frontend_attributes.iter().flat_map(|attributes| &attributes.map);
            let config = i.backend_config()?;
            i.program.budget.borrow_mut().spend_bytes(config.len(), "options of custom calls")?;
            let call = CustomCall {
                target: target.clone(),
                config: config.to_vec(),
                attributes: attributes.map(|(name, text)| (name.clone(), Attribute::Text(text.clone()))).collect(),
                regions: i.regions(),
                results: i.result_arrays(),
                aliases: i.proto.output_operand_aliasing.iter().map(alias).collect(),
                has_effects: i.proto.custom_call_has_side_effect,
            };
            b.add(call, &i.operands)
        }
    }
}

/// Only kernels heed aliases, and their operands and results hold no tuples.
fn alias(alias: &OutputOperandAliasing) -> (usize, usize) {
    (alias.operand_index as usize, alias.output_shape_index.first().map_or(0, |&index| index as usize))
}

/// The call `i` on the shards that `split` makes, whose results `join` puts together. Without operands or results
/// there is no such instruction.
pub(super) fn manual_computation(
    b: &mut Builder,
    i: &InstructionView,
    split: Option<&HloInstructionProto>,
    join: Option<&HloInstructionProto>,
) -> Result<Values> {
    let body = i.region(0)?;
    let find = |name| {
        [split, join, Some(i.proto)].into_iter().find_map(|holder| attribute(&holder?.frontend_attributes, name))
    };
    let tilings = |name, values: &[Value]| -> Result<Vec<Tiling>> {
        let Some(text) = find(name) else { return Ok(Vec::new()) };
        let tiling = |sharding| match sharding {
            Sharding::Tiled(tiling) => Ok(tiling),
            Sharding::Maximal(_) => Err(invalid!("a manual computation needs a mesh with axes")),
        };
        sdy_shardings(i, text, &body.shapes(values)).context(|| name)?.into_iter().map(tiling).collect()
    };
    let (inputs, outputs) =
        (tilings(sdy::IN_SHARDINGS, body.parameters())?, tilings(sdy::OUT_SHARDINGS, body.results())?);
    let meshes = inputs.iter().chain(&outputs).map(|tiling| &tiling.mesh);
    let mesh = meshes.max_by_key(|mesh| mesh.axes().len()).cloned().unwrap_or_default();
    let names = find(sdy::MANUAL_AXES).map(sdy::parse_manual_axes).transpose().context(|| sdy::MANUAL_AXES)?;
    let axis = |name: &String| {
        let axis = mesh.axes().iter().position(|axis| *axis.name == **name);
        axis.ok_or_else(|| invalid!("the mesh of its shardings has no axis \"{name}\""))
    };
    let manual_axes = names.iter().flatten().map(axis).collect::<Result<Dims>>()?;
    b.add(ManualComputation { mesh, manual_axes, inputs, outputs, body }, &i.operands)
}
