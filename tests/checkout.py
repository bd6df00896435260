"""A private copy of the project, driven through the real `snakemake` command."""

import atexit
import csv
import gc
import multiprocessing
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import traceback
from contextlib import chdir, contextmanager, suppress
from functools import cache
from importlib import import_module
from pathlib import Path

import psutil
import yaml
from planning import command

from oneshot_fl.config.load import merge, parse_config
from oneshot_fl.stages import fork_server
from oneshot_fl.stages.runner import TRAINING_MODULES
from oneshot_fl.store.results import Result

ROOT = Path(__file__).parents[1]
BIN = Path(sys.executable).parent
TINY = {
    "device": "cpu",
    "run": ["mine"],
    # Whatever the method and the data: no download, and one set of clients.
    "defaults": {"weights": "random", "norm": "group", "normalize": "half", "same_init": False}
    | {"partition": "dirichlet", "nn": {"lr": 5e-5}},
    "studies": {"mine": {"vary": {"alpha": [1], "seed": [90]}, "methods": ["average", "nn"]}},
    "override": {
        **{"dataset": "digits", "train_size": 80, "test_size": 40, "clients": 2},
        **{"model": "resnet10", "width": 16, "epochs": 2, "nn.epochs": 3},
    },
}
METRICS = "results/mine/metrics.csv"


def tiny(*layers, **override):
    config = {}
    for layer in (TINY, *layers, {"override": override}):
        config = merge(config, layer)
    return config


def wait_for(condition, what, seconds=300):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.1)
    return found


def _environment():
    inherited = {key: value for key, value in os.environ.items() if key != "PYTEST_CURRENT_TEST"}
    return inherited | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}


@cache
def _import_what_runs_need():
    from snakemake.cli import get_argument_parser

    from oneshot_fl.plan.invocation import Invocation

    get_argument_parser()  # which loads Snakemake's plug-ins
    drawing = "oneshot_fl.report.summary", "matplotlib.backends.backend_pdf", "fontTools.subset"
    for module in ("snakemake.workflow", "smart_open", *drawing, *TRAINING_MODULES):
        import_module(module)
    with tempfile.TemporaryDirectory() as empty, chdir(empty):
        Invocation(parse_config(tiny()), None)  # which leaves the package's source parsed


def _fork_the_server():
    """The jobs' server as a fork too, made before Snakemake holds a lock or starts a thread."""
    private = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, private)
    address = f"{private}/socket"
    from_workflow, to_server = os.pipe()
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(address)
        listener.listen(socket.SOMAXCONN)
        if not os.fork():
            try:
                os.setsid()
                os.close(to_server)
                os.dup2(from_workflow, 0)
                fork_server._serve(listener)
                for job in multiprocessing.active_children():  # as Python does when it ends
                    job.join()
            finally:
                os._exit(0)

    @contextmanager
    def serving():
        os.environ[fork_server.ADDRESS] = address
        yield

    fork_server.serving = serving


def _fork_snakemake(words, folder, console):
    """The command, in a fork of this process. That spares it and its jobs their imports."""
    from snakemake.cli import main

    _import_what_runs_need()
    if pid := os.fork():
        return psutil.Process(pid)
    code = 1
    try:
        gc.freeze()
        atexit._clear()
        os.setsid()
        os.chdir(folder)
        os.environ.update(_environment())
        for number, file in enumerate([os.open(os.devnull, os.O_RDONLY), *[console.fileno()] * 2]):
            os.dup2(file, number)
        sys.stdin, sys.argv = sys.__stdin__, [*map(str, words)]
        sys.stdout = sys.stderr = os.fdopen(2, "w", buffering=1, encoding="utf-8")
        _fork_the_server()
        main()
    except SystemExit as stop:
        code = stop.code or 0
        if not isinstance(code, int):
            print(code)
            code = 1
    except BaseException:
        traceback.print_exc()
    finally:
        atexit._run_exitfuncs()
        os._exit(code)


class Checkout:
    """Snakemake starts afresh once a test has changed the source or `env`, and else as a fork."""

    def __init__(self, path, copy_of=None):
        self.path, self.env = Path(path), _environment()
        self.has_own_source, self.may_fork = False, True
        if copy_of:
            shutil.copytree(copy_of.path, path, dirs_exist_ok=True)
            return
        for name in ("src", "workflow", "config", "profiles", "envs"):
            shutil.copytree(ROOT / name, self.path / name)
        shutil.copy(ROOT / "Snakefile", path)

    def save(self, config):
        """`config` is a mapping, the text of a file, or the Path of one."""
        if isinstance(config, Path):
            return config
        text = config if isinstance(config, str) else yaml.safe_dump(config, sort_keys=False)
        (self.path / "mine.yaml").write_text(text, encoding="utf-8")
        return Path("mine.yaml")

    def start(self, config, *arguments, targets=()):
        config = self.save(config)
        cores = [] if {"--cores", "--profile"} & set(arguments) else ["--cores", "2"]
        words = [BIN / "snakemake", *targets, *cores, "--configfile", config, *arguments]
        with (self.path / "console.txt").open("w") as console:
            if self.may_fork and not self.has_own_source and self.env == _environment():
                return _fork_snakemake(words, self.path, console)
            return subprocess.Popen(
                words, cwd=self.path, env=self.env, stdout=console, stderr=console,
                stdin=subprocess.DEVNULL, start_new_session=True,
            )  # fmt: skip

    def finish(self, process, fails=False):
        try:
            code = process.wait(timeout=3600)  # only to end a hang
        finally:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        output = (self.path / "console.txt").read_text()
        assert (code != 0) == fails, output[-6000:]
        return output

    def run(self, config, *arguments, targets=(), fails=False):
        return self.finish(self.start(config, *arguments, targets=targets), fails)

    def jobs(self, config, *arguments, targets=()):
        """The number of jobs per rule in Snakemake's own dry run."""
        return job_counts(self.run(config, "--dry-run", *arguments, targets=targets))

    def cli(self, *arguments):
        """Call `oneshot-fl` on the last config that was saved."""
        words = [*arguments, "--configfile", "mine.yaml"]
        if self.has_own_source:
            return self.python("-m", "oneshot_fl.cli", *words)
        with chdir(self.path):
            return command(*words)

    def python(self, *arguments):
        """What a new process prints, which imports this copy of the package."""
        paths = os.pathsep.join(
            map(str, [self.path / "src", ROOT / "tests", ROOT / "tests/startup"])
        )
        env = self.env | {"PYTHONPATH": paths, "COLUMNS": "200"}
        done = subprocess.run(
            [sys.executable, *arguments], cwd=self.path, env=env, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    def append(self, module, code):
        """A user's edit to a file of the package."""
        path = self.path / "src/oneshot_fl" / module
        path.write_text(f"{path.read_text()}\n{code}\n")
        self.has_own_source = True

    def set_cluster(self, **keys):
        path = self.path / "profiles/slurm/cluster.yaml"
        path.write_text(yaml.safe_dump(yaml.safe_load(path.read_text()) | keys))

    def stored(self, pattern):
        return sorted((self.path / "results" / "store").glob(pattern))

    def logs(self, rule):
        return [p.read_text() for p in sorted((self.path / "results/logs" / rule).rglob("*.log"))]

    def metrics(self, path=METRICS):
        """The rows, without the one column that differs between runs."""
        with (self.path / path).open(newline="", encoding="utf-8") as file:
            return [row | {"seconds": None} for row in csv.DictReader(file)]

    def numbers(self):
        """Every stored array of every client and method, as bytes."""
        files = [
            *self.stored("clients/*/*/[rfb]*.safetensors"),
            *self.stored("aggregators/*/*/[rf]*.safetensors"),
        ]
        results = {str(file.relative_to(self.path)): Result(file) for file in files}
        assert results
        return {(key, n): r[n].tobytes() for key, r in results.items() for n in r.names}

    def process_of(self, job_folder):
        """The process that holds a job's lock."""
        lock = str(job_folder / "lock")
        for process in psutil.process_iter(["open_files"]):
            if any(file.path == lock for file in process.info["open_files"] or ()):
                return process
        raise AssertionError(f"{job_folder} is no longer running")


def job_counts(output):
    if "Nothing to be done" in output:
        return {}
    table = output.split("Job stats:")[1].split("\ntotal")[0]
    counts = {rule: int(n) for rule, n in re.findall(r"^(\w+) +(\d+)$", table, re.MULTILINE)}
    return {rule: count for rule, count in counts.items() if rule != "all"}
