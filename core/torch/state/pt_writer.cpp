// LibTorch's own pickler writes typed lists, and newer dtypes such as float8, in forms that Python
// refuses. So the pickle is written here.
#include <caffe2/serialize/inline_container.h>

#include <bit>
#include <looptap/plugin/files/atomic_file.hpp>
#include <looptap/run/error.hpp>

#include "torch/state/pt_file.hpp"
#include "torch/state/sparse.hpp"
#include "torch/tensors/tensor_table.hpp"

namespace looptap::state {
namespace {

void append_number(std::string& out, std::uint64_t value, std::size_t bytes) {
  static_assert(std::endian::native == std::endian::little, "pickles are little-endian");
  out.append(reinterpret_cast<const char*>(&value), bytes);
}

class Pickler {
 public:
  explicit Pickler(const c10::IValue& value) {
    add(value);
    bytes += '.';
  }

  std::string bytes = "\x80\x02";
  std::vector<at::Storage> storages;

 private:
  void add(const c10::IValue& value) {
    if (value.isNone() || (value.isTensor() && !value.toTensor().defined())) {
      bytes += 'N';
    } else if (value.isBool()) {
      bytes += value.toBool() ? '\x88' : '\x89';
    } else if (value.isInt()) {
      append_number(bytes += "\x8a\x08", value.toInt(), 8);
    } else if (value.isDouble()) {
      append_number(bytes += 'G', __builtin_bswap64(std::bit_cast<std::uint64_t>(value.toDouble())),
                    8);
    } else if (value.isString()) {
      append_number(bytes += 'X', value.toStringRef().size(), 4);
      bytes += value.toStringRef();
    } else if (value.isComplexDouble()) {
      const c10::complex<double> number = value.toComplexDouble();
      add_items("c__builtin__\ncomplex\n(", std::array{number.real(), number.imag()}, "tR");
    } else if (value.isTensor() && is_sparse(value.toTensor())) {
      add_sparse(value.toTensor());
    } else if (value.isTensor()) {
      add_tensor(value.toTensor());
    } else if (value.isTuple()) {
      add_items("(", value.toTupleRef().elements(), "t");
    } else if (value.isList()) {
      add_items("](", value.toListRef(), "e");
    } else if (value.isGenericDict()) {
      bytes += "}(";
      for (const auto& entry : value.toGenericDict())
        add_items("", std::array{entry.key(), entry.value()}, "");
      bytes += 'u';
    } else {
      throw Error("a checkpoint holds numbers, text and tensors, and no " + value.tagKind());
    }
  }

  template <class Items>
  void add_items(const char* opening, const Items& items, const char* closing) {
    bytes += opening;
    for (const auto& item : items) add(item);
    bytes += closing;
  }

  /// One that stands in several places is copied and stored once.
  const std::pair<at::Tensor, std::size_t>& stored(const at::Tensor& given) {
    const auto [entry, is_new] = stored_.try_emplace(given.unsafeGetTensorImpl());
    if (!is_new) return entry->second;
    at::Tensor tensor = given.detach().cpu().resolve_conj().resolve_neg();
    if (tensor.is_quantized()) throw Error("a checkpoint cannot hold a quantized tensor");
    if (tensor.layout() != at::kStrided) tensor = tensor.to_dense();
    if (tensor.storage().nbytes() > tensor.nbytes()) tensor = tensor.clone();  // a view of a part
    storages.push_back(tensor.storage());
    return entry->second = {tensor, storages.size() - 1};
  }

  void add_sparse(const at::Tensor& given) {
    auto [entry, is_new] = sparse_.try_emplace(given.unsafeGetTensorImpl());
    if (is_new) entry->second = parts_of(given.detach());
    bytes += "ctorch._utils\n_rebuild_sparse_tensor\n(";
    add_items("ctorch.serialization\n_get_layout\n(", std::array{entry->second.layout}, "tR");
    add_items("(", entry->second.data, "ttR");
  }

  void add_tensor(const at::Tensor& given) {
    const auto& [tensor, index] = stored(given);
    bytes += "ctorch._utils\n_rebuild_tensor_v3\n((";
    add("storage");
    bytes += "ctorch.storage\nUntypedStorage\n";
    add_items("",
              std::array<c10::IValue, 3>{std::to_string(index), "cpu",
                                         static_cast<std::int64_t>(tensor.storage().nbytes())},
              "tQ");
    add(tensor.storage_offset());
    add_items("(", tensor.sizes(), "t");
    add_items("(", tensor.strides(), "t");
    bytes += std::string(
                 "\x89"
                 "ccollections\nOrderedDict\n)Rctorch\n") +
             dtype_name(tensor.scalar_type()) + "\ntR";
  }

  std::unordered_map<const void*, std::pair<at::Tensor, std::size_t>> stored_;
  std::unordered_map<const void*, SparseParts> sparse_;  // keeps the parts' addresses in use
};

void write_archive(AtomicFile& file, const Pickler& pickle) {
  // The writer finishes the archive in its destructor, where a failure would end the process.
  std::exception_ptr failure;
  caffe2::serialize::PyTorchStreamWriter archive([&](const void* data, std::size_t size) {
    try {
      if (!failure) file.write({static_cast<const char*>(data), size});
    } catch (const std::system_error&) {
      failure = std::current_exception();
    }
    return size;
  });
  archive.writeRecord("data.pkl", pickle.bytes.data(), pickle.bytes.size());
  for (std::size_t i = 0; i < pickle.storages.size() && !failure; ++i) {
    archive.writeRecord("data/" + std::to_string(i), pickle.storages[i].data(),
                        pickle.storages[i].nbytes());
  }
  archive.writeEndOfFile();
  if (failure) std::rethrow_exception(failure);
}

}  // namespace

void write_pt(const std::filesystem::path& path, const c10::IValue& value) {
  try {
    AtomicFile file(path.parent_path());
    write_archive(file, Pickler(value));
    file.publish_durably(path);
  } catch (const std::system_error& error) {
    throw Error("cannot save " + path.string() + ": " + error.what());
  }
}

}  // namespace looptap::state
