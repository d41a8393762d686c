// LibTorch's own pickler writes typed lists, and newer dtypes such as float8, in forms that Python
// refuses. So the pickle is written here.
#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <c10/util/strides.h>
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

/// The strides that a tensor has in the file, where its values lie side by side.
std::vector<std::int64_t> stored_strides(const at::Tensor& tensor) {
  if (tensor.is_non_overlapping_and_dense()) return tensor.strides().vec();
  const auto strides = c10::contiguous_strides(tensor.sizes());
  return {strides.begin(), strides.end()};
}

/// The tensor itself, if its memory is what the file needs; or else a copy in `room`. One block
/// serves all tensors, since the heap might keep each of many.
at::Tensor as_stored(const at::Tensor& given, at::Tensor& room) {
  at::Tensor tensor = loaded(given).detach();
  if (tensor.is_cpu() && tensor.is_non_overlapping_and_dense() && !tensor.is_conj() &&
      !tensor.is_neg())
    return tensor;
  if (!room.defined() || room.nbytes() < tensor.nbytes()) {
    room.reset();
    room = at::empty({static_cast<std::int64_t>(tensor.nbytes())}, at::kByte);
  }
  return at::from_blob(room.data_ptr(), tensor.sizes(), stored_strides(tensor), tensor.dtype())
      .copy_(tensor);
}

class Pickler {
 public:
  explicit Pickler(const c10::IValue& value) {
    add(value);
    bytes += '.';
  }

  std::string bytes = "\x80\x02";
  std::vector<at::Tensor> tensors;  // one for each record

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

  /// A tensor that stands in several places is stored once.
  std::size_t record_of(const at::Tensor& tensor) {
    if (tensor.is_quantized()) throw Error("a checkpoint cannot hold a quantized tensor");
    const auto [entry, is_new] = records_.try_emplace(tensor.unsafeGetTensorImpl(), tensors.size());
    if (is_new) tensors.push_back(tensor.layout() == at::kStrided ? tensor : tensor.to_dense());
    return entry->second;
  }

  void add_sparse(const at::Tensor& given) {
    auto [entry, is_new] = sparse_.try_emplace(given.unsafeGetTensorImpl());
    if (is_new) entry->second = parts_of(given.detach());
    bytes += "ctorch._utils\n_rebuild_sparse_tensor\n(";
    add_items("ctorch.serialization\n_get_layout\n(", std::array{entry->second.layout}, "tR");
    add_items("(", entry->second.data, "ttR");
  }

  void add_tensor(const at::Tensor& given) {
    const std::size_t index = record_of(given);
    const at::Tensor& tensor = tensors[index];
    bytes += "ctorch._utils\n_rebuild_tensor_v3\n((";
    add("storage");
    bytes += "ctorch.storage\nUntypedStorage\n";
    add_items("",
              std::array<c10::IValue, 3>{std::to_string(index), "cpu",
                                         static_cast<std::int64_t>(tensor.nbytes())},
              "tQ");
    add(std::int64_t{0});
    add_items("(", tensor.sizes(), "t");
    add_items("(", stored_strides(tensor), "t");
    bytes += std::string(
                 "\x89"
                 "ccollections\nOrderedDict\n)Rctorch\n") +
             dtype_name(tensor.scalar_type()) + "\ntR";
  }

  std::unordered_map<const void*, std::size_t> records_;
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
  at::Tensor room;
  for (std::size_t i = 0; i < pickle.tensors.size() && !failure; ++i) {
    const at::Tensor values = as_stored(pickle.tensors[i], room);
    archive.writeRecord("data/" + std::to_string(i), values.const_data_ptr(), values.nbytes());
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
