"""The promises of deploy/, as Compose itself reads them. No container engine is needed."""

import os
import re
import shlex
import shutil
import subprocess
from importlib import import_module
from pathlib import Path

import pytest
import yaml

from kernelpipe.cli.config import combine

ROOT = Path(__file__).parents[1]
DOCKERFILE = (ROOT / "deploy/Dockerfile").read_text()
PASSWORDS = {"PREFECT_PASSWORD": "page:@/ word", "POSTGRES_PASSWORD": "data:@/?#%41 base"}


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    """Runs `docker compose config` on a copy, away from any .env of the user's."""
    for program in (["docker", "compose"], ["docker-compose"]):
        if shutil.which(program[0]):
            version = subprocess.run([*program, "version", "--short"], capture_output=True)
            if version.returncode == 0:
                break
    else:
        pytest.skip("Docker Compose is missing. Install it (docker-compose on Debian).")
    text = (ROOT / "deploy/compose.yaml").read_text()
    if version.stdout.startswith(b"1."):  # Debian 12's, which knows every other key.
        text = text.replace("name: kernelpipe\n", "", 1)
    folder = tmp_path_factory.mktemp("deploy")
    (folder / "compose.yaml").write_text(text)
    shutil.copy(ROOT / "deploy/job.toml", folder)

    def run(variables):
        environment = {name: os.environ.get(name, "") for name in ("PATH", "HOME")} | variables
        line = [*program, "--file", folder / "compose.yaml", "config"]
        return subprocess.run(line, cwd=folder, env=environment, capture_output=True, text=True)

    return run


@pytest.fixture(scope="module")
def services(config):
    finished = config(PASSWORDS)
    assert finished.returncode == 0, finished.stderr
    return yaml.safe_load(finished.stdout)["services"]


def words(service):
    command = service["command"]
    return shlex.split(command) if isinstance(command, str) else command


def short(entries, form):
    """Ports or volumes as Compose 1 prints them. Later versions print their parts."""
    return [entry if isinstance(entry, str) else form.format(**entry) for entry in entries]


@pytest.mark.parametrize("name", PASSWORDS)
def test_a_password_has_no_default_and_may_not_be_empty(config, name):
    others = {key: value for key, value in PASSWORDS.items() if key != name}
    for variables in (others, others | {name: ""}):
        finished = config(variables)
        assert finished.returncode != 0
        assert name in finished.stderr


def test_a_password_reaches_only_the_services_that_need_it(services):
    def knowing(password):
        return {name for name, service in services.items() if PASSWORDS[password] in str(service)}

    assert knowing("POSTGRES_PASSWORD") == {"postgres", "prefect"}
    assert knowing("PREFECT_PASSWORD") == {"prefect", "schedule"}


def test_only_the_two_pages_are_published_and_on_loopback(services):
    ports = [port for service in services.values() for port in service.get("ports", [])]
    published = short(ports, "{host_ip}:{published}:{target}/{protocol}")
    assert sorted(published) == ["127.0.0.1:4200:4200/tcp", "127.0.0.1:8787:8787/tcp"]
    assert not any("network_mode" in service for service in services.values())


def test_every_service_is_checked_and_restarted_and_none_is_root(services):
    image_user = re.findall(r"^USER (.+)", DOCKERFILE, re.MULTILINE)[-1]
    for service in services.values():
        user = service.get("user", image_user if "build" in service else "root")
        assert user.partition(":")[0] not in ("root", "0")
        assert service["cap_drop"] == ["ALL"]
        assert service["restart"] == "unless-stopped"
        assert service["healthcheck"]["test"]


def test_prefect_reads_its_settings_as_meant(services, monkeypatch, tmp_path):
    from prefect.settings import Settings
    from sqlalchemy import make_url

    image = dict(re.findall(r"^ENV (\w+)=(.+)", DOCKERFILE, re.MULTILINE))
    for name in [name for name in os.environ if name.startswith("PREFECT_")]:
        monkeypatch.delenv(name)
    for name, value in (image | services["prefect"]["environment"]).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("PREFECT_HOME", str(tmp_path))
    server = Settings().server
    login = services["schedule"]["environment"]["PREFECT_API_AUTH_STRING"]
    assert server.api.auth_string.get_secret_value() == login
    assert server.api.cors_allowed_origins == ""
    assert not server.analytics_enabled and image["DO_NOT_TRACK"] == "1"
    assert server.ui.static_directory.startswith("/home/")
    database = make_url(server.database.connection_url.get_secret_value())
    assert (database.host, database.password) == ("postgres", PASSWORDS["POSTGRES_PASSWORD"])


def test_prefect_and_dask_take_their_commands(services):
    from prefect.cli.server import server_app

    server_app.parse_args(words(services["prefect"])[2:], exit_on_error=False)
    for service in (services["dask"], services["worker"]):
        _, name, *arguments = words(service)
        import_module(f"distributed.cli.dask_{name}").main.make_context(name, arguments)


def test_the_example_job_names_what_the_driver_and_the_workers_share(services):
    from kernelpipe.cli.parser import parse
    from kernelpipe_flows.console import SCHEDULE

    _, flags = parse([SCHEDULE], words(services["schedule"])[1:])
    job = combine(ROOT / "deploy/job.toml", {}, SCHEDULE.names)
    assert job.cron and job.scheduler in words(services["worker"])
    assert job.data.parent == Path("/data") and (ROOT / "data" / job.data.name).is_file()
    driver, worker = (
        {mount.split(":")[1]: mount for mount in short(service["volumes"], "{source}:{target}")}
        for service in (services["schedule"], services["worker"])
    )
    assert flags["job"] in driver
    for folder in (job.data.parent, job.out.parent):
        assert driver[str(folder)] == worker[str(folder)]
