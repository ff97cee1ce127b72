"""What a request to Serve leaves alone, and what it refuses."""

from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rayherd.model.apps import App, AppPhase
from rayherd.ray_client.dashboard import DashboardError
from rayherd.ray_client.serve import Serve

JSON = st.recursive(
    st.none() | st.integers() | st.text(max_size=3),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(["runtime_env", "env_vars", "RAYHERD", "x"]), inner)
    ),
)


def entry(**options):
    return App("web", "v1", serve={**options, "applications": [{"name": "web"}]})


def running(*configs, status="RUNNING", message="", **options):
    shown = {"status": status, "deployments": {}, "message": message}
    applications = {
        c["name"]: {"name": c["name"], "deployed_app_config": c, **shown} for c in configs
    }
    state = {"proxy_location": "EveryNode", "applications": applications, **options}
    return Serve(SimpleNamespace(find=lambda _: state))


def request(serve, app, attempt=1):
    return serve.request("web", app, [app] if app else [], attempt)


@given(JSON)
def test_whatever_others_configs_hold_they_are_not_ours_and_are_sent_back(odd):
    serve = running(theirs := {"name": "theirs", "runtime_env": odd})

    assert serve.deployed() == {}
    assert request(serve, entry())["applications"][0] == theirs


def test_an_entrys_logging_is_its_own():
    sent = request(running({"name": "theirs"}), entry(logging_config={"log_level": "DEBUG"}))

    assert "logging_config" not in sent
    assert ["logging_config" in each for each in sent["applications"]] == [False, True]


def test_target_capacity_is_never_put_on_others_and_goes_with_the_entry_that_set_it():
    with pytest.raises(DashboardError, match="would also scale theirs"):
        request(running({"name": "theirs"}), entry(target_capacity=50))
    [ours] = request(running(), entry(target_capacity=50))["applications"]

    assert (
        request(running(ours, {"name": "theirs"}, target_capacity=50), None)["target_capacity"]
        is None
    )
    assert (
        request(running({"name": "theirs"}, target_capacity=30), entry())["target_capacity"] == 30
    )


def test_only_an_option_that_we_give_or_gave_calls_for_a_restart():
    loopback = {"http_options": {"host": "127.0.0.1"}}
    [ours] = request(running(), entry(**loopback))["applications"]

    assert running(**loopback).stale_option([entry()]) == ""
    assert running(ours, **loopback).stale_option([entry(**loopback)]) == ""
    assert running(ours, **loopback).stale_option([entry()]) == "http_options.host"
    assert (
        running(http_options={"host": "::"}).stale_option([entry(**loopback)])
        == "http_options.host"
    )


def test_only_a_retry_changes_a_config_so_that_an_edit_in_place_keeps_the_replicas():
    [first] = request(running(), entry())["applications"]
    given_up = running(first, status="UNHEALTHY", message="It failed to start 3 times in a row.")
    [retry] = request(given_up, entry(), attempt=2)["applications"]

    assert given_up.deployed()["web"].phase is AppPhase.FAILED
    assert retry != first
    assert request(running(retry), entry(), attempt=3)["applications"] == [retry]
