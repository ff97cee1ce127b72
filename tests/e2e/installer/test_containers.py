"""The `docker:` section, on a real engine."""

import shutil

import pytest

from tests.e2e.installer.bench import DAEMON, START, Bench
from tests.e2e.installer.containers import IMAGE, containers, import_image, install_engine, podman

OTHER = "localhost/other:1"


@pytest.fixture(scope="module")
def rack(make_shared_lab):
    rack = make_shared_lab(2).rack
    install_engine(rack, 1, (IMAGE, OTHER))
    return rack


@pytest.fixture
def bench(rack):
    yield Bench(rack, docker={"image": IMAGE, "pull_before_run": False})
    podman(rack, 1, "rm --all --force --time 0")
    rack.sh(
        1,
        "cd /usr/local/bin; rm -f nvidia-smi stat docker; ln -s /usr/bin/podman docker",
        root=True,
    )


def inside(bench, script):
    return podman(bench.rack, 1, f"exec ray_container bash -c '{script}'")


def set_docker(bench, **keys):
    bench.edit(docker={**bench.config["docker"], **keys})


def install_tool(bench, name, script):
    bench.write(name, f"#!/bin/sh\n{script}\n").chmod(0o755)
    bench.rack.sh(1, f"cp --remove-destination {bench.folder / name} /usr/local/bin", root=True)


def test_setup_runs_inside_with_live_mounts_and_all_comes_back_after_a_reboot(bench):
    rack = bench.rack
    bench.write("code/a", "a1")
    bench.write("one", "one1")
    rack.sh(0, "mkdir -p /tmp/synced && echo head >/tmp/synced/file")
    set_docker(bench, use_podman=True, worker_run_options=['-e "WHO=$(id -un) x"'])
    bench.edit(
        head_node_type="head",
        available_node_types={"head": {"docker": {"image": ""}}, "box": {"hosts": ["10.77.0.11"]}},
        provider={"type": "local", "head_ip": "10.77.0.10"},
        file_mounts={"~/code": "code", "/opt/one file": "one"},
        cluster_synced_files=["/tmp/synced"],
        initialization_commands=["test ! -e /edition"],
        setup_commands=['echo "$WHO" $(cat ~/code/a /opt/one* /tmp/synced/file) >/set-up'],
    )

    bench.apply(1)
    assert inside(bench, "cat /set-up ~/.rayherd/*/*/token").startswith("ops x a1one1head\n0123")
    assert int(inside(bench, "df -m --output=size /dev/shm | tail -1")) > 64
    first = containers(rack, 1)

    bench.write("code/a", "a2")
    bench.write("one", "one2")
    bench.set_up(1)
    assert inside(bench, "cat /set-up") == "ops x a2one2head"
    assert containers(rack, 1) == first

    rack.cut_power(1)
    rack.boot(1)
    install_engine(rack, 1, ())
    assert bench.apply(1)[1].facts.has_processes
    assert inside(bench, "cat /set-up") == "ops x a2one2head"
    assert rack.sh(1, "find .rayherd ! -user ops", root=False) == ""


def test_a_container_is_replaced_when_its_image_or_options_change_and_not_otherwise(bench):
    def restart():
        bench.apply(1)
        assert len(bench.running(1)) == 1
        return containers(bench.rack, 1)

    set_docker(bench, image=OTHER)
    first = restart()
    bench.edit(worker_start_ray_commands=["true", *START])
    assert restart() == first

    import_image(bench.rack, 1, OTHER, edition="moved")
    assert restart() == first, "a repair keeps the image, wherever its tag has moved"

    set_docker(bench, run_options=["--shm-size=96m"])
    assert "restarts Ray" in bench.failure(1, steps=("setup",)).summary
    assert (restart() != first, inside(bench, "cat /edition")) == (True, "moved")
    assert inside(bench, "df -m --output=size /dev/shm | tail -1") == "96"


def test_down_removes_containers_that_the_cluster_file_no_longer_names(bench):
    bench.apply(1)
    set_docker(bench, container_name="renamed")
    bench.apply(1)
    assert list(containers(bench.rack, 1)) == ["renamed"]

    shutil.rmtree(bench.state)
    bench.edit(docker=None, provider={**bench.config["provider"], "worker_ips": ["node1"]})
    assert bench.facts(1).has_processes
    bench.stop(1)

    assert (containers(bench.rack, 1), bench.running(1)) == ({}, [])


def test_a_foreign_container_of_that_name_is_left_alone_unless_taken_over(bench):
    podman(bench.rack, 1, f"run -d --network host --name ray_container {IMAGE} sleep 1111")

    assert "not this cluster's" in bench.failure(1).summary
    bench.stop(1)
    assert bench.running(1, "sleep 1111")

    bench.apply(1, take_over=True)
    assert not bench.running(1, "sleep 1111")


def test_an_engine_that_does_not_answer_is_not_taken_for_a_clean_host(bench):
    bench.apply(1)
    install_tool(bench, "docker", "echo Cannot connect to the Docker daemon >&2; exit 1")

    failure = bench.failure(1, steps=("stop",), final=True)

    assert "docker does not answer: Cannot connect to the Docker daemon" in failure.summary
    assert bench.running(1, DAEMON)


def test_the_image_is_pulled_and_the_nvidia_runtime_chosen_where_there_is_a_gpu(bench):
    install_tool(bench, "nvidia-smi", "echo NVIDIA A100-SXM4")
    install_tool(
        bench,
        "docker",
        """echo "$*" >>~/docker-calls
        case $1 in
        pull) ;;
        info) echo 'map[nvidia:{nvidia-container-runtime} runc:{runc}]' ;;
        run) echo unknown runtime >&2; exit 125 ;;
        *) exec podman "$@" ;;
        esac""",
    )
    bench.edit(docker={"image": "unused", "worker_image": IMAGE})

    outcome = bench.attempt(1)[1]

    calls = bench.read(1, "docker-calls").splitlines()
    assert f"pull {IMAGE}" in calls
    assert [call for call in calls if call.startswith("run ") and " --runtime nvidia " in call]
    assert outcome.failure.summary.startswith("docker run exited with 125")
    assert outcome.facts.resources.GPU == 1


def test_a_run_that_fails_with_mounts_on_nfs_names_root_squash(bench):
    install_tool(bench, "stat", "echo nfs")
    install_tool(bench, "docker", '[ "$1" != run ] || exit 125; exec podman "$@"')
    bench.edit(file_mounts={"/data": "cluster.yaml"})

    assert "root_squash" in bench.failure(1).summary


def test_a_command_that_times_out_is_ended_inside_the_container(bench):
    bench.edit(setup_commands=["sleep 8888 | cat"], timeouts={"command": 4})

    assert bench.failure(1).summary.startswith("setup command 1 of 1 timed out")
    assert not bench.running(1, "sleep 8888")
