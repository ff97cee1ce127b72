"""A host is measured as Ray would measure it."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rayherd.plugins.ansible.probe import hardware

GIB = 2**30
HOST = {"cpus": ["64"], "memory_kb": [str(100 * 2**20)]}


def rays_name(name):
    from ray._private.accelerators.nvidia_gpu import NvidiaGPUAcceleratorManager

    return NvidiaGPUAcceleratorManager._gpu_name_to_accelerator_type(name)


@pytest.mark.parametrize(
    ("name", "model"),
    [
        ("NVIDIA GeForce RTX 4090", "GeForce-RTX-4090"),
        ("Tesla V100-SXM2-16GB", "V100"),
        ("NVIDIA H100 80GB HBM3", "H100"),
        ("NVIDIA RTX A6000", "RTX-A6000"),
        ("NVIDIA RTX PRO 6000 Blackwell Server Edition", "RTX-PRO-6000"),
        ("NVIDIA TITAN Xp", "TITAN-Xp"),
        ("Quadro RTX 8000", "RTX-8000"),
    ],
)
def test_an_nvidia_gpu_has_rays_name_as_a_resource_and_as_a_label(name, model):
    found = {"gpu": [name, name]}

    assert hardware.resources(found) == {"GPU": 2, f"accelerator_type:{model}": 1}
    assert hardware.labels(found) == {"ray.io/accelerator-type": rays_name(name)}


@given(
    st.sampled_from(["NVIDIA", "Tesla", "GRID"]),
    st.lists(st.text("AXe05-", min_size=1, max_size=4), max_size=4),
)
def test_any_nvidia_name_is_read_as_ray_reads_it(maker, words):
    name = " ".join([maker, *words])

    assert hardware.nvidia_model(name) == rays_name(name)


def test_every_amd_gpu_that_ray_can_name_has_that_name():
    from ray._private.accelerators.amd_gpu import amd_product_dict

    # Ray looks ids up in lower case, so it never finds the two that it lists in capitals.
    named = {device: name for device, name in amd_product_dict.items() if device.islower()}
    labels = {device: hardware.labels({"amd_gpu": [device]}) for device in named}

    assert labels == {device: {"ray.io/accelerator-type": name} for device, name in named.items()}
    assert hardware.resources({"amd_gpu": ["0x744c"] * 2}) == {"GPU": 2}


@pytest.mark.parametrize(
    ("limits", "cpus", "free_gib"),
    [
        ({}, 64, 100),
        ({"cpu_quota": ["max 100000"], "cgroup_memory": ["max 5 5"]}, 64, 100),
        ({"cpu_quota": ["-1 100000"], "cgroup_memory": [f"{2**63} 5 5"]}, 64, 100),
        ({"cpu_quota": ["250000 100000"]}, 2, 100),
        ({"cpu_quota": ["800000 100000"], "cpuset": ["0-2,7"]}, 4, 100),
        ({"cgroup_memory": [f"{8 * GIB} {3 * GIB} {GIB}"]}, 64, 6),
    ],
)
def test_a_cgroups_limits_count(limits, cpus, free_gib):
    expected = {"CPU": cpus, "memory": int(free_gib * GIB * 0.7)}

    assert hardware.resources(HOST | limits) == expected


@given(
    st.dictionaries(
        st.sampled_from([*HOST, "gpu", "amd_gpu", "cpu_quota", "cpuset", "cgroup_memory"]),
        st.lists(st.text("0123456789x- ,a²", max_size=12), max_size=3),
    )
)
def test_whatever_a_host_prints_gives_positive_amounts(found):
    assert all(amount > 0 for amount in hardware.resources(found).values())
