/* Random calls of the executor interface. */
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "fuzz.h"

static TF_Status *status;
static uint8_t serialized[HOST_BYTES];
static int serialized_size;

static void free_platform(void *platform) { TpuPlatform_Free(platform); }
static void release(void *context) { (void)context; }
static void free_answer(void *context, TF_Status *answer) { release(context), TpuStatus_Free(answer); }

/* Returns the context for a status, which is null, a failure, or some other handle. */
static TF_Status *answer_with(void *context) { return context; }

static TF_Status *serve_channel(void *context, int64_t channel, const XLA_Literal *literal) {
  return (void)channel, (void)literal, context;
}

static void *any_answer(void) {
  return !one_in(10) ? NULL : one_in(2) ? TpuStatus_Create(SIMTPU_ABORTED, "no") : pick(STREAM);
}
static void *host(void) { return one_in(40) ? NULL : (char *)host_memory; }
static int count_of_cores(void) { return one_in(4) ? any_number() : 1; }
static int64_t host_byte_count(void) { return (int64_t)any_byte_count(); }

static SE_DeviceMemoryBase any_memory(void) {
  uintptr_t address = (uintptr_t)pick(ADDRESS) + (one_in(12) ? any_byte_count() : 0);
  return (SE_DeviceMemoryBase){(void *)address, one_in(3) ? any_byte_count() : 512, 0};
}

static XLA_Shape any_array_shape(void) {
  XLA_Shape shape = {.element_type = one_in(10) ? (int)below(40) : SIMTPU_F32};
  size_t rank;
  any_dims(shape.dimensions.inlined, &rank);
  if (shape.element_type == SIMTPU_TUPLE) shape.ntuple_shapes = one_in(2) ? 0 : any_number();
  shape.dimensions.size = one_in(60) ? -1 : (int64_t)rank;
  shape.dynamic_dimensions.size = one_in(20) ? below(4) : (int64_t)rank;
  shape.dynamic_dimensions.inlined[0] = one_in(12);
  if ((shape.has_layout = one_in(8))) {
    for (size_t axis = 0; axis < 3; axis++)
      shape.layout.minor_to_major.inlined[axis] = one_in(8) ? any_number() : (int)axis;
    shape.layout.minor_to_major.size = one_in(8) ? below(4) : (int64_t)rank;
    shape.layout.tiles.size = below(2);
    shape.layout.tiles.inlined[0] = (XLA_Tile){{.inlined = {one_in(2) ? 8 : any_number(), 128}, .size = below(3)}};
    shape.layout.element_size_in_bits = any_number();
  }
  return shape;
}

/* The structs that one call may point to. They agree with each other as a rule. */
static struct {
  XLA_Shape shape, elements[2], filled;
  SE_DeviceMemoryBase memory[3];
  SE_MaybeOwningDeviceMemory owned[3];
  XLA_ShapedBuffer buffer;
  char *arrays[2];
  size_t sizes[2];
  XLA_Literal literal;
} given;

static void draw_structs(void) {
  for (int i = 0; i < 2; i++) {
    given.elements[i] = any_array_shape();
    given.arrays[i] = host();
    given.sizes[i] = one_in(10) ? below(17) : HOST_BYTES;
  }
  for (int i = 0; i < 3; i++)
    given.owned[i] = (SE_MaybeOwningDeviceMemory){.memory = given.memory[i] = any_memory(), .owned = one_in(2)};
  int elements = one_in(6) ? (int)below(3) : -1;
  XLA_Shape tuple = {.element_type = SIMTPU_TUPLE, .tuple_shapes = given.elements, .ntuple_shapes = elements};
  given.shape = elements < 0 ? any_array_shape() : tuple;
  given.filled = (XLA_Shape){.element_type = SIMTPU_TUPLE};
  size_t nodes = elements < 0 ? 1 : 1 + elements, arrays = elements < 0 ? 1 : elements;
  given.buffer = (XLA_ShapedBuffer){given.shape, any_number(), given.memory, one_in(20) ? below(4) : nodes};
  given.literal = (XLA_Literal){given.arrays, given.sizes, one_in(20) ? below(3) : arrays,
                                one_in(10) ? any_array_shape() : given.shape};
}

static void open_platform(void) {
  const char *const *setting = any_setting();
  SE_Platform *platform = TpuPlatform_New();
  keep(PLATFORM, platform);
  free_to_end_waits(free_platform, platform);
  SimTpu_InitializePlatformWithOptions(pick(PLATFORM), below(2), &setting[0], one_in(20) ? NULL : &setting[1], status);
}

static void compile(void) {
  const char *text = any_program();
  keep(EXECUTABLE, SimTpu_Compile(pick(EXECUTOR), text, strlen(text), count_of_cores(), count_of_cores(), status));
}

static void compile_programs(void) {
  const char *text = any_program();
  XLA_TpuProgram **programs = NULL;
  size_t count = 0;
  SimTpu_CompilePrograms(pick(EXECUTOR), text, strlen(text), count_of_cores(), count_of_cores(), &programs, &count,
                         status);
  for (size_t i = 0; i < count; i++) keep(PROGRAM, programs[i]);
  TpuProgram_FreeArray(programs);
}

static void recompile(void) {
  XLA_HloModule module = TpuExecutable_HloModule(pick(EXECUTABLE)), changed = module;
  SE_Executable *executable = NULL;
  if (one_in(3)) changed.proto.size = below(module.proto.size + 1);
  if (one_in(3)) changed.module_config.replica_count = any_number();
  TpuCompiler_RunBackend(pick(COMPILER), &changed, pick(EXECUTOR), NULL, &executable, status);
  keep(EXECUTABLE, executable);
  SimTpu_DestroyHloModule(&module);
}

static void serialize(void) {
  SE_ExecutableSerializationHandle *handle = NULL;
  TpuExecutable_Serialize(pick(EXECUTABLE), &handle, status);
  keep(SERIALIZED, handle);
  serialized_size = (int)(TpuExecutableSerialize_GetByteSize(pick(SERIALIZED)) % sizeof(serialized));
  TpuExecutableSerialize_WriteToArray(pick(SERIALIZED), serialized_size - one_in(8), serialized, status);
}

static void deserialize(void) {
  SE_Executable *executable = NULL;
  TpuExecutable_Deserialize(serialized_size - one_in(4), serialized, &executable, status);
  keep(EXECUTABLE, executable);
}

/* The host's allocator hands out any memory at all. */
static void allocate_result(void *context, int ordinal, uint64_t size, bool retry, int64_t space,
                            SE_ScopedDeviceMemory *result, TF_Status *outcome) {
  (void)context, (void)size, (void)retry, (void)space;
  *result = (SE_ScopedDeviceMemory){any_memory(), ordinal};
  if (one_in(8)) TpuStatus_Set(outcome, SIMTPU_RESOURCE_EXHAUSTED, "full", 4);
}

static SE_ExecutableRunOptions any_run_options(void) {
  SE_ExecutableRunOptions options = {.stream = pick(STREAM), .run_id = any_number()};
  if (one_in(6)) options.allocator.allocate = allocate_result;
  /* Encoded DeviceAssignmentProto: two replicas on devices 1 and 0, or on a device that there is not. */
  const char *assignment =
      one_in(2) ? "\x08\x02\x10\x01\x1a\x04\x0a\x02\x01\x00" : "\x08\x02\x10\x01\x1a\x04\x0a\x02\x00\x7f";
  if (one_in(12)) options.device_assignment = (TpuSerializedProto){assignment, 10 - one_in(4)};
  return options;
}

static void execute(void) {
  XLA_ShapeIndex kept = {{any_number()}, one_in(2) ? 0 : any_number()};
  SE_ExecutionInput input = {{given.shape, given.owned}, &kept, one_in(8), {0}}, *inputs[] = {&input, NULL};
  SE_ExecutableRunOptions options = any_run_options();
  SE_ExecutionOutput output;
  TpuExecutable_ExecuteAsyncOnStream(pick(EXECUTABLE), &options, inputs, one_in(12) ? (int)below(4) - 1 : 1, &output,
                                     status);
  executor_launches += TpuStatus_Ok(status);
  for (size_t i = 0; i < output.result.count; i++) keep(ADDRESS, output.result.bases[i].opaque);
  SimTpu_DestroyExecutionOutput(&output);
}

static void abandon(void) {
  SE_ExecutableRunOptions options = any_run_options();
  SimTpu_AbandonRun(pick(EXECUTABLE), &options, status);
}

static void enqueue_program(void) {
  TpuExecutable_LoadProgramAndEnqueueToStream_Params params = {.struct_size = sizeof(params),
                                                               .program = pick(PROGRAM),
                                                               .arguments = given.memory,
                                                               .arguments_len = one_in(10) ? below(3) : 1,
                                                               .result = &given.memory[2],
                                                               .stream = pick(STREAM),
                                                               .outside_compilation_params = pick(CHANNELS),
                                                               .status = status};
  TpuExecutable_LoadProgramAndEnqueueToStream(one_in(40) ? NULL : &params);
}

static void describe_program(void) {
  static void (*const getters[])(const XLA_TpuProgram *, TpuSerializedProto *, TF_Status *) = {
      TpuProgram_GetExecutableInfo, TpuProgram_GetHostTransferInfo, TpuProgram_GetHloMetadata,
      TpuProgram_SerializeTpuExecutable, TpuProgram_SerializeCompilerMetadata};
  TpuSerializedProto proto = {0};
  ANY(getters)(pick(PROGRAM), &proto, status);
  if (one_in(2)) TpuProgram_DeserializeFromGetTpuProgramResponseProto(proto, pick(PROGRAM), status);
  free((void *)proto.bytes);
}

static void linearize(void) {
  char **buffers = NULL;
  int64_t *sizes = NULL, count = 0, words[2] = {0};
  TpuTransferManager_LinearizeToBuffers(pick(MANAGER), &given.literal, NULL, &buffers, &sizes, &count, status);
  for (int64_t i = 0; i < count; i++) words[i] = one_in(10) ? -1 : sizes[i] / 4;
  TpuTransferManager_TransferBuffersToInfeed(pick(MANAGER), pick(EXECUTOR), (uint32_t **)buffers, words, count, status);
  TpuTransferManager_FreeBuffers(buffers, sizes, count);
}

/* The calls that only look at one handle. */
static void ask_questions(void) {
  TpuPlatform_Initialized(pick(PLATFORM)), TpuPlatform_Id(pick(PLATFORM)),
      TpuPlatform_GetRuntimeVersion(pick(PLATFORM));
  TpuExecutor_PlatformDeviceCount(pick(EXECUTOR)), TpuExecutor_DeallocateStream(pick(EXECUTOR), pick(STREAM));
  TpuStream_Stream(pick(STREAM)), TpuStream_Status(pick(STREAM)), TpuTransferManager_PlatformId(pick(MANAGER));
  TpuTopology_HostCount(pick(MESH)), TpuTopology_ChipsPerHost(pick(MESH)), TpuTopology_Version(pick(MESH));
  TpuTopology_NumCores(pick(MESH), any_number()), TpuTopology_LogicalDevicesPerHost(pick(MESH), any_number());
  TpuCoreLocation_Index(pick(CORE)), TpuCoreLocation_Id(pick(CORE)), TpuHostLocation_NumCores(pick(CORE), any_number());
  SimTpu_ExecutableParameterCount(pick(EXECUTABLE)), SimTpu_ExecutableCodeSize(pick(EXECUTABLE));
  TpuProgram_GetProgramSize(pick(PROGRAM)), TpuProgram_LogProgramMemorySummary(pick(PROGRAM));
  TpuProgram_HasSharding(pick(PROGRAM)), TpuProgram_GetMayModifyVariables(pick(PROGRAM), host());
  TpuExecutable_Fingerprint(pick(EXECUTABLE), host(), host());
}

/* TensorFlow's set-up of a system, each step with the previous one's answer or a part of it. */
static void configure_system(void) {
  int32_t cores[] = {one_in(3) ? any_number() : 4, any_number()}, *ids = NULL;
  size_t config_size = 0, id_count = 0, mesh_size = 0;
  char *config = NULL, *mesh = NULL;
  ConfigureDistributedTpuOp_DoWork(&(ConfigureDistributedTpuOp_DoWork_Params){
      sizeof(ConfigureDistributedTpuOp_DoWork_Params), NULL, below(3), cores, 0, NULL, &config_size, &config, status});
  InitializeHostForDistributedTpuOp_DoWork(&(InitializeHostForDistributedTpuOp_DoWork_Params){
      sizeof(InitializeHostForDistributedTpuOp_DoWork_Params), NULL, one_in(3) ? config_size / 2 : config_size, config,
      false, true, &id_count, &ids, status});
  const int32_t *rows[] = {ids, one_in(2) ? ids : NULL};
  if (id_count > 0 && one_in(3)) ids[0] = any_number();
  WaitForDistributedTpuOp_DoWork(&(WaitForDistributedTpuOp_DoWork_Params){
      sizeof(WaitForDistributedTpuOp_DoWork_Params), NULL, below(3), one_in(3) ? id_count / 2 : id_count, rows, NULL,
      &mesh_size, &mesh, status});
  TpuConfigurationApi_FreeCharArray(config), TpuConfigurationApi_FreeCharArray(mesh);
  TpuConfigurationApi_FreeInt32Array(ids);
}

static void pad_input(void) {
  static int8_t padded[HOST_BYTES];
  TpuExecute_RuntimeInputToPaddedData(&(TpuExecute_RuntimeInputToPaddedData_Params){
      sizeof(TpuExecute_RuntimeInputToPaddedData_Params), NULL, host(), below(6), padded,
      any_byte_count() % sizeof(padded), &given.elements[0], &given.shape, status});
}

/* Makes the call that `roll` falls on, and returns what is left of it. */
static int call_one(int roll) {
#define CALL(weight, call) \
  if ((roll -= weight) < 0) return (void)(call), roll
#define RARELY(odds, call) CALL(1, one_in(odds) ? call : (void)0)
  void *executor = pick(EXECUTOR), *stream = pick(STREAM), *event = pick(EVENT), *manager = pick(MANAGER);
  void *mesh = pick(MESH), *made = NULL;
  SE_DeviceMemoryBase *memory = one_in(60) ? NULL : given.memory;
  XLA_Shape *shape = one_in(60) ? NULL : &given.shape, *filled = one_in(60) ? NULL : &given.filled;
  int x = any_number(), y = any_number(), z = any_number(), *numbers = host();
  int64_t *wide = host();
  CALL(1, open_platform());
  RARELY(4, TpuPlatform_Free(take(PLATFORM)));
  CALL(1, TpuPlatform_Initialize(pick(PLATFORM), status));
  CALL(1, TpuPlatform_VisibleDeviceCount(pick(PLATFORM)));
  CALL(2, keep(MESH, TpuPlatform_GetTopologyPtr(pick(PLATFORM))));
  CALL(1, keep(CORE, TpuPlatform_GetHostLocation(pick(PLATFORM))));
  CALL(2, keep(EXECUTOR, TpuPlatform_GetExecutor(pick(PLATFORM), x, status)));
  RARELY(2, TpuExecutor_Free(take(EXECUTOR)));
  CALL(1, keep(OPTIONS, TpuExecutor_NewDeviceOptions((unsigned)x)));
  CALL(1, SimTpu_InitExecutorWithOptions(executor, x, pick(OPTIONS), status));
  CALL(1, TpuExecutor_FreeDeviceOptions(take(OPTIONS)));
  CALL(1, keep(CORE, TpuExecutor_GetCoreLocation(executor)));
  CALL(1, TpuExecutor_CreateDeviceDescription(executor, host(), status));
  CALL(1, TpuDeviceDescription_Free(stream));
  CALL(1, TpuExecutor_SynchronizeAllActivity(executor));
  CALL(1, TpuExecutor_BlockUntilDoneOrFailed(executor, status));
  CALL(1, TpuExecutor_SyncAndForgetFailedStreams(executor));
  CALL(1, TpuTransferManager_ResetDevices(manager, (SE_StreamExecutor *[]){executor}, x < 2 ? x : 1, status));

  CALL(1, keep(STATUS, TpuStatus_Create(x, one_in(2) ? "made" : NULL)));
  CALL(1, TpuStatus_Set(pick(STATUS), x, host(), y % HOST_BYTES));
  CALL(1, TpuExecutor_GetStatus(executor, stream, pick(STATUS)));
  CALL(1, TpuStatus_Message(pick(STATUS)));
  CALL(1, TpuStatus_Free(take(STATUS)));

  CALL(12,
       keep(ADDRESS, SimTpu_Allocate(executor, one_in(4) ? any_byte_count() : 512, one_in(8) ? 5 : x, status).opaque));
  CALL(1, keep(ADDRESS, TpuExecutor_Allocate(executor, (uint64_t)1 << below(64), 5).opaque));
  CALL(4, TpuExecutor_Deallocate(executor, &(SE_DeviceMemoryBase){take(ADDRESS), 0, 0}));
  CALL(1, TpuExecutor_Deallocate(executor, memory));
  CALL(1, TpuExecutor_GetAllocatorStats(executor, host()));
  CALL(1, TpuExecutor_DeviceMemoryUsage(executor, wide, host()));
  CALL(4, TpuExecutor_SynchronousMemcpyToHost(executor, host(), memory, any_byte_count(), status));
  CALL(6, TpuExecutor_SynchronousMemcpyFromHost(executor, memory, host(), any_byte_count(), status));
  CALL(4, SimTpu_SynchronousMemcpyDeviceToDevice(executor, given.memory[0], given.memory[1], status));
  CALL(6, TpuExecutor_MemcpyToHost(executor, stream, host(), memory, any_byte_count(), status));
  CALL(6, TpuExecutor_MemcpyFromHost(executor, stream, memory, host(), any_byte_count(), status));
  CALL(2, TpuStream_EnqueueTransferHostToDevice(stream, given.memory[0], host(), any_byte_count(), status));
  CALL(2, TpuStream_EnqueueTransferDeviceToHost(stream, given.memory[0], host(), any_byte_count(), status));
  CALL(4, TpuStream_TpuEnqueueOnDeviceSendRecvLocal(stream, given.memory[0], given.memory[1], status));

  CALL(8, keep(STREAM, TpuStream_New(executor)));
  CALL(2, TpuStream_Free(take(STREAM)));
  CALL(1, TpuExecutor_AllocateStream(executor, stream));
  CALL(1, TpuStream_IsSameSharedMemoryLocation(stream, pick(STREAM)));
  CALL(3, TpuExecutor_BlockHostUntilDone(executor, stream, status));
  CALL(3, TpuExecutor_CreateStreamDependency(executor, stream, pick(STREAM)));
  CALL(4, TpuExecutor_HostCallback(executor, stream, one_in(20) ? NULL : answer_with, any_answer()));
  CALL(2, SimTpu_EnqueueRelease(stream, one_in(20) ? NULL : release, NULL));
  CALL(3, keep(EVENT, TpuEvent_New(executor)));
  CALL(1, TpuEvent_Free(take(EVENT)));
  CALL(4, TpuExecutor_RecordEvent(executor, stream, event, status));
  CALL(4, TpuExecutor_WaitForEvent(executor, stream, event, status));
  CALL(1, TpuExecutor_PollForEventStatus(executor, event));
  CALL(1, SimTpu_BlockHostUntilEvent(event, status));
  CALL(2, keep(TIMER, TpuTimer_New(executor)));
  CALL(1, TpuTimer_Free(take(TIMER)));
  CALL(2, TpuExecutor_StartTimer(executor, stream, pick(TIMER)));
  CALL(2, TpuExecutor_StopTimer(executor, stream, pick(TIMER)));
  CALL(1, TpuTimer_Nanoseconds(pick(TIMER)));

  CALL(3, TpuExecutor_EnqueueInfeed(executor, x, host(), host_byte_count(), status));
  CALL(2, TpuTransferManager_TransferLiteralToInfeed(manager, executor, &given.literal, status));
  CALL(2, linearize());
  CALL(1, TpuExecutor_WaitForInfeedReady(executor, x, status));
  /* These wait as a rule, which ends the round. */
  RARELY(16, TpuExecutor_DequeueOutfeed(executor, x, host(), host_byte_count(), status));
  RARELY(16, TpuTransferManager_TransferLiteralFromOutfeed(manager, executor, shape, &given.literal, status));

  CALL(1, keep(MANAGER, TpuTransferManager_New()));
  RARELY(2, TpuTransferManager_Free(take(MANAGER)));
  CALL(8, TpuTransferManager_TransferLiteralToDeviceAsync(manager, stream, &given.literal, &given.buffer, status));
  CALL(8,
       TpuTransferManager_TransferLiteralFromDevice(manager, stream, &given.buffer, &given.literal, free_answer, NULL));
  CALL(1, TpuTransferManager_CanShapedBufferBeAccessedNow(manager, executor, &given.buffer));
  CALL(1, TpuTransferManager_CanBufferBeAccessedNow(manager, executor, memory));
  CALL(8, TpuTransferManager_WriteSingleTupleIndexTable(manager, stream, given.memory, below(3), shape,
                                                        &given.memory[2], status));
  CALL(2, TpuTransferManager_ReadDynamicShapes(stream, &given.buffer, shape, filled, status));
  CALL(2, TpuTransferManager_HostShapeToDeviceShape(manager, shape, filled));
  CALL(2, TpuTransferManager_ChooseCompactLayoutForShape(manager, shape, filled, status));
  CALL(2, TpuTransferManager_GetInfeedLayout(shape, filled));
  CALL(2, XlaShapeToTpuPaddedShape(shape, filled, status));
  CALL(2, TpuTransferManager_GetByteSizeRequirement(manager, shape));
  CALL(2, HardwareLayout_ShapeSizeCompactRaw(shape));

  CALL(4, compile());
  CALL(1, keep(COMPILER, TpuCompiler_New()));
  CALL(1, TpuCompiler_Free(take(COMPILER)));
  CALL(1, recompile());
  CALL(1, serialize());
  CALL(1, deserialize());
  CALL(1, TpuExecutableSerialize_FreeHandle(take(SERIALIZED)));
  CALL(1, TpuExecutable_Free(take(EXECUTABLE)));
  CALL(1, SimTpu_ExecutableParameterShape(pick(EXECUTABLE), x, filled, status));
  CALL(1, SimTpu_ExecutableResultShape(pick(EXECUTABLE), filled, status));
  CALL(1, SimTpu_ExecutableGrid(pick(EXECUTABLE), numbers, host(), status));
  CALL(30, execute());
  CALL(2, abandon());
  CALL(2, compile_programs());
  CALL(1, keep(PROGRAM, TpuProgram_New()));
  CALL(1, TpuProgram_Free(take(PROGRAM)));
  CALL(1, TpuProgram_UnloadAndDestroy(pick(PROGRAM), status));
  CALL(1, keep(PROGRAM, TpuProgram_GetTpuProgram(pick(PROGRAM), x)));
  CALL(1, TpuProgram_DestroyFingerprint(TpuProgram_GetFingerprint(pick(PROGRAM))));
  CALL(2, describe_program());
  CALL(1, keep(CHANNELS, SimTpu_NewHostChannels(one_in(4) ? NULL : serve_channel, NULL, release, any_answer())));
  CALL(1, SimTpu_FreeHostChannels(take(CHANNELS)));
  CALL(4, enqueue_program());

  CALL(3, ask_questions());
  CALL(1, configure_system());
  CALL(2, pad_input());
  CALL(1, TpuProgram_FreeArray(TpuProgram_NewArray(any_byte_count())));
  CALL(1, TfTpuOrdinalSelector_DequeueFromCoreSelector(pick(SELECTOR), x, y));
  CALL(1, TpuTopology_HasChip(mesh, x, y, z));
  CALL(1, keep(CORE, TpuTopology_CoreForId(mesh, x, y)));
  CALL(1, keep(CORE, TpuTopology_Core(mesh, 0, x, y, z, any_number())));
  CALL(1, TpuTopology_Cores(mesh, x, host()));
  CALL(1, TpuTopology_IdForHost(mesh, x, y, z));
  CALL(1, TpuCoreLocation_ChipCoordinates(pick(CORE), numbers, host(), host()));
  CALL(1, TpuHostLocation_Cores(pick(CORE), x, host()));
  CALL(1, keep(PLACER, TpuComputationPlacer_New()));
  CALL(1, TpuComputationPlacer_Free(take(PLACER)));
  CALL(1, TpuComputationPlacer_AssignDevices(pick(PLACER), x, y, numbers, status));
  CALL(1, TpuComputationPlacer_AssignLocalDevices(pick(CORE), x, y, numbers, status));
  CALL(1, TpuNodeContext_Free(TpuNodeContext_Create(x, status)));
  CALL(1, (TfTpuOrdinalSelector_Create((TfTpuOrdinalSelector **)&made, x), keep(SELECTOR, made)));
  CALL(1, TfTpuOrdinalSelector_GetOrdinal(pick(SELECTOR), (SimTpu_OptionalKey){0, false}, wide, host()));
  CALL(1, TfTpuOrdinalSelector_Destroy(take(SELECTOR)));
  CALL(1, (TpuProfiler_Create((TpuProfiler **)&made, status), keep(PROFILER, made)));
  CALL(1, TpuProfiler_Start(pick(PROFILER), status));
  CALL(1, TpuProfiler_Stop(pick(PROFILER), status));
  CALL(1, TpuProfiler_CollectData(pick(PROFILER), status, host(), &(size_t){any_byte_count() % HOST_BYTES}));
  CALL(1, TpuProfiler_Destroy(take(PROFILER)));
  return roll;
}

void begin_executor_round(void) {
  TpuStatus_Free(status);
  status = TpuStatus_New();
  serialized_size = 0;
  open_platform();
  keep(EXECUTOR, TpuPlatform_GetExecutor(pick(PLATFORM), 0, status));
  keep(STREAM, TpuStream_New(pick(EXECUTOR)));
  keep(ADDRESS, TpuExecutor_Allocate(pick(EXECUTOR), 512, 0).opaque);
  keep(MANAGER, TpuTransferManager_New());
  compile();
}

void call_executor(void) {
  unsigned total_weight = INT_MAX - call_one(INT_MAX);
  draw_structs();
  TpuStatus_Set(status, SIMTPU_OK, NULL, 0);
  call_one((int)below(total_weight));
  SimTpu_DestroyShape(&given.filled);
  const char *message = TpuStatus_Message(status);
  judge(TpuStatus_Code(status), message, strlen(message));
}
