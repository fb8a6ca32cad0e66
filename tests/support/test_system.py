"""The number of threads that `n_threads=None` means."""

import time

import joblib
import pytest

import loglin_core as ll
from loglin_core.support import checks, system


@pytest.fixture
def sixteen_cores(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(system, "_scheduled_cores", lambda: 16)
    monkeypatch.setattr(system, "cgroup_quota", lambda: None)
    system._quota.cache_clear()
    yield
    monkeypatch.undo()
    system._quota.cache_clear()
    system.usable_cores()


@pytest.mark.usefixtures("sixteen_cores")
@pytest.mark.parametrize(
    ("value", "expected"),
    [("1", 1), (" 4 ", 4), ("3,2", 3), ("64", 16), ("0", 16), ("-2", 16), ("", 16), ("all", 16)],
)
def test_omp_num_threads_limits_the_default(value, expected, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", value)
    assert ll.info()["threads"] == checks.threads(-1) == expected
    assert checks.threads(8) == 8


@pytest.mark.usefixtures("sixteen_cores")
def test_a_cpu_quota_limits_the_default(monkeypatch):
    monkeypatch.setattr(system.sys, "platform", "linux")
    monkeypatch.setattr(system, "cgroup_quota", lambda: 3)
    assert ll.info()["threads"] == 3


@pytest.mark.usefixtures("sixteen_cores")
def test_models_follow_a_limit_that_is_set_later(monkeypatch):
    assert ll.info()["threads"] == 16
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    time.sleep(0.05)
    assert checks.threads(None) == 2


def test_a_joblib_worker_takes_its_share_of_the_cores():
    with joblib.parallel_config("loky", inner_max_num_threads=1):
        (found,) = joblib.Parallel(2)([joblib.delayed(ll.info)()])
    assert found["threads"] == 1


def version_1(folder, quota):
    return {f"{folder}/cpu.cfs_quota_us": f"{quota}\n", f"{folder}/cpu.cfs_period_us": "100000\n"}


UNIFIED, SEPARATE = "cgroup2 cgroup2 rw", "cgroup cgroup rw,cpu,cpuacct"


@pytest.mark.parametrize(
    ("group", "root", "mount", "files", "expected"),
    [
        ("0::/", "/", UNIFIED, {"cpu.max": "150000 100000\n"}, 2),
        ("0::/", "/", UNIFIED, {"cpu.max": "20000 100000\n"}, 1),
        ("0::/", "/", UNIFIED, {"cpu.max": "max 100000\n"}, None),
        ("0::/", "/", UNIFIED, {}, None),
        ("0::/a/b", "/", UNIFIED, {"a/cpu.max": "300000 100000", "a/b/cpu.max": "max 100000"}, 3),
        ("0::/a/b", "/", UNIFIED, {"a/cpu.max": "300000 100000", "a/b/cpu.max": "1000 1000"}, 1),
        ("0::/a", "/", UNIFIED, {"other/cpu.max": "100000 100000"}, None),
        ("4:cpu,cpuacct:/docker/f0", "/docker/f0", SEPARATE, version_1(".", 400_000), 4),
        ("4:cpu,cpuacct:/job", "/", SEPARATE, version_1(".", -1) | version_1("job", 200_000), 2),
        ("4:cpu,cpuacct:/", "/", SEPARATE, version_1(".", -1), None),
        ("4:cpuset:/", "/", "cgroup cgroup rw,cpuset", version_1(".", 100_000), None),
    ],
)
def test_the_quota_of_control_groups(group, root, mount, files, expected, tmp_path):
    for name, text in files.items():
        (path := tmp_path / "groups" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    (tmp_path / "cgroup").write_text(f"5:memory:/elsewhere\n{group}\n")
    (tmp_path / "mountinfo").write_text(
        "20 1 8:1 / / rw - ext4 /dev/sda1 rw\n"
        f"30 20 0:26 {root} {tmp_path / 'groups'} rw,nosuid shared:4 - {mount}\n"
    )
    assert system.cgroup_quota(str(tmp_path)) == expected


@pytest.mark.skipif(system.sys.platform != "linux", reason="other systems report no limit")
@pytest.mark.parametrize(
    ("group", "mount", "name"),
    [
        ("0::/job", UNIFIED, "memory.max"),
        ("5:memory:/job", "cgroup cgroup rw,memory", "memory.limit_in_bytes"),
    ],
)
def test_the_memory_limit_of_control_groups(group, mount, name, tmp_path):
    (tmp_path / "job").mkdir()
    (tmp_path / "cgroup").write_text(f"{group}\n")
    (tmp_path / "mountinfo").write_text(f"30 20 0:26 / {tmp_path} rw - {mount}\n")
    found = []
    for limit in ("1000", "3000", "max"):
        (tmp_path / "job" / name).write_text(f"{limit}\n")
        found.append(system.usable_memory(str(tmp_path)))
    assert found[0] + 2000 == found[1] < found[2]


def test_a_system_without_control_groups_has_no_quota(tmp_path):
    assert system.cgroup_quota(str(tmp_path)) is None


@pytest.mark.parametrize("kind", [ll.MaxEnt, ll.NaiveBayes])
def test_no_step_of_a_classifier_falls_back_on_the_default(kind, monkeypatch):
    X, y = [["a"], ["b"]], [0, 1]
    model = kind(n_threads=1).fit(X, y)
    monkeypatch.setattr(checks, "recent_usable_cores", lambda: pytest.fail("n_threads was dropped"))
    assert (model.log_probability(X, y) < 0).all()
    assert kind is ll.MaxEnt or (model.log_probability(X) < 0).all()
