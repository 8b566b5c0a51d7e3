/* The executor interface's own costs: call latency, copy bandwidth beside memcpy, and host callbacks per second.
 * Each figure is the median of ROUNDS rounds. Run it with `make bench-executor`. */
#define _POSIX_C_SOURCE 200809L
#include <simtpu.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { ROUNDS = 15, CALLS = 4000, CALLBACKS = 32000, STREAMS = 16, COPY_BYTES = 64 << 20 };

static const char NEGATE[] = "x = f32[4] parameter(0)\nROOT y = f32[4] negate(x)";

static TF_Status *status;
static SE_StreamExecutor *executor;
static SE_Stream *streams[STREAMS];
static SE_Event *event;
static SE_Executable *negate;
static SE_DeviceMemoryBase small, large, larger;
static char *source, *target;

static void require(bool condition, const char *what) {
  if (condition) return;
  fprintf(stderr, "failed: %s\n", what);
  exit(1);
}

static void check_status(void) { require(TpuStatus_Ok(status), TpuStatus_Message(status)); }

static void finish(SE_Stream *stream) {
  TpuExecutor_BlockHostUntilDone(executor, stream, status);
  check_status();
}

/* The seconds that one call of `step` takes, out of `count` in a row and the wait for the work that they queue. */
static double time_round(void (*step)(void), int count) {
  struct timespec start, end;
  clock_gettime(CLOCK_MONOTONIC, &start);
  for (int i = 0; i < count; i++) step();
  check_status();
  finish(streams[0]);
  clock_gettime(CLOCK_MONOTONIC, &end);
  return ((double)(end.tv_sec - start.tv_sec) + 1e-9 * (double)(end.tv_nsec - start.tv_nsec)) / count;
}

static int compare(const void *a, const void *b) {
  double x = *(const double *)a, y = *(const double *)b;
  return (x > y) - (x < y);
}

static double median(double rounds[ROUNDS]) {
  qsort(rounds, ROUNDS, sizeof(double), compare);
  return rounds[ROUNDS / 2];
}

static double median_seconds(void (*step)(void), int count) {
  double rounds[ROUNDS];
  for (int round = 0; round < ROUNDS; round++) rounds[round] = time_round(step, count);
  return median(rounds);
}

static void ask_status(void) { TpuExecutor_GetStatus(executor, streams[0], status); }

static void allocate_and_free(void) {
  SE_DeviceMemoryBase memory = SimTpu_Allocate(executor, 4096, 0, status);
  TpuExecutor_Deallocate(executor, &memory);
}

static void record_event(void) { TpuExecutor_RecordEvent(executor, streams[0], event, status); }

static void copy_now(void) { TpuExecutor_SynchronousMemcpyFromHost(executor, &small, source, small.size, status); }

static void queue_copy(void) { TpuExecutor_MemcpyFromHost(executor, streams[0], &small, source, small.size, status); }

static void copy_and_wait(void) {
  queue_copy();
  finish(streams[0]);
}

static void queue_launch(void) {
  XLA_Shape shape = {.element_type = SIMTPU_F32, .dimensions = {.inlined = {4}, .size = 1}};
  shape.dynamic_dimensions.size = 1;
  SE_MaybeOwningDeviceMemory x = {.memory = small};
  SE_ExecutionInput input = {.shape_tree = {shape, &x}}, *inputs = &input;
  SE_ExecutableRunOptions options = {.stream = streams[0]};
  SE_ExecutionOutput output;
  TpuExecutable_ExecuteAsyncOnStream(negate, &options, &inputs, 1, &output, status);
  check_status();
  TpuExecutor_Deallocate(executor, output.result.bases);
  SimTpu_DestroyExecutionOutput(&output);
}

static void launch_and_wait(void) {
  queue_launch();
  finish(streams[0]);
}

static void report_latency(const char *name, void (*step)(void)) {
  printf("| %s | %.2f |\n", name, 1e6 * median_seconds(step, CALLS));
}

/* Through a pointer that the compiler cannot see through, so that it makes the copy. */
static void *(*volatile plain_memcpy)(void *, const void *, size_t) = memcpy;

static void copy_on_host(void) { plain_memcpy(target, source, COPY_BYTES); }
static void upload_now(void) { TpuExecutor_SynchronousMemcpyFromHost(executor, &large, source, COPY_BYTES, status); }
static void download_now(void) { TpuExecutor_SynchronousMemcpyToHost(executor, target, &large, COPY_BYTES, status); }
static void upload(void) { TpuExecutor_MemcpyFromHost(executor, streams[0], &large, source, COPY_BYTES, status); }
static void download(void) { TpuExecutor_MemcpyToHost(executor, streams[0], target, &large, COPY_BYTES, status); }

static void upload_to_new_memory(void) {
  TpuExecutor_Deallocate(executor, &large);
  large = TpuExecutor_Allocate(executor, COPY_BYTES, 0);
  upload();
}

/* As hosts do that carve their buffers out of one pool. */
static SE_DeviceMemoryBase second_half(void) {
  return (SE_DeviceMemoryBase){.opaque = (void *)((uintptr_t)larger.opaque + COPY_BYTES), .size = COPY_BYTES};
}

static void upload_to_part(void) {
  SE_DeviceMemoryBase part = second_half();
  TpuExecutor_MemcpyFromHost(executor, streams[0], &part, source, COPY_BYTES, status);
}

static void download_from_part(void) {
  SE_DeviceMemoryBase part = second_half();
  TpuExecutor_MemcpyToHost(executor, streams[0], target, &part, COPY_BYTES, status);
}

/* Copies there and back, in turns with memcpy, and checks that the bytes arrive. */
static void report_bandwidth(const char *name, void (*there)(void), void (*back)(void)) {
  double plain[ROUNDS], up[ROUNDS], down[ROUNDS];
  for (int round = 0; round < ROUNDS; round++) {
    plain[round] = time_round(copy_on_host, 1);
    source[rand() % COPY_BYTES]++;
    up[round] = time_round(there, 1);
    down[round] = time_round(back, 1);
    require(!memcmp(source, target, COPY_BYTES), "the bytes came back changed");
  }
  double gigabytes = 1e-9 * COPY_BYTES, host = median(plain), to = median(up), from = median(down);
  printf("| %s | %.1f | %.1f (%.0f%%) | %.1f (%.0f%%) |\n", name, gigabytes / host, gigabytes / to, 100 * host / to,
         gigabytes / from, 100 * host / from);
}

static TF_Status *count_call(void *calls) {
  ++*(int *)calls;
  return NULL;
}

static void call_back_on(int stream_count) {
  /* A cache line for each stream's count. */
  static int calls[STREAMS][16];
  memset(calls, 0, sizeof(calls));
  for (int i = 0; i < CALLBACKS; i++) {
    TpuExecutor_HostCallback(executor, streams[i % stream_count], count_call, calls[i % stream_count]);
  }
  for (int i = 0; i < stream_count; i++) {
    finish(streams[i]);
    require(calls[i][0] == CALLBACKS / stream_count, "a callback was lost");
  }
}

static void call_back_on_one(void) { call_back_on(1); }
static void call_back_on_all(void) { call_back_on(STREAMS); }

int main(void) {
  status = TpuStatus_New();
  SE_Platform *platform = TpuPlatform_New();
  executor = TpuPlatform_GetExecutor(platform, 0, status);
  check_status();
  for (int i = 0; i < STREAMS; i++) streams[i] = TpuStream_New(executor);
  event = TpuEvent_New(executor);
  negate = SimTpu_Compile(executor, NEGATE, strlen(NEGATE), 1, 1, status);
  check_status();
  small = TpuExecutor_Allocate(executor, 16, 0);
  large = TpuExecutor_Allocate(executor, COPY_BYTES, 0);
  larger = TpuExecutor_Allocate(executor, 2 * COPY_BYTES, 0);
  source = malloc(COPY_BYTES);
  target = malloc(COPY_BYTES);
  require(source && target, "the host has no memory");
  for (int i = 0; i < COPY_BYTES; i++) source[i] = (char)(i % 127);

  puts("| Call | Microseconds |\n|---|---|");
  report_latency("A stream's status", ask_status);
  report_latency("Allocate and free", allocate_and_free);
  report_latency("Record an event", record_event);
  report_latency("Copy 16 bytes, synchronous", copy_now);
  report_latency("Copy 16 bytes, queued", queue_copy);
  report_latency("Copy 16 bytes, queued and waited for", copy_and_wait);
  report_latency("Launch a tiny program, queued", queue_launch);
  report_latency("Launch a tiny program, queued and waited for", launch_and_wait);

  puts("\n| Copy of 64 MiB, GB/s | memcpy | To the device | To the host |\n|---|---|---|---|");
  report_bandwidth("Synchronous", upload_now, download_now);
  report_bandwidth("On a stream", upload, download);
  report_bandwidth("On a stream, new memory each time", upload_to_new_memory, download);
  report_bandwidth("On a stream, part of an allocation", upload_to_part, download_from_part);

  puts("\n| Host callbacks | Millions per second |\n|---|---|");
  printf("| On 1 stream | %.2f |\n", 1e-6 * CALLBACKS / median_seconds(call_back_on_one, 1));
  printf("| On %d streams | %.2f |\n", STREAMS, 1e-6 * CALLBACKS / median_seconds(call_back_on_all, 1));
  TpuPlatform_Free(platform);
  return 0;
}
