// Loops that update their parameters in different ways.
#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/autograd/custom_function.h>
#include <torch/optim/lbfgs.h>

#include "loops/truth.hpp"

namespace loops {
namespace {

struct Curve {
  nn::Sequential model = mlp(256, 512, 1);
  Tensor x = torch::randn({64, 256});
  Tensor y = x.mean(1, true);

  Tensor loss() { return torch::mse_loss(model->forward(x), y); }
};

/// `update` gets the step's loss, with its gradients stored.
template <class Forward, class Update>
void update_by_hand(Truth& truth, int steps, const Forward& forward, const Update& update) {
  truth.repeat(steps, [&](int) {
    const Tensor loss = truth.in("forward", forward);
    truth.backward(loss);
    truth.in("optimizer", update);
    return Truth::Losses{{"loss", loss.item<double>()}};
  });
}

struct SignDescent : optim::Optimizer {
  explicit SignDescent(const std::vector<Tensor>& parameters)
      : Optimizer({optim::OptimizerParamGroup(parameters)},
                  std::make_unique<optim::SGDOptions>(0.001)) {}
  Tensor step(LossClosure /*closure*/) override {
    const torch::NoGradGuard no_grad;
    for (Tensor& parameter : param_groups()[0].params()) {
      parameter.mul_(0.999);
      parameter.sub_(parameter.grad().sign(), 0.0001);
    }
    return {};
  }
};

LOOP(own_optimizer) {
  Curve task;
  SignDescent optimizer(task.model->parameters());
  truth.repeat(steps, [&](int) {
    return Truth::Losses{{"loss", truth.train(optimizer, [&] { return task.loss(); })}};
  });
}

LOOP(by_hand) {
  Curve task;
  update_by_hand(
      truth, steps, [&] { return task.loss(); },
      [&] {
        for (const Tensor& parameter : task.model->parameters()) {
          parameter.data().sub_(parameter.grad(), 0.001);
          parameter.grad().zero_();
        }
      });
}

LOOP(set_data) {
  Curve task;
  update_by_hand(
      truth, steps, [&] { return task.loss(); },
      [&] {
        for (const Tensor& parameter : task.model->parameters())
          parameter.set_data(parameter.data() - (0.001 * parameter.grad()));
        task.model->zero_grad();
      });
}

/// Nothing can see these writes.
LOOP(through_pointers) {
  Tensor weight = torch::ones({4}).requires_grad_();
  update_by_hand(
      truth, steps, [&] { return weight.square().sum(); },
      [&] { weight.data_ptr<float>()[0] -= 0.0001F * weight.grad().data_ptr<float>()[0]; });
}

struct RawCurve {
  std::vector<Tensor> weights{(torch::randn({256, 512}) / 16).requires_grad_(),
                              (torch::randn({512, 1}) / 16).requires_grad_()};
  Tensor x = torch::randn({64, 256});

  Tensor loss() const { return x.mm(weights[0]).tanh().mm(weights[1]).square().mean(); }
};

LOOP(replaced_tensors) {
  RawCurve task;
  update_by_hand(
      truth, steps, [&] { return task.loss(); },
      [&] {
        for (Tensor& weight : task.weights)
          weight = (weight - (0.01 * weight.grad())).detach().requires_grad_();
      });
}

LOOP(functional) {
  RawCurve task;
  truth.repeat(steps, [&](int) {
    const Tensor loss = truth.in("forward", [&] { return task.loss(); });
    const auto gradients =
        truth.in("backward", [&] { return torch::autograd::grad({loss}, task.weights); });
    truth.in("optimizer", [&] {
      for (std::size_t i = 0; i < gradients.size(); ++i)
        task.weights[i] = (task.weights[i].detach() - (0.01 * gradients[i])).requires_grad_();
    });
    return Truth::Losses{{"loss", loss.item<double>()}};
  });
}

/// Both optimizers are made at the start. The last seventh of the steps are LBFGS's.
LOOP(adam_then_lbfgs) {
  Curve task;
  optim::Adam adam(task.model->parameters(), 1e-5);
  optim::LBFGS lbfgs(task.model->parameters(),
                     optim::LBFGSOptions(0.01).max_iter(4).history_size(4));
  const auto closure = [&] {
    truth.zero_grad(lbfgs);
    const Tensor loss = truth.in("forward", [&] { return task.loss(); });
    truth.backward(loss);
    return loss;
  };
  truth.repeat(steps, [&](int step) {
    if (step < steps * 6 / 7)
      return Truth::Losses{{"loss", truth.train(adam, [&] { return task.loss(); })}};
    return Truth::Losses{
        {"loss", truth.in("optimizer", [&] { return lbfgs.step(closure); }).item<double>()}};
  });
}

/// An encoder is trained alone, and then a head on top of it. Both optimizers live throughout.
LOOP(pretraining) {
  Curve task;
  nn::Linear head(1, 1);
  optim::SGD of_encoder(task.model->parameters(), 0.001);
  optim::SGD of_head(head->parameters(), 0.001);
  const auto with_head = [&] { return torch::mse_loss(head(task.model->forward(task.x)), task.y); };
  truth.repeat(steps, [&](int step) {
    return Truth::Losses{{"loss", step < steps / 2 ? truth.train(
                                                         of_encoder, [&] { return task.loss(); })
                                                   : truth.train(of_head, with_head)}};
  });
}

/// A rasteriser in the program's own code, forward and backward.
struct Rasterise : torch::autograd::Function<Rasterise> {
  static Tensor forward(torch::autograd::AutogradContext* /*context*/, const Tensor& points) {
    simulate(1);
    return points.clone();
  }
  static torch::autograd::tensor_list backward(torch::autograd::AutogradContext* /*context*/,
                                               torch::autograd::tensor_list gradients) {
    simulate(1);
    return gradients;
  }
};

/// Raw tensors with an optimizer each, which grow as in Gaussian splatting.
LOOP(splatting) {
  std::vector<Tensor> fields(3);
  std::vector<std::unique_ptr<optim::Adam>> optimizers(3);
  truth.repeat(steps, [&](int step) {
    for (std::size_t i = 0; i < fields.size() && step % 15 == 0; ++i) {
      fields[i] = torch::rand({4000 + (step % 600), 3}).requires_grad_();
      optimizers[i] = std::make_unique<optim::Adam>(std::vector{fields[i]}, 0.01);
    }
    const Tensor loss = truth.in("forward", [&] {
      return Rasterise::apply(fields[0] * fields[1].exp() * fields[2].sigmoid()).abs().mean();
    });
    truth.backward(loss);
    for (const auto& optimizer : optimizers) {
      truth.step(*optimizer);
      truth.zero_grad(*optimizer);
    }
    return Truth::Losses{{"loss", loss.item<double>()}};
  });
}

/// Its inputs need gradients too, and are new in each of a step's two passes.
LOOP(physics_informed) {
  nn::Sequential model = mlp(1, 256, 1);
  optim::Adam optimizer(model->parameters(), 0.001);
  const auto residual = [&] {
    const Tensor x = torch::rand({256, 1}).requires_grad_();
    const Tensor slope = torch::autograd::grad({model->forward(x).sum()}, {x}, {}, true, true)[0];
    return torch::mse_loss(slope, x.detach().cos());
  };
  truth.repeat(steps, [&](int) {
    truth.zero_grad(optimizer);
    double total = 0;
    for (int part = 0; part < 2; ++part) {
      const Tensor loss = truth.in("forward", residual);
      truth.backward(loss);
      total += loss.item<double>();
    }
    truth.step(optimizer);
    return Truth::Losses{{"loss", total}};
  });
}

struct Generator : nn::Module {
  nn::Sequential layers = register_module("layers", mlp(32, 256, 64));
  Tensor forward() { return layers->forward(torch::randn({64, 32})); }
};
struct Critic : nn::Module {
  nn::Sequential layers = register_module("layers", mlp(64, 256, 1));
  Tensor forward(const Tensor& x) { return layers->forward(x).mean(); }
};

struct Gan {
  Generator generator;
  Critic critic;
  Tensor real = torch::randn({64, 64}) + 1;

  Tensor critic_loss() {
    return critic.forward(generator.forward().detach()) - critic.forward(real);
  }
  Tensor generator_loss() { return -critic.forward(generator.forward()); }
};

void train_gan(Truth& truth, int steps, bool begins_with_generator) {
  Gan gan;
  optim::Adam of_generator(gan.generator.parameters(), 1e-4);
  optim::Adam of_critic(gan.critic.parameters(), 1e-4);
  truth.repeat(steps, [&](int) {
    Truth::Losses losses;
    for (int turn = 0; turn < 6; ++turn) {
      if (turn == (begins_with_generator ? 0 : 5)) {
        losses["loss/Generator"] = truth.train(of_generator, [&] { return gan.generator_loss(); });
        continue;
      }
      losses["loss/Critic"] = truth.train(of_critic, [&] { return gan.critic_loss(); });
      for (const Tensor& parameter : gan.critic.parameters()) parameter.data().clamp_(-0.5, 0.5);
    }
    return losses;
  });
}

LOOP(wgan) { train_gan(truth, steps, false); }
LOOP(wgan_generator_first) { train_gan(truth, steps, true); }

LOOP(gan_by_hand) {
  Gan gan;
  const auto train = [&](nn::Module& model, const std::vector<Tensor>& parameters, auto forward) {
    truth.in("optimizer", [&] { model.zero_grad(); });
    const Tensor loss = truth.in("forward", [&] { return (gan.*forward)(); });
    truth.backward(loss);
    truth.in("optimizer", [&] {
      const torch::NoGradGuard no_grad;
      for (const Tensor& parameter : parameters) parameter.sub_(parameter.grad(), 0.0001);
    });
    return loss.item<double>();
  };
  const std::vector<Tensor> of_critic = gan.critic.parameters();
  const std::vector<Tensor> of_generator = gan.generator.parameters();
  truth.repeat(steps, [&](int) {
    Truth::Losses losses;
    for (int i = 0; i < 3; ++i)
      losses["loss/Critic"] = train(gan.critic, of_critic, &Gan::critic_loss);
    losses["loss/Generator"] = train(gan.generator, of_generator, &Gan::generator_loss);
    return losses;
  });
}

/// Both backward passes come before both updates.
LOOP(actor_and_critic) {
  Curve actor;
  Curve critic;
  optim::Adam of_actor(actor.model->parameters(), 1e-4);
  optim::Adam of_critic(critic.model->parameters(), 1e-4);
  truth.repeat(steps, [&](int) {
    Truth::Losses losses;
    for (const auto& [name, task] :
         {std::pair{"loss/optimizer0", &actor}, {"loss/optimizer1", &critic}}) {
      const Tensor loss = truth.in("forward", [&] { return task->loss(); });
      truth.backward(loss);
      losses[name] = loss.item<double>();
    }
    for (optim::Adam* optimizer : {&of_actor, &of_critic}) {
      truth.step(*optimizer);
      truth.zero_grad(*optimizer);
    }
    return losses;
  });
}

}  // namespace
}  // namespace loops
