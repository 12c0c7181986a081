"""`torch.distributed.checkpoint`, with a `save`, an `async_save` and a `load` that are safe.

    from savecheck.safe import dcp  # in place of: import torch.distributed.checkpoint as dcp

Every other name is torch's own.
"""

from __future__ import annotations

import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch.distributed.checkpoint

from . import _dcp_folder
from ._background import BackgroundSave
from ._disk import local_path, patiently
from ._errors import CheckpointError
from ._stamp import DCP_METADATA
from ._team import Team, torch_team
from ._verify import verify_stamped

_stock: Any = torch.distributed.checkpoint
# Each further attempt means that a rival has replaced the checkpoint meanwhile.
_ATTEMPTS = 100
_pending: list[_Upload] = []


def __getattr__(name: str) -> Any:
    return getattr(_stock, name)


def save(state_dict: dict[str, Any], **options: Any) -> Any:
    """Returns once the checkpoint is on the disk. Until then, its path holds what it did before."""
    with _saving(options) as staged:
        return _stock.save(state_dict, **staged)


def async_save(state_dict: dict[str, Any], **options: Any) -> Any:
    """As `save`. A failure that no one takes from the future is raised by the next call here, or
    else the process exits with status 1."""
    with ExitStack() as stack:
        response = _stock.async_save(state_dict, **stack.enter_context(_saving(options)))
        written = getattr(response, "upload_completion", response)
        upload = _Upload(written, stack.pop_all())
    _pending.append(upload)
    return upload if written is response else replace(response, upload_completion=upload)


def load(state_dict: dict[str, Any], **options: Any) -> None:
    """Verifies the checkpoint first, a share on each rank."""
    _wait()
    reader = options.get("storage_reader")
    where = options.get("checkpoint_id") or getattr(reader, "path", None)
    if where is None:
        raise ValueError("load needs a checkpoint_id, or a FileSystemReader")
    folder, team = local_path(where), _team(options)
    for _ in range(_ATTEMPTS):
        before = team.lead(lambda: _version(folder))
        try:
            if before is not None:
                _verify(folder, team)
            _stock.load(state_dict, **options)
        except (CheckpointError, _stock.CheckpointException):
            if team.lead(lambda: _version(folder)) == before:
                raise
        else:
            if team.lead(lambda: _version(folder)) == before:
                return
    raise CheckpointError(f"{folder} is replaced faster than it loads")


def _version(folder: Path) -> int | None:
    try:
        return hash(patiently((folder / DCP_METADATA).read_bytes))
    except FileNotFoundError:
        return None


def _verify(folder: Path, team: Team) -> None:
    """A checkpoint from before the adapter has no stamp, and passes."""
    if len(set(team.each(lambda: folder.name))) > 1:
        raise CheckpointError(f"the ranks were told to load different checkpoints, here {folder}")
    shares = team.each(lambda: verify_stamped(folder / DCP_METADATA, team) or [])
    if damage := dict.fromkeys(str(damage) for share in shares for damage in share):
        raise CheckpointError(f"{folder} is damaged: {'; '.join(damage)}")


def _team(options: dict[str, Any]) -> Team:
    return Team() if options.get("no_dist") else torch_team(options.get("process_group"))


@contextmanager
def _saving(options: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Gives the options with which torch writes into a hidden folder, and then commits that."""
    _wait()
    writer = options.get("storage_writer")
    if writer is not None and type(writer).finish is not _stock.FileSystemWriter.finish:
        raise TypeError(f"a safe save takes a FileSystemWriter, not a {type(writer).__name__}")
    if not options.get("use_collectives", True):
        raise ValueError("a safe save needs its collectives, so use_collectives cannot be False")
    where = options.get("checkpoint_id") or getattr(writer, "path", None)
    if where is None:
        raise ValueError("save needs a checkpoint_id, or a FileSystemWriter")
    folder = local_path(where)
    writer = writer or _stock.FileSystemWriter(folder)
    with _dcp_folder.replacing(folder, _team(options), overwrite=writer.overwrite) as draft:
        writer.reset(draft)
        try:
            yield {**options, "checkpoint_id": None, "storage_writer": writer}
        finally:
            writer.reset(folder)


def _wait() -> None:
    """Two saves at once would interleave their collectives."""
    while _pending:
        upload = _pending.pop()
        if not upload.was_asked:
            upload.result()


class _Upload(Future[Any]):
    """It is done when the checkpoint has been committed."""

    def __init__(self, written: Future[Any], commit: ExitStack) -> None:
        super().__init__()
        self.was_asked = False
        self.set_running_or_notify_cancel()

        def finish() -> None:
            self._finisher = threading.current_thread()
            try:
                with commit:
                    metadata = written.result()
            except BaseException as failure:
                self.set_exception(failure)
                raise
            self.set_result(metadata)

        self._save = BackgroundSave("a distributed checkpoint", finish)

    def exception(self, timeout: float | None = None) -> BaseException | None:
        failure = super().exception(timeout)
        # A callback runs on the save's own thread, and what it raises is only logged.
        if failure and threading.current_thread() is not self._finisher:
            self.was_asked = True
            self._save.claim_failure()
        return failure

    def result(self, timeout: float | None = None) -> Any:
        self.exception(timeout)
        return super().result()
