// LibTorch's own reader cannot take an OrderedDict, and so no state dict; and it can run code.
#include <ATen/ops/empty.h>
#include <c10/core/CPUAllocator.h>
#include <caffe2/serialize/inline_container.h>

#include <looptap/run/error.hpp>

#include "formats/pickle/pickle.hpp"
#include "torch/state/pt_file.hpp"
#include "torch/tensors/tensor_table.hpp"

namespace looptap::state {
namespace {

using formats::Pickle;
using PickledKind = Pickle::Kind;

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
    for (std::size_t i = 0; i < pairs.size(); i += 2) dict.insert_or_assign(pairs[i], pairs[i + 1]);
    return dict;
  }

  /// Stands in for the few functions that torch.save names.
  c10::IValue rebuild(const Pickle::Object& call, int depth) {
    const std::string& function = pickle_.objects[call.items[0]].text;
    const auto arguments = [&] {
      return value(call.items[1], depth).toTupleRef().elements().vec();
    };
    if (function == "torch._utils._rebuild_parameter" || function == "torch.Size")
      return arguments().at(0);
    if (function == "torch.device") {
      const std::vector<c10::IValue> parts = arguments();
      return parts.at(0).toStringRef() +
             (parts.size() > 1 ? ":" + std::to_string(parts[1].toInt()) : "");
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

}  // namespace

c10::IValue read_pt(const std::filesystem::path& file, bool with_tensors) {
  if (std::error_code ignored; !std::filesystem::is_regular_file(file, ignored)) {
    throw Error(file.string() + ": there is no such file");
  }
  try {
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
