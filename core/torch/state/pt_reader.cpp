// LibTorch's own reader cannot take an OrderedDict, and so no state dict; and it can run code.
#include <ATen/ops/empty.h>
#include <c10/core/CPUAllocator.h>
#include <caffe2/serialize/inline_container.h>

#include <fstream>
#include <looptap/run/error.hpp>

#include "formats/pickle/pickle.hpp"
#include "formats/zip/checksums.hpp"
#include "torch/state/pt_file.hpp"
#include "torch/state/sparse.hpp"
#include "torch/tensors/tensor_table.hpp"

namespace looptap::state {
namespace {

using formats::Pickle;
using PickledKind = Pickle::Kind;

constexpr std::array<std::pair<std::string_view, const char*>, 3> special_tensors{{
    {"_rebuild_qtensor", "it holds a quantized tensor. In Python, save tensor.dequantize()"},
    {"_rebuild_nested_tensor", "it holds a nested tensor. In Python, save tensor.unbind()"},
    {"_rebuild_meta_tensor_no_storage",
     "it holds a tensor on the meta device, which has no values. In Python, leave it out"},
}};

/// From "torch.FloatStorage" or "torch.float32".
at::ScalarType scalar_type_named(const std::string& name) {
  if (name == "torch.storage.UntypedStorage") return at::kByte;
  for (int i = 0; i < static_cast<int>(at::ScalarType::Undefined); ++i) {
    const auto type = static_cast<at::ScalarType>(i);
    const bool matches = name == c10::str("torch.", c10::toString(type), "Storage") ||
                         name == c10::str("torch.", dtype_name(type));
    if (matches && !c10::isQIntType(type)) return type;
  }
  throw Error("it holds a " + name +
              ", which is no plain data. In Python, save model.state_dict()");
}

/// LibTorch's dicts cannot hash a tuple or None, so such a key becomes its text.
c10::IValue as_key(const c10::IValue& key) {
  if (!key.isTuple()) return key.isNone() ? "None" : key;
  const auto& parts = key.toTupleRef().elements();
  if (!std::ranges::all_of(parts,
                           [](const auto& part) { return part.isScalar() || part.isString(); }))
    throw Error("a dict has a key that is no number, text or tuple of those");
  return c10::str(key);
}

/// How pickle's protocol 2 writes bytes: each as one character of UTF-8 text.
std::string from_latin1_text(const std::string& text) {
  std::string bytes;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const auto lead = static_cast<unsigned char>(text[i]);
    bytes += lead < 0x80 ? text[i] : static_cast<char>((lead << 6) | (text[++i] & 0x3F));
  }
  return bytes;
}

using Arguments = std::function<std::vector<c10::IValue>()>;

/// What a call gives, if it makes no tensor or only wraps one.
std::optional<c10::IValue> plain_value(const std::string& function, const Arguments& arguments) {
  const auto is_built_in = [&](const std::string& name) {
    return function == "builtins." + name || function == "__builtin__." + name;
  };
  if (function.starts_with("torch._utils._rebuild_parameter") || function == "torch.Size" ||
      function == "torch.serialization._get_layout" || function == "collections.Counter" ||
      is_built_in("set"))
    return arguments().at(0);
  if (is_built_in("bytearray") || is_built_in("bytes"))
    return arguments().empty() ? c10::IValue("") : arguments().front();
  if (is_built_in("complex"))
    return c10::complex(arguments().at(0).toDouble(), arguments().at(1).toDouble());
  if (function == "_codecs.encode") return from_latin1_text(arguments().at(0).toStringRef());
  if (function == "torch.device") {
    const std::vector<c10::IValue> parts = arguments();
    return parts.at(0).toStringRef() +
           (parts.size() > 1 ? ":" + std::to_string(parts[1].toInt()) : "");
  }
  return std::nullopt;
}

class PtReader {
 public:
  PtReader(const std::filesystem::path& file, bool with_tensors)
      : archive_(file.string()),
        bytes_left_(std::filesystem::file_size(file)),
        with_tensors_(with_tensors) {
    if (archive_.hasRecord("constants.pkl")) {
      throw Error("it is a TorchScript model, or from torch::save; load it as it was saved");
    }
    const at::Storage text = record("data.pkl");
    pickle_ = formats::read_pickle({static_cast<const char*>(text.data()), text.nbytes()});
    values_.resize(pickle_.objects.size());
  }

  c10::IValue root() { return value(pickle_.root, 0); }

 private:
  struct Converted {
    c10::IValue value;
    int height;  // so that sharing cannot build a deeper value than reading it ever went
  };
  static constexpr int max_depth = 64;

  const c10::IValue& value(std::size_t index, int depth) {
    if (depth > max_depth) throw Error("it nests over 64 levels deep");
    std::optional<Converted>& known = values_[index];
    if (!known) {
      const int outer = std::exchange(deepest_, depth);
      c10::IValue converted = convert(pickle_.objects[index], depth + 1);
      known = {std::move(converted), std::exchange(deepest_, outer) - depth};
    }
    deepest_ = std::max(deepest_, depth + known->height);
    if (deepest_ > max_depth) throw Error("it nests over 64 levels deep");
    return known->value;
  }

  std::vector<c10::IValue> items(const Pickle::Object& object, int depth) {
    std::vector<c10::IValue> all;
    all.reserve(object.items.size());
    for (const std::size_t item : object.items) all.push_back(value(item, depth));
    return all;
  }

  c10::IValue convert(const Pickle::Object& object, int depth) {
    switch (object.kind) {
      case PickledKind::none:
        return {};
      case PickledKind::boolean:
        return object.integer != 0;
      case PickledKind::integer:
        return object.integer;
      case PickledKind::real:
        return object.real;
      case PickledKind::text:
        return object.text;
      case PickledKind::global:
        if (object.text == "torch.Tensor" || object.text.starts_with("torch._utils._rebuild"))
          return object.text;  // an argument of _rebuild_from_type_v2
        return c10::str("torch.", dtype_name(scalar_type_named(object.text)));
      case PickledKind::tuple:
        return c10::ivalue::Tuple::create(items(object, depth));
      case PickledKind::call:
        return rebuild(object, depth);
      case PickledKind::persistent:
        return storage(value(object.items[0], depth).toTupleRef().elements());
      case PickledKind::list: {
        List list = make_list();
        for (c10::IValue& item : items(object, depth)) list.push_back(std::move(item));
        return list;
      }
      case PickledKind::dict:
        break;
    }
    Dict dict = make_dict();
    const std::vector<c10::IValue> pairs = items(object, depth);
    for (std::size_t i = 0; i < pairs.size(); i += 2)
      dict.insert_or_assign(as_key(pairs[i]), pairs[i + 1]);
    return dict;
  }

  c10::IValue rebuild(const Pickle::Object& call, int depth) {
    const std::string& function = pickle_.objects[call.items[0]].text;
    return stand_in(function,
                    [&] { return value(call.items[1], depth).toTupleRef().elements().vec(); });
  }

  /// Stands in for the functions that torch.load(weights_only=True) may call.
  c10::IValue stand_in(const std::string& function, const Arguments& arguments) const {
    if (std::optional<c10::IValue> plain = plain_value(function, arguments)) return *plain;
    if (function == "torch._tensor._rebuild_from_type_v2") {  // a tensor with Python attributes
      const std::vector<c10::IValue> parts = arguments();
      return stand_in(parts.at(0).toStringRef(),
                      [&] { return parts.at(2).toTupleRef().elements().vec(); });
    }
    if (function == "torch._utils._rebuild_sparse_tensor") {
      const std::vector<c10::IValue> parts = arguments();
      if (!with_tensors_) return {};
      return sparse_from({parts.at(0).toStringRef(), parts.at(1).toTupleRef().elements().vec()});
    }
    for (const auto& [special, advice] : special_tensors) {
      if (function.ends_with(special)) throw Error(advice);
    }
    const bool names_type = function == "torch._utils._rebuild_tensor_v3";
    if (!names_type && function != "torch._utils._rebuild_tensor_v2") {
      throw Error(
          "it holds a " + function +
          ", which only running its code could rebuild. In Python, save model.state_dict()");
    }
    const std::vector<c10::IValue> parts = arguments();
    if (!with_tensors_) return {};
    const at::Tensor& whole = parts.at(0).toTensor();
    return view_of(whole.storage(),
                   names_type ? scalar_type_named(parts.at(6).toStringRef()) : whole.scalar_type(),
                   parts.at(1).toInt(), numbers(parts.at(2)), numbers(parts.at(3)));
  }

  static std::vector<std::int64_t> numbers(const c10::IValue& tuple) {
    const auto& elements = tuple.toTupleRef().elements();
    if (elements.size() > max_depth) throw Error("a tensor has over 64 dimensions");
    std::vector<std::int64_t> all;
    for (const c10::IValue& number : elements) all.push_back(number.toInt());
    return all;
  }

  static at::Tensor view_of(const at::Storage& storage, at::ScalarType type, std::int64_t offset,
                            const std::vector<std::int64_t>& sizes,
                            const std::vector<std::int64_t>& strides) {
    bool fits = offset >= 0 && sizes.size() == strides.size();
    std::int64_t last = offset;
    for (std::size_t i = 0; fits && i < sizes.size(); ++i) {
      std::int64_t reach = 0;
      fits = sizes[i] >= 0 && strides[i] >= 0 &&
             !__builtin_mul_overflow(std::max<std::int64_t>(sizes[i] - 1, 0), strides[i], &reach) &&
             !__builtin_add_overflow(last, reach, &last);
    }
    if (fits && std::ranges::count(sizes, 0) > 0) return at::empty(sizes, type);
    if (!fits || std::cmp_greater_equal(last, storage.nbytes() / c10::elementSize(type))) {
      throw Error("a tensor reaches outside its data");
    }
    return at::empty({0}, type).set_(storage, offset, sizes, strides);
  }

  /// ("storage", type, key, device, size), as a tensor over all its bytes.
  c10::IValue storage(const c10::ivalue::TupleElements& id) {
    if (!with_tensors_) return {};
    const std::string& key = id.at(2).toStringRef();
    if (!storages_.contains(key)) storages_[key] = record("data/" + key);
    return at::empty({0}, scalar_type_named(id.at(1).toStringRef())).set_(storages_[key]);
  }

  /// torch.save does not compress, so the records of a true file are smaller than it is.
  at::Storage record(const std::string& name) {
    const std::size_t size = archive_.getRecordSize(name);
    if (size > bytes_left_) throw Error("it claims to hold more than a file of its size can");
    bytes_left_ -= size;
    return {c10::Storage::use_byte_size_t(), size, std::get<0>(archive_.getRecord(name)),
            c10::GetCPUAllocator(), true};
  }

  caffe2::serialize::PyTorchStreamReader archive_;
  std::size_t bytes_left_;
  bool with_tensors_;
  Pickle pickle_;
  std::vector<std::optional<Converted>> values_;
  int deepest_ = 0;
  std::unordered_map<std::string, at::Storage> storages_;
};

/// That format begins with a pickle of this number.
bool is_in_old_format(const std::filesystem::path& file) {
  std::string start(24, '\0');
  std::ifstream(file, std::ios::binary).read(start.data(), std::ssize(start));
  return start.front() == '\x80' &&
         start.find("\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8") != start.npos;
}

}  // namespace

std::string find_damage(const std::filesystem::path& file) {
  if (is_in_old_format(file)) return "";
  std::string damage = formats::find_zip_damage(file);
  if (!damage.empty()) return damage;
  try {
    // LibTorch reads more of the list of records than the CRCs cover.
    caffe2::serialize::PyTorchStreamReader archive(file.string());
    for (const std::string& name : archive.getAllRecords()) archive.getRecordOffset(name);
    return archive.hasRecord("data.pkl") ? "" : "it has no data.pkl";
  } catch (const c10::Error&) {
    return "its list of records is damaged";
  }
}

c10::IValue read_pt(const std::filesystem::path& file, bool with_tensors) {
  if (std::error_code ignored; !std::filesystem::is_regular_file(file, ignored)) {
    throw Error(file.string() + ": there is no such file");
  }
  try {
    if (is_in_old_format(file)) {
      throw Error(
          "it is in torch.save's older format, from before PyTorch 1.6. To convert it, in Python: "
          "torch.save(torch.load(old, weights_only=True), new)");
    }
    if (const std::string damage = with_tensors ? formats::find_zip_damage(file) : "";
        !damage.empty())
      throw Error("it is damaged, or not from torch.save: " + damage);
    return PtReader(file, with_tensors).root();
  } catch (const c10::Error& error) {
    const std::string reason = error.what_without_backtrace();
    throw Error(file.string() +
                ": it is damaged, or not from torch.save: " + reason.substr(0, reason.find('\n')));
  } catch (const std::exception& error) {
    throw Error(file.string() + ": " + error.what());
  }
}

}  // namespace looptap::state
