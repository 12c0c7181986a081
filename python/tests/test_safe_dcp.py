"""`savecheck.safe.dcp`, in place of `torch.distributed.checkpoint`."""

import errno
import itertools
import os
import pickle
import threading
from functools import partial

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as stock
from safe_support import flip_a_bit, in_forks, join_group, killed_at, names, refusing, watching
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save
from torch.distributed.checkpoint.staging import DefaultStager, StagingOptions
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.checkpoint.state_dict_saver import AsyncCheckpointerType
from torch.distributed.fsdp import fully_shard

from savecheck import safe
from savecheck.safe import dcp

torch.set_num_threads(1)
pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is disabled")


def state(value):
    return {
        "a": torch.full((512,), float(value)),
        "b": torch.full((512,), float(value)),
        "n": value,
    }


def loaded(folder, module=dcp):
    found = state(0)
    module.load(found, checkpoint_id=folder)
    assert found["a"].tolist() == found["b"].tolist() == [found["n"]] * 512
    return found["n"]


def test_a_new_checkpoint_has_torchs_own_layout(tmp_path):
    for module in (stock, dcp):
        module.save(state(1), checkpoint_id=tmp_path / "run" / module.__name__)
    assert names(tmp_path / "run") == [dcp.__name__, stock.__name__]
    assert names(tmp_path / "run" / dcp.__name__) == names(tmp_path / "run" / stock.__name__)
    assert loaded(tmp_path / "run" / dcp.__name__, stock) == 1
    assert loaded(tmp_path / "run" / stock.__name__, dcp) == 1


def test_a_path_that_began_unprotected_is_replaced_and_torch_still_opens_it(tmp_path):
    folder = tmp_path / "latest"
    stock.save(state(1), checkpoint_id=folder)
    (folder / "notes").write_text("mine")
    writer = dcp.FileSystemWriter(folder, thread_count=2)
    for value in (2, 3):
        dcp.save(state(value), storage_writer=writer)
    assert loaded(folder) == loaded(folder, stock) == 3
    assert names(folder) == [".metadata", "__0_0.distcp", "__0_1.distcp", "notes"]
    dcp_to_torch_save(folder, tmp_path / "one.pt")
    assert torch.load(tmp_path / "one.pt")["n"] == 3
    with pytest.raises(safe.CheckpointError, match="overwrite=False"):
        dcp.save(state(4), storage_writer=dcp.FileSystemWriter(folder, overwrite=False))


@pytest.mark.parametrize("file", ["*.distcp", ".metadata"])
def test_damage_is_refused(tmp_path, file):
    dcp.save(state(1), checkpoint_id=tmp_path)
    assert safe.verify(tmp_path) == []
    flip_a_bit(next(tmp_path.rglob(file)))
    assert len(safe.verify(tmp_path)) == 1
    with pytest.raises(safe.CheckpointError, match="is damaged"):
        loaded(tmp_path)


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_a_writer_thread_that_fails_fails_the_save(tmp_path):
    writer = dcp.FileSystemWriter(tmp_path, thread_count=2)
    create_stream, failed = writer.fs.create_stream, threading.Event()

    def failing_in_a_thread(*args):
        if threading.current_thread() is not threading.main_thread():
            failed.set()
            raise OSError(errno.EIO, "Input/output error")
        assert failed.wait(30)
        return create_stream(*args)

    dcp.save(state(1), checkpoint_id=tmp_path)
    writer.fs.create_stream = failing_in_a_thread
    with pytest.raises(safe.CheckpointError, match="a writer thread failed"):
        dcp.save(state(2), storage_writer=writer)
    assert (loaded(tmp_path), names(tmp_path)) == (1, [".metadata", "__0_0.distcp"])


def test_async_saves_are_committed_when_their_futures_are_done(tmp_path):
    dcp.async_save(state(1), checkpoint_id=tmp_path / "a").result()
    assert loaded(tmp_path / "a", stock) == 1
    stager = DefaultStager(StagingOptions(False, False, True, False))
    response = dcp.async_save(state(2), checkpoint_id=tmp_path / "a", async_stager=stager)
    response.staging_completion.result()
    response.upload_completion.result()
    stager.close()
    assert loaded(tmp_path / "a", stock) == 2


def test_an_async_failure_is_raised_once_though_its_future_is_dropped(tmp_path):
    unsaveable = {"lambda": lambda: None}
    dcp.async_save(unsaveable, checkpoint_id=tmp_path / "a")
    with pytest.raises(dcp.CheckpointException):
        dcp.save(state(1), checkpoint_id=tmp_path / "b")
    assert dcp.async_save(unsaveable, checkpoint_id=tmp_path / "a").exception()
    dcp.save(state(1), checkpoint_id=tmp_path / "b")
    assert names(tmp_path) == ["b"]


def test_without_links_no_folder_is_renamed(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    rename = os.rename
    monkeypatch.setattr(os, "link", refuse)
    monkeypatch.setattr(os, "rename", lambda a, b: (refuse if os.path.isdir(a) else rename)(a, b))
    dcp.save(state(1), checkpoint_id=tmp_path / "a")
    assert (loaded(tmp_path / "a"), names(tmp_path)) == (1, ["a"])


@pytest.mark.parametrize("code", [errno.EPERM, errno.EMLINK, 524])
def test_without_links_a_new_folder_still_appears_whole(tmp_path, monkeypatch, code):
    monkeypatch.setattr(os, "link", refusing(code))
    seen = set()
    with watching(lambda *_: seen.add((*sorted(path.name for path in tmp_path.glob("a/*")),))):
        dcp.save(state(1), checkpoint_id=tmp_path / "a")
    assert seen == {(), (".metadata", "__0_0.distcp")}
    dcp.save(state(2), checkpoint_id=tmp_path / "a")
    assert loaded(tmp_path / "a") == loaded(tmp_path / "a", stock) == 2


def test_on_a_bucket_a_save_that_fails_leaves_no_folder(tmp_path, monkeypatch):
    def look(_):
        seen.append((tmp_path / "a").exists())
        raise OSError(errno.EIO, "Input/output error")

    monkeypatch.setattr(os, "link", refusing(errno.ENOSYS))
    seen, writer = [], dcp.FileSystemWriter(tmp_path / "a")
    writer.prepare_global_plan = look
    with pytest.raises(dcp.CheckpointException):
        dcp.save(state(1), storage_writer=writer)
    assert (seen, names(tmp_path)) == ([False], [])


@pytest.mark.parametrize("is_new", [True, False])
def test_a_file_that_the_script_adds_during_an_async_save_stays(tmp_path, is_new):
    folder, added = tmp_path / "a", threading.Event()
    if not is_new:
        dcp.save(state(1), checkpoint_id=folder)
    writer = dcp.FileSystemWriter(folder)
    plan = writer.prepare_global_plan
    writer.prepare_global_plan = lambda plans: added.wait(30) and plan(plans)
    saving = dcp.async_save(state(2), storage_writer=writer)
    folder.mkdir(exist_ok=True)
    (folder / "config").write_text("mine")
    added.set()
    saving.result()
    assert names(folder) == [".metadata", "__0_0.distcp", "config"]
    assert (loaded(folder), safe.verify(folder), names(tmp_path)) == (2, [], ["a"])


def test_metadata_that_is_cut_anywhere_is_damage(tmp_path):
    dcp.save(state(1), checkpoint_id=tmp_path)
    metadata = tmp_path / ".metadata"
    with metadata.open("rb") as file:
        pickle.load(file)
        end_of_pickle = file.tell()
    for size in reversed(range(metadata.stat().st_size)):
        os.truncate(metadata, size)
        assert [damage.name for damage in safe.verify(tmp_path)] == [".metadata"], size
        if size in (end_of_pickle, end_of_pickle + 40):
            with pytest.raises(safe.CheckpointError, match=r"\.metadata: short"):
                loaded(tmp_path)


def test_no_finished_file_is_opened_to_be_written_again(tmp_path):
    def look(path, flags):
        if flags & os.O_ACCMODE and os.path.exists(path) and not str(path).endswith(".lock"):
            reopened.append(path)

    reopened = []
    with watching(lambda event, args: event == "open" and look(args[0], args[2])):
        for value in (1, 2):
            dcp.save(state(value), checkpoint_id=tmp_path / "a")
    assert (reopened, loaded(tmp_path / "a")) == ([], 2)


def test_a_url_is_refused():
    with pytest.raises(ValueError, match="is a URL"):
        dcp.save(state(1), checkpoint_id="gs://bucket/run")


@pytest.mark.slow
def test_after_a_kill_anywhere_the_path_holds_the_old_or_the_new(tmp_path):
    found = []
    for point in itertools.count():
        folder = tmp_path / str(point)
        stock.save(state(1), checkpoint_id=folder)
        if not killed_at(point, folder, partial(dcp.save, state(2), checkpoint_id=folder)):
            break
        found.append(loaded(folder))
        dcp.save(state(3), checkpoint_id=folder)
        assert len(names(folder)) == 2
    assert found == sorted(found)
    assert set(found) == {1, 2}


def train(folder, first, last):
    torch.manual_seed(first)
    model = fully_shard(torch.nn.Linear(8, 8))
    optimizer = torch.optim.Adam(model.parameters())
    if first > 1:
        parts = dict(zip(("model", "optim"), get_state_dict(model, optimizer)))
        dcp.load(parts, checkpoint_id=folder / f"step-{first - 1}")
        set_state_dict(
            model, optimizer, model_state_dict=parts["model"], optim_state_dict=parts["optim"]
        )
    for step in range(first, last + 1):
        model(torch.ones(8) * step).square().sum().backward()
        optimizer.step()
        optimizer.zero_grad()
        parts = dict(zip(("model", "optim"), get_state_dict(model, optimizer)))
        dcp.async_save(parts, checkpoint_id=folder / f"step-{step}").result()
    return model.weight.full_tensor().tolist()


def rank_of_two(rank, folder):
    join_group(rank, folder)
    assert train(folder, 1, 3) == train(folder, 3, 3)
    if rank == 0:
        flip_a_bit(folder / "step-2/__1_0.distcp")
    with pytest.raises(safe.CheckpointError, match=r"__1_0\.distcp: changed"):
        train(folder, 3, 3)


@pytest.mark.slow
def test_two_ranks_of_fsdp2_resume_together_or_both_refuse(tmp_path):
    assert in_forks(2, rank_of_two, tmp_path) == [0, 0]


def train_while_a_process_saves(rank, folder):
    join_group(rank, folder)
    os.environ["MASTER_ADDR"] = "127.0.0.1"
    for step in (1, 2):
        saving = dcp.async_save(
            state(step),
            checkpoint_id=folder / f"step-{step}",
            async_checkpointer_type=AsyncCheckpointerType.PROCESS,
        )
        running = torch.ones(1)
        while running.item():
            running.fill_(not saving.done())
            dist.all_reduce(running)
        saving.result()
        assert loaded(folder / f"step-{step}") == step


@pytest.mark.slow
def test_the_commit_of_an_async_save_keeps_out_of_the_trainings_collectives(tmp_path):
    assert in_forks(2, train_while_a_process_saves, tmp_path) == [0, 0]
