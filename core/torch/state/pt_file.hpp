// Files in the format of torch.save. Failures throw Error, with the path.
#pragma once

#include <ATen/core/ivalue.h>

#include <filesystem>

namespace looptap::state {

using Dict = c10::impl::GenericDict;
using List = c10::impl::GenericList;

inline Dict make_dict() { return Dict(c10::AnyType::get(), c10::AnyType::get()); }
inline List make_list() { return List(c10::AnyType::get()); }

/// Atomic, and on the disk when it returns. Python opens it with weights_only=True.
void write_pt(const std::filesystem::path& file, const c10::IValue& value);

/// Why the file is damaged, or "". Throws std::system_error if it cannot be read.
std::string find_damage(const std::filesystem::path& file);

/// It checks every record's CRC. Without `with_tensors`, it checks none, and each tensor is None.
c10::IValue read_pt(const std::filesystem::path& file, bool with_tensors = true);

}  // namespace looptap::state
