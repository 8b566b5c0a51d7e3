//! `cost_analysis()`: what one run asks of each device, and how long it takes.

use std::sync::OnceLock;

use simtpu_ir::DeviceAssignment;
use simtpu_status::Result;
use simtpu_topology::Slice;

use super::abi::{Counted, Query};
use super::executable::{EXECUTABLES, Executable, PjrtExecutable};
use super::named_value::{Attributes, NamedValue, Value};

/// The analysis for the slice that a program was compiled for, made when a host first asks.
pub struct Cost {
    slice: Slice,
    properties: OnceLock<Attributes>,
}

impl Cost {
    pub fn on(slice: &Slice) -> Self {
        Self { slice: slice.clone(), properties: OnceLock::new() }
    }
}

pub fn analysis(args: &mut Query<PjrtExecutable, Counted<NamedValue>>) -> Result<()> {
    let Executable { compiled, options, cost, .. } = &*EXECUTABLES.get(args.object)?;
    let assignment = options.assignment(compiled.grid(), &cost.slice)?.unwrap_or_else(|| DeviceAssignment::single(0));
    let properties = cost.properties.get_or_init(|| {
        let timing = compiled.timing(&cost.slice, &assignment);
        let analysis = timing.cost_analysis();
        let properties = [
            ("flops", analysis.flops),
            ("transcendentals", analysis.transcendentals),
            ("bytes accessed", analysis.bytes_accessed),
            ("optimal_seconds", analysis.optimal_seconds),
            ("estimated_seconds", timing.seconds()),
        ];
        Attributes::new(properties.map(|(name, value)| (name, Value::Float(value as f32))))
    });
    args.answer = properties.views().into();
    Ok(())
}
