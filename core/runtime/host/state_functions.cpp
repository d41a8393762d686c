#include "runtime/host/state_functions.hpp"

#include "runtime/host/host_functions.hpp"
#include "runtime/loop/loop.hpp"

namespace looptap::runtime {
namespace {

template <class Body>
const char* failure_of(const Body& body) noexcept {
  // A pointer, since thread_local objects are gone when a run closes inside exit().
  static constinit thread_local std::string* text = nullptr;
  try {
    body();
    return nullptr;
  } catch (const std::exception& error) {
    if (text == nullptr) text = new std::string;
    return (*text = error.what()).c_str();
  }
}

link::Watched& watched_of(const looptap_host* host) {
  return context_of(host).hub->tensors.watched();
}

const char* save_state(const looptap_host* host, const char* path,
                       const looptap_save_options* options) {
  return failure_of([&] {
    Hub& hub = *context_of(host).hub;
    if (!hub.bus.on_loop_thread() || hub.is_closing) {
      throw Error("state can be saved only on the loop's thread, before the run closes");
    }
    if (hub.journal) hub.journal->flush();  // or a crash could leave a gap before the resumed step
    watched_of(host).save(path, hub.position, host->run->rank,
                          options != nullptr ? *options : looptap_save_options{});
  });
}

const char* restore_state(const looptap_host* host, const char* path) {
  return failure_of([&] {
    Hub& hub = *context_of(host).hub;
    hub.loop->restore([&] { return watched_of(host).restore(path, host->run->rank); });
  });
}

}  // namespace

const looptap_state* state_table() {
  static constexpr looptap_state table{
      .size = sizeof(looptap_state),
      .check =
          [](const looptap_host* host) {
            return failure_of([&] { watched_of(host).check_state(); });
          },
      .save = save_state,
      .restore = restore_state,
      .read_note =
          [](const char* path, const char* name, double* value) {
            return failure_of([&] { *value = link::program_libtorch()->read_note(path, name); });
          },
      .mark_generators =
          [](const looptap_host* host) {
            return failure_of([&] { watched_of(host).mark_generators(); });
          }};
  return &table;
}

}  // namespace looptap::runtime
