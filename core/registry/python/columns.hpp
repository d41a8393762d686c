// Turns records into the columns that Records in looptap_plugin/_handler.py reads.
#pragma once

#include <looptap/abi.h>

#include <string>
#include <unordered_map>
#include <vector>

namespace looptap::registry::python {

/// For one window.
class Columns {
 public:
  struct Block {
    std::string bytes;
    std::vector<std::string> new_texts;  ///< which the codes in later blocks refer to as well
  };
  Block encode(const looptap_records& records);
  std::size_t rows() const { return rows_; }

 private:
  std::unordered_map<std::string, std::int32_t> codes_;
  std::size_t rows_ = 0;
};

}  // namespace looptap::registry::python
