// The values that an examination has asked of the program's tensors.
#pragma once

#include <deque>
#include <looptap/plugin/tensors.hpp>
#include <span>

#include "debug/anatomy/facts.hpp"

namespace looptap::anatomy {

struct Sample {
  std::vector<double> values;
  std::size_t columns = 1;

  bool is_zero() const;
  std::int64_t digest() const;
  Values summary() const;
  /// The place of each row's greatest value.
  Sample likeliest() const;
};

/// The loop's thread takes them. Any thread may read them, once they have all arrived.
class Samples {
 public:
  explicit Samples(const looptap_tensors& table) : table_(table) {}

  /// Null once the examination has taken very many values.
  const Sample* take(const looptap_tensor* tensor, std::size_t dimension, std::size_t rows,
                     std::size_t columns);
  bool have_arrived(bool waits);

 private:
  struct Pending {
    Sample* sample;
    std::unique_ptr<looptap_sample, void (*)(looptap_sample*)> handle;
  };
  bool read(const Pending& pending, bool waits) const;

  const looptap_tensors& table_;
  std::deque<Sample> all_;
  std::deque<Pending> pending_;
  std::size_t values_taken_ = 0;
};

}  // namespace looptap::anatomy
