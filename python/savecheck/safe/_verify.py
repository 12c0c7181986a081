"""Compares a checkpoint with its manifest."""

from __future__ import annotations

import errno
import os
import stat
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from functools import partial, singledispatch
from pathlib import Path
from typing import Literal

from . import _manifest, _stamp
from ._checksum import checksums
from ._disk import names_in, patiently
from ._formats import why_cut
from ._lookup import is_dir, is_file
from ._manifest import Entry
from ._team import Team


@dataclass(frozen=True)
class Damage:
    """What is wrong with one file of a checkpoint."""

    name: str
    kind: Literal["missing", "short", "long", "changed", "unreadable"]
    detail: str = ""

    def __str__(self) -> str:
        detail = f" ({self.detail})" if self.detail else ""
        return f"{printable(self.name)}: {self.kind}{detail}"


def printable(text: str) -> str:
    return text if text.isprintable() else ascii(text)


def damage_in(folder: Path) -> list[Damage]:
    with readable(folder) as local:
        damage = verify_if_described(local)
        return verify_share(local, Team()) if damage is None else damage


@singledispatch
def readable(path: Path) -> AbstractContextManager[Path]:
    """The path itself, unless it is in a bucket and has to be copied."""
    return nullcontext(path)


def verify_if_described(path: Path) -> list[Damage] | None:
    """`None` if there is no manifest to check against, and no sign that one was cut off."""
    if not is_dir(path):
        return verify_stamped(path, Team()) if is_file(path) else None
    if os.path.lexists(path / _manifest.NAME):
        return verify_share(path, Team())
    stamped = path / _stamp.DCP_METADATA
    return verify_stamped(stamped, Team()) if is_file(stamped) else None


def verify_share(folder: Path, team: Team) -> list[Damage]:
    """Reads this rank's share of the files."""
    root = Path(os.path.realpath(folder))
    try:
        _look_again(root)
        patiently(lambda: _size_inside(root, _manifest.NAME))
        entries = _manifest.read(root).entries
    except (OSError, ValueError) as error:
        return [_damage_from(_manifest.NAME, error)]
    return _check_share(root, entries, team)


def verify_stamped(file: Path, team: Team) -> list[Damage] | None:
    """Reads this rank's share of a file and of those that its stamp lists. `None` without one."""
    is_pickle, file = file.name == _stamp.DCP_METADATA, Path(os.path.realpath(file))

    def is_cut() -> str | None:
        if is_pickle and _stamp.has_lost_its_stamp(file.read_bytes()):
            return "its end is missing or changed"
        return why_cut(file)

    try:
        _look_again(file.parent)
        stamp = patiently(lambda: _stamp.read(file))
        if stamp is None:
            return [Damage(file.name, "short", why)] if (why := patiently(is_cut)) else None
        if team.rank == 0:
            [found] = patiently(lambda: checksums([(file, stamp.offset)]))
            if (stamp.offset, found) != (stamp.own.size, stamp.own.checksum):
                return [Damage(file.name, "changed", "its checksum differs")]
    except (OSError, ValueError) as error:
        return [_damage_from(file.name, error)]
    return _check_share(file.parent, stamp.others, team)


def touched(folder: Path) -> list[Entry]:
    """The entries whose size differs, or whose time does not show them older than the manifest."""
    sealed = patiently((folder / _manifest.NAME).stat).st_mtime_ns

    def is_untouched(entry: Entry) -> bool:
        with suppress(OSError):
            found = (folder / entry.name).stat()
            return found.st_size == entry.size and found.st_mtime_ns < sealed
        return False

    return [entry for entry in _manifest.read(folder).entries if not is_untouched(entry)]


@singledispatch
def seems_intact(folder: Path) -> bool:
    """A check that a save can afford: it reads only the files that have been touched."""
    root = Path(os.path.realpath(folder))
    return not _check_share(root, touched(root), Team())


def _look_again(folder: Path) -> None:
    """An NFS client may remember that a name was missing, until it lists the folder above."""
    for each in (folder.parent, folder):
        with suppress(PermissionError):
            names_in(each)


def _check_share(root: Path, entries: list[Entry], team: Team) -> list[Damage]:
    share = set(team.share({entry.name: entry.size for entry in entries}))
    found = []
    for entry in entries:
        try:
            if entry.name in share and (damage := patiently(partial(_check, root, entry))):
                found.append(damage)
        except (OSError, ValueError) as error:
            found.append(_damage_from(entry.name, error))
    return found


def _check(root: Path, entry: Entry) -> Damage | None:
    size = _size_inside(root, entry.name)
    if size != entry.size:
        detail = f"{size} bytes, not {entry.size}"
        return Damage(entry.name, "short" if size < entry.size else "long", detail)
    if checksums([(root / entry.name, size)]) != [entry.checksum]:
        return Damage(entry.name, "changed", "its checksum differs")
    return None


def _size_inside(root: Path, name: str) -> int:
    path = Path(os.path.realpath(root / name))
    if root not in path.parents:
        raise ValueError("it is a link that leads outside the checkpoint")
    if not stat.S_ISREG(path.stat().st_mode):
        raise ValueError("it is not a regular file")
    # An NFS client asks its server for the size only when the file is opened.
    with path.open("rb", buffering=0) as file:
        return os.fstat(file.fileno()).st_size


def _damage_from(name: str, error: OSError | ValueError) -> Damage:
    if not isinstance(error, OSError):
        return Damage(name, "unreadable", str(error))
    if error.errno in (errno.ENOENT, errno.ENOTDIR):
        return Damage(name, "missing")
    if error.errno in (errno.ELOOP, errno.ENAMETOOLONG, errno.EBADMSG):
        return Damage(name, "unreadable", os.strerror(error.errno))
    # Another rank may read the same file well, and must not be left on another checkpoint.
    if error.errno and error.filename is None:
        error.filename = name
    raise error
