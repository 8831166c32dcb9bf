"""One settings model behind flags, job files and Prefect's form."""

import subprocess
import sys
from pathlib import Path

import pytest

from kernelpipe.cli.commands import COMMANDS
from kernelpipe.cli.config import combine
from kernelpipe.cli.parser import parse
from kernelpipe.errors import InputError
from kernelpipe.settings import OPTIONS, Settings
from kernelpipe_flows.console import RUN


def settings_of(line, config=None):
    _, flags = parse((RUN, *COMMANDS), line.split())
    del flags["json"]
    return combine(config, flags)


@pytest.fixture
def job(tmp_path):
    def write(text):
        (tmp_path / "job.toml").write_text(text)
        return tmp_path / "job.toml"

    return write


def test_a_job_file_and_flags_give_the_same_settings(job):
    config = job(
        'C = 8\ngamma = 0.5\ntarget = -1\ndrop = ["id", 2]\nlandmarks = 64\nno_refine = true\n'
        'class_weight = { "-1" = 5, yes = 0.5 }\ndegrees = [3, 2]\ncoef0 = -1e-3'
    )
    flags = (
        "run -C 8 --gamma 0.5 --target -1 --drop id --drop 2 --landmarks 64 --no-refine "
        "--class-weight -1=5,yes=0.5 --degrees 2,3 --coef0 -1e-3"
    )
    assert settings_of("run", config) == settings_of(flags)
    assert settings_of(flags).class_weight == {"-1": 5.0, "yes": 0.5}


def test_flags_win_over_the_file_even_at_their_default(job):
    config = job('C = 8\ntol = 0.1\nworkers = 4\ntarget = "y"')
    settings = settings_of("run -C 1 --scheduler tcp://127.0.0.1:1 --no-target", config)
    assert (settings.C, settings.tol, settings.workers, settings.target) == (1, 0.1, None, None)


def test_paths_in_a_job_file_start_from_its_folder(job, tmp_path):
    settings = settings_of("run --test here.csv", job('data = "in/rows.csv"\nout = "/srv/out"'))
    assert settings.data == tmp_path / "in/rows.csv"
    assert (settings.out, settings.test) == (Path("/srv/out"), Path("here.csv"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("gama = 2", 'no setting "gama". Did you mean "gamma"'),
        ("class-weight = 'balanced'", 'Did you mean "class_weight"'),
        ("c = 2", 'Did you mean "C"'),
        ("C = true", "job.toml: C is True"),
        ("degree = 2.5", "whole number"),
        ("no_refine = 'no'", "true or false"),
        ("data = 3", "a path"),
        ("C = ", "not valid TOML"),
    ],
)
def test_a_faulty_job_file_is_named(job, text, message):
    with pytest.raises(InputError, match=message):
        settings_of("run", job(text))


@pytest.mark.parametrize(
    "option",
    [
        "-C -1",
        "-C nan",
        "--tol 0",
        "--gamma big",
        "--holdout 1",
        "--kernel cubic",
        "--class-weight a",
        "--class-weight a=-1",
        "--disk-limit lots",
        "--degrees 0,2",
        "--workers 0",
    ],
)
def test_a_bad_value_is_named_with_what_is_expected(option):
    name, value = option.split()
    with pytest.raises(InputError, match=f"{name} is '{value}'. It must be"):
        settings_of(f"run {option}")


def test_prefects_form_describes_every_setting_and_yields_the_same_model():
    from kernelpipe_flows.flow import training_flow

    form = training_flow.parameters.definitions["Settings"]["properties"]
    assert {name for name, entry in form.items() if entry["description"]} == set(OPTIONS)
    given = training_flow.validate_parameters({"settings": {"data": "a.csv", "gamma": "2"}})
    assert given["settings"] == Settings(data=Path("a.csv"), gamma=2.0)


def test_help_loads_no_numerical_library():
    code = (
        "import sys, contextlib; from kernelpipe_flows.console import main\n"
        "with contextlib.suppress(SystemExit): main(['run', '--help'])\n"
        "sys.exit(str({'numpy', 'prefect', 'pydantic'} & sys.modules.keys() or '') or 0)"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "--disk-limit" in done.stdout
