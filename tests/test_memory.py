import errno
import subprocess
import sys

import pytest

from tests.video.clips import make
from ungrain import OptionError, UngrainError, denoise_file
from ungrain._memory import available_memory, parse_size, size_in_words, size_to_type


def test_a_small_size_is_not_called_zero():
    assert [size_in_words(count) for count in (200, 36_900, 2.5e6, 3e9)] == ["1 kB", "37 kB", "2.5 MB", "3.0 GB"]


def test_a_container_has_only_what_is_left_of_its_limit(tmp_path):
    files = {
        "proc/meminfo": "MemAvailable: 8 kB\nSwapFree: 1 kB\n",
        "sys/fs/cgroup/memory.max": "5000\n",
        "sys/fs/cgroup/memory.current": "4500\n",
        "sys/fs/cgroup/memory.stat": "anon 4200\nfile 300\ninactive_file 200\nactive_file 100\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert available_memory(tmp_path) == 800
    (tmp_path / "sys/fs/cgroup/memory.max").write_text("max\n")
    assert available_memory(tmp_path) == 9 * 1024


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the limit")
@pytest.mark.parametrize("limit", ["-v 60000", "-v 600000", "-v 640000", "-d 100000"])
def test_a_tight_limit_gives_the_output_or_one_line(tmp_path, limit):
    words = [make(tmp_path / "in.mp4", 3), tmp_path / "out.mkv", "--preset", "veryfast", "-A", "cpu", "-q"]
    command = ["sh", "-c", f'ulimit {limit}; exec "$@"', "sh", sys.executable, "-m", "ungrain", *words]
    done = subprocess.run(command, capture_output=True, text=True)
    left = sorted(path.name for path in tmp_path.iterdir())
    if done.returncode:
        assert (done.returncode, done.stderr.count("\n"), left) == (1, 1, ["in.mp4"])
        assert f"ulimit {limit[:2]}" in done.stderr
    else:
        assert left == ["in.mp4", "out.mkv"]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the limit")
@pytest.mark.parametrize("limit", [400_000, 620_000, 700_000])
def test_the_library_names_a_tight_limit_and_does_not_blame_the_input(tmp_path, monkeypatch, limit):
    monkeypatch.setenv("UNGRAIN_CACHE", str(tmp_path / "cache"))  # an empty one, since compiling takes memory too
    program = (
        "import sys, ungrain\n"
        "try: ungrain.denoise_file(*sys.argv[1:], preset='veryfast', accelerators='cpu')\n"
        "except ungrain.UngrainError as error: print(error)"
    )
    words = [sys.executable, "-c", program, make(tmp_path / "in.mp4", 3), tmp_path / "out.mkv"]
    command = ["sh", "-c", f'ulimit -v {limit}; OPENBLAS_NUM_THREADS=1 exec "$@"', "sh", *words]
    said = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "damaged" not in said
    assert "ulimit -v" in said or (tmp_path / "out.mkv").exists()


@pytest.mark.parametrize(
    "error",
    [RuntimeError("can't start new thread"), ImportError("a.so: failed to map segment"), OSError(errno.ENOMEM, "")],
)
def test_each_way_to_run_out_is_called_by_its_name(tmp_path, monkeypatch, error):
    def fail(*arguments):
        raise error

    monkeypatch.setattr("ungrain.jobs.run.open_source", fail)
    with pytest.raises(UngrainError, match="not enough memory"):
        denoise_file("in.mp4", tmp_path / "out.mkv", accelerators="cpu")


@pytest.mark.parametrize(
    ("sizes", "count"),
    [
        (
            ("1.5G", "1500MB", " 1.5 gb ", "1500m", "1.5\N{NO-BREAK SPACE}GB", "1500000000", 1.5e9, "1500000k"),
            15 * 10**8,
        ),
        (("4GiB", "4Gi", "4096 MiB", "4.gib", 2**32), 2**32),
        ((".5G", "0.0005TB", "500000000B"), 5 * 10**8),
    ],
)
def test_sizes_are_read_as_users_type_them(sizes, count):
    assert {parse_size("limit", size) for size in sizes} == {count}


@pytest.mark.parametrize("size", ["", "4", 4, "2000", 1.5, True, "-1G", "0G", "1,5G", "G", "4 gigs", "inf", 1e999, [1]])
def test_a_size_that_could_be_misread_is_refused(size):
    with pytest.raises(OptionError, match=r"limit must be a size.*such as 1\.5G"):
        parse_size("limit", size)


@pytest.mark.parametrize("count", [1_000_001, 999_999_999, 10**9, 10**9 + 1, 1_070_000_000, 123_456_789_012])
def test_a_size_to_type_is_enough_and_little_more(count):
    assert count <= parse_size("", size_to_type(count)) < count + 10**7
