"""Checkpoints that survive a full disk, a kill, a power cut, a rival and a damaged copy.

store = savecheck.safe.Store("checkpoints", keep=5)
with store.save(step) as folder:
    torch.save(state, folder / "model.pt")
state = store.load(lambda folder: torch.load(folder / "model.pt"))

`with atomic(path) as temp` keeps a program's own layout. `protect(trainer)` does so for Hugging
Face and Lightning, and the module `dcp` for `torch.distributed.checkpoint`.
"""

from ._atomic import atomic
from ._errors import (
    AllDamagedError,
    CheckpointError,
    DamagedCheckpointWarning,
    DiskFullError,
    ForeignCheckpointError,
    NoCheckpointError,
    RejectedError,
)
from ._layout import Checkpoint
from ._protect import protect
from ._ranks import Ranks
from ._store import Store, verify
from ._verify import Damage

__all__ = [
    "AllDamagedError",
    "Checkpoint",
    "CheckpointError",
    "Damage",
    "DamagedCheckpointWarning",
    "DiskFullError",
    "ForeignCheckpointError",
    "NoCheckpointError",
    "Ranks",
    "RejectedError",
    "Store",
    "atomic",
    "protect",
    "verify",
]
