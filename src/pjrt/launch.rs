//! `PJRT_LoadedExecutable_Execute`: checks the arguments, charges the outputs, takes the donations and starts a flight.

use std::ffi::c_int;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use rustc_hash::{FxHashMap, FxHashSet};
use simtpu_array::BufferShape;
use simtpu_device::Allocation;
use simtpu_ir::DeviceAssignment;
use simtpu_runtime::HostChannels;
use simtpu_status::{Context, Result, ensure, invalid};

use super::abi::{Given, Header, Optional};
use super::buffer::{BUFFERS, Buffer, Contents, PjrtBuffer, Slot, Value};
use super::callback::{Channels, Handler, OnRecv, OnSend};
use super::device::{DEVICES, Device, PjrtDevice};
use super::event::{self, PjrtEvent};
use super::executable::Executable;
use super::flight::{CoreFlight, Ending, Few, Flight};
use super::injected;
use super::loaded::{LOADED, Loaded, PjrtLoaded};
use crate::ffi::raw;

/// Each table has a row for each device.
#[repr(C)]
pub struct ExecuteArgs {
    header: Header,
    loaded: *mut PjrtLoaded,
    options: Optional<Options>,
    arguments: *const *const *mut PjrtBuffer,
    device_count: usize,
    argument_count: usize,
    outputs: *const *mut *mut PjrtBuffer,
    /// Null if the host wants none.
    events: *mut *mut PjrtEvent,
    /// Null to run on all addressable devices of the assignment.
    only_device: *mut PjrtDevice,
}

#[repr(C)]
struct Options {
    header: Header,
    sends: *const *const Handler<OnSend>,
    recvs: *const *const Handler<OnRecv>,
    send_count: usize,
    recv_count: usize,
    /// Unused: JAX derives it from the fingerprint, which differs between hosts whose sources differ by a line.
    launch_id: c_int,
    not_to_donate: Given<usize>,
}

/// # Safety
/// Unless `width` is 0, `table` is null or leads to more than `index` rows, each null or of `width` values.
unsafe fn row<'a, T>(table: *const *const T, index: usize, width: usize, what: &str) -> Result<&'a [T]> {
    if width == 0 {
        return Ok(&[]);
    }
    // SAFETY: promised by the caller.
    unsafe { raw::slice(raw::slice(table, index + 1, what)?[index], width, what) }
}

pub fn execute(args: &mut ExecuteArgs) -> Result<()> {
    let loaded = LOADED.get(args.loaded)?;
    let options = args.options.get("options")?.ok_or_else(|| invalid!("the options are null"))?;
    let _log = loaded.client.platform.settings().log.enter();
    launch(&loaded, args, &options).context(|| format!("cannot run `{}`", loaded.executable.compiled.name()))
}

fn launch(loaded: &Loaded, args: &ExecuteArgs, options: &Options) -> Result<()> {
    let Loaded { client, executable, .. } = loaded;
    ensure!(!loaded.is_deleted.load(Ordering::Relaxed), "the executable was deleted");
    let (devices, assignment) = placement(loaded, args.only_device)?;
    ensure!(args.device_count == devices.len(), "it runs on {} devices here, not {}", devices.len(), args.device_count);
    if devices.is_empty() {
        return Ok(());
    }
    client.queue.wait_for_room();

    // Nothing is donated or queued until all that can fail has been done.
    let (ending, done) = Ending::new();
    let (run_id, ids) =
        (client.queue.next_run_id(&assignment, devices[0].id()), devices.iter().map(|device| device.id()));
    let has_callbacks = !executable.compiled.host_transfers().is_empty();
    let donations = Donations::new(executable, options.not_to_donate.get("non_donatable_input_indices")?);
    let prepare = |(index, device): (usize, &Arc<Device>)| {
        // SAFETY: the host promises rows of these widths for each device.
        let (arguments, sends, recvs) = unsafe {
            row(args.outputs.cast::<*const *mut PjrtBuffer>(), index, executable.outputs.shapes.len(), "output_lists")?;
            (
                row(args.arguments, index, args.argument_count, "argument_lists")?,
                row(options.sends, index, options.send_count, "send_callbacks")?,
                row(options.recvs, index, options.recv_count, "recv_callbacks")?,
            )
        };
        let channels = || Channels { sends: sends.to_vec(), recvs: recvs.to_vec(), ending: Arc::downgrade(&ending) };
        let host = has_callbacks.then(|| Arc::new(channels()) as Arc<dyn HostChannels>);
        Core::prepare(executable, device, arguments, &donations, host)
    };
    let prepared: Vec<_> = devices.iter().enumerate().map(prepare).collect::<Result<_>>().inspect_err(|failure| {
        client.platform.abandon(&executable.compiled, run_id, &assignment, &ids.clone().collect::<Vec<_>>(), failure);
    })?;

    let array_bytes = client.platform.array_bytes(prepared.iter().map(|core| &core.flight.device));
    let mut cores = Vec::with_capacity(devices.len());
    for (index, (core, device)) in prepared.into_iter().zip(&devices).enumerate() {
        let issue = |((shape, slot), allocation): ((&Arc<BufferShape>, &Slot), _)| {
            let contents = Contents { value: Value { slot: slot.clone(), ready: done.clone() }, allocation };
            Buffer::issue(shape.clone(), device.memory(shape.memory)?.clone(), contents)
        };
        let outputs = executable.outputs.shapes.iter().zip(&core.flight.outputs).zip(core.allocations);
        let outputs: Few<_> = outputs.map(issue).collect::<Result<_>>()?;
        // SAFETY: the host promises room for each device's outputs, which `prepare` checked, and for its event.
        unsafe {
            if !outputs.is_empty() {
                raw::write_slice(*args.outputs.add(index), &outputs, "output_lists")?;
            }
            if !args.events.is_null() {
                raw::write(args.events.add(index), event::issue(done.clone())?, "device_complete_events")?;
            }
        }
        core.donated.iter().for_each(|buffer| buffer.delete());
        cores.push(core.flight);
    }
    let obstacle = injected::before_launch(&client.platform, cores.iter().map(|core| &*core.device));
    let after = client.queue.enter(&done, ids, has_callbacks);
    let (platform, executable) = (client.platform.clone(), executable.compiled.clone());
    Flight { platform, executable, run_id, assignment, after, obstacle, cores, array_bytes }
        .start(ending, loaded.is_brief);
    Ok(())
}

/// The devices that this call launches, and those of the whole run.
fn placement(loaded: &Loaded, only_device: *mut PjrtDevice) -> Result<(Few<Arc<Device>>, DeviceAssignment)> {
    if only_device.is_null() {
        let assignment =
            loaded.assignment.clone().ok_or_else(|| invalid!("a portable executable needs execute_device"))?;
        return Ok((loaded.devices[..].into(), assignment));
    }
    let device = DEVICES.get(only_device)?;
    let id = device.id();
    ensure!(Arc::ptr_eq(loaded.client.device(id)?.1, &device), "execute_device belongs to another client");
    let assignment = loaded.assignment.clone().unwrap_or_else(|| DeviceAssignment::single(id));
    ensure!(assignment.core_of(id).is_some(), "it was not compiled for TPU {id}");
    Ok((Few::from_iter([device]), assignment))
}

/// The parameters that a launch takes from the host.
struct Donations {
    parameters: FxHashSet<usize>,
    /// The parameter whose memory each output takes over, if any does.
    donor_of_output: FxHashMap<usize, usize>,
}

impl Donations {
    fn new(executable: &Executable, kept: &[usize]) -> Self {
        let kept: FxHashSet<_> = kept.iter().collect();
        // As on a TPU, an argument that no output can take the place of stays the host's.
        let usable = executable.compiled.aliases().iter().filter(|alias| alias.result.is_some() || alias.required);
        let aliases = usable.filter(|alias| !kept.contains(&alias.parameter));
        Self {
            parameters: aliases.clone().map(|alias| alias.parameter).collect(),
            donor_of_output: aliases.filter_map(|alias| Some((alias.result?, alias.parameter))).collect(),
        }
    }

    /// On a device, the program would overwrite a donated buffer while it still read it as another argument.
    fn check_distinct(&self, handles: &[*mut PjrtBuffer]) -> Result<()> {
        let donated: FxHashMap<_, _> = self.parameters.iter().map(|&index| (handles[index], index)).collect();
        for (index, handle) in handles.iter().enumerate() {
            if let Some(donor) = donated.get(handle).filter(|&&donor| donor != index) {
                return Err(invalid!("argument {donor} is donated, but is also argument {index}. Pass a copy for one"));
            }
        }
        Ok(())
    }
}

/// One device's part of a launch, before it is committed.
struct Core {
    flight: CoreFlight,
    /// One for each output.
    allocations: Few<Arc<Allocation>>,
    donated: Vec<Arc<Buffer>>,
}

impl Core {
    fn prepare(
        executable: &Executable,
        device: &Device,
        handles: &[*mut PjrtBuffer],
        donations: &Donations,
        host: Option<Arc<dyn HostChannels>>,
    ) -> Result<Self> {
        let (parameters, simulated) = (&executable.parameters.shapes, device.simulated()?);
        ensure!(handles.len() == parameters.len(), "it takes {} arguments, not {}", parameters.len(), handles.len());
        donations.check_distinct(handles)?;
        let argument = |(index, parameter): (usize, &Arc<BufferShape>)| {
            let buffer = BUFFERS.get(handles[index])?;
            let (given, holder) = (&buffer.shape.array, &buffer.memory.device);
            ensure!(
                Arc::ptr_eq(holder, simulated),
                "it is on TPU {}, not on this client's TPU {}",
                holder.id(),
                device.id()
            );
            // JAX passes an empty array for a token.
            ensure!(parameter.array.is_token() || parameter.admits(given), "it is {given}, not {parameter}");
            Ok((buffer.contents()?, buffer))
        };
        let arguments =
            parameters.iter().enumerate().map(|entry| argument(entry).context(|| format!("argument {}", entry.0)));
        let arguments: Few<_> = arguments.collect::<Result<_>>()?;

        let allocate = |(index, shape): (usize, &Arc<BufferShape>)| {
            let (memory, bytes) = (device.memory(shape.memory)?, shape.device_bytes());
            match donations.donor_of_output.get(&index).map(|&parameter| &arguments[parameter]) {
                Some((Contents { allocation, .. }, donor))
                    if (donor.memory.kind, allocation.size()) == (memory.kind, bytes) =>
                {
                    Ok(allocation.clone())
                }
                _ => memory
                    .allocate(shape, executable.output_origins.get(index))
                    .context(|| format!("output {index}, {shape}")),
            }
        };
        let allocations: Few<_> = executable.outputs.shapes.iter().enumerate().map(allocate).collect::<Result<_>>()?;
        let temporaries = executable.compiled.reserve_temporaries(simulated)?;
        let donated = donations.parameters.iter().map(|&index| arguments[index].1.clone()).collect();
        let inputs = arguments.into_iter().map(|(contents, _)| contents.value).collect();
        let outputs = allocations.iter().map(|_| Slot::default()).collect();
        Ok(Self {
            flight: CoreFlight { device: simulated.clone(), inputs, outputs, temporaries, host },
            allocations,
            donated,
        })
    }
}
