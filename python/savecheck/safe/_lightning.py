"""The adapter for Lightning: a `CheckpointIO` that stamps each file, and commits it by a rename."""

from __future__ import annotations

import os
import zipfile
from functools import partial
from pathlib import Path
from typing import Any

import fsspec
import torch

from . import _staging, _stamp
from ._disk import (
    flush_to_disk,
    local_path,
    make_folder,
    patiently,
    refuse_to_save_on_windows,
    sync,
    sync_path_to,
)
from ._errors import CheckpointError
from ._full_disk import reporting_full_disk
from ._key import Key
from ._lightning_links import is_linked_to, linkers, relink
from ._team import Team, torch_team
from ._transfer import download, upload
from ._url import key_of, local_folder
from ._verify import Damage, verify_stamped

# Each further attempt means that a rival has replaced the file meanwhile.
_ATTEMPTS = 100


def protect_lightning(trainer: Any) -> None:
    strategy = trainer.strategy
    if isinstance(strategy.checkpoint_io, _SafeCheckpointIO):
        return
    if type(strategy.checkpoint_io).__name__ != "TorchCheckpointIO":
        name = type(strategy.checkpoint_io).__name__
        raise CheckpointError(f"protect would replace this trainer's {name}: remove that plugin")
    sharding = {"FSDPStrategy", "DeepSpeedStrategy", "ModelParallelStrategy"}
    if sharding & {each.__name__ for each in type(strategy).__mro__}:
        name = type(strategy).__name__
        raise CheckpointError(f"{name} writes its checkpoints itself, so protect cannot guard them")
    strategy.checkpoint_io = _SafeCheckpointIO(strategy.checkpoint_io, trainer)
    for callback in trainer.checkpoint_callbacks:
        if hasattr(callback, "_find_last_checkpoints"):
            callback._find_last_checkpoints = partial(_last_checkpoints, callback)


def _local(path: Any) -> Path | None:
    """As Lightning reads a path, with `~` and `file://`. `None` for another kind of URL."""
    text = os.fspath(path)
    is_local = fsspec.utils.get_protocol(text) in ("file", "local")
    return Path(fsspec.core.url_to_fs(text)[1]) if is_local else None


def _write_stamped(checkpoint: Any, draft: Path) -> None:
    with draft.open("xb") as file:
        archive: Any = _stamp.StampedZip(file)
        torch.save(checkpoint, archive)
        archive.finish()
        flush_to_disk(file.fileno())


def _last_checkpoints(callback: Any, trainer: Any) -> set[str]:
    """Lightning drops the scheme from these, then looks for them on the disk, and starts again."""
    found: set[str] = type(callback)._find_last_checkpoints(callback, trainer)
    is_in_a_bucket = "s3" in callback._fs.protocol
    return {callback._fs.unstrip_protocol(path) for path in found} if is_in_a_bucket else found


class _SafeCheckpointIO:
    """It wraps the stock one, because `lightning` and `pytorch_lightning` each have their own."""

    def __init__(self, stock: Any, trainer: Any) -> None:
        self._stock, self._trainer = stock, trainer
        #: Lightning removes a checkpoint before it moves the link to it. These wait for that.
        self._to_remove: set[Path] = set()

    def save_checkpoint(self, checkpoint: Any, path: Any, storage_options: Any = None) -> None:
        refuse_to_save_on_windows()
        if storage_options is not None:
            raise TypeError("a protected trainer takes no storage_options")
        if key := key_of(path):
            with local_folder() as scratch:
                _write_stamped(checkpoint, scratch / "draft")
                upload(key, scratch / "draft")
            return
        target = _local(path) or local_path(path)
        folder = target.parent
        with reporting_full_disk(folder):
            make_folder(folder)
            _staging.sweep(folder)
            with _staging.staging(folder) as staged, reporting_full_disk(folder, probe_in=staged):
                _write_stamped(checkpoint, draft := staged / "draft")
                draft.replace(target)
                sync(folder)
                sync_path_to(folder)
        self._to_remove.discard(target)
        # Here, since a module may bring callbacks of its own when the fit begins.
        for callback in linkers(self._trainer):
            callback._link_checkpoint = self._link
            callback.file_exists = partial(self._exists, callback)

    def _exists(self, callback: Any, path: Any, trainer: Any) -> Any:
        """Lightning takes the name of a link whose checkpoint it has removed to be free."""
        file = _local(path)
        is_gone = file and file.resolve() in map(Path.resolve, self._to_remove)
        # The stock method is a collective, so it is asked either way.
        return type(callback).file_exists(callback, f"{path}.gone" if is_gone else path, trainer)

    def _link(self, trainer: Any, filepath: str, linkpath: str) -> None:
        file, link = (_local(path) or local_path(path) for path in (filepath, linkpath))
        if trainer.is_global_zero and file != link:
            with reporting_full_disk(link.parent):
                relink(file, link)
            self._remove_the_unlinked()
        trainer.strategy.barrier()

    def load_checkpoint(self, path: Any, *args: Any, **kwargs: Any) -> Any:
        if key := key_of(path):
            with local_folder() as scratch:
                copy, team = scratch / key.name, torch_team()
                if len(set(team.each(lambda: _verified_copy(key, copy)))) > 1:
                    raise CheckpointError(f"the ranks see different checkpoints at {key}")
                return self._stock.load_checkpoint(copy, *args, **kwargs)
        if file := _local(path):
            team = torch_team()
            # Each rank has chosen its file by itself, perhaps from a stale listing.
            if len(set(team.each(lambda: patiently(lambda: _identity(file))))) > 1:
                raise CheckpointError(f"the ranks see different checkpoints at {file}")
            team.lead(lambda: _verify(file))
        return self._stock.load_checkpoint(path, *args, **kwargs)

    def remove_checkpoint(self, path: Any) -> None:
        if (file := _local(path)) and is_linked_to(self._trainer, file):
            self._to_remove.add(file)
        else:
            self._stock.remove_checkpoint(path)

    def _remove_the_unlinked(self) -> None:
        while self._to_remove:
            self._stock.remove_checkpoint(self._to_remove.pop())

    def teardown(self) -> None:
        self._stock.teardown()


def _identity(file: Path) -> bytes:
    """The end of the file has its stamp, or else the CRCs of a zip archive."""
    with file.open("rb") as opened:
        opened.seek(max(0, opened.seek(0, os.SEEK_END) - 4096))
        return opened.read()


def _verified_copy(key: Key, copy: Path) -> bytes:
    """Returns its identity. An object that is replaced as it is read can come in two halves."""
    for _ in range(_ATTEMPTS):
        before = key.request("head_object", Key=key.key)["ETag"]
        try:
            download(key, copy)
            _verify(copy)
            return _identity(copy)
        except (CheckpointError, OSError) as error:
            if key.request("head_object", Key=key.key)["ETag"] == before:
                raise CheckpointError(str(error).replace(str(copy), str(key))) from error
    raise CheckpointError(f"{key} is replaced faster than it can be verified")


def _verify(file: Path) -> None:
    for _ in range(_ATTEMPTS):
        before = patiently(lambda: _identity(file))
        damage = verify_stamped(file, Team())
        if damage is None:
            damage = patiently(lambda: _verify_crcs(file))
        if not damage:
            return
        if patiently(lambda: _identity(file)) == before:
            raise CheckpointError(f"{file.parent / str(damage[0])}. Resume from another checkpoint")
    raise CheckpointError(f"{file} is replaced faster than it can be verified")


def _verify_crcs(file: Path) -> list[Damage]:
    """A file from before the adapter has only the CRCs of its records, which torch never checks."""
    if not zipfile.is_zipfile(file):
        with file.open("rb") as opened:
            is_cut = b"PK".startswith(opened.read(2))
        # Anything else has the legacy format, or torch will refuse it.
        return [Damage(file.name, "short", "its zip archive has no end")] if is_cut else []
    try:
        with zipfile.ZipFile(file) as archive:
            has_crcs = any(record.CRC for record in archive.infolist())
            changed = archive.testzip() if has_crcs else None
    except zipfile.BadZipFile as error:
        return [Damage(file.name, "unreadable", str(error))]
    return [Damage(file.name, "changed", "a record's CRC differs")] if changed else []
