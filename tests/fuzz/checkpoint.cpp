// The ZIP around it is LibTorch's to parse, so the input is a checkpoint's pickle.
#include <caffe2/serialize/inline_container.h>

#include <looptap/torch/checkpoint.hpp>

#include "fuzzing.hpp"

void fuzzing::read_input(const std::string& bytes) {
  {
    caffe2::serialize::PyTorchStreamWriter archive("fuzz.pt");
    archive.writeRecord("data.pkl", bytes.data(), bytes.size());
    const std::string storage(256, '\1');
    for (const char* name : {"data/0", "data/1"})
      archive.writeRecord(name, storage.data(), storage.size());
  }
  looptap::read_checkpoint("fuzz.pt");
}
