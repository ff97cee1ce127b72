"""`usage`, on a stored history."""

import csv
import json
from datetime import date, timedelta

import pytest

from rayherd.api import make_private_dir
from rayherd.model.usage import HostUsage, Usage
from rayherd.state.paths import StatePaths
from rayherd.state.usage_file import KEPT_DAYS, add_usage
from tests.unit.config.inputs import LOCAL, rayherd, write

BUSY = Usage(busy_s=3600, cpu_used_s=5400, cpu_total_s=7200)


@pytest.fixture(autouse=True)
def history():
    write("cluster.yaml", LOCAL)
    paths, today = StatePaths.of("default"), date.today()
    make_private_dir(paths.root)
    for days_ago, host, usage in [
        (KEPT_DAYS, "old", BUSY),
        (2, "a", BUSY),
        (2, "a", BUSY),
        (0, "a", Usage(idle_s=7200, cpu_total_s=14400)),
        (0, "=b", Usage(free_s=600)),
    ]:
        add_usage(paths.usage, today - timedelta(days_ago), [HostUsage(host, "cpu", usage)])


def test_the_terminal_shows_totals_and_a_bar_for_each_day():
    assert rayherd("usage", "cluster.yaml", "--days=3").stdout.splitlines()[2:] == [
        "NODE TYPE  BUSY  IDLE  FREE    CPU  GPU  BY DAY",
        "cpu        2 h   2 h   10 min  38%  -    █.▁",
        "",
        "HOST  BUSY  IDLE  FREE    CPU  GPU  BY DAY",
        "=b    0 s   0 s   10 min  -    -    ...",
        "a     2 h   2 h   0 s     38%  -    █.▁",
    ]


def test_csv_and_json_have_the_same_rows_and_a_name_stays_text():
    rows = list(csv.DictReader(rayherd("usage", "cluster.yaml", "--csv").stdout.splitlines()))
    report = json.loads(rayherd("usage", "cluster.yaml", "--json", "--days=90").stdout)

    assert [row["host"] for row in rows] == ["a", "'=b", "a"]
    assert [float(row["busy_s"]) for row in rows] == [day["busy_s"] for day in report["days"]]
    assert report["node_types"][0]["busy_s"] == 7200


def test_a_damaged_history_is_named():
    StatePaths.of("default").usage.write_text("not a database" * 99)

    assert "usage.db cannot be used" in rayherd("usage", "cluster.yaml", expect=1).stderr
