#include "formats/flight/reader.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <looptap/event.hpp>
#include <stdexcept>

namespace looptap::formats {
namespace {

constexpr std::int64_t latest_time_ns = std::int64_t{1} << 62;
constexpr std::int64_t latest_step = std::int64_t{1} << 50;

std::unique_ptr<flight::File> checked_copy(std::string_view bytes) {
  auto file = std::make_unique<flight::File>();
  bytes.copy(reinterpret_cast<char*>(file.get()), sizeof(flight::File));
  const flight::Head& head = file->head;
  if (head.magic != flight::magic) throw std::runtime_error("it is no flight file");
  if (head.version != flight::version)
    throw std::runtime_error("a later release of looptap wrote it; upgrade looptap");
  const auto is_time = [](std::int64_t ns) { return ns > 0 && ns < latest_time_ns; };
  const bool is_sound = bytes.size() >= offsetof(flight::File, ring) && is_time(head.start_ns) &&
                        is_time(head.anchor_ns) && head.ns_per_tick > 0 && head.ns_per_tick < 1e3 &&
                        step_of(file->progress) < latest_step &&
                        step_of(file->ending.progress) < latest_step && head.steps_to_keep >= 0;
  if (!is_sound) throw std::runtime_error("it is damaged or cut short");
  return file;
}

/// The loop's thread goes on writing meanwhile. Checksums tell which records were caught halfway.
[[gnu::no_sanitize("thread")]] void copy_racily(const flight::File& from, flight::File& to) {
  const volatile auto* source = reinterpret_cast<const volatile std::uint64_t*>(&from);
  auto* target = reinterpret_cast<char*>(&to);
  for (std::size_t at = 0; at < sizeof(flight::File); at += sizeof(std::uint64_t)) {
    const std::uint64_t word = *source++;
    std::memcpy(target + at, &word, sizeof(word));
  }
}

}  // namespace

Flight::Flight(std::string_view bytes) : Flight(checked_copy(bytes)) {}

Flight Flight::of_running(const flight::File& file) {
  auto copy = std::make_unique<flight::File>();
  copy_racily(file, *copy);
  copy->ending.is_written = 0;
  return Flight(std::move(copy));
}

Flight::Flight(std::unique_ptr<flight::File> file) : file_(std::move(file)) {
  const bool has_ended = ending() != nullptr && !has_outlived_ending();
  end_ns_ = std::max(to_ns(has_ended ? ending()->tick : head().alive_tick),
                     is_in_step(progress()) ? to_ns(progress().step_begin) : 0);
  read_text();
  read_ring();
  read_open_spans();
}

bool Flight::has_outlived_ending() const {
  // A program that handles SIGTERM mostly finishes its step, and may do much else, before it ends.
  const flight::Ending* noted = ending();
  return noted != nullptr && (noted->flags & LOOPTAP_ENDING_IS_CERTAIN) == 0 &&
         noted->progress.step != file_->progress.step;
}

const flight::Progress& Flight::progress() const {
  return ending() != nullptr && !has_outlived_ending() ? file_->ending.progress : file_->progress;
}

std::int64_t Flight::to_ns(std::uint64_t tick) const {
  constexpr double years = 3e17;
  const auto ticks = static_cast<double>(static_cast<std::int64_t>(tick - head().anchor_tick));
  return head().anchor_ns +
         static_cast<std::int64_t>(std::clamp(ticks * head().ns_per_tick, -years, years));
}

const Flight::Label& Flight::label(std::uint64_t key) const {
  static const auto* const unknown = new Label{"(a name that did not fit)", ""};
  const auto found = labels_.find(key);
  return found != labels_.end() ? found->second : *unknown;
}

void Flight::read_text() {
  std::string_view rest(file_->text.data(), std::min(head().text_used, file_->text.size()));
  for (flight::Text entry{}; rest.size() >= sizeof(entry);) {
    std::memcpy(&entry, rest.data(), sizeof(entry));
    rest.remove_prefix(sizeof(entry));
    const std::size_t size = std::size_t{entry.name_size} + entry.category_size;
    if (size > rest.size()) return;
    labels_[entry.key] = {std::string(rest.substr(0, entry.name_size)),
                          std::string(rest.substr(entry.name_size, entry.category_size))};
    rest.remove_prefix(std::min((size + 7) / 8 * 8, rest.size()));
  }
}

void Flight::read_ring() {
  // What was added after the ending is the program's last throes, or the closing of its run.
  const std::uint64_t end = progress().records;
  const std::uint64_t count = std::min<std::uint64_t>(end, file_->ring.size());
  has_lost_start_ = count < end;
  bool has_begun = false;
  std::vector<looptap_arg> args;
  for (std::uint64_t number = end - count; number != end; ++number) {
    const flight::Record& record = file_->ring.at(number % file_->ring.size());
    if (record.number == static_cast<std::uint32_t>(number) && record.check == record.checksum()) {
      has_begun = true;
      add(record, args);
    } else {
      has_lost_start_ = has_lost_start_ || !has_begun;
      args.clear();
    }
  }
}

void Flight::add(const flight::Record& record, std::vector<looptap_arg>& args) {
  const auto& [name, category] = label(record.name);
  if (record.kind == 0) {
    const bool is_float = record.flags == LOOPTAP_FLOAT;
    looptap_arg& arg =
        args.emplace_back(is_float ? Arg{name.c_str(), std::bit_cast<double>(record.begin)}
                                   : Arg{name.c_str(), static_cast<std::int64_t>(record.begin)});
    if (record.flags == LOOPTAP_BOOL) arg.value.type = LOOPTAP_BOOL;
    return;
  }
  const std::int64_t begin_ns = to_ns(record.begin);
  const std::int64_t end_ns = std::max(to_ns(record.end), begin_ns);
  const std::int64_t batch = std::clamp<std::int64_t>(record.batch, 0, latest_step);
  end_ns_ = std::max(end_ns_, end_ns);
  if (record.kind == flight::step_kind) {
    steps_.push_back(
        {batch, std::clamp<std::int64_t>(static_cast<std::int64_t>(record.name), 1, INT32_MAX),
         std::min(to_ns(record.detail), begin_ns), begin_ns, end_ns, record.flags != 0});
  } else {
    if (record.kind == LOOPTAP_METRIC_RECORD)
      args.assign(1, Arg{"value", std::bit_cast<double>(record.detail)});
    finished_->add({record.kind, record.flags, name.c_str(), category.c_str(), begin_ns,
                    end_ns - begin_ns, 0, batch, record.thread,
                    label(record.thread_name).first.c_str(), args.data(), args.size()});
  }
  args.clear();
}

void Flight::read_open_spans() {
  const bool has_ended = &progress() != &file_->progress;
  for (const flight::OpenSpan& span : has_ended ? file_->ending.open_spans : file_->open_spans) {
    if (span.begin == 0) continue;
    const auto& [name, category] = label(span.name);
    const std::int64_t begin_ns = to_ns(span.begin);
    // A span is recorded before it is taken from among the open ones.
    const auto is_same = [&](const looptap_record& each) {
      return each.begin_ns == begin_ns && each.thread == span.thread && each.name == name &&
             each.kind == LOOPTAP_SPAN_RECORD;
    };
    if (std::ranges::any_of(records(), is_same)) continue;
    end_ns_ = std::max(end_ns_, begin_ns);
    open_->add({LOOPTAP_SPAN_RECORD, LOOPTAP_RECORD_CLIPPED, name.c_str(), category.c_str(),
                begin_ns, 0, 0, step_of(progress()), span.thread,
                label(span.thread_name).first.c_str(), nullptr, 0});
  }
  for (looptap_record& span : open_->records()) span.duration_ns = end_ns_ - span.begin_ns;
  std::ranges::sort(open_->records(), comes_before);
}

}  // namespace looptap::formats
