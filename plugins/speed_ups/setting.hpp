// A speed-up that changes one of LibTorch's settings while the loop runs.
#pragma once

#include <looptap/plugin.hpp>
#include <optional>

namespace looptap::plugins {

class Setting : public SpeedUp {
 public:
  void switch_on() final {
    if (!has_libtorch()) throw std::runtime_error("it needs LibTorch; link looptap::torch");
    follow_loop();
  }
  std::string obstacle() override {
    const char* why = has_libtorch() ? table().check(setting_) : "the program has no LibTorch";
    return why != nullptr ? why : "";
  }
  std::vector<Candidate> candidates() override {
    if (current() == wanted()) return {};
    return {{.in_code = is_script() ? in_python_ : in_cpp_}};
  }
  void close() override { restore(); }

 protected:
  Setting(std::uint32_t setting, const char* in_cpp, const char* in_python)
      : setting_(setting), in_cpp_(in_cpp), in_python_(in_python) {}

  template <class P>
  static void declare(Spec<P>& spec, Exactness exactness, const char* summary) {
    spec.summary(summary);
    spec.speed_up(exactness);
  }

  virtual std::int64_t wanted() const { return 1; }
  virtual void follow_loop() {
    // Not at once, since the program's own set-up is still to come.
    on("fit_start", [this](const Event&) { apply(); });
  }

  void apply() {
    if (!before_) before_ = current();
    throw_if_failed(table().set(setting_, wanted()));
  }
  void restore() {
    if (const auto before = std::exchange(before_, {}))
      throw_if_failed(table().set(setting_, *before));
  }
  std::int64_t current() const {
    std::int64_t value = 0;
    throw_if_failed(table().get(setting_, &value));
    return value;
  }
  bool is_script() const { return std::string_view(host().run().language) == "Python"; }

 private:
  bool has_libtorch() const { return tensors() != nullptr; }
  const looptap_settings& table() const {
    return host().extension<looptap_settings>(LOOPTAP_SETTINGS);
  }

  std::uint32_t setting_;
  const char* in_cpp_;
  const char* in_python_;
  std::optional<std::int64_t> before_;
};

}  // namespace looptap::plugins
