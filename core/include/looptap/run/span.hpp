// Spans and markers. Any thread may use them. None may outlive its Run.
#pragma once

#include <atomic>
#include <cstdint>
#include <initializer_list>
#include <looptap/event.hpp>
#include <looptap/run/error.hpp>
#include <string>
#include <utility>
#include <vector>

namespace looptap {

class Span;

namespace detail {

/// Caches the interned name of one LOOPTAP_SPAN.
struct SpanSite {
  const char* name;
  const char* category = "";
  std::atomic<const void*> label{nullptr};
};

LOOPTAP_API void end_span(void* open_span) noexcept;
/// A span that is paused when it ends has ended at its pause. For the thread that began it.
LOOPTAP_API void set_paused(const Span& span, bool is_paused) noexcept;

}  // namespace detail

/// Times its own lifetime, if the run was recording when it began.
class [[nodiscard]] Span {
 public:
  Span() = default;
  Span(Span&& other) noexcept : open_(std::exchange(other.open_, nullptr)) {}
  Span& operator=(Span&& other) noexcept {
    void* const next = std::exchange(other.open_, nullptr);
    end();
    open_ = next;
    return *this;
  }
  ~Span() {
    if (open_ != nullptr) detail::end_span(open_);
  }

  /// Ends it early.
  void end() noexcept {
    if (open_ != nullptr) detail::end_span(std::exchange(open_, nullptr));
  }

 private:
  friend class Run;
  friend class Marker;
  friend void detail::set_paused(const Span& span, bool is_paused) noexcept;
  explicit Span(void* open) : open_(open) {}

  void* open_ = nullptr;
};

struct MarkerOptions {
  std::vector<std::string> categories{};
  /// It records only in steps with one of these actions.
  std::vector<Action> actions{Action::warmup, Action::active, Action::active_and_save};
  bool record_instant_on_start = false;
  bool record_instant_on_finish = false;
};

/// A name with options, for spans whose two ends lie in different functions. Run::marker makes it.
class LOOPTAP_API Marker {
 public:
  /// Throws Error if it is started already.
  void start();
  /// Throws Error if it is not started.
  void finish();
  /// A scoped span, independent of start() and finish().
  Span span();
  void instant();
  /// `marker.counter({{"used", 3}, {"free", 5}})`
  void counter(std::initializer_list<Arg> series);

 private:
  friend class Run;
  explicit Marker(void* state) : state_(state) {}

  void* state_;
};

}  // namespace looptap

#define LOOPTAP_DETAIL_PASTE(a, b) a##b
#define LOOPTAP_DETAIL_NAME(a, b) LOOPTAP_DETAIL_PASTE(a, b)
#define LOOPTAP_DETAIL_SPAN(id, run, ...)                                            \
  static constinit ::looptap::detail::SpanSite LOOPTAP_DETAIL_NAME(looptap_site_,    \
                                                                   id){__VA_ARGS__}; \
  const ::looptap::Span LOOPTAP_DETAIL_NAME(looptap_span_, id) =                     \
      ::looptap::detail::span_at(run, LOOPTAP_DETAIL_NAME(looptap_site_, id))

/// Times the rest of the scope: LOOPTAP_SPAN(run, "name") or LOOPTAP_SPAN(run, "name", "category").
/// The fast path, for names that are fixed at compile time.
#define LOOPTAP_SPAN(run, ...) LOOPTAP_DETAIL_SPAN(__COUNTER__, run, __VA_ARGS__)
