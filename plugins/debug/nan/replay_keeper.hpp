// Keeps what it would take to run the current forward pass again.
#pragma once

#include <atomic>
#include <filesystem>
#include <looptap/plugin.hpp>
#include <map>
#include <thread>
#include <utility>

namespace looptap::plugins {

class ReplayKeeper {
 public:
  static constexpr std::uint32_t moments = LOOPTAP_ON_INPUTS | LOOPTAP_ON_OUTPUTS;

  explicit ReplayKeeper(Host host)
      : host_(host), state_(host.extension<looptap_state>(LOOPTAP_STATE)) {}

  /// On the loop's thread: the next module to run there begins a forward pass.
  void expect_pass(bool begins_step) {
    loop_thread_ = std::this_thread::get_id();
    expects_pass_ = true;
    if (begins_step) inputs_.clear();
  }

  void see(const TensorEvent& event) {
    if (!is_on_loop_thread()) return;
    const NamedTensors tensors = event.tensors();
    if (event.moment() == LOOPTAP_ON_INPUTS && std::exchange(expects_pass_, false)) {
      throw_if_failed(state_.mark_generators(host_.abi()));
      for (const auto& [name, tensor] : tensors)
        inputs_.insert_or_assign(name, tensors.ref(tensor).clone());
    } else if (event.type() == "tap" && event.abi().caller == nullptr) {
      inputs_.insert_or_assign(std::string(event.path()),
                               tensors.ref(tensors.begin()->tensor).clone());
    }
  }

  void save(const std::filesystem::path& file, const std::string& message) const {
    if (!is_on_loop_thread())
      throw std::runtime_error("it was found on another thread than the loop's");
    if (inputs_.empty()) throw_if_failed(state_.mark_generators(host_.abi()));
    std::vector<looptap_named_tensor> inputs;
    inputs.reserve(inputs_.size());
    for (const auto& [name, tensor] : inputs_) inputs.push_back({name.c_str(), tensor.get()});
    const Arg note{"nan", message};
    const looptap_save_options options{.for_replay = 1,
                                       .notes = &note,
                                       .note_count = 1,
                                       .inputs = inputs.data(),
                                       .input_count = inputs.size()};
    throw_if_failed(state_.save(host_.abi(), file.c_str(), &options));
  }

 private:
  bool is_on_loop_thread() const { return loop_thread_ == std::this_thread::get_id(); }

  Host host_;
  const looptap_state& state_;
  std::atomic<std::thread::id> loop_thread_;
  bool expects_pass_ = false;
  std::map<std::string, OwnedTensor> inputs_;
};

}  // namespace looptap::plugins
