#include "common/merged_trace.hpp"

namespace looptap::plugins {

void MergedTrace::add(const formats::AtomicFile& source, std::uint64_t begin, std::uint64_t end,
                      const Window& window) {
  body_.append(source, begin, end);
  dropped_ += window.dropped;
  position_ = *window.position;
  window_.position = &position_;

  const Clock::time_point start = Clock::now();
  if (start < next_copy_ && body_.size() < 2 * published_size_) return;
  formats::AtomicFile copy(files_.folder());
  copy.append(body_, 0, body_.size());
  publish(copy);
  constexpr int rest_per_copy = 100;  // 1% of this thread's time
  next_copy_ = start + (Clock::now() - start) * rest_per_copy;
}

void MergedTrace::close() {
  if (window_.position != nullptr && body_.size() != published_size_) publish(body_);
}

void MergedTrace::publish(formats::AtomicFile& file) {
  published_size_ = body_.size();
  std::string footer;
  formats::TraceWriter::footer(footer, dropped_);
  file.write(footer);
  files_.publish(file, window_);
}

}  // namespace looptap::plugins
