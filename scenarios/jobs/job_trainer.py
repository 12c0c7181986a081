"""A stock Hugging Face `Trainer` run on a tiny GPT-2: job_trainer.py --output_dir DIR"""

import argparse
import logging
import os

import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments, set_seed
from transformers.trainer_utils import get_last_checkpoint

parser = argparse.ArgumentParser()
parser.add_argument("--output_dir", required=True)
parser.add_argument("--report_to", default="none")
options = parser.parse_args()
out = options.output_dir
os.makedirs(out, exist_ok=True)
logging.basicConfig(filename=f"{out}/train.log", format="%(asctime)s %(message)s", level="INFO")

set_seed(0)
config = GPT2Config(vocab_size=64, n_positions=16, n_embd=16, n_layer=1, n_head=2)
data = [{"input_ids": row, "labels": row} for row in torch.randint(64, (32, 16))]
arguments = TrainingArguments(
    out,
    max_steps=8,
    per_device_train_batch_size=2,
    save_steps=2,
    save_total_limit=2,
    report_to=options.report_to,
)
trainer = Trainer(GPT2LMHeadModel(config), arguments, train_dataset=data)
last = get_last_checkpoint(out)  # type: ignore[no-untyped-call]
logging.info("starting from %s", last)
trainer.train(resume_from_checkpoint=last)
trainer.save_model(f"{out}/final")
