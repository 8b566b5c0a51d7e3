//! A slice and its devices.

use std::fmt;
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use simtpu_status::{Result, invalid};

use crate::{CoreLocation, DeviceAssignment, Grid, Literal, Platform, Shape, Stream, TpuExecutor};

/// The devices of a slice, for [`TpuBuffer`](crate::TpuBuffer)s and [`TpuExecutable`](crate::TpuExecutable)s. Clones
/// share the client.
///
/// ```
/// let client = simtpu::TpuClient::get("v3:2x2")?;
/// assert_eq!(client.device_count(), 8);
/// assert_eq!(client.device(3)?.to_string(), "TpuDevice(id=3, process_index=0, coords=(1,0,0), core_on_chip=1)");
/// # Ok::<(), simtpu::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct TpuClient(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    platform: Platform,
    device_kind: String,
    /// The stream of each local device's latest run.
    latest_runs: Mutex<Vec<Option<Stream>>>,
}

impl TpuClient {
    /// Opens a slice of the built-in simulator, such as `v5e:2x4` or `v4-32`. The empty string and `local` stand for
    /// the slice that `SIMTPU_TOPOLOGY` names.
    #[cfg(feature = "built-in")]
    pub fn get(worker: &str) -> Result<Self> {
        Self::new(&Platform::new(topology(worker).as_slice())?)
    }

    /// Opens the part of a slice that host `host_index` of `hosts` has, and blocks until all have met through `store`.
    /// Each host then makes the same runs, with arguments for its own devices.
    #[cfg(feature = "built-in")]
    pub fn join(worker: &str, host_index: usize, hosts: usize, store: &dyn crate::KeyValueStore) -> Result<Self> {
        let (host_index, hosts) = (host_index.to_string(), hosts.to_string());
        let options: Vec<_> =
            topology(worker).into_iter().chain([("host_index", &*host_index), ("hosts", &hosts)]).collect();
        Self::new(&Platform::join(crate::Library::built_in(), &options, store)?)
    }

    /// A client for a platform that was opened with options of its own, or from a library on disk.
    pub fn new(platform: &Platform) -> Result<Self> {
        Ok(Self(Arc::new(Shared {
            platform: platform.clone(),
            device_kind: platform.executor(0)?.device_description()?.name,
            latest_runs: Mutex::new((0..platform.device_count()).map(|_| None).collect()),
        })))
    }

    /// The slice.
    pub fn platform(&self) -> &Platform {
        &self.0.platform
    }

    /// Always `tpu`.
    pub fn platform_name(&self) -> &'static str {
        "tpu"
    }

    /// The simulator's name and version.
    pub fn platform_version(&self) -> &str {
        self.platform().version()
    }

    /// Which of the slice's hosts this process is.
    pub fn process_index(&self) -> usize {
        self.platform().local_devices()[0].location.process_index
    }

    /// The devices in the slice.
    pub fn device_count(&self) -> usize {
        self.platform().locations().len()
    }

    /// The devices of this process.
    pub fn local_device_count(&self) -> usize {
        self.platform().device_count()
    }

    /// Every device of the slice, those of other processes included.
    pub fn devices(&self) -> Vec<TpuDevice> {
        self.platform().locations().iter().map(|location| self.device_at(location)).collect()
    }

    /// The devices of this process, by ordinal.
    pub fn local_devices(&self) -> Vec<TpuDevice> {
        self.platform().local_devices().iter().map(|device| self.device_at(&device.location)).collect()
    }

    /// The device with this id.
    pub fn device(&self, id: usize) -> Result<TpuDevice> {
        self.platform().location(id).map(|location| self.device_at(location))
    }

    /// The devices that a program gets unless its options name others.
    pub fn default_device_assignment(&self, replicas: usize, partitions: usize) -> Result<DeviceAssignment> {
        self.platform().default_device_assignment(Grid { replicas, partitions })
    }

    /// The shape with a TPU's default layout: the tiled one that needs the least padding.
    pub fn choose_compact_layout_for_shape(&self, shape: &Shape) -> Result<Shape> {
        self.platform().compact_shape(shape)
    }

    /// Adds a literal to the infeed of the device with this id. Blocks while that is full.
    pub fn transfer_to_infeed(&self, literal: &Literal, device_id: usize) -> Result<()> {
        self.device(device_id)?.transfer_to_infeed(literal)
    }

    /// Takes a literal of this shape from the outfeed of the device with this id. Blocks while that is empty.
    pub fn transfer_from_outfeed(&self, shape: &Shape, device_id: usize) -> Result<Literal> {
        self.device(device_id)?.transfer_from_outfeed(shape)
    }

    /// Held while a run is queued, so that all devices get runs in one order.
    pub(super) fn latest_runs(&self) -> MutexGuard<'_, Vec<Option<Stream>>> {
        self.0.latest_runs.lock()
    }

    fn device_at(&self, location: &CoreLocation) -> TpuDevice {
        let ordinal = self.platform().local_devices().iter().position(|device| device.location.id == location.id);
        TpuDevice { client: self.clone(), location: *location, ordinal }
    }
}

/// The option that names a worker's slice, unless that is the environment's.
#[cfg(feature = "built-in")]
fn topology(worker: &str) -> Option<(&str, &str)> {
    (!["", "local", "local://"].contains(&worker.trim())).then_some(("topology", worker))
}

/// One device of a [`TpuClient`]'s slice, in this process or another.
#[derive(Clone)]
pub struct TpuDevice {
    client: TpuClient,
    location: CoreLocation,
    ordinal: Option<usize>,
}

impl TpuDevice {
    /// The client that the device came from.
    pub fn client(&self) -> &TpuClient {
        &self.client
    }

    /// The device's number in the whole slice.
    pub fn id(&self) -> usize {
        self.location.id
    }

    /// The host that the device belongs to.
    pub fn process_index(&self) -> usize {
        self.location.process_index
    }

    /// The position of its chip in the mesh.
    pub fn coords(&self) -> [usize; 3] {
        self.location.coords
    }

    /// Its position on that chip.
    pub fn core_on_chip(&self) -> usize {
        self.location.core_on_chip
    }

    /// The kind of chip, such as `TPU v5 lite`.
    pub fn device_kind(&self) -> &str {
        &self.client.0.device_kind
    }

    /// Whether the device is this process's, so that it can hold buffers.
    pub fn is_addressable(&self) -> bool {
        self.ordinal.is_some()
    }

    /// The executor of an addressable device, which knows its ordinal, its description and its memory's use.
    pub fn executor(&self) -> Result<TpuExecutor> {
        let CoreLocation { id, process_index, .. } = self.location;
        let remote = || invalid!("TPU {id} belongs to process {process_index}. Use one of the client's local devices");
        self.client.platform().executor(self.ordinal.ok_or_else(remote)?)
    }

    /// Adds a literal to the device's infeed. Blocks while that is full.
    pub fn transfer_to_infeed(&self, literal: &Literal) -> Result<()> {
        self.executor()?.transfer_to_infeed(literal)
    }

    /// Takes a literal of this shape from the device's outfeed. Blocks while that is empty.
    pub fn transfer_from_outfeed(&self, shape: &Shape) -> Result<Literal> {
        self.executor()?.transfer_from_outfeed(shape)
    }

    /// Each piece of work gets a stream of its own, so that its failure reaches only what depends on it.
    pub(super) fn new_stream(&self) -> Result<Stream> {
        self.executor()?.create_stream()
    }
}

impl PartialEq for TpuDevice {
    fn eq(&self, other: &Self) -> bool {
        self.location == other.location && self.client.platform() == other.client.platform()
    }
}

impl Eq for TpuDevice {}

impl fmt::Display for TpuDevice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let CoreLocation { id, process_index, coords: [x, y, z], core_on_chip } = self.location;
        write!(
            f,
            "TpuDevice(id={id}, process_index={process_index}, coords=({x},{y},{z}), core_on_chip={core_on_chip})"
        )
    }
}

impl fmt::Debug for TpuDevice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let CoreLocation { id, process_index, coords: [x, y, z], core_on_chip } = self.location;
        write!(f, "TPU_{id}(host={process_index},({x},{y},{z},{core_on_chip}))")
    }
}
