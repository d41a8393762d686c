// Follows a step's tensors in the order that they are made, to name where a NaN first appears.
#pragma once

#include <looptap/plugin/tensors.hpp>
#include <looptap/run/error.hpp>
#include <mutex>
#include <optional>
#include <set>
#include <span>

namespace looptap::plugins {

struct Fault {
  std::int64_t step = 0;
  std::string phase;   // data, forward, loss, backward, update or weights
  std::string module;  // "path (Type)" of the producer, or "" if it is no module
  std::string tensor;  // "output 0"
  looptap_non_finite counts{};
  std::string message;
  /// False if it only follows from the previous step's fault, or was seen here before.
  bool is_news = true;
};

/// Each function returns the step's first fault, once. Any thread may call them.
class LOOPTAP_API NanFinder {
 public:
  static constexpr std::uint32_t moments = LOOPTAP_ON_INPUTS | LOOPTAP_ON_OUTPUTS |
                                           LOOPTAP_ON_OUTPUT_GRADIENT | LOOPTAP_ON_INPUT_GRADIENT |
                                           LOOPTAP_ON_BACKWARD_END | LOOPTAP_ON_LOSS |
                                           LOOPTAP_WITHOUT_SEQUENTIALS;
  enum class Subject : std::uint8_t { first_weights, gradients, updated_weights };

  struct Options {
    bool allows_infinity = false;
    /// Some modules are not hooked, so what lies between two that are is unknown.
    bool is_filtered = false;
  };

  NanFinder(const looptap_tensors& table, Options options) : table_(table), options_(options) {}

  void begin_step(std::int64_t step);
  /// Call it after throwing a fault, since the program may catch it and try again within the step.
  void begin_again();
  std::optional<Fault> see(const looptap_tensor_event& event);
  std::optional<Fault> see(std::span<const looptap_parameter> parameters, Subject subject);
  /// Reads the counts that were made on a GPU. No other method waits for a GPU.
  std::optional<Fault> catch_up();

  std::int64_t faulty_steps() const;

 private:
  /// Where a tensor was seen.
  template <class Text>
  struct Place {
    std::int64_t step;
    std::uint32_t moment;  // 0 for a parameter
    Subject subject;
    Text path;
    Text type;
    Text caller;
    Text name;
    bool is_first_call;  // of the step
  };
  struct Pending {
    Place<std::string> place;
    looptap_non_finite counts;
    OwnedTensor handle;  // null if the counts are known
  };
  using View = Place<std::string_view>;

  std::optional<Fault> check(const View& place, const looptap_tensor* tensor);
  std::optional<Fault> take(const View& place, const looptap_non_finite& counts, OwnedTensor owned);
  bool is_done_with_pass() const { return faulty_pass_ == pass_ && !checks_again_; }
  std::optional<Fault> judge(const View& place, const looptap_non_finite& counts);
  std::optional<Fault> finish_pending();
  Fault explain(const View& place, const looptap_non_finite& counts) const;

  const looptap_tensors& table_;
  const Options options_;

  mutable std::mutex mutex_;
  std::int64_t step_ = 0;
  std::int64_t pass_ = 0;  // counts begin_step, as evaluation steps share a number
  std::int64_t faulty_pass_ = -2;
  std::int64_t faulty_steps_ = 0;
  bool has_seen_call_ = false;
  bool checks_again_ = false;
  std::vector<Pending> pending_;
  std::set<std::string> reported_;
  std::string masked_module_;  // the last whose input held -inf
  std::int64_t masked_count_ = 0;
};

}  // namespace looptap::plugins
