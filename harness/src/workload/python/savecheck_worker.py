"""Runs a Python-file workload for savecheck: `python savecheck_worker.py WORKLOAD.py`."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from pathlib import Path
from types import FrameType, ModuleType

import savecheck_digest

# A fresh process is mostly its imports, so the rarer ones are made where they are needed.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

ANSWER_FD = 3
SOURCE_FD = 4
SOURCE_SIZE = 256
#: What differs between the processes of a run, and so must not be read once for all of them.
PER_PROCESS = frozenset(
    {"SAVECHECK_VERSION", "SAVECHECK_RANK", "SAVECHECK_RANKS", "TMPDIR"}
    | {"RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"}
)
HERE = os.path.dirname(__file__)
STANDARD_LIBRARY = os.path.dirname(os.__file__)


class Workload:
    """The user's file, and the modules of its folder."""

    def __init__(self, file: str) -> None:
        self.file = os.path.abspath(file)
        self.folder = os.path.join(os.path.dirname(self.file), "")
        self.module: ModuleType | None = None

    def owns(self, file: str | None) -> bool:
        if not isinstance(file, str) or not file.startswith(self.folder):
            return False
        # The folder may hold a virtual environment, or be above the interpreter's own.
        return "-packages" not in file and not file.startswith((HERE, STANDARD_LIBRARY))

    def imported(self) -> ModuleType:
        if self.module is not None:
            return self.module
        name = Path(self.file).stem
        module = ModuleType(name if name not in sys.modules else "savecheck_workload")
        module.__file__ = self.file
        # pickle finds the file's classes by this name.
        sys.modules[module.__name__] = module
        code = compile(Path(self.file).read_bytes(), self.file, "exec", dont_inherit=True)
        exec(code, vars(module))
        for signature in ("state(version)", "save(state, dir)", "load(dir)"):
            if not callable(getattr(module, signature.partition("(")[0], None)):
                sys.exit(f"{Path(self.file).name} does not define {signature}")
        self.module = module
        return module

    def warm(self) -> None:
        """Imports it for all forks, or only its libraries if it reads what differs between them."""
        environ: Any = type(os.environ)
        read = environ.__getitem__
        personal = False

        def watch(variables: object, name: str) -> object:
            nonlocal personal
            if name in PER_PROCESS:
                reader = sys._getframe()
                while reader.f_back and _is_plumbing(reader.f_code.co_filename):
                    reader = reader.f_back
                personal |= self.owns(reader.f_code.co_filename)
            return read(variables, name)

        environ.__getitem__ = watch
        try:
            self.imported()
        except Exception:
            if not personal:
                raise
        finally:
            environ.__getitem__ = read
        if personal:
            self.module = None
            for name, module in list(sys.modules.items()):
                if self.owns(getattr(module, "__dict__", {}).get("__file__")):
                    del sys.modules[name]

    def tell_source_lines(self) -> None:
        """Keeps the current line where savecheck reads it at each filesystem operation."""
        import mmap
        import threading

        os.ftruncate(SOURCE_FD, SOURCE_SIZE)
        shared = mmap.mmap(SOURCE_FD, SOURCE_SIZE)

        def trace(frame: FrameType, event: str, _: object) -> Any:
            if not self.owns(frame.f_code.co_filename):
                return None
            at = frame.f_back if event == "return" else frame
            if at is not None and self.owns(at.f_code.co_filename):
                place = f"{at.f_code.co_filename[len(self.folder) :]}:{at.f_lineno}"
                shared[:] = os.fsencode(place)[-SOURCE_SIZE:].ljust(SOURCE_SIZE, b"\0")
            return trace

        threading.settrace(trace)
        sys.settrace(trace)

    def play(self) -> None:
        """Does what `SAVECHECK_ROLE` says."""
        if "tempfile" in sys.modules:
            vars(sys.modules["tempfile"])["tempdir"] = None
        module, role = self.imported(), os.environ.pop("SAVECHECK_ROLE")
        folder = Path(os.environ["SAVECHECK_DIR"])
        if role == "load":
            state = module.load(folder)
        else:
            state = module.state(int(os.environ["SAVECHECK_VERSION"]))
        if role == "save":
            if os.environ.pop("SAVECHECK_TELL_SOURCE", None):
                self.tell_source_lines()
            module.save(state, folder)
        else:
            with open(ANSWER_FD, "wb") as out:
                out.write(savecheck_digest.describe(state, strict=role == "expect"))


def _is_plumbing(file: str) -> bool:
    name = os.path.basename(file).strip("<>").replace("frozen ", "")
    return file == __file__ or name in ("os", "os.py", "_collections_abc", "_collections_abc.py")


def exit_status(work: Callable[[], None]) -> int:
    """Runs `work` as a program's main, with tracebacks that start in the user's code."""
    try:
        work()
    except SystemExit as exit:
        if exit.code is None or isinstance(exit.code, int):
            return exit.code or 0
        print(exit.code, file=sys.stderr)
        return 1
    except BaseException as error:
        import traceback

        frames = error.__traceback__
        while frames is not None and frames.tb_frame.f_code.co_filename.startswith(HERE):
            frames = frames.tb_next
        traceback.print_exception(type(error), error, frames)
        return 1
    return 0


def main() -> int:
    workload = Workload(sys.argv[1])
    if os.environ["SAVECHECK_ROLE"] != "serve":
        sys.argv, sys.path[0] = [workload.file], workload.folder
        os.set_inheritable(ANSWER_FD, False)
        return exit_status(workload.play)

    import savecheck_fork

    channel = savecheck_fork.take_channel(ANSWER_FD)
    sys.argv, sys.path[0] = [workload.file], workload.folder
    return exit_status(workload.warm) or savecheck_fork.serve(
        channel, lambda: exit_status(workload.play), workload.owns
    )


if __name__ == "__main__":
    sys.exit(main())
