"""Notices what forks of one import would share, though separate programs would not."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Callable, Iterator

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

#: What tells the ranks of a save apart, or a rank from a lone process.
RANK_VARIABLES = frozenset(
    {"SAVECHECK_RANK", "SAVECHECK_RANKS", "RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE"}
    | {"GROUP_RANK", "NODE_RANK"}
)
#: What differs between the processes of a run, and so must not be read once for all of them.
PER_PROCESS = RANK_VARIABLES | {"SAVECHECK_VERSION", "TMPDIR", "MASTER_ADDR", "MASTER_PORT"}
#: How `/proc` names anonymous shared memory, semaphores, and the heap of `multiprocessing`.
SHARED_MEMORY = (b"/dev/zero", b"/sem.", b"/pym-", b"/psm_")
#: What CUDA, ROCm and WSL2 hold open once a GPU is in use. No fork can use it then.
GPU_DRIVERS = ("/dev/nvidia-uvm", "/dev/kfd", "/dev/dxg")
STANDARD_LIBRARY = os.path.dirname(os.__file__)


class Watch:
    """Notes who asks for something that differs between processes."""

    def __init__(self, is_users: Callable[[str | None], bool]) -> None:
        self._is_users = is_users
        self._memory = shared_memory()
        self.user_asked = False
        self._library_read_rank = False

    def shares_memory(self) -> bool:
        return not shared_memory() <= self._memory

    def report(self) -> bytes:
        """The notice that tells savecheck which processes cannot be forks of this worker."""
        shared = b"rank" if self._library_read_rank else b"nothing"
        return b'{"shares":"%s"}' % (b"memory" if self.shares_memory() else shared)

    def _note(self, name: str) -> None:
        reader = sys._getframe()
        while reader.f_back and _is_plumbing(reader.f_code.co_filename):
            reader = reader.f_back
        if self._is_users(reader.f_code.co_filename):
            self.user_asked = True
        elif name in RANK_VARIABLES:
            self._library_read_rank = True

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        environ: Any = type(os.environ)
        read, getpid, urandom = environ.__getitem__, os.getpid, os.urandom
        watches = True

        def variable(variables: object, name: str) -> object:
            if name in PER_PROCESS:
                self._note(name)
            return read(variables, name)

        def noted(function: Callable[..., Any]) -> Any:
            # A module that imports one of these by name keeps the wrapper for good.
            def wrapper(*arguments: object) -> object:
                if watches:
                    self._note(function.__name__)
                return function(*arguments)

            return _Unbound(wrapper)

        environ.__getitem__, os.getpid, os.urandom = variable, noted(getpid), noted(urandom)
        try:
            yield
        finally:
            environ.__getitem__, os.getpid, os.urandom = read, getpid, urandom
            watches = False


class _Unbound:
    """Like a built-in function, and unlike any other, it does not become a method in a class."""

    def __init__(self, function: Callable[..., object]) -> None:
        self._function = function

    def __call__(self, *arguments: object) -> object:
        return self._function(*arguments)


def _is_plumbing(file: str) -> bool:
    """The standard library asks on behalf of its caller, up to the import that runs it."""
    if file.startswith("<frozen "):
        return "importlib" not in file
    return file == __file__ or (file.startswith(STANDARD_LIBRARY) and "-packages" not in file)


def shared_memory() -> set[bytes]:
    """The mappings through which forks would see each other, such as a `multiprocessing.Lock`."""
    with open("/proc/self/maps", "rb") as maps:
        shared = (line for line in maps if line.split()[1] == b"rw-s")
        return {line for line in shared if any(name in line for name in SHARED_MEMORY)}


def open_files() -> set[str]:
    """Forks share the position of each open file and its `flock`, and what a pipe holds."""
    found = set()
    for name in os.listdir("/proc/self/fd"):
        # The listing's own descriptor is closed by now.
        with contextlib.suppress(OSError):
            found.add(os.readlink(f"/proc/self/fd/{name}"))
    stateless = {file for file in found if file.startswith(("/dev/", "/proc/", "anon_inode:"))}
    return found - stateless.difference(GPU_DRIVERS)


def has_a_child() -> bool:
    with contextlib.suppress(ChildProcessError):
        return os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT) is None
    return False


@contextlib.contextmanager
def sparing_the_gpu() -> Iterator[None]:
    """Asking the driver whether there is a GPU would make CUDA unusable in every fork."""
    variable = "PYTORCH_NVML_BASED_CUDA_CHECK"
    is_new = variable not in os.environ
    os.environ.setdefault(variable, "1")
    try:
        yield
    finally:
        if is_new:
            del os.environ[variable]
