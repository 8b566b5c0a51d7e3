/* SIMTPU_CHECK: each kind of mistake, beside the ways to avoid it. */
#define _POSIX_C_SOURCE 200809L
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#include "harness.h"

static const char DOUBLE[] =
    "HloModule double, input_output_alias={ {}: (0, {}, may-alias) }\n"
    "ENTRY main { x = f32[4] parameter(0) ROOT y = f32[4] add(x, x) }";
static const char OUTFEED[] =
    "x = f32[4] parameter(0) start = token[] after-all() ROOT sent = token[] outfeed(x, start), outfeed_shape=f32[4]";
static const float X[] = {1, 2, 3, 4};
static float read_back[4];

/* Each test has a second stream on device 0, and memory that holds X. */
static SE_Stream *second;
static SE_DeviceMemoryBase memory;
static FILE *captured;
static int standard_error;
static char reports[1 << 16];

static void begin(void) {
  second = API(TpuStream_New)(executor);
  memory = upload(executor, X, sizeof(X));
  CHECK((captured = tmpfile()) && (standard_error = dup(2)) >= 0 && dup2(fileno(captured), 2) == 2);
}

/* Waits for all work, fills `reports` with what was logged since `begin`, and counts its lines. */
static int end(void) {
  API(TpuExecutor_SyncAndForgetFailedStreams)(executor);
  API(TpuExecutor_Deallocate)(executor, &memory);
  API(TpuStream_Free)(second);
  CHECK(dup2(standard_error, 2) == 2 && !close(standard_error));
  rewind(captured);
  reports[fread(reports, 1, sizeof(reports) - 1, captured)] = 0;
  fclose(captured);
  int lines = 0;
  for (const char *at = reports; (at = strchr(at, '\n')); at++) lines++;
  return lines;
}

#define CHECK_REPORTED(text) (strstr(reports, text) ? (void)0 : fail(__FILE__, __LINE__, reports))
#define CHECK_REPORTS(count) (end() == count ? (void)0 : fail(__FILE__, __LINE__, reports))

static SE_DeviceMemoryBase part(SE_DeviceMemoryBase whole, uint64_t offset, uint64_t size) {
  return (SE_DeviceMemoryBase){(void *)((uintptr_t)whole.opaque + offset), size, 0};
}

static void queue_write(SE_Stream *on, SE_DeviceMemoryBase to) {
  CHECK_OK(API(TpuExecutor_MemcpyFromHost)(executor, on, &to, X, to.size, status));
}

static void queue_read(SE_Stream *on, SE_DeviceMemoryBase from) {
  CHECK_OK(API(TpuExecutor_MemcpyToHost)(executor, on, read_back, &from, from.size, status));
}

static void a_race_names_both_sides_and_the_bytes_that_they_share(void) {
  begin();
  queue_write(stream, part(memory, 0, 12));
  queue_read(second, part(memory, 8, 8));
  CHECK_REPORTS(1);
  CHECK_REPORTED("race on bytes 8..12 of the 16-byte allocation at 0x");
  CHECK_REPORTED("on TPU 0 (allocation 1, from TpuExecutor_Allocate)");
  CHECK_REPORTED("a copy from the host (operation 1 of stream 1 on TPU 0) writes them");
  CHECK_REPORTED("a copy to the host (operation 1 of stream 2 on TPU 0) reads them");
  CHECK(API(TpuStream_Status)(stream));
}

static void a_race_is_found_though_the_first_side_ended_long_ago(void) {
  begin();
  queue_write(stream, memory);
  nanosleep(&(struct timespec){.tv_nsec = 20000000}, NULL);
  CHECK(holds(executor, memory, X, sizeof(X)));
  CHECK_REPORTS(1);
  CHECK_REPORTED("a copy to the host (a synchronous call of the host) reads them");
}

static void a_donation_races_with_a_reader(void) {
  begin();
  SE_Executable *executable = compile(DOUBLE, 1);
  SE_ExecutionOutput output;
  queue_read(second, memory);
  CHECK_OK(output = launch_here(executable, memory, true));
  CHECK_REPORTS(1);
  CHECK_REPORTED("a run of `double` (operation 1 of stream 1 on TPU 0) writes them");
  API(SimTpu_DestroyExecutionOutput)(&output);
  API(TpuExecutable_Free)(executable);
}

static void an_event_covers_only_the_work_before_it(void) {
  begin();
  SE_Event *event = API(TpuEvent_New)(executor);
  queue_write(stream, part(memory, 0, 8));
  CHECK_OK(API(TpuExecutor_RecordEvent)(executor, stream, event, status));
  queue_write(stream, part(memory, 8, 8));
  CHECK_OK(API(TpuExecutor_WaitForEvent)(executor, second, event, status));
  queue_read(second, memory);
  CHECK_REPORTS(1);
  CHECK_REPORTED("race on bytes 8..16");
  API(TpuEvent_Free)(event);
}

static TF_Status *open_it(void *gate) {
  open_gate(gate);
  return NULL;
}

static void through_a_third_stream(void) {
  SE_Stream *third = API(TpuStream_New)(executor);
  CHECK(API(TpuExecutor_CreateStreamDependency)(executor, third, stream));
  CHECK(API(TpuExecutor_CreateStreamDependency)(executor, second, third));
  API(TpuStream_Free)(third);
}

static void by_polling(void) {
  SE_Event *event = API(TpuEvent_New)(executor);
  CHECK_OK(API(TpuExecutor_RecordEvent)(executor, stream, event, status));
  while (API(TpuExecutor_PollForEventStatus)(executor, event) == SIMTPU_EVENT_PENDING) continue;
  API(TpuEvent_Free)(event);
}

static void by_callbacks(void) {
  CHECK(API(TpuExecutor_HostCallback)(executor, stream, open_it, close_gate(executor, second)));
}

static void by_waiting_for_the_device_after_the_stream_is_gone(void) {
  API(TpuStream_Free)(stream);
  CHECK(API(TpuExecutor_SynchronizeAllActivity)(executor));
  stream = API(TpuStream_New)(executor);
}

static void by_seeing_a_failure(void) {
  queue_failure(stream);
  while (API(TpuStream_Status)(stream)) continue;
  API(TpuStream_Free)(stream);
  stream = API(TpuStream_New)(executor);
}

static void by_an_outfeed(void) {
  SE_Executable *executable = compile(OUTFEED, 1);
  SE_ExecutionOutput output;
  CHECK_OK(output = launch_here(executable, memory, false));
  CHECK_OK(API(TpuExecutor_DequeueOutfeed)(executor, 0, (uint8_t *)read_back, sizeof(X), status));
  release(executor, &output);
  API(TpuExecutable_Free)(executable);
}

static void by_waiting_for_the_stream(void) { finish(stream); }

static void every_way_to_order_work_counts(void) {
  void (*ways[])(void) = {through_a_third_stream,
                          by_polling,
                          by_callbacks,
                          by_seeing_a_failure,
                          by_an_outfeed,
                          by_waiting_for_the_stream,
                          by_waiting_for_the_device_after_the_stream_is_gone};
  for (size_t i = 0; i < LENGTH(ways); i++) {
    begin();
    queue_write(stream, memory);
    ways[i]();
    queue_read(second, memory);
    CHECK_REPORTS(0);
  }
}

static void streams_may_share_reads_and_split_an_allocation(void) {
  begin();
  float copy[2];
  CHECK_OK(API(TpuExecutor_MemcpyToHost)(executor, stream, copy, &memory, sizeof(copy), status));
  queue_read(second, part(memory, 0, 8));
  queue_write(stream, part(memory, 8, 4));
  queue_write(second, part(memory, 12, 4));
  CHECK_REPORTS(0);
}

static void bytes_never_written_stay_so_through_copies(void) {
  begin();
  SE_DeviceMemoryBase half = API(TpuExecutor_Allocate)(executor, sizeof(X), 0);
  queue_write(stream, part(half, 0, 8));
  CHECK_OK(API(TpuStream_TpuEnqueueOnDeviceSendRecvLocal)(stream, half, memory, status));
  queue_read(stream, part(memory, 0, 8));
  queue_read(stream, memory);
  API(TpuExecutor_Deallocate)(executor, &half);
  CHECK_REPORTS(1);
  CHECK_REPORTED("never written: a copy to the host (operation 4 of stream 1 on TPU 0) reads bytes 8..16 of");
  CHECK_REPORTED("(allocation 1, from TpuExecutor_Allocate)");
}

static void a_strict_check_fails_the_work_and_the_host_can_go_on(void) {
  begin();
  SE_Executable *executable = compile(DOUBLE, 1);
  SE_DeviceMemoryBase blank = API(TpuExecutor_Allocate)(executor, sizeof(X), 0);
  SE_ExecutionOutput output;
  CHECK_OK(output = launch_here(executable, blank, false));
  CHECK_FAILS(API(TpuExecutor_BlockHostUntilDone)(executor, stream, status), SIMTPU_FAILED_PRECONDITION,
              "read of memory never written: a run of `double`");
  queue_write(second, blank);
  finish(second);
  CHECK(holds(executor, blank, X, sizeof(X)));
  API(TpuExecutor_Deallocate)(executor, &blank);
  release(executor, &output);
  API(TpuExecutable_Free)(executable);
  CHECK_REPORTS(1);
}

static void leaks_are_listed_when_the_platform_is_freed(void) {
  begin();
  SE_Platform *leaky = open_platform("v5e:1x1");
  SE_StreamExecutor *owner = API(TpuPlatform_GetExecutor)(leaky, 0, status);
  SE_Stream *forgotten = API(TpuStream_New)(owner);
  SE_Executable *executable = compile(DOUBLE, 1);
  SE_DeviceMemoryBase x = upload(owner, X, sizeof(X));
  SE_ExecutionOutput output;
  CHECK_OK(output = launch(executable, (SE_ExecutableRunOptions){.stream = forgotten},
                           (SE_MaybeOwningDeviceMemory){.memory = x}));
  API(TpuExecutor_Deallocate)(owner, &x);
  API(TpuPlatform_Free)(leaky);
  CHECK_REPORTS(2);
  CHECK_REPORTED("on TPU 0 (allocation 2, a result of `double`) was not freed before its platform was");
  CHECK_REPORTED("leak: the stream 0x");
  release(owner, &output);
  API(TpuExecutable_Free)(executable);
  API(TpuStream_Free)(forgotten);
  API(TpuExecutor_Free)(owner);
}

static void nothing_is_reported_unasked(void) {
  begin();
  queue_write(stream, memory);
  queue_write(second, memory);
  CHECK_REPORTS(0);
}

void run_tests(void) {
  CHECK(!setenv("SIMTPU_CHECK", "on", 1));
  RUN(a_race_names_both_sides_and_the_bytes_that_they_share);
  RUN(a_race_is_found_though_the_first_side_ended_long_ago);
  RUN(a_donation_races_with_a_reader);
  RUN(an_event_covers_only_the_work_before_it);
  RUN(every_way_to_order_work_counts);
  RUN(streams_may_share_reads_and_split_an_allocation);
  RUN(bytes_never_written_stay_so_through_copies);
  RUN(leaks_are_listed_when_the_platform_is_freed);
  RUN_WITH("SIMTPU_CHECK", "strict", a_strict_check_fails_the_work_and_the_host_can_go_on);
  RUN_WITH("SIMTPU_CHECK", "", nothing_is_reported_unasked);
}
