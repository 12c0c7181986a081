"""Tells savecheck, for each filesystem operation, the user's line and the library's behind it."""

from __future__ import annotations

import os
import sys
from types import FrameType

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

SOURCE_FD = 4
#: Each thread has a slot: its id in the first bytes, then its place as text.
SLOT, ID_BYTES, SLOTS = 256, 8, 64
#: Between the user's line and the library's.
SEPARATOR = "\x1f"
HERE = os.path.dirname(__file__)
STANDARD_LIBRARY = os.path.dirname(os.__file__)


class Project:
    """The folder that holds the user's own code."""

    def __init__(self, folder: str) -> None:
        self.folder = os.path.join(folder, "")

    def owns(self, file: str | None) -> bool:
        if not isinstance(file, str) or not file.startswith(self.folder):
            return False
        # The folder may hold a virtual environment, or be above the interpreter's own.
        return "-packages" not in file and not file.startswith((HERE, STANDARD_LIBRARY))


def _library_name(file: str) -> str | None:
    """From its package down. The standard library only passes calls on, so it has none."""
    if "-packages/" in file:
        return file.rpartition("-packages/")[2]
    if file.startswith((HERE, STANDARD_LIBRARY, "<")):
        return None
    return "/".join(file.split("/")[-2:])


def tell_source_lines(project: Project) -> None:
    """Keeps each thread's place where savecheck reads it. A system call is made from C, so the
    place is noted whenever Python calls into C, or enters or leaves a function that might."""
    import mmap
    import threading

    os.ftruncate(SOURCE_FD, SLOT * SLOTS)
    shared = mmap.mmap(SOURCE_FD, SLOT * SLOTS)
    names: dict[str, tuple[bool, str | None]] = {}
    slots: dict[int, int] = {}
    # Only ids are kept: holding a frame would keep its files open.
    noted_frames: dict[int, int] = {}

    def place(frame: FrameType | None) -> str:
        library = ""
        while frame is not None:
            file = frame.f_code.co_filename
            if file not in names:
                is_own = project.owns(file)
                names[file] = is_own, file[len(project.folder) :] if is_own else _library_name(file)
            is_own, name = names[file]
            if is_own:
                return f"{name}:{frame.f_lineno}{SEPARATOR}{library}"
            if name and not library:
                library = f"{name}:{frame.f_lineno}"
            frame = frame.f_back
        return library and f"{SEPARATOR}{library}"

    def note(frame: FrameType | None) -> None:
        thread = threading.get_native_id()
        noted_frames[threading.get_ident()] = id(frame)
        start = slots.setdefault(thread, len(slots) % SLOTS * SLOT)
        text = os.fsencode(place(frame))[: SLOT - ID_BYTES].ljust(SLOT - ID_BYTES, b"\0")
        shared[start : start + SLOT] = thread.to_bytes(ID_BYTES, "little") + text

    def profile(frame: FrameType, event: str, function: Any) -> None:
        if event == "c_call" and not _is_pure(function):
            note(frame)
        elif event == "return" and noted_frames.get(threading.get_ident()) == id(frame):
            note(frame.f_back)

    def pause(module: FrameType) -> Any:
        """An import makes far more calls than a save, so all of it has one place."""
        if sys.getprofile() is not profile:
            return None
        note(module.f_back)
        sys.setprofile(None)
        module.f_trace_lines = False
        return resume

    def resume(_: FrameType, event: str, __: object) -> Any:
        if event == "return":
            sys.setprofile(profile)
        return resume

    def trace(frame: FrameType, event: str, _: object) -> Any:
        """Leaving a `with` and making an object call into C unannounced, so the user's lines count
        too, and those of a library's functions that sound like they handle files."""
        code = frame.f_code
        if event == "call" and code.co_name == "<module>" and _is_a_library(frame):
            return pause(frame)
        if event == "call" and not project.owns(code.co_filename) and not _handles_files(code):
            return None
        note(frame.f_back if event == "return" else frame)
        return trace

    threading.setprofile(profile)
    threading.settrace(trace)
    sys.setprofile(profile)
    sys.settrace(trace)


#: What computes, and is called far too often to note the place each time.
PURE_TYPES = frozenset({dict, list, set, frozenset, str, bytes, tuple, int, float, type})
FILE_WORDS = (
    "save",
    "write",
    "dump",
    "open",
    "close",
    "flush",
    "commit",
    "copy",
    "move",
    "__exit__",
)


def _is_pure(function: Any) -> bool:
    owner = getattr(function, "__self__", None)
    if owner is sys.modules["builtins"]:
        return function.__name__ not in ("open", "print")
    return type(owner) in PURE_TYPES


def _is_a_library(module: FrameType) -> bool:
    is_installed = "-packages/" in module.f_code.co_filename
    return is_installed and module.f_globals.get("__name__") != "__main__"


def _handles_files(code: Any) -> bool:
    return any(word in code.co_name for word in FILE_WORDS)
