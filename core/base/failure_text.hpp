// Passing text and exceptions through the C interface of abi.h.
#pragma once

#include <pthread.h>

#include <exception>
#include <string>

namespace looptap::base {

/// A pointer that stays valid until this thread calls it again.
inline const char* keep_text(std::string text) {
  // It is kept under a pthread key, since thread_local objects are gone when a run closes inside
  // exit().
  static const pthread_key_t key = [] {
    pthread_key_t made{};
    pthread_key_create(&made, [](void* kept) { delete static_cast<std::string*>(kept); });
    return made;
  }();
  if (pthread_getspecific(key) == nullptr) pthread_setspecific(key, new std::string);
  return (*static_cast<std::string*>(pthread_getspecific(key)) = std::move(text)).c_str();
}

/// Null if `body` returns; else the text of what it throws.
template <class Body>
const char* failure_of(const Body& body) noexcept {
  try {
    body();
    return nullptr;
  } catch (const std::exception& error) {
    return keep_text(error.what());
  }
}

}  // namespace looptap::base
