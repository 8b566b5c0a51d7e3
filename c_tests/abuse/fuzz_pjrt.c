/* Random PJRT calls. The letters of a function in pjrt.h say what its argument struct holds, field by field:
 *
 *   R E C D M B L X T S Y an error, event, client, device, memory, buffer, loaded or other executable, topology, device
 *                         description or layout. In lower case the call returns one, and after - it frees one
 *   # 2 n                 a number; two numbers in one word; a count of bytes
 *   % [ / @ *             an element type; dimensions; strides; a layout; the host's memory
 *   $ { p =               a text; settings; a program; compile options
 *   > <                   serialized bytes that the call returns; those that some call has returned
 *   ! & .                 a callback; the rest of a launch; zero */
#include <ctype.h>
#include <string.h>

#include "fuzz.h"

#define LETTERS(name, letters) letters,
static const char *const LETTERS_OF[] = {PJRT_FUNCTIONS(LETTERS)};
static const char HANDLE_LETTERS[] = "RECDMBLXTSY";

/* The extension for layouts, and its functions' letters. */
enum { LAYOUTS_EXTENSION = 4 };
static const char *const LAYOUT_LETTERS[] = {"-Y", "Y>", "C%[y", "By", "T%[y", "X", "X"};

static char serialized[HOST_BYTES];
static size_t serialized_size;

/* A call's argument struct, and all that it points to. */
typedef struct {
  PjrtArgs args, program, options, layout, setting;
  Word *next;
  int64_t dims[3], strides[3], order[3], tile[2], not_to_donate[1];
  size_t rank, tile_rank;
  bool fits_host_memory;
  Word arguments[2][2], outputs[2][2], events[2], *argument_rows[2], *output_rows[2];
} Call;

static void add(Call *call, Word field) { *call->next++ = field; }

static void add_list(Call *call, const void *items, size_t count) {
  add(call, one_in(60) ? 0 : (Word)items);
  add(call, count);
}

static void destroy_client(void *client) { pjrt_ask(PJRT_Client_Destroy, (Word)client); }
static void destroy_event(void *event) { pjrt_ask(PJRT_Event_Destroy, (Word)event); }

static void judge_error(void *error) {
  PjrtArgs message = PJRT_ARGS((Word)error);
  pjrt_call(PJRT_Error_Message, &message);
  judge((int)pjrt_ask(PJRT_Error_GetCode, (Word)error), (const char *)message.fields[1], message.fields[2]);
}

static void on_ready(void *error, void *context) {
  (void)context;
  pjrt_ask(PJRT_Error_Destroy, (Word)error);
}

static void add_layout(Call *call) {
  for (size_t axis = 0; axis < 3; axis++) call->order[axis] = one_in(8) ? any_number() : (int64_t)axis;
  call->tile[0] = one_in(2) ? 8 : any_number(), call->tile[1] = 128, call->tile_rank = below(3);
  call->layout = PJRT_ARGS(0, 0, (Word)call->order, one_in(8) ? below(4) : call->rank, (Word)call->tile,
                           (Word)&call->tile_rank, below(2), one_in(16));
  add(call, one_in(5) ? (Word)&call->layout : 0);
}

static void add_options(Call *call) {
  /* Encoded CompileOptionsProto: the default, portable, two replicas, a million replicas, and cut short. */
  static const char *const odd[] = {"\x20\x01", "\x1a\x04\x20\x02\x28\x01", "\x1a\x06\x20\xc0\x84\x3d\x28\x01",
                                    "\x1a\x7f"};
  const char *options = one_in(3) ? ANY(odd) : "";
  add_list(call, options, strlen(options));
}

static void add_launch(Call *call) {
  for (int row = 0; row < 2; row++) {
    for (int column = 0; column < 2; column++) call->arguments[row][column] = (Word)pick(BUFFER);
    call->argument_rows[row] = one_in(40) ? NULL : call->arguments[row];
    call->output_rows[row] = one_in(40) ? NULL : call->outputs[row];
  }
  call->not_to_donate[0] = any_number();
  call->options = PJRT_ARGS(0, 0, one_in(40), one_in(40), 0, (Word)call->not_to_donate, one_in(4));
  add(call, one_in(40) ? 0 : (Word)&call->options);
  add_list(call, call->argument_rows, one_in(5) ? below(3) : 1);
  add(call, one_in(10) ? below(3) : 1);
  add(call, one_in(40) ? 0 : (Word)call->output_rows);
  add(call, one_in(2) ? 0 : (Word)call->events);
  add(call, one_in(4) ? (Word)pick(DEVICE) : 0);
}

static void add_field(Call *call, char letter) {
  static const char *const texts[] = {"v5e:2x2", "v4:2x2x1", "v5e:9999x9999", "\xff", "?"};
  switch (letter) {
    case '#': add(call, (Word)any_number()); break;
    case '2': add(call, (Word)any_number() << 32 | (uint32_t)any_number()); break;
    case 'n': add(call, any_byte_count() % (HOST_BYTES / sizeof(int))); break;
    case '%': add(call, one_in(6) ? below(40) : PJRT_F32); break;
    case '[': add_list(call, call->dims, call->rank); break;
    case '@': add_layout(call); break;
    case '=': add_options(call); break;
    case '&': add_launch(call); break;
    case '!': add(call, one_in(10) ? 0 : (Word)on_ready); break;
    /* From the middle, since strides may be negative. */
    case '*':
      add(call, call->fits_host_memory && !one_in(40) ? (Word)host_memory + (one_in(2) ? HOST_BYTES / 4 : 1024) : 0);
      break;
    case '<': add_list(call, serialized, one_in(4) ? below(serialized_size + 1) : serialized_size); break;
    case '/':
      for (size_t axis = 0; axis < 3; axis++) call->strides[axis] = (int64_t)below(33) - 16;
      add_list(call, call->strides, one_in(5) ? below(4) : 0);
      break;
    case '$': {
      const char *text = ANY(texts);
      add_list(call, text, strlen(text));
      break;
    }
    case '{': {
      const char *const *setting = any_setting();
      call->setting =
          PJRT_ARGS((Word)setting[0], strlen(setting[0]), one_in(10) ? 5 : 0, (Word)setting[1], strlen(setting[1]));
      add_list(call, &call->setting, below(2));
      break;
    }
    case 'p': {
      const char *text = any_program();
      call->program = PJRT_ARGS((Word)text, strlen(text), (Word) "hlo?", one_in(40) ? 4 : 3);
      add(call, one_in(40) ? 0 : (Word)&call->program);
      break;
    }
    default: add(call, 0);
  }
}

/* Keeps a copy of serialized bytes, and gives them back to their deleter. */
static void keep_serialized(const Word fields[4]) {
  if (!fields[3]) return;
  serialized_size = fields[1] < sizeof(serialized) ? fields[1] : sizeof(serialized);
  if (serialized_size) memcpy(serialized, (const void *)fields[0], serialized_size);
  ((void (*)(Word))fields[3])(fields[2]);
}

static void call_function(PjrtFunction function, const char *letters) {
  const PjrtFunction *slots = GetPjrtApi()->slots;
  Call call = {.args = PJRT_ARGS(0)};
  call.next = call.args.fields;
  call.fits_host_memory = any_dims(call.dims, &call.rank);
  struct {
    Word *field;
    Kind kind;
  } outputs[2];
  size_t output_count = 0;
  for (const char *letter = letters + (*letters == '-'); *letter; letter++) {
    const char *handle = strchr(HANDLE_LETTERS, toupper(*letter));
    Kind kind = handle ? (Kind)(PJRT_ERROR + (handle - HANDLE_LETTERS)) : KINDS;
    if (!handle) {
      add_field(&call, *letter);
    } else if (isupper(*letter)) {
      add(&call, (Word)(*letters == '-' ? take(kind) : pick(kind)));
    } else {
      outputs[output_count].field = call.next, outputs[output_count++].kind = kind;
      add(&call, 0);
    }
  }
  /* An older host's struct is shorter. */
  if (one_in(60)) call.args.struct_size = sizeof(Word) * below(12);

  void *error = function(one_in(200) ? NULL : &call.args);
  if (error) {
    judge_error(error);
    one_in(8) ? keep(PJRT_ERROR, error) : (void)pjrt_ask(PJRT_Error_Destroy, (Word)error);
    return;
  }
  for (size_t i = 0; i < output_count; i++) keep(outputs[i].kind, (void *)*outputs[i].field);
  if (strchr(letters, '>')) keep_serialized(&call.args.fields[1]);
  if (function == slots[PJRT_Client_Create]) free_to_end_waits(destroy_client, (void *)*outputs[0].field);
  if (function == slots[PJRT_Event_Create]) free_to_end_waits(destroy_event, (void *)*outputs[0].field);
  if (function != slots[PJRT_LoadedExecutable_Execute]) return;
  pjrt_launches++;
  for (int row = 0; row < 2; row++) {
    keep(PJRT_EVENT, (void *)call.events[row]);
    for (int column = 0; column < 2; column++) keep(BUFFER, (void *)call.outputs[row][column]);
  }
}

static void call_slot(PjrtSlot slot) { call_function(GetPjrtApi()->slots[slot], LETTERS_OF[slot]); }

static void call_layouts(void) {
  const PjrtExtension *extension = GetPjrtApi()->extensions;
  while (extension->kind != LAYOUTS_EXTENSION) extension = extension->next;
  unsigned slot = below(LENGTH(LAYOUT_LETTERS));
  call_function(extension->slots[slot], LAYOUT_LETTERS[slot]);
}

/* In an order that leads to a launch. They are drawn more often than the others. */
static const PjrtSlot COMMON[] = {
    PJRT_Client_LookupDevice,         PJRT_Device_DefaultMemory,     PJRT_Client_Compile,
    PJRT_Client_BufferFromHostBuffer, PJRT_LoadedExecutable_Execute, PJRT_LoadedExecutable_Execute,
    PJRT_Buffer_ToHostBuffer,         PJRT_Buffer_CopyToDevice,
};

void begin_pjrt_round(void) {
  serialized_size = 0;
  call_slot(PJRT_Client_Create);
  for (size_t i = 0; i < LENGTH(COMMON); i++) call_slot(COMMON[i]);
}

void call_pjrt(void) {
  if (one_in(20)) {
    call_layouts();
  } else {
    call_slot(one_in(3) ? ANY(COMMON) : (PjrtSlot)below(PJRT_SLOTS));
  }
}
