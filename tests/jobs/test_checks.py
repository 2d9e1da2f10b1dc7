from ungrain.jobs.checks import available_memory, size_in_words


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
