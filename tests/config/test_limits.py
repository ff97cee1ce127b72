import pytest

from tests.config.inputs import LOCAL, hosts, loaded, refusal, using, write

LAUGHS = "a0: &a0 [x, x]\n" + "".join(
    f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}, *a{n - 1}, *a{n - 1}]\n" for n in range(1, 30)
)
STAIRS = "a0: &a0 x\n" + "".join(
    f"a{n}: &a{n} {'[' * 40}*a{n - 1}{']' * 40}\n" for n in range(1, 40)
)
TOO_MUCH_YAML = {
    "size": ("#" * 5 * 2**20, "limit of 4 MiB"),
    "nesting": ("a: " + "[" * 10**6, "limit of 50 levels"),
    "nested-aliases": (STAIRS, "limit of 50 levels"),
    "aliases": (LAUGHS, "0,000 values"),
    "long-aliases": (f"a: &a {'x' * 10**6}\nb: [{'*a,' * 1000}]", "0,000 values"),
    "values": (f"a: [{'1,' * 10**6}]", "0,000 values"),
    "cycle": ("a: &a [*a]", "contains itself"),
}
TOO_MANY_HOSTS = {
    "range.ini": "[g]\nn[0:99999999999]\n",
    "product.ini": "[g]\nn[0:99][0:99][a:z]\n",
    "lines.ini": "".join(f"n{n}\n" for n in range(300_000)),
    "range.yml": "g:\n  hosts:\n    n[0:99999999]:\n",
    "pattern.yml": "g:\n  hosts: n[0:99999999]\n",
    "flow.json": '{"g": {"hosts": {"n[0:99999999]": null}}}',
    "lines.yml": "g:\n  hosts:\n" + "".join(f"    n{n}:\n" for n in range(90_000)),
    "bare": "g:\n  children:\n    h:\n      hosts:\n        n[0:99999999]:\n",
}


def with_workers(items):
    return f"provider: {{type: local, head_ip: h, worker_ips: [{', '.join(items)}]}}"


@pytest.mark.parametrize("name", TOO_MUCH_YAML)
def test_yaml_past_a_limit_is_refused_in_any_file(name):
    text, cause = TOO_MUCH_YAML[name]
    write("hosts.ini", "head")
    write("group_vars/all.yml", text)

    for (message,) in (refusal(text), refusal(using("hosts.ini"))):
        assert cause in message


@pytest.mark.parametrize("name", TOO_MANY_HOSTS)
def test_an_inventory_of_too_many_hosts_is_refused_before_ansible_expands_it(name):
    (message,) = refusal(using(write(name, TOO_MANY_HOSTS[name])))

    assert message.startswith(f"{name}:")
    assert "limit of 20,000 hosts" in message


def test_a_cluster_may_have_just_as_many_hosts_as_the_limit():
    names = [f"n{number}" for number in range(20_000)]

    assert len(hosts(loaded(with_workers(names[1:])))) == 20_000
    assert "limit of 20,000 hosts" in refusal(with_workers(names))[0]


@pytest.mark.parametrize(
    "text",
    [
        with_workers(["1"] * 5000),
        with_workers(f"-{number}x" for number in range(5000)),
        LOCAL + "".join(f"key{number}: 1\n" for number in range(5000)),
    ],
    ids=["types", "addresses", "keys"],
)
def test_thousands_of_errors_are_cut_short(text):
    messages = refusal(text)

    assert len(messages) == 151
    assert "cluster.yaml: has more problems than are shown." in messages
