#pragma once

#include <functional>

namespace torch::nn {
class Module;
}

/// `attach` gets the model before training, and `in_step` is to call each step's body.
void train(const std::function<void(torch::nn::Module&)>& attach,
           const std::function<void(const std::function<void()>&)>& in_step);
