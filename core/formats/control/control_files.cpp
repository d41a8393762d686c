#include "formats/control/control_files.hpp"

#include <algorithm>
#include <fstream>
#include <looptap/plugin/files/atomic_file.hpp>
#include <looptap/plugin/files/file_lock.hpp>
#include <looptap/plugin/files/names.hpp>

#include "secrets/redact.hpp"
#include "support/files/numbered_files.hpp"
#include "support/text/shallow_json.hpp"

namespace looptap::formats {

std::vector<std::string> ControlFiles::requests() const {
  std::vector<std::string> ids;
  std::error_code missing;
  for (const auto& entry : std::filesystem::directory_iterator(folder_, missing)) {
    if (entry.path().extension() == ".request") ids.push_back(entry.path().stem());
  }
  std::ranges::sort(ids);
  return ids;
}

void ControlFiles::withdraw(const std::string& id) const noexcept {
  std::error_code ignored;
  std::filesystem::remove(request(id), ignored);  // first, so that no rank writes another reply
  for (const auto& [rank, file] : numbered_files(folder_, id + ".rank", ".reply"))
    std::filesystem::remove(file, ignored);
  std::filesystem::remove(request_lock(id), ignored);
}

std::vector<nlohmann::json> ControlFiles::statuses() const {
  std::vector<nlohmann::json> all;
  for (const auto& [rank, file] : numbered_files(folder_, "rank", ".json")) {
    // The lock is checked first, since a rank writes "closed" before it releases the lock.
    const bool is_alive = FileLock::is_held(lock(rank));
    std::optional<nlohmann::json> status = read(file);
    if (!status) continue;
    if (status->at("state") == "running" && !is_alive) (*status)["state"] = "dead";
    // An earlier attempt may have had more ranks.
    if (all.empty() || rank < all.front().at("world_size")) all.push_back(std::move(*status));
  }
  return all;
}

std::optional<nlohmann::json> ControlFiles::read(const std::filesystem::path& file) {
  constexpr std::uintmax_t largest = 4 << 20;
  std::error_code missing;
  const std::uintmax_t size = std::filesystem::file_size(file, missing);  // it fails for a pipe too
  if (missing) return std::nullopt;
  if (size > largest) throw std::runtime_error(file.string() + " is over 4 MiB");
  std::ifstream stream(file, std::ios::binary);
  if (!stream) return std::nullopt;
  nlohmann::json message =
      parse_shallow_json(std::string(std::istreambuf_iterator<char>(stream), {}));
  if (!message.is_object()) throw std::runtime_error(file.string() + " is no JSON object");
  return message;
}

void ControlFiles::write(const std::filesystem::path& file, const nlohmann::json& message) {
  const std::string text =
      message.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace) + "\n";
  // A request must reach the job as it was typed.
  write_atomically(file, file.extension() == ".reply" ? secrets::redact_json(text) : text);
}

}  // namespace looptap::formats
