// LibTorch's unpickler does not serve: it cannot read much of what torch.save writes, such as a
// state dict, and it trusts its input. A C++ program has no Python to ask.
#include "formats/pickle/pickle.hpp"

#include <fmt/format.h>

#include <bit>
#include <ranges>
#include <unordered_map>

namespace looptap::formats {
namespace {

class Unpickler {
 public:
  explicit Unpickler(std::string_view bytes) : rest_(bytes) {}

  Pickle run() && {
    for (char code = take(1)[0]; code != '.'; code = take(1)[0]) {
      if (!read_value(code) && !read_container(code) && !read_reference(code)) {
        fail(fmt::format("it uses the pickle code 0x{:02x}, which plain data does not need",
                         static_cast<unsigned char>(code)));
      }
    }
    pickle_.root = pop();
    return std::move(pickle_);
  }

 private:
  using Kind = Pickle::Kind;
  using Items = std::vector<std::size_t>;

  bool read_value(char code) {
    switch (code) {
      case 'N':
        return push({});
      case '\x88':
        return push({Kind::boolean, 1});
      case '\x89':
        return push({Kind::boolean, 0});
      case 'K':
        return push({Kind::integer, static_cast<std::int64_t>(number(1))});
      case 'M':
        return push({Kind::integer, static_cast<std::int64_t>(number(2))});
      case 'J':
        return push({Kind::integer, signed_number(4)});
      case '\x8a':
        return push(long_number(take(number(1))));
      case 'G':
        return push({Kind::real, 0, std::bit_cast<double>(__builtin_bswap64(number(8)))});
      case 'X':
      case 'B':  // bytes
        return push({.kind = Kind::text, .text = std::string(take(number(4)))});
      case '\x8c':
      case 'C':  // bytes
      case 'U':
        return push({.kind = Kind::text, .text = std::string(take(number(1)))});
      case '\x80':
        take(1);
        return true;  // the protocol
      case '\x95':
        take(8);
        return true;  // a frame's length
      default:
        return false;
    }
  }

  bool read_container(char code) {
    switch (code) {
      case '(':
        marks_.push_back(stack_.size());
        return true;
      case '}':
        return push({Kind::dict});
      case ']':
      case '\x8f':  // a set
        return push({Kind::list});
      case ')':
        return push({Kind::tuple});
      case 't':
        return push({.kind = Kind::tuple, .items = pop_to_mark()});
      case '\x85':
      case '\x86':
      case '\x87':
        return push({.kind = Kind::tuple, .items = pop(code - '\x84')});
      case 'a':
        return extend(Kind::list, pop(1));
      case 'e':
      case '\x90':
        return extend(Kind::list, pop_to_mark());
      case 's':
        return extend(Kind::dict, pop(2));
      case 'u':
        return extend(Kind::dict, pop_to_mark());
      default:
        return false;
    }
  }

  bool read_reference(char code) {
    switch (code) {
      case 'q':
        return remember(number(1));
      case 'r':
        return remember(number(4));
      case '\x94':
        return remember(memo_.size());
      case 'h':
        return recall(number(1));
      case 'j':
        return recall(number(4));
      case 'c': {
        const std::string module = line();
        return push({.kind = Kind::global, .text = module + "." + line()});
      }
      case '\x93': {
        const Items names = pop(2);
        return push(
            {.kind = Kind::global,
             .text = at(names[0]).text.substr(0, 200) + "." + at(names[1]).text.substr(0, 200)});
      }
      case 'Q':
        return push({.kind = Kind::persistent, .items = pop(1)});
      case 'R':
      case '\x81':
        return call(pop(2));
      case 'b':
        pop();
        return true;  // an object's attributes, such as a state dict's _metadata
      default:
        return false;
    }
  }

  bool call(const Items& parts) {
    const bool is_dict =
        at(parts[0]).text == "collections.OrderedDict" && at(parts[1]).items.empty();
    return is_dict ? push({Kind::dict}) : push({.kind = Kind::call, .items = parts});
  }

  bool extend(Kind kind, const Items& items) {
    Pickle::Object& container = pickle_.objects[top()];
    if (container.kind == Kind::call) return true;  // the reader refuses the call later
    if (container.kind != kind || (kind == Kind::dict && items.size() % 2 != 0)) fail(damaged);
    container.items.insert(container.items.end(), items.begin(), items.end());
    return true;
  }

  bool push(Pickle::Object object) {
    constexpr std::size_t most_objects = 5'000'000;
    if (pickle_.objects.size() >= most_objects) fail("it has over 5 million values");
    stack_.push_back(pickle_.objects.size());
    pickle_.objects.push_back(std::move(object));
    return true;
  }
  bool remember(std::uint64_t key) {
    memo_[key] = top();
    return true;
  }
  bool recall(std::uint64_t key) {
    const auto found = memo_.find(key);
    if (found == memo_.end()) fail(damaged);
    stack_.push_back(found->second);
    return true;
  }

  const Pickle::Object& at(std::size_t index) const { return pickle_.objects[index]; }
  std::size_t top() const {
    if (stack_.empty()) fail(damaged);
    return stack_.back();
  }
  std::size_t pop() { return pop(1).front(); }
  Items pop(std::size_t count) {
    if (count > stack_.size()) fail(damaged);
    Items items(stack_.end() - static_cast<std::ptrdiff_t>(count), stack_.end());
    stack_.resize(stack_.size() - count);
    return items;
  }
  Items pop_to_mark() {
    if (marks_.empty()) fail(damaged);
    const std::size_t mark = marks_.back();
    marks_.pop_back();
    return pop(stack_.size() - mark);
  }

  std::string_view take(std::uint64_t count) {
    if (count > rest_.size()) fail("it is cut short");
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return taken;
  }
  std::string line() {
    std::string text(take(rest_.find('\n')));
    take(1);
    return text;
  }
  std::uint64_t number(std::uint64_t bytes) {
    const std::string_view digits = take(bytes);
    std::uint64_t value = 0;
    for (std::size_t i = 0; i < std::min<std::size_t>(bytes, 8); ++i) {
      value |= std::uint64_t{static_cast<unsigned char>(digits[i])} << (8 * i);
    }
    return value;
  }
  std::int64_t signed_number(std::uint64_t bytes) {
    const std::uint64_t unused = bytes == 0 || bytes > 8 ? 0 : 64 - (8 * bytes);
    return static_cast<std::int64_t>(number(bytes) << unused) >> unused;
  }

  /// One of over 64 bits, such as the state of NumPy's generator, becomes its digits in hex.
  static Pickle::Object long_number(std::string_view bytes) {
    if (bytes.find_first_not_of('\0', 8) == bytes.npos)
      return {Kind::integer, Unpickler(bytes).signed_number(bytes.size())};
    std::string digits = "0x";
    for (const char byte : std::views::reverse(bytes))
      digits += fmt::format("{:02x}", static_cast<unsigned char>(byte));
    return {.kind = Kind::text, .text = digits};
  }

  static constexpr const char* damaged = "its pickle is damaged";
  [[noreturn]] static void fail(const std::string& problem) { throw std::runtime_error(problem); }

  std::string_view rest_;
  Pickle pickle_;
  Items stack_;
  Items marks_;
  std::unordered_map<std::uint64_t, std::size_t> memo_;
};

}  // namespace

Pickle read_pickle(std::string_view bytes) { return Unpickler(bytes).run(); }

}  // namespace looptap::formats
