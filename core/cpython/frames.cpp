#include "cpython/frames.hpp"

#include <dlfcn.h>
#include <pthread.h>

#include <algorithm>
#include <atomic>

#include "bridge/interpreter.hpp"
#include "cpython/following.hpp"
#include "cpython/runs.hpp"
#include "cpython/values.hpp"
#include "support/system/thread_id.hpp"

namespace looptap::python {
namespace {

struct FrameFields {
  std::size_t code;
  std::size_t previous;
  std::size_t instruction;  // in Python 3.10 its number, and later its address
};
/// Of Python 3.12 and later, 3.11, and 3.10.
constexpr std::array<FrameFields, 3> known_frames{{{0, 8, 56}, {32, 48, 56}, {32, 24, 96}}};

struct StackLayout {
  FrameFields frame;
  std::size_t top;  // in a thread's state
  /// In Python 3.11 and 3.12, `top` points to a structure that has the frame at this offset.
  int inside_top;
  std::size_t pthread = 0;    // in a thread's state
  std::size_t thread_id = 0;  // in a pthread
  PyInterpreterState* interpreter = nullptr;
};
constinit std::atomic<const StackLayout*> stack_layout{nullptr};

// These are not part of the stable ABI, but every Python has them.
PyThreadState* (*thread_with_lock)() = nullptr;
PyThreadState* (*first_thread)(PyInterpreterState*) = nullptr;

Address word_at(Address at, bool is_doubtful) {
  Address word = 0;
  read_memory(at, &word, sizeof(word), is_doubtful);
  return word;
}

Address top_frame(const StackLayout& layout, Address thread, bool is_doubtful) {
  const Address top = thread != 0 ? word_at(thread + layout.top, is_doubtful) : 0;
  return top != 0 && layout.inside_top >= 0 ? word_at(top + layout.inside_top, is_doubtful) : top;
}

constexpr Address code_flags = 3;  // the low bits of a frame's pointer to its code

std::size_t walk(const StackLayout& layout, Address thread, std::span<Address> frames,
                 bool is_doubtful) noexcept {
  Address frame = top_frame(layout, thread, is_doubtful);
  std::size_t count = 0;
  std::array<Address, 13> fields{};
  for (std::size_t tries = 2 * frames.size(); frame != 0 && count < frames.size() && tries > 0;
       --tries) {
    if (!read_memory(frame, fields.data(), layout.frame.instruction + 8, is_doubtful)) break;
    const Address code = fields[layout.frame.code / 8] & ~code_flags;
    const Address instruction = fields[layout.frame.instruction / 8];
    const auto offset = bytecode_offset() != 0
                            ? static_cast<std::int64_t>(instruction - code - bytecode_offset())
                            : std::int64_t{2} * static_cast<std::int32_t>(instruction);
    if (const Address named = frame_at(code, offset, is_doubtful)) frames[count++] = named;
    frame = fields[layout.frame.previous / 8];
  }
  return count;
}

Address this_thread_state() { return reinterpret_cast<Address>(PyGILState_GetThisThreadState()); }

std::size_t capture_own(std::span<Address> frames, bool is_interrupted) noexcept {
  const StackLayout* layout = stack_layout.load(std::memory_order_acquire);
  if (layout == nullptr || Py_IsInitialized() == 0) return 0;
  return walk(*layout, this_thread_state(), frames, is_interrupted);
}

std::size_t capture_other(pid_t wanted, std::span<Address> frames) noexcept {
  constexpr std::size_t next_field = 8;
  const StackLayout* layout = stack_layout.load(std::memory_order_acquire);
  if (layout == nullptr || Py_IsInitialized() == 0) return 0;
  auto thread = reinterpret_cast<Address>(first_thread(layout->interpreter));
  for (int tries = 10'000; thread != 0 && tries > 0; --tries) {
    const Address pthread = word_at(thread + layout->pthread, true);
    if (static_cast<pid_t>(word_at(pthread + layout->thread_id, true)) == wanted)
      return walk(*layout, thread, frames, true);
    thread = word_at(thread + next_field, true);
  }
  return 0;
}

void* unlock_python() {
  const PyThreadState* holder = Py_IsInitialized() != 0 ? thread_with_lock() : nullptr;
  return holder != nullptr && holder == PyGILState_GetThisThreadState() ? PyEval_SaveThread()
                                                                        : nullptr;
}

Address named_by_python(PyObject* frame, PyObject* last_instruction) {
  return frame_at(reinterpret_cast<Address>(attribute(frame, "f_code").get()),
                  PyLong_AsLong(last_instruction), false);
}

}  // namespace

void declare_interpreter() {
  for (const char* name : {"_PyThreadState_UncheckedGet", "PyThreadState_GetUnchecked"}) {
    if (void* found = dlsym(RTLD_DEFAULT, name))
      thread_with_lock = reinterpret_cast<decltype(thread_with_lock)>(found);
  }
  first_thread = reinterpret_cast<decltype(first_thread)>(
      dlsym(RTLD_DEFAULT, "PyInterpreterState_ThreadHead"));
  if (thread_with_lock == nullptr || first_thread == nullptr)
    throw Error("looptap does not know this Python");
  static const bridge::Interpreter interpreter{
      .language = "Python",
      .code = reinterpret_cast<Address>(first_thread),
      .capture = capture_own,
      .capture_thread = capture_other,
      .unlock = unlock_python,
      .relock = [](void* state) { PyEval_RestoreThread(static_cast<PyThreadState*>(state)); },
      .has_shards = has_shards,
      .shard_of = shard_of,
      .state = &scripts_state(),
      .call_plugin = call_plugin,
      .can_fuse_updates = [] { return call_fusing("can_fuse"); },
      .fuse_updates = [](bool is_on) { call_fusing(is_on ? "switch_on" : "switch_off"); }};
  bridge::declare(interpreter);
}

void learn_frames() {
  std::array<Address, 2> expected{};
  Object frame = Object::share(reinterpret_cast<PyObject*>(PyEval_GetFrame()));
  const auto code = reinterpret_cast<Address>(attribute(frame.get(), "f_code").get());
  for (Address& each : expected) {
    each = named_by_python(frame.get(), attribute(frame.get(), "f_lasti").get());
    frame = attribute(frame.get(), "f_back");
  }
  const auto fits = [&](const StackLayout& layout) {
    // A walk skips what is no frame, so it may come to the right ones from a wrong start.
    const Address top = top_frame(layout, this_thread_state(), true);
    if ((word_at(top + layout.frame.code, true) & ~code_flags) != code) return false;
    std::array<Address, 2> found{};
    return walk(layout, this_thread_state(), found, true) == found.size() && found == expected;
  };
  for (const FrameFields& fields : known_frames) {
    for (std::size_t top = 16; top <= 128; top += 8) {
      for (const int inside_top : {-1, 0, 8}) {
        StackLayout layout{fields, top, inside_top};
        if (!fits(layout)) continue;
        const pthread_t self = pthread_self();
        const pid_t id = this_thread_id();
        layout.pthread = find_field(this_thread_state(), 256, &self, sizeof(self));
        layout.thread_id = find_field(self, 2048, &id, sizeof(id));
        layout.interpreter = PyInterpreterState_Get();
        stack_layout = new StackLayout(layout);  // never freed: a signal handler may be reading it
        return;
      }
    }
  }
  throw Error("this Python keeps its frames in a way that looptap does not know");
}

std::vector<Address> stack_of(PyObject* exception) {
  std::vector<Address> frames;
  for (Object at = attribute(exception, "__traceback__"); at.get() != Py_None;
       at = attribute(at.get(), "tb_next")) {
    const Address named = named_by_python(attribute(at.get(), "tb_frame").get(),
                                          attribute(at.get(), "tb_lasti").get());
    if (named != 0) frames.push_back(named);
  }
  std::ranges::reverse(frames);
  return frames;
}

}  // namespace looptap::python
