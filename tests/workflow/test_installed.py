"""A wheel, installed outside the checkout, runs the demo. The manual's commands run as written."""

import csv
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
from contextlib import chdir
from pathlib import Path

import pytest
from checkout import ROOT
from digit_files import write_digits
from pipeline import make_figures, run_plan
from planning import command
from tables import wines

from oneshot_fl.cli.arguments import config_from_arguments
from oneshot_fl.models.hub import why_unreachable
from oneshot_fl.plan.plan import Plan

# The pages' commands run as they are written, but on little data.
SMALL = "override={clients: 2, epochs: 1, train_size: 60, alpha: 1, nn.epochs: 2}"
SHELL = f"""set -eu
oneshot-fl() {{
    if [ "$1" = run ]; then set -- "$@" --config '{SMALL}'; fi
    command oneshot-fl "$@"
}}
"""
VOTE = """
plugins: [vote.py]
run: [mine]
studies:
  mine:
    set: {dataset: digits, clients: 5, epochs: 6}
    vary: {alpha: [0.1, 1], vote.temperature: [1, 4]}
    methods: [weighted_average, vote]
"""


def call(*words, cwd, env=None):
    done = subprocess.run(words, cwd=cwd, env=env, capture_output=True, text=True, timeout=1200)
    assert done.returncode == 0, (done.stdout + done.stderr)[-6000:]
    return done.stdout + done.stderr


class Installation:
    """A new environment that borrows this one's dependencies, but not its editable package."""

    def __init__(self, folder, requirement):
        call(sys.executable, "-m", "venv", "--without-pip", folder, cwd=folder.parent)
        (packages,) = folder.glob("lib/*/site-packages")
        (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
        self.env = os.environ | {"PYTHONPATH": str(ROOT / "tests/startup")}
        self.env["PATH"] = f"{folder / 'bin'}{os.pathsep}{self.env['PATH']}"
        self.run(f"python -m pip install --ignore-installed --no-deps '{requirement}'", folder)
        where = self.run("python -c 'import oneshot_fl; print(oneshot_fl.__file__)'", folder)
        assert where.startswith(str(packages))
        self.packages = packages

    def run(self, script, folder):
        return call("bash", "-c", SHELL + script, cwd=folder, env=self.env)


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    folder = tmp_path_factory.mktemp("repository")
    for name in ("src", "workflow", "config", "profiles", "envs"):
        shutil.copytree(ROOT / name, folder / name)
    for name in ("Snakefile", "pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    author = ("-c", "user.name=test", "-c", "user.email=test@example.org")
    for words in (["init"], ["add", "."], [*author, "commit", "--no-verify", "-m", "All"]):
        call("git", *words, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def installed(repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    call(sys.executable, "-m", "pip", "wheel", "--no-deps", repository, cwd=folder)
    return Installation(folder / "venv", *folder.glob("*.whl"))


def blocks(page, language):
    text = (ROOT / page).read_text(encoding="utf-8")
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def in_this_process(script, folder):
    """Calls the library for each `oneshot-fl` line, so that torch need not start again."""

    def run(line):
        match shlex.split(line, comments=True):
            case ["oneshot-fl", "run", "--configfile", file, "--cores", _]:
                make_figures(run_plan(Plan(config_from_arguments([Path(file)], [SMALL], []))))
                return ""
            case ["oneshot-fl", *words]:
                return command(*words)
        return call("bash", "-ec", line, cwd=folder)

    with chdir(folder):
        return "".join(map(run, script.splitlines()))


def follow(page, run, folder):
    for text in blocks(page, "yaml"):
        (folder / text.split()[1]).write_text(text, encoding="utf-8")
    return run("".join(blocks(page, "sh")), folder)


def column(path, name):
    with path.open(newline="", encoding="utf-8") as file:
        return [row[name] for row in csv.DictReader(file)]


@pytest.fixture
def birds(tmp_path):
    if (reason := why_unreachable("timm/resnet18.a1_in1k")) and not os.getenv("CI"):
        pytest.skip(reason)
    folder, names = tmp_path / "Zoë's work", ["crow", "finch", "wren"]
    write_digits(folder / "birds/north", [0, 1], 20, names=names)
    write_digits(folder / "birds/south", [1, 2], 20, start=20, names=names)
    write_digits(folder / "new_photos", range(3), 3, start=50, names=names)
    files = sorted(file.relative_to(folder / "birds") for file in folder.glob("birds/*/*/*"))
    rows = [blocks("docs/own_data.md", "csv")[0].split()[0]]
    rows += [f"{file},{file.parts[1]},{file.parts[0]}" for file in files]
    (folder / "birds/manifest.csv").write_text("\n".join(rows))
    return folder


def test_the_wheel_has_every_file_of_the_source(installed, repository):
    files = call("git", "ls-files", cwd=repository / "src").splitlines()
    assert files and [file for file in files if not (installed.packages / file).exists()] == []


def test_the_wheel_runs_the_demo(installed, tmp_path):
    output = installed.run("oneshot-fl run --configfile demo --cores 2", tmp_path)
    assert f"Report: {tmp_path}/results/demo/report.html" in output
    assert set(column(tmp_path / "results/demo/demo/metrics.csv", "method")) == {
        "average", "weighted_average", "nn",
    }  # fmt: skip
    assert "NN ensemble" in output
    assert "jobs, about" in output
    assert "localrule" not in output
    assert "localrule train_clients" in (tmp_path / "results/demo/logs/snakemake.log").read_text()


def test_a_git_url_installs_a_workflow_that_runs(repository, tmp_path):
    from_git = Installation(tmp_path / "venv", f"git+{repository.as_uri()}")
    target = "results/demo/demo/metrics.csv"
    script = f"oneshot-fl init . && oneshot-fl run {target} --configfile config/demo.yaml"
    planned = from_git.run(f"{script} --dry-run --profile profiles/slurm", tmp_path)
    assert "slurm_partition=h100,a100" in planned
    from_git.run(f"{script} --cores 2 --until partition_dataset", tmp_path)
    assert list(tmp_path.glob("results/demo/store/splits/*/*/result.safetensors"))


def test_the_readme_and_then_a_plug_in(installed, tmp_path, checkout):
    made, anywhere, papers = blocks("README.md", "sh")
    # This is `make test`, the demo is above, and the papers take days. So these are only planned.
    planned = installed.run(made.replace("make ", "make -n "), ROOT)
    assert re.findall(r"config/(\w+)\.yaml", planned) == ["demo", "quick"]
    redraw, papers = papers.split("\n", 1)
    shutil.copytree(ROOT / "docs/figure1", tmp_path / "docs/figure1")
    assert "results/redrawn/report.html" in installed.run(redraw, tmp_path)
    dry = papers.replace("snakemake", "snakemake --dry-run --quiet rules")
    dry = "\n".join(
        f"{line.partition('#')[0]} --config 'run=[affinity]'" for line in dry.splitlines()
    )
    assert call("bash", "-ec", dry, cwd=checkout.path, env=checkout.env).count("Job stats") >= 2

    (folder := tmp_path / "empty").mkdir()
    assert "Report: " in installed.run(anywhere, folder)
    again = installed.run("oneshot-fl run --cores 1", folder)
    assert "Nothing to be done" in again
    assert again.endswith("results/report.html\n")
    (folder / "config.yaml").write_text("edited")
    assert "Kept config.yaml" in installed.run("oneshot-fl init .", folder)
    assert (folder / "config.yaml").read_text() == "edited"

    shutil.copy(ROOT / "examples/vote.py", folder)
    (folder / "vote.yaml").write_text(VOTE)
    output = installed.run("oneshot-fl run --configfile vote.yaml --cores 2", folder)
    assert "train_client" not in output
    assert column(folder / "results/mine/metrics.csv", "method").count("vote") == 2


def test_the_page_on_a_method_builds_the_example_and_runs_it(installed, tmp_path):
    source = "\n\n".join(blocks("docs/own_method.md", "python"))
    assert (ROOT / "examples/prototypes.py").read_text().endswith(source)
    (tmp_path / "prototypes.py").write_text(source)
    follow("docs/own_method.md", installed.run, tmp_path)
    metrics = tmp_path / "results/mine/metrics.csv"
    assert column(metrics, "method").count("prototypes") == 2
    assert "prototypes.pull" in (tmp_path / "schema.json").read_text()
    write_digits(tmp_path / "new", range(3), 1)
    model = f"results/{column(metrics, 'result_folder')[-1]} --plugin prototypes.py"
    assert "3 images" in installed.run(f"oneshot-fl predict {model} new --out a", tmp_path)


def test_the_page_from_a_table_to_a_paper(tmp_path):
    page = "docs/own_table.md"
    columns = blocks(page, "csv")[0].split()[0].split(",")
    wines().replace("west", "north")[columns].to_csv(tmp_path / "wine.csv", index=False)
    assert "categories: chêne, clay, steel" in follow(page, in_this_process, tmp_path)
    study = tmp_path / "results/wine/cultivars"
    assert column(study / "metrics.csv", "method") == ["average", "gaussian_head"] * 2
    assert set(column(study / "metrics.csv", "gaussian_head.shrinkage")) <= {"", "0.05", "0.3"}
    rows = (study / "comparison.tex").read_text(encoding="utf-8").splitlines()
    assert [row.split(" & ")[0] for row in rows if " & " in row and r"\pm" in row] == [
        "Ensemble", "Gaussian head",
    ]  # fmt: skip


def test_the_page_on_own_data(birds):
    follow("docs/own_data.md", in_this_process, birds)
    metrics = birds / "results/birds/birds/metrics.csv"
    assert float(column(metrics, "balanced_accuracy")[1]) > 80
    model = f"results/birds/{column(metrics, 'result_folder')[1]}"
    assert "on 9 images" in in_this_process(f"oneshot-fl predict {model} new_photos --out a", birds)


def test_the_pages_on_sites(installed, birds):
    assert "Accuracy: 100.00% on 9 images" in follow("docs/sites.md", in_this_process, birds)
    assert (birds / "model.onnx").exists() and (birds / "evaluation.html").exists()
    (birds / "page.py").write_text(blocks("docs/sites.md", "python")[0])
    assert installed.run("python page.py", birds).split()[-1] == "1.0"
    assert "differentially private with ε = 8" in follow("docs/privacy.md", in_this_process, birds)


def test_help_imports_nothing_heavy(installed, tmp_path):
    output = installed.run("PYTHONPROFILEIMPORTTIME=1 oneshot-fl --help", tmp_path)
    imported = set(re.findall(r"\| +(\w+)$", output, re.MULTILINE))
    assert "typer" in imported
    assert not imported & {"numpy", "pydantic", "snakemake", "torch"}
