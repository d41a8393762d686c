// Loops with one everyday mistake each, which the variable FIXED puts right.
// tests/support/mistake_suite.py says which rule each breaks. A comment with the loop's name marks
// the line that a finding should give.
#include <torch/nn/modules/loss.h>
#include <torch/nn/utils/clip_grad.h>

#include "loops/everyday.hpp"

namespace loops::everyday {
namespace {

bool is_fixed() {
  static const bool is_set = std::getenv("FIXED") != nullptr;
  return is_set;
}

// The loss gets the wrong kind of value.

LOOP(mistake_softmax_twice) {
  const Classification job;
  optim::SGD optimizer(job.net->parameters(), 0.1);
  job.train(truth, steps, optimizer, [&](const Tensor& x, const Tensor& y) {
    Tensor scores = job.net->forward(x);
    if (!is_fixed()) scores = scores.softmax(1);
    return torch::cross_entropy_loss(scores, y);  // softmax_twice
  });
}

LOOP(mistake_softmax_layer) {
  nn::Sequential model = cnn();
  if (!is_fixed()) model->push_back(nn::Softmax(1));
  nn::CrossEntropyLoss criterion;
  optim::Adam optimizer(model->parameters(), 0.003);
  fit_batches(truth, steps, Images(), optimizer, [&](const Tensor& x, const Tensor& y) {
    return criterion(model->forward(x), y);  // softmax_layer
  });
}

LOOP(mistake_softmax_twice_by_hand) {
  Transformer model;
  optim::Adam optimizer(model.parameters(), 0.01);
  fit_batches(truth, steps, Text(), optimizer, [&](const Tensor& x, const Tensor& y) {
    const Tensor output = is_fixed() ? model.forward(x) : model.forward(x).softmax(-1);
    return -output.log_softmax(-1).gather(2, y.unsqueeze(2)).mean();  // softmax_twice_by_hand
  });
}

LOOP(mistake_sigmoid_twice) {
  nn::Sequential model = network(1);
  optim::SGD optimizer(model->parameters(), momentum());
  fit_epochs(truth, steps, *model, optimizer, [&](const Tensor& x, const Tensor& y) {
    Tensor logits = model->forward(x).select(1, 0);
    if (!is_fixed()) logits = logits.sigmoid();
    return F::binary_cross_entropy_with_logits(logits, (y < 5).to(torch::kFloat));  // sigmoid_twice
  });
}

LOOP(mistake_sigmoid_layer) {
  nn::Sequential model(std::make_shared<Recurrent>(1));
  if (!is_fixed()) model->push_back(nn::Sigmoid());
  nn::BCEWithLogitsLoss criterion;
  optim::Adam optimizer(model->parameters(), 0.01);
  fit_batches(truth, steps, Blobs(), optimizer, [&](const Tensor& x, const Tensor& y) {
    return criterion(model->forward(x).squeeze(1), (y < 5).to(torch::kFloat));  // sigmoid_layer
  });
}

LOOP(mistake_scores_for_nll) {
  Recurrent model;
  nn::NLLLoss criterion;
  optim::Adam optimizer(model.parameters(), 0.01);
  fit_batches(truth, steps, Blobs(), optimizer, [&](const Tensor& x, const Tensor& y) {
    const Tensor scores = model.forward(x);
    return criterion(is_fixed() ? scores.log_softmax(1) : scores, y);  // scores_for_nll
  });
}

LOOP(mistake_probabilities_for_nll) {
  nn::Sequential model = cnn();
  optim::Adam optimizer(model->parameters(), 0.003);
  fit_batches(truth, steps, Images(), optimizer, [&](const Tensor& x, const Tensor& y) {
    const Tensor scores = model->forward(x);
    const Tensor output = is_fixed() ? scores.log_softmax(1) : scores.softmax(1);
    return torch::nll_loss(output, y);  // probabilities_for_nll
  });
}

LOOP(mistake_probabilities_for_kl) {
  const Blobs data;
  nn::Sequential student = network();
  optim::Adam optimizer(student->parameters(), 0.003);
  fit_batches(truth, steps, data, optimizer, [&](const Tensor& x, const Tensor&) {
    const Tensor wanted = (x.mm(data.centres.t()) / 8).softmax(1);
    const Tensor scores = student->forward(x) / 2;
    const Tensor output = is_fixed() ? scores.log_softmax(1) : scores.softmax(1);
    return F::kl_div(output, wanted, torch::kBatchMean);  // probabilities_for_kl
  });
}

LOOP(mistake_scores_for_kl) {
  const Blobs data;
  nn::Sequential student = network();
  if (is_fixed()) student->push_back(nn::LogSoftmax(1));
  nn::KLDivLoss criterion(nn::KLDivLossOptions().reduction(torch::kBatchMean));
  optim::Adam optimizer(student->parameters());
  fit_batches(truth, steps, data, optimizer, [&](const Tensor& x, const Tensor&) {
    const Tensor wanted = (x.mm(data.centres.t()) / 8).softmax(1);
    return criterion(student->forward(x), wanted);  // scores_for_kl
  });
}

LOOP(mistake_softmax_over_batch) {
  nn::Sequential model = network();
  optim::SGD optimizer(model->parameters(), momentum());
  fit_batches(truth, steps, Blobs(), optimizer, [&](const Tensor& x, const Tensor& y) {
    return F::nll_loss(model->forward(x).log_softmax(is_fixed() ? 1 : 0), y);  // softmax_over_batch
  });
}

// Prediction and target broadcast.

LOOP(mistake_broadcast) {
  nn::Sequential model = regressor();
  optim::Adam optimizer(model->parameters(), 0.01);
  fit(truth, steps, optimizer, [&](int) {
    const Tensor x = torch::rand({64, 8});
    const Tensor y = x.sum(1, /*keepdim=*/is_fixed());
    return (model->forward(x) - y).square().mean();  // broadcast
  });
}

LOOP(mistake_broadcast_in_mse) {
  Recurrent model(1);
  optim::Adam optimizer(model.parameters(), 0.01);
  fit(truth, steps, optimizer, [&](int) {
    const Tensor x = torch::randn({32, 32});
    const Tensor y = x.slice(1, 24).mean(1, /*keepdim=*/is_fixed());
    return torch::mse_loss(model.forward(x), y);  // broadcast_in_mse
  });
}

/// The value of an action, as in Q-learning. Here the target has the extra dimension.
LOOP(mistake_broadcast_in_huber) {
  nn::Sequential values = network(2);
  nn::SmoothL1Loss criterion;
  optim::Adam optimizer(values->parameters(), 0.003);
  fit(truth, steps, optimizer, [&](int) {
    const Tensor states = torch::randn({48, 32});
    const Tensor actions = torch::randint(2, {48, 1}, torch::kLong);
    const Tensor rewards = states.gather(1, actions);
    const Tensor chosen = values->forward(states).gather(1, actions).squeeze(1);
    return criterion(chosen, is_fixed() ? rewards.squeeze(1) : rewards);  // broadcast_in_huber
  });
}

LOOP(mistake_broadcast_advantages) {
  nn::Sequential model = network(11);  // ten actions, and the state's value
  optim::Adam optimizer(model->parameters(), 0.003);
  fit_batches(truth, steps, Blobs(), optimizer, [&](const Tensor& states, const Tensor& best) {
    const Tensor output = model->forward(states);
    const Tensor policy = output.slice(1, 0, 10).log_softmax(1);
    const Tensor actions = policy.exp().multinomial(1);
    const Tensor errors = (actions == best.unsqueeze(1)).to(torch::kFloat) - output.slice(1, 10);
    const Tensor advantages = is_fixed() ? errors.detach().squeeze(1) : errors.detach();
    const Tensor taken = policy.gather(1, actions).squeeze(1);
    return errors.square().mean() - (taken * advantages).mean();  // broadcast_advantages
  });
}

// An update uses old gradients.

LOOP(mistake_no_zero_grad) {
  const Classification job;
  optim::SGD optimizer(job.net->parameters(), 0.1);
  job.run(truth, steps, [&](const Tensor& x, const Tensor& y) {
    if (is_fixed()) optimizer.zero_grad();
    const Tensor loss = job.loss(x, y);
    loss.backward();
    optimizer.step();  // no_zero_grad
    return loss.item<double>();
  });
}

LOOP(mistake_zero_grad_each_epoch) {
  nn::Sequential model = cnn();
  optim::Adam optimizer(model->parameters(), 0.003);
  each_batch(truth, steps, Images(), [&](const Tensor& x, const Tensor& y) {
    if (is_fixed() || current_step % 30 == 0) optimizer.zero_grad();
    const Tensor loss = F::cross_entropy(model->forward(x), y);
    loss.backward();
    optimizer.step();  // zero_grad_each_epoch
    return loss.item<double>();
  });
}

LOOP(mistake_one_optimizer_not_cleared) {
  Recurrent model;
  optim::Adam of_rnn(model.rnn->parameters(), 0.01);
  optim::Adam of_head(model.head->parameters(), 0.01);
  each_batch(truth, steps, Blobs(), [&](const Tensor& x, const Tensor& y) {
    if (is_fixed()) of_rnn.zero_grad();
    of_head.zero_grad();
    const Tensor loss = F::cross_entropy(model.forward(x), y);
    loss.backward();
    of_rnn.step();  // one_optimizer_not_cleared
    of_head.step();
    return loss.item<double>();
  });
}

LOOP(mistake_stale_by_hand) {
  nn::Sequential model = network();
  each_batch(truth, steps, Blobs(), [&](const Tensor& x, const Tensor& y) {
    const Tensor loss = F::cross_entropy(model->forward(x), y);
    loss.backward();
    const torch::NoGradGuard no_gradients;
    for (Tensor& weight : model->parameters()) {
      weight -= 0.05 * weight.grad();  // stale_by_hand
      if (is_fixed()) weight.grad().zero_();
    }
    return loss.item<double>();
  });
}

// Parameters get gradients and never change.

LOOP(mistake_only_head_trained) {
  const Classification job;
  optim::SGD optimizer(is_fixed() ? job.net->parameters() : job.net->head->parameters(), 0.1);
  job.train(truth, steps, optimizer, [&](const Tensor& x, const Tensor& y) {
    return torch::cross_entropy_loss(job.net->forward(x), y);  // only_head_trained
  });
}

LOOP(mistake_group_left_out) {
  struct Net : nn::Module {
    nn::Linear backbone = register_module("backbone", nn::Linear(16, 64));
    nn::Linear reduce = register_module("reduce", nn::Linear(64, 16));
    nn::Linear head = register_module("head", nn::Linear(16, 1));
  } net;
  optim::SGD optimizer(net.head->parameters(), momentum());
  optimizer.add_param_group(
      {net.backbone->parameters(), std::make_unique<optim::SGDOptions>(momentum(1e-3))});
  if (is_fixed()) optimizer.add_param_group(net.reduce->parameters());
  fit(truth, steps, optimizer, [&](int) {
    const Tensor x = torch::randn({64, 16});
    const Tensor output = net.head(net.reduce(net.backbone(x).relu()));  // group_left_out
    return torch::mse_loss(output, x.mean(1, true));
  });
}

LOOP(mistake_unregistered) {
  const Classification job(/*registers_body=*/is_fixed());
  optim::SGD optimizer(job.net->parameters(), 0.1);
  job.train(truth, steps, optimizer, [&](const Tensor& x, const Tensor& y) {
    return torch::cross_entropy_loss(job.net->forward(x), y);  // unregistered
  });
}

LOOP(mistake_plain_list) {
  struct Stack : nn::Module {
    std::vector<nn::Linear> layers;
    nn::Linear head = register_module("head", nn::Linear(32, 10));

    Stack() {
      for (const char* name : {"first", "second"}) {
        layers.emplace_back(32, 32);
        if (is_fixed()) register_module(name, layers.back());
      }
    }
    Tensor forward(Tensor x) {
      for (nn::Linear& layer : layers) x = layer(x).relu();  // plain_list
      return head(x);
    }
  } model;
  optim::Adam optimizer(model.parameters(), 0.003);
  fit_epochs(truth, steps, model, optimizer, [&](const Tensor& x, const Tensor& y) {
    return F::cross_entropy(model.forward(x), y);
  });
}

LOOP(mistake_head_replaced) {
  struct Net : nn::Module {
    nn::Linear body = register_module("body", nn::Linear(32, 64));
    nn::Linear head = register_module("head", nn::Linear(64, 10));
  } net;
  auto optimizer = std::make_unique<optim::SGD>(net.parameters(), momentum());
  net.head = net.replace_module("head", nn::Linear(64, 10));
  if (is_fixed()) optimizer = std::make_unique<optim::SGD>(net.parameters(), momentum());
  fit_epochs(truth, steps, net, *optimizer, [&](const Tensor& x, const Tensor& y) {
    return F::cross_entropy(net.head(net.body(x).relu()), y);  // head_replaced
  });
}

LOOP(mistake_model_copied) {
  const nn::Sequential original = cnn();
  auto optimizer = std::make_unique<optim::Adam>(original->parameters(), 0.003);
  const auto model = std::dynamic_pointer_cast<nn::SequentialImpl>(original->clone());
  if (is_fixed()) optimizer = std::make_unique<optim::Adam>(model->parameters(), 0.003);
  fit_batches(truth, steps, Images(), *optimizer, [&](const Tensor& x, const Tensor& y) {
    return F::cross_entropy(model->forward(x), y);  // model_copied
  });
}

LOOP(mistake_no_step) {
  const Classification job;
  optim::SGD optimizer(job.net->parameters(), 0.1);
  job.run(truth, steps, [&](const Tensor& x, const Tensor& y) {
    optimizer.zero_grad();
    const Tensor loss = job.loss(x, y);
    loss.backward();  // no_step
    if (is_fixed()) optimizer.step();
    return loss.item<double>();
  });
}

// The calls come in the wrong order.

LOOP(mistake_zero_before_step) {
  const Classification job;
  optim::SGD optimizer(job.net->parameters(), 0.1);
  job.run(truth, steps, [&](const Tensor& x, const Tensor& y) {
    optimizer.zero_grad();
    const Tensor loss = job.loss(x, y);
    loss.backward();
    if (!is_fixed()) optimizer.zero_grad();  // zero_before_step
    optimizer.step();
    return loss.item<double>();
  });
}

LOOP(mistake_clip_before_backward) {
  Recurrent model;
  optim::Adam optimizer(model.parameters(), 0.01);
  each_batch(truth, steps, Blobs(), [&](const Tensor& x, const Tensor& y) {
    optimizer.zero_grad();
    const Tensor loss = F::cross_entropy(model.forward(x), y);
    if (!is_fixed()) nn::utils::clip_grad_norm_(model.parameters(), 0.5);  // clip_before_backward
    loss.backward();
    if (is_fixed()) nn::utils::clip_grad_norm_(model.parameters(), 0.5);
    optimizer.step();
    return loss.item<double>();
  });
}

LOOP(mistake_clip_after_step) {
  Transformer model;
  optim::Adam optimizer(model.parameters(), 0.01);
  each_batch(truth, steps, Text(), [&](const Tensor& x, const Tensor& y) {
    const Tensor loss = F::cross_entropy(model.forward(x).flatten(0, 1), y.flatten());
    optimizer.zero_grad();
    loss.backward();
    if (is_fixed()) nn::utils::clip_grad_norm_(model.parameters(), 1);
    optimizer.step();
    if (!is_fixed()) nn::utils::clip_grad_norm_(model.parameters(), 1);  // clip_after_step
    return loss.item<double>();
  });
}

LOOP(mistake_clip_values_after_step) {
  nn::Sequential model = network();
  const std::vector<Tensor> weights = model->parameters();
  optim::SGD optimizer(weights, momentum());
  each_batch(truth, steps, Blobs(), [&](const Tensor& x, const Tensor& y) {
    const Tensor loss = F::cross_entropy(model->forward(x), y);
    loss.backward();
    if (is_fixed()) nn::utils::clip_grad_value_(weights, 0.05);
    optimizer.step();
    if (!is_fixed()) nn::utils::clip_grad_value_(weights, 0.05);  // clip_values_after_step
    optimizer.zero_grad();
    return loss.item<double>();
  });
}

// The model is in the wrong mode.

LOOP(mistake_no_train) {
  const Classification job;
  optim::SGD optimizer(job.net->parameters(), 0.1);
  each_batch(truth, steps, job, [&](const Tensor& x, const Tensor& y) {
    const double loss = update(optimizer, F::cross_entropy(job.net->forward(x), y));  // no_train
    if (!ends_epoch(50)) return loss;
    const torch::NoGradGuard no_gradients;
    job.net->eval();
    job.accuracy(job.net->forward(job.inputs.slice(0, 6144)));
    if (is_fixed()) job.net->train();
    return loss;
  });
}

/// The model was last used for inference.
LOOP(mistake_loaded_in_eval_mode) {
  Transformer model;
  model.eval();
  if (is_fixed()) model.train();
  optim::Adam optimizer(model.parameters(), 0.01);
  fit_batches(truth, steps, Text(), optimizer, [&](const Tensor& x, const Tensor& y) {
    return F::cross_entropy(model.forward(x).transpose(1, 2), y);  // loaded_in_eval_mode
  });
}

LOOP(mistake_no_eval) {
  const Classification job;
  optim::SGD optimizer(job.net->parameters(), 0.1);
  each_batch(truth, steps, job, [&](const Tensor& x, const Tensor& y) {
    const double loss = update(optimizer, job.loss(x, y));
    if (!ends_epoch(50)) return loss;
    const torch::NoGradGuard no_gradients;
    if (is_fixed()) job.net->eval();
    job.accuracy(job.net->forward(job.inputs.slice(0, 6144)));  // no_eval
    job.net->train();
    return loss;
  });
}

LOOP(mistake_validation_as_training) {
  const Classification job;
  optim::SGD optimizer(job.net->parameters(), 0.1);
  each_batch(truth, steps, job, [&](const Tensor& x, const Tensor& y) {
    const double loss = update(optimizer, job.loss(x, y));
    const torch::AutoGradMode mode(!is_fixed());
    job.net->train(!is_fixed());
    for (int i = 0; i < (ends_epoch(140) ? 3 : 0); ++i) {
      const auto [inputs, labels] = job.batch();
      (job.net->forward(inputs).argmax(1) == labels).sum();  // validation_as_training
    }
    job.net->train();
    return loss;
  });
}

LOOP(mistake_no_eval_with_batch_norm) {
  const Images data;
  nn::Sequential model = cnn(/*has_norm=*/true);
  optim::SGD optimizer(model->parameters(), momentum());
  each_batch(truth, steps, data, [&](const Tensor& x, const Tensor& y) {
    model->train();
    const double loss = update(optimizer, F::cross_entropy(model->forward(x), y));
    if (!ends_epoch(50)) return loss;
    if (is_fixed()) model->eval();
    const torch::InferenceMode inference;
    for (int i = 0; i < 4; ++i) {
      const auto [inputs, labels] = data.batch();
      (model->forward(inputs).argmax(1) == labels).sum().item<int>();  // no_eval_with_batch_norm
    }
    return loss;
  });
}

LOOP(mistake_dropout_ignores_mode) {
  struct Net : nn::Module {
    nn::Linear body = register_module("body", nn::Linear(32, 64));
    nn::Linear head = register_module("head", nn::Linear(64, 10));

    Tensor forward(const Tensor& x) {
      const bool drops = is_fixed() ? is_training() : true;
      return head(torch::dropout(body(x).relu(), 0.5, drops));  // dropout_ignores_mode
    }
  } model;
  optim::SGD optimizer(model.parameters(), momentum());
  fit_epochs(truth, steps, model, optimizer, [&](const Tensor& x, const Tensor& y) {
    return F::cross_entropy(model.forward(x), y);
  });
}

// Graphs are built for nothing.

LOOP(mistake_rollout_with_graph) {
  nn::Sequential model = regressor();
  fit_rollouts(truth, steps, model, 4000, [&](const Tensor& state) {
    const torch::AutoGradMode mode(!is_fixed());
    return model->forward(state);  // rollout_with_graph
  });
}

LOOP(mistake_evaluation_with_graph) {
  const Images data;
  nn::Sequential model = cnn(/*has_norm=*/true);
  optim::SGD optimizer(model->parameters(), momentum());
  each_batch(truth, steps, data, [&](const Tensor& x, const Tensor& y) {
    const double loss = update(optimizer, F::cross_entropy(model->forward(x), y));
    if (!ends_epoch(50)) return loss;
    const torch::AutoGradMode mode(!is_fixed());
    model->eval();
    for (int i = 0; i < 20; ++i) {
      const auto [inputs, labels] = data.batch();
      F::cross_entropy(model->forward(inputs), labels).item<double>();  // evaluation_with_graph
    }
    model->train();
    return loss;
  });
}

// The inputs are on the wrong scale.

LOOP(mistake_raw_inputs) {
  nn::Sequential model = network();
  optim::SGD optimizer(model->parameters(), momentum());
  fit_epochs(truth, steps, *model, optimizer, [&](const Tensor& x, const Tensor& y) {
    const Tensor raw = (40 * x) + 128;
    return F::cross_entropy(model->forward(is_fixed() ? (raw - 128) / 40 : raw), y);  // raw_inputs
  });
}

LOOP(mistake_raw_regression_inputs) {
  nn::Sequential model = regressor();
  optim::Adam optimizer(model->parameters(), 0.01);
  fit(truth, steps, optimizer, [&](int) {
    const Tensor x = torch::rand({64, 8});
    const Tensor output = model->forward(is_fixed() ? x : x * 255);  // raw_regression_inputs
    return (output - x.sum(1, true)).square().mean();
  });
}

LOOP(mistake_raw_pixels) {
  nn::Sequential model = cnn();
  optim::SGD optimizer(model->parameters(), momentum(0.03));
  fit_batches(truth, steps, Images(), optimizer, [&](const Tensor& x, const Tensor& y) {
    const Tensor pixels = (255 * x).to(torch::kByte).to(torch::kFloat);
    return F::cross_entropy(model->forward(is_fixed() ? pixels / 255 : pixels), y);  // raw_pixels
  });
}

LOOP(mistake_evaluation_unscaled) {
  const Images data;
  nn::Sequential model = cnn();
  optim::Adam optimizer(model->parameters(), 0.003);
  each_batch(truth, steps, data, [&](const Tensor& x, const Tensor& y) {
    const double loss = update(optimizer, F::cross_entropy(model->forward(x), y));
    if (!ends_epoch(50)) return loss;
    const torch::NoGradGuard no_gradients;
    const auto [inputs, labels] = data.batch(200);
    Tensor pixels = (255 * inputs).to(torch::kByte).to(torch::kFloat);
    if (is_fixed()) pixels /= 255;
    model->eval();
    F::cross_entropy(model->forward(pixels), labels).item<double>();  // evaluation_unscaled
    model->train();
    return loss;
  });
}

// The batches are not drawn at random.

LOOP(mistake_sorted_classes) {
  const Examples all = Blobs().batch(3200);
  const Tensor batches =
      (is_fixed() ? torch::randperm(3200) : all.targets.argsort()).view({-1, 32});
  nn::Sequential model = network();
  optim::SGD optimizer(model->parameters(), momentum());
  fit(truth, steps, optimizer, [&](int step) {
    const Tensor x = all.inputs.index_select(0, batches[step % 100]);
    const Tensor y = all.targets.index_select(0, batches[step % 100]);
    return F::cross_entropy(model->forward(x), y);  // sorted_classes
  });
}

LOOP(mistake_positives_then_negatives) {
  const Tensor labels = torch::cat({torch::ones({800, 1}), torch::zeros({800, 1})});
  const Tensor inputs = torch::randn({1600, 32}) + (0.6 * labels) - 0.3;
  const Tensor batches = (is_fixed() ? torch::randperm(1600) : torch::arange(1600)).view({-1, 32});
  Recurrent model(1);
  nn::BCEWithLogitsLoss criterion;
  optim::Adam optimizer(model.parameters(), 0.01);
  fit(truth, steps, optimizer, [&](int step) {
    const Tensor scores = model.forward(inputs.index_select(0, batches[step % 50]));
    const Tensor y = labels.index_select(0, batches[step % 50]);
    return criterion(scores, y);  // positives_then_negatives
  });
}

LOOP(mistake_same_batch) {
  const Classification job;
  optim::SGD optimizer(job.net->parameters(), 0.1);
  job.train(truth, steps, optimizer, [&](const Tensor&, const Tensor&) {
    const Tensor rows = is_fixed() ? torch::randint(6144, {64}, torch::kLong) : torch::arange(64);
    const Tensor x = job.inputs.index_select(0, rows);
    return F::cross_entropy(job.net->forward(x), job.labels.index_select(0, rows));  // same_batch
  });
}

// The loss stays that of guessing.

LOOP(mistake_loss_never_falls) {
  const Classification job;
  optim::SGD optimizer(job.net->parameters(), is_fixed() ? 0.1 : 1e-5);
  job.train(truth, steps, optimizer, [&](const Tensor& x, const Tensor& y) {
    return torch::cross_entropy_loss(job.net->forward(x), y);  // loss_never_falls
  });
}

LOOP(mistake_labels_shuffled) {
  nn::Sequential model = network();
  optim::SGD optimizer(model->parameters(), momentum());
  fit_epochs(truth, steps, *model, optimizer, [&](const Tensor& x, const Tensor& y) {
    const Tensor labels = is_fixed() ? y : y.index_select(0, torch::randperm(y.size(0)));
    return F::cross_entropy(model->forward(x), labels);  // labels_shuffled
  });
}

LOOP(mistake_labels_of_other_rows) {
  const Examples all = Blobs().batch(20000);
  const Tensor labels = (all.targets < 5).to(torch::kFloat).unsqueeze(1);
  nn::Sequential model = network(1);
  optim::Adam optimizer(model->parameters());
  fit(truth, steps, optimizer, [&](int step) {
    const Tensor rows = torch::randint(20000, {64}, torch::kLong);
    const Tensor in_order = (torch::arange(64) + (64 * step)) % 20000;
    const Tensor y = labels.index_select(0, is_fixed() ? rows : in_order);
    const Tensor chances = model->forward(all.inputs.index_select(0, rows)).sigmoid();
    return torch::binary_cross_entropy(chances, y);  // labels_of_other_rows
  });
}

// The updates are too small.

LOOP(mistake_rate_too_low) {
  nn::Sequential model = network();
  optim::SGD optimizer(model->parameters(), momentum(is_fixed() ? 0.01 : 1e-8));
  each_batch(truth, steps, Blobs(), [&](const Tensor& x, const Tensor& y) {
    optimizer.zero_grad();
    const Tensor loss = F::cross_entropy(model->forward(x), y);
    loss.backward();
    optimizer.step();  // rate_too_low
    return loss.item<double>();
  });
}

LOOP(mistake_scheduler_each_batch) {
  nn::Sequential model = network();
  optim::SGD optimizer(model->parameters(), momentum());
  optim::StepLR scheduler(optimizer, 4, 0.1);
  each_batch(truth, steps, Blobs(), [&](const Tensor& x, const Tensor& y) {
    optimizer.zero_grad();
    const Tensor loss = F::cross_entropy(model->forward(x), y);
    loss.backward();
    optimizer.step();  // scheduler_each_batch
    if (!is_fixed() || ends_epoch(30)) scheduler.step();
    return loss.item<double>();
  });
}

LOOP(mistake_decay_each_batch) {
  nn::Sequential model = cnn();
  double rate = 0.003;
  optim::Adam optimizer(model->parameters(), rate);
  each_batch(truth, steps, Images(), [&](const Tensor& x, const Tensor& y) {
    optimizer.zero_grad();
    const Tensor loss = F::cross_entropy(model->forward(x), y);
    loss.backward();
    optimizer.step();  // decay_each_batch
    if (!is_fixed() || ends_epoch(30)) rate *= 0.8;
    set_rate(optimizer, rate);
    return loss.item<double>();
  });
}

// A layer's units are all alike.

LOOP(mistake_constant_weights) {
  nn::Sequential model = regressor();
  if (!is_fixed()) {
    for (const Tensor& weight : model->parameters()) nn::init::constant_(weight, 0.01);
  }
  optim::SGD optimizer(model->parameters(), momentum(0.03));
  fit(truth, steps, optimizer, [&](int) {
    const Tensor x = torch::randn({64, 8});
    const Tensor y = x.slice(1, 0, 1) + x.slice(1, 1, 2).abs();
    return torch::mse_loss(model->forward(x), y);  // constant_weights
  });
}

LOOP(mistake_constant_filters) {
  nn::Sequential model = cnn();
  if (!is_fixed()) {
    for (const Tensor& each : model->parameters()) each.detach().fill_(each.dim() > 1 ? 0.1 : 0);
  }
  optim::Adam optimizer(model->parameters(), 0.003);
  fit_batches(truth, steps, Images(), optimizer, [&](const Tensor& x, const Tensor& y) {
    return F::cross_entropy(model->forward(x), y);  // constant_filters
  });
}

LOOP(mistake_zero_weights) {
  const auto start = [](torch::IntArrayRef shape) {
    return (is_fixed() ? 0.1 * torch::randn(shape) : torch::zeros(shape)).requires_grad_();
  };
  const Tensor first = start({32, 16});
  const Tensor second = start({16, 10});
  optim::SGD optimizer(std::vector{first, second}, momentum(0.05));
  fit_batches(truth, steps, Blobs(), optimizer, [&](const Tensor& x, const Tensor& y) {
    return F::cross_entropy(x.mm(first).sigmoid().mm(second), y);  // zero_weights
  });
}

// The network dies.

LOOP(mistake_rate_too_high) {
  torch::manual_seed(3);  // whether it dies depends on the seed
  Classification().train_at(truth, steps, is_fixed() ? 0.1 : 10);
}

LOOP(mistake_collapse) { fit_relu_stack(truth, steps, is_fixed() ? 0.1 : 3); }

LOOP(mistake_collapse_at_lower_rate) {
  fit_relu_stack(truth, steps, is_fixed() ? 0.1 : 1, /*seed=*/0);
}

}  // namespace
}  // namespace loops::everyday
