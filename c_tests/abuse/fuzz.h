/* What the fuzzer's two halves share: random choices, and the handles that the library has given so far. */
#ifndef FUZZ_H
#define FUZZ_H

#include <simtpu.h>

#include "pjrt.h"

#define LENGTH(array) (sizeof(array) / sizeof(*(array)))
#define ANY(array) (array)[below(LENGTH(array))]

typedef enum {
  /* The executor interface. */
  PLATFORM, EXECUTOR, STREAM, EVENT, TIMER, ADDRESS, MANAGER, EXECUTABLE, SERIALIZED, PROGRAM, CHANNELS, STATUS,
  OPTIONS, MESH, CORE, PLACER, COMPILER, SELECTOR, PROFILER,
  /* PJRT. */
  PJRT_ERROR, PJRT_EVENT, CLIENT, DEVICE, MEMORY, BUFFER, LOADED, UNLOADED, TOPOLOGY, DESCRIPTION, LAYOUT,
  KINDS
} Kind;

unsigned below(unsigned count);
bool one_in(unsigned count);

/* Remembers a handle, unless it is null. */
void keep(Kind kind, const void *handle);
/* As a rule a live handle of this kind, and otherwise one that is freed, null, made up or of another kind. */
void *pick(Kind kind);
/* The same, for a call that frees it. */
void *take(Kind kind);
/* Remembers how to free something that a call may wait on, once the round is over or a call does not return. */
void free_to_end_waits(void (*free_it)(void *), void *handle);

/* The host's memory for copies in either direction. No call is promised more of it than this. */
enum { HOST_BYTES = 1 << 16 };
extern uint64_t host_memory[HOST_BYTES / 8];

/* Each of these is as a rule right, and otherwise at or past a limit. */
int any_number(void);
size_t any_byte_count(void);
/* Up to three dimensions. Returns whether `host_memory` could hold such an array. */
bool any_dims(int64_t dims[3], size_t *rank);
const char *any_program(void);
/* A setting's name and value. */
const char *const *any_setting(void);

/* Ends the process if a call's failure is a bug of the library's. */
void judge(int code, const char *message, size_t length);

void begin_executor_round(void);
void call_executor(void);
void begin_pjrt_round(void);
void call_pjrt(void);
/* The launches that each interface has accepted, which shows that the calls get beyond the checks. */
extern long executor_launches, pjrt_launches;

#endif
