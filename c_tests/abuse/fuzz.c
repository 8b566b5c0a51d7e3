/* Random sequences of calls on both C interfaces, with stale, null and wrong-kind handles and wrong sizes.
 *
 * Usage: fuzz FIRST_SEED ROUNDS. Each round has its own seed and its own platforms. A crash, an internal error, or a
 * call that does not return once its platform is freed, is a failure. SIMTPU_LOG=trace lists the calls. */
#define _POSIX_C_SOURCE 200809L
#include "fuzz.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { CALLS_PER_ROUND = 600, REMEMBERED = 4, TICK_NANOSECONDS = 20000000, TICKS_TO_FREE = 5, TICKS_TO_FAIL = 3000 };

uint64_t host_memory[HOST_BYTES / 8];
long executor_launches, pjrt_launches;
static uint64_t random_state;

static _Noreturn void fail(const char *what, size_t length) {
  fprintf(stderr, "failed: %.*s\n", (int)length, what);
  _Exit(1);
}

void judge(int code, const char *message, size_t length) {
  if (code == SIMTPU_INTERNAL) fail(message, length);
}

unsigned below(unsigned count) {
  random_state = random_state * 6364136223846793005u + 1442695040888963407u;
  return (unsigned)(random_state >> 33) % count;
}

/* A round starts by making one of each object with few mistakes, or most later calls would fail at their first check.
 */
static bool is_starting;

bool one_in(unsigned count) { return below(count) == 0 && (count <= 3 || !is_starting); }

/* The newest few handles of each kind. */
static struct Pool {
  void *live[REMEMBERED], *freed;
  unsigned count;
} pools[KINDS];

void keep(Kind kind, const void *handle) {
  struct Pool *pool = &pools[kind];
  if (handle) pool->live[pool->count < REMEMBERED ? pool->count++ : below(REMEMBERED)] = (void *)handle;
}

static void *any_live(Kind kind) { return pools[kind].count ? pools[kind].live[below(pools[kind].count)] : NULL; }

void *pick(Kind kind) {
  if (is_starting) return any_live(kind);
  switch (below(80)) {
    case 0: return NULL;
    case 1: return any_live(below(KINDS));
    case 2: return (void *)((uintptr_t)any_live(kind) ^ (uintptr_t)1 << below(64));
    case 3:
    case 4: return pools[kind].freed;
    default: return any_live(kind);
  }
}

void *take(Kind kind) {
  struct Pool *pool = &pools[kind];
  void *handle = pick(kind);
  for (unsigned i = 0; i < pool->count; i++) {
    if (pool->live[i] == handle) pool->freed = handle, pool->live[i] = pool->live[--pool->count];
  }
  return handle;
}

int any_number(void) {
  static const int odd[] = {-1, 3, 4, 7, 255, 256, 1 << 16, INT32_MAX, INT32_MIN};
  return one_in(8) ? ANY(odd) : one_in(4) ? 1 + (int)below(2) : 0;
}

size_t any_byte_count(void) {
  static const size_t odd[] = {0, 1, 15, 17, 512, 513, 4097, HOST_BYTES, SIZE_MAX / 2 + 1, SIZE_MAX};
  return one_in(6) ? ANY(odd) : 16;
}

bool any_dims(int64_t dims[3], size_t *rank) {
  static const int64_t small[] = {0, 1, 2, 4, 5},
                       wrong[] = {-1, (int64_t)1 << 31, (int64_t)1 << 44, INT64_MAX, INT64_MIN};
  bool fits = true;
  dims[0] = 4, *rank = 1;
  if (!one_in(6)) return true;
  *rank = below(4);
  for (size_t axis = 0; axis < *rank; axis++) dims[axis] = one_in(4) ? (fits = false, ANY(wrong)) : ANY(small);
  return fits;
}

#define PARAMETER "ENTRY main { x = f32[4] parameter(0) "
#define PLUS "plus { a = f32[] parameter(0) b = f32[] parameter(1) ROOT c = f32[] add(a, b) } "

const char *any_program(void) {
  static const char *const plain[] = {
      "HloModule negate " PARAMETER "ROOT y = f32[4] negate(x) }",
      "HloModule donate, input_output_alias={ {}: (0, {}, may-alias) } " PARAMETER "ROOT y = f32[4] add(x, x) }",
      "HloModule pair " PARAMETER "y = f32[4] sine(x) ROOT t = (f32[4], f32[4]) tuple(x, y) }",
      "HloModule sum " PLUS PARAMETER "ROOT y = f32[4] all-reduce(x), replica_groups={}, to_apply=plus }",
  };
  static const char *const odd[] = {
      "HloModule must, input_output_alias={ {}: (0, {}, must-alias) } " PARAMETER "ROOT y = f32[4] abs(x) }",
      "HloModule cut " PARAMETER "n = s32[] constant(2) ROOT y = f32[<=4] set-dimension-size(x, n), dimensions={0} }",
      "HloModule in " PARAMETER "t = token[] after-all() ROOT y = (f32[4], token[]) infeed(t) }",
      "HloModule out " PARAMETER "t = token[] after-all() ROOT y = token[] outfeed(x, t), outfeed_shape=f32[4] }",
      "HloModule send " PARAMETER
      "t = token[] after-all() "
      "s = (f32[4], u32[], token[]) send(x, t), channel_id=1, is_host_transfer=true "
      "ROOT d = token[] send-done(s), channel_id=1, is_host_transfer=true }",
      "HloModule none ENTRY main { ROOT t = () tuple() }",
      "HloModule broken " PARAMETER,
      "",
  };
  return one_in(4) ? ANY(odd) : ANY(plain);
}

const char *const *any_setting(void) {
  static const char *const settings[][2] = {
      {"hbm", "8KiB"},
      {"threads", "1"},
      {"check", "on"},
      {"check", "strict"},
      {"numerics", "ieee"},
      {"topology", "v3:1x1"},
      {"faults", "chip:0:at:3"},
      {"faults", "launch:every:3"},
      {"faults", "allocation:every:7,transfer:every:9"},
      {"faults", "noise:1,chip:1"},
      {"faults", "chip:99"},
      {"", ""},
  };
  return ANY(settings);
}

static pthread_mutex_t owners_lock = PTHREAD_MUTEX_INITIALIZER;
static struct Owner {
  void (*free_it)(void *);
  void *handle;
} owners[CALLS_PER_ROUND + 2];
static size_t owner_count;
static atomic_long calls_made;
static atomic_bool is_round_over;

void free_to_end_waits(void (*free_it)(void *), void *handle) {
  pthread_mutex_lock(&owners_lock);
  owners[owner_count++] = (struct Owner){free_it, handle};
  pthread_mutex_unlock(&owners_lock);
}

static void end_round(void) {
  pthread_mutex_lock(&owners_lock);
  is_round_over = true;
  for (; owner_count > 0; owner_count--) owners[owner_count - 1].free_it(owners[owner_count - 1].handle);
  pthread_mutex_unlock(&owners_lock);
}

/* A call may rightly wait for something that never comes, such as an infeed. Freeing its platform must end that. */
static void *watch_for_waits(void *unused) {
  for (long seen = -1, ticks = 0;; ticks++) {
    nanosleep(&(struct timespec){.tv_nsec = TICK_NANOSECONDS}, NULL);
    if (seen != calls_made) seen = calls_made, ticks = 0;
    if (ticks >= TICKS_TO_FREE) end_round();
    if (ticks == TICKS_TO_FAIL) fail("a call hangs", strlen("a call hangs"));
  }
  return unused;
}

int main(int argc, char **argv) {
  long first = argc == 3 ? atol(argv[1]) : 0, rounds = argc == 3 ? atol(argv[2]) : 0;
  if (rounds <= 0) {
    fprintf(stderr, "usage: %s FIRST_SEED ROUNDS\n", argv[0]);
    return 2;
  }
  setenv("SIMTPU_LOG", "off", 0);
  setenv("SIMTPU_TOPOLOGY", "v5e:2x2", 0);
  setenv("SIMTPU_HBM", "1MiB", 0);
  pthread_t watcher;
  if (pthread_create(&watcher, NULL, watch_for_waits, NULL)) return 1;
  for (long seed = first; seed < first + rounds; seed++) {
    fprintf(stderr, "\rseed %ld ", seed);
    random_state = (uint64_t)seed * 0x9e3779b97f4a7c15u;
    memset(pools, 0, sizeof(pools));
    is_round_over = false;
    is_starting = true;
    begin_executor_round();
    begin_pjrt_round();
    is_starting = false;
    for (int i = 0; i < CALLS_PER_ROUND && !is_round_over; i++, calls_made++) one_in(2) ? call_executor() : call_pjrt();
    end_round();
  }
  printf("\n%ld calls, with %ld launches through the executor and %ld through PJRT\n", (long)calls_made,
         executor_launches, pjrt_launches);
  return executor_launches > 0 && pjrt_launches > 0 ? 0 : 1;
}
