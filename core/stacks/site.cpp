#include "stacks/site.hpp"

#include <pthread.h>

#include <algorithm>
#include <array>
#include <bit>
#include <memory>
#include <memory_resource>
#include <mutex>
#include <unordered_map>
#include <utility>
#include <vector>

#include "base/per_thread.hpp"
#include "bridge/interpreter.hpp"
#include "stacks/capture.hpp"

namespace looptap::stacks {
namespace {

constexpr std::size_t deepest = 96;

std::uint64_t mixed(std::uint64_t hash, Address word) {
  return std::rotl((hash ^ word) * 0x9e3779b97f4a7c15, 29);
}

std::uint64_t hash_of(std::span<const Address> addresses, std::uint64_t hash) {
  for (const Address address : addresses) hash = mixed(hash, address);
  return hash;
}

struct Sites {
  std::mutex mutex;
  /// Small blocks that stayed between the program's would split up its heap, and slow its malloc.
  std::pmr::monotonic_buffer_resource memory{1 << 18};
  std::pmr::unordered_map<std::uint64_t, Site> by_hash{&memory};
};

Sites& sites() {
  static Sites* const instance = [] {
    // Another thread may hold the lock at a fork, and the child has no such thread.
    pthread_atfork(nullptr, nullptr, [] { std::construct_at(&sites().mutex); });
    return new Sites;  // never freed: tensors are made and freed during exit()
  }();
  return *instance;
}

const Site* site_of(std::span<const Address> addresses) {
  constexpr std::size_t most_sites = 50'000;
  const std::scoped_lock lock(sites().mutex);
  auto& known = sites().by_hash;
  const std::uint64_t hash = hash_of(addresses, 0);
  if (const auto found = known.find(hash); found != known.end()) return &found->second;
  if (known.size() >= most_sites) return nullptr;
  Address* kept =
      std::pmr::polymorphic_allocator<Address>(&sites().memory).allocate(addresses.size());
  std::ranges::copy(addresses, kept);
  return &(known[hash] = {{kept, addresses.size()}});
}

struct Visit;
using Followers = std::array<Visit*, 4>;

/// One thread's visit to a site. A loop makes the same visits in the same order, and checking a few
/// words of the stack is far quicker than unwinding it.
struct Visit {
  Address frame = 0;  // of here()
  const Site* site = nullptr;
  Followers followers{};  ///< the visits that have come right after this one, the newest first
  std::uint64_t words_hash = 0;
  std::size_t count = 0;
  /// Where the return addresses lie, in words above `frame`.
  std::array<std::uint16_t, deepest> offsets{};

  [[gnu::no_sanitize("address", "thread")]] std::uint64_t hash_words() const {
    const auto* words = reinterpret_cast<const Address*>(frame);  // NOLINT(*-int-to-ptr)
    // Unlike hash_of(), this sums independent terms, so the processor computes several at once.
    std::uint64_t hash = frame;
    for (std::size_t i = 0; i < count; ++i) {
      const std::uint64_t term = mixed(offsets[i], words[offsets[i]]);
      hash += term * term;  // squared, or changes in two words could cancel out
    }
    return hash;
  }
};

struct Visits {
  Visit* last = nullptr;
  std::pmr::unsynchronized_pool_resource memory;
  std::pmr::unordered_map<std::uint64_t, Visit> by_hash{&memory};
  std::pmr::unordered_map<std::uint64_t, const Site*> with_script{&memory};
};

/// The site of the machine code that a script has called, and then the script's own frames.
const Site* add_script(Visits& visits, const Site* native) {
  constexpr std::size_t most_known = 50'000;
  const bridge::Interpreter* script = bridge::interpreter();
  if (script == nullptr || native == nullptr) return native;
  std::array<Address, deepest> buffer;  // NOLINT(*-member-init): it is filled next
  const auto frames = std::span(buffer).first(script->capture(buffer, false));
  if (visits.with_script.size() >= most_known) visits.with_script.clear();
  const auto [known, is_new] =
      visits.with_script.try_emplace(hash_of(frames, mixed(0, reinterpret_cast<Address>(native))));
  if (!is_new) return known->second;
  std::vector<Address> all(native->addresses.begin(), native->addresses.end());
  all.insert(all.end(), frames.begin(), frames.end());
  return known->second = site_of(all);
}

[[gnu::noinline]] const Site* visit_anew(Visits& visits, Address frame) {
  constexpr std::size_t most_visits = 10'000;
  prepare_thread();
  std::array<Address, deepest> addresses;  // NOLINT(*-member-init): they are filled next
  std::array<Address, deepest> slots;      // NOLINT(*-member-init)
  const std::size_t count = capture_with_slots(addresses, slots);
  const auto ours = static_cast<std::size_t>(
      std::ranges::count_if(std::span(slots).first(count), [&](Address it) { return it < frame; }));
  const auto callers = std::span(addresses).subspan(ours, count - ours);
  if (callers.empty()) return nullptr;
  if (!is_on_own_stack(frame) || !is_on_own_stack(slots[count - 1]) ||
      (slots[count - 1] - frame) / sizeof(Address) > UINT16_MAX)
    return site_of(callers);
  if (visits.by_hash.size() >= most_visits) {
    visits.by_hash.clear();
    visits.last = nullptr;
  }
  Visit& visit = visits.by_hash[hash_of(callers, frame)];
  if (visit.frame == 0) {
    visit = {.frame = frame, .site = site_of(callers), .count = callers.size()};
    for (std::size_t i = 0; i < callers.size(); ++i)
      visit.offsets[i] = static_cast<std::uint16_t>((slots[ours + i] - frame) / sizeof(Address));
    visit.words_hash = visit.hash_words();
  }
  if (Visit* last = std::exchange(visits.last, &visit)) {
    std::shift_right(last->followers.begin(), last->followers.end(), 1);
    last->followers[0] = &visit;
  }
  return visit.site;
}

}  // namespace

[[gnu::noinline]] const Site* here() {
  const auto frame = reinterpret_cast<Address>(__builtin_frame_address(0));
  auto& visits = base::per_thread<Visits>();
  for (Visit* visit : visits.last != nullptr ? visits.last->followers : Followers()) {
    if (visit == nullptr || visit->frame != frame || visit->hash_words() != visit->words_hash)
      continue;
    visits.last = visit;
    return add_script(visits, visit->site);
  }
  const Site* site = visit_anew(visits, frame);
  asm volatile("");  // a tail call would leave this frame, to which the offsets refer
  return add_script(visits, site);
}

}  // namespace looptap::stacks
