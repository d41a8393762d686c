"""Programs that generate data, or learn features without labels."""

import copy
import math

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from . import conv_block, digits, result


def distance(samples, real):
    """The mean distance to the other set's nearest point, both ways, so a collapse shows too."""
    pairs = torch.cdist(samples.flatten(1), real.flatten(1))
    return (pairs.amin(0).mean() + pairs.amin(1).mean()).item() / 2


def dcgan():
    def initialise(layer):
        if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d):
            nn.init.normal_(layer.weight, 0, 0.02)
        elif isinstance(layer, nn.BatchNorm2d):
            nn.init.normal_(layer.weight, 1, 0.02)

    generator = nn.Sequential(
        nn.ConvTranspose2d(16, 64, 2, bias=False),
        nn.BatchNorm2d(64),
        nn.ReLU(inplace=True),
        nn.ConvTranspose2d(64, 32, 4, 2, 1, bias=False),
        nn.BatchNorm2d(32),
        nn.ReLU(inplace=True),
        nn.ConvTranspose2d(32, 1, 4, 2, 1, bias=False),
        nn.Tanh(),
    ).apply(initialise)
    discriminator = nn.Sequential(
        nn.Conv2d(1, 16, 4, 2, 1, bias=False),
        nn.LeakyReLU(0.2, inplace=True),
        nn.Conv2d(16, 32, 4, 2, 1, bias=False),
        nn.BatchNorm2d(32),
        nn.LeakyReLU(0.2, inplace=True),
        nn.Conv2d(32, 1, 2, bias=False),
        nn.Sigmoid(),
        nn.Flatten(0),
    ).apply(initialise)
    train, held_out = (2 * part.tensors[0] - 1 for part in digits())
    optimizer_g = torch.optim.Adam(generator.parameters(), 2e-3, betas=(0.5, 0.999))
    optimizer_d = torch.optim.Adam(discriminator.parameters(), 2e-3, betas=(0.5, 0.999))
    criterion, fixed_noise = nn.BCELoss(), torch.randn(128, 16, 1, 1)
    loader, scores, losses = DataLoader(TensorDataset(train), 64, shuffle=True), [], []
    for _ in range(14):
        for (real,) in loader:
            discriminator.zero_grad()
            labels = torch.ones(len(real))
            loss_real = criterion(discriminator(real), labels)
            loss_real.backward()
            fake = generator(torch.randn(len(real), 16, 1, 1))
            loss_fake = criterion(discriminator(fake.detach()), labels.fill_(0))
            loss_fake.backward()
            optimizer_d.step()

            generator.zero_grad()
            loss_g = criterion(discriminator(fake), labels.fill_(1))
            loss_g.backward()
            optimizer_g.step()

            if len(losses) % 55 == 0:
                # The usual recipe samples in training mode, with the statistics of the batch.
                with torch.no_grad():
                    scores.append(distance(generator(fixed_noise), held_out))
            losses.append(((loss_real + loss_fake).item(), loss_g.item()))
    result("distance to real digits", scores[0], scores[-1], goal=5)


def wgan_gp():
    """Five updates of the critic to one of the generator, on a ring of eight clusters."""

    def network(inputs, outputs):
        hidden = nn.Linear(inputs, 64), nn.LeakyReLU(0.2), nn.Linear(64, 64), nn.LeakyReLU(0.2)
        return nn.Sequential(*hidden, nn.Linear(64, outputs))

    def ring(count):
        angle = torch.randint(8, (count,)) * math.pi / 4
        return 2 * torch.stack([angle.cos(), angle.sin()], 1) + 0.1 * torch.randn(count, 2)

    @torch.no_grad()
    def score():
        return distance(generator(torch.randn(512, 8)), ring(512))

    generator, critic = network(8, 2), network(2, 1)
    optimizer_g = torch.optim.Adam(generator.parameters(), 1e-3, betas=(0.0, 0.9))
    optimizer_c = torch.optim.Adam(critic.parameters(), 1e-3, betas=(0.0, 0.9))
    before = score()
    for _ in range(250):
        critic.requires_grad_(True)
        for _ in range(5):
            real = ring(64)
            with torch.no_grad():
                fake = generator(torch.randn(64, 8))
            between = torch.lerp(real, fake, torch.rand(64, 1)).requires_grad_()
            (slope,) = torch.autograd.grad(critic(between).sum(), between, create_graph=True)
            penalty = (slope.norm(dim=1) - 1).square().mean()
            loss_c = critic(fake).mean() - critic(real).mean() + 0.1 * penalty
            optimizer_c.zero_grad()
            loss_c.backward()
            optimizer_c.step()

        critic.requires_grad_(False)
        loss_g = -critic(generator(torch.randn(64, 8))).mean()
        optimizer_g.zero_grad()
        loss_g.backward()
        optimizer_g.step()
    result("distance to the ring", before, score(), goal=0.7)


def vae():
    class Autoencoder(nn.Module):
        def __init__(self):
            super().__init__()
            self.encoder = nn.Sequential(nn.Linear(64, 128), nn.ReLU())
            self.mean, self.log_variance = nn.Linear(128, 4), nn.Linear(128, 4)
            self.decoder = nn.Sequential(
                nn.Linear(4, 128), nn.ReLU(), nn.Linear(128, 64), nn.Sigmoid()
            )

        def forward(self, x):
            hidden = self.encoder(x)
            mean, log_variance = self.mean(hidden), self.log_variance(hidden)
            code = mean + torch.randn_like(mean) * (log_variance / 2).exp()
            return self.decoder(code), mean, log_variance

    def negative_elbo(x):
        pixels, mean, log_variance = model(x)
        divergence = (mean.square() + log_variance.exp() - log_variance - 1).sum() / 2
        return F.binary_cross_entropy(pixels, x, reduction="sum") + divergence

    @torch.no_grad()
    def evaluate():
        model.eval()
        torch.save(model.decoder(torch.randn(16, 4)), "samples.pt")
        return negative_elbo(held_out).item() / len(held_out)

    train, held_out = (part.tensors[0].flatten(1).round() for part in digits())
    model = Autoencoder()
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)
    loader, scores = DataLoader(TensorDataset(train), 64, shuffle=True), [evaluate()]
    for _ in range(15):
        model.train()
        for (x,) in loader:
            optimizer.zero_grad()
            negative_elbo(x).backward()
            optimizer.step()
        scores.append(evaluate())
    result("negative ELBO", scores[0], scores[-1], goal=23)


def diffusion():
    from diffusers import DDPMScheduler, UNet2DModel
    from diffusers.optimization import get_cosine_schedule_with_warmup
    from diffusers.training_utils import EMAModel

    @torch.no_grad()
    def sample():
        """Samples with the averaged weights, then puts the trained ones back."""
        model.eval()
        average.store(model.parameters())
        average.copy_to(model.parameters())
        images = torch.randn(32, 1, 8, 8)
        noising.set_timesteps(20)
        for time in noising.timesteps:
            images = noising.step(model(images, time).sample, time, images).prev_sample
        average.restore(model.parameters())
        return distance(images, held_out)

    train, held_out = (2 * part.tensors[0] - 1 for part in digits())
    model = UNet2DModel(
        sample_size=8,
        in_channels=1,
        out_channels=1,
        layers_per_block=1,
        block_out_channels=(16, 16),
        norm_num_groups=4,
        down_block_types=("DownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "UpBlock2D"),
    )
    noising = DDPMScheduler(1000, beta_schedule="squaredcos_cap_v2")
    average = EMAModel(model.parameters(), decay=0.999, use_ema_warmup=True)
    loader, epochs = DataLoader(TensorDataset(train), 16, shuffle=True), 3
    optimizer = torch.optim.AdamW(model.parameters(), 3e-3)
    scheduler = get_cosine_schedule_with_warmup(optimizer, 25, epochs * len(loader))
    scores = [sample()]
    for _ in range(epochs):
        model.train()
        for (clean,) in loader:
            noise, times = torch.randn_like(clean), torch.randint(1000, (len(clean),))
            loss = F.mse_loss(model(noising.add_noise(clean, noise, times), times).sample, noise)
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            scheduler.step()
            optimizer.zero_grad()
            average.step(model.parameters())
        scores.append(sample())
    result("distance to real digits", scores[0], scores[-1], goal=6)


def augment(x):
    """Turns, scales and shifts each image a little, and adds noise."""
    transform = torch.eye(2, 3) + 0.1 * torch.randn(len(x), 2, 3)
    x = F.grid_sample(
        x, F.affine_grid(transform, x.shape, align_corners=False), align_corners=False
    )
    return x * torch.empty(len(x), 1, 1, 1).uniform_(0.5, 1.5) + 0.15 * torch.randn_like(x)


def backbone():
    layers = conv_block(1, 16), nn.MaxPool2d(2), conv_block(16, 32), conv_block(32, 32)
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten())


def head():
    return nn.Sequential(nn.Linear(32, 64), nn.BatchNorm1d(64), nn.ReLU(), nn.Linear(64, 32))


@torch.no_grad()
def neighbour_accuracy(encoder, train, views):
    """How often an altered digit has the label of the nearest training digit, by its features."""
    encoder.eval()
    known, asked = (F.normalize(encoder(part.tensors[0])) for part in (train, views))
    guesses = train.tensors[1][(asked @ known.T).argmax(1)]
    return (guesses == views.tensors[1]).float().mean().item()


def digits_and_views():
    train, held_out = digits()
    return train, TensorDataset(augment(held_out.tensors[0]), held_out.tensors[1])


def simclr():
    from pytorch_metric_learning.losses import NTXentLoss, SelfSupervisedLoss

    train, views = digits_and_views()
    encoder = backbone()
    model = nn.Sequential(encoder, head())
    criterion = SelfSupervisedLoss(NTXentLoss(temperature=0.2))
    loader, epochs = DataLoader(train, 32, shuffle=True, drop_last=True), 8
    optimizer = torch.optim.Adam(model.parameters(), 5e-3, weight_decay=1e-6)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs)
    scores = [neighbour_accuracy(encoder, train, views)]
    for _ in range(epochs):
        model.train()
        for x, _ in loader:
            optimizer.zero_grad()
            criterion(model(augment(x)), model(augment(x))).backward()
            optimizer.step()
        scheduler.step()
        scores.append(neighbour_accuracy(encoder, train, views))
    result("nearest-neighbour accuracy", scores[0], scores[-1], goal=0.6)


def byol():
    train, views = digits_and_views()
    encoder, predictor = backbone(), head()
    online = nn.Sequential(encoder, head())
    # The target stays in training mode, as its batch statistics are a part of the method.
    target = copy.deepcopy(online).requires_grad_(False)
    loader, epochs = DataLoader(train, 64, shuffle=True, drop_last=True), 16
    optimizer = torch.optim.AdamW([*online.parameters(), *predictor.parameters()], 3e-3)
    steps = epochs * len(loader)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    scores = [neighbour_accuracy(encoder, train, views)]
    for epoch in range(epochs):
        online.train()
        for step, (x, _) in enumerate(loader, epoch * len(loader)):
            first, second = augment(x), augment(x)
            loss = 0
            for seen, other in ((first, second), (second, first)):
                with torch.no_grad():
                    wanted = target(other)
                loss += 2 - 2 * F.cosine_similarity(predictor(online(seen)), wanted).mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            scheduler.step()
            momentum = 1 - 0.05 * (1 + math.cos(math.pi * step / steps)) / 2
            with torch.no_grad():
                for slow, fast in zip(target.parameters(), online.parameters(), strict=True):
                    slow.lerp_(fast, 1 - momentum)
        if epoch % 4 == 3:
            scores.append(neighbour_accuracy(encoder, train, views))
    result("nearest-neighbour accuracy", scores[0], scores[-1], goal=0.53)
