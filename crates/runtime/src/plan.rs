//! A function as it is run: steps over registers, with every kernel prepared and every last use known.

use std::sync::Arc;

use simtpu_array::{Array, ArrayShape, Numerics};
use simtpu_compiler::estimate_seconds;
use simtpu_ir::{Constant, Func, Grid, Node, NodeInfo, Op, Peer, Placement, Rng, Value};
use simtpu_kernels::Kernel;
use simtpu_status::{Context, Result};
use smallvec::SmallVec;

use crate::Target;
use crate::collective::Collective;
use crate::copies::CopyCounters;

pub(crate) struct Plan {
    pub main: Block,
    pub copies: CopyCounters,
    pub host_transfers: Vec<Arc<HostTransfer>>,
    /// Whether its cores wait for each other.
    pub communicates: bool,
    pub draws_random_numbers: bool,
    /// The bytes of its steps and constants.
    pub size: usize,
}

pub(crate) struct Block {
    /// Where each argument goes, unless nothing reads it.
    pub parameters: Vec<Option<Register>>,
    pub steps: Vec<Step>,
    pub results: Vec<Operand>,
    pub constants: Vec<Array>,
    pub register_count: usize,
}

pub(crate) type Register = u32;

#[derive(Clone, Copy)]
pub(crate) enum Operand {
    /// One of the block's constants.
    Constant(u32),
    /// A register that a later step reads too.
    Shared(Register),
    /// The last use takes the array out of its register, so that a kernel may overwrite it.
    Last(Register),
}

pub(crate) struct Step {
    pub action: Action,
    pub operands: SmallVec<[Operand; 4]>,
    pub results: SmallVec<[Option<Register>; 2]>,
    /// Its estimated time on a device.
    pub seconds: f64,
    op_name: &'static str,
    info: Arc<NodeInfo>,
}

pub(crate) enum Action {
    Kernel(Kernel),
    /// The operands are the results.
    Forward,
    HostCopy(Placement),
    ReplicaId,
    PartitionId,
    Rng(Rng),
    While {
        condition: Block,
        body: Block,
    },
    Conditional(Vec<Block>),
    Infeed(Vec<ArrayShape>),
    Outfeed,
    Host(Arc<HostTransfer>),
    Send(Link),
    Recv(Link, Vec<ArrayShape>),
    Collective(Collective),
}

/// A channel between cores.
pub(crate) struct Link {
    pub channel: i64,
    /// For each core, the one that sends to it. `None` where the two ends are different programs of one replica.
    pub sources: Option<Vec<Option<usize>>>,
}

/// A send to the host or a receive from it.
#[derive(Debug, PartialEq, Eq)]
pub struct HostTransfer {
    pub channel: i64,
    /// The rendezvous key that the framework gave it, if any.
    pub key: Option<Arc<str>>,
    pub to_host: bool,
    pub shapes: Vec<ArrayShape>,
}

impl Step {
    /// How an error names the step.
    pub fn describe(&self) -> String {
        self.info.describe(self.op_name)
    }
}

impl Plan {
    pub fn new(main: &Func, grid: Grid, target: &Target) -> Result<Self> {
        let mut planner = Planner { grid, target, host_transfers: Vec::new(), size: 0 };
        let is_between_cores = |peer: &Peer| !matches!(peer, Peer::Host { .. });
        Ok(Self {
            main: planner.block(main, Placement::Device)?,
            copies: CopyCounters::default(),
            host_transfers: planner.host_transfers,
            communicates: main.any_node(|node| match &node.op {
                Op::Send(send) => is_between_cores(&send.peer),
                Op::Recv(recv) => is_between_cores(&recv.peer),
                op => op.is_collective(),
            }),
            draws_random_numbers: main.has_effects() && main.any_node(|node| matches!(node.op, Op::Rng(_))),
            size: planner.size,
        })
    }
}

struct Planner<'a> {
    grid: Grid,
    target: &'a Target,
    host_transfers: Vec<Arc<HostTransfer>>,
    size: usize,
}

impl Planner<'_> {
    /// Every node of a region runs on the host if the op that holds it does.
    fn block(&mut self, func: &Func, outer: Placement) -> Result<Block> {
        let mut registers = Registers::new(func);
        let parameters = func.parameters().iter().map(|&value| registers.define(value)).collect();
        let mut steps = Vec::with_capacity(func.nodes().len());
        let mut constants = Vec::new();
        for node in func.nodes() {
            if let Op::Constant(Constant(array)) = &node.op {
                registers.define_constant(node.results[0], constants.len());
                self.size += array.bytes().len();
                constants.push(array.clone());
                continue;
            }
            let side = if outer == Placement::Host { outer } else { node.info.placement };
            let is_timed = side == Placement::Device || matches!(node.op, Op::HostCopy(_));
            let Target { chip, cores_per_device, .. } = *self.target;
            steps.push(Step {
                action: self.action(func, node, side)?,
                operands: node.operands.iter().map(|&value| registers.read(value)).collect(),
                results: node.results.iter().map(|&value| registers.define(value)).collect(),
                seconds: if is_timed { estimate_seconds(func, node, chip, cores_per_device) } else { 0.0 },
                op_name: node.op.name(),
                info: node.info.clone(),
            });
        }
        self.size += size_of::<Block>() + size_of_val(&steps[..]);
        let results = func.results().iter().map(|&value| registers.read(value)).collect();
        Ok(Block { parameters, steps, results, constants, register_count: registers.count as usize })
    }

    fn action(&mut self, func: &Func, node: &Node, side: Placement) -> Result<Action> {
        let numerics = if side == Placement::Host { Numerics::Ieee } else { self.target.numerics };
        let mut block = |region: &Arc<Func>| self.block(region, side);
        Ok(match &node.op {
            Op::While(op) => Action::While { condition: block(&op.condition)?, body: block(&op.body)? },
            Op::Conditional(op) => Action::Conditional(op.branches.iter().map(block).collect::<Result<_>>()?),
            _ => self.leaf_action(func, node, numerics).context(|| node)?,
        })
    }

    fn leaf_action(&mut self, func: &Func, node: &Node, numerics: Numerics) -> Result<Action> {
        let (operands, results) = (func.shapes(&node.operands), func.shapes(&node.results));
        Ok(match &node.op {
            Op::OptimizationBarrier(_) => Action::Forward,
            Op::HostCopy(copy) => Action::HostCopy(copy.to),
            Op::ReplicaId(_) => Action::ReplicaId,
            Op::PartitionId(_) => Action::PartitionId,
            Op::Rng(rng) => Action::Rng(rng.clone()),
            Op::Infeed(infeed) => Action::Infeed(infeed.shapes.clone()),
            Op::Outfeed(_) => Action::Outfeed,
            Op::Send(send) => {
                let shapes = operands[..operands.len() - 1].iter().copied().cloned().collect();
                self.transfer(send.channel, &send.peer, true, shapes)?
            }
            Op::Recv(recv) => self.transfer(recv.channel, &recv.peer, false, recv.shapes.clone())?,
            op if op.is_collective() => Action::Collective(Collective::new(op, &operands, self.grid, numerics)?),
            op => Action::Kernel(Kernel::prepare(op, &operands, &results, numerics)?),
        })
    }

    fn transfer(&mut self, channel: i64, peer: &Peer, is_send: bool, shapes: Vec<ArrayShape>) -> Result<Action> {
        let sources = match peer {
            Peer::Host { key } => {
                let transfer = Arc::new(HostTransfer { channel, key: key.clone(), to_host: is_send, shapes });
                self.host_transfers.push(transfer.clone());
                return Ok(Action::Host(transfer));
            }
            Peer::Core => None,
            Peer::Pairs(pairs) => Some(pairs.sources(self.grid)?),
        };
        let link = Link { channel, sources };
        Ok(if is_send { Action::Send(link) } else { Action::Recv(link, shapes) })
    }
}

/// Hands out registers in execution order, and takes each back at the last use of its value.
struct Registers {
    uses_left: Vec<u32>,
    assigned: Vec<Operand>,
    free: Vec<Register>,
    count: Register,
}

impl Registers {
    fn new(func: &Func) -> Self {
        let assigned = vec![Operand::Shared(0); func.value_count()];
        Self { uses_left: func.use_counts(), assigned, free: Vec::new(), count: 0 }
    }

    fn define(&mut self, value: Value) -> Option<Register> {
        (self.uses_left[value.index()] > 0).then(|| {
            let register = self.free.pop().unwrap_or(self.count);
            self.count = self.count.max(register + 1);
            self.assigned[value.index()] = Operand::Shared(register);
            register
        })
    }

    fn define_constant(&mut self, value: Value, index: usize) {
        self.assigned[value.index()] = Operand::Constant(index as u32);
    }

    fn read(&mut self, value: Value) -> Operand {
        self.uses_left[value.index()] -= 1;
        match self.assigned[value.index()] {
            Operand::Shared(register) if self.uses_left[value.index()] == 0 => {
                self.free.push(register);
                Operand::Last(register)
            }
            operand => operand,
        }
    }
}
