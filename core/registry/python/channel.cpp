#include "registry/python/channel.hpp"

#include <fmt/format.h>
#include <sys/socket.h>

#include <cstring>

#include "base/failure_text.hpp"
#include "base/installation.hpp"
#include "bridge/interpreter.hpp"
#include "config/document.hpp"
#include "support/system/companion.hpp"

namespace looptap::registry::python {
namespace {

using nlohmann::json;

std::string text_of(const json& value) {
  return value.dump(-1, ' ', false, json::error_handler_t::replace);
}

}  // namespace

std::string chosen_interpreter() {
  if (std::string given = config::environment("LOOPTAP_INTERPRETER"); !given.empty()) return given;
  const std::filesystem::path beside = base::library_folder().parent_path() / "bin/python3";
  const bool is_activated =
      !config::environment("VIRTUAL_ENV").empty() || !config::environment("CONDA_PREFIX").empty();
  return !is_activated && access(beside.c_str(), X_OK) == 0 ? beside.string() : "python3";
}

Channel::Channel(bool in_script) : in_script_(in_script) {
  if (in_script) return;
  start_companion(
      {chosen_interpreter(), "-uc",
       "import sys; sys.path[0] = sys.argv[1]; from looptap_plugin._host import main; main()",
       base::library_folder().parent_path() / "share/looptap/python"},
      {}, true, socket_);
}

Channel::~Channel() {
  // A child of the program may have a copy of the socket, so closing it would not be enough.
  if (!in_script_) {
    if (getpid() == owner_) shutdown(socket_.get(), SHUT_RDWR);
    return;
  }
  base::failure_of([&] { call("destroy", json::object()); });
}

json Channel::call(const char* method, json arguments, std::string_view block, const Reader& read) {
  arguments["call"] = method;
  arguments["instance"] = reinterpret_cast<std::uintptr_t>(this);
  if (in_script_) return json::parse(bridge::interpreter()->call_plugin(text_of(arguments)));
  for (send(arguments, block);;) {
    std::array<std::uint64_t, 2> sizes{};
    std::memcpy(sizes.data(), receive(sizeof(sizes)).data(), sizeof(sizes));
    json reply = json::parse(receive(sizes[0]));
    has_answered_ = true;
    if (!reply.contains("read")) return reply;
    std::string facts;
    const char* problem = base::failure_of([&] { facts = read(reply.at("read")); });
    send(problem != nullptr ? json(problem) : json(), facts);
  }
}

void Channel::send(const json& message, std::string_view block) {
  const std::string text = text_of(message);
  const std::array<std::uint64_t, 2> sizes{text.size(), block.size()};
  const std::string head =
      std::string(reinterpret_cast<const char*>(sizes.data()), sizeof(sizes)) + text;
  for (std::string_view part : {std::string_view(head), block}) {
    if (!detail::write_all(socket_.get(), part)) fail();
  }
}

std::string Channel::receive(std::size_t size) {
  std::string bytes(size, '\0');
  for (std::size_t done = 0; done < size;) {
    const ssize_t got = ::read(socket_.get(), &bytes[done], size - done);
    if (got == 0 || (got < 0 && errno != EINTR)) fail();
    done += std::max<ssize_t>(got, 0);
  }
  return bytes;
}

void Channel::fail() const {
  if (has_answered_) throw std::runtime_error("its Python process has crashed, or was killed");
  throw std::runtime_error(
      fmt::format("{} has ended without an answer. It must be Python 3.10 or later; "
                  "LOOPTAP_INTERPRETER names another",
                  chosen_interpreter()));
}

}  // namespace looptap::registry::python
