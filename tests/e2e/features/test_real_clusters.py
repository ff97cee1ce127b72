"""IPv6, TLS that is set by hand, open clusters and measured hosts, with the hosts' own Ray."""

from rayherd.api import host_scripts
from rayherd.plugins.ansible.probe import hardware
from tests.rack.lab import HEAD_START, eventually
from tests.unit.plugins.ansible.test_tls_certificates import store_of

TLS_VARIABLES = ("RAY_TLS_CA_CERT", "RAY_TLS_SERVER_CERT", "RAY_TLS_SERVER_KEY")
FAKE_GPU = """
    mount -t tmpfs tmpfs /usr/local/bin
    printf '#!/bin/sh\\necho NVIDIA GeForce RTX 4090' >/usr/local/bin/nvidia-smi
    chmod 755 /usr/local/bin/nvidia-smi
"""
FAKE_CGROUP = """
    mount -t tmpfs tmpfs /sys/fs/cgroup && cd /sys/fs/cgroup
    echo 300000 100000 >cpu.max
    echo 3000000000 >memory.max
    echo 1500000000 >memory.current
    printf 'anon 7\\nactive_file 200000000\\ninactive_file 300000000\\n' >memory.stat
"""
RAYS_OWN_COUNT = """
from ray._private.utils import estimate_available_memory, get_num_cpus
print(get_num_cpus(True), int(estimate_available_memory() * 0.7))
"""


def notices(lab):
    return [notice["code"] for notice in lab.json("status")["notices"]]


def test_ipv6_hosts_work_with_the_default_start_commands(make_lab):
    lab = make_lab(2)
    lab.rack.add_ipv6()
    provider = {"type": "local", "head_ip": "fd77::10", "worker_ips": ["fd77::11"]}
    lab.edit(provider=provider, head_start_ray_commands=None, worker_start_ray_commands=None)

    lab.up()

    code = "import ray; ray.init(); print(*sorted(n['NodeManagerAddress'] for n in ray.nodes()))"
    assert lab.run("exec", f'python -c "{code}"').stdout.splitlines()[-1] == "fd77::10 fd77::11"
    raylets = lab.raylets()
    lab.up()
    assert lab.raylets() == raylets and notices(lab) == []


def test_a_cluster_whose_operator_has_set_up_tls_is_seen(make_lab):
    lab = make_lab(1)
    files = store_of("by hand", {}).issue("head", [lab.rack.address(0), "127.0.0.1"])
    for name, path in zip(TLS_VARIABLES, files, strict=True):
        lab.rack.sh(
            0, f"echo '{path.read_text()}' >{name}; echo 'export {name}=~/{name}' >>.bashrc"
        )
    lab.edit(head_start_ray_commands=[f"RAY_USE_TLS=1 {HEAD_START}"])

    lab.up()

    assert notices(lab) == []
    secret = files[2].read_text().splitlines()[2].encode()
    kept = (path for path in lab.rack.home.rglob("*") if path.is_file())
    assert not any(secret in path.read_bytes() for path in kept)


def test_new_workers_join_a_head_whose_login_has_turned_the_token_off(make_lab):
    lab = make_lab(2)
    lab.rack.sh(0, "echo 'export RAY_AUTH_MODE=disabled' >>.bashrc")
    lab.edit(workers=[])
    lab.up()
    head = lab.raylets()[0]
    lab.edit(workers=[1])

    lab.up()

    assert lab.raylets()[0] == head
    task = "ray.remote(resources={'node:10.77.0.11': 0.01})(lambda: 7).remote()"
    job = f'python -c "import ray; ray.init(); print(ray.get({task}, timeout=60))"'
    assert lab.run("exec", job).stdout.splitlines()[-1] == "7"
    lab.rack.sh(0, "sed -i '$d' .bashrc")
    lab.up("--restart-only")
    assert notices(lab) == []


def test_a_task_that_selects_a_gpu_model_gets_the_spare_host_that_has_it(make_lab):
    lab = make_lab(3)
    lab.rack.sh(2, FAKE_GPU, root=True)
    lab.edit(min_workers=0)
    lab.up()
    selector = {"ray.io/accelerator-type": "GeForce-RTX-4090"}
    task = f"ray.remote(label_selector={selector})(lambda: 0).remote()"
    driver = lab.spawn_python(0, f"import ray; ray.init(); ray.get({task})")
    try:
        eventually(lambda: lab.run("reconcile", expect=None) and len(lab.raylets()) > 1, 180, 2)
    finally:
        driver.kill()

    assert list(lab.raylets()) == [0, 2]


def test_a_host_is_measured_as_ray_measures_it_under_a_cgroup(make_lab):
    lab = make_lab(1)
    lab.rack.sh(0, FAKE_CGROUP, root=True)
    script = host_scripts.with_functions("report_size")

    measured = hardware.resources(host_scripts.findings(lab.rack.sh(0, script)))

    cpus, memory = map(int, lab.python(0, RAYS_OWN_COUNT).split())
    assert measured == {"CPU": cpus, "memory": memory} == {"CPU": 3, "memory": 1_400_000_000}
