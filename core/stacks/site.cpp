#include "stacks/site.hpp"

#include <pthread.h>

#include <array>
#include <memory>
#include <mutex>
#include <unordered_map>

#include "stacks/capture.hpp"

namespace looptap::stacks {
namespace {

struct Sites {
  std::mutex mutex;
  std::unordered_map<std::uint64_t, Site> by_hash;
};

Sites& sites() {
  static Sites* const instance = [] {
    // Another thread may hold the lock at a fork, and the child has no such thread.
    pthread_atfork(nullptr, nullptr, [] { std::construct_at(&sites().mutex); });
    return new Sites;  // never freed: tensors are made and freed during exit()
  }();
  return *instance;
}

}  // namespace

const Site* here() {
  constexpr std::size_t most_sites = 50'000;
  prepare_thread();
  std::array<Address, 96> addresses;  // NOLINT(*-member-init): it is filled next
  const auto all = std::span(addresses).first(capture(addresses));
  std::uint64_t hash = 0;
  for (const Address address : all) hash = (hash ^ address) * 0x9e3779b97f4a7c15;
  const std::scoped_lock lock(sites().mutex);
  auto& known = sites().by_hash;
  if (const auto found = known.find(hash); found != known.end()) return &found->second;
  if (known.size() >= most_sites) return nullptr;
  return &(known[hash] = {{all.begin(), all.end()}});
}

}  // namespace looptap::stacks
