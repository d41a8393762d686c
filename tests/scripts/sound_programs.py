"""Training programs without a mistake, so that any alarm about one of them is a false one.

sound_programs.py NAME

Each prints a RESULT line, and fails if it did not learn. They need the interop environment, but
this file can be imported anywhere for its list of names.
"""

import importlib
import os
import random
import sys

# Each name is a function in that module of sound/.
PROGRAMS = {
    "hf_lora": "trainers",
    "hf_bert": "trainers",
    "lightning_cnn": "trainers",
    "accelerate_bf16": "trainers",
    "timm_finetune": "trainers",
    "ppo": "trainers",
    "sac": "trainers",
    "dqn": "trainers",
    "dcgan": "unsupervised",
    "wgan_gp": "unsupervised",
    "vae": "unsupervised",
    "diffusion": "unsupervised",
    "simclr": "unsupervised",
    "byol": "unsupervised",
    "distillation": "by_hand",
    "pinn": "by_hand",
    "word_lm": "by_hand",
    "graph": "by_hand",
    "ctc": "by_hand",
    "unet": "by_hand",
    "swa": "by_hand",
}


def run(name, seed=0):
    # The libraries read these as they are imported.
    os.environ.update(HF_HUB_OFFLINE="1", OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    for folder in ("HF_HOME", "MPLCONFIGDIR", "SB3_LOGDIR", "TORCHINDUCTOR_CACHE_DIR"):
        os.environ[folder] = os.path.abspath("cache")

    import numpy
    import torch

    torch.set_num_threads(1)
    for set_seed in (random.seed, numpy.random.seed, torch.manual_seed):
        set_seed(seed)
    getattr(importlib.import_module(f"sound.{PROGRAMS[name]}"), name)()


if __name__ == "__main__":
    if len(sys.argv) != 2 or sys.argv[1] not in PROGRAMS:
        sys.exit(f"usage: sound_programs.py {' | '.join(PROGRAMS)}")
    run(sys.argv[1])
