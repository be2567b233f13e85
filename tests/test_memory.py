import pytest

from bayes_irl import InputError, memory

V2 = {"memory.max": 9000, "memory.current": 6000, "memory.stat": "anon 5000\ninactive_file 1000"}
V1 = {
    "memory.limit_in_bytes": 9000,
    "memory.usage_in_bytes": 6000,
    "memory.stat": "inactive_file 1\ntotal_inactive_file 600\ntotal_active_file 400",
}
UNLIMITED = {"memory.max": "max", "memory.current": 6000}


@pytest.fixture
def cgroups(tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(memory, "CGROUPS", tmp_path)
    monkeypatch.setattr(memory, "SLIGHT_BYTES", 0)

    def write(membership, groups):
        (tmp_path / "membership").write_text(membership)
        for group, files in groups.items():
            (tmp_path / group).mkdir(parents=True, exist_ok=True)
            for name, content in files.items():
                (tmp_path / group / name).write_text(f"{content}\n")

    return write


@pytest.mark.parametrize(
    ("membership", "groups"),
    [
        ("0::/\n", {"": V2}),
        ("0::/pod/job\n", {"pod": V2, "pod/job": UNLIMITED}),
        ("5:cpu,cpuacct:/\n4:memory:/slurm/job\n0::/\n", {"memory/slurm/job": V1}),
        ("4:memory:/docker/not-mounted\n", {"memory": V1}),
    ],
)
def test_a_containers_limit_is_heeded(cgroups, membership, groups):
    cgroups(membership, groups)
    memory.require_memory(500, "The draws", "")
    with pytest.raises(InputError, match="The draws would need"):
        memory.require_memory(501, "The draws", "")


@pytest.mark.parametrize("has_cgroups", [False, True])
def test_without_a_limit_the_machines_memory_counts(cgroups, has_cgroups):
    if has_cgroups:
        cgroups("0::/\n", {"": UNLIMITED})
    memory.require_memory(10**6, "The draws", "")
    with pytest.raises(InputError):
        memory.require_memory(10**15, "The draws", "")
