"""Programs in which a library runs the loop, or supplies the recipe."""

import math

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from . import accuracy, digit_classifier, digits, result, sentences


def hf_settings(**options):
    from transformers import TrainingArguments

    return TrainingArguments(
        "output",
        use_cpu=True,
        seed=torch.initial_seed(),
        per_device_eval_batch_size=64,
        eval_strategy="epoch",
        logging_steps=25,
        warmup_steps=30,
        weight_decay=0.01,
        max_grad_norm=1.0,
        disable_tqdm=True,
        report_to="none",
        **options,
    )


def hf_lora():
    from peft import LoraConfig, get_peft_model
    from transformers import LlamaConfig, LlamaForCausalLM, Trainer

    rows = [{"input_ids": row, "labels": row} for row in sentences(864, 16, words=32)]
    # The head is frozen, and with the usual small weights it could not give confident logits.
    config = LlamaConfig(
        vocab_size=32,
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=2,
        num_attention_heads=2,
        initializer_range=0.15,
    )
    adapters = LoraConfig(
        task_type="CAUSAL_LM", r=8, lora_alpha=16, lora_dropout=0.05, target_modules="all-linear"
    )
    settings = hf_settings(
        num_train_epochs=3,
        per_device_train_batch_size=4,
        gradient_accumulation_steps=2,
        learning_rate=5e-3,
        lr_scheduler_type="cosine",
        save_strategy="no",
    )
    model = get_peft_model(LlamaForCausalLM(config), adapters)
    trainer = Trainer(model, settings, train_dataset=rows[:800], eval_dataset=rows[800:])
    before = trainer.evaluate()["eval_loss"]
    trainer.train()
    result("perplexity", math.exp(before), math.exp(trainer.evaluate()["eval_loss"]), goal=8)


def hf_bert():
    """Tells which of three topics a padded sentence takes half of its words from."""
    from transformers import BertConfig, BertForSequenceClassification, Trainer

    topics = torch.randint(3, (1728, 1))
    topical = 2 + 20 * topics + torch.randint(20, (1728, 16))
    words = torch.where(torch.rand(1728, 16) < 0.5, topical, torch.randint(2, 62, (1728, 16)))
    words[:, 0] = 1  # The class token; 0 is the padding.
    masks = (torch.arange(16) < torch.randint(8, 17, (1728, 1))).long()
    rows = [
        {"input_ids": row * mask, "attention_mask": mask, "labels": topic.item()}
        for row, mask, topic in zip(words, masks, topics, strict=True)
    ]
    config = BertConfig(
        vocab_size=62,
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=2,
        num_attention_heads=2,
        max_position_embeddings=16,
        num_labels=3,
    )
    settings = hf_settings(
        num_train_epochs=3,
        per_device_train_batch_size=16,
        learning_rate=2e-3,
        activation_checkpointing=True,
        save_strategy="epoch",
        load_best_model_at_end=True,
    )

    def measure(output):
        return {"accuracy": (output.predictions.argmax(1) == output.label_ids).mean()}

    trainer = Trainer(
        BertForSequenceClassification(config),
        settings,
        train_dataset=rows[:1600],
        eval_dataset=rows[1600:],
        compute_metrics=measure,
    )
    before = trainer.evaluate()["eval_accuracy"]
    trainer.train()
    result("accuracy", before, trainer.evaluate()["eval_accuracy"], goal=0.75)


def lightning_cnn():
    import lightning

    class Classifier(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = digit_classifier()

        def training_step(self, batch, index):
            loss = F.cross_entropy(self.net(batch[0]), batch[1])
            self.log("train_loss", loss)
            return loss

        def validation_step(self, batch, index):
            logits = self.net(batch[0])
            self.log("val_loss", F.cross_entropy(logits, batch[1]))
            self.log("val_accuracy", (logits.argmax(1) == batch[1]).float().mean())

        def configure_optimizers(self):
            optimizer = torch.optim.SGD(self.parameters(), 0.05, momentum=0.9, weight_decay=5e-4)
            scheduler = torch.optim.lr_scheduler.OneCycleLR(
                optimizer, 0.05, total_steps=self.trainer.estimated_stepping_batches
            )
            schedule = {"scheduler": scheduler, "interval": "step"}
            return {"optimizer": optimizer, "lr_scheduler": schedule}

    train, held_out = digits()
    model, validation = Classifier(), DataLoader(held_out, 64)
    trainer = lightning.Trainer(
        accelerator="cpu",
        max_epochs=7,
        gradient_clip_val=1.0,
        log_every_n_steps=24,
        logger=lightning.pytorch.loggers.CSVLogger("output"),
        enable_progress_bar=False,
    )
    before = trainer.validate(model, validation, verbose=False)[0]["val_accuracy"]
    trainer.fit(model, DataLoader(train, 32, shuffle=True), validation)
    result("accuracy", before, trainer.callback_metrics["val_accuracy"].item(), goal=0.9)


def accelerate_bf16():
    from accelerate import Accelerator

    accelerator = Accelerator(cpu=True, mixed_precision="bf16", gradient_accumulation_steps=2)
    train, held_out = digits()
    model = nn.Sequential(
        nn.Flatten(),
        nn.Linear(64, 64),
        nn.LayerNorm(64),
        nn.GELU(),
        nn.Dropout(0.1),
        nn.Linear(64, 10),
    )
    loader, epochs = DataLoader(train, 16, shuffle=True), 7
    optimizer = torch.optim.AdamW(model.parameters(), 3e-3)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs * len(loader) // 2)
    model, optimizer, loader, scheduler = accelerator.prepare(model, optimizer, loader, scheduler)
    scores = [accuracy(model, held_out)]
    for _ in range(epochs):
        model.train()
        for x, y in loader:
            with accelerator.accumulate(model):
                with accelerator.autocast():
                    loss = F.cross_entropy(model(x), y)
                accelerator.backward(loss)
                if accelerator.sync_gradients:
                    accelerator.clip_grad_norm_(model.parameters(), 1.0)
                optimizer.step()
                scheduler.step()
                optimizer.zero_grad()
        scores.append(accuracy(model, held_out))
    result("accuracy", scores[0], scores[-1], goal=0.85)


def timm_finetune():
    import timm
    from timm.data import Mixup
    from timm.loss import SoftTargetCrossEntropy
    from timm.optim import create_optimizer_v2
    from timm.scheduler import CosineLRScheduler
    from timm.utils import freeze

    train, held_out = (
        TensorDataset(F.interpolate(x, size=32, mode="bilinear").sub(0.3).div(0.35), y)
        for x, y in (part.tensors for part in digits())
    )
    model = timm.create_model(
        "resnet10t", in_chans=1, num_classes=10, stem_width=8, channels=(16, 16, 32, 64)
    )
    freeze(model, ["conv1", "bn1", "layer1"])
    mixup = Mixup(mixup_alpha=0.2, label_smoothing=0.1, num_classes=10)
    criterion = SoftTargetCrossEntropy()
    optimizer = create_optimizer_v2(model, "adamw", lr=5e-3, weight_decay=0.05)
    loader, epochs = DataLoader(train, 32, shuffle=True, drop_last=True), 7
    scheduler = CosineLRScheduler(optimizer, epochs, lr_min=1e-5, warmup_t=1, warmup_lr_init=5e-4)
    scores = [accuracy(model, held_out)]
    for epoch in range(epochs):
        model.train()
        for x, y in loader:
            x, targets = mixup(x, y)
            loss = criterion(model(x), targets)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        scores.append(accuracy(model, held_out))
        scheduler.step(epoch + 1)
    result("accuracy", scores[0], scores[-1], goal=0.8)


def reinforce(algorithm, task, steps, goal, **options):
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy

    seed = torch.initial_seed()
    agent = algorithm("MlpPolicy", task, seed=seed, device="cpu", **options)
    trial = make_vec_env(task, n_envs=10, seed=seed + 1)
    before, _ = evaluate_policy(agent, trial, deterministic=False)
    agent.learn(steps)
    after, _ = evaluate_policy(agent, trial)
    result("reward", before, after, goal)


def ppo():
    from stable_baselines3 import PPO

    reinforce(PPO, "CartPole-v1", 5120, goal=80, n_steps=512, batch_size=128, learning_rate=1e-3)


def sac():
    """Takes more rounds than the others, as the pendulum does not swing up in a few hundred."""
    from stable_baselines3 import SAC

    reinforce(
        SAC,
        "Pendulum-v1",
        5000,
        goal=-800,
        learning_starts=2000,
        train_freq=2,
        batch_size=128,
        learning_rate=5e-3,
        gamma=0.95,
        tau=0.05,
        policy_kwargs={"net_arch": [64, 64]},
    )


def dqn():
    from stable_baselines3 import DQN

    reinforce(
        DQN,
        "CartPole-v1",
        13800,
        goal=60,
        learning_starts=1000,
        train_freq=32,
        batch_size=256,
        n_steps=10,
        learning_rate=3e-3,
        target_update_interval=250,
        exploration_fraction=0.5,
    )
