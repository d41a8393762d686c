"""Training under a framework's own trainer. Prints each step's loss as the framework has it.

frameworks.py lightning | lightning_ddp | composer | transformers
"""

import sys

import torch
import torch.nn.functional as F
from loops import Net, tell
from torch.utils.data import DataLoader, TensorDataset


def loader(batches):
    x = torch.randn(8 * batches, 8)
    return DataLoader(TensorDataset(x, x.sum(1, keepdim=True).tanh()), 8, shuffle=True)


def with_lightning(**options):
    """Two epochs of six steps, each of two batches, with a validation before and after each."""
    import lightning

    class Regression(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net, self.total = Net(), 0.0

        def training_step(self, batch, index):
            loss = F.mse_loss(self.net(batch[0]), batch[1])
            self.total += (loss / 2).item()
            if index % 2 == 1:
                if self.global_rank == 0:
                    tell(self.global_step, self.total)
                self.total = 0.0
            return loss

        def validation_step(self, batch, index):
            self.log("error", F.mse_loss(self.net(batch[0]), batch[1]), sync_dist=True)

        def configure_optimizers(self):
            return torch.optim.AdamW(self.parameters())

    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    trainer = lightning.Trainer(
        max_epochs=2, accumulate_grad_batches=2, gradient_clip_val=1, **quiet, **options
    )
    trainer.fit(Regression(), loader(12 * options.get("devices", 1)), loader(4))


def with_composer():
    """Likewise, with two microbatches in each step."""
    from composer import Callback, ComposerModel, Trainer
    from composer.optim import DecoupledAdamW

    class Regression(ComposerModel):
        def __init__(self):
            super().__init__()
            self.net = Net()

        def forward(self, batch):
            return self.net(batch[0])

        def loss(self, outputs, batch):
            return F.mse_loss(outputs, batch[1])

        def eval_forward(self, batch, outputs=None):
            return self(batch)

    class Tells(Callback):
        total = 0.0

        def after_loss(self, state, logger):
            self.total += (state.loss / 2).item()

        def batch_end(self, state, logger):
            tell(state.timestamp.batch.value - 1, self.total)
            self.total = 0.0

    model = Regression()
    Trainer(
        model=model,
        optimizers=DecoupledAdamW(model.parameters()),
        train_dataloader=loader(6),
        eval_dataloader=loader(4),
        max_duration="2ep",
        device_train_microbatch_size=4,
        callbacks=[Tells()],
        progress_bar=False,
        seed=0,
    ).fit()


def with_transformers():
    """Fine-tunes distilgpt2 for twelve steps of two batches, and evaluates after six."""
    import transformers

    class Telling(transformers.Trainer):
        losses = ()

        def training_step(self, *arguments, **keywords):
            loss = super().training_step(*arguments, **keywords)
            self.losses += (loss.item(),)
            if len(self.losses) == 2:
                tell(self.state.global_step, sum(self.losses))
                self.losses = ()
            return loss

    name = "distilbert/distilgpt2"
    model = transformers.AutoModelForCausalLM.from_pretrained(name)
    model.transformer.wte.requires_grad_(False)  # half of its weights, and so of the test's time
    tokenize = transformers.AutoTokenizer.from_pretrained(name)
    tokens = [tokenize(f"{n} and {n} make {2 * n}.").input_ids for n in range(24)]
    rows = [{"input_ids": each, "labels": each} for each in tokens]
    settings = transformers.TrainingArguments(
        "out",
        max_steps=12,
        per_device_train_batch_size=1,
        gradient_accumulation_steps=2,
        eval_strategy="steps",
        eval_steps=6,
        save_strategy="no",
        disable_tqdm=True,
        report_to=[],
    )
    Telling(model, settings, train_dataset=rows, eval_dataset=rows[:2]).train()


torch.manual_seed(0)
if sys.argv[1] == "lightning_ddp":
    with_lightning(devices=2, strategy="ddp")
else:
    globals()[f"with_{sys.argv[1]}"]()
