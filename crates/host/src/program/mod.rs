//! Programs for the cores of a replica.

mod channels;
mod group;
mod info;

use std::ffi::c_int;
use std::fmt;
use std::ptr::null_mut;
use std::sync::Arc;

pub use channels::HostChannels;
pub use group::{ProgramRunOptions, TpuProgramGroup};
pub use info::{Direction, ExecutableInfo, HostTransfer};
use prost::Message;
use simtpu_ir::Module;
use simtpu_status::Result;

use crate::grid::counts;
use crate::sys::{
    Handle, Plain, TF_Status, TpuProgramShardingType, TpuSerializedProto, XLA_TpuProgram, call, entry, proto,
};
use crate::{Grid, Library, Platform};

/// A function that fills a proto about a program.
type GetProto = unsafe extern "C" fn(*const XLA_TpuProgram, *mut TpuSerializedProto, *mut TF_Status);

/// `GetTpuProgramResponse`, with its executable left as bytes.
#[derive(Message)]
struct Response {
    #[prost(bytes = "vec", tag = "1")]
    executable: Vec<u8>,
}

/// The program of one core, or the one that every core runs. Clones share it.
#[derive(Clone)]
pub struct TpuProgram(Arc<Shared>);

struct Shared {
    platform: Platform,
    handle: Handle<XLA_TpuProgram>,
    /// The main program, if it only lends this one's handle.
    _lender: Option<TpuProgram>,
    info: ExecutableInfo,
    host_transfers: Vec<HostTransfer>,
}

impl TpuProgram {
    fn new(platform: &Platform, handle: Handle<XLA_TpuProgram>, lender: Option<Self>) -> Result<Self> {
        let library = platform.library();
        let info = get_proto(library, &handle, entry!(library, TpuProgram_GetExecutableInfoFn))?;
        let transfers = get_proto(library, &handle, entry!(library, TpuProgram_GetHostTransferInfoFn))?;
        let (info, host_transfers) = (ExecutableInfo::decode(&info)?, HostTransfer::decode_all(&transfers)?);
        Ok(Self(Arc::new(Shared { platform: platform.clone(), handle, _lender: lender, info, host_transfers })))
    }

    fn compile(platform: &Platform, program: &[u8], grid: Option<Grid>) -> Result<Vec<Self>> {
        let (library, executor, (replicas, cores)) = (platform.library(), platform.executor(0)?, counts(grid)?);
        let (compile, source) = (entry!(library, SimTpu_CompileProgramsFn), proto(program));
        let (mut array, mut count) = (null_mut(), 0);
        // SAFETY: the program has that many bytes, and there is room for both outputs.
        library.with_status(|status| unsafe {
            compile(
                executor.handle().raw(),
                source.bytes,
                source.size,
                replicas,
                cores,
                &mut array,
                &mut count,
                status,
            );
        })?;
        let own = |&raw| Handle::owned(raw, library.table.TpuProgram_FreeFn);
        // SAFETY: the library has given an array of that many handles, which is not used after it is freed.
        let handles: Vec<_> = unsafe {
            let handles = std::slice::from_raw_parts(array, count).iter().map(own).collect();
            entry!(library, TpuProgram_FreeArrayFn)(array);
            handles
        };
        handles.into_iter().map(|handle| Self::new(platform, handle?, None)).collect()
    }

    /// Loads what [`Self::serialize`] gave, in any process. Damaged bytes are refused.
    pub fn load(platform: &Platform, bytes: &[u8]) -> Result<Self> {
        let (library, response) = (platform.library(), Response { executable: bytes.to_vec() }.encode_to_vec());
        let handle = Handle::owned(call!(library, TpuProgram_NewFn()), library.table.TpuProgram_FreeFn)?;
        let load = entry!(library, TpuProgram_DeserializeFromGetTpuProgramResponseProtoFn);
        // SAFETY: `response` backs the proto.
        library.with_status(|status| unsafe { load(proto(&response), handle.raw(), status) })?;
        Self::new(platform, handle, None)
    }

    /// The program as bytes, with a version and a checksum.
    pub fn serialize(&self) -> Result<Vec<u8>> {
        get_proto(self.library(), self.handle(), entry!(self.library(), TpuProgram_SerializeTpuExecutableFn))
    }

    /// What it takes and gives.
    pub fn executable_info(&self) -> &ExecutableInfo {
        &self.0.info
    }

    /// Its sends to the host and its receives from it, in program order.
    pub fn host_transfers(&self) -> &[HostTransfer] {
        &self.0.host_transfers
    }

    /// Its module as a serialized `xla.HloProto`.
    pub fn hlo_metadata(&self) -> Result<Vec<u8>> {
        get_proto(self.library(), self.handle(), entry!(self.library(), TpuProgram_GetHloMetadataFn))
    }

    /// Its module as HLO text.
    pub fn hlo_text(&self) -> Result<String> {
        let module = simtpu_hlo::decode(&self.hlo_metadata()?)?;
        Ok(simtpu_hlo::to_text(&Module { grid: self.0.info.grid.checked()?, ..module }))
    }

    /// Whether a result is the new value of an argument.
    pub fn may_modify_variables(&self) -> bool {
        let mut answer = false;
        call!(self.library(), TpuProgram_GetMayModifyVariablesFn(self.handle(), &mut answer));
        answer
    }

    /// The bytes that its plan and constants take.
    pub fn size(&self) -> u64 {
        call!(self.library(), TpuProgram_GetProgramSizeFn(self.handle())) as u64
    }

    /// Logs the sizes of the program, its arguments and its result, if `SIMTPU_LOG` is `info` or finer.
    pub fn log_memory_summary(&self) {
        call!(self.library(), TpuProgram_LogProgramMemorySummaryFn(self.handle()));
    }

    /// Equal for equal programs of the same core.
    pub fn fingerprint(&self) -> String {
        let raw = call!(self.library(), TpuProgram_GetFingerprintFn(self.handle()));
        // SAFETY: a loaded program's fingerprint has that many bytes, which are not used after they are destroyed.
        unsafe {
            let text = String::from_utf8_lossy(std::slice::from_raw_parts(raw.bytes.cast(), raw.size)).into_owned();
            entry!(self.library(), TpuProgram_DestroyFingerprintFn)(raw);
            text
        }
    }

    /// The sharding or unsharding program, if the program updates variables that are split among its cores.
    fn sibling(&self, kind: TpuProgramShardingType) -> Result<Option<Self>> {
        if !call!(self.library(), TpuProgram_HasShardingFn(self.handle())) {
            return Ok(None);
        }
        let handle = Handle::lent(call!(self.library(), TpuProgram_GetTpuProgramFn(self.handle(), kind as c_int)));
        Self::new(&self.0.platform, handle, Some(self.clone())).map(Some)
    }

    fn handle(&self) -> &Handle<XLA_TpuProgram> {
        &self.0.handle
    }

    fn library(&self) -> Library {
        self.0.platform.library()
    }
}

fn get_proto(library: Library, program: &Handle<XLA_TpuProgram>, get: GetProto) -> Result<Vec<u8>> {
    // SAFETY: each function of this type fills a proto for its caller to free.
    unsafe { library.take_proto(|proto, status| get(program.raw(), proto, status)) }
}

impl fmt::Debug for TpuProgram {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TpuProgram").field("info", &self.0.info).finish_non_exhaustive()
    }
}
