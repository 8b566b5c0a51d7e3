#define _POSIX_C_SOURCE 200809L
#include "harness.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>

const SimTpu_ExecutorApiFn *api;
TF_Status *status;
SE_Platform *platform;
SE_StreamExecutor *executor;
SE_Stream *stream;
XLA_TransferManager *manager;

_Noreturn void fail(const char *file, int line, const char *what) {
  fprintf(stderr, "%s:%d: failed: %s\n", file, line, what);
  _Exit(1);
}

void check_status(const char *file, int line, SimTpu_Code code, const char *text) {
  const char *message = API(TpuStatus_Message)(status);
  if (API(TpuStatus_Code)(status) != (int)code || !strstr(message, text)) {
    fprintf(stderr, "expected code %d with \"%s\", got %d\n", (int)code, text, API(TpuStatus_Code)(status));
    fail(file, line, message);
  }
}

SE_Platform *open_platform(const char *topology) {
  const char *keys[] = {"topology", "hbm", "numerics"}, *values[] = {topology, "64MiB", "tpu"};
  SE_Platform *opened = API(TpuPlatform_New)();
  CHECK_OK(API(SimTpu_InitializePlatformWithOptions)(opened, LENGTH(keys), keys, values, status));
  return opened;
}

SE_StreamExecutor *executor_for(int ordinal) {
  SE_StreamExecutor *made;
  CHECK_OK(made = API(TpuPlatform_GetExecutor)(platform, ordinal, status));
  return made;
}

void finish(SE_Stream *of_device_0) { CHECK_OK(API(TpuExecutor_BlockHostUntilDone)(executor, of_device_0, status)); }

void run(const char *name, void (*test)(void)) {
  fprintf(stderr, "%s\n", name);
  platform = open_platform("v5e:2x2");
  executor = executor_for(0);
  stream = API(TpuStream_New)(executor);
  manager = API(TpuTransferManager_New)();
  test();
  for (int ordinal = 0; ordinal < DEVICES; ordinal++) {
    SE_StreamExecutor *device = executor_for(ordinal);
    int64_t free_bytes, total_bytes;
    API(TpuExecutor_SyncAndForgetFailedStreams)(device);
    CHECK(API(TpuExecutor_DeviceMemoryUsage)(device, &free_bytes, &total_bytes) && free_bytes == total_bytes);
    API(TpuExecutor_Free)(device);
  }
  API(TpuTransferManager_Free)(manager);
  API(TpuStream_Free)(stream);
  API(TpuExecutor_Free)(executor);
  API(TpuPlatform_Free)(platform);
}

void run_with(const char *variable, const char *value, const char *name, void (*test)(void)) {
  char *before = getenv(variable) ? strdup(getenv(variable)) : NULL;
  CHECK(!setenv(variable, value, 1));
  run(name, test);
  CHECK(!(before ? setenv(variable, before, 1) : unsetenv(variable)));
  free(before);
}

struct Gate {
  pthread_mutex_t lock;
  pthread_cond_t opened;
  bool is_open;
};

static TF_Status *pass_gate(void *context) {
  Gate *gate = context;
  pthread_mutex_lock(&gate->lock);
  while (!gate->is_open) pthread_cond_wait(&gate->opened, &gate->lock);
  pthread_mutex_unlock(&gate->lock);
  free(gate);
  return API(TpuStatus_New)();
}

Gate *close_gate(SE_StreamExecutor *owner, SE_Stream *held) {
  Gate *gate = calloc(1, sizeof(Gate));
  CHECK(gate && !pthread_mutex_init(&gate->lock, NULL) && !pthread_cond_init(&gate->opened, NULL));
  CHECK(API(TpuExecutor_HostCallback)(owner, held, pass_gate, gate));
  return gate;
}

void open_gate(Gate *gate) {
  pthread_mutex_lock(&gate->lock);
  gate->is_open = true;
  pthread_cond_signal(&gate->opened);
  pthread_mutex_unlock(&gate->lock);
}

static TF_Status *fail_on_purpose(void *context) {
  (void)context;
  return API(TpuStatus_Create)(SIMTPU_ABORTED, "on purpose");
}

void queue_failure(SE_Stream *of_device_0) {
  CHECK(API(TpuExecutor_HostCallback)(executor, of_device_0, fail_on_purpose, NULL));
}

XLA_Shape array_shape(SimTpu_ElementType type, int64_t rows, int64_t columns) {
  XLA_Shape shape = {.element_type = type};
  if (rows >= 0) shape.dimensions.inlined[shape.dimensions.size++] = rows;
  if (columns >= 0) shape.dimensions.inlined[shape.dimensions.size++] = columns;
  shape.dynamic_dimensions.size = shape.dimensions.size;
  return shape;
}

XLA_Shape tuple_shape(XLA_Shape *elements, int count) {
  return (XLA_Shape){.element_type = SIMTPU_TUPLE, .tuple_shapes = elements, .ntuple_shapes = count};
}

SE_DeviceMemoryBase upload(SE_StreamExecutor *owner, const void *data, size_t size) {
  SE_DeviceMemoryBase memory = API(TpuExecutor_Allocate)(owner, size, 0);
  CHECK_OK(API(TpuExecutor_SynchronousMemcpyFromHost)(owner, &memory, data, size, status));
  return memory;
}

bool holds(SE_StreamExecutor *owner, SE_DeviceMemoryBase memory, const void *expected, size_t size) {
  void *actual = malloc(size);
  CHECK_OK(API(TpuExecutor_SynchronousMemcpyToHost)(owner, actual, &memory, size, status));
  bool is_equal = !memcmp(actual, expected, size);
  free(actual);
  return is_equal;
}

SE_Executable *compile(const char *text, int replicas) {
  SE_Executable *executable;
  CHECK_OK(executable = API(SimTpu_Compile)(executor, text, strlen(text), replicas, 1, status));
  return executable;
}

SE_ExecutionOutput launch(SE_Executable *executable, SE_ExecutableRunOptions options, SE_MaybeOwningDeviceMemory x) {
  SE_ExecutionInput input = {.shape_tree = {array_shape(SIMTPU_F32, 4, -1), &x}}, *inputs = &input;
  SE_ExecutionOutput output;
  API(TpuExecutable_ExecuteAsyncOnStream)(executable, &options, &inputs, 1, &output, status);
  return output;
}

SE_ExecutionOutput launch_here(SE_Executable *executable, SE_DeviceMemoryBase memory, bool owned) {
  return launch(executable, (SE_ExecutableRunOptions){.stream = stream},
                (SE_MaybeOwningDeviceMemory){.memory = memory, .owned = owned});
}

void release(SE_StreamExecutor *owner, SE_ExecutionOutput *output) {
  for (size_t i = 0; i < output->result.count; i++) API(TpuExecutor_Deallocate)(owner, &output->result.bases[i]);
  API(SimTpu_DestroyExecutionOutput)(output);
}

int main(void) {
#ifdef LIBRARY_PATH
  void *library = dlopen(LIBRARY_PATH, RTLD_NOW | RTLD_LOCAL);
  CHECK(library);
  const SimTpu_ExecutorApiFn *(*get_api)(void);
  *(void **)&get_api = dlsym(library, "SimTpu_GetExecutorApi");
  CHECK(get_api);
  api = get_api();
#else
  api = SimTpu_GetExecutorApi();
#endif
  CHECK(api->struct_size == sizeof(*api) && api->version == SIMTPU_EXECUTOR_API_VERSION);
  CHECK(!setenv("SIMTPU_TOPOLOGY", "v5e:2x2", 1) && !setenv("SIMTPU_HBM", "64MiB", 1));
  status = API(TpuStatus_New)();
  run_tests();
  API(TpuStatus_Free)(status);
#ifdef LIBRARY_PATH
  CHECK(!dlclose(library));
#endif
  return 0;
}
