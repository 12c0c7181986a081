"""Checkpoints that survive a full disk, a kill, a power cut, a rival and a damaged copy.

store = savecheck.safe.Store("checkpoints", keep=5)
with store.save(step) as folder:
    torch.save(state, folder / "model.pt")
state = store.load(lambda folder: torch.load(folder / "model.pt"))
"""

from ._errors import (
    AllDamagedError,
    CheckpointError,
    DamagedCheckpointWarning,
    DiskFullError,
    NoCheckpointError,
)
from ._ranks import Ranks
from ._store import Store
from ._verify import Damage, verify

__all__ = [
    "AllDamagedError",
    "CheckpointError",
    "Damage",
    "DamagedCheckpointWarning",
    "DiskFullError",
    "NoCheckpointError",
    "Ranks",
    "Store",
    "verify",
]
