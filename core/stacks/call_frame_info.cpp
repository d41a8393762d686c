#include "stacks/call_frame_info.hpp"

#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>

#include "support/system/thread_id.hpp"

namespace looptap::stacks {
namespace {

// Register numbers and pointer encodings, from the x86-64 psABI and the Linux Standard Base.
constexpr std::uint64_t rbp = 6;
constexpr std::uint64_t rsp = 7;
constexpr std::uint64_t return_address = 16;
constexpr std::uint8_t relative_int32 = 0x1b;
constexpr std::uint32_t header_with_table = 0x3b031b01;  // its version and three encodings

/// Reads through a small buffer. Once memory is missing, it gives zeros and has failed.
class Cursor {
 public:
  explicit Cursor(Address at) : at_(at) {}

  Address at() const { return at_; }
  void seek(Address to) { at_ = to; }
  bool has_failed() const { return has_failed_; }

  template <class T>
  T fixed() {
    if (at_ < buffered_at_ || at_ + sizeof(T) > buffered_at_ + buffered_) {
      buffered_at_ = at_;
      buffered_ = read_safely(at_, buffer_.data(), buffer_.size());
    }
    T value{};
    has_failed_ = has_failed_ || buffered_ < sizeof(T);
    if (!has_failed_) std::memcpy(&value, buffer_.data() + (at_ - buffered_at_), sizeof(T));
    at_ += sizeof(T);
    return value;
  }
  std::uint8_t byte() { return fixed<std::uint8_t>(); }
  std::uint64_t unsigned_leb() { return leb(false); }
  std::int64_t signed_leb() { return static_cast<std::int64_t>(leb(true)); }

 private:
  std::uint64_t leb(bool is_signed) {
    std::uint64_t value = 0;
    for (unsigned shift = 0; shift < 57;) {
      const std::uint8_t next = byte();
      value |= std::uint64_t{next & 0x7fU} << shift;
      shift += 7;
      if ((next & 0x80) != 0) continue;
      return is_signed && (next & 0x40) != 0 ? value | (~std::uint64_t{0} << shift) : value;
    }
    has_failed_ = true;
    return 0;
  }

  Address at_;
  Address buffered_at_ = 0;
  std::size_t buffered_ = 0;
  bool has_failed_ = false;
  std::array<char, 256> buffer_{};
};

/// The description (FDE) of the last function that starts at or before `instruction`, or 0.
Address find_description(Address header, Address instruction) {
  Cursor cursor(header);
  if (cursor.fixed<std::uint32_t>() != header_with_table) return 0;
  cursor.fixed<std::int32_t>();
  const Address table = header + 12;
  Address found = 0;
  for (std::size_t low = 0, high = cursor.fixed<std::uint32_t>(); low < high;) {
    const std::size_t middle = (low + high) / 2;
    cursor.seek(table + (8 * middle));
    if (header + cursor.fixed<std::int32_t>() <= instruction) {
      found = header + cursor.fixed<std::int32_t>();
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return cursor.has_failed() ? 0 : found;
}

/// Runs the instructions of a CIE and an FDE, for the two registers that matter.
class Interpreter {
 public:
  explicit Interpreter(Address instruction) : wanted_(instruction) {}

  FrameRule rule_from(Address description) {
    Cursor fde(description);
    const Address end = description + 4 + fde.fixed<std::uint32_t>();
    const Address common = description + 4 - fde.fixed<std::uint32_t>();
    location_ = description + 8 + fde.fixed<std::int32_t>();
    if (wanted_ - location_ >= fde.fixed<std::uint32_t>() || !run_common(common)) return {};
    initial_ = row_;
    skip_block(fde);
    if (!run(fde, end) || row_.is_outermost || row_.offset < 0 || row_.saved_rbp < 0) return {};
    return {row_.base, static_cast<std::uint32_t>(row_.offset),
            static_cast<std::uint32_t>(row_.saved_rbp)};
  }

 private:
  using Base = FrameRule::Base;
  struct Row {
    Base base = Base::none;
    std::int64_t offset = 0;
    std::int64_t saved_rbp = 0;
    bool is_outermost = false;
  };

  static void skip_block(Cursor& cursor) {
    const std::uint64_t length = cursor.unsigned_leb();
    cursor.seek(cursor.at() + length);
  }

  /// Compilers write "zR" or "zPLR", with 32-bit relative addresses. A signal's frame has "zRS".
  bool run_common(Address common) {
    Cursor cie(common);
    const Address end = common + 4 + cie.fixed<std::uint32_t>();
    cie.seek(common + 9);
    char last_letter = cie.fixed<char>();
    if (last_letter != 'z') return false;
    for (char letter = 0; (letter = cie.fixed<char>()) != 0;) last_letter = letter;
    code_factor_ = cie.unsigned_leb();
    data_factor_ = cie.signed_leb();
    cie.unsigned_leb();  // the return address's register
    skip_block(cie);
    cie.seek(cie.at() - 1);
    return last_letter == 'R' && cie.byte() == relative_int32 && run(cie, end);
  }

  bool run(Cursor& code, Address end) {
    while (code.at() < end && location_ <= wanted_ && !code.has_failed()) {
      const std::uint8_t operation = code.byte();
      const std::uint8_t operand = operation & 0x3f;
      switch (operation >> 6) {
        case 1:
          location_ += operand * code_factor_;
          break;
        case 2:
          save(operand, static_cast<std::int64_t>(code.unsigned_leb()));
          break;
        case 3:
          restore(operand);
          break;
        default:
          if (!run_extended(operation, code)) return false;
      }
    }
    return !code.has_failed();
  }

  /// The numbers are those of the DW_CFA_ operations in the DWARF standard.
  bool run_extended(std::uint8_t operation, Cursor& code) {
    const auto number = [&] { return static_cast<std::int64_t>(code.unsigned_leb()); };
    const bool names_register =
        operation >= 0x05 && operation <= 0x11 &&
        (operation <= 0x09 || operation >= 0x10 || operation == 0x0c || operation == 0x0d);
    const std::uint64_t reg = names_register ? code.unsigned_leb() : 0;
    switch (operation) {
      case 0x00:
        break;
      case 0x02:
        location_ += code.byte() * code_factor_;
        break;
      case 0x03:
        location_ += code.fixed<std::uint16_t>() * code_factor_;
        break;
      case 0x04:
        location_ += code.fixed<std::uint32_t>() * code_factor_;
        break;
      case 0x05:
        save(reg, number());
        break;
      case 0x06:
      case 0x08:
        restore(reg);
        break;
      case 0x07:
        row_.is_outermost = row_.is_outermost || reg == return_address;
        break;
      case 0x09:
        number();
        return reg != rbp && reg != return_address;
      case 0x0a:
        return remember();
      case 0x0b:
        return recall();
      case 0x0c:
        row_.offset = number();
        [[fallthrough]];
      case 0x0d:
        row_.base = base_of(reg);
        break;
      case 0x0e:
        row_.offset = number();
        break;
      case 0x0f:
        read_expression(code);
        break;
      case 0x10:
        skip_block(code);
        break;  // comes with a realigned frame
      case 0x11:
        save(reg, code.signed_leb());
        break;
      case 0x2e:
        number();
        break;
      default:
        return false;
    }
    return true;
  }

  static Base base_of(std::uint64_t reg) {
    if (reg == rsp) return Base::stack_pointer;
    return reg == rbp ? Base::frame_pointer : Base::none;
  }
  void save(std::uint64_t reg, std::int64_t factored_offset) {
    if (reg == rbp)
      row_.saved_rbp = static_cast<std::int64_t>(static_cast<std::uint64_t>(factored_offset) *
                                                 -static_cast<std::uint64_t>(data_factor_));
  }
  void restore(std::uint64_t reg) {
    if (reg == rbp) row_.saved_rbp = initial_.saved_rbp;
  }
  bool remember() {
    if (remembered_count_ == remembered_.size()) return false;
    remembered_[remembered_count_++] = row_;
    return true;
  }
  bool recall() {
    if (remembered_count_ == 0) return false;
    row_ = remembered_[--remembered_count_];
    return true;
  }

  /// Knows only what GCC writes for a function that realigns its stack: DW_OP_breg6, DW_OP_deref.
  void read_expression(Cursor& code) {
    const std::uint64_t length = code.unsigned_leb();
    const Address end = code.at() + length;
    const bool is_from_rbp = code.byte() == 0x76;
    row_.offset = is_from_rbp ? -code.signed_leb() : 0;
    const bool is_known = is_from_rbp && code.byte() == 0x06 && code.at() == end;
    row_.base = is_known ? Base::realigned : Base::none;
    code.seek(end);
  }

  const Address wanted_;
  Address location_ = 0;
  std::uint64_t code_factor_ = 1;
  std::int64_t data_factor_ = 1;
  Row row_;
  Row initial_;
  std::array<Row, 4> remembered_{};
  std::size_t remembered_count_ = 0;
};

}  // namespace

std::size_t read_safely(Address from, void* to, std::size_t bytes) noexcept {
  // In two parts, since the kernel copies a part wholly or not at all.
  constexpr Address page = 4096;
  const std::size_t first = std::min<std::size_t>(bytes, page - (from % page));
  // NOLINTBEGIN(performance-no-int-to-ptr)
  const std::array<iovec, 2> source{{{reinterpret_cast<void*>(from), first},
                                     {reinterpret_cast<void*>(from + first), bytes - first}}};
  // NOLINTEND(performance-no-int-to-ptr)
  const iovec target{to, bytes};
  const int error = errno;
  const ssize_t copied = process_vm_readv(this_thread_id(), &target, 1, source.data(), 2, 0);
  errno = error;
  return copied > 0 ? static_cast<std::size_t>(copied) : 0;
}

Address find_function(Address header, Address instruction) noexcept {
  const Address description = find_description(header, instruction);
  return description != 0 ? description + 8 + Cursor(description + 8).fixed<std::int32_t>() : 0;
}

FrameRule find_frame_rule(Address header, Address instruction) noexcept {
  const Address description = find_description(header, instruction);
  return description != 0 ? Interpreter(instruction).rule_from(description) : FrameRule{};
}

}  // namespace looptap::stacks
