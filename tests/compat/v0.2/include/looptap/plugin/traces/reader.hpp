// Reads Chrome trace JSON, plain or gzipped. The host parses it, so a plugin needs no JSON library.
#pragma once

#include <exception>
#include <filesystem>
#include <functional>
#include <looptap/plugin.hpp>

namespace looptap {

namespace detail {

/// Carries a visitor through the C interface, and carries back what it throws.
template <class... Params>
struct Visit {
  const std::function<void(const Params&...)>& visitor;
  std::exception_ptr thrown{};

  static int call(void* self, const Params*... values) noexcept {
    auto& visit = *static_cast<Visit*>(self);
    try {
      visit.visitor(*values...);
      return 0;
    } catch (...) {
      visit.thrown = std::current_exception();
      return 1;
    }
  }
  void finish(const char* failure) const {
    if (thrown) std::rethrow_exception(thrown);
    throw_if_failed(failure);
  }
};

}  // namespace detail

/// Calls `visitor` for each window of a trace that looptap wrote, with the records that handlers
/// got. Throws std::runtime_error, with the path, if the file is no such trace.
inline void read_windows(Host host, const std::filesystem::path& file,
                         const std::function<void(const Window&, const Records&)>& visitor) {
  const std::function<void(const Window&, const looptap_records&)> adapter =
      [&](const Window& window, const looptap_records& records) {
        visitor(window, Records(records));
      };
  detail::Visit<Window, looptap_records> visit{adapter};
  const auto& files = host.extension<looptap_files>(LOOPTAP_FILES);
  visit.finish(files.read_windows(file.c_str(), &decltype(visit)::call, &visit));
}

using TraceEvent = looptap_trace_event;

/// Calls `visitor` for each event of any tool's trace, and returns the file's other keys as a JSON
/// object. Throws std::runtime_error, with the path.
inline std::string read_events(Host host, const std::filesystem::path& file,
                               const std::function<void(const TraceEvent&)>& visitor) {
  detail::Visit<TraceEvent> visit{visitor};
  const char* header = "";
  const auto& files = host.extension<looptap_files>(LOOPTAP_FILES);
  visit.finish(files.read_events(file.c_str(), &decltype(visit)::call, &visit, &header));
  return header;
}

}  // namespace looptap
