"""Runs a Python-file workload for savecheck: `python savecheck_worker.py WORKLOAD.py`."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from pathlib import Path
from types import FrameType, ModuleType

# A fresh process is mostly its imports, so the rarer ones are made where they are needed.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from savecheck_sharing import Watch

ANSWER_FD = 3
SOURCE_FD = 4
SOURCE_SIZE = 256
HERE = os.path.dirname(__file__)
STANDARD_LIBRARY = os.path.dirname(os.__file__)
#: savecheck looks for this line, so as not to blame the user's file.
OWN_FAILURE = "savecheck's own worker fails under this interpreter"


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
        # A child that `multiprocessing` spawns must find the file by the module's name.
        name = Path(self.file).stem
        is_findable = name not in sys.modules and "." not in name and self.file.endswith(".py")
        module = ModuleType(name if is_findable else "savecheck_workload")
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

    def warm(self, watch: Watch) -> None:
        """Imports it for all forks, or only its libraries if each program would have its own of
        something that its top level reads or makes."""
        import gc

        from savecheck_sharing import open_files

        files = open_files()
        try:
            with watch.watching():
                self.imported()
        except Exception:
            if not watch.user_asked:
                raise
        if watch.user_asked or watch.shares_memory() or not open_files() <= files:
            self.module = None
            for name, module in list(sys.modules.items()):
                if self.owns(getattr(module, "__dict__", {}).get("__file__")):
                    del sys.modules[name]
            del module
            gc.collect()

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
        # A save that is compared with its forks also says what its state was.
        if role != "save":
            from savecheck_digest import describe

            with open(ANSWER_FD, "wb") as out:
                out.write(describe(state, strict=role != "load"))
        if role in ("save", "expect-and-save"):
            if os.environ.pop("SAVECHECK_TELL_SOURCE", None):
                self.tell_source_lines()
            module.save(state, folder)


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
    sys.argv = [workload.file]
    # With PYTHONSAFEPATH, Python has not put this folder first. Last, it hides nothing.
    sys.path[:] = [*(folder for folder in sys.path if folder != HERE), HERE]
    # Or a child that `multiprocessing` spawns would run this file again.
    del globals()["__file__"]
    if os.environ["SAVECHECK_ROLE"] != "serve":
        if os.environ["SAVECHECK_ROLE"] != "save":
            import savecheck_digest  # noqa: F401 (before the user's modules can hide what it needs)
        sys.path.insert(0, workload.folder)
        os.set_inheritable(ANSWER_FD, False)
        return exit_status(workload.play)

    import savecheck_fork
    from savecheck_sharing import Watch

    channel = savecheck_fork.take_channel(ANSWER_FD)
    sys.path.insert(0, workload.folder)
    watch = Watch(workload.owns)
    return exit_status(lambda: workload.warm(watch)) or savecheck_fork.serve(
        channel, lambda: exit_status(workload.play), workload.owns, watch
    )


if __name__ == "__main__":
    try:
        sys.exit(main())
    except Exception as error:
        raise RuntimeError(f"{OWN_FAILURE}, Python {sys.version.split()[0]}") from error
