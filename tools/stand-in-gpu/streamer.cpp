#include "streamer.h"

#include "settings.h"

#include <cinttypes>
#include <utility>

namespace standin {
namespace {

// The top three bits of a command.
enum Client { memory_interface = 0, blitter = 2, pipeline = 3, resource_barrier = 5 };

enum MemoryInterfaceOpcode {
  mi_noop = 0x00,
  mi_set_predicate = 0x01,
  mi_user_interrupt = 0x02,
  mi_arb_check = 0x05,
  mi_arb_on_off = 0x08,
  mi_mem_fence = 0x09,
  mi_batch_buffer_end = 0x0a,
  mi_first_with_length = 0x10,
  mi_math = 0x1a,
  mi_semaphore_wait = 0x1c,
  mi_store_data_imm = 0x20,
  mi_load_register_imm = 0x22,
  mi_store_register_mem = 0x24,
  mi_flush_dw = 0x26,
  mi_load_register_mem = 0x29,
  mi_load_register_reg = 0x2a,
  mi_atomic = 0x2f,
  mi_batch_buffer_start = 0x31,
};

// The top half of a pipeline command's first word.
enum PipelineOpcode {
  state_prefetch = 0x6003,
  state_base_address = 0x6101,
  state_sip = 0x6102,
  state_compute_mode = 0x6105,
  state_ray_dispatch = 0x6106,
  state_memory_fence_address = 0x6109,
  state_context_data_address = 0x610b,
  pipeline_select = 0x6904,
  front_end_state = 0x7200,
  compute_walker = 0x7208,
  binding_table_pool = 0x7919,
  pipe_control = 0x7a00,
};

enum Register : uint32_t {
  partition_mask = 0x21fc,
  partition_id = 0x221c,
  global_time = 0x2358,
  context_time = 0x23a8,
  partition_stride = 0x23b4,
  predicate_result = 0x23bc,
  queue_time = 0x24c0,
  general_registers = 0x2600,
};

// Each engine sees its own registers both at the render engine's offsets and at its own base.
uint32_t own_register(uint32_t word) {
  constexpr uint32_t render = 0x2000, compute = 0x1a000, copy = 0x22000, window = 0x800;
  uint32_t offset = word & 0x7ffffc, base = offset & ~(window - 1);
  return base == compute || base == copy ? offset - base + render : offset;
}

unsigned length_of(uint32_t header) {
  if (header >> 29 == memory_interface) {
    unsigned opcode = bits(header, 23, 6);
    if (opcode < mi_first_with_length)
      return 1;
    return bits(header, 0, opcode == mi_store_data_imm ? 10 : opcode == mi_flush_dw ? 6 : 8) + 2;
  }
  return header >> 16 == pipeline_select ? 1 : bits(header, 0, 8) + 2;
}

bool compare(unsigned operation, uint32_t found, uint32_t given) {
  switch (operation) {
  case 0: return found > given;
  case 1: return found >= given;
  case 2: return found < given;
  case 3: return found <= given;
  case 4: return found == given;
  case 5: return found != given;
  default: unsupported("semaphore comparison", operation);
  }
}

template <class Word> Word apply_atomic(unsigned operation, char *place, Word operand) {
  enum { move = 4, increment, decrement, add, subtract };
  Word *word = reinterpret_cast<Word *>(place);
  switch (operation) {
  case move: return __atomic_exchange_n(word, operand, __ATOMIC_SEQ_CST);
  case increment: return __atomic_fetch_add(word, 1, __ATOMIC_SEQ_CST);
  case decrement: return __atomic_fetch_sub(word, 1, __ATOMIC_SEQ_CST);
  case add: return __atomic_fetch_add(word, operand, __ATOMIC_SEQ_CST);
  case subtract: return __atomic_fetch_sub(word, operand, __ATOMIC_SEQ_CST);
  default: unsupported("atomic operation", operation);
  }
}

} // namespace

void Streamer::run(uint64_t batch) {
  for (next_ = batch; next_;) {
    fetch();
    uint32_t header = command_[0];
    if (skipping_ && header >> 23 != mi_set_predicate)
      continue;
    if (settings().trace >= 2 && header != mi_noop)
      trace();
    switch (header >> 29) {
    case memory_interface: run_memory_interface(); break;
    case pipeline: run_pipeline(); break;
    case resource_barrier: break;
    case blitter:
      await_release();
      run_blit(command_, space_);
      break;
    default: unsupported("command", header);
    }
  }
}

void Streamer::fetch() {
  position_ = *next_;
  command_.length = length_of(space_.load<uint32_t>(position_));
  space_.read(position_, command_.words, 4 * command_.length);
  next_ = position_ + 4 * command_.length;
}

void Streamer::trace() const {
  std::string words;
  for (unsigned i = 0; i < command_.length; i++) {
    char word[10];
    snprintf(word, sizeof word, " %x", command_[i]);
    words += word;
  }
  say("%s %" PRIx64 ":%s", name_.c_str(), position_, words.c_str());
}

void Streamer::run_memory_interface() {
  const Command &c = command_;
  switch (bits(c[0], 23, 6)) {
  case mi_noop:
  case mi_user_interrupt:
  case mi_arb_check:
  case mi_arb_on_off:
  case mi_mem_fence: break;
  case mi_set_predicate: set_predicate(); break;
  case mi_batch_buffer_start: jump(); break;
  case mi_batch_buffer_end: next_ = std::exchange(return_to_, std::nullopt); break;
  case mi_semaphore_wait: wait_on_semaphore(); break;
  case mi_atomic: run_atomic(); break;
  case mi_math: run_arithmetic(); break;
  case mi_flush_dw: post_sync(bits(c[0], 14, 2), c.address(1, 8), c.wide(3)); break;
  case mi_store_data_imm:
    if (uint64_t address = c.address(1) + partition_offset(bit(c[0], 11)); bit(c[0], 21))
      space_.store(address, c.wide(3));
    else
      space_.store(address, c[3]);
    count_progress();
    break;
  case mi_load_register_imm:
    for (unsigned i = 1; i < c.length; i += 2)
      set(c[i], c[i + 1]);
    break;
  case mi_load_register_reg: set(c[2], get(c[1])); break;
  case mi_load_register_mem: set(c[1], space_.load<uint32_t>(c.address(2) + partition_offset(bit(c[0], 16)))); break;
  case mi_store_register_mem: space_.store(c.address(2) + partition_offset(bit(c[0], 16)), get(c[1])); break;
  default: unsupported("command", c[0]);
  }
}

// Work is done by the time its command returns, so stalls, flushes and most state need no action.
void Streamer::run_pipeline() {
  const Command &c = command_;
  switch (c[0] >> 16) {
  case pipe_control: post_sync(bits(c[1], 14, 2), c.address(2) + partition_offset(bit(c[0], 14)), c.wide(4)); break;
  case state_base_address:
    if (bit(c[1], 0))
      compute_.general_base = c.address(1, 4096);
    if (bit(c[10], 0))
      compute_.instruction_base = c.address(10, 4096);
    break;
  case compute_walker:
    await_release();
    compute_.partition = get(partition_id);
    compute_.partition_stride = get(partition_stride);
    run_walker(c, space_, compute_);
    break;
  case state_prefetch:
  case state_sip:
  case state_compute_mode:
  case state_ray_dispatch:
  case state_memory_fence_address:
  case state_context_data_address:
  case pipeline_select:
  case front_end_state:
  case binding_table_pool: break;
  default: unsupported("command", c[0]);
  }
}

void Streamer::jump() {
  bool indirect = bit(command_[0], 18), second_level = bit(command_[0], 22);
  if (second_level && !return_to_)
    return_to_ = next_;
  next_ = indirect ? general(0) : command_.address(1);
  // With relaxed ordering the driver waits by going round a scheduler made of jumps, not on a semaphore.
  constexpr unsigned jumps_between_pauses = 64;
  if (++idle_jumps_ % jumps_between_pauses == 0)
    pause(idle_backoff_);
}

void Streamer::note_progress() {
  count_progress();
  idle_jumps_ = 0;
  idle_backoff_ = {};
}

void Streamer::await_release() {
  for (Backoff backoff; is_held(activity_);)
    pause(backoff);
  note_progress();
}

void Streamer::pause(Backoff &backoff) const {
  if (closing_ || card_is_lost())
    throw Abandoned{};
  activity_.pauses++;
  backoff.pause();
}

void Streamer::set_predicate() {
  enum { when_clear = 1, when_set = 2, always = 15 };
  auto says_skip = [](unsigned mode, bool value) { return mode == always || mode == (value ? when_set : when_clear); };
  skipping_ = says_skip(bits(command_[0], 0, 4), get(predicate_result) & 1) ||
              says_skip(bits(command_[0], 4, 2), get(partition_id) & get(partition_mask));
}

void Streamer::wait_on_semaphore() {
  const Command &c = command_;
  bool on_register = bit(c[0], 16);
  uint32_t given = bit(c[0], 17) ? general(0) : c[1];
  uint64_t address = c.address(2) + partition_offset(bit(c[0], 18));
  Backoff backoff;
  while (!compare(bits(c[0], 12, 3), on_register ? get(c[2]) : space_.load<uint32_t>(address), given))
    pause(backoff);
  if (backoff.has_paused())
    count_progress();
}

void Streamer::run_atomic() {
  const Command &c = command_;
  unsigned operation = bits(c[0], 8, 5);
  uint64_t operand = bit(c[0], 18) ? c[3] | uint64_t{c[5]} << 32 : general(0);
  bool wide = bit(c[0], 13), returns_data = bit(c[0], 16);
  auto span = space_.find(c.address(1) + partition_offset(bit(c[1], 0)), true);
  uint64_t before = wide ? apply_atomic<uint64_t>(operation, span.data, operand)
                         : apply_atomic<uint32_t>(operation, span.data, operand);
  count_progress();
  if (returns_data)
    set_general(4, before);
}

void Streamer::run_arithmetic() {
  enum { source_a = 0x20, accumulator = 0x31, zero_flag = 0x32, carry_flag = 0x33 };
  enum { nothing = 0x000, read_fence, write_fence, load = 0x080, load_zero, load_indirect };
  enum { add = 0x100, subtract, bit_and, bit_or, shift_left = 0x105, store = 0x180, store_indirect };
  uint64_t a = 0, b = 0, result = 0;
  bool carry = false;
  auto value_of = [&](unsigned operand) -> uint64_t {
    switch (operand) {
    case accumulator: return result;
    case zero_flag: return result ? 0 : ~uint64_t{0};
    case carry_flag: return carry ? ~uint64_t{0} : 0;
    default: return general(operand);
    }
  };
  for (unsigned i = 1; i < command_.length; i++) {
    unsigned opcode = command_[i] >> 20, first = bits(command_[i], 10, 10), second = bits(command_[i], 0, 10);
    uint64_t &source = first == source_a ? a : b;
    switch (opcode) {
    case nothing:
    case read_fence:
    case write_fence: break;
    case load: source = value_of(second); break;
    case load_zero: source = 0; break;
    case load_indirect: set_general(first, space_.load<uint64_t>(value_of(second))); break;
    case add: carry = __builtin_add_overflow(a, b, &result); break;
    case subtract: carry = __builtin_sub_overflow(a, b, &result); break;
    case bit_and: result = a & b; break;
    case bit_or: result = a | b; break;
    case shift_left: result = a << b; break;
    case store: set_general(first, value_of(second)); break;
    case store_indirect: space_.store(value_of(first), value_of(second)); break;
    default: unsupported("arithmetic instruction", command_[i]);
    }
  }
}

void Streamer::post_sync(unsigned operation, uint64_t address, uint64_t value) {
  constexpr unsigned write_timestamp = 3;
  if (!operation)
    return;
  note_progress();
  space_.store(address, operation == write_timestamp ? ticks() : value);
}

uint32_t Streamer::get(uint32_t offset) {
  offset = own_register(offset);
  for (uint32_t clock : {global_time, context_time, queue_time})
    if (offset == clock || offset == clock + 4)
      return ticks() >> 8 * (offset - clock);
  return registers_[offset];
}

void Streamer::set(uint32_t offset, uint32_t value) { registers_[own_register(offset)] = value; }

uint64_t Streamer::general(unsigned index) {
  return get(general_registers + 8 * index) | uint64_t{get(general_registers + 8 * index + 4)} << 32;
}

void Streamer::set_general(unsigned index, uint64_t value) {
  set(general_registers + 8 * index, value);
  set(general_registers + 8 * index + 4, value >> 32);
}

uint64_t Streamer::partition_offset(bool enabled) { return enabled ? get(partition_id) * get(partition_stride) : 0; }

} // namespace standin
