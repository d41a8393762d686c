// Stands in for the header of this name, which LibTorch includes and conda-forge leaves out.
#pragma once

#include <chrono>
#include <string>
#include <vector>

namespace gloo::rendezvous {

/// Only what LibTorch's header overrides. This program never makes or calls one.
class Store {
 public:
  static constexpr std::chrono::milliseconds kDefaultTimeout{30'000};
  using Keys = std::vector<std::string>;

  virtual ~Store() = default;
  virtual void set(const std::string&, const std::vector<char>&) = 0;
  virtual std::vector<char> get(const std::string&) = 0;
  virtual void wait(const Keys&) = 0;
  virtual void wait(const Keys&, const std::chrono::milliseconds&) = 0;
};

}  // namespace gloo::rendezvous
