/* SIMTPU_FAULTS: each kind of injected failure, going on after it, and noise. */
#define _POSIX_C_SOURCE 200809L
#include "harness.h"

static const char NEGATE[] = "x = f32[4] parameter(0)\nROOT y = f32[4] negate(x)";
static const char SUM[] =
    "plus { a = f32[] parameter(0) b = f32[] parameter(1) ROOT c = f32[] add(a, b) }\n"
    "x = f32[4] parameter(0)\n"
    "ROOT total = f32[4] all-reduce(x), replica_groups={}, to_apply=plus";
static const float X[] = {1, 2, 3, 4}, MINUS_X[] = {-1, -2, -3, -4}, TWICE_X[] = {2, 4, 6, 8};

static void renew_stream(void) {
  API(TpuStream_Free)(stream);
  stream = API(TpuStream_New)(executor);
}

/* Negates X on device 0, and leaves in `status` how the stream fared. */
static void negate(void) {
  SE_Executable *executable = compile(NEGATE, 1);
  SE_DeviceMemoryBase x = upload(executor, X, sizeof(X));
  SE_ExecutionOutput output;
  CHECK_OK(output = launch_here(executable, x, false));
  API(TpuExecutor_BlockHostUntilDone)(executor, stream, status);
  CHECK(!API(TpuStatus_Ok)(status) || holds(executor, output.result.bases[0], MINUS_X, sizeof(X)));
  API(TpuExecutor_Deallocate)(executor, &x);
  API(TpuExecutable_Free)(executable);
  release(executor, &output);
}

static void the_second_and_fourth_allocations_fail(void) {
  SE_Executable *executable = compile(NEGATE, 1);
  SE_DeviceMemoryBase x = upload(executor, X, sizeof(X));
  CHECK_FAILS(CHECK(!API(SimTpu_Allocate)(executor, 8, 0, status).opaque), SIMTPU_RESOURCE_EXHAUSTED,
              "allocation 2 failed: a fault injected by SIMTPU_FAULTS=allocation:2");
  SE_ExecutionOutput output;
  CHECK_OK(output = launch_here(executable, x, false));
  CHECK_FAILS(launch_here(executable, x, false), SIMTPU_RESOURCE_EXHAUSTED, "allocation 4 failed");
  CHECK_OK(negate());
  API(TpuExecutor_Deallocate)(executor, &x);
  API(TpuExecutable_Free)(executable);
  release(executor, &output);
}

static void every_second_transfer_fails_and_moves_nothing(void) {
  SE_DeviceMemoryBase x = upload(executor, X, sizeof(X));
  CHECK_OK(API(TpuExecutor_MemcpyFromHost)(executor, stream, &x, MINUS_X, sizeof(X), status));
  CHECK_FAILS(API(TpuExecutor_BlockHostUntilDone)(executor, stream, status), SIMTPU_DATA_LOSS, "transfer 2 failed");
  CHECK(holds(executor, x, X, sizeof(X)));
  CHECK_FAILS(API(TpuExecutor_SynchronousMemcpyFromHost)(executor, &x, MINUS_X, sizeof(X), status), SIMTPU_DATA_LOSS,
              "transfer 4 failed: a fault injected by SIMTPU_FAULTS=transfer:every:2");
  renew_stream();
  CHECK_OK(API(TpuExecutor_MemcpyFromHost)(executor, stream, &x, TWICE_X, sizeof(X), status));
  finish(stream);
  CHECK_FAILS(API(TpuExecutor_EnqueueInfeed)(executor, 0, (const uint8_t *)X, 4, status), SIMTPU_DATA_LOSS,
              "transfer 6");
  CHECK(holds(executor, x, TWICE_X, sizeof(X)));
  API(TpuExecutor_Deallocate)(executor, &x);
}

static void the_second_launch_fails_its_stream(void) {
  CHECK_OK(negate());
  CHECK_FAILS(negate(), SIMTPU_ABORTED, "launch 2 failed: a fault injected by SIMTPU_FAULTS=launch:2");
  renew_stream();
  CHECK_OK(negate());
}

static void a_lost_chip_fails_its_peers_and_stays_lost(void) {
  SE_StreamExecutor *other = executor_for(1);
  SE_Stream *theirs = API(TpuStream_New)(other);
  SE_Executable *sum = compile(SUM, 2);
  SE_DeviceMemoryBase x = upload(executor, X, sizeof(X)), y = upload(other, X, sizeof(X));
  SE_ExecutionOutput ours[2], others[2];
  for (int i = 0; i < 2; i++) {
    CHECK_OK(ours[i] = launch_here(sum, x, false));
    CHECK_OK(others[i] =
                 launch(sum, (SE_ExecutableRunOptions){.stream = theirs}, (SE_MaybeOwningDeviceMemory){.memory = y}));
  }
  const char *loss = "the chip of TPU 1 is lost: a fault injected by SIMTPU_FAULTS=chip:1:at:2";
  CHECK_FAILS(API(TpuExecutor_BlockHostUntilDone)(other, theirs, status), SIMTPU_UNAVAILABLE, loss);
  CHECK_FAILS(API(TpuExecutor_BlockHostUntilDone)(executor, stream, status), SIMTPU_ABORTED, loss);
  CHECK(holds(executor, ours[0].result.bases[0], TWICE_X, sizeof(X)));
  CHECK_FAILS(API(TpuExecutor_SynchronousMemcpyFromHost)(other, &y, X, sizeof(X), status), SIMTPU_UNAVAILABLE, loss);
  CHECK_FAILS(API(SimTpu_SynchronousMemcpyDeviceToDevice)(executor, x, y, status), SIMTPU_UNAVAILABLE, loss);
  renew_stream();
  CHECK_OK(negate());
  for (int i = 0; i < 2; i++) release(executor, &ours[i]), release(other, &others[i]);
  API(TpuExecutor_Deallocate)(executor, &x);
  API(TpuExecutor_Deallocate)(other, &y);
  API(TpuExecutable_Free)(sum);
  API(TpuStream_Free)(theirs);
  API(TpuExecutor_Free)(other);
}

static TF_Status *do_nothing(void *context) { return context; }

/* Writes on one stream and reads on another, and says how often the read came too early. */
static int stale_reads(bool has_event) {
  SE_Stream *reader = API(TpuStream_New)(executor);
  SE_Event *written = API(TpuEvent_New)(executor);
  SE_DeviceMemoryBase memory = upload(executor, &(int){0}, sizeof(int));
  int stale = 0;
  for (int value = 1, read; value <= 24; value++) {
    CHECK_OK(API(TpuExecutor_MemcpyFromHost)(executor, stream, &memory, &value, sizeof(int), status));
    CHECK_OK(API(TpuExecutor_RecordEvent)(executor, stream, written, status));
    /* A round trip gives the write such a head start that it wins on a quiet machine. */
    CHECK(API(TpuExecutor_HostCallback)(executor, reader, do_nothing, NULL));
    finish(reader);
    if (has_event) CHECK_OK(API(TpuExecutor_WaitForEvent)(executor, reader, written, status));
    CHECK_OK(API(TpuExecutor_MemcpyToHost)(executor, reader, &read, &memory, sizeof(int), status));
    CHECK(API(TpuExecutor_SynchronizeAllActivity)(executor));
    stale += read != value;
  }
  API(TpuExecutor_Deallocate)(executor, &memory);
  API(TpuEvent_Free)(written);
  API(TpuStream_Free)(reader);
  return stale;
}

static void noise_shakes_out_a_missing_event(void) {
  CHECK(stale_reads(true) == 0);
  int stale = 0;
  for (int attempt = 0; attempt < 10 && stale < 3; attempt++) stale += stale_reads(false);
  CHECK(stale >= 3);
}

static void a_wrong_fault_is_told_the_right_forms(void) {
  SE_Platform *other = API(TpuPlatform_New)();
  const char *key = "faults", *value = "launch:1,oom";
  CHECK_FAILS(API(SimTpu_InitializePlatformWithOptions)(other, 1, &key, &value, status), SIMTPU_INVALID_ARGUMENT,
              "SIMTPU_FAULTS: \"oom\" is no fault. Use allocation:N");
  API(TpuPlatform_Free)(other);
}

void run_tests(void) {
  RUN_WITH("SIMTPU_FAULTS", "allocation:2,allocation:4", the_second_and_fourth_allocations_fail);
  RUN_WITH("SIMTPU_FAULTS", "transfer:every:2", every_second_transfer_fails_and_moves_nothing);
  RUN_WITH("SIMTPU_FAULTS", "launch:2", the_second_launch_fails_its_stream);
  RUN_WITH("SIMTPU_FAULTS", "chip:1:at:2", a_lost_chip_fails_its_peers_and_stays_lost);
  RUN(a_wrong_fault_is_told_the_right_forms);
  /* This host races on purpose. */
  CHECK(!unsetenv("SIMTPU_CHECK"));
  RUN_WITH("SIMTPU_FAULTS", "noise:7", noise_shakes_out_a_missing_event);
}
