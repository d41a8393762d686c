#include "torch/operators/table.hpp"

#include <stdexcept>

#include "base/failure_text.hpp"
#include "torch/device/accelerator.hpp"
#include "torch/operators/kineto.hpp"

struct looptap_profile {
  std::unique_ptr<looptap::operators::KinetoSession> session;  // until it is stopped
  std::shared_ptr<looptap::operators::KinetoResult> result{};
};

namespace looptap::operators {
namespace {

using base::failure_of;

KinetoSession& session_of(const looptap_profile* profile) {
  if (!profile->session) throw std::logic_error("the profile has been stopped");
  return *profile->session;
}

std::uint32_t state_of(const looptap_profile* profile) {
  const bool is_running = profile != nullptr && profile->session;
  if (is_running) profile->session->poll();
  return (is_running && profile->session->is_full() ? LOOPTAP_PROFILE_IS_FULL : 0) |
         (is_running && KinetoSession::has_dropped_gpu() ? LOOPTAP_PROFILE_DROPPED_GPU : 0) |
         (device::is_any_in_use() ? LOOPTAP_PROFILE_EXPECTS_KERNELS : 0) |
         (KinetoSession::covers_all_threads() ? LOOPTAP_PROFILE_HAS_ALL_THREADS : 0);
}

const char* stop_profile(looptap_profile* profile, std::size_t* event_count) {
  const char* failure = failure_of([&] {
    profile->result = session_of(profile).stop();
    *event_count = profile->result->events().size();
  });
  profile->session.reset();
  return failure;
}

const char* save_profile(looptap_profile* profile, const char* path, looptap_flops_fn use,
                         void* user) {
  return failure_of([&] {
    if (!profile->result) throw std::logic_error("the profile has not been stopped");
    save(*profile->result, path);
    // LibTorch leaves the flops out of its file. There, the correlation is the "External id".
    for (const auto& event : profile->result->events()) {
      if (event.flops() > 0)
        use(user, static_cast<std::int64_t>(event.correlationId()),
            static_cast<std::int64_t>(event.flops()));
    }
  });
}

}  // namespace

const looptap_operators& table() {
  static constexpr looptap_operators functions{
      .size = sizeof(looptap_operators),
      .initialise =
          [](const looptap_profile_options* options) {
            return failure_of([&] { KinetoSession::initialise(*options); });
          },
      .prepare =
          [](const looptap_profile_options* options, looptap_profile** profile) {
            return failure_of([&] {
              auto session = std::make_unique<KinetoSession>(*options);
              *profile = new looptap_profile{std::move(session)};
            });
          },
      .start =
          [](looptap_profile* profile) { return failure_of([&] { session_of(profile).start(); }); },
      .state = state_of,
      .stop = stop_profile,
      .save = save_profile,
      .release = [](looptap_profile* profile) { delete profile; }};
  return functions;
}

}  // namespace looptap::operators
