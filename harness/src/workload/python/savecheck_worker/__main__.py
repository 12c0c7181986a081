"""Runs a Python-file workload for savecheck: `python savecheck_worker/__main__.py WORKLOAD.py`.

With `--job` and a script or `-m MODULE`, it is the warm worker of that job instead.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable

HERE = os.path.dirname(__file__)
# Python has put this folder first, unless PYTHONSAFEPATH is set. Last, the package hides nothing.
sys.path[:] = [*(folder for folder in sys.path if folder != HERE), os.path.dirname(HERE)]

from savecheck_worker.workload import ANSWER_FD, Workload  # noqa: E402

TYPE_CHECKING = False
if TYPE_CHECKING:
    from savecheck_worker.job import Job


class SavecheckWorkerError(Exception):
    """savecheck knows this name, and does not blame the user's file for it."""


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


def _play_afresh(workload: Workload | Job) -> Callable[[], None]:
    """A rank's addresses are arranged as a fork's are. Left to chance, a race that depends on them
    would be confirmed in some runs and not in others."""
    if not isinstance(workload, Workload) or os.environ.get("SAVECHECK_RANKS", "1") == "1":
        return workload.play
    try:
        from savecheck_worker.addresses import give_own_addresses, use_up_free_memory
    except ImportError:
        # A Python that was built without ctypes cannot fork, but it can run afresh.
        return workload.play
    rank = int(os.environ["SAVECHECK_RANK"])

    def arrange() -> None:
        use_up_free_memory()
        give_own_addresses(rank)

    return lambda: workload.play(after_import=arrange)


def main() -> int:
    workload: Workload | Job
    if sys.argv[1] == "--job":
        from savecheck_worker import job

        workload = job.Job(sys.argv[2:])
    else:
        workload = Workload(sys.argv[1])
        sys.argv = [workload.file]
    project = workload.project
    # Or a child that `multiprocessing` spawns would run this file again.
    del globals()["__file__"]
    if os.environ["SAVECHECK_ROLE"] != "serve":
        if os.environ["SAVECHECK_ROLE"] != "save":
            from savecheck_worker import digest  # noqa: F401 (before a user's file hides its imports)
        play = _play_afresh(workload)
        sys.path.insert(0, project.folder)
        os.set_inheritable(ANSWER_FD, False)
        return exit_status(play)

    from savecheck_worker import fork
    from savecheck_worker.sharing import Watch

    channel = fork.take_channel(ANSWER_FD)
    sys.path.insert(0, os.path.dirname(project.folder))
    watch = Watch(project.owns)
    return exit_status(lambda: workload.warm(watch)) or fork.serve(
        channel, lambda: exit_status(workload.play), project.owns, watch
    )


if __name__ == "__main__":
    try:
        sys.exit(main())
    except Exception as error:
        raise SavecheckWorkerError(f"it fails under Python {sys.version.split()[0]}") from error
