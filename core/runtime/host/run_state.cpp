#include "runtime/host/run_state.hpp"

#include "base/failure_text.hpp"
#include "bridge/interpreter.hpp"
#include "runtime/host/host_functions.hpp"

namespace looptap::runtime {

Loop& RunState::loop() const {
  Loop* loop = loop_;
  if (loop == nullptr || !bus_.on_loop_thread())
    throw Error("state can be saved and restored only on the loop's thread, before the run closes");
  return *loop;
}

bridge::State& RunState::state() const {
  return bridge::interpreter() != nullptr ? *bridge::interpreter()->state
                                          : tensors_.watched().state();
}

const char* RunState::obstacle() const {
  const bool is_script = bridge::interpreter() != nullptr;
  if (state().is_unmodified()) {
    return is_script ? "the script does not count its steps from looptap.position(), so its own "
                       "counters and data would start again"
                     : "the program does not link looptap, so its own counters and data would "
                       "start again";
  }
  if (loop().has_told_position()) return nullptr;
  return is_script ? "the script does not count its steps from looptap.position(), so it would "
                     "make all of them again"
                   : "the loop does not count its steps from run.position(), so it would make all "
                     "of them again";
}

void RunState::save(const char* path, const looptap_save_options* given, bool is_amendment) {
  looptap_save_options options = given != nullptr ? *given : looptap_save_options{};
  const Position& position = loop().position();
  // A late NaN check on the GPU may have failed. Raise that error first, so that bad weights are
  // not saved.
  if (options.for_replay == 0) bus_.raise_deferred();
  journal_.flush();  // or a crash could leave a gap in the journal before the resumed step
  const bridge::Saving saving{path, position, rank_, options, is_amendment};
  // A script's replay file is LibTorch's to write too, since the inputs are its tensors.
  if (options.for_replay != 0) return tensors_.watched().state().save(saving);
  std::vector<looptap_arg> notes(options.notes, options.notes + options.note_count);
  if (const char* reason = obstacle()) notes.push_back(Arg{bridge::inexact_note, reason});
  options.notes = notes.data();
  options.note_count = notes.size();
  state().save(saving);
}

void RunState::restore(const char* path) {
  loop().restore([&] { return state().restore(path, rank_); });
}

void RunState::check_resume(const char* path) const {
  if (state().is_unmodified()) throw Error(obstacle());
  if (path == nullptr) return;
  const std::string reason = bridge::program_libtorch()->read_text_note(path, bridge::inexact_note);
  if (!reason.empty()) throw Error(reason);
}

const looptap_state& state_table() {
  using base::failure_of;
  using HostPointer = const looptap_host*;
  static constexpr looptap_state table{
      .size = sizeof(looptap_state),
      .check =
          [](HostPointer host) {
            return failure_of([&] { services_of(host).state.state().check(); });
          },
      .save =
          [](HostPointer host, const char* path, const looptap_save_options* options) {
            return failure_of([&] { services_of(host).state.save(path, options, false); });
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
          },
      .check_resume =
          [](HostPointer host, const char* path) {
            return failure_of([&] { services_of(host).state.check_resume(path); });
          },
      .load_weights =
          [](HostPointer host, const char* path) {
            return failure_of([&] { services_of(host).state.state().load_weights(path); });
          },
      .count_changes =
          [](HostPointer host, std::int64_t* count) {
            return failure_of([&] { *count = services_of(host).state.state().count_changes(); });
          },
      .amend =
          [](HostPointer host, const char* path, const looptap_save_options* options) {
            return failure_of([&] { services_of(host).state.save(path, options, true); });
          }};
  return table;
}

}  // namespace looptap::runtime
