"""After any edits, flags, kills and damage, the plain command gives the metrics of a fresh run.

A model says what each result depends on, and so which jobs may be computed.
ONESHOT_FL_HISTORIES=N draws N new histories, and ONESHOT_FL_DRIVER=snakemake runs the real command.
"""

import os
import re
import shutil
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

import commands
import pytest
from checkout import Checkout, tiny
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    rule,
    run_state_machine_as_test,
)
from pipeline import make_figures, run_all

from oneshot_fl.plan.report_jobs import plan_report_jobs

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:.*fork")]
HISTORIES = int(os.getenv("ONESHOT_FL_HISTORIES", "0"))
DRIVER = getattr(commands, os.getenv("ONESHOT_FL_DRIVER", "forked"))
SMALL = {"model": "lenet", "image_size": 16, "epochs": 1, "train_size": 40, "fedavg.rounds": 1}
METHODS = ["average", "scaled", "fedavg_oneshot", "fedavg"]
RULES = ["prepare_dataset", "partition_dataset", "train_client", "ensemble_checkpoints"]
RULES += ["train_aggregator"]
PLUGIN = """
# {comment}
from pathlib import Path
import numpy as np
from lab.helper import scale
from oneshot_fl.api import Outcome, register_method, register_partition

@register_partition("shifted")
def shifted(labels, clients, seed):
    shift = int(Path(f"shift-{{seed}}-{version}.txt").read_text())
    return np.split(np.arange(len(labels)), [12 + shift + 4 * {version}])

@register_method("scaled")
def scaled(ensemble):
    return Outcome.of(ensemble.test_logits.mean(0).argmax(-1), ensemble.test_labels, scale())
"""
CHOICES = {
    "seeds": [(90,), (91,), (90, 91)],
    "methods": [(*METHODS,), *((method,) for method in METHODS)],
    "lr": [0.1, 0.2],
    "version": [0, 1],
    "scale": [10, 20],
    "comment": ["one", "two"],
}
KILLS = st.none() | st.integers(0, 60)
EDIT = st.sampled_from([("edit", key, value) for key in CHOICES for value in CHOICES[key]])
ACTIONS = st.one_of(
    st.tuples(st.just("edit_and_run"), EDIT, KILLS),
    st.tuples(st.just("force"), st.sampled_from(RULES), KILLS),
    st.tuples(st.just("change_data_file"), st.sampled_from(CHOICES["methods"]), KILLS),
    st.tuples(st.just("touch"), st.sampled_from([None, *RULES])),
    st.tuples(
        st.just("damage"),
        st.sampled_from(["garble", "garble and force", "cut", "delete result", "delete folder"]),
        st.sampled_from(["clients", "ensembles", "datasets", "splits", "aggregators", "tables"]),
        st.integers(0, 20),
        st.integers(0, 99),
    ),
    EDIT,
)
FRESH = {}


class Histories(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.checkout = Checkout(tempfile.mkdtemp())
        self.world = {key: values[0] for key, values in CHOICES.items()}
        self.shifts = {(seed, version): 0 for seed in (90, 91) for version in (0, 1)}
        self.held = defaultdict(lambda: {None})  # by slot, what the store may hold there
        self.slots, self.finishes = {}, Counter()

    def teardown(self):
        shutil.rmtree(self.checkout.path)

    def write(self, checkout):
        world, lab = self.world, checkout.path / "lab"
        lab.mkdir(exist_ok=True)
        (lab / "method.py").write_text(PLUGIN.format(**world))
        (lab / "helper.py").write_text(f"def scale():\n    return {world['scale']}")
        for (seed, version), shift in self.shifts.items():
            (checkout.path / f"shift-{seed}-{version}.txt").write_text(str(shift))
        study = {"vary": {"seed": [*world["seeds"]]}, "methods": [*world["methods"]]}
        top = {"plugins": ["lab/method.py"], "studies": {"mine": study}}
        checkout.save(tiny(top, **SMALL, partition="shifted", lr=world["lr"]))

    def slot_of(self, rule, name):
        """Jobs that differ in nothing that matters have one slot, whatever their names are."""
        if rule == "prepare_dataset":
            return rule, None, None, None, None
        method, seed = name.partition("-")[0], int(re.search(r"-s(9\d)-", name)[1])
        lr = None if rule == "partition_dataset" or method == "fedavg" else self.world["lr"]
        return rule, method, (seed, self.world["version"]), lr, (*re.findall(r"client\d+", name),)

    def wanted(self, slot):
        return self.shifts.get(slot[2]), self.world["scale"] * (slot[1] == "scaled")

    def is_listed(self, slot):
        listed = [(seed, self.world["version"]) for seed in self.world["seeds"]]
        return slot[2] in (None, *listed) and slot[3] in (None, self.world["lr"])

    def run(self, **flags):
        self.write(self.checkout)
        passed = DRIVER(self.checkout, **flags)
        logs = self.checkout.path / "results/logs"
        unsure = {slot for slot in self.held if self.is_listed(slot) and not passed}
        for log in logs.glob("*/*/*.log"):
            name = f"{log.parent.name}/{log.stem}"
            slot = self.slots.setdefault(name, self.slot_of(log.parts[-3], name))
            if (count := log.read_text().count("Finished in")) > self.finishes[log]:
                assert self.held[slot] != {self.wanted(slot)}, f"{name} was computed needlessly"
                assert count == self.finishes[log] + 1
                self.held[slot], self.finishes[log] = {self.wanted(slot)}, count
        for slot in unsure:  # a killed job may have stored its result, and not yet said so
            self.held[slot].add(self.wanted(slot))
        return passed

    def edit(self, key, value):
        self.world[key] = value

    def edit_and_run(self, edit, kill):
        self.edit(*edit[1:])
        self.run(kill=kill)

    def force(self, rule, kill):
        for slot in self.held:
            if slot[0] == rule and self.is_listed(slot):
                self.held[slot].add(None)
        self.run(force=rule, kill=kill)

    def change_data_file(self, methods, kill):
        """No digest sees it, so the user forces the rule, perhaps with few methods listed."""
        for seed in self.world["seeds"]:
            key = seed, self.world["version"]
            self.shifts[key] = (self.shifts[key] + 1) % 3
        before, self.world["methods"] = self.world["methods"], methods
        self.force("partition_dataset", kill)
        self.world["methods"] = before

    def touch(self, rule):
        before = self.checkout.stored("*/*/*/*.safetensors")
        self.run(force=rule, touch=True)
        assert self.checkout.stored("*/*/*/*.safetensors") == before

    def damage(self, how, kind, which, percent):
        tables = sorted(self.checkout.path.glob("results/mine/*.csv")) * (kind == "tables")
        if not (files := tables or self.checkout.stored(f"{kind}/*/*/[rf]*.safetensors")):
            return
        file = files[which % len(files)]
        place = max(0, (100 - percent) * file.stat().st_size // 100 - 64)
        if slot := self.slots.get("/".join(file.parts[-3:-1])):
            self.held[slot].add(None)
        if how.startswith("garble"):
            with file.open("r+b") as stream:
                stream.seek(place)
                stream.write(b"!" * min(64, file.stat().st_size))
        elif how == "cut":
            os.truncate(file, place)
        elif how == "delete folder":
            shutil.rmtree(file.parent)
        elif file.name != "final.safetensors":
            file.unlink()
        if how == "garble and force":  # so that jobs read it
            for name in ("train_client" if kind == "datasets" else "combine_models", *RULES[3:]):
                self.force(name, None)

    def tables(self, checkout):
        texts = [
            (checkout.path / f"results/mine/{n}.csv").read_text() for n in ("curves", "splits")
        ]
        return checkout.metrics(), checkout.metrics("results/mine/confusion.csv"), texts

    def fresh_tables(self):
        key = repr((self.world | {"comment": ""}, self.shifts))
        if key not in FRESH:
            with tempfile.TemporaryDirectory() as folder:
                self.write(fresh := Checkout(Path(folder)))
                assert commands.forked(fresh), (fresh.path / "console.txt").read_text()
                FRESH[key] = self.tables(fresh)
        return FRESH[key]

    @initialize()
    def first_run(self):
        assert self.run(), (self.checkout.path / "console.txt").read_text()

    @rule(actions=st.lists(ACTIONS, min_size=1, max_size=4))
    def act_and_run_the_plain_command(self, actions):
        for name, *arguments in actions:
            getattr(self, name)(*arguments)
        named = set()
        while not self.run():  # it may name a damaged file, once, and then rebuilds it
            console = (self.checkout.path / "console.txt").read_text()
            damaged = set(re.findall(r"(\S+) is cut off or damaged", console))
            assert damaged - named, console
            named |= damaged
        assert self.tables(self.checkout) == self.fresh_tables()


@pytest.fixture(scope="module", autouse=True)
def forks_import_and_parse_nothing(tmp_path_factory):
    study = {"methods": ["average", "fedavg_oneshot", "fedavg"]}
    plan = run_all(tmp_path_factory.mktemp("warm"), study, **SMALL)
    make_figures(plan, "plot_study", "tabulate_study", "plot_partition", "report")
    assert plan_report_jobs(plan, plan.root)[-1].drawing.recipe


def test_histories_that_a_few_draws_would_miss():
    history = Histories()
    history.first_run()
    history.act_and_run_the_plain_command([("change_data_file", ("fedavg",), None)])
    history.act_and_run_the_plain_command([("change_data_file", (*METHODS,), 1)])
    history.act_and_run_the_plain_command([("damage", "garble and force", "clients", 0, 50)])
    history.teardown()


def test_any_history_ends_like_a_fresh_run_and_computes_only_what_it_must():
    size = {"max_examples": HISTORIES or 4, "stateful_step_count": 4, "derandomize": not HISTORIES}
    plain = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
    run_state_machine_as_test(Histories, settings=settings(**size, **plain))
