import json
from pathlib import Path

import pytest

from rayherd.model.spec import Mount
from tests.unit.config.inputs import LOCAL, counts, hosts, loaded, rayherd, refusal, warnings, write

WORKERS = "local.cluster.node"


def test_a_file_with_nearly_every_key_left_out_gets_rays_defaults():
    result = loaded(LOCAL)
    spec, (worker,) = result.spec, result.spec.worker_types

    assert (spec.name, spec.gcs_port, spec.upscaling_speed) == ("default", 6379, 1)
    assert (worker.min_workers, worker.max_workers, worker.idle_timeout_s) == (2, 2, 300)
    assert worker.setup_commands == worker.initialization_commands == spec.mounts == ()
    assert worker.start_commands == ("ray stop", "ray start --address=$RAY_HEAD_IP:6379")
    assert result.problems == ()


def test_every_key_of_rays_local_files_reaches_the_spec():
    key, code = write("key", "").absolute(), write("code/a.py", "").parent.absolute()
    result = loaded("""\
        cluster_name: lab
        provider: {type: local, head_ip: 10.0.0.1, external_head_ip: gate, worker_ips: [10.0.0.2]}
        auth: {ssh_user: ops, ssh_private_key: key, ssh_proxy_command: nc %h %p}
        auth_mode: disabled
        file_mounts: {~/code: ./code}
        cluster_synced_files: [/data]
        file_mounts_sync_continuously: true
        rsync_exclude: ["**/.git"]
        rsync_filter: [.gitignore]
        initialization_commands: [first]
        setup_commands: [all]
        head_setup_commands: [head]
        worker_setup_commands: [worker]
        head_start_ray_commands: [ray start --head --port 7000 --dashboard-port=1]
        worker_start_ray_commands: [join]
        """)
    spec, (head, worker) = result.spec, hosts(result).values()

    assert (head.address, head.internal_address, worker.jump) == ("gate", "10.0.0.1", head)
    assert (worker.user, worker.key_file) == ("ops", str(key))
    assert "ProxyCommand=nc %h %p" in worker.ssh_options
    assert (spec.auth_mode, spec.gcs_port, spec.sync_continuously) == ("disabled", 7000, True)
    assert (spec.mounts, spec.synced_files) == ((Mount("~/code", code),), ("/data",))
    assert (spec.rsync_exclude, spec.rsync_filter) == (("**/.git",), (".gitignore",))
    assert [(t.initialization_commands, t.setup_commands) for t in spec.node_types.values()] == [
        (("first",), ("all", "head")),
        (("first",), ("all", "worker")),
    ]
    assert spec.node_types[WORKERS].start_commands == ("join",)


@pytest.mark.parametrize(
    ("keys", "expected", "warned"),
    [
        ("min_workers: 0", (0, 2), []),
        ("max_workers: 1", (1, 1), []),
        ("min_workers: 5\nmax_workers: 9", (2, 2), ["min_workers", "max_workers"]),
        ("min_workers: 2\nmax_workers: 1", (1, 1), ["min_workers"]),
    ],
)
def test_worker_counts_default_to_the_hosts_and_are_capped_with_a_warning(keys, expected, warned):
    result = loaded(LOCAL + keys)

    assert counts(result) == {WORKERS: expected}
    assert [problem.key for problem in result.problems] == warned


def test_empty_sections_and_no_workers_are_accepted():
    result = loaded("""\
        provider: {type: local, head_ip: head, worker_ips: []}
        head_node: {}
        worker_nodes: {}
        docker: {image: "", container_name: ""}
        file_mounts: {
        # nothing
        }
        setup_commands:
        # - nothing
        """)

    assert counts(result) == {WORKERS: (0, 0)}
    assert not any(node_type.docker for node_type in result.spec.node_types.values())


def test_a_head_that_is_also_listed_as_a_worker_is_one_node():
    result = loaded("provider: {type: local, head_ip: Head, worker_ips: [head, a]}")

    assert list(hosts(result)) == ["Head", "a"]
    assert [p.message for p in result.problems] == [
        "head is the head too; it runs one node, the head."
    ]


def test_old_keys_and_duplicate_keys_are_warned_of_and_the_last_wins():
    text = LOCAL + "setup_commands: [a]\nsetup_commands: [b]\n"
    text += "initial_workers: 0\nautoscaling_mode: default\ntarget_utilization_fraction: 0.8\n"
    old = "only old versions of Ray used this key; it is ignored."

    assert warnings(text) == [
        "cluster.yaml:3: warning: setup_commands: also given on line 2; this one wins.",
        f"cluster.yaml:4: warning: initial_workers: {old}",
        f"cluster.yaml:5: warning: autoscaling_mode: {old}",
        f"cluster.yaml:6: warning: target_utilization_fraction: {old}",
    ]
    assert loaded(text).spec.worker_types[0].setup_commands == ("b",)


def test_local_node_types_have_their_own_hosts_users_and_commands():
    result = loaded("""\
        provider: {type: local, head_ip: head}
        auth: {ssh_user: ops}
        worker_setup_commands: [usual]
        available_node_types:
          small: &small {hosts: [a, b], resources: {CPU: 2}}
          2080:
            <<: *small
            hosts: ["c:2201", "c:2202", "[fd00::1]:22"]
            auth: {ssh_user: ml, host_key_checking: off}
            worker_setup_commands: [cuda]
        """)

    assert counts(result) == {"small": (2, 2), "2080": (3, 3)}
    assert [(h.address, h.port, h.user) for h in hosts(result).values()][2:] == [
        ("b", None, "ops"),
        ("c", 2201, "ml"),
        ("c", 2202, "ml"),
        ("fd00::1", 22, "ml"),
    ]
    assert [(t.resources, t.setup_commands) for t in result.spec.worker_types] == [
        ({"CPU": 2}, ("usual",)),
        ({"CPU": 2}, ("cuda",)),
    ]


def test_every_error_is_reported_at_once_with_its_line_and_key():
    assert refusal("""\
        provider:
          type: local
          head_ip: YOUR_HEAD_IP
          worker_ip: [a]
          worker_ips:
            - a
            - a
        auth:
          ssh_private_key: ./no-key
        max_workers: many
        file_mounts:
          /srv/model: ./modle
        setup_commands:
          - echo step: one
        ssh_user: ops
        """) == [
        "cluster.yaml:3: provider.head_ip: YOUR_HEAD_IP is a placeholder left from a template. "
        "Fill it in.",
        "cluster.yaml:4: provider.worker_ip: unknown key. Did you mean worker_ips?",
        "cluster.yaml:7: provider.worker_ips[1]: a is listed twice. A host runs one node.",
        "cluster.yaml:9: auth.ssh_private_key: ./no-key does not exist.",
        "cluster.yaml:10: max_workers: must be a whole number.",
        "cluster.yaml:12: file_mounts./srv/model: ./modle does not exist.",
        "cluster.yaml:14: setup_commands[0]: YAML read this command as a mapping, because of an "
        "unquoted ': '. Put the whole command in quotes, or start it with >-.",
        "cluster.yaml:15: ssh_user: unknown key. It belongs under auth: check its indentation.",
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is empty"),
        ("apiVersion: ray.io/v1\nkind: RayCluster\n", "Kubernetes manifest"),
        ("provider: {type: Local}", "Did you mean local?"),
        ("provider: {type: local, head_ip: ops@head}", "auth.ssh_user"),
        ("provider: {type: local, head_ip: 'h:'}", "not a host name"),
        ("provider: {type: local, head_ip: h, worker_ips: ['a, b']}", "one host per item"),
        ("provider: {type: local, head_ip: h, worker_ips: ['n[1:3]']}", "in an inventory only"),
        ("provider:\n\ttype: local", "tab"),
        ("provider:\xa0{}\nauth: {}", "no-break space"),
        (LOCAL + "cluster_name: %NAME%", "placeholder"),
        (LOCAL + "cluster_name: {{ name }}", "placeholder"),
        (LOCAL + "setup_commands: [conda activate <CONDA-ENV>]", "placeholder"),
        (LOCAL + "worker_node_types: {}", "under available_node_types"),
        (LOCAL + "head_node: {resources: {CPU: 1}}", "under available_node_types"),
        (LOCAL + "Max_Workers: 1", "Did you mean max_workers?"),
        (LOCAL + "max_workers: true", "whole number"),
        (LOCAL + "idle_timeout_minutes: .nan", "finite"),
        (LOCAL + "max_unavailable: 5%x", "percentage"),
        (LOCAL + "cluster_name: !vault abc", "tag"),
        (LOCAL + 'cluster_name: "a\\n"', "one line"),
        (LOCAL + 'file_mounts: {/a: "\\0"}', "NUL"),
        (LOCAL + f"file_mounts: {{/a: {'x' * 5000}}}", "does not exist"),
        (LOCAL + 'environment: {variables: {"A\\n": b}}', "must match"),
        (LOCAL + "available_node_types: {w: {resources: {memory: 64GB}}}", "plain digits"),
        (LOCAL + "available_node_types: {w: {resources: {GPU: 0.5}}}", "whole number"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_mistake_gets_one_message_with_its_cause(text, cause):
    (message,) = refusal(text)

    assert cause in message


def test_text_with_shell_jinja_or_option_syntax_stays_text():
    texts = ["{{ 7 * 7 }}", "$(id) `id`", "-rf", "${#a[@]} <(ls) [[ -n $X ]]", "date +%Y%m%d%H"]
    named = {f"v{number}": text for number, text in enumerate(texts)}
    config = {
        "cluster_name": "-{{ x }} $(y)/..",
        "setup_commands": texts,
        "environment": {"variables": named},
        "available_node_types": {"-w {{ x }}": {"labels": named}},
    }
    result = loaded(LOCAL + "".join(f"{k}: {json.dumps(v)}\n" for k, v in config.items()))
    (worker,) = result.spec.worker_types

    assert (result.spec.name, worker.name) == (config["cluster_name"], "-w {{ x }}")
    assert list(worker.setup_commands) == texts
    assert worker.labels == result.spec.environment.variables == named


@pytest.mark.parametrize("name", ["-oProxyCommand=x", "a;b", "$(id)", "{{ x }}", "a b", "a\n"])
def test_such_syntax_is_refused_in_an_address_or_a_user(name):
    (address,) = refusal(f"provider: {{type: local, head_ip: {json.dumps(name)}}}")
    (user,) = refusal(LOCAL + f"auth: {{ssh_user: {json.dumps(name)}}}")

    assert "is not a host name or an IP address" in address
    assert "must be a user name" in user


def test_variables_and_labels_that_look_like_numbers_are_kept_as_written():
    values = "{PY: 3.10, MODE: 0755, AT: 12:30, on: no}"
    text = (
        f"environment: {{variables: {values}}}\navailable_node_types: {{w: {{labels: {values}}}}}"
    )
    spec = loaded(LOCAL + text).spec

    expected = {"PY": "3.10", "MODE": "0755", "AT": "12:30", "on": "no"}
    assert spec.environment.variables == spec.worker_types[0].labels == expected


PLAIN = LOCAL + "setup_commands:\n  - echo café\n  - >-\n    a\n    b\n"


@pytest.mark.parametrize(
    "data",
    [
        PLAIN.replace("\n", "\r\n").encode(),
        PLAIN.replace("- >-\n", "- >-  \n").replace("é\n", "é \t\n").encode(),
        PLAIN.replace("provider: ", "provider:\t").encode(),
        PLAIN.rstrip().encode(),
        *(PLAIN.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be")),
    ],
    ids=["crlf", "trailing", "tab", "no-newline", "bom", "utf-16", "le", "be"],
)
def test_the_way_a_file_was_saved_makes_no_difference(data):
    assert loaded(data).spec == loaded(PLAIN).spec


def test_a_legacy_encoding_is_named_with_its_line():
    assert refusal(PLAIN.encode("latin-1")) == [
        "cluster.yaml:3: is not UTF-8 or UTF-16 text. Save it as UTF-8."
    ]


def test_a_space_that_breaks_a_continued_line_is_warned_of():
    (warning,) = warnings(LOCAL + "setup_commands:\n- |\n  pip install \\ \n    ray\n")

    assert "the line does not continue" in warning


def test_an_empty_cluster_name_is_warned_of():
    (warning,) = warnings(LOCAL + "cluster_name:\n")

    assert "named default" in warning


def test_validate_looks_at_local_files_unless_told_not_to():
    write("cluster.yaml", LOCAL + "file_mounts: {/a: missing}")

    report = json.loads(rayherd("validate", "cluster.yaml", "--json", expect=2).stdout)

    assert [(p["line"], p["key"]) for p in report["problems"]] == [(2, "file_mounts./a")]
    assert "is valid" in rayherd("validate", Path("cluster.yaml"), "--schema-only").stdout


@pytest.mark.parametrize("mistake", ["provider: {type: LOCAL}", "installer: {type: Ansible}"])
def test_a_misspelt_plugin_is_one_error_and_its_keys_are_not_called_unknown(mistake):
    text = mistake if mistake.startswith("provider") else f"{LOCAL}\n{mistake}"

    (message,) = refusal(f"{text}\ntls: false\nruntime: {{python: '3.12'}}\ntasks: {{}}\n")

    assert ".type: no plugin offers" in message
