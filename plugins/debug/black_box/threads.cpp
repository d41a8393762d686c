#include "debug/black_box/threads.hpp"

#include <fstream>
#include <looptap/plugin/files/names.hpp>
#include <looptap/plugin/traces/record_store.hpp>

#include "support/files/numbered_files.hpp"
#include "support/stacks/places.hpp"

namespace looptap::plugins {
namespace {

using nlohmann::json;

std::ifstream thread_file(std::int64_t thread, const char* name) {
  std::ifstream file(fmt::format("/proc/self/task/{}/{}", thread, name));
  file.imbue(std::locale::classic());
  return file;
}

json describe_thread(const looptap_stacks& stacks, std::int64_t thread, const std::string& name,
                     const RecordStore& open_spans) {
  std::array<std::uintptr_t, 256> addresses{};
  looptap_thread_state state;
  throw_if_failed(stacks.capture_thread(thread, addresses.data(), addresses.size(), &state));
  const std::vector<looptap_frame> frames = frames_of(stacks, {addresses.data(), state.depth});
  json place = place_of(thread, name, frames, open_spans.records());
  const bool locks_mutex = std::ranges::any_of(frames, [](const looptap_frame& frame) {
    return std::string_view(frame.function).ends_with("pthread_mutex_lock");
  });
  place["state"] = state.depth == 0 ? "not seen" : state.is_waiting != 0 ? "waiting" : "computing";
  place["mutex_owner"] = locks_mutex ? state.mutex_owner : 0;
  place["alike"] = 0;
  return place;
}

bool are_alike(const json& one, const json& other) {
  constexpr std::array keys{"name", "spans", "frames", "callee", "state", "mutex_owner", "is_loop"};
  return std::ranges::all_of(keys, [&](const char* key) { return one.at(key) == other.at(key); });
}

}  // namespace

json describe_threads(Host host, std::int64_t loop_thread) {
  RecordStore open_spans;
  throw_if_failed(host.extension<looptap_flight>(LOOPTAP_FLIGHT)
                      .open_spans(
                          host.abi(),
                          [](void* store, const looptap_record* span) {
                            static_cast<RecordStore*>(store)->add(*span);
                          },
                          &open_spans));
  std::vector<json> places;
  for (const auto& [thread, folder] : numbered_files("/proc/self/task", "", "")) {
    std::string name;
    if (!std::getline(thread_file(thread, "comm"), name) || name.starts_with("lt:")) continue;
    json place =
        describe_thread(host.extension<looptap_stacks>(LOOPTAP_STACKS), thread, name, open_spans);
    place["is_loop"] = thread == loop_thread;
    const auto same =
        std::ranges::find_if(places, [&](const json& each) { return are_alike(each, place); });
    if (same != places.end()) {
      (*same)["alike"] = same->at("alike").get<std::int64_t>() + 1;
    } else {
      places.push_back(std::move(place));
    }
  }
  std::ranges::stable_sort(places, {}, [](const json& place) {
    return std::pair(place.at("is_loop") != true, place.at("frames").empty());
  });
  return places;
}

bool is_in_device_wait(Host host, std::int64_t thread) {
  return describe_thread(host.extension<looptap_stacks>(LOOPTAP_STACKS), thread, "", {})
      .at("is_in_device_wait");
}

ThreadWork ThreadWork::of(std::int64_t thread) {
  ThreadWork work;
  thread_file(thread, "schedstat") >> work.cpu_seconds;
  work.cpu_seconds /= 1e9;
  std::string skipped;
  thread_file(thread, "io") >> skipped >> skipped >> skipped >> work.bytes_written;
  return work;
}

}  // namespace looptap::plugins
