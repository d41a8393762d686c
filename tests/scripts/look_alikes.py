"""Sound loops that look like those of mistakes.py: look_alikes.py NAME... [STEPS]."""

import copy

import quick_torch  # noqa: F401
import torch
import torch.nn.functional as F
from mistakes import (
    CENTRES,
    Recurrent,
    batch,
    cnn,
    cross_entropy_of,
    fit,
    fit_relu_stack,
    images,
    learn_from_rollout,
    main,
    network,
    regressor,
    sgd,
    tell,
    text,
    transformer,
    update,
)
from torch import nn
from torch.optim import LBFGS, SGD, Adam, AdamW, lr_scheduler

CASES = {}


def case(function):
    CASES[function.__name__] = function
    return function


def pretrained():
    """The best classifier of batch(noise=3), as if from a checkpoint."""
    model = nn.Linear(32, 10)
    model.load_state_dict({"weight": CENTRES / 9, "bias": -CENTRES.square().sum(1) / 18})
    return model


# The loops that the mistakes were made in.


@case
def classifier(steps):
    model = network(norm=True)
    fit(steps, model, sgd(model.parameters()), cross_entropy_of(model))


@case
def scheduled(steps):
    model = network()
    fit(steps, model, sgd(model.parameters()), cross_entropy_of(model))


@case
def binary(steps):
    def loss_of(x, y):
        return F.binary_cross_entropy_with_logits(model(x)[:, 0], (y < 5).float())

    model = network(1)
    fit(steps, model, sgd(model.parameters()), loss_of)


@case
def regression(steps):
    model = network(1)
    fit(steps, model, sgd(model.parameters()), lambda x, y: (model(x)[:, 0] - y).square().mean())


@case
def relu_stack(steps):
    fit_relu_stack(steps, 0.1)


@case
def rollout(steps):
    """In training mode, which means nothing to this model. The rounds are short."""
    model = regressor()
    optimizer = Adam(model.parameters())
    for _ in range(steps // 4):
        states = torch.rand(50, 8).split(1)
        with torch.no_grad():
            values = [model(state) for state in states]
        learn_from_rollout(model, optimizer, states, values)


# Like loss_input.


@case
def log_softmax_first(steps):
    model = cnn().append(nn.LogSoftmax(1))
    fit(steps, model, Adam(model.parameters(), 0.003), cross_entropy_of(model), batch=images)


@case
def attention(steps):
    """Time comes first, so the softmax is over dimension 0."""
    votes, score = nn.Linear(32, 10), nn.Linear(32, 1)
    optimizer = Adam([*votes.parameters(), *score.parameters()], 0.01)
    for _ in range(steps):
        x, y = batch()
        moments = x + torch.randn(5, 64, 32)
        update(optimizer, F.cross_entropy((score(moments).softmax(0) * votes(moments)).sum(0), y))


@case
def soft_targets(steps):
    student, teacher = network(), pretrained().requires_grad_(False)
    optimizer = Adam(student.parameters(), 0.003)
    for _ in range(steps):
        x, _ = batch()
        update(optimizer, F.cross_entropy(student(x), teacher(x).softmax(1)))


@case
def nll_as_gather(steps):
    """Picks the value of each action that was taken."""
    values = network(2)
    optimizer = Adam(values.parameters(), 0.003)
    for _ in range(steps):
        states, actions = torch.randn(64, 32), torch.randint(2, (64,))
        chosen = -F.nll_loss(values(states), actions, reduction="none")
        update(optimizer, F.mse_loss(chosen, states.gather(1, actions[:, None])[:, 0]))


@case
def focal_loss(steps):
    """The scores go to a sigmoid, and also to a loss that takes logits."""
    model = network(1)
    optimizer = Adam(model.parameters(), 0.003)
    for _ in range(steps):
        x, labels = batch()
        scores, y = model(x)[:, 0], (labels < 2).float()
        losses = F.binary_cross_entropy_with_logits(scores, y, reduction="none")
        update(optimizer, ((scores.sigmoid() - y).square() * losses).mean())


# Like loss_broadcast.


@case
def pairwise(steps):
    model = network(1)
    optimizer = Adam(model.parameters(), 0.003)
    for _ in range(steps):
        x, y = batch()
        scores = model(x)
        update(optimizer, F.softplus(scores[:, 0] - scores)[y[:, None] > y].mean())


@case
def contrastive(steps):
    model = network(16)
    optimizer = Adam(model.parameters(), 0.003)
    for _ in range(steps):
        x, _ = batch()
        left, right = (model(x + 0.5 * torch.randn_like(x)) for _ in range(2))
        distances = left.square().sum(1, keepdim=True) + right.square().sum(1) - 2 * left @ right.T
        update(optimizer, F.cross_entropy(-distances, torch.arange(64)))


@case
def quantiles(steps):
    """As in distributional Q-learning: each quantile against each sample of the target."""
    model, levels = network(8), (torch.arange(8)[:, None] + 0.5) / 8
    optimizer = Adam(model.parameters(), 0.003)
    for _ in range(steps):
        x = torch.randn(32, 32)
        errors = (x[:, :1] + 0.3 * torch.randn(32, 8))[:, None, :] - model(x)[:, :, None]
        update(optimizer, ((levels - (errors < 0).float()) * errors).mean())


@case
def scalar_target(steps):
    """Draws the embeddings' lengths to 1."""
    model = network(8)
    optimizer = Adam(model.parameters(), 0.003)
    for _ in range(steps):
        update(optimizer, F.mse_loss(model(batch()[0]).norm(dim=1), torch.tensor(1.0)))


# Like stale_gradients and call_order.


@case
def accumulation(steps):
    model = network()
    optimizer = sgd(model.parameters())
    for _ in range(steps):
        for _ in range(4):
            loss = cross_entropy_of(model)(*batch(16)) / 4
            loss.backward()
        optimizer.step()
        optimizer.zero_grad(set_to_none=False)
        tell(loss)


@case
def gan(steps):
    """The generator's pass leaves gradients in the critic, whose loss stays that of guessing."""

    def judge(points, label):
        return F.binary_cross_entropy_with_logits(critic(points), torch.full((64, 1), label))

    generator = nn.Linear(4, 2)
    critic = nn.Sequential(nn.Linear(2, 32), nn.LeakyReLU(0.2), nn.Linear(32, 1))
    of_generator, of_critic = (
        Adam(m.parameters(), 0.01, (0.5, 0.999)) for m in (generator, critic)
    )
    for _ in range(steps):
        fake = generator(torch.randn(64, 4))
        of_generator.zero_grad()
        judge(fake, 1.0).backward()
        of_generator.step()
        update(
            of_critic, (judge(0.5 * torch.randn(64, 2) + 1, 1.0) + judge(fake.detach(), 0.0)) / 2
        )


@case
def norm_for_the_log(steps):
    model = network()
    optimizer = sgd(model.parameters())
    for _ in range(steps):
        update(optimizer, cross_entropy_of(model)(*batch()))
        nn.utils.clip_grad_norm_(model.parameters(), torch.inf)


@case
def monte_carlo_dropout(steps):
    model = network(norm=True)
    optimizer = sgd(model.parameters())
    for _ in range(steps):
        update(optimizer, cross_entropy_of(model)(*batch()))
    x, y = batch()
    with torch.no_grad():
        F.cross_entropy(torch.stack([model(x) for _ in range(20)]).mean(0), y)


@case
def policy_in_eval_mode(steps):
    model = network(norm=True).eval()
    optimizer = sgd(model.parameters())
    for _ in range(steps):
        x, y = batch()
        with torch.no_grad():
            before = model(x).log_softmax(1).gather(1, y[:, None])
        ratio = (model(x).log_softmax(1).gather(1, y[:, None]) - before).exp()
        update(optimizer, -ratio.clamp(max=1.2).mean())


@case
def lbfgs(steps):
    def closure():
        optimizer.zero_grad()
        loss = cross_entropy_of(model)(x, y) + 1e-3 * model.weight.square().sum()
        loss.backward()
        return loss

    model, (x, y) = nn.Linear(32, 10), batch(256, noise=3)
    optimizer = LBFGS(model.parameters(), max_iter=4, history_size=5, line_search_fn="strong_wolfe")
    for _ in range(steps):
        tell(optimizer.step(closure))


@case
def clipped(steps):
    model = Recurrent()
    optimizer = Adam(model.parameters(), 0.01)
    for _ in range(steps):
        loss = cross_entropy_of(model)(*batch())
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        optimizer.step()
        # The norm is logged after the update, and nothing is clipped by that.
        torch.stack([each.grad.norm() for each in model.parameters()]).norm().item()
        tell(loss)


@case
def scaled_loss(steps):
    """The scale starts too high, so the scaler skips the first updates."""
    model, scaler = network(), torch.amp.GradScaler("cpu", 2.0**22)
    optimizer = sgd(model.parameters())
    for _ in range(steps):
        with torch.autocast("cpu", torch.float16):
            loss = cross_entropy_of(model)(*batch())
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        tell(loss)


# Like never_updated.


@case
def update_by_hand(steps):
    model = network()
    for _ in range(steps):
        model.zero_grad()
        loss = cross_entropy_of(model)(*batch())
        loss.backward()
        for weight in model.parameters():
            weight.data.add_(weight.grad, alpha=-0.05)
        tell(loss)


@case
def input_gradients(steps):
    """Adversarial training. The first backward pass is only for the inputs."""
    model = network()
    optimizer = sgd(model.parameters())
    for _ in range(steps):
        x, y = batch()
        F.cross_entropy(model(x.requires_grad_()), y).backward()
        update(optimizer, F.cross_entropy(model(x.detach() + 0.1 * x.grad.sign()), y))


@case
def fixed_features(steps):
    """A perceptual loss, through a network that nobody has bothered to freeze."""
    model, features = network(32), network(16, norm=True).eval()
    optimizer = Adam(model.parameters(), 0.003)
    for _ in range(steps):
        x, _ = batch()
        update(optimizer, F.mse_loss(features(model(x)), features(x).detach()))


@case
def frozen_layer(steps):
    model = network()
    model.body.requires_grad_(False)
    fit(steps, model, sgd(model.head.parameters()), cross_entropy_of(model))


@case
def staged(steps):
    """The head trains alone at first. The body gets gradients all along."""
    model = network()
    optimizer = sgd(model.head.parameters())
    for step in range(steps):
        if step == steps // 3:
            optimizer.add_param_group({"params": model.body.parameters(), "lr": 0.003})
        update(optimizer, cross_entropy_of(model)(*batch()))


# Like wrong_mode.


@case
def frozen_batch_norm(steps):
    model = network(norm=True)
    model.norm.eval()
    optimizer = sgd(model.parameters())
    for _ in range(steps):
        update(optimizer, cross_entropy_of(model)(*batch()))


@case
def frozen_batch_norm_alone(steps):
    """No other layer of this model has a mode."""
    model = cnn(norm=True)
    model[1].eval()
    optimizer = Adam(model.parameters(), 0.003)
    for _ in range(steps):
        update(optimizer, cross_entropy_of(model)(*images()))


@case
def teacher(steps):
    student, teacher = network(norm=True), nn.Sequential(nn.Dropout(0.1), pretrained()).eval()
    optimizer = Adam(student.parameters(), 0.003)
    for _ in range(steps):
        x, _ = batch()
        with torch.no_grad():
            wanted = (teacher(x) / 2).softmax(1)
        update(optimizer, F.kl_div((student(x) / 2).log_softmax(1), wanted, reduction="batchmean"))


@case
def target_network(steps):
    """An averaged copy gives the targets. It stays in training mode, as in BYOL and MoCo."""
    model = nn.Sequential(nn.Linear(32, 64), nn.BatchNorm1d(64), nn.ReLU(), nn.Linear(64, 1))
    target, optimizer = copy.deepcopy(model), Adam(model.parameters(), 0.003)
    for _ in range(steps):
        states = torch.randn(64, 32)
        with torch.no_grad():
            wanted = states[:, :1] + 0.5 * target(states.roll(1, 1))
            for old, new in zip(target.parameters(), model.parameters(), strict=True):
                old.lerp_(new, 0.05)
        update(optimizer, F.smooth_l1_loss(model(states), wanted))


@case
def rollout_in_eval_mode(steps):
    policy = network(norm=True)
    optimizer = Adam(policy.parameters(), 0.003)
    for step in range(steps):
        if step % 20 == 0:
            policy.eval()
            with torch.no_grad():
                for _ in range(50):
                    policy(batch(1)[0]).softmax(1).multinomial(1).item()
            policy.train()
        update(optimizer, cross_entropy_of(policy)(*batch()))


@case
def zero_dropout(steps):
    """Evaluates in training mode, and then trains in eval mode."""
    model = nn.Sequential(nn.Linear(32, 64), nn.ReLU(), nn.Dropout(0.0), nn.Linear(64, 10))
    optimizer = sgd(model.parameters())
    for step in range(steps):
        model.train(step < steps // 2)
        update(optimizer, cross_entropy_of(model)(*batch()))
        if step % 30 == 29:
            with torch.no_grad():
                cross_entropy_of(model)(*batch(1000))


@case
def no_layer_with_a_mode(steps):
    model = nn.Sequential(nn.Linear(32, 64), nn.LayerNorm(64), nn.GELU(), nn.Linear(64, 10))
    optimizer = sgd(model.parameters())
    for step in range(steps):
        update(optimizer, cross_entropy_of(model)(*batch()))
        if step % 30 == 29:
            model.eval()
            with torch.no_grad():
                cross_entropy_of(model)(*batch(1000))


# Like unused_graph.


@case
def reinforce(steps):
    """Keeps each move's graph until the episode ends."""
    policy = network()
    optimizer = Adam(policy.parameters(), 0.003)
    for _ in range(steps):
        choices, rewards = [], []
        for state, best in zip(*batch(8, noise=0.5), strict=True):
            chances = policy(state).softmax(0)
            action = chances.multinomial(1).item()
            choices.append(chances[action].log())
            rewards.append(float(action == best))
        update(optimizer, -(torch.stack(choices) * (torch.tensor(rewards) - 0.1)).mean())


@case
def physics(steps):
    """Solves u' = -u with u(0) = 1."""
    model = regressor(1)
    optimizer = Adam(model.parameters(), 0.003)
    for _ in range(steps):
        time = (2 * torch.rand(32, 1)).requires_grad_()
        u = model(time)
        (slope,) = torch.autograd.grad(u.sum(), time, create_graph=True)
        update(
            optimizer, (slope + u).square().mean() + (model(torch.zeros(1, 1)) - 1).square().sum()
        )


# Like input_scale.


@case
def token_ids(steps):
    model = transformer()
    optimizer = Adam(model.parameters(), 0.01)
    for _ in range(steps):
        x, y = text()
        update(optimizer, F.cross_entropy(model(x).flatten(0, 1), y.flatten()))


@case
def normalises_first(steps):
    model = nn.Sequential(nn.BatchNorm1d(32), network())
    fit(steps, model, sgd(model.parameters()), lambda x, y: F.cross_entropy(model(40 * x + 128), y))


@case
def scales_inside(steps):
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = cnn()

        def forward(self, pixels):
            return self.layers(pixels / 255)

    model = Net()
    optimizer = Adam(model.parameters(), 0.003)
    fit(steps, model, optimizer, lambda x, y: F.cross_entropy(model(255 * x), y), batch=images)


# Like unshuffled.


@case
def sequences_in_order(steps):
    """A language model reads its text from start to end, and carries its state along."""
    words, rnn, head = nn.Embedding(20, 8), nn.LSTM(8, 16), nn.Linear(16, 20)
    optimizer = Adam(nn.ModuleList([words, rnn, head]).parameters(), 0.01)
    corpus, state = (torch.randint(3, (4, 6 * steps + 1)).cumsum(1) % 20).T, None
    for start in range(0, 6 * steps, 6):
        output, state = rnn(words(corpus[start : start + 6]), state)
        state = tuple(each.detach() for each in state)
        y = corpus[start + 1 : start + 7].flatten()
        update(optimizer, F.cross_entropy(head(output).flatten(0, 1), y))


@case
def rare_positives(steps):
    """Most batches hold only negatives."""
    model = network(2)
    optimizer = Adam(model.parameters(), 0.003)
    for _ in range(steps):
        y = (torch.rand(16) < 0.01).long()
        update(optimizer, F.cross_entropy(model(torch.randn(16, 32) + y[:, None]), y))


@case
def full_batch(steps):
    """The examples are sorted by class, which is no matter in one batch."""
    (x, y), model = batch(256), network()
    order, optimizer = y.argsort(), Adam(model.parameters())
    x, y = x[order], y[order]
    for _ in range(steps):
        update(optimizer, F.cross_entropy(model(x), y))


# Like not_learning and learning_rate.


@case
def policy_gradient(steps):
    """A cross-entropy of the policy's own choices, which stays near that of guessing."""
    policy = network(2)
    optimizer = Adam(policy.parameters(), 3e-4)
    for _ in range(steps):
        states = torch.randn(64, 32)
        with torch.no_grad():
            actions = policy(states).softmax(1).multinomial(1)[:, 0]
        rewards = (2 * actions - 1) * states[:, 0] + 3 * torch.randn(64)
        losses = F.cross_entropy(policy(states), actions, reduction="none")
        update(optimizer, (losses * rewards).mean())


@case
def converged(steps):
    model = pretrained()
    optimizer = SGD(model.parameters(), 0.001)
    for _ in range(steps):
        update(optimizer, cross_entropy_of(model)(*batch(noise=3)))


@case
def fine_tuning(steps):
    model = pretrained()
    optimizer = AdamW(model.parameters(), 1e-6)
    for _ in range(steps):
        update(optimizer, cross_entropy_of(model)(*batch(noise=2.5)))


@case
def warm_up(steps):
    model = network()
    optimizer = AdamW(model.parameters(), 0.003)
    scheduler = lr_scheduler.LambdaLR(optimizer, lambda step: min(1, step / 200) ** 2)
    for _ in range(steps):
        update(optimizer, cross_entropy_of(model)(*batch()))
        scheduler.step()


@case
def cosine_decay(steps):
    model = network()
    optimizer = sgd(model.parameters())
    scheduler = lr_scheduler.CosineAnnealingLR(optimizer, steps - 1)
    for _ in range(steps):
        update(optimizer, cross_entropy_of(model)(*batch()))
        scheduler.step()


# Like identical_units.


@case
def zero_biases(steps):
    model = network(norm=True)
    for layer in (model.body, model.head):
        nn.init.zeros_(layer.bias)
    fit(steps, model, sgd(model.parameters()), cross_entropy_of(model))


@case
def zero_last_layer(steps):
    model = network()
    for weight in model.head.parameters():
        nn.init.zeros_(weight)
    fit(steps, model, sgd(model.parameters()), cross_entropy_of(model))


@case
def zero_adapter(steps):
    base = nn.Linear(32, 10).requires_grad_(False)
    adapter = nn.Sequential(nn.Linear(32, 4, bias=False), nn.Linear(4, 10, bias=False))
    nn.init.zeros_(adapter[1].weight)
    optimizer = AdamW(adapter.parameters(), 0.003)
    fit(steps, adapter, optimizer, lambda x, y: F.cross_entropy(base(x) + adapter(x), y))


if __name__ == "__main__":
    main(CASES)
