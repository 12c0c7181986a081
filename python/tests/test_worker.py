"""The worker's own logic, without savecheck around it."""

import subprocess
import sys

import pytest
from judging import COMMAND, ENV
from savecheck_worker.job import _import_libraries
from savecheck_worker.sources import Project
from savecheck_worker.workload import Workload


def test_a_training_script_is_not_started_to_look_for_a_workload(tmp_path):
    (tmp_path / "train.py").write_text("state = 1\nraise SystemExit('it ran')")
    with pytest.raises(SystemExit, match="savecheck job"):
        Workload(str(tmp_path / "train.py")).imported()


def test_a_workload_is_told_which_function_it_lacks(tmp_path):
    (tmp_path / "half.py").write_text("def state(version): ...\ndef save(state, dir): ...")
    with pytest.raises(SystemExit, match=r"does not define load\(dir\)"):
        Workload(str(tmp_path / "half.py")).imported()


def test_an_environment_inside_the_project_is_not_the_users_code():
    project = Project("/home/me/run")
    assert project.owns("/home/me/run/model/net.py")
    assert not project.owns("/home/me/run/.venv/lib/site-packages/torch/io.py")
    assert not project.owns("/home/me/runner/net.py")


def test_a_job_is_warmed_with_its_libraries_and_none_of_its_own_code(tmp_path, monkeypatch):
    own, libraries = tmp_path / "own", tmp_path / "libraries"
    for folder in own, libraries:
        folder.mkdir()
        monkeypatch.syspath_prepend(folder)
    (own / "train.py").write_text("import my_helpers")
    (own / "my_helpers.py").write_text("import some_library")
    (libraries / "some_library.py").touch()
    _import_libraries(str(own / "train.py"), Project(str(own)).owns, set())
    assert "some_library" in sys.modules
    assert "my_helpers" not in sys.modules


LATE_IMPORTS = """
import os, pathlib, sys
def main(out):
    import a_plain, restless, z_plain
    assert restless.importer == os.getpid()
    done = int((out / "step").read_text()) if (out / "step").exists() else 0
    for step in range(done + 1, 4):
        (out / "temp").write_text(str(step))
        os.replace(out / "temp", out / "step")
    # Only a fork finds this loaded at its start.
    (pathlib.Path(sys.argv[2]) / str(had)).touch()
had = {"a_plain", "z_plain"} <= set(sys.modules)
main(pathlib.Path(sys.argv[1]))
"""


@pytest.mark.parametrize(
    "start",
    [
        "import socket; ends = socket.socketpair()",
        "daemon = os.posix_spawnp('sleep', ['sleep', '9'], {})",
        "os.environ.get('SAVECHECK_ROLE') == 'serve' and os._exit(1)",
    ],
)
def test_forks_get_a_late_import_unless_it_starts_something(tmp_path, start):
    libraries, seen = tmp_path / "site-packages", tmp_path / "seen"
    for folder in libraries, seen:
        folder.mkdir()
    (libraries / "restless.py").write_text(f"import os; importer = os.getpid(); {start}")
    for name in "a_plain.py", "z_plain.py":
        (libraries / name).touch()
    (tmp_path / "job.py").write_text(LATE_IMPORTS)
    flags = ["--faults=kill", "--jobs=1", "--allow-write", seen]
    ran = subprocess.run(
        [COMMAND, "job", *flags, "--", sys.executable, "job.py", "{dir}", seen],
        env={**ENV, "PYTHONPATH": str(libraries)},
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert ran.returncode == 0, ran.stdout + ran.stderr
    assert "fresh process" not in ran.stdout + ran.stderr
    assert (seen / "True").exists()
