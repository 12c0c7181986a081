"""The worker's own logic, without savecheck around it."""

import sys

import pytest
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
