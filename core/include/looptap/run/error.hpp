#pragma once

#include <stdexcept>

#define LOOPTAP_API [[gnu::visibility("default")]]

namespace looptap {

/// The API was misused, or a guard plugin failed.
class LOOPTAP_API Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A run cannot start. what() has a `file:line:column: message` line for each problem.
class LOOPTAP_API ConfigError : public Error {
 public:
  using Error::Error;
};

}  // namespace looptap
