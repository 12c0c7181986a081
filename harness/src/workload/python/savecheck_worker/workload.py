"""A user's file that defines `state`, `save` and `load`."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType

from savecheck_worker.sources import Project, tell_source_lines

# A fresh process is mostly its imports, so the rarer ones are made where they are needed.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from savecheck_worker.sharing import Watch

ANSWER_FD = 3


def _may_define_state(source: bytes) -> bool:
    if b"def state(" in source:
        return True
    import ast

    def is_state(node: ast.AST) -> bool:
        if isinstance(node, ast.alias):
            return (node.asname or node.name) in ("state", "*")
        return isinstance(node, ast.FunctionDef) and node.name == "state"

    # A script may well have a variable of that name, but hardly `save` and `load` too.
    tree = ast.parse(source)
    assigned = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    functions = {node.name for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)}
    imported = {node.asname or node.name for node in ast.walk(tree) if isinstance(node, ast.alias)}
    return any(map(is_state, ast.walk(tree))) or (
        "state" in assigned and {"save", "load"} <= assigned | functions | imported
    )


class Workload:
    """The user's file, and the modules of its folder."""

    def __init__(self, file: str) -> None:
        self.file = os.path.abspath(file)
        self.project = Project(os.path.dirname(self.file))
        self.module: ModuleType | None = None

    def imported(self) -> ModuleType:
        if self.module is not None:
            return self.module
        # A child that `multiprocessing` spawns must find the file by the module's name.
        name = Path(self.file).stem
        is_findable = name not in sys.modules and "." not in name and self.file.endswith(".py")
        module = ModuleType(name if is_findable else "savecheck_worker.user_file")
        module.__file__ = self.file
        # pickle finds the file's classes by this name.
        sys.modules[module.__name__] = module
        source = Path(self.file).read_bytes()
        code = compile(source, self.file, "exec", dont_inherit=True)
        # Its top level may be a whole training run, which must not be started.
        if not _may_define_state(source):
            sys.exit(
                f"{Path(self.file).name} does not define state(version). To check a training script"
                f" as it is, use: savecheck job -- python {Path(self.file).name} ..."
            )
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

        from savecheck_worker.sharing import open_files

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
                if self.project.owns(getattr(module, "__dict__", {}).get("__file__")):
                    del sys.modules[name]
            del module
            gc.collect()

    def play(self, after_import: Callable[[], None] = lambda: None) -> None:
        """Does what `SAVECHECK_ROLE` says."""
        if "tempfile" in sys.modules:
            vars(sys.modules["tempfile"])["tempdir"] = None
        module, role = self.imported(), os.environ.pop("SAVECHECK_ROLE")
        place = os.environ["SAVECHECK_DIR"]
        folder = place if place.startswith("s3://") else Path(place)
        after_import()
        if role == "load":
            state = module.load(folder)
        else:
            state = module.state(int(os.environ["SAVECHECK_VERSION"]))
        # A save that is compared with its forks also says what its state was.
        if role != "save":
            from savecheck_worker.digest import describe

            with open(ANSWER_FD, "wb") as out:
                out.write(describe(state, strict=role != "load"))
        if role in ("save", "expect-and-save"):
            if os.environ.pop("SAVECHECK_TELL_SOURCE", None):
                tell_source_lines(self.project)
            self._save(module, state, folder)

    def _save(self, module: ModuleType, state: object, folder: Path | str) -> None:
        """One version, several in a row, or several at once in threads."""
        first = int(os.environ["SAVECHECK_VERSION"])
        threads = int(os.environ.pop("SAVECHECK_THREADS", 1))
        if threads > 1:
            from functools import partial

            from savecheck_worker.threads import race

            states = [state, *map(module.state, range(first + 1, first + threads))]
            race([partial(module.save, each, folder) for each in states], Path(folder))
            return
        acks = os.environ.pop("SAVECHECK_ACKS", None)
        for version in range(first, int(os.environ.pop("SAVECHECK_LAST_VERSION", first)) + 1):
            if version > first:
                os.environ["SAVECHECK_VERSION"] = str(version)
                state = module.state(version)
            module.save(state, folder)
            if acks:
                os.write(int(acks), b"%d\n" % version)
