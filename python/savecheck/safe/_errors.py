"""What a store raises, and where it logs."""

import logging

log = logging.getLogger("savecheck.safe")


class CheckpointError(Exception):
    """A save or a load could not be completed."""


class NoCheckpointError(CheckpointError):
    """Nothing has been saved yet, so starting afresh is right."""


class AllDamagedError(CheckpointError):
    """There are checkpoints and none is intact, so starting afresh would hide a loss."""


class ForeignCheckpointError(CheckpointError):
    """The only checkpoints are another saver's, so starting afresh would hide them."""


class RejectedError(CheckpointError):
    """A reader raises this to have `Store.load` try the next checkpoint."""


class DiskFullError(OSError):
    """A save ran out of space or quota. The writer's own error is the `__cause__`."""


class DamagedCheckpointWarning(UserWarning):
    """A load passed over a damaged or rejected checkpoint for another."""
