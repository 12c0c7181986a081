"""Hugging Face `Trainer`, with `resume_from_checkpoint`"""

import sys

from transformers import Trainer, TrainingArguments, set_seed
from transformers.trainer_utils import get_last_checkpoint
from witness import BATCH, ROWS, SAVE_EVERY, STEPS, Model

set_seed(0)
model = Model()
arguments = TrainingArguments(
    sys.argv[1], max_steps=STEPS, per_device_train_batch_size=BATCH, save_steps=SAVE_EVERY
)
trainer = Trainer(model, arguments, train_dataset=ROWS, optimizers=model.with_optimizer())
trainer.train(resume_from_checkpoint=get_last_checkpoint(sys.argv[1]))  # type: ignore[no-untyped-call]
