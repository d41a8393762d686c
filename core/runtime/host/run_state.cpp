#include "runtime/host/run_state.hpp"

#include "base/failure_text.hpp"
#include "runtime/host/host_functions.hpp"

namespace looptap::runtime {

Loop& RunState::loop() const {
  Loop* loop = loop_;
  if (loop == nullptr || !bus_.on_loop_thread())
    throw Error("state can be saved and restored only on the loop's thread, before the run closes");
  return *loop;
}

void RunState::save(const char* path, const looptap_save_options& options) {
  const Position& position = loop().position();
  // A guard may just have objected, as its checks came back from a device.
  if (options.for_replay == 0) bus_.raise_deferred();
  journal_.flush();  // or a crash could leave a gap in the journal before the resumed step
  tensors_.watched().save(path, position, rank_, options);
}

void RunState::restore(const char* path) {
  loop().restore([&] { return tensors_.watched().restore(path, rank_); });
}

const looptap_state& state_table() {
  using base::failure_of;
  using HostPointer = const looptap_host*;
  static constexpr looptap_state table{
      .size = sizeof(looptap_state),
      .check =
          [](HostPointer host) {
            return failure_of([&] { services_of(host).tensors.watched().check_state(); });
          },
      .save =
          [](HostPointer host, const char* path, const looptap_save_options* options) {
            return failure_of([&] {
              services_of(host).state.save(path,
                                           options != nullptr ? *options : looptap_save_options{});
            });
          },
      .restore =
          [](HostPointer host, const char* path) {
            return failure_of([&] { services_of(host).state.restore(path); });
          },
      .read_note =
          [](const char* path, const char* name, double* value) {
            return failure_of([&] { *value = bridge::program_libtorch()->read_note(path, name); });
          },
      .mark_generators =
          [](HostPointer host) {
            return failure_of([&] { services_of(host).tensors.watched().mark_generators(); });
          },
      .verify =
          [](const char* path, int* is_damaged) {
            *is_damaged = 0;
            return failure_of([&] {
              const std::string damage = bridge::program_libtorch()->find_damage(path);
              *is_damaged = damage.empty() ? 0 : 1;
              if (!damage.empty()) throw Error(path + (" is damaged: " + damage));
            });
          }};
  return table;
}

}  // namespace looptap::runtime
