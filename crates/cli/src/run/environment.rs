//! The variables that JAX and TensorFlow read.

use std::env;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::{self, Command};
use std::time::SystemTime;

use simtpu_array::Commas;
use simtpu_runtime::{ADDRESSES_VARIABLE, VM_VARIABLE};
use simtpu_status::{Result, invalid};
use simtpu_topology::Slice;

use super::startup;

const HOSTNAMES: &str = "TPU_WORKER_HOSTNAMES";
/// About as many as a TPU VM with four chips has.
const VM_PROCESSORS: usize = 128;
const MAX_THREADS: usize = 1024;

/// Makes the library the frameworks' TPU, and keeps them from looking for a real one.
pub fn use_library(command: &mut Command, library: &Path, python_path: &OsStr) {
    command.env("TPU_LIBRARY_PATH", library).env("PYTHONPATH", python_path);
    // Otherwise TensorFlow takes a machine-wide lock, and a second process silently gets no TPU.
    command.env("TPU_LOAD_LIBRARY", "1");
    // Host callbacks need the CPU platform too.
    command.env("JAX_PLATFORMS", "tpu,cpu").env_remove("JAX_PLATFORM_NAME").env_remove("JAX_DEFAULT_DEVICE");
    command.env("PJRT_DEVICE", "TPU");
    // Cloud's metadata server is asked by JAX for the slice, and by TensorFlow for credentials.
    command.env("TPU_SKIP_MDS_QUERY", "1");
    set_default(command, "NO_GCE_CHECK", "true");
}

/// What a TPU VM tells its programs of the slice, so that none asks a metadata server.
pub fn describe_vm(command: &mut Command, slice: &Slice) {
    let (name, hosts) = (slice.to_string(), slice.process_bounds());
    command.env("TPU_ACCELERATOR_TYPE", slice.cloud_name());
    command.env("TPU_TOPOLOGY", name.split_once(':').map_or("", |(_, bounds)| bounds));
    command.env("TPU_HOST_BOUNDS", Commas(&hosts).to_string());
    command.env("TPU_CHIPS_PER_HOST_BOUNDS", Commas(&slice.chips_per_host_bounds()).to_string());
    command.env(HOSTNAMES, vec!["localhost"; hosts.iter().product()].join(","));
    command.env("MEGASCALE_NUM_SLICES", slice.slice_count().to_string());
    set_default(command, "TPU_NAME", "local");
    // PyTorch/XLA's copy of each shard waits for further tasks of its pool, which hangs with fewer threads than shards.
    set_default(
        command,
        "XLA_THREAD_POOL_SIZE",
        &VM_PROCESSORS.max(2 * slice.devices().len()).min(MAX_THREADS).to_string(),
    );
    // Processes that are started one by one, with each other's addresses, are on one VM.
    if env::var_os(ADDRESSES_VARIABLE).is_none() {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        command.env(VM_VARIABLE, format!("{}-{}", process::id(), now.as_nanos()));
    }
}

/// As [`describe_vm`] has told this process.
pub fn hosts_per_slice() -> usize {
    env::var(HOSTNAMES).map_or(1, |names| names.split(',').count())
}

/// Says which of the VMs of the slices this is.
pub fn place_vm(command: &mut Command, index: usize, hosts_per_slice: usize) {
    command.env("TPU_WORKER_ID", (index % hosts_per_slice).to_string());
    command.env("MEGASCALE_SLICE_ID", (index / hosts_per_slice).to_string());
}

/// `PYTHONPATH`, with our hooks in front and without those of an outer `simtpu run`.
pub fn python_path() -> Result<OsString> {
    let is_ours = |entry: &PathBuf| {
        entry.file_name().is_some_and(|name| name.to_string_lossy().starts_with(startup::FOLDER_PREFIX))
    };
    let before = env::var_os("PYTHONPATH").filter(|path| !path.is_empty());
    let others = before.iter().flat_map(env::split_paths).filter(|entry| !is_ours(entry));
    env::join_paths([startup::folder()?].into_iter().chain(others)).map_err(|why| invalid!("TMPDIR: {why}"))
}

/// Makes the command host `index` of `count`, for the library and for `jax.distributed.initialize()`.
pub fn join_job(command: &mut Command, index: u16, count: u16, coordinator: &str) {
    let (index, count) = (index.to_string(), count.to_string());
    command.env("SIMTPU_HOSTS", &count).env("SIMTPU_HOST_INDEX", &index);

    // JAX takes ranks from a cluster manager alone, and prefers Open MPI to Slurm.
    command.env("SLURM_NTASKS", &count).env("SLURM_STEP_NUM_TASKS", &count);
    command.env("SLURM_PROCID", &index).env("SLURM_LOCALID", &index);
    set_default(command, "SLURM_JOB_ID", &process::id().to_string());
    set_default(command, "SLURM_STEP_NODELIST", "localhost");
    command.env_remove("OMPI_MCA_orte_hnp_uri").env_remove("OMPI_COMM_WORLD_RANK").env_remove("OMPI_COMM_WORLD_SIZE");

    // Without a bind address the coordinator listens on every interface.
    command.env("JAX_COORDINATOR_ADDRESS", coordinator).env("JAX_COORDINATOR_BIND_ADDRESS", coordinator);
    // gRPC would send even loopback traffic to a proxy, and wait for ever.
    if ["grpc_proxy", "https_proxy", "http_proxy"].iter().any(|name| env::var_os(name).is_some()) {
        let address = coordinator.rsplit_once(':').map_or(coordinator, |(address, _port)| address);
        let others = env::var("no_grpc_proxy").or_else(|_| env::var("no_proxy"));
        command.env("no_grpc_proxy", others.map_or(address.into(), |others| format!("{address},{others}")));
    }
}

fn set_default(command: &mut Command, name: &str, value: &str) {
    if env::var_os(name).is_none() {
        command.env(name, value);
    }
}
