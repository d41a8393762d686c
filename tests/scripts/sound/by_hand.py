"""Supervised programs in plain PyTorch, each with the habits of its field."""

import copy
import math

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from . import accuracy, conv_block, digit_classifier, digits, result, sentences


def classify_for_an_epoch(model, loader, optimizer):
    model.train()
    for x, y in loader:
        optimizer.zero_grad()
        F.cross_entropy(model(x), y).backward()
        optimizer.step()


def distillation():
    """Trains a teacher briefly, then a student on its softened outputs and on the labels."""
    train, held_out = digits()
    loader, teacher = DataLoader(train, 32, shuffle=True), digit_classifier()
    optimizer = torch.optim.Adam(teacher.parameters(), 3e-3)
    for _ in range(2):
        classify_for_an_epoch(teacher, loader, optimizer)
    teacher.eval()

    student = nn.Sequential(nn.Flatten(), nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 10))
    optimizer, temperature = torch.optim.Adam(student.parameters(), 1e-2), 4
    scores = [accuracy(student, held_out)]
    for _ in range(6):
        student.train()
        for x, y in loader:
            optimizer.zero_grad()
            with torch.no_grad():
                wanted = F.softmax(teacher(x) / temperature, 1)
            logits = student(x)
            soft = F.kl_div(F.log_softmax(logits / temperature, 1), wanted, reduction="batchmean")
            loss = 0.7 * temperature**2 * soft + 0.3 * F.cross_entropy(logits, y)
            loss.backward()
            optimizer.step()
        scores.append(accuracy(student, held_out))
    result("accuracy", scores[0], scores[-1], goal=0.85)


def pinn():
    """Solves the heat equation u_t = 0.1 u_xx on the unit square, from a sine at t = 0."""
    model = nn.Sequential(
        nn.Linear(2, 32), nn.Tanh(), nn.Linear(32, 32), nn.Tanh(), nn.Linear(32, 1)
    )
    x, t = torch.rand(256, 1, requires_grad=True), torch.rand(256, 1, requires_grad=True)
    edge = torch.rand(96, 2)
    edge[:32, 0], edge[32:64, 0], edge[64:, 1] = 0, 1, 0
    grid = torch.cartesian_prod(torch.linspace(0, 1, 20), torch.linspace(0, 1, 20))

    def exact(points):
        return (math.pi * points[:, :1]).sin() * (-0.1 * math.pi**2 * points[:, 1:]).exp()

    def derivative(u, by):
        return torch.autograd.grad(u, by, torch.ones_like(u), create_graph=True)[0]

    def closure():
        optimizer.zero_grad()
        u = model(torch.cat([x, t], 1))
        residual = derivative(u, t) - 0.1 * derivative(derivative(u, x), x)
        loss = residual.square().mean() + F.mse_loss(model(edge), exact(edge))
        loss.backward()
        return loss

    @torch.no_grad()
    def error():
        return ((model(grid) - exact(grid)).norm() / exact(grid).norm()).item()

    before = error()
    optimizer = torch.optim.Adam(model.parameters(), 5e-3)
    for _ in range(300):
        closure()
        optimizer.step()
    optimizer = torch.optim.LBFGS(model.parameters(), max_iter=10, line_search_fn="strong_wolfe")
    for _ in range(30):
        optimizer.step(closure)
    result("relative error", before, error(), goal=0.05)


def word_lm():
    """Has no optimizer. The state crosses from one window to the next, but its history does not."""

    class LanguageModel(nn.Module):
        def __init__(self):
            super().__init__()
            self.embedding, self.dropout = nn.Embedding(50, 48), nn.Dropout(0.2)
            self.lstm, self.decoder = nn.LSTM(48, 48, 2, dropout=0.2), nn.Linear(48, 50)
            nn.init.uniform_(self.embedding.weight, -0.1, 0.1)
            self.decoder.weight = self.embedding.weight

        def forward(self, words, state):
            output, state = self.lstm(self.dropout(self.embedding(words)), state)
            return F.log_softmax(self.decoder(self.dropout(output)).flatten(0, 1), 1), state

    def windows(text):
        for start in range(0, len(text) - 1, 20):
            window = text[start : start + 21]
            yield window[:-1], window[1:].flatten()

    @torch.no_grad()
    def evaluate():
        model.eval()
        total, state = 0.0, None
        for words, following in windows(held_out):
            output, state = model(words, state)
            total += F.nll_loss(output, following, reduction="sum").item()
        return math.exp(total / held_out[1:].numel())

    train, held_out = sentences(20, 1400, words=50).T.contiguous().split(1210)
    model, rate = LanguageModel(), 10.0
    scores = [evaluate()]
    for _ in range(6):
        model.train()
        state = None
        for words, following in windows(train):
            model.zero_grad()
            output, state = model(words, state)
            state = tuple(part.detach() for part in state)
            F.nll_loss(output, following).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 0.25)
            for parameter in model.parameters():
                parameter.data.add_(parameter.grad, alpha=-rate)
        scores.append(evaluate())
        if scores[-1] > min(scores):
            rate /= 4
    result("perplexity", scores[0], scores[-1], goal=10)


def graph():
    """Every update sees the same whole graph, in which few nodes have their community's label."""

    class Convolutions(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second = nn.Linear(32, 16), nn.Linear(16, 4)

        def forward(self, x, adjacency):
            x = F.dropout(x, 0.5, self.training)
            x = F.dropout(torch.sparse.mm(adjacency, self.first(x)).relu(), 0.5, self.training)
            return F.log_softmax(torch.sparse.mm(adjacency, self.second(x)), 1)

    @torch.no_grad()
    def score(nodes):
        model.eval()
        return (model(features, adjacency).argmax(1) == labels)[nodes].float().mean().item()

    labels = torch.randint(4, (600,))
    features = 0.25 * torch.randn(4, 32)[labels] + torch.randn(600, 32)
    links = (torch.rand(600, 600) < torch.where(labels == labels[:, None], 0.03, 0.003)).triu(1)
    links = (links | links.T).float() + torch.eye(600)
    scale = links.sum(1).rsqrt()
    adjacency = (scale[:, None] * links * scale).to_sparse()
    train, validation, test = torch.arange(600).split([80, 160, 360])

    model = Convolutions()
    optimizer = torch.optim.Adam(model.parameters(), 0.01, weight_decay=5e-4)
    before, best, kept = score(test), 0.0, None
    for _ in range(300):
        model.train()
        optimizer.zero_grad()
        F.nll_loss(model(features, adjacency)[train], labels[train]).backward()
        optimizer.step()
        if (now := score(validation)) > best:
            best, kept = now, copy.deepcopy(model.state_dict())
    model.load_state_dict(kept)
    result("accuracy", before, score(test), goal=0.7)


def ctc():
    """Transcribes noisy spectra in which each of eight sounds lasts for three to six frames."""

    class Recogniser(nn.Module):
        def __init__(self):
            super().__init__()
            self.front = nn.Sequential(nn.Conv1d(16, 32, 3, 2, 1), nn.GELU(), nn.Dropout(0.1))
            self.gru = nn.GRU(32, 32, bidirectional=True)
            self.output = nn.Linear(64, 9)

        def forward(self, frames, lengths):
            x, lengths = self.front(frames.transpose(1, 2)).permute(2, 0, 1), (lengths + 1) // 2
            x, _ = self.gru(nn.utils.rnn.pack_padded_sequence(x, lengths, enforce_sorted=False))
            return self.output(nn.utils.rnn.pad_packed_sequence(x)[0]).log_softmax(2), lengths

    def utterance():
        # No sound follows itself, and 0 is the blank.
        text = torch.randint(1, 8, (torch.randint(3, 7, ()),)).cumsum(0) % 8 + 1
        frames = spectra[text.repeat_interleave(torch.randint(3, 7, text.shape))]
        return frames + 0.7 * torch.randn_like(frames), text

    def collate(rows):
        return [
            (nn.utils.rnn.pad_sequence(part, True), torch.tensor([len(row) for row in part]))
            for part in zip(*rows, strict=True)
        ]

    @torch.no_grad()
    def evaluate():
        model.eval()
        output, lengths = model(*collate(held_out)[0])
        right = 0
        for path, length, (_, text) in zip(output.argmax(2).T, lengths, held_out, strict=True):
            heard = path[:length].unique_consecutive()
            right += torch.equal(heard[heard != 0], text)
        return right / len(held_out)

    spectra = torch.randn(9, 16)
    train, held_out = [utterance() for _ in range(800)], [utterance() for _ in range(100)]
    loader, epochs = DataLoader(train, 16, shuffle=True, collate_fn=collate), 6
    model, criterion = Recogniser(), nn.CTCLoss(zero_infinity=True)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-2)
    scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-2, epochs * len(loader))
    scores = [evaluate()]
    for _ in range(epochs):
        model.train()
        for audio, (texts, text_lengths) in loader:
            optimizer.zero_grad()
            output, lengths = model(*audio)
            criterion(output, texts, lengths, text_lengths).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 5.0)
            optimizer.step()
            scheduler.step()
        scores.append(evaluate())
    result("exact transcripts", scores[0], scores[-1], goal=0.7)


def unet():
    """Finds a disc in a noisy image."""

    class UNet(nn.Module):
        def __init__(self):
            super().__init__()
            self.down = nn.ModuleList([conv_block(1, 8), conv_block(8, 16)])
            self.bottom = conv_block(16, 32)
            self.widen = nn.ModuleList(nn.ConvTranspose2d(2 * n, n, 2, 2) for n in (16, 8))
            self.up = nn.ModuleList(conv_block(2 * n, n) for n in (16, 8))
            self.output = nn.Conv2d(8, 1, 1)

        def forward(self, x):
            skips = []
            for block in self.down:
                skips.append(block(x))
                x = F.max_pool2d(skips[-1], 2)
            x = self.bottom(x)
            for widen, block in zip(self.widen, self.up, strict=True):
                x = block(torch.cat([widen(x), skips.pop()], 1))
            return self.output(x)

    def discs(count):
        row, column = 4 + 16 * torch.rand(2, count, 1, 1, 1)
        radius, axis = 3 + 4 * torch.rand(count, 1, 1, 1), torch.arange(24.0)
        masks = (torch.hypot(axis[:, None] - row, axis - column) < radius).float()
        return masks + torch.randn_like(masks), masks

    def dice(found, masks):
        both = 2 * (found * masks).sum((1, 2, 3))
        return ((both + 1) / ((found + masks).sum((1, 2, 3)) + 1)).mean()

    @torch.inference_mode()
    def evaluate():
        model.eval()
        return dice((model(held_out[0]) > 0).float(), held_out[1]).item()

    loader, held_out = DataLoader(TensorDataset(*discs(320)), 8, shuffle=True), discs(64)
    model = UNet()
    optimizer = torch.optim.RMSprop(model.parameters(), 3e-3, weight_decay=1e-8)
    scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, "max", patience=1)
    scores = [evaluate()]
    for _ in range(8):
        model.train()
        for images, masks in loader:
            logits = model(images)
            overlap = dice(logits.sigmoid(), masks)
            loss = F.binary_cross_entropy_with_logits(logits, masks) + 1 - overlap
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        scores.append(evaluate())
        scheduler.step(scores[-1])
    result("Dice", scores[0], scores[-1], goal=0.7)


def swa():
    from torch.optim.swa_utils import SWALR, AveragedModel, update_bn

    train, held_out = digits()
    loader, model = DataLoader(train, 48, shuffle=True), digit_classifier()
    optimizer = torch.optim.SGD(model.parameters(), 0.03, momentum=0.9, weight_decay=5e-4)
    averaged = AveragedModel(model)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 11)
    averaging_scheduler = SWALR(optimizer, swa_lr=0.01, anneal_epochs=2)
    before = accuracy(model, held_out)
    for epoch in range(11):
        classify_for_an_epoch(model, loader, optimizer)
        if epoch < 6:
            scheduler.step()
        else:
            averaged.update_parameters(model)
            averaging_scheduler.step()
    update_bn(loader, averaged)
    result("accuracy", before, accuracy(averaged, held_out), goal=0.9)
