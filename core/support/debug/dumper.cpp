#include "support/debug/dumper.hpp"

#include <looptap/plugin/files/atomic_file.hpp>
#include <looptap/plugin/files/names.hpp>
#include <looptap/plugin/text.hpp>
#include <looptap/plugin/threads.hpp>
#include <span>
#include <utility>

#include "support/files/numbered_files.hpp"
#include "support/text/module_names.hpp"

namespace looptap {

Dumper::Dumper(const looptap_tensors& table, DumperOptions options)
    : table_(table), options_(std::move(options)) {
  auto earlier = numbered_files(options_.folder, "dumps_", ".npz");
  if (!earlier.empty() && options_.if_exists == LOOPTAP_IF_EXISTS_ERROR) {
    throw Error(earlier.begin()->second.string() +
                " is from an earlier run; choose another folder, or set overwrite");
  }
  if (options_.if_exists == LOOPTAP_IF_EXISTS_OVERWRITE) {
    to_remove_ = std::move(earlier);
  } else if (!earlier.empty()) {
    next_number_ = earlier.rbegin()->first + 1;
  }
  AtomicFile::prepare_folder(options_.folder);
}

Dumper::~Dumper() = default;

void Dumper::begin_step(std::int64_t step, std::string prefix) {
  const std::scoped_lock lock(mutex_);
  step_ = step;
  prefix_ = std::move(prefix);
  order_ = 0;
  if (writer_.valid() && writer_.wait_for(std::chrono::seconds(0)) == std::future_status::ready) {
    wait_for_writer();
  }
}

void Dumper::see(const looptap_tensor_event& event) {
  const std::scoped_lock lock(mutex_);
  if (!step_) return;
  const bool is_root = *event.path == '\0';
  std::string stem = printable(redact(is_root ? event.type : event.path));
  if (is_root) file_.set_root(stem);
  if (event.call > 0) stem += ".call" + std::to_string(event.call);
  stem = prefix_ + stem + (event.moment == LOOPTAP_ON_OUTPUTS ? ".fwd" : ".bwd");
  for (const looptap_named_tensor& each : std::span(event.tensors, event.tensor_count)) {
    capture(join_path(stem, printable(redact(each.name))), each.tensor);
  }
}

void Dumper::capture(const std::string& key, const looptap_tensor* tensor) {
  const auto size_of = [&](const looptap_tensor* part) {
    return part != nullptr ? TensorRef(table_, part).info().host_bytes : 0;
  };
  const auto on_host = [&](const looptap_tensor* part) {
    const std::size_t size = size_of(part);
    DumpFile::Block block{TensorRef(table_, part).shape(),
                          std::make_unique_for_overwrite<char[]>(size), size};
    throw_if_failed(table_.copy_to_host(part, 0, block.bytes.get()));
    return block;
  };
  const SparseEntries sparse = TensorRef(table_, tensor).sparse_entries();
  const looptap_tensor* values = sparse.values ? sparse.values.get() : tensor;
  const std::size_t bytes = size_of(values) + size_of(sparse.indices.get());
  const auto is_over = [&] {
    return std::cmp_greater(bytes_being_written_ + file_.bytes() + bytes, options_.max_memory);
  };
  if (is_over()) wait_for_writer();
  if (is_over()) {  // this step goes on in the next file
    start_writing();
    wait_for_writer();
  }
  file_.add(key, TensorRef(table_, tensor).info(),
            {step_.value_or(0), order_++, on_host(values),
             sparse.indices ? std::optional(on_host(sparse.indices.get())) : std::nullopt});
}

void Dumper::end_step() {
  const std::scoped_lock lock(mutex_);
  if (!std::exchange(step_, std::nullopt)) return;
  ++steps_in_file_;
  // A file is full at half of max_memory, so that one can fill while the last is written.
  const bool is_full = options_.buffer_steps
                           ? steps_in_file_ >= *options_.buffer_steps
                           : std::cmp_greater_equal(2 * file_.bytes(), options_.max_memory);
  if (is_full) start_writing();
}

void Dumper::end_file() {
  const std::scoped_lock lock(mutex_);
  start_writing();
}

void Dumper::flush() {
  const std::scoped_lock lock(mutex_);
  start_writing();
  wait_for_writer();
}

void Dumper::start_writing() {
  steps_in_file_ = 0;
  if (file_.empty()) return;
  wait_for_writer();
  bytes_being_written_ = file_.bytes();
  writer_ = std::async(std::launch::async, [this, file = std::exchange(file_, {})]() mutable {
    become_background_thread("dump");
    write(std::exchange(file, {}));
  });
}

void Dumper::wait_for_writer() {
  bytes_being_written_ = 0;
  if (writer_.valid()) writer_.get();
}

void Dumper::write(const DumpFile& file) {
  const auto path = options_.folder / ("dumps_" + std::to_string(next_number_++) + ".npz");
  file.write(path);
  for (const auto& [number, earlier] : std::exchange(to_remove_, {})) {
    if (earlier != path) std::filesystem::remove(earlier);
  }
  ++files_written_;
  if (options_.on_written) options_.on_written(path);
}

}  // namespace looptap
