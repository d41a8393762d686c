#include "record/flight_log.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <new>
#include <tuple>

namespace looptap::record {

namespace flight = formats::flight;

FlightLog::FlightLog()
    : file_(static_cast<flight::File*>(mmap(nullptr, sizeof(flight::File), PROT_READ | PROT_WRITE,
                                            MAP_PRIVATE | MAP_ANONYMOUS, -1, 0))) {
  if (file_ == MAP_FAILED) throw std::bad_alloc();
  file_->head.magic = flight::magic;
  file_->head.version = flight::version;
}

FlightLog::~FlightLog() { munmap(file_, sizeof(flight::File)); }

void FlightLog::leave_file() noexcept {
  std::ignore = mmap(file_, sizeof(flight::File), PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
}

FlightLog::Cell* FlightLog::take_cell() noexcept {
  if (cells_taken_.load(std::memory_order_relaxed) >= file_->open_spans.size()) return nullptr;
  const std::size_t index = cells_taken_++;
  return index < file_->open_spans.size() ? &file_->open_spans[index] : nullptr;
}

void FlightLog::open(Cell& cell, Tick begin, const Label* label, Thread thread) noexcept {
  add_names();
  store(cell.name, key_of(label));
  store(cell.thread_name, key_of(thread.name));
  store(cell.thread, static_cast<std::int32_t>(thread.id));
  set_begin(cell, begin);
}

void FlightLog::add_names() noexcept {
  constexpr std::size_t longest = 500;
  if (names_copied_.load(std::memory_order_relaxed) == labels_made()) [[likely]]
    return;
  if (is_copying_names_.exchange(true)) return;
  for (const Label* label = nullptr; (label = label_number(names_copied_)) != nullptr;
       ++names_copied_) {
    const std::string_view name = std::string_view(label->name).substr(0, longest);
    const std::string_view category = std::string_view(label->category).substr(0, longest);
    const flight::Text entry{key_of(label), static_cast<std::uint32_t>(name.size()),
                             static_cast<std::uint32_t>(category.size())};
    const std::size_t size = sizeof(entry) + ((name.size() + category.size() + 7) / 8 * 8);
    if (size > file_->text.size() - text_used_) continue;
    char* at = file_->text.data() + text_used_;
    std::memcpy(at, &entry, sizeof(entry));
    std::ranges::copy(category, std::ranges::copy(name, at + sizeof(entry)).out);
    store(file_->head.text_used, text_used_ += size);
  }
  is_copying_names_ = false;
}

void FlightLog::add(std::span<const Raw> raws, Thread thread) noexcept {
  add_names();
  std::uint64_t number = claim(raws.size());
  for (const Raw& raw : raws) {
    put(number++, {0, 0, raw.begin, raw.end, 0, key_of(raw.label), key_of(thread.name), raw.batch,
                   static_cast<std::int32_t>(thread.id), raw.tag.kind, raw.tag.flags, 0});
  }
}

}  // namespace looptap::record
