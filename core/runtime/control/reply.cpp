#include "runtime/control/reply.hpp"

#include <looptap/plugin/files/file_lock.hpp>

namespace looptap::runtime {

bool Reply::is_withdrawn() const {
  std::error_code missing;
  const std::filesystem::path lock = files_.request_lock(id_);
  if (std::filesystem::exists(lock, missing) && !FileLock::is_held(lock)) files_.withdraw(id_);
  return !std::filesystem::exists(files_.request(id_), missing);
}

void Reply::finish(nlohmann::json answer) {
  is_done_ = true;
  answer["done"] = true;
  send(answer);
}

void Reply::send(const nlohmann::json& message) const {
  try {
    if (!is_withdrawn()) formats::ControlFiles::write(files_.reply(id_, rank_), message);
  } catch (const std::system_error& error) {
    log_.write(LOOPTAP_LOG_WARNING,
               std::string("`looptap ctl` cannot be answered: ") + error.what());
  }
}

}  // namespace looptap::runtime
