"""An Ignite run that keeps one checkpoint, and resumes from it: job_ignite.py DIR"""

import sys
from pathlib import Path

import torch
from ignite.engine import Events, create_supervised_trainer
from ignite.handlers import Checkpoint, DiskSaver, global_step_from_engine

out = Path(sys.argv[1])
torch.manual_seed(0)
model, rows = torch.nn.Linear(32, 16), torch.randn(4, 32)
optimizer = torch.optim.Adam(model.parameters())
trainer = create_supervised_trainer(model, optimizer, torch.nn.MSELoss())
kept = {"model": model, "optimizer": optimizer, "trainer": trainer}
saver = DiskSaver(out, require_empty=False)
keeper = Checkpoint(kept, saver, global_step_transform=global_step_from_engine(trainer))
trainer.add_event_handler(Events.EPOCH_COMPLETED, keeper)
if found := sorted(out.glob("checkpoint_*.pt")):
    Checkpoint.load_objects(kept, found[-1])
if trainer.state.epoch < 4:
    trainer.run([(rows, rows[:, :16])], max_epochs=4)
(out / "final.bin").write_bytes(model.weight.detach().numpy().tobytes())
