// The parts into which a loop's wall time is divided. docs/inference.md defines them.
#pragma once

#include <array>
#include <cstdint>

namespace looptap::infer {

enum class Share : std::uint8_t {
  data,
  forward,
  backward,
  optimizer,
  eval,
  inference,
  device_wait,
  other,
  looptap,
  collective_wait,  // the flight file stores these numbers, so new ones come last
};
inline constexpr std::array<const char*, 10> share_names = {
    "data",      "forward",     "backward", "optimizer", "eval",
    "inference", "device_wait", "other",    "looptap",   "collective_wait"};

inline const char* name_of(Share share) { return share_names.at(static_cast<std::size_t>(share)); }

/// An amount for each share.
template <class Amount>
struct Shares {
  std::array<Amount, share_names.size()> all{};

  Amount& operator[](Share share) { return all[static_cast<std::size_t>(share)]; }
  Amount operator[](Share share) const { return all[static_cast<std::size_t>(share)]; }
  Amount total() const {
    Amount sum{};
    for (const Amount each : all) sum += each;
    return sum;
  }
  Shares& operator+=(const Shares& other) {
    for (std::size_t i = 0; i < all.size(); ++i) all[i] += other.all[i];
    return *this;
  }
};

}  // namespace looptap::infer
