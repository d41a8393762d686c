// Starts looptap-mlflow, which sends the run folder as it grows. As a process of its own, that can
// hold up no step, and outlives a crash to report it.
#include <dlfcn.h>
#include <poll.h>
#include <sys/socket.h>

#include <looptap/plugin/files.hpp>
#include <looptap/plugin/threads.hpp>

#include "support/system/companion.hpp"
#include "support/text/shell.hpp"
#include "tracking/mlflow/protocol.hpp"

namespace {

namespace fs = std::filesystem;
namespace mlflow = looptap::plugins::mlflow;

fs::path sender_program() {
  Dl_info self{};
  dladdr(reinterpret_cast<void*>(&sender_program), &self);
  return (fs::path(self.dli_fname).parent_path() / "../../../bin/looptap-mlflow")
      .lexically_normal();
}

struct MLflow : looptap::Callback {
  std::optional<std::string> tracking_uri;
  std::optional<std::string> experiment_name;
  bool artifacts = true;
  double timeout_seconds = 60;

  static void describe(looptap::Spec<MLflow>& spec) {
    spec.summary("Sends the config, metrics, findings and files to an MLflow tracking server.");
    spec.writes_files();
    spec.first_rank_only();
    spec.option("tracking_uri", &MLflow::tracking_uri,
                "The server, as http://host:5000. If null, MLFLOW_TRACKING_URI.");
    spec.option(
        "experiment_name", &MLflow::experiment_name,
        "It is made if it is missing. If null, MLFLOW_EXPERIMENT_NAME or _ID, or the default.");
    spec.option("artifacts", &MLflow::artifacts,
                "Also send the traces, checkpoints and other files, and not only the report.");
    spec.option("timeout_seconds", &MLflow::timeout_seconds,
                "How long the end of the run waits for a server that answers. Sending then goes on "
                "in the background.")
        .min(0);
  }

  void check() override {
    if (tracking_uri && !mlflow::is_server(*tracking_uri))
      throw looptap::OptionError("tracking_uri", mlflow::on_servers);
  }

  void start() override {
    if (host().run().rank != 0) return;
    const char* given = std::getenv("MLFLOW_TRACKING_URI");
    if (!tracking_uri && !mlflow::is_server(given != nullptr ? given : ""))
      throw looptap::OptionError(
          "tracking_uri", std::string("set this or MLFLOW_TRACKING_URI; ") + mlflow::on_servers);
    // By then, the folder has lost what this run overwrites.
    on("init", [this](const looptap::Event&) { start_sender(); });
    if (!artifacts) return;
    on("artifact", [this](const looptap::Event& event) {
      host().record(mlflow::files_topic,
                    {{"path", std::string(event.args().text("path").value_or(""))}});
    });
  }

  void close() override {
    listener_.reset();
    if (socket_.get() < 0) return;
    std::string_view word = mlflow::closing;
    looptap::detail::write_all(socket_.get(), word);
    using Clock = std::chrono::steady_clock;
    const auto deadline = Clock::now() + std::chrono::duration<double>(timeout_seconds);
    while (state_ == State::sending && Clock::now() < deadline) listen(50);
    if (state_ == State::done) return;
    host().warning(
        std::string("not all has been sent yet. ") +
        (state_ == State::gone ? "Send" : "That goes on in the background for an hour; or send") +
        " the rest with: looptap-mlflow " + looptap::path_word(host().run().folder));
  }

 private:
  void start_sender() {
    const looptap::RunInfo& run = host().run();
    if (run.if_exists == LOOPTAP_IF_EXISTS_OVERWRITE)
      fs::remove(fs::path(run.folder) / (mlflow::files_topic + std::string(".jsonl")));
    std::vector<std::string> variables;
    if (tracking_uri) variables.push_back("MLFLOW_TRACKING_URI=" + *tracking_uri);
    if (experiment_name) variables.push_back("MLFLOW_EXPERIMENT_NAME=" + *experiment_name);
    looptap::start_companion(
        {sender_program(), run.folder,
         run.if_exists == LOOPTAP_IF_EXISTS_OVERWRITE ? "--replace" : "--follow",
         std::to_string(getpid())},
        variables, false, socket_);
    listener_.emplace("mlflow", std::chrono::seconds(1), [this] { listen(0); });
  }

  /// Logs what the sender has to say.
  void listen(int milliseconds) {
    pollfd ready{socket_.get(), POLLIN, 0};
    if (state_ == State::gone || poll(&ready, 1, milliseconds) <= 0) return;
    std::array<char, 4096> block{};
    const ssize_t size = recv(ready.fd, block.data(), block.size(), MSG_DONTWAIT);
    heard_.append(block.data(), std::max<ssize_t>(size, 0));
    for (std::size_t end = 0; (end = heard_.find('\n')) != heard_.npos; heard_.erase(0, end + 1)) {
      const auto kind = static_cast<mlflow::Line>(heard_.front());
      if (kind == mlflow::Line::info) host().info(heard_.substr(1, end - 1));
      if (kind == mlflow::Line::warning) host().warning(heard_.substr(1, end - 1));
      if (kind == mlflow::Line::done) state_ = State::done;
      if (kind == mlflow::Line::stalled) state_ = State::stalled;
    }
    if (size <= 0 && state_ != State::done) state_ = State::gone;
  }

  enum class State : std::uint8_t { sending, stalled, done, gone } state_ = State::sending;
  looptap::detail::Descriptor socket_;
  std::string heard_;
  std::optional<looptap::Ticker> listener_;
};

}  // namespace

LOOPTAP_PLUGIN(MLflow, "mlflow")
