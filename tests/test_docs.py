"""The manual: its examples run, its links resolve, and its names and limits are the code's."""

import inspect
import re
import shlex
import shutil
import subprocess
from dataclasses import asdict
from pathlib import Path
from pkgutil import resolve_name
from typing import NamedTuple

import pytest
from sklearn import svm

import kernelpipe
from kernelpipe.cli.commands import COMMANDS
from kernelpipe.cli.config import combine
from kernelpipe.cli.parser import parse
from kernelpipe.errors import InputError
from kernelpipe.settings import Settings, flag
from kernelpipe_flows import console
from stages import run_stages

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), ROOT / "deploy/README.md"]
each_page = pytest.mark.parametrize(
    "page", sorted(PAGES), ids=lambda page: str(page.relative_to(ROOT))
)
EVERY_COMMAND = (console.RUN, console.SCHEDULE, *COMMANDS)
FLAGS = {"--config", "--json"} | {
    flag(name) for one in EVERY_COMMAND for names in one.options.values() for name in names
}
BLOCK = re.compile(r"(?ms)^(<!-- not run: [^\n]+ -->\n)?```(\w*)\n(.*?)^```$")
FLAG = re.compile(r"(?<![\w-])(?:--[a-z][a-z0-9-]*|-C\b)")


class Block(NamedTuple):
    language: str
    code: str
    is_run: bool


def blocks(page):
    found = BLOCK.findall(page.read_text())
    return [Block(language, code, not mark) for mark, language, code in found]


def prose(page):
    return BLOCK.sub("", page.read_text())


def shell_lines(code):
    return filter(str.strip, code.replace("\\\n", " ").splitlines())


def arguments(line):
    """What follows `kernelpipe`, or None for another program's line."""
    return shlex.split(line, comments=True)[1:] if line.startswith("kernelpipe ") else None


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """An empty folder but for the example data, in which `run` does not wait for Prefect."""
    (tmp_path / "data").mkdir()
    for name in ("rings.csv", "rings.toml"):
        shutil.copy(ROOT / "data" / name, tmp_path / "data")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(console, "_quieten_prefect", lambda: None)
    monkeypatch.setattr("kernelpipe_flows.launch._launch", lambda job: run_stages(**asdict(job)))
    return tmp_path


@each_page
def test_the_examples_run_as_they_are_printed(page, folder):
    names = {}
    for language, code, is_run in blocks(page):
        if language == "python":
            compiled = compile(code, f"an example in {page.name}", "exec")
            if is_run:
                exec(compiled, names)
        elif language == "toml":
            job = folder / re.match(r"# (\S+\.toml)\n", code)[1]
            job.write_text(code)
            combine(job, {})
        elif language == "sh":
            subprocess.run(["sh", "-n"], input=code, text=True, check=True)
            for line in shell_lines(code):
                (run_line if is_run else parse_line)(line)
        else:
            assert not language, "Only python, sh and toml blocks can be checked."


def run_line(line):
    assert not line.startswith(("make ", "pip ")), "Mark this block as not run."
    if words := arguments(line):
        assert console.main(words) == 0, line
    elif line.startswith("svm-") and not shutil.which("svm-predict"):
        pytest.skip("svm-predict is missing. Install LIBSVM (libsvm-tools on Debian).")
    else:
        subprocess.run(line, shell=True, check=True, timeout=60)


def parse_line(line):
    if words := arguments(line):
        command, flags = parse(EVERY_COMMAND, words)
        del flags["json"]
        combine(flags.pop("config", flags.get("job")), flags, command.names)


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"(?m)^#+ (.+)$", prose(page))
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_links_and_paths_lead_somewhere(page):
    for link in re.findall(r'(?:\]\(|src=")(?!https?:)([^)"]+)', prose(page)):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists() and (not anchor or anchor in anchors(target)), link
    for path in re.findall(r"`((?:kernelpipe|tests|flows)/[\w/]*(?:\.py|/))`", prose(page)):
        assert (ROOT / path).exists(), path
    for name in re.findall(r"`(kernelpipe\w*\.[\w.]+\.\w+)[`(]", prose(page)):
        resolve_name(name)


def test_the_architecture_names_every_package_and_only_code_that_exists():
    text = prose(ROOT / "docs/architecture.md")
    source = ROOT / "kernelpipe"
    paths = set(re.findall(r"`([\w/]+(?:\.py|/))`", text))
    assert not [path for path in paths if not ((source / path).exists() or (ROOT / path).exists())]
    assert {
        f"{one.parent.relative_to(source)}/" for one in source.glob("*/**/__init__.py")
    } <= paths
    code = "".join(module.read_text() for module in source.rglob("*.py"))
    assert not [name for name in re.findall(r"`([A-Z]\w+)`", text) if f"class {name}" not in code]


def test_the_readme_lists_every_page():
    readme = prose(ROOT / "README.md")
    assert not [page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in readme]


def test_every_command_and_flag_is_documented():
    text = prose(ROOT / "docs/commands.md")
    options = re.search(r"(?ms)^## Options$(.*?)^## ", text)[1]
    assert set(FLAG.findall(options)) == FLAGS
    assert not [one.name for one in EVERY_COMMAND if f"\n| `{one.name}" not in text]


@each_page
def test_every_documented_flag_exists(page):
    benchmark = set(FLAG.findall((ROOT / "benchmarks/__main__.py").read_text()))
    spans = re.findall(r"`([^`]+)`", prose(page))
    ours = " ".join(span for span in spans if not span.startswith(("docker ", "dask ", "prefect ")))
    assert set(FLAG.findall(ours)) <= FLAGS | benchmark | {"--help"}


def test_every_public_name_and_parameter_is_documented():
    python, moving = (prose(ROOT / "docs" / name) for name in ("python.md", "migrating.md"))
    assert not [name for name in kernelpipe.__all__ if f"`{name}`" not in python]
    for name in ("SVC", "SVR", "OneClassSVM"):
        ours, theirs = getattr(kernelpipe, f"Kernel{name}")(), getattr(svm, name)()
        assert not [one for one in theirs.get_params() if f"`{one}" not in moving]
        assert not [one for one in ours.get_params() if f"`{one}`" not in python + moving]
    parameters = set(inspect.signature(kernelpipe.gram_matrix).parameters) - {"path"}
    assert not [one for one in parameters if f"`{one}`" not in python]


CONSTANTS = {
    "Classes": "model.fit.options.MOST_CLASSES",
    "Columns in a table": "tables.formats.source.MOST_COLUMNS",
    "Categories in a column": "tables.columns.kinds.MOST_CATEGORIES",
    "An svmlight index": "tables.formats.svmlight.LARGEST_INDEX",
    "Characters in a line": "tables.formats.text.LONGEST_LINE",
    "The size of a regression's target": "model.fit.targets.LARGEST_TARGET",
    "Rows of `KernelPCA` without `n_components`": "estimators.pca.MOST_ROWS_FOR_ALL",
    "The `order` of `lift`": "kernels.geometry.lift.HIGHEST_ORDER",
}


def constant(name):
    return resolve_name(f"kernelpipe.{name}")


def test_the_limits_are_those_of_the_code():
    text = prose(ROOT / "docs/limits.md")
    sizes = dict(re.findall(r"(?m)^\| (.+) \| (\d[\d,e]*) \|$", text))
    for what, name in CONSTANTS.items():
        assert float(sizes.pop(what).replace(",", "")) == constant(name), what
    for what, most in sizes.items():
        options = FLAG.findall(what)
        assert options, f"Add {what} to CONSTANTS."
        for option in options:
            Settings(**{option[2:]: int(most)})
            with pytest.raises(InputError):
                Settings(**{option[2:]: int(most) + 1})
    assert f"holds {constant('runtime.memory.ROW_BYTES')} bytes" in text
    assert f"Needs {constant('runtime.memory.IDLE_WORKER') / 1e6:g} MB" in text
    assert f"At least {constant('model.fit.options.LEAST_MEMORY') / 1e6:g} MB" in text
