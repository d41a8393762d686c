#include "mixed_training.hpp"

int main() {
  train([](torch::nn::Module&) {}, [](const auto& body) { body(); });
}
