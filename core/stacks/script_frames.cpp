#include "stacks/script_frames.hpp"

#include <atomic>
#include <cstdlib>

#include "bridge/interpreter.hpp"
#include "stacks/libraries.hpp"

namespace looptap {
namespace {

struct KeyedFrame {
  std::uint64_t key;
  stacks::ScriptFrame frame;
};

/// A hash table that only grows. At most half of its slots are taken, so each search ends.
struct ScriptFrames {
  static constexpr std::size_t most = std::size_t{1} << 15;

  std::array<std::atomic<const KeyedFrame*>, 2 * most> slots;
  std::atomic<std::size_t> count;
  std::array<KeyedFrame, most> entries;
};

constinit std::atomic<const bridge::Interpreter*> the_interpreter{nullptr};
constinit ScriptFrames* script_frames = nullptr;
constinit const stacks::Library* interpreters_library = nullptr;

}  // namespace

void bridge::declare(const Interpreter& interpreter) {
  // From calloc, so that only the pages in use take memory.
  script_frames = static_cast<ScriptFrames*>(std::calloc(1, sizeof(ScriptFrames)));
  if (script_frames == nullptr) throw std::bad_alloc();
  the_interpreter = &interpreter;
  stacks::refresh_libraries();
  interpreters_library = stacks::library_of(interpreter.code);
}

const bridge::Interpreter* bridge::interpreter() noexcept {
  return the_interpreter.load(std::memory_order_acquire);
}

bool stacks::is_in_interpreter(Address address) noexcept {
  const Library* library = interpreters_library;
  return library != nullptr && address >= library->begin && address < library->end;
}

stacks::Address stacks::find_script_frame(std::uint64_t key) noexcept {
  for (std::size_t i = key;; ++i) {
    const KeyedFrame* entry =
        script_frames->slots[i % script_frames->slots.size()].load(std::memory_order_acquire);
    if (entry == nullptr) return 0;
    if (entry->key == key) return reinterpret_cast<Address>(&entry->frame);
  }
}

stacks::Address stacks::add_script_frame(std::uint64_t key, const ScriptFrame& frame) noexcept {
  const std::size_t index = script_frames->count++;
  if (index >= ScriptFrames::most) return 0;
  const KeyedFrame& entry = script_frames->entries[index] = {key, frame};
  for (std::size_t i = key;; ++i) {
    const KeyedFrame* none = nullptr;
    if (script_frames->slots[i % script_frames->slots.size()].compare_exchange_strong(none, &entry))
      return reinterpret_cast<Address>(&entry.frame);
  }
}

const stacks::ScriptFrame* stacks::script_frame_at(Address address) noexcept {
  if (script_frames == nullptr) return nullptr;
  const std::size_t index =
      (address - reinterpret_cast<Address>(script_frames->entries.data())) / sizeof(KeyedFrame);
  return index < ScriptFrames::most ? &script_frames->entries[index].frame : nullptr;
}

}  // namespace looptap
