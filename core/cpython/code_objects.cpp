#include "cpython/code_objects.hpp"

#include <algorithm>
#include <atomic>
#include <bit>
#include <span>
#include <vector>

namespace looptap::python {
namespace {

struct CodeLayout {
  Address type;
  std::size_t size;
  std::size_t file;
  std::size_t name;
  std::size_t lines;
  std::size_t first_line;
  std::size_t ascii_text;  // where a string's characters begin, if they are all ASCII
  bool has_columns;        // as the table of lines has from Python 3.11 on
  const std::vector<std::string>* libraries;
};
constinit CodeLayout code_layout{};

// These are the same in every Python.
constexpr std::size_t type_field = 8;
constexpr std::size_t length_field = 16;
constexpr std::size_t string_state_field = 32;
constexpr std::size_t bytes_field = 32;

template <class Value>
Value field_of(std::span<const char> structure, std::size_t offset) {
  Value value{};
  std::memcpy(&value, &structure[offset], sizeof(value));
  return value;
}

/// Reads numbers one after another, and gives 0 past their end.
class SafeReader {
 public:
  SafeReader(Address begin, std::size_t size) : next_(begin), end_(begin + size) {}

  bool has_more() const { return next_ < end_; }
  std::uint32_t take(std::size_t size = 1) {
    if (used_ + size > filled_) {
      used_ = 0;
      filled_ = has_more() ? stacks::read_safely(next_, buffer_.data(), buffer_.size()) : 0;
      if (filled_ < size) end_ = 0;
    }
    if (!has_more()) return 0;
    std::uint32_t value = 0;
    std::memcpy(&value, &buffer_[used_], size);
    used_ += size;
    next_ += size;
    return value;
  }

 private:
  Address next_;
  Address end_;
  std::array<char, 256> buffer_{};
  std::size_t used_ = 0;
  std::size_t filled_ = 0;
};

/// As UTF-8, and cut off where `out` ends.
std::string_view read_string(Address string, std::span<char> out) {
  std::array<char, string_state_field + 1> head{};
  if (!read_memory(string, head.data(), head.size(), true)) return {};
  const auto state = field_of<std::uint8_t>(head, string_state_field);
  const bool is_ascii = (state & 0x40U) != 0;
  const std::size_t width = std::clamp((state >> 2U) & 7U, 1U, 4U);
  const std::size_t more_fields = code_layout.ascii_text == 48 ? 24 : 16;
  SafeReader characters(string + code_layout.ascii_text + (is_ascii ? 0 : more_fields),
                        field_of<std::size_t>(head, length_field) * width);
  std::size_t size = 0;
  while (characters.has_more() && size + 4 <= out.size()) {
    const std::uint32_t point = characters.take(width);
    const auto tail = static_cast<unsigned>(std::ranges::count_if(
        std::array{0x80U, 0x800U, 0x10000U}, [&](unsigned limit) { return point >= limit; }));
    out[size++] = static_cast<char>((tail == 0 ? 0 : 0xff80U >> tail) | (point >> (6 * tail)));
    for (unsigned i = tail; i-- > 0;)
      out[size++] = static_cast<char>(0x80U | ((point >> (6 * i)) & 0x3fU));
  }
  return {out.data(), size};
}

std::uint32_t take_varint(SafeReader& table) {
  std::uint32_t value = 0;
  for (unsigned shift = 0, part = 0x40; (part & 0x40U) != 0 && shift < 32; shift += 6) {
    part = table.take();
    value |= (part & 0x3fU) << shift;
  }
  return value;
}

struct LineEntry {
  std::int64_t bytes;
  std::int64_t line_change;
};

/// CPython's InternalDocs/code_objects.md describes both forms.
LineEntry take_entry(SafeReader& table) {
  const std::uint32_t first = table.take();
  if (!code_layout.has_columns) {
    const auto change = static_cast<std::int8_t>(table.take());
    return {first, change == -128 ? 0 : change};
  }
  LineEntry entry{((first & 7) + 1) * std::int64_t{2}, 0};
  const std::uint32_t form = (first >> 3U) & 15U;
  if (form == 13 || form == 14) {
    const std::int64_t change = take_varint(table);
    entry.line_change = change % 2 == 0 ? change / 2 : -(change / 2);
    for (int i = 0; form == 14 && i < 3; ++i) take_varint(table);
  } else if (form != 15) {
    entry.line_change = form >= 10 ? form - 10 : 0;
    table.take(form >= 10 ? 2 : 1);
  }
  return entry;
}

std::int32_t line_at(Address lines, std::int64_t line, std::int64_t offset) {
  constexpr std::size_t longest = std::size_t{1} << 24;
  std::size_t size = 0;
  read_memory(lines + length_field, &size, sizeof(size), true);
  SafeReader table(lines + bytes_field, std::min(size, longest));
  while (offset >= 0 && table.has_more()) {
    const LineEntry entry = take_entry(table);
    offset -= entry.bytes;
    line += entry.line_change;
  }
  return static_cast<std::int32_t>(line);
}

bool is_scripts(std::string_view file) {
  const auto holds_it = [&](const std::string& folder) {
    // The standard library's folder has all other packages inside it.
    return file.starts_with(folder) && file.find("-packages/", folder.size()) == file.npos;
  };
  return !file.starts_with("<frozen") && !file.starts_with("<shim") &&
         file.find("/torchinductor_") == file.npos &&
         std::ranges::none_of(*code_layout.libraries, holds_it);
}

/// A list that only grows, since a signal handler may be reading it.
struct Alias {
  std::string file;
  std::string name;
  const Alias* older;
};
constinit std::atomic<const Alias*> newest_alias{nullptr};

std::string_view shown_as(std::string_view file) {
  for (const Alias* each = newest_alias; each != nullptr; each = each->older) {
    if (each->file == file) return each->name;
  }
  return file;
}

[[gnu::noinline]] Address add_frame(std::uint64_t key, std::span<const char> code,
                                    std::int64_t offset) {
  stacks::ScriptFrame frame{};
  std::array<char, 1024> buffer{};
  const std::string_view file =
      shown_as(read_string(field_of<Address>(code, code_layout.file), buffer));
  frame.is_programs = is_scripts(file) ? 1 : 0;
  const std::size_t kept = std::min(file.size(), frame.file.size() - 1);
  file.copy(frame.file.data(), kept, file.size() - kept);
  read_string(field_of<Address>(code, code_layout.name), buffer)
      .copy(frame.function.data(), frame.function.size() - 1);
  frame.line = line_at(field_of<Address>(code, code_layout.lines),
                       field_of<std::int32_t>(code, code_layout.first_line), offset);
  return stacks::add_script_frame(key, frame);
}

}  // namespace

std::size_t find_field(Address structure, std::size_t bytes, const void* value, std::size_t size) {
  for (std::size_t offset = 0; offset + size <= bytes; offset += size) {
    Address field = 0;
    if (read_memory(structure + offset, &field, size, true) &&
        std::memcmp(&field, value, size) == 0)
      return offset;
  }
  throw Error("this Python keeps its objects in a way that looptap does not know");
}

void learn_code_objects(PyObject* sample, PyObject* libraries) {
  const auto code = reinterpret_cast<Address>(sample);
  auto* type = reinterpret_cast<PyObject*>(Py_TYPE(sample));
  CodeLayout layout{};
  layout.type = reinterpret_cast<Address>(type);
  layout.size = PyLong_AsSize_t(attribute(type, "__basicsize__").get());
  const auto place_of = [&](const char* name) {
    PyObject* const value = attribute(sample, name).get();
    return find_field(code, layout.size, static_cast<const void*>(&value), sizeof(Address));
  };
  layout.has_columns = PyObject_HasAttrString(sample, "co_positions") != 0;
  layout.file = place_of("co_filename");
  layout.name = place_of(layout.has_columns ? "co_qualname" : "co_name");
  layout.lines = place_of("co_linetable");
  const auto line = static_cast<int>(PyLong_AsLong(attribute(sample, "co_firstlineno").get()));
  layout.first_line = find_field(code, layout.size, &line, sizeof(line));
  const Object ascii = text_object("ascii");
  layout.ascii_text = text_of(ascii.get()).data() - reinterpret_cast<const char*>(ascii.get());
  auto folders = std::make_unique<std::vector<std::string>>();
  for_each(libraries, [&](PyObject* folder) { folders->emplace_back(PyBytes_AsString(folder)); });
  layout.libraries = folders.release();  // never freed: a signal handler may be reading it
  code_layout = layout;
}

void show_file_as(const char* file, const char* name) {
  if (shown_as(file) != name) newest_alias = new Alias{file, name, newest_alias};
}

std::size_t bytecode_offset() noexcept { return code_layout.has_columns ? code_layout.size : 0; }

Address frame_at(Address code, std::int64_t offset, bool is_doubtful) noexcept {
  std::array<char, 256> copy;  // NOLINT(*-member-init): it is filled next
  Address type = 0;
  // Not every frame is of a code object, and the others are smaller.
  if (code == 0 || code_layout.type == 0 ||
      (!is_doubtful && read_memory(code + type_field, &type, sizeof(type), false) &&
       type != code_layout.type) ||
      !read_memory(code, copy.data(), std::min(code_layout.size, copy.size()), is_doubtful) ||
      field_of<Address>(copy, type_field) != code_layout.type)
    return 0;
  // With its fields, since a later code object may get the same address.
  std::uint64_t key = offset;
  for (const Address word :
       {code, field_of<Address>(copy, code_layout.file), field_of<Address>(copy, code_layout.name),
        field_of<Address>(copy, code_layout.lines)})
    key = std::rotl((key ^ word) * 0x9e3779b97f4a7c15, 29);
  const Address known = stacks::find_script_frame(key);
  return known != 0 ? known : add_frame(key, copy, offset);
}

}  // namespace looptap::python
