"""The real flow, through the console script, on real Prefect servers and Dask workers."""

import json
import os
import signal
import socket
import sqlite3
from contextlib import closing
from functools import partial
from pathlib import Path

import httpx
import psutil
import pytest

from kernelpipe.paths import located
from kernelpipe.storage.locking import writing
from kernelpipe_flows.flow import STAGES
from processes import started, survivors

PATIENCE = 300


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """One Prefect folder for all these tests, so that its database is set up once."""
    return tmp_path_factory.mktemp("prefect")


@pytest.fixture
def start(home, tmp_path):
    return partial(started, tmp_path, home)


def read_until(process, words):
    for line in process.stderr:
        if words in line:
            return line
    pytest.fail(f"The command ended without saying {words!r}.")


def last_run(home):
    """The latest flow run's state, its completed tasks, its artifacts and its log."""
    with closing(sqlite3.connect(home / "prefect.db")) as database:
        latest = "select id, state_type from flow_run order by created desc"
        run, state = database.execute(latest).fetchone()

        def column(name, table, condition="1"):
            query = f"select {name} from {table} where flow_run_id = ? and {condition}"
            return [value for (value,) in database.execute(query, [run])]

        tasks = column("name", "task_run", "state_type = 'COMPLETED'")
        names = sorted(name.split("-")[0] for name in tasks)
        tables = (column(name, "artifact", "type = 'table'") for name in ("key", "description"))
        artifacts = dict(zip(*tables, strict=True))
        return state, names, artifacts, " ".join(column("message", "log"))


def test_the_example_runs_on_two_workers_and_leaves_its_records(start, home, command):
    with start("run --out out --workers 2 --threads 1") as process:
        dashboard = read_until(process, "Dask dashboard").split()[-1]
        children = psutil.Process(process.pid).children(recursive=True)
        listening = [
            connection.laddr
            for child in [psutil.Process(process.pid), *children]
            for connection in child.net_connections()
            if connection.status == psutil.CONN_LISTEN
        ]
        workers = [child for child in children if "--multiprocessing-fork" in child.cmdline()]
        out, messages = process.communicate(timeout=PATIENCE)
    assert process.returncode == 0, messages
    assert len(workers) == 2 and not survivors(children)
    assert {address.ip for address in listening} == {"127.0.0.1"} and "127.0.0.1" in dashboard

    record = json.loads(out)
    assert record["converged"] and min(record["accuracy"], record["nystrom_accuracy"]) > 0.97
    assert record["entries_read"] > 0 and tuple(record["seconds"]) == STAGES
    assert all(Path(record[name]).exists() for name in ("model", "gram", "costs", "report"))
    state, tasks, artifacts, log = last_run(home)
    assert (state, tasks, set(artifacts)) == ("COMPLETED", sorted(STAGES), {"costs", "metrics"})
    assert json.loads(Path(record["costs"]).read_text())["advice"] in artifacts["costs"]
    assert "On the held-out rows" in log and "trick" in log

    Path("new.csv").write_text("y,x\n0,1\n-2,0\n")
    assert command("predict out new.csv --out predicted.csv").status == 0
    assert Path("predicted.csv").read_text().split() == ["prediction", "inner", "outer"]


def test_a_run_from_s3_to_s3_verifies_and_keeps_no_secret(start, home, command, flowers, bucket):
    data, out = located(bucket) / "flowers.csv", located(bucket) / "out"
    data.write_bytes(Path("flowers.csv").read_bytes())
    with start(f"run {data} --target label --out {out} --workers 1 --degrees 2") as process:
        record, messages = process.communicate(timeout=PATIENCE)
    assert process.returncode == 0, messages
    assert json.loads(record)["model"].startswith(f"{out}/runs/")
    assert [entry.name for entry in Path().iterdir()] == ["flowers.csv"]
    kept = [file.read_bytes() for file in [*out.rglob("*"), *home.iterdir()] if file.is_file()]
    secret = os.environ["AWS_SECRET_ACCESS_KEY"].encode()
    assert not any(secret in raw for raw in [*kept, messages.encode()])
    assert command(f"predict {out} {data} --out {bucket}/predicted.csv").record["accuracy"] > 0.7
    assert command(f"verify {out}").status == command(f"verify {out} --data {data}").status == 0
    rows = Path("flowers.csv").read_text().splitlines(keepends=True)
    Path("fewer.csv").write_text("".join(rows[:300]))
    assert "training rows are not in" in command(f"verify {out} --data fewer.csv").messages


def test_a_run_on_a_standing_cluster_fails_in_prefect_if_it_stops_short(start, home, tmp_path):
    with start("cluster --workers 2 --threads 1 --port 0 --dashboard-port 0") as cluster:
        addresses = json.loads(cluster.stdout.readline())
        assert httpx.get(addresses["dashboard"], trust_env=False, timeout=PATIENCE).is_success
        children = psutil.Process(cluster.pid).children(recursive=True)
        with start(f"run --scheduler {addresses['scheduler']} --max-time 1e-9") as process:
            out, messages = process.communicate(timeout=PATIENCE)
        assert cluster.poll() is None
        cluster.terminate()
        assert cluster.wait(PATIENCE) == 0 and not survivors(children)
    assert process.returncode == 3 and "Traceback" not in messages
    assert addresses["dashboard"] in messages and not json.loads(out)["converged"]
    assert last_run(home)[:2] == ("FAILED", sorted(STAGES))
    assert not (tmp_path / "kernelpipe-out/promoted.json").exists()


@pytest.mark.parametrize(
    ("send", "stop"),
    [(os.killpg, signal.SIGINT), (os.kill, signal.SIGTERM)],
    ids=["ctrl-c", "term"],
)
def test_a_signal_ends_a_run_and_all_that_it_started(start, home, tmp_path, send, stop):
    with start("run --out out --workers 1") as process:
        read_until(process, "gram")
        children = psutil.Process(process.pid).children(recursive=True)
        send(process.pid, stop)
        out, messages = process.communicate(timeout=PATIENCE)
    assert (process.returncode, out) == (128 + stop, "")
    assert "Traceback" not in messages and not survivors(children)
    assert last_run(home)[0] == "CRASHED" and not (tmp_path / "out/promoted.json").exists()


def test_a_run_is_private_and_its_server_and_lock_end_when_it_is_killed(start, command):
    with start("run") as process:
        read_until(process, "ingest")
        server = psutil.Process(process.pid).children()[0]
        assert server.environ()["PREFECT_SERVER_ANALYTICS_ENABLED"] == "false"
        address = next(c.laddr for c in server.net_connections() if c.status == psutil.CONN_LISTEN)
        url = f"http://{address.ip}:{address.port}/api/flow_runs/count"
        answer = httpx.post(url, trust_env=False)
        second = command("run")
        os.killpg(process.pid, signal.SIGKILL)
    assert second.status == 2 and "Another job" in second.messages
    with writing("kernelpipe-out"):
        pass
    assert answer.status_code == 401
    assert not survivors([server])


def test_two_first_runs_at_once_both_get_a_server(start, tmp_path):
    fresh = {"PREFECT_HOME": str(tmp_path / "fresh")}
    with start("run --out one", **fresh) as one, start("run --out two", **fresh) as two:
        assert read_until(one, "[1/7] ingest") and read_until(two, "[1/7] ingest")


def test_a_prefect_server_that_does_not_answer_is_named(start):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused.getsockname()[1]}/api"
        with start("run", PREFECT_API_URL=url) as process:
            _, messages = process.communicate(timeout=PATIENCE)
    assert process.returncode == 2
    assert url in messages and "PREFECT_API_URL" in messages and "Traceback" not in messages
