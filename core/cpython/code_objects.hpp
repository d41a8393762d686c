// Names a place in Python's bytecode without Python's lock, and in a signal handler too.
#pragma once

#include <cstring>

#include "cpython/objects.hpp"
#include "stacks/script_frames.hpp"

namespace looptap::python {

using stacks::Address;

/// `is_doubtful` is for memory that may have been freed, which only the kernel can read safely.
inline bool read_memory(Address from, void* to, std::size_t bytes, bool is_doubtful) noexcept {
  if (is_doubtful) return stacks::read_safely(from, to, bytes) == bytes;
  std::memcpy(to, reinterpret_cast<const void*>(from), bytes);  // NOLINT(*-int-to-ptr)
  return true;
}

/// Where a structure has a field with this value. Throws Error if it is not in its first `bytes`.
std::size_t find_field(Address structure, std::size_t bytes, const void* value, std::size_t size);

/// Learns where this Python keeps a code object's fields, from a `sample` in which they all differ.
/// Code in `libraries`, which are folders, is not the script's own.
void learn_code_objects(PyObject* sample, PyObject* libraries);
/// Where a code object's bytecode begins, from Python 3.11 on.
std::size_t bytecode_offset() noexcept;

/// The script frame for the instruction that is `offset` bytes into a code object; or 0.
Address frame_at(Address code, std::int64_t offset, bool is_doubtful) noexcept;

/// For the frames that are first seen from now on.
void show_file_as(const char* file, const char* name);

}  // namespace looptap::python
