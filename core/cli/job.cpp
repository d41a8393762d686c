#include "cli/job.hpp"

#include <fmt/format.h>

#include <looptap/run/error.hpp>

#include "base/log.hpp"
#include "runtime/ranks/identity.hpp"

namespace looptap::cli {
namespace {

using Message = nlohmann::json;
using Steady = std::chrono::steady_clock;

/// Withdraws the request when it goes. If this process is killed first, the job sees that the lock
/// is free, and withdraws it.
class PostedRequest {
 public:
  PostedRequest(const formats::ControlFiles& files, const Message& request)
      : files_(files), lock_(files.request_lock(id)) {
    lock_.take({});
    formats::ControlFiles::write(files.request(id), request);
  }
  PostedRequest(const PostedRequest&) = delete;
  PostedRequest& operator=(const PostedRequest&) = delete;
  ~PostedRequest() { files_.withdraw(id); }

  const std::string id = runtime::unique_name();

 private:
  const formats::ControlFiles& files_;
  FileLock lock_;
};

}  // namespace

Job::Job(const std::filesystem::path& run_folder, Seconds timeout)
    : files_(run_folder), timeout_(timeout) {
  if (files_.statuses().empty()) {
    throw ConfigError(run_folder.string() +
                      " is not the folder of a run that has started; give output_dir/run_name");
  }
}

std::vector<std::int64_t> Job::running_ranks() const {
  std::vector<std::int64_t> ranks;
  for (const Message& status : files_.statuses()) {
    if (status.at("state") == "running") ranks.push_back(status.at("rank"));
  }
  return ranks;
}

std::vector<Message> Job::fresh_statuses() {
  try {
    if (!running_ranks().empty()) ask({{"command", "status"}}, std::min(timeout_, Seconds(5)));
  } catch (const std::runtime_error& error) {
    base::log(LOOPTAP_LOG_WARNING,
              std::string(error.what()) + "; this is the status that it last wrote");
  }
  return files_.statuses();
}

void Job::wait_for_turn() {
  turn_.emplace(files_.folder() / "ctl.lock");
  if (turn_->take({})) return;
  base::log(LOOPTAP_LOG_INFO, "waiting for an earlier request to end");
  if (!turn_->take(timeout_))
    throw std::runtime_error("an earlier request is still running; try again when it has ended");
}

std::vector<Message> Job::ask(const Message& request, Seconds timeout) {
  const std::vector<std::int64_t> ranks = running_ranks();
  if (ranks.empty()) {
    throw std::runtime_error(files_.statuses().at(0).at("state") == "dead"
                                 ? "the job is dead: it left without closing its run"
                                 : "the job has ended");
  }
  const PostedRequest posted(files_, request);
  const Steady::time_point sent = Steady::now();
  std::vector<Message> replies;
  for (const std::int64_t rank : ranks) {
    Message reply = await(posted.id, rank, sent, timeout);
    if (reply.contains("error")) {
      const std::string message = (ranks.size() > 1 ? fmt::format("rank {}: ", rank) : "") +
                                  reply.at("error").get<std::string>();
      if (reply.value("is_wrong", false)) throw ConfigError(message);
      throw std::runtime_error(message);
    }
    reply.erase("done");
    reply["rank"] = rank;
    replies.push_back(std::move(reply));
  }
  return replies;
}

Message Job::await(const std::string& id, std::int64_t rank, Steady::time_point sent,
                   Seconds timeout) const {
  for (;; std::this_thread::sleep_for(std::chrono::milliseconds(20))) {
    const bool is_alive =
        FileLock::is_held(files_.lock(rank));  // before the reply: it may answer, then end
    const std::optional<Message> reply = formats::ControlFiles::read(files_.reply(id, rank));
    if (reply && reply->at("done")) return *reply;
    if (!is_alive) return {{"error", "the job ended or died before it had answered"}};
    if (!reply && Steady::now() > sent + timeout) {
      return {
          {"error", fmt::format("the job did not answer within {:g} s, so the request is "
                                "withdrawn; it may be in a long step, or the plugin may be busy",
                                timeout.count())}};
    }
  }
}

}  // namespace looptap::cli
