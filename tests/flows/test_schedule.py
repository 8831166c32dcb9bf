"""One real schedule, with its own Prefect server, through good nights, bad ones and kills."""

import json
import os
import signal
import socket
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx
import numpy as np
import psutil
import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from kernelpipe.storage.locking import writing
from processes import started, survivors

PATIENCE = 300
JOB = """
cron = "* * * * * *"  # every second, so that many runs are missed
timezone = "Europe/Paris"
data = "rows.csv"
target = "ring"
gamma = 0.5
class_weight = { 1 = 1.1 }
degrees = [2]
retry_delay = 0.5
"""
# Random labels under a huge C: a fit that goes on until it is stopped.
ENDLESS = {"data": "noise.csv", "C": 1e7, "gamma": 8, "landmarks": 0, "disk_limit": "1MB"}
ENDED = ("COMPLETED", "FAILED", "CRASHED", "CANCELLED")


def write_rings(path, rows, scrambled=False):
    """More rows extend fewer. The file is replaced whole, as a run may be reading it."""
    generator = np.random.default_rng(0)
    side, spread, angle = generator.random((rows, 3)).T
    outer = side < 0.5
    points = (0.6 + 0.8 * outer + spread) * np.exp(2j * np.pi * angle)
    labels = generator.permutation(outer) if scrambled else outer
    lines = [
        f"{z.real:.5f},{z.imag:.5f},{far:d}\n"
        for z, far in zip(points, labels.tolist(), strict=True)
    ]
    path.with_suffix(".new").write_text("x,y,ring\n" + "".join(lines))
    path.with_suffix(".new").replace(path)


class Schedule:
    """The command, started from outside the job's folder, and what its server tells."""

    def __init__(self, folder, stack):
        self.folder, self.stack, self.out = folder, stack, folder / "job/kernelpipe-out"
        self.messages = folder / "messages.txt"

    def start(self, options):
        line, messages = f"schedule job/nightly.toml --port 0 {options}", self.messages.open("a")
        with messages:
            command = started(self.folder, self.folder / "prefect", line, messages)
            self.process = self.stack.enter_context(command)
        self.record = json.loads(self.process.stdout.readline() or pytest.fail(self.said()))
        client = httpx.Client(base_url=self.record["api"], trust_env=False, timeout=PATIENCE)
        self.login = (self.folder / "prefect/kernelpipe-password").read_text().strip()
        client.auth = tuple(self.login.split(":"))
        self.api = self.stack.enter_context(client)
        self.deployment = f"deployments/{self.record['deployment_id']}"

    def said(self):
        return self.messages.read_text()

    def call(self, method, path, **body):
        # While SQLite is busy the server asks for another try, as Prefect's client knows.
        while (answer := self.api.request(method, path, json=body)).status_code == 503:
            time.sleep(0.1)
        return answer.raise_for_status().content and answer.json()

    def post(self, path, **body):
        return self.call("POST", path, **body)

    def until(self, look):
        deadline = time.monotonic() + PATIENCE
        while not (found := look()):
            assert self.process.poll() is None and time.monotonic() < deadline, self.said()
            time.sleep(0.2)
        return found

    def runs(self, *names):
        wanted = {"state": {"name": {"any_": names}}}
        return self.post("flow_runs/filter", flow_runs=wanted, sort="START_TIME_ASC")

    def of(self, run, kind):
        return self.post(f"{kind}/filter", flow_runs={"id": {"any_": [run["id"]]}})

    def metrics(self, run):
        (table,) = (each for each in self.of(run, "artifacts") if each["key"] == "metrics")
        return {line["metric"]: line["value"] for line in json.loads(table["data"])}

    def quieten(self):
        """No more runs by the cron, and none under way."""
        self.post(f"{self.deployment}/pause_deployment")
        for run in self.runs("Pending", "Submitting", "Running"):
            self.ended(run)

    def ask(self, **parameters):
        return self.post(f"{self.deployment}/create_flow_run", parameters=parameters)

    def ended(self, run):
        def state():
            now = self.call("GET", f"flow_runs/{run['id']}")["state"]
            return now["type"] in ENDED and now

        return self.until(state)

    def fitting(self, **parameters):
        """An endless run of new work, once it has saved some; and its processes, itself first."""

        def saves():
            with suppress(FileNotFoundError):
                return {file.stat().st_mtime_ns for file in self.out.rglob("pair-0.npz")}

        before, run = saves(), self.ask(**ENDLESS | parameters)
        self.until(lambda: (saves() or before) != before)
        (driver,) = (
            child
            for child in psutil.Process(self.process.pid).children()
            if "--multiprocessing-fork" in child.cmdline()
        )
        return run, [driver, *driver.children(recursive=True)]

    def open_tasks(self, run):
        return [task for task in self.of(run, "task_runs") if task["state_type"] not in ENDED]


@pytest.fixture(scope="module")
def schedule(tmp_path_factory):
    folder = tmp_path_factory.mktemp("schedule")
    (folder / "job").mkdir()
    (folder / "job/nightly.toml").write_text(JOB)
    write_rings(folder / "job/rows.csv", 1000)
    write_rings(folder / "job/noise.csv", 6000, scrambled=True)
    with ExitStack() as stack:
        line = "cluster --workers 1 --port 0 --dashboard-port 0"
        cluster = stack.enter_context(started(folder, folder / "prefect", line))
        served = Schedule(folder, stack)
        served.start(f"--scheduler {json.loads(cluster.stdout.readline())['scheduler']}")
        yield served


@pytest.fixture
def idle(schedule):
    schedule.quieten()
    return schedule


def test_a_schedule_promotes_takes_new_rows_warm_and_refuses_scrambled_labels(schedule):
    data = schedule.folder / "job/rows.csv"
    # Each change comes as soon as a run has read the rows before it.
    for count, change in enumerate([(1020, False), (1020, True), None], 1):
        schedule.until(lambda n=count: schedule.said().count("[2/7] gram") >= n)
        write_rings(data, *change or (1020,))
    schedule.quieten()
    first, second, third = runs = schedule.runs("Completed", "Refused")[:3]
    cold, warm, bad = map(schedule.metrics, runs)
    assert [run["state_name"] for run in runs] == ["Completed", "Completed", "Refused"]
    assert all(run["auto_scheduled"] for run in runs)
    assert [each["promoted"] for each in (cold, warm, bad)] == ["True", "True", "False"]
    assert (cold["warm_start"], warm["warm_start"], warm["converged"]) == ("False", "True", "True")
    assert int(warm["rows"]) > int(cold["rows"]) and float(warm["accuracy"]) > 0.85
    assert json.loads((schedule.out / "promoted.json").read_text())["run"] == warm["run"]
    assert f"{float(warm['accuracy']):.4f}" in third["state"]["message"]

    assert first["end_time"] < second["start_time"] < second["end_time"] < third["start_time"]
    # What fell due before the second run began was not left for the third.
    assert third["expected_start_time"] > second["start_time"] and schedule.runs("Skipped")
    (served,) = schedule.call("GET", schedule.deployment)["schedules"]
    assert served["schedule"]["timezone"] == "Europe/Paris"


def test_a_passing_fault_is_retried_and_unchanged_work_costs_no_training(idle):
    with writing(idle.out):
        run = idle.ask(retries=100)
        idle.until(lambda: f"{run['name']}: Failed: Another job is writing" in idle.said())
    assert idle.ended(run)["name"] == "Completed"
    assert (idle.metrics(run)["reused"], idle.metrics(run)["kernel_entries"]) == ("True", "0")


def test_bad_input_fails_with_its_cause_and_is_not_retried(idle):
    run = idle.ask(target="rung")
    state = idle.ended(run)
    assert state["type"] == "FAILED" and '"rung"' in state["message"]
    assert idle.said().count(f"{run['name']}: Failed") == 1


def test_after_a_killed_run_the_next_resumes_and_fails_if_it_stops_short(idle):
    killed, processes = idle.fitting(scheduler=None, workers=1)
    following = idle.ask(**ENDLESS, max_time=0.01)
    processes[0].kill()
    assert idle.ended(killed)["type"] == "CRASHED" and not survivors(processes)
    state, metrics = idle.ended(following), idle.metrics(following)
    assert state["type"] == "FAILED" and metrics["cause"] in state["message"]
    assert (metrics["resumed"], metrics["promoted"]) == ("True", "False")
    assert not idle.open_tasks(killed) and f"{following['name']}: Failed" not in idle.said()


def test_a_cancelled_run_leaves_no_process(idle):
    run, processes = idle.fitting(C=3e7, scheduler=None, workers=1)
    idle.post(f"flow_runs/{run['id']}/set_state", state={"type": "CANCELLING"})
    assert idle.ended(run)["type"] == "CANCELLED" and not survivors(processes)
    idle.until(lambda: not idle.open_tasks(run))
    states = idle.call("GET", f"flow_run_states/?flow_run_id={run['id']}")
    assert "CRASHED" not in {state["type"] for state in states}


def test_the_server_is_on_loopback_and_closed_to_other_pages(schedule):
    url = schedule.api.base_url
    own, rebound = f"127.0.0.1:{url.port}", f"example.test:{url.port}"
    for headers, status in [
        ({"Origin": f"http://{own}"}, 200),
        ({"Host": f"localhost:{url.port}"}, 200),
        ({"Origin": "http://example.test"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
        ({"Host": rebound}, 403),
        ({"Host": rebound, "Origin": f"http://{rebound}"}, 403),
    ]:
        assert schedule.api.post("flow_runs/count", headers=headers).status_code == status
    with pytest.raises(InvalidStatus, match="403"):
        connect(f"ws://{own}/api/events/out", origin="http://example.test")
    page = schedule.api.get(
        schedule.record["page"], headers={"Accept": "text/html"}, follow_redirects=True
    )
    assert "<html" in page.text and page.headers["X-Frame-Options"] == "DENY"
    assert schedule.record["page"] in schedule.said()

    command = psutil.Process(schedule.process.pid)
    (server,) = (each for each in command.children() if "whole" in each.cmdline())
    assert server.environ()["PREFECT_SERVER_ANALYTICS_ENABLED"] == "false"
    sockets = [each for process in (command, server) for each in process.net_connections()]
    assert {each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN} == {"127.0.0.1"}


def test_the_server_has_a_password_that_only_its_user_can_read(schedule):
    kept = schedule.folder / "prefect/kernelpipe-password"
    assert schedule.api.post("flow_runs/count", auth=None).status_code == 401
    assert kept.stat().st_mode & 0o077 == 0
    assert str(kept) in schedule.said() and schedule.login not in schedule.said()


def test_a_second_schedule_may_not_take_the_folder_or_the_name(schedule, command):
    job = schedule.folder / "job/nightly.toml"
    assert "Another job is writing" in command(f"schedule {job}").messages
    schedule.quieten()
    schedule.call("PATCH", schedule.deployment, paused=False, schedules=[])
    line, home = f"schedule {job} --out elsewhere", schedule.folder / "prefect"
    server = {"PREFECT_API_URL": schedule.record["api"], "PREFECT_API_AUTH_STRING": schedule.login}
    with started(Path(), home, line, **server) as rival:
        _, messages = rival.communicate(timeout=PATIENCE)
    assert rival.returncode == 2 and "kernelpipe/nightly is in use" in messages


def test_a_killed_schedule_resumes_when_started_again_and_ctrl_c_leaves_nothing(idle):
    killed, _ = idle.fitting(C=2e7)
    everything = psutil.Process(idle.process.pid).children(recursive=True)
    idle.process.kill()
    assert not survivors(everything)

    idle.messages.write_text("")
    (idle.folder / "job/noise.csv").replace(idle.folder / "job/rows.csv")
    idle.start("-C 2e7 --gamma 8 --landmarks 0 --disk-limit 1MB --workers 1")
    assert idle.ended(killed)["type"] == "CRASHED" and not idle.open_tasks(killed)
    idle.until(lambda: "Going on from the checkpoint" in idle.said())
    assert len(idle.runs("Running")) == 1

    everything = psutil.Process(idle.process.pid).children(recursive=True)
    os.killpg(idle.process.pid, signal.SIGINT)
    assert idle.process.wait(PATIENCE) == 0 and not survivors(everything)
    assert "Traceback" not in idle.said() and "termination signal" not in idle.said()


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("cron =", "corn =", 'no setting "corn". Did you mean "cron"'),
        ("cron =", "# cron =", "has no cron"),
        ("* * * * * *", "0 25 * * *", 'cron "0 25 * * *"'),
        ("* * * * * *", "0 0 30 2 *", 'cron "0 0 30 2 *"'),
        ("Europe/Paris", "Europe/Pariss", 'Did you mean "Europe/Paris"'),
        ("data =", "# data =", "names no data"),
        ("rows.csv", "absent.csv", "absent.csv"),
        ('"ring"', '"rung"', "rung"),
        ("degrees = [2]", 'from = "absent"', "absent"),
    ],
)
def test_a_faulty_job_is_named_before_anything_starts(command, right, wrong, message):
    write_rings(Path("rows.csv"), 100)
    Path("job.toml").write_text(JOB.replace(right, wrong))
    finished = command("schedule job.toml")
    assert finished.status == 2 and message in finished.messages
    assert sorted(os.listdir()) == ["job.toml", "rows.csv"]


def test_a_port_that_is_taken_is_named(tmp_path):
    write_rings(tmp_path / "rows.csv", 100)
    (tmp_path / "job.toml").write_text(JOB)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        line = f"schedule job.toml --port {taken.getsockname()[1]}"
        with started(tmp_path, tmp_path / "prefect", line) as process:
            _, messages = process.communicate(timeout=PATIENCE)
    assert process.returncode == 2 and "Give another --port" in messages
