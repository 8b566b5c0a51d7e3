//! `PJRT_Api` and its extensions: which function fills each slot. A slot without one refuses by its name.

use std::ffi::{c_int, c_void};
use std::ptr::null;

use simtpu_status::unsupported;

use super::abi::{Constant, Header, with_arguments};
use super::error::{self, PjrtError};
use super::{
    analysis, buffer, client, cost, cross_host, description, device, event, executable, external, launch, layout,
    loaded, memory, partitioner, pending, plugin, profiler, stream, topology, transfer,
};
use crate::ffi::{attempt, attempt_quietly};

/// The first two slots return nothing in C, and their callers ignore the register that holds this result.
type EntryPoint = unsafe extern "C" fn(*mut c_void) -> *mut PjrtError;

macro_rules! slots {
    ($($name:ident $(=> $body:path $([$how:tt])?)?,)*) => {
        [$({
            #[allow(non_snake_case)]
            unsafe extern "C" fn $name(_args: *mut c_void) -> *mut PjrtError {
                error::to_host::<()>(slots!(@attempt $($($how)?)?)(|| slots!(@call _args, $name $(, $body $(, $how)?)?)))
            }
            $name as EntryPoint
        }),*]
    };
    (@attempt quiet) => {
        attempt_quietly
    };
    (@attempt $(in_place)?) => {
        attempt
    };
    (@call $args:ident, $name:ident) => {
        Err(unsupported!("simtpu does not implement {}", stringify!($name)))
    };
    (@call $args:ident, $name:ident, $body:path $(, quiet)?) => {
        // SAFETY: the host passes this slot's argument struct, which the body's parameter mirrors.
        unsafe { with_arguments($args, $body) }
    };
    (@call $args:ident, $name:ident, $body:path, in_place) => {
        // SAFETY: the host passes this slot's argument struct.
        unsafe { $body($args) }
    };
}

#[repr(C)]
pub struct Api {
    header: Header,
    version: Version,
    slots: [EntryPoint; 138],
}

#[repr(C)]
struct Version {
    header: Header,
    major: c_int,
    minor: c_int,
}

pub static API: Constant<Api> = Constant(Api {
    header: Header::of::<Api>((&raw const LAYOUTS).cast()),
    version: Version { header: Header::of::<Version>(null()), major: 0, minor: 120 },
    slots: slots![
        PJRT_Error_Destroy => error::destroy [quiet],
        PJRT_Error_Message => error::message,
        PJRT_Error_GetCode => error::code,
        PJRT_Plugin_Initialize => plugin::initialize,
        PJRT_Plugin_Attributes => plugin::attributes [in_place],
        PJRT_Event_Destroy => event::destroy [quiet],
        PJRT_Event_IsReady => event::is_ready [quiet],
        PJRT_Event_Error => event::result [quiet],
        PJRT_Event_Await => event::wait,
        PJRT_Event_OnReady => event::on_ready [quiet],
        PJRT_Client_Create => client::create,
        PJRT_Client_Destroy => client::destroy,
        PJRT_Client_PlatformName => client::platform_name,
        PJRT_Client_ProcessIndex => client::process_index,
        PJRT_Client_PlatformVersion => client::platform_version,
        PJRT_Client_Devices => client::devices,
        PJRT_Client_AddressableDevices => client::addressable_devices,
        PJRT_Client_LookupDevice => client::lookup_device,
        PJRT_Client_LookupAddressableDevice => client::lookup_addressable_device,
        PJRT_Client_AddressableMemories => client::addressable_memories,
        PJRT_Client_Compile => loaded::compile,
        PJRT_Client_DefaultDeviceAssignment => client::default_assignment,
        PJRT_Client_BufferFromHostBuffer => transfer::from_host,
        PJRT_DeviceDescription_Id => description::id,
        PJRT_DeviceDescription_ProcessIndex => description::process_index,
        PJRT_DeviceDescription_Attributes => description::attributes,
        PJRT_DeviceDescription_Kind => description::kind,
        PJRT_DeviceDescription_DebugString => description::debug_string,
        PJRT_DeviceDescription_ToString => description::to_string,
        PJRT_Device_GetDescription => device::description,
        PJRT_Device_IsAddressable => device::is_addressable,
        PJRT_Device_LocalHardwareId => device::local_hardware_id,
        PJRT_Device_AddressableMemories => device::memories,
        PJRT_Device_DefaultMemory => device::default_memory,
        PJRT_Device_MemoryStats => device::memory_stats,
        PJRT_Memory_Id => memory::id,
        PJRT_Memory_Kind => memory::kind [quiet],
        PJRT_Memory_DebugString => memory::to_string,
        PJRT_Memory_ToString => memory::to_string,
        PJRT_Memory_AddressableByDevices => memory::devices,
        PJRT_Executable_Destroy => executable::destroy,
        PJRT_Executable_Name => executable::name,
        PJRT_Executable_NumReplicas => executable::replicas,
        PJRT_Executable_NumPartitions => executable::partitions,
        PJRT_Executable_NumOutputs => executable::output_count [quiet],
        PJRT_Executable_SizeOfGeneratedCodeInBytes => analysis::code_size,
        PJRT_Executable_GetCostAnalysis => cost::analysis,
        PJRT_Executable_OutputMemoryKinds => executable::output_memory_kinds,
        PJRT_Executable_OptimizedProgram => executable::optimized_program,
        PJRT_Executable_Serialize => executable::serialize,
        PJRT_LoadedExecutable_Destroy => loaded::destroy,
        PJRT_LoadedExecutable_GetExecutable => loaded::executable,
        PJRT_LoadedExecutable_AddressableDevices => loaded::addressable_devices,
        PJRT_LoadedExecutable_Delete => loaded::delete,
        PJRT_LoadedExecutable_IsDeleted => loaded::is_deleted,
        PJRT_LoadedExecutable_Execute => launch::execute [quiet],
        PJRT_Executable_DeserializeAndLoad => loaded::deserialize,
        PJRT_LoadedExecutable_Fingerprint => loaded::fingerprint,
        PJRT_Buffer_Destroy => buffer::destroy,
        PJRT_Buffer_ElementType => buffer::element_type [quiet],
        PJRT_Buffer_Dimensions => buffer::dimensions [quiet],
        PJRT_Buffer_UnpaddedDimensions => buffer::unpadded_dimensions,
        PJRT_Buffer_DynamicDimensionIndices => buffer::dynamic_dimensions [quiet],
        PJRT_Buffer_GetMemoryLayout,
        PJRT_Buffer_OnDeviceSizeInBytes => buffer::size_on_device,
        PJRT_Buffer_Device => buffer::device [quiet],
        PJRT_Buffer_Memory => buffer::memory [quiet],
        PJRT_Buffer_Delete => buffer::delete,
        PJRT_Buffer_IsDeleted => buffer::is_deleted [quiet],
        PJRT_Buffer_CopyToDevice => buffer::copy_to_device,
        PJRT_Buffer_ToHostBuffer => transfer::to_host,
        PJRT_Buffer_IsOnCpu => buffer::is_on_cpu [quiet],
        PJRT_Buffer_ReadyEvent => buffer::ready_event [quiet],
        PJRT_Buffer_UnsafePointer => buffer::address,
        PJRT_Buffer_IncreaseExternalReferenceCount => external::add_reference,
        PJRT_Buffer_DecreaseExternalReferenceCount => external::drop_reference,
        PJRT_Buffer_OpaqueDeviceMemoryDataPointer => external::pointer,
        PJRT_CopyToDeviceStream_Destroy => stream::destroy,
        PJRT_CopyToDeviceStream_AddChunk => stream::add_chunk,
        PJRT_CopyToDeviceStream_TotalBytes => stream::total_bytes,
        PJRT_CopyToDeviceStream_GranuleSize => stream::granule_size,
        PJRT_CopyToDeviceStream_CurrentBytes => stream::current_bytes,
        PJRT_TopologyDescription_Create => topology::create,
        PJRT_TopologyDescription_Destroy => topology::destroy,
        PJRT_TopologyDescription_PlatformName => topology::platform_name,
        PJRT_TopologyDescription_PlatformVersion => topology::platform_version,
        PJRT_TopologyDescription_GetDeviceDescriptions => topology::descriptions,
        PJRT_TopologyDescription_Serialize => topology::serialize,
        PJRT_TopologyDescription_Attributes => topology::attributes,
        PJRT_Compile => executable::compile,
        PJRT_Executable_OutputElementTypes => executable::output_types,
        PJRT_Executable_OutputDimensions => executable::output_dimensions,
        PJRT_Buffer_CopyToMemory => buffer::copy_to_memory,
        PJRT_Client_CreateViewOfDeviceBuffer => external::create_view,
        PJRT_Executable_Fingerprint => executable::fingerprint,
        PJRT_Client_TopologyDescription => client::topology,
        PJRT_Executable_GetCompiledMemoryStats => analysis::memory,
        PJRT_Memory_Kind_Id => memory::kind_id,
        PJRT_ExecuteContext_Create,
        PJRT_ExecuteContext_Destroy,
        PJRT_Buffer_CopyRawToHost => transfer::raw_to_host,
        PJRT_AsyncHostToDeviceTransferManager_Destroy => pending::destroy_manager,
        PJRT_AsyncHostToDeviceTransferManager_TransferData => pending::transfer_data,
        PJRT_Client_CreateBuffersForAsyncHostToDevice => pending::create_manager,
        PJRT_AsyncHostToDeviceTransferManager_RetrieveBuffer => pending::retrieve,
        PJRT_AsyncHostToDeviceTransferManager_Device => pending::device,
        PJRT_AsyncHostToDeviceTransferManager_BufferCount => pending::buffer_count,
        PJRT_AsyncHostToDeviceTransferManager_BufferSize => pending::buffer_size,
        PJRT_AsyncHostToDeviceTransferManager_SetBufferError => pending::set_error,
        PJRT_AsyncHostToDeviceTransferManager_AddMetadata => pending::add_metadata,
        PJRT_Client_DmaMap => client::map_for_dma,
        PJRT_Client_DmaUnmap => client::map_for_dma,
        PJRT_Client_CreateUninitializedBuffer => buffer::create_uninitialized,
        PJRT_Client_UpdateGlobalProcessInfo => client::update_process_info,
        PJRT_TopologyDescription_Deserialize => topology::deserialize,
        PJRT_Client_CreateAliasBuffer => pending::create_alias,
        PJRT_Client_FulfillAliasBuffer => pending::fulfill_alias,
        PJRT_LoadedExecutable_GetDeviceAssignment => loaded::assignment,
        PJRT_Client_CreateErrorBuffer => buffer::create_failed,
        PJRT_AsyncHostToDeviceTransferManager_TransferLiteral,
        PJRT_Buffer_CopyRawToHostFuture,
        PJRT_Device_PoisonExecution,
        PJRT_Device_CreateAsyncTrackingEvent => device::create_tracking_event,
        PJRT_AsyncTrackingEvent_Destroy,
        PJRT_Executable_GetCompileOptions => executable::compile_options,
        PJRT_Buffer_DonateWithControlDependency,
        PJRT_Event_Create => event::create,
        PJRT_Event_Set => event::set,
        PJRT_Device_GetAttributes => device::attributes,
        PJRT_Client_Load => loaded::load,
        PJRT_LoadedExecutable_AddressableDeviceLogicalIds => loaded::logical_ids,
        PJRT_Buffer_Bitcast,
        PJRT_Error_ForEachPayload => error::for_each_payload,
        PJRT_TopologyDescription_Fingerprint => topology::fingerprint,
        PJRT_Executable_ParameterMemoryKinds => executable::parameter_memory_kinds,
        PJRT_Device_ClearMemoryStats => device::clear_memory_stats,
        PJRT_TopologyDescription_MakeCanonicalShapeForMemorySpace,
        PJRT_TopologyDescription_GetMemorySpaceKindIds => topology::memory_kind_ids,
    ],
});

/// A link of the chain that starts at the API's `extension_start`.
#[repr(C)]
struct Extension<Body> {
    struct_size: usize,
    kind: ExtensionKind,
    next: *const c_void,
    body: Body,
}

#[repr(C)]
enum ExtensionKind {
    Profiler = 1,
    CustomPartitioner = 2,
    Layouts = 4,
    MemoryDescriptions = 6,
    CrossHostTransfers = 12,
    Shardings = 19,
}

const fn extension<Body, Next>(kind: ExtensionKind, next: *const Next, body: Body) -> Constant<Extension<Body>> {
    Constant(Extension { struct_size: size_of::<Extension<Body>>(), kind, next: next.cast(), body })
}

static LAYOUTS: Constant<Extension<[EntryPoint; 7]>> = extension(
    ExtensionKind::Layouts,
    &raw const SHARDINGS,
    slots![
        PJRT_Layouts_MemoryLayout_Destroy => layout::destroy,
        PJRT_Layouts_MemoryLayout_Serialize => layout::serialize,
        PJRT_Layouts_PJRT_Client_GetDefaultLayout => layout::default_of_client,
        PJRT_Layouts_PJRT_Buffer_MemoryLayout => layout::of_buffer,
        PJRT_Layouts_PJRT_Topology_GetDefaultLayout => layout::default_of_topology,
        PJRT_Layouts_PJRT_Executable_GetOutputLayouts => layout::of_outputs,
        PJRT_Layouts_PJRT_Executable_GetParameterLayouts => layout::of_parameters,
    ],
);

static SHARDINGS: Constant<Extension<[EntryPoint; 2]>> = extension(
    ExtensionKind::Shardings,
    &raw const MEMORY_DESCRIPTIONS,
    slots![
        PJRT_Shardings_PJRT_Executable_ParameterShardings => executable::parameter_shardings,
        PJRT_Shardings_PJRT_Executable_OutputShardings => executable::output_shardings,
    ],
);

static MEMORY_DESCRIPTIONS: Constant<Extension<[EntryPoint; 2]>> = extension(
    ExtensionKind::MemoryDescriptions,
    &raw const CUSTOM_PARTITIONER,
    slots![
        PJRT_DeviceDescription_MemoryDescriptions => description::memory_descriptions,
        PJRT_MemoryDescription_Kind => description::memory_kind,
    ],
);

static CUSTOM_PARTITIONER: Constant<Extension<[EntryPoint; 2]>> = extension(
    ExtensionKind::CustomPartitioner,
    &raw const CROSS_HOST_TRANSFERS,
    [partitioner::register, partitioner::register_batch_partitionable],
);

static CROSS_HOST_TRANSFERS: Constant<Extension<[EntryPoint; 4]>> = extension(
    ExtensionKind::CrossHostTransfers,
    &raw const PROFILER,
    slots![
        PJRT_Transfers_PJRT_Client_MakeCrossHostReceiveBuffers,
        PJRT_Transfers_PJRT_Buffer_CopyToRemoteDevice,
        PJRT_Transfers_PJRT_Client_CrossHostReceiveBuffers => cross_host::receive,
        PJRT_Transfers_PJRT_Client_CrossHostSendBuffers => cross_host::send,
    ],
);

#[repr(C)]
struct Profiler {
    api: &'static profiler::Api,
    traceme_context_id: i64,
}

static PROFILER: Constant<Extension<Profiler>> =
    extension(ExtensionKind::Profiler, null::<()>(), Profiler { api: &profiler::API, traceme_context_id: 0 });

#[cfg(test)]
mod tests {
    use simtpu_status::{Code, Result};

    use super::*;

    fn call(slot: EntryPoint, arguments: *mut c_void) -> Result<()> {
        // SAFETY: the arguments are null, or larger than any slot's and free of pointers to follow.
        error::from_host(unsafe { slot(arguments) })
    }

    fn all_slots() -> impl Iterator<Item = EntryPoint> {
        [
            &API.0.slots[..],
            &LAYOUTS.0.body,
            &SHARDINGS.0.body,
            &MEMORY_DESCRIPTIONS.0.body,
            &CROSS_HOST_TRANSFERS.0.body,
        ]
        .concat()
        .into_iter()
    }

    #[test]
    fn no_slot_follows_a_null_struct_or_an_unknown_handle() {
        let mut accepted = 0;
        for slot in all_slots() {
            let refusal = call(slot, std::ptr::null_mut()).unwrap_err();
            assert!(refusal.code() == Code::InvalidArgument || refusal.message().contains("does not implement PJRT_"));
            let mut words = [0_usize; 64];
            (words[0], words[2]) = (size_of_val(&words), 0xdead_beef);
            let result = call(slot, words.as_mut_ptr().cast());
            assert_ne!(result.as_ref().err().map(simtpu_status::Error::code), Some(Code::Internal), "{result:?}");
            accepted += usize::from(result.is_ok());
        }
        // Those that take no handle, or cannot fail: Error_Message, the plugin's two, and the three that create.
        assert_eq!(accepted, 6);
    }
}
