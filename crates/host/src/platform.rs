//! One simulated slice, with its own settings.

use std::collections::HashMap;
use std::ffi::{CString, c_int};
use std::fmt;
use std::ptr::{null, null_mut};
use std::sync::Arc;

use parking_lot::Mutex;
use simtpu_array::{Array, Tree};
use simtpu_status::{Result, ensure, invalid};

use crate::shape::ShapeTree;
use crate::store::LentStore;
use crate::sys::{
    Handle, Plain, SE_Platform, SE_StreamExecutor, SE_TpuTopology_Core, Scratch, XLA_TransferManager, call, checked,
    entry, kTensorCore,
};
use crate::{DeviceAssignment, Grid, KeyValueStore, Library, Shape, TpuExecutor};

/// Where a device is in its slice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CoreLocation {
    /// The device's number in the whole slice, which device assignments use.
    pub id: usize,
    /// The host that the device belongs to.
    pub process_index: usize,
    /// The position of its chip in the mesh.
    pub coords: [usize; 3],
    /// Its position on that chip.
    pub core_on_chip: usize,
}

impl CoreLocation {
    fn read(library: Library, core: *mut SE_TpuTopology_Core) -> Self {
        let (core, [mut x, mut y, mut z]) = (&Handle::lent(core), [0; 3]);
        call!(library, TpuCoreLocation_ChipCoordinatesFn(core, &mut x, &mut y, &mut z));
        Self {
            id: call!(library, TpuCoreLocation_IdFn(core)) as usize,
            process_index: call!(library, TpuHostLocation_IdFn(core)) as usize,
            coords: [x, y, z].map(|position: c_int| position as usize),
            core_on_chip: call!(library, TpuCoreLocation_IndexFn(core)) as usize,
        }
    }
}

/// A slice of simulated devices. A process may hold several, each with its own settings.
///
/// Clones share the slice. It shuts down when the last of them, and the last value made from them, is dropped.
///
/// ```
/// let platform = simtpu::Platform::new(&[("topology", "v4:2x2x1"), ("hbm", "1GiB")])?;
/// assert_eq!(platform.device_count(), 4);
/// assert_eq!(platform.executor(3)?.device_memory_usage()?.total, 1 << 30);
/// # Ok::<(), simtpu::Error>(())
/// ```
#[derive(Clone)]
pub struct Platform(Arc<Shared>);

struct Shared {
    library: Library,
    /// `None` once it is shut down.
    handle: Mutex<Option<Handle<SE_Platform>>>,
    manager: Handle<XLA_TransferManager>,
    /// By ordinal.
    devices: Vec<LocalDevice>,
    locations: Vec<CoreLocation>,
    version: String,
    run_counts: Mutex<HashMap<DeviceAssignment, u64>>,
}

pub(crate) struct LocalDevice {
    pub executor: Arc<Handle<SE_StreamExecutor>>,
    pub location: CoreLocation,
}

impl Platform {
    /// Opens a slice of the built-in simulator. Each option, such as `("numerics", "ieee")`, overrides the `SIMTPU_*`
    /// variable of that name.
    #[cfg(feature = "built-in")]
    pub fn new(options: &[(&str, &str)]) -> Result<Self> {
        Self::with_library(Library::built_in(), options)
    }

    /// Opens a slice of the simulator in `library`. Each option overrides the `SIMTPU_*` variable of that name.
    pub fn with_library(library: Library, options: &[(&str, &str)]) -> Result<Self> {
        Self::open(library, options, None)
    }

    /// Opens this host's part of a slice that the options `hosts` and `host_index` spread over several processes.
    /// Blocks until they have all met through `store`.
    pub fn join(library: Library, options: &[(&str, &str)], store: &dyn KeyValueStore) -> Result<Self> {
        Self::open(library, options, Some(LentStore { library, store }))
    }

    fn open(library: Library, options: &[(&str, &str)], store: Option<LentStore>) -> Result<Self> {
        let handle = Handle::owned(call!(library, TpuPlatform_NewFn()), library.table.TpuPlatform_FreeFn)?;
        initialize(library, &handle, options, store.as_ref())?;
        let device = |ordinal| {
            let executor = checked!(library, TpuPlatform_GetExecutorFn(&handle, ordinal))?;
            let executor = Arc::new(Handle::owned(executor, library.table.TpuExecutor_FreeFn)?);
            checked!(library, TpuExecutor_InitFn(&*executor))?;
            let location = CoreLocation::read(library, call!(library, TpuExecutor_GetCoreLocationFn(&*executor)));
            Ok(LocalDevice { executor, location })
        };
        let count = call!(library, TpuPlatform_VisibleDeviceCountFn(&handle)) as c_int;
        let [major, minor, patch] = call!(library, TpuPlatform_GetRuntimeVersionFn(&handle)).version;
        let manager = call!(library, TpuTransferManager_NewFn());
        Ok(Self(Arc::new(Shared {
            library,
            manager: Handle::owned(manager, library.table.TpuTransferManager_FreeFn)?,
            devices: (0..count).map(device).collect::<Result<_>>()?,
            locations: all_locations(library, &handle),
            version: format!("simtpu {major}.{minor}.{patch}"),
            run_counts: Mutex::default(),
            handle: Mutex::new(Some(handle)),
        })))
    }

    /// The simulator's name and version.
    pub(crate) fn version(&self) -> &str {
        &self.0.version
    }

    /// The devices of this process. Their ordinals count from 0.
    pub fn device_count(&self) -> usize {
        self.0.devices.len()
    }

    /// Every device of the slice, those of other processes included.
    pub(crate) fn locations(&self) -> &[CoreLocation] {
        &self.0.locations
    }

    /// The device with this id.
    pub(crate) fn location(&self, id: usize) -> Result<&CoreLocation> {
        let locations = self.locations();
        let found = locations.iter().find(|location| location.id == id);
        found.ok_or_else(|| invalid!("there is no TPU {id}: the slice has {} devices", locations.len()))
    }

    /// The executor of a device of this process.
    pub fn executor(&self, ordinal: usize) -> Result<TpuExecutor> {
        let count = self.device_count();
        ensure!(ordinal < count, "there is no device {ordinal}: the ordinals are 0 to {}", count - 1);
        Ok(TpuExecutor::new(self.clone(), ordinal))
    }

    /// Devices in order, so that the partitions of a replica are neighbours. They are this process's if it has enough.
    pub(crate) fn default_device_assignment(&self, grid: Grid) -> Result<DeviceAssignment> {
        let Grid { replicas, partitions } = grid;
        let (needed, available) = (grid.checked()?.core_count(), self.locations().len());
        ensure!(
            needed <= available,
            "{replicas} replicas of {partitions} partitions need {needed} devices, but the slice has {available}"
        );
        let ids = match self.0.devices.get(..needed) {
            Some(local) => local.iter().map(|device| device.location.id).collect(),
            None => self.locations()[..needed].iter().map(|location| location.id).collect(),
        };
        DeviceAssignment::new(grid, ids)
    }

    /// The shape with a TPU's default layout: the tiled one that needs the least padding.
    pub(crate) fn compact_shape(&self, shape: &Shape) -> Result<Shape> {
        let (library, mut scratch) = (self.library(), Scratch::default());
        let choose = entry!(library, TpuTransferManager_ChooseCompactLayoutForShapeFn);
        let shape = scratch.shape(&shape.tree);
        // SAFETY: `scratch` backs the shape, and the function fills its output.
        unsafe { library.take_shape(|compact, status| choose(self.manager().raw(), &shape, compact, status)) }
    }

    /// The shape as a device stores it. A given order of dimensions is kept; otherwise it is the compact one.
    pub(crate) fn device_shape(&self, shape: &Shape) -> Result<Shape> {
        // Only this call has a status, to say what is wrong with a shape.
        let compact = self.compact_shape(shape)?;
        if shape.tree.leaves().all(|leaf| leaf.layout.is_none()) {
            return Ok(compact);
        }
        let (library, mut scratch) = (self.library(), Scratch::default());
        let convert = entry!(library, TpuTransferManager_HostShapeToDeviceShapeFn);
        let shape = scratch.shape(&shape.tree);
        // SAFETY: `scratch` backs the shape, and the function fills its output.
        unsafe { library.take_shape(|converted, _| convert(self.manager().raw(), &shape, converted)) }
    }

    /// Cancels queued work and ends every wait, now and later. Any thread may call it.
    pub fn shut_down(&self) {
        let handle = self.0.handle.lock().take();
        drop(handle);
    }

    /// The bytes to allocate for an array, or for a tuple's own table.
    pub(crate) fn allocation_size(&self, shape: &ShapeTree) -> Result<u64> {
        let mut scratch = Scratch::default();
        let size = entry!(self.library(), TpuTransferManager_GetByteSizeRequirementFn);
        // SAFETY: `scratch` backs the shape.
        let size = unsafe { size(self.manager().raw(), &scratch.shape(shape)) };
        size.try_into().map_err(|_| invalid!("{shape} is too large"))
    }

    /// Zeroed arrays for the library to fill.
    pub(crate) fn blank_arrays(&self, shape: &Shape) -> Result<Tree<Array>> {
        self.compact_shape(shape)?.tree.try_map(|leaf| Array::zeroed(leaf.array.clone()))
    }

    /// An id that no `RunOptions` can hold. Processes that make the same runs on an assignment get the same ids.
    pub(crate) fn next_run_id(&self, assignment: &DeviceAssignment) -> u64 {
        let mut counts = self.0.run_counts.lock();
        let count = counts.entry(assignment.clone()).or_insert(u32::MAX.into());
        *count += 1;
        *count
    }

    pub(crate) fn library(&self) -> Library {
        self.0.library
    }

    pub(crate) fn manager(&self) -> &Handle<XLA_TransferManager> {
        &self.0.manager
    }

    pub(crate) fn local_devices(&self) -> &[LocalDevice] {
        &self.0.devices
    }
}

fn initialize(
    library: Library,
    platform: &Handle<SE_Platform>,
    options: &[(&str, &str)],
    store: Option<&LentStore>,
) -> Result<()> {
    let text = |text: &str| CString::new(text).map_err(|_| invalid!("the option {text:?} holds a zero byte"));
    let texts = options.iter().map(|(key, value)| Ok((text(key)?, text(value)?))).collect::<Result<Vec<_>>>()?;
    let (keys, values): (Vec<_>, Vec<_>) = texts.iter().map(|(key, value)| (key.as_ptr(), value.as_ptr())).unzip();
    let (open, store) = (entry!(library, SimTpu_InitializePlatformWithStoreFn), store.map(LentStore::raw));
    let store = store.as_ref().map_or(null(), std::ptr::from_ref);
    // SAFETY: both lists have that many terminated strings, which `texts` owns. The store is not used after the call.
    library.with_status(|status| unsafe {
        open(platform.raw(), keys.len(), keys.as_ptr(), values.as_ptr(), store, status);
    })
}

fn all_locations(library: Library, platform: &Handle<SE_Platform>) -> Vec<CoreLocation> {
    let topology = &Handle::lent(call!(library, TpuPlatform_GetTopologyPtrFn(platform)));
    let kind = kTensorCore as c_int;
    let mut cores = vec![null_mut(); call!(library, TpuTopology_NumCoresFn(topology, kind)) as usize];
    // SAFETY: there is room for every core.
    unsafe { entry!(library, TpuTopology_CoresFn)(topology.raw(), kind, cores.as_mut_ptr()) };
    cores.into_iter().map(|core| CoreLocation::read(library, core)).collect()
}

/// Only clones are equal.
impl PartialEq for Platform {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Platform {}

impl fmt::Debug for Platform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Platform").field("device_count", &self.device_count()).finish_non_exhaustive()
    }
}
