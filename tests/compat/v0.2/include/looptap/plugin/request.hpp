#pragma once

#include <initializer_list>
#include <looptap/event.hpp>
#include <string>
#include <vector>

namespace looptap {

/// One use of a plugin's `looptap ctl` command: see Spec::command. Valid during the call only.
class CommandRequest {
 public:
  explicit CommandRequest(const looptap_request& request) : request_(&request) {}

  /// What the user typed after the command's name.
  std::vector<std::string> words() const {
    return {request_->words, request_->words + request_->word_count};
  }
  /// Adds values to the answer: `request.answer({{"path", file}})`. `looptap ctl` prints a lone
  /// value as it is, and several with their names.
  void answer(std::initializer_list<Arg> values) const {
    const std::vector<looptap_arg> raw(values.begin(), values.end());
    request_->answer(request_, raw.data(), raw.size());
  }

 private:
  const looptap_request* request_;
};

}  // namespace looptap
