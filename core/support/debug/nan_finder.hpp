// Follows a step's tensors in the order that they are made, to name where a NaN first appears.
#pragma once

#include <looptap/plugin/tensors.hpp>
#include <looptap/run/error.hpp>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <span>

#include "support/debug/fault.hpp"

namespace looptap {

/// Each function returns the step's first fault, once. Any thread may call them.
class LOOPTAP_API NanFinder {
 public:
  static constexpr std::uint32_t moments = LOOPTAP_ON_INPUTS | LOOPTAP_ON_OUTPUTS |
                                           LOOPTAP_ON_OUTPUT_GRADIENT | LOOPTAP_ON_INPUT_GRADIENT |
                                           LOOPTAP_ON_BACKWARD_END | LOOPTAP_ON_LOSS |
                                           LOOPTAP_WITHOUT_SEQUENTIALS;
  enum class Subject : std::uint8_t {
    first_weights,
    gradients,
    updated_weights,
    first_buffers,
    buffers
  };

  /// What a fault was found in. The tensor is null if its counts came back late from a device.
  struct Source {
    std::uint32_t moment;  // 0 for a parameter or a buffer
    Subject subject;
    std::string_view name;
    const looptap_tensor* tensor;
  };

  struct Options {
    bool allows_infinity = false;
    /// Some modules are not hooked, so what lies between two that are is unknown.
    bool is_filtered = false;
    /// May improve on a fault, or drop it by returning false. It must not call the finder.
    std::function<bool(Fault&, const Source&)> review{};
  };

  NanFinder(const looptap_tensors& table, Options options)
      : table_(table), options_(std::move(options)) {}

  void begin_step(std::int64_t step);
  /// The same for a step whose first calls were not seen.
  void join_step(std::int64_t step);
  /// Call it after throwing a fault, since the program may catch it and try again within the step.
  void begin_again();
  std::optional<Fault> see(const looptap_tensor_event& event);
  std::optional<Fault> see(std::span<const looptap_parameter> parameters, Subject subject);
  /// Reads the counts that were made on a GPU. No other method waits for a GPU.
  std::optional<Fault> catch_up();
  /// Counts a fault that was found in another way.
  std::optional<Fault> admit(Fault fault);

  /// Whether the step has had its fault, so that looking for another is of no use.
  bool is_done() const;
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
  std::optional<Fault> take(const View& place, const looptap_non_finite& counts, OwnedTensor owned,
                            const looptap_tensor* tensor);
  bool is_done_with_pass() const { return faulty_pass_ == pass_ && !checks_again_; }
  std::optional<Fault> judge(const View& place, const looptap_non_finite& counts,
                             const looptap_tensor* tensor);
  bool is_usual_in_buffer(const View& place, const looptap_non_finite& counts);
  Fault count(Fault fault);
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
  /// What buffers have held from the start, or have been reported for. Some begin at infinity.
  std::map<std::string, looptap_non_finite, std::less<>> usual_in_buffers_;
  std::string masked_module_;  // the last whose input held -inf
  std::int64_t masked_count_ = 0;
};

}  // namespace looptap
