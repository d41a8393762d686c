// Sound loops that look like those of mistakes.cpp.
#include <torch/csrc/autograd/autograd.h>
#include <torch/nn/modules/normalization.h>
#include <torch/nn/utils/clip_grad.h>
#include <torch/optim/lbfgs.h>

#include <numbers>

#include "loops/everyday.hpp"

namespace loops::everyday {
namespace {

/// The best classifier of these points at a noise of 3, as if from a checkpoint.
nn::Linear pretrained(const Blobs& data) {
  nn::Linear model(32, 10);
  model->weight.detach().copy_(data.centres / 9);
  model->bias.detach().copy_(data.centres.square().sum(1) / -18);
  return model;
}

void freeze(const nn::Module& module) {
  for (const Tensor& each : module.parameters()) each.requires_grad_(false);
}

void fit_classes(Truth& truth, int steps, nn::Sequential model) {
  optim::SGD optimizer(model->parameters(), momentum());
  fit_epochs(truth, steps, *model, optimizer, cross_entropy_of(model));
}

// The loops that the mistakes were made in.

LOOP(alike_classifier) { Classification().train_at(truth, steps, 0.1); }

LOOP(alike_scheduled) { fit_classes(truth, steps, network()); }

LOOP(alike_binary) {
  nn::Sequential model = network(1);
  optim::SGD optimizer(model->parameters(), momentum());
  fit_epochs(truth, steps, *model, optimizer, [&](const Tensor& x, const Tensor& y) {
    const Tensor logits = model->forward(x).select(1, 0);
    return F::binary_cross_entropy_with_logits(logits, (y < 5).to(torch::kFloat));
  });
}

LOOP(alike_regression) {
  nn::Sequential model = regressor();
  optim::Adam optimizer(model->parameters(), 0.01);
  fit(truth, steps, optimizer, [&](int) {
    const Tensor x = torch::rand({64, 8});
    return (model->forward(x) - x.sum(1, true)).square().mean();
  });
}

LOOP(alike_relu_stack) { fit_relu_stack(truth, steps, 0.1); }

/// In training mode, which means nothing to this model. The rounds are short.
LOOP(alike_rollout) {
  nn::Sequential model = regressor();
  fit_rollouts(truth, steps, model, 50, [&](const Tensor& state) {
    const torch::NoGradGuard no_gradients;
    return model->forward(state);
  });
}

// Like loss_input.

LOOP(alike_log_softmax_first) {
  nn::Sequential model = cnn();
  model->push_back(nn::LogSoftmax(1));
  optim::Adam optimizer(model->parameters(), 0.003);
  fit_batches(truth, steps, Images(), optimizer, cross_entropy_of(model));
}

/// Time comes first, so the softmax is over dimension 0.
LOOP(alike_attention) {
  struct Net : nn::Module {
    nn::Linear votes = register_module("votes", nn::Linear(32, 10));
    nn::Linear score = register_module("score", nn::Linear(32, 1));
  } net;
  optim::Adam optimizer(net.parameters(), 0.01);
  fit_batches(truth, steps, Blobs(), optimizer, [&](const Tensor& x, const Tensor& y) {
    const Tensor moments = x + torch::randn({5, 64, 32});
    return F::cross_entropy((net.score(moments).softmax(0) * net.votes(moments)).sum(0), y);
  });
}

LOOP(alike_soft_targets) {
  const Blobs data;
  nn::Linear teacher = pretrained(data);
  freeze(*teacher);
  nn::Sequential student = network();
  optim::Adam optimizer(student->parameters(), 0.003);
  fit_batches(truth, steps, data, optimizer, [&](const Tensor& x, const Tensor&) {
    return F::cross_entropy(student->forward(x), teacher(x).softmax(1));
  });
}

/// Picks the value of each action that was taken.
LOOP(alike_nll_as_gather) {
  nn::Sequential values = network(2);
  optim::Adam optimizer(values->parameters(), 0.003);
  fit(truth, steps, optimizer, [&](int) {
    const Tensor states = torch::randn({64, 32});
    const Tensor actions = torch::randint(2, {64}, torch::kLong);
    const Tensor chosen =
        -torch::nll_loss(values->forward(states), actions, {}, at::Reduction::None);
    return torch::mse_loss(chosen, states.gather(1, actions.unsqueeze(1)).squeeze(1));
  });
}

/// The scores go to a sigmoid, and also to a loss that takes logits.
LOOP(alike_focal_loss) {
  nn::Sequential model = network(1);
  optim::Adam optimizer(model->parameters(), 0.003);
  fit_batches(truth, steps, Blobs(), optimizer, [&](const Tensor& x, const Tensor& labels) {
    const Tensor scores = model->forward(x).squeeze(1);
    const Tensor y = (labels < 2).to(torch::kFloat);
    const Tensor losses =
        torch::binary_cross_entropy_with_logits(scores, y, {}, {}, at::Reduction::None);
    return ((scores.sigmoid() - y).square() * losses).mean();
  });
}

// Like loss_broadcast.

LOOP(alike_pairwise) {
  nn::Sequential model = network(1);
  optim::Adam optimizer(model->parameters(), 0.003);
  fit_batches(truth, steps, Blobs(), optimizer, [&](const Tensor& x, const Tensor& y) {
    const Tensor scores = model->forward(x);
    return torch::softplus(scores.squeeze(1) - scores).masked_select(y.unsqueeze(1) > y).mean();
  });
}

LOOP(alike_contrastive) {
  nn::Sequential model = network(16);
  optim::Adam optimizer(model->parameters(), 0.003);
  fit_batches(truth, steps, Blobs(), optimizer, [&](const Tensor& x, const Tensor&) {
    const Tensor left = model->forward(x + (0.5 * torch::randn_like(x)));
    const Tensor right = model->forward(x + (0.5 * torch::randn_like(x)));
    const Tensor lengths = left.square().sum(1, true) + right.square().sum(1);
    return F::cross_entropy((2 * left.mm(right.t())) - lengths, torch::arange(64));
  });
}

/// As in distributional Q-learning: each quantile against each sample of the target.
LOOP(alike_quantiles) {
  nn::Sequential model = network(8);
  const Tensor levels = (torch::arange(8).unsqueeze(1) + 0.5) / 8;
  optim::Adam optimizer(model->parameters(), 0.003);
  fit(truth, steps, optimizer, [&](int) {
    const Tensor x = torch::randn({32, 32});
    const Tensor samples = x.slice(1, 0, 1) + (0.3 * torch::randn({32, 8}));
    const Tensor errors = samples.unsqueeze(1) - model->forward(x).unsqueeze(2);
    return ((levels - (errors < 0).to(torch::kFloat)) * errors).mean();
  });
}

/// Draws the embeddings' lengths to 1.
LOOP(alike_scalar_target) {
  nn::Sequential model = network(8);
  optim::Adam optimizer(model->parameters(), 0.003);
  fit_batches(truth, steps, Blobs(), optimizer, [&](const Tensor& x, const Tensor&) {
    return torch::mse_loss(model->forward(x).norm(2, 1), torch::ones({}));
  });
}

// Like stale_gradients and call_order.

LOOP(alike_accumulation) {
  const Blobs data;
  nn::Sequential model = network();
  optim::SGD optimizer(model->parameters(), momentum());
  each_step(truth, steps, [&] {
    Tensor loss;
    for (int part = 0; part < 4; ++part) {
      const auto [x, y] = data.batch(16);
      loss = F::cross_entropy(model->forward(x), y) / 4;
      loss.backward();
    }
    optimizer.step();
    optimizer.zero_grad(/*set_to_none=*/false);
    return loss.item<double>();
  });
}

/// The generator's pass leaves gradients in the critic, whose loss stays that of guessing.
LOOP(alike_gan) {
  nn::Linear generator(4, 2);
  nn::Sequential critic = deep_mlp<nn::LeakyReLU>(2, 1, 1);
  const auto options = optim::AdamOptions(0.01).betas({0.5, 0.999});
  optim::Adam of_generator(generator->parameters(), options);
  optim::Adam of_critic(critic->parameters(), options);
  const auto judge = [&](const Tensor& points, double label) {
    return F::binary_cross_entropy_with_logits(critic->forward(points),
                                               torch::full({64, 1}, label));
  };
  each_step(truth, steps, [&] {
    const Tensor fake = generator(torch::randn({64, 4}));
    update(of_generator, judge(fake, 1));
    const Tensor real = (0.5 * torch::randn({64, 2})) + 1;
    return update(of_critic, (judge(real, 1) + judge(fake.detach(), 0)) / 2);
  });
}

LOOP(alike_norm_for_the_log) {
  nn::Sequential model = network();
  optim::SGD optimizer(model->parameters(), momentum());
  each_batch(truth, steps, Blobs(), [&](const Tensor& x, const Tensor& y) {
    const double loss = update(optimizer, F::cross_entropy(model->forward(x), y));
    nn::utils::clip_grad_norm_(model->parameters(), INFINITY);
    return loss;
  });
}

LOOP(alike_lbfgs) {
  const Examples all = Blobs().batch(256, 3);
  nn::Linear model(32, 10);
  optim::LBFGS optimizer(
      model->parameters(),
      optim::LBFGSOptions().max_iter(4).history_size(5).line_search_fn("strong_wolfe"));
  const auto closure = [&] {
    optimizer.zero_grad();
    Tensor loss =
        F::cross_entropy(model(all.inputs), all.targets) + (1e-3 * model->weight.square().sum());
    loss.backward();
    return loss;
  };
  each_step(truth, steps, [&] { return optimizer.step(closure).item<double>(); });
}

LOOP(alike_clipped) {
  Recurrent model;
  optim::Adam optimizer(model.parameters(), 0.01);
  each_batch(truth, steps, Blobs(), [&](const Tensor& x, const Tensor& y) {
    const Tensor loss = F::cross_entropy(model.forward(x), y);
    optimizer.zero_grad();
    loss.backward();
    nn::utils::clip_grad_norm_(model.parameters(), 0.5);
    optimizer.step();
    // The norms are logged after the update, and nothing is clipped by that.
    for (const Tensor& each : model.parameters()) each.grad().norm().item<double>();
    return loss.item<double>();
  });
}

// Like never_updated.

LOOP(alike_update_by_hand) {
  nn::Sequential model = network();
  each_batch(truth, steps, Blobs(), [&](const Tensor& x, const Tensor& y) {
    model->zero_grad();
    const Tensor loss = F::cross_entropy(model->forward(x), y);
    loss.backward();
    for (const Tensor& weight : model->parameters()) weight.data().add_(weight.grad(), -0.05);
    return loss.item<double>();
  });
}

/// Adversarial training. The first backward pass is only for the inputs.
LOOP(alike_input_gradients) {
  nn::Sequential model = network();
  optim::SGD optimizer(model->parameters(), momentum());
  fit_batches(truth, steps, Blobs(), optimizer, [&](const Tensor& x, const Tensor& y) {
    F::cross_entropy(model->forward(x.requires_grad_()), y).backward();
    return F::cross_entropy(model->forward(x.detach() + (0.1 * x.grad().sign())), y);
  });
}

/// A perceptual loss, through a network that nobody has bothered to freeze.
LOOP(alike_fixed_features) {
  nn::Sequential model = network(32);
  nn::Sequential features = network(16, /*has_norm=*/true);
  features->eval();
  optim::Adam optimizer(model->parameters(), 0.003);
  fit_batches(truth, steps, Blobs(), optimizer, [&](const Tensor& x, const Tensor&) {
    return torch::mse_loss(features->forward(model->forward(x)), features->forward(x).detach());
  });
}

LOOP(alike_frozen_layer) {
  nn::Sequential model = network();
  freeze(*model[0]);
  optim::SGD optimizer(model[2]->parameters(), momentum());
  fit_epochs(truth, steps, *model, optimizer, cross_entropy_of(model));
}

/// The head trains alone at first. The body gets gradients all along.
LOOP(alike_staged) {
  nn::Sequential model = network();
  optim::SGD optimizer(model[2]->parameters(), momentum());
  fit_batches(truth, steps, Blobs(), optimizer, [&](const Tensor& x, const Tensor& y) {
    if (current_step == steps / 3) optimizer.add_param_group(model[0]->parameters());
    return F::cross_entropy(model->forward(x), y);
  });
}

// Like wrong_mode.

LOOP(alike_frozen_batch_norm) {
  nn::Sequential model = network(10, /*has_norm=*/true);
  model[1]->eval();
  optim::SGD optimizer(model->parameters(), momentum());
  fit_batches(truth, steps, Blobs(), optimizer, cross_entropy_of(model));
}

/// No other layer of this model has a mode.
LOOP(alike_frozen_batch_norm_alone) {
  nn::Sequential model = cnn(/*has_norm=*/true);
  model[1]->eval();
  optim::Adam optimizer(model->parameters(), 0.003);
  fit_batches(truth, steps, Images(), optimizer, cross_entropy_of(model));
}

LOOP(alike_teacher) {
  const Blobs data;
  nn::Sequential teacher(nn::Dropout(0.1), pretrained(data));
  teacher->eval();
  nn::Sequential student = network(10, /*has_norm=*/true);
  optim::Adam optimizer(student->parameters(), 0.003);
  const auto taught = [&](const Tensor& x) {
    const torch::NoGradGuard no_gradients;
    return (teacher->forward(x) / 2).softmax(1);
  };
  fit_batches(truth, steps, data, optimizer, [&](const Tensor& x, const Tensor&) {
    return F::kl_div((student->forward(x) / 2).log_softmax(1), taught(x), torch::kBatchMean);
  });
}

/// An averaged copy gives the targets. It stays in training mode, as in BYOL and MoCo.
LOOP(alike_target_network) {
  nn::Sequential model(nn::Linear(32, 64), nn::BatchNorm1d(64), nn::ReLU(), nn::Linear(64, 1));
  const auto target = std::dynamic_pointer_cast<nn::SequentialImpl>(model->clone());
  optim::Adam optimizer(model->parameters(), 0.003);
  const auto wanted = [&](const Tensor& states) {
    const torch::NoGradGuard no_gradients;
    const std::vector<Tensor> averages = target->parameters();
    const std::vector<Tensor> weights = model->parameters();
    for (std::size_t i = 0; i < weights.size(); ++i) averages[i].lerp_(weights[i], 0.05);
    return states.slice(1, 0, 1) + (0.5 * target->forward(states.roll(1, 1)));
  };
  fit(truth, steps, optimizer, [&](int) {
    const Tensor states = torch::randn({64, 32});
    const Tensor y = wanted(states);
    return torch::smooth_l1_loss(model->forward(states), y);
  });
}

LOOP(alike_rollout_in_eval_mode) {
  const Blobs data;
  nn::Sequential policy = network(10, /*has_norm=*/true);
  optim::Adam optimizer(policy->parameters(), 0.003);
  fit_batches(truth, steps, data, optimizer, [&](const Tensor& x, const Tensor& y) {
    if (current_step % 20 == 0) {
      const torch::NoGradGuard no_gradients;
      policy->eval();
      for (int move = 0; move < 50; ++move)
        policy->forward(data.batch(1).inputs).softmax(1).multinomial(1).item<int>();
      policy->train();
    }
    return F::cross_entropy(policy->forward(x), y);
  });
}

/// Evaluates after every 30 steps, in whichever mode the model is. It is eval mode from half way.
void fit_in_any_mode(Truth& truth, int steps, nn::Sequential model) {
  const Blobs data;
  optim::SGD optimizer(model->parameters(), momentum());
  each_batch(truth, steps, data, [&](const Tensor& x, const Tensor& y) {
    model->train(current_step < steps / 2);
    const double loss = update(optimizer, F::cross_entropy(model->forward(x), y));
    if (!ends_epoch(30)) return loss;
    const torch::NoGradGuard no_gradients;
    const auto [inputs, labels] = data.batch(1000);
    F::cross_entropy(model->forward(inputs), labels).item<double>();
    return loss;
  });
}

LOOP(alike_zero_dropout) {
  nn::Sequential model(nn::Linear(32, 64), nn::ReLU(), nn::Dropout(0.0), nn::Linear(64, 10));
  fit_in_any_mode(truth, steps, model);
}

LOOP(alike_no_layer_with_a_mode) {
  nn::Sequential model(nn::Linear(32, 64), nn::LayerNorm(nn::LayerNormOptions({64})), nn::ReLU(),
                       nn::Linear(64, 10));
  fit_in_any_mode(truth, steps, model);
}

// Like unused_graph.

/// Keeps each move's graph until the episode ends.
LOOP(alike_reinforce) {
  const Blobs data;
  nn::Sequential policy = network();
  optim::Adam optimizer(policy->parameters(), 0.003);
  fit(truth, steps, optimizer, [&](int) {
    const auto [states, best] = data.batch(8, 0.5);
    std::vector<Tensor> choices;
    std::vector<float> rewards;
    for (int move = 0; move < 8; ++move) {
      const Tensor chances = policy->forward(states[move]).softmax(0);
      const int action = chances.multinomial(1).item<int>();
      choices.push_back(chances[action].log());
      rewards.push_back(action == best[move].item<int>() ? 1 : 0);
    }
    return -(torch::stack(choices) * (torch::tensor(rewards) - 0.1)).mean();
  });
}

/// Solves u' = -u with u(0) = 1.
LOOP(alike_physics) {
  nn::Sequential model = regressor(1);
  optim::Adam optimizer(model->parameters(), 0.003);
  fit(truth, steps, optimizer, [&](int) {
    const Tensor time = (2 * torch::rand({32, 1})).requires_grad_();
    const Tensor u = model->forward(time);
    const Tensor slope = torch::autograd::grad({u.sum()}, {time}, {}, true, true)[0];
    return (slope + u).square().mean() + (model->forward(torch::zeros({1, 1})) - 1).square().sum();
  });
}

// Like input_scale.

LOOP(alike_token_ids) {
  Transformer model;
  optim::Adam optimizer(model.parameters(), 0.01);
  fit_batches(truth, steps, Text(), optimizer, [&](const Tensor& x, const Tensor& y) {
    return F::cross_entropy(model.forward(x).flatten(0, 1), y.flatten());
  });
}

LOOP(alike_normalises_first) {
  nn::Sequential model(nn::BatchNorm1d(32), nn::Linear(32, 64), nn::ReLU(), nn::Linear(64, 10));
  optim::SGD optimizer(model->parameters(), momentum());
  fit_epochs(truth, steps, *model, optimizer, [&](const Tensor& x, const Tensor& y) {
    return F::cross_entropy(model->forward((40 * x) + 128), y);
  });
}

LOOP(alike_scales_inside) {
  struct Net : nn::Module {
    nn::Sequential layers = register_module("layers", cnn());

    Tensor forward(const Tensor& pixels) { return layers->forward(pixels / 255); }
  } model;
  optim::Adam optimizer(model.parameters(), 0.003);
  fit_batches(truth, steps, Images(), optimizer, [&](const Tensor& x, const Tensor& y) {
    return F::cross_entropy(model.forward(255 * x), y);
  });
}

// Like unshuffled.

/// A language model reads its text from start to end, and carries its state along.
LOOP(alike_sequences_in_order) {
  struct Net : nn::Module {
    nn::Embedding words = register_module("words", nn::Embedding(20, 8));
    nn::GRU rnn = register_module("rnn", nn::GRU(8, 16));
    nn::Linear head = register_module("head", nn::Linear(16, 20));
  } net;
  optim::Adam optimizer(net.parameters(), 0.01);
  const Tensor corpus = torch::randint(3, {(6 * steps) + 1, 4}, torch::kLong).cumsum(0) % 20;
  Tensor state = torch::zeros({1, 4, 16});
  fit(truth, steps, optimizer, [&](int step) {
    const auto [output, next] = net.rnn(net.words(corpus.narrow(0, 6 * step, 6)), state);
    state = next.detach();
    const Tensor y = corpus.narrow(0, (6 * step) + 1, 6).flatten();
    return F::cross_entropy(net.head(output).flatten(0, 1), y);
  });
}

/// Most batches hold only negatives.
LOOP(alike_rare_positives) {
  nn::Sequential model = network(2);
  optim::Adam optimizer(model->parameters(), 0.003);
  fit(truth, steps, optimizer, [&](int) {
    const Tensor y = (torch::rand({16}) < 0.01).to(torch::kLong);
    return F::cross_entropy(model->forward(torch::randn({16, 32}) + y.unsqueeze(1)), y);
  });
}

/// The examples are sorted by class, which is no matter in one batch.
LOOP(alike_full_batch) {
  const Examples all = Blobs().batch(256);
  const Tensor order = all.targets.argsort();
  const Tensor x = all.inputs.index_select(0, order);
  const Tensor y = all.targets.index_select(0, order);
  nn::Sequential model = network();
  optim::Adam optimizer(model->parameters());
  fit(truth, steps, optimizer, [&](int) { return F::cross_entropy(model->forward(x), y); });
}

// Like not_learning and learning_rate.

/// A cross-entropy of the policy's own choices, which stays near that of guessing.
LOOP(alike_policy_gradient) {
  nn::Sequential policy = network(2);
  optim::Adam optimizer(policy->parameters(), 3e-4);
  const auto act = [&](const Tensor& states) {
    const torch::NoGradGuard no_gradients;
    return policy->forward(states).softmax(1).multinomial(1).squeeze(1);
  };
  fit(truth, steps, optimizer, [&](int) {
    const Tensor states = torch::randn({64, 32});
    const Tensor actions = act(states);
    const Tensor rewards = (((2 * actions) - 1) * states.select(1, 0)) + (3 * torch::randn({64}));
    const Tensor scores = policy->forward(states);
    return (torch::cross_entropy_loss(scores, actions, {}, at::Reduction::None) * rewards).mean();
  });
}

LOOP(alike_converged) {
  const Blobs data;
  nn::Linear model = pretrained(data);
  optim::SGD optimizer(model->parameters(), 0.001);
  fit(truth, steps, optimizer, [&](int) {
    const auto [x, y] = data.batch(64, 3);
    return F::cross_entropy(model(x), y);
  });
}

LOOP(alike_fine_tuning) {
  const Blobs data;
  nn::Linear model = pretrained(data);
  optim::Adam optimizer(model->parameters(), 1e-6);
  fit(truth, steps, optimizer, [&](int) {
    const auto [x, y] = data.batch(64, 2.5);
    return F::cross_entropy(model(x), y);
  });
}

LOOP(alike_warm_up) {
  nn::Sequential model = network();
  optim::Adam optimizer(model->parameters());
  fit_batches(truth, steps, Blobs(), optimizer, [&](const Tensor& x, const Tensor& y) {
    set_rate(optimizer, 0.003 * std::pow(std::min(1.0, current_step / 200.0), 2));
    return F::cross_entropy(model->forward(x), y);
  });
}

LOOP(alike_cosine_decay) {
  nn::Sequential model = network();
  optim::SGD optimizer(model->parameters(), momentum());
  fit_batches(truth, steps, Blobs(), optimizer, [&](const Tensor& x, const Tensor& y) {
    set_rate(optimizer, 0.005 * (1 + std::cos(std::numbers::pi * (current_step + 1) / steps)));
    return F::cross_entropy(model->forward(x), y);
  });
}

// Like identical_units.

LOOP(alike_zero_biases) {
  const nn::Sequential model = network(10, /*has_norm=*/true);
  for (const char* name : {"body.bias", "head.bias"})
    nn::init::zeros_(model->named_parameters()[name]);
  fit_classes(truth, steps, model);
}

LOOP(alike_zero_last_layer) {
  nn::Sequential model = network();
  for (const Tensor& each : model[2]->parameters()) nn::init::zeros_(each);
  fit_classes(truth, steps, model);
}

LOOP(alike_zero_adapter) {
  struct Net : nn::Module {
    nn::Linear base = register_module("base", nn::Linear(32, 10));
    nn::Linear down = register_module("down", nn::Linear(nn::LinearOptions(32, 4).bias(false)));
    nn::Linear up = register_module("up", nn::Linear(nn::LinearOptions(4, 10).bias(false)));
  } net;
  freeze(*net.base);
  nn::init::zeros_(net.up->weight);
  optim::Adam optimizer(std::vector{net.down->weight, net.up->weight}, 0.003);
  fit_epochs(truth, steps, net, optimizer, [&](const Tensor& x, const Tensor& y) {
    return F::cross_entropy(net.base(x) + net.up(net.down(x)), y);
  });
}

}  // namespace
}  // namespace loops::everyday
