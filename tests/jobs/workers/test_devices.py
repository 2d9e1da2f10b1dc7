from types import SimpleNamespace

import pytest

from tests.jobs.support import FLAGS, KILLED, InTurn, Recorder, content, lossless, names_in, report_in, ungrain
from ungrain import OptionError, UngrainError, denoise_file
from ungrain._device_spec import DeviceSpec
from ungrain.cli import main
from ungrain.jobs.api import dispatch_job
from ungrain.jobs.segments.task import RangeTask
from ungrain.jobs.workers.pool import InProcessPool, WorkerUnusable
from ungrain.jobs.workers.select import open_pool
from ungrain.runtime import Accelerator, Capabilities, Device, DeviceInfo, Survey, list_devices

TWO = ["-d", "cpu", "-d", "cpu"]


def test_two_devices_give_a_plain_run_though_one_process_dies(film, plain, tmp_path):
    words = [film, tmp_path / "out.mkv", *FLAGS, *TWO, "--report", tmp_path / "report.json"]
    status, messages = ungrain(*words, DIE_AT="os.rename .unfinished 20", DIE_ONCE=str(tmp_path / "died"))
    assert status == 0, messages
    assert content(tmp_path / "out.mkv") == plain
    assert {part["worker"] for part in report_in(tmp_path)["parts"]} == {"1 (cpu)", "2 (cpu)"}
    assert names_in(tmp_path) == ["died", "out.mkv", "report.json"]


def test_work_that_kills_every_worker_is_given_up(film, tmp_path):
    status, messages = ungrain(
        film, tmp_path / "out.mkv", "--strength", 0, "--frames", ":9", *TWO, DIE_AT="open .unfinished 1"
    )
    assert status == 1
    assert f"died 3 times on the same work (status {KILLED})" in messages
    assert not names_in(tmp_path)


def test_a_device_that_does_not_exist_is_named(film, tmp_path):
    with pytest.raises(UngrainError, match=r"the worker 1 \(discrete:7\) cannot take part"):
        denoise_file(film, tmp_path / "out.mkv", accelerators="cpu", device=["discrete:7", "discrete:7"], frames=":9")


def test_all_takes_each_card_once(monkeypatch):
    def offer(accelerator, selector, name, address=None):
        return DeviceInfo(Accelerator(accelerator), Device.parse(selector), name, Capabilities(), address)

    offers = [
        offer("cuda", "discrete:0", "Big", "01:00"),
        offer("cuda", "discrete:1", "Big", "02:00"),
        offer("vulkan", "discrete:0", "Big", "02:00"),
        offer("vulkan", "discrete:1", "Big", "01:00"),
        offer("vulkan", "integrated:0", "Small", "00:02"),
        offer("cpu", "cpu", "Processor"),
    ]
    monkeypatch.setattr("ungrain.runtime.list_devices", lambda accelerators: Survey(offers, []))
    specs = [
        DeviceSpec(["cuda"], ["discrete:0"]),
        DeviceSpec(["cuda"], ["discrete:1"]),
        DeviceSpec(["vulkan"], ["integrated:0"]),
    ]
    assert open_pool(DeviceSpec.of(None, "all"), None)._specs == specs
    monkeypatch.setenv("UNGRAIN_DEVICE", "all")
    assert open_pool(DeviceSpec(), None)._specs == specs


def test_all_with_no_gpu_runs_in_this_process():
    pool = open_pool(DeviceSpec(["cpu"], ["all"]), None)
    assert isinstance(pool, InProcessPool)
    assert pool.context.backend().accelerator == "cpu"


def test_a_gpu_in_two_processes_gives_what_it_gives_alone(film, tmp_path):
    gpus = list_devices().gpus()
    if not gpus:
        pytest.skip("needs a GPU")
    keywords = {"accelerators": [gpus[0].accelerator], "lossless": True, "preset": "veryfast"}
    denoise_file(film, tmp_path / "one.mkv", device=str(gpus[0].selector), **keywords)
    denoise_file(film, tmp_path / "two.mkv", device=[str(gpus[0].selector)] * 2, **keywords)
    assert content(tmp_path / "two.mkv") == content(tmp_path / "one.mkv")


def test_an_unusable_worker_that_joins_late_is_only_left_out(film, plain, cpu, tmp_path, monkeypatch):
    pool, listener, call = InTurn(cpu, 1), Recorder(), RangeTask.__call__
    monkeypatch.setattr("ungrain.jobs.segments.scheduler._TRIAL", 1)

    def blind_if_late(task, context, emit):
        pool.names = ["late", "w0"]
        if context.name == "late":
            raise WorkerUnusable("it is blind")
        return call(task, context, emit)

    monkeypatch.setattr(RangeTask, "__call__", blind_if_late)
    dispatch_job(lossless(film, tmp_path / "out.mkv"), pool, listener, resume=False)
    assert listener.warnings == ["the worker late cannot take part: it is blind; going on without it"]
    assert content(tmp_path / "out.mkv") == plain


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"device": ["cpu", "gpu"]}, "no device called 'gpu'"),
        ({"device": ["cpu", "cpu"], "accelerators": "cdua"}, "no accelerator called"),
        ({"device": "all", "cluster": "tcp://127.0.0.1:1"}, "each worker of a cluster has one device"),
        ({"cluster": " "}, "must be local or a scheduler's address"),
        ({"cluster": SimpleNamespace()}, "must be local or a scheduler's address"),
    ],
)
def test_wrong_choices_are_refused_before_any_worker_starts(film, tmp_path, keywords, message):
    with pytest.raises(OptionError, match=message):
        denoise_file(film, tmp_path / "out.mkv", **keywords)


def test_a_command_for_one_device_refuses_several(capsys):
    assert main(["tune", *TWO]) == 2
    assert "runs on one device" in capsys.readouterr().err
