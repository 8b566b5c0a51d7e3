//! The report's times, from the record of runs.

use rustc_hash::FxHashMap;
use simtpu_estimate::{Bound, OpTime, Work};
use simtpu_ir::NodeInfo;
use simtpu_report::{Op, Program, Report, Split, Utilisation};

use super::buffers::Buffers;
use crate::ProgramRecord;

const MOST_PROGRAMS: usize = 500;
const MOST_OPS: usize = 16;
const MOST_COLLECTIVES_OR_KERNELS: usize = 100;

/// An op, with its program and how often it ran.
type Counted<'a> = (&'a OpTime, &'a ProgramRecord, f64);

pub(super) fn fill(report: &mut Report, records: &[ProgramRecord], buffers: &Buffers) {
    let mut busy_seconds = FxHashMap::<usize, f64>::default();
    for record in records {
        record.devices.iter().for_each(|&device| *busy_seconds.entry(device).or_default() += record.seconds);
    }
    report.estimated_seconds = busy_seconds.into_values().fold(0.0, f64::max);
    report.runs = records.iter().map(|record| record.runs).sum();
    report.utilisation = utilisation(records);

    let records = merge_single_device_runs(records);
    report.programs = records.iter().take(MOST_PROGRAMS).map(|record| program(record, buffers)).collect();
    let mut ops: Vec<Counted> = records.iter().flat_map(counted_ops).collect();
    ops.sort_by(|(a, _, a_count), (b, _, b_count)| (b.seconds * b_count).total_cmp(&(a.seconds * a_count)));
    let list =
        |most, is_listed: fn(&OpTime) -> bool| ops.iter().filter(|op| is_listed(op.0)).take(most).map(op).collect();
    report.ops = list(MOST_OPS, |_| true);
    report.collectives = list(MOST_COLLECTIVES_OR_KERNELS, |op| op.group_size.is_some());
    report.kernels = list(MOST_COLLECTIVES_OR_KERNELS, |op| op.category == OpTime::KERNEL);
}

/// The framework's name for an op, and its source line.
pub(super) fn whereabouts(info: &NodeInfo) -> (Option<String>, Option<String>) {
    (info.scope.as_deref().or(info.name.as_deref()).map(String::from), info.location.as_ref().map(ToString::to_string))
}

/// A program for one device takes the same time on each, and so gets one record for all. Longest first.
fn merge_single_device_runs(records: &[ProgramRecord]) -> Vec<ProgramRecord> {
    let (mut merged, mut positions) = (Vec::new(), FxHashMap::default());
    for record in records {
        let next = merged.len();
        let position =
            if record.devices.len() == 1 { *positions.entry(&record.fingerprint).or_insert(next) } else { next };
        match merged.get_mut(position) {
            Some(ProgramRecord { runs, seconds, visits, .. }) => {
                *runs += record.runs;
                *seconds += record.seconds;
                *visits += &record.visits;
            }
            None => merged.push(record.clone()),
        }
    }
    merged.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
    merged
}

fn counted_ops(record: &ProgramRecord) -> impl Iterator<Item = Counted<'_>> {
    record.timing.ops(&record.visits).map(move |(op, count)| (op, record, count))
}

fn program(record: &ProgramRecord, buffers: &Buffers) -> Program {
    let mut split = Split::default();
    for (op, _, count) in counted_ops(record) {
        *part(&mut split, op.bound).1 += op.seconds * count;
    }
    let (bound_by, _) = split.parts().into_iter().max_by(|a, b| a.1.total_cmp(&b.1)).unwrap_or_default();
    Program {
        name: record.name.clone(),
        devices: record.devices.len(),
        runs: record.runs,
        estimated_seconds: record.seconds,
        estimated_seconds_per_run: record.seconds / record.runs as f64,
        bound_by: bound_by.into(),
        seconds_bound_by: split,
        utilisation: utilisation(std::slice::from_ref(record)),
        memory: buffers.memory_of(&record.fingerprint),
    }
}

/// The format's name for a bound, and its part of a split.
fn part(split: &mut Split, bound: Bound) -> (&'static str, &mut f64) {
    match bound {
        Bound::Matrix => ("matrix", &mut split.matrix),
        Bound::Vector => ("vector", &mut split.vector),
        Bound::Hbm => ("hbm", &mut split.hbm),
        Bound::Link => ("interconnect", &mut split.interconnect),
        Bound::Host => ("host", &mut split.host),
        Bound::Latency => ("latency", &mut split.latency),
    }
}

/// Over the time that each device spent in these programs.
fn utilisation(records: &[ProgramRecord]) -> Utilisation {
    let (mut work, mut seconds, mut peak_flops) = (Work::default(), 0.0, 0.0);
    for record in records {
        let devices = record.devices.len() as f64;
        work += counted_ops(record).map(|(op, _, count)| op.work * count).sum::<Work>() * devices;
        seconds += record.seconds * devices;
        peak_flops += record.seconds * devices * record.timing.rates().peak_flops_per_second();
    }
    let share = |part: f64, whole: f64| if whole > 0.0 { part / whole } else { 0.0 };
    let busy = |unit| share(unit, seconds).min(1.0);
    Utilisation {
        peak_flops: share(work.matrix_flops, peak_flops),
        matrix: busy(work.matrix_seconds),
        vector: busy(work.vector_seconds),
        hbm: busy(work.hbm_seconds),
        interconnect: busy(work.link_seconds),
    }
}

fn op(&(op, record, count): &Counted) -> Op {
    let (scope, source) = whereabouts(&op.info);
    Op {
        program: record.name.clone(),
        name: op.name.clone(),
        kind: op.category.into(),
        shape: op.shape.to_string(),
        scope,
        source,
        count: count.round() as u64,
        estimated_seconds: op.seconds * count,
        overlapped_seconds: (op.duration - op.seconds).max(0.0) * count,
        bound_by: part(&mut Split::default(), op.bound).0.into(),
        hbm_bytes: (op.work.hbm_bytes * count) as u64,
        interconnect_bytes: (op.work.link_bytes * count) as u64,
        group_size: op.group_size,
    }
}
