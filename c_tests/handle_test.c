/* Null, freed, foreign and wrong-kind handles. */
#include "harness.h"

#define CHECK_REFUSED(call, text) CHECK_FAILS(call, SIMTPU_INVALID_ARGUMENT, text)

static void each_kind_of_bad_handle_is_named(void) {
  SE_Event *event = API(TpuEvent_New)(executor);
  SE_Stream *freed = API(TpuStream_New)(executor);
  API(TpuStream_Free)(freed);
  SE_Stream *successor = API(TpuStream_New)(executor);
  SE_StreamExecutor *other = executor_for(1);
  long local = 0;
  CHECK_REFUSED(API(TpuExecutor_GetStatus)(executor, NULL, status), "the stream is null");
  CHECK_REFUSED(API(TpuExecutor_GetStatus)(NULL, stream, status), "the executor is null");
  CHECK_REFUSED(API(TpuExecutor_GetStatus)(executor, freed, status), "the stream was already freed");
  CHECK_REFUSED(API(TpuExecutor_GetStatus)(executor, (SE_Stream *)event, status), "expected stream, got event");
  CHECK_REFUSED(API(TpuExecutor_GetStatus)(executor, (SE_Stream *)&local, status), "not a handle that this library");
  CHECK_REFUSED(API(TpuExecutor_GetStatus)(other, stream, status), "belongs to device 0, not to device 1");
  CHECK_REFUSED(API(TpuExecutor_AllocateEvent)(other, event, status), "foreign event");
  API(TpuExecutor_Free)(other);
  API(TpuStream_Free)(successor);
  API(TpuEvent_Free)(event);
}

static void a_call_without_a_status_changes_nothing(void) {
  int64_t free_bytes = 7, total_bytes = 7;
  API(TpuEvent_Free)((SE_Event *)stream);
  API(TpuStream_Free)((SE_Stream *)executor);
  API(TpuStream_Free)(NULL);
  API(TpuPlatform_Free)(NULL);
  API(TpuExecutor_Deallocate)(executor, NULL);
  CHECK(!API(TpuStream_New)(NULL) && !API(TpuEvent_New)((SE_StreamExecutor *)platform));
  CHECK(!API(TpuExecutor_Allocate)(NULL, 8, 0).opaque && !API(TpuExecutor_HostCallback)(executor, stream, NULL, NULL));
  CHECK(!API(TpuExecutor_DeviceMemoryUsage)(NULL, &free_bytes, &total_bytes) && free_bytes == 7);
  CHECK(!API(TpuExecutor_DeviceMemoryUsage)(executor, &free_bytes, NULL) && free_bytes == 7);
  CHECK(API(TpuExecutor_PollForEventStatus)(executor, NULL) == SIMTPU_EVENT_ERROR);
  finish(stream);
}

static void a_null_or_freed_status_is_survived(void) {
  TF_Status *freed = API(TpuStatus_New)();
  API(TpuStatus_Free)(freed);
  API(TpuStatus_Free)(freed);
  CHECK(!API(TpuPlatform_GetExecutor)(platform, 99, NULL) && !API(TpuPlatform_GetExecutor)(platform, 99, freed));
  CHECK(!API(TpuStatus_Ok)(NULL) && API(TpuStatus_Code)(NULL) == SIMTPU_INVALID_ARGUMENT);
}

static TF_Status *answer_with(void *handle) { return handle; }

static void a_callback_that_answers_with_no_status_fails_its_stream(void) {
  CHECK(API(TpuExecutor_HostCallback)(executor, stream, answer_with, executor));
  CHECK_REFUSED(API(TpuExecutor_BlockHostUntilDone)(executor, stream, status), "expected status, got executor");
}

static void handles_outlive_their_platform_harmlessly(void) {
  SE_Platform *other = open_platform("v5e:1x1");
  const SE_TpuTopology *topology = API(TpuPlatform_GetTopologyPtr)(other);
  SE_StreamExecutor *theirs = API(TpuPlatform_GetExecutor)(other, 0, status);
  SE_Stream *orphan = API(TpuStream_New)(theirs);
  API(TpuPlatform_Free)(other);
  CHECK_REFUSED(API(TpuPlatform_Initialize)(other, status), "the platform was already freed");
  CHECK_FAILS(API(TpuExecutor_BlockHostUntilDone)(theirs, orphan, status), SIMTPU_CANCELLED, "shut down");
  CHECK_FAILS(API(TpuExecutor_WaitForOutfeedReady)(theirs, 0, status), SIMTPU_CANCELLED, "shut down");
  API(TpuStream_Free)(orphan);
  API(TpuExecutor_Free)(theirs);
  CHECK(API(TpuTopology_HostCount)(topology) == 0);
}

void run_tests(void) {
  RUN(each_kind_of_bad_handle_is_named);
  RUN(a_call_without_a_status_changes_nothing);
  RUN(a_null_or_freed_status_is_survived);
  RUN(a_callback_that_answers_with_no_status_fails_its_stream);
  RUN_UNCHECKED(handles_outlive_their_platform_harmlessly);
}
