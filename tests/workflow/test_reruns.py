"""What a change re-runs, as planning counts it. Snakemake is asked where it could disagree."""

import os
import shutil
import signal

import numpy as np
import pytest
import safetensors.torch
import yaml
from checkout import METRICS, Checkout, job_counts, tiny, wait_for
from commands import forked, would_run
from PIL import Image
from reference import our_model

from oneshot_fl.store.results import Result

BASE = tiny(
    {"datasets": {"shapes": {"path": "my data/shapes"}}},
    dataset="shapes", train_size=60, test_size=20, weights="start.safetensors",
)  # fmt: skip
FIGURES = {"plot_study": 1, "tabulate_study": 1, "plot_partition": 1, "report": 1}
VIEWS = FIGURES | {"collect_metrics": 1}
TRAINING = {"train_client": 2, "ensemble_checkpoints": 1, "train_aggregator": 2} | VIEWS


def write_weights(path, seed):
    safetensors.torch.save_file(our_model(seed=seed, model="resnet10", width=16).state_dict(), path)


def write_image(path, seed):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.random.default_rng(seed).integers(0, 256, (8, 8, 3), np.uint8)).save(path)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    checkout = Checkout(tmp_path_factory.mktemp("finished"))
    for index in range(80):
        part = "test" if index < 20 else "train"
        write_image(checkout.path / f"my data/shapes/{part}/{'ab'[index % 2]}/{index}.png", index)
    write_weights(checkout.path / "start.safetensors", seed=0)
    counts = job_counts(checkout.run(BASE))
    assert counts == TRAINING | {"prepare_dataset": 1, "partition_dataset": 1, "fetch_weights": 1}
    return checkout


@pytest.fixture
def again(finished, tmp_path):
    return Checkout(tmp_path, copy_of=finished)


def run_forked(checkout, config):
    checkout.save(config)
    assert forked(checkout), (checkout.path / "console.txt").read_text()


def test_spelling_and_execution_settings_rerun_nothing(again):
    config = tiny(BASE, {"clients_per_job": 2, "save_every_seconds": 7}, threads=2)
    config["studies"]["mine"]["vary"] = {"seed": [90.0], "alpha": [1.0, 1]}
    config["override"] |= {"nn": {"epochs": 3, "lr": 0.00005}, "lr": "25e-4"}
    text = "# a comment\n" + yaml.safe_dump(config, sort_keys=True)
    resources = ("--set-resources", "train_client:mem_mb=9", "--set-threads", "train_client=2")
    assert again.jobs(text, "--cores", "1", *resources) == {}
    assert again.jobs(text, "--profile", "profiles/slurm") == {}


def test_moved_files_new_times_and_lost_snakemake_records_rerun_nothing(again):
    shutil.rmtree(again.path / ".snakemake")
    (again.path / "my data").rename(again.path / "elsewhere")
    (again.path / "elsewhere/shapes/train/.DS_Store").write_text("stray")
    (again.path / "results").rename(again.path / "moved")
    touched = [*again.path.glob("moved/store/datasets/*/*/*"), *again.path.glob("workflow/*/*")]
    for path in (*touched, again.path / "start.safetensors"):
        os.utime(path)
    moved = {"results_dir": "moved", "datasets": {"shapes": {"path": "elsewhere/shapes"}}}
    assert again.jobs(tiny(BASE, moved)) == {}


def test_plan_and_run_agree_on_a_copy_whose_inputs_are_the_newest(again):
    """`cp -r` gives the files new times, in any order."""
    for number, path in enumerate(sorted(again.path.glob("results/**/*"))):
        time = 1.7e9 + number + 1e6 * ("store" in path.parts)
        os.utime(path, (time, time))
    assert again.jobs(BASE) == {}
    assert "Tables and figures: 0 of 5 jobs would run" in again.cli("plan")


@pytest.mark.parametrize("axis", [{"seed": [90, 91]}, {"alpha": [0.5, 1]}], ids=str)
def test_a_new_seed_or_alpha_runs_its_cell(again, axis):
    config = tiny(BASE, {"studies": {"mine": {"vary": axis}}})
    assert would_run(again, config) == TRAINING | {"partition_dataset": 1}


def test_a_method_setting_reruns_that_method_and_no_client(again):
    assert again.jobs(tiny(BASE, nn={"hidden": 8})) == {"train_aggregator": 1} | VIEWS


def test_a_second_study_shares_the_clients(again):
    other = {
        "run": ["mine", "other"],
        "studies": {"other": {"set": {"alpha": 1}, "methods": ["fens"]}},
    }
    assert would_run(again, tiny(BASE, other)) == {"train_aggregator": 1} | VIEWS


def test_a_training_setting_reruns_clients_and_going_back_finds_the_old_results(again):
    before, changed = again.metrics(), tiny(BASE, lr=0.1)
    assert would_run(again, changed) == TRAINING
    assert "2 train_client: differs from a stored result: lr 0.0025 → 0.1" in again.cli("plan")
    run_forked(again, changed)
    assert again.metrics() != before
    shutil.rmtree(again.path / ".snakemake")
    assert job_counts(again.run(BASE, targets=[METRICS])) == {"collect_metrics": 1}
    assert again.metrics() == before


def test_new_dataset_content_reruns_everything_that_used_it(again):
    image = again.path / "my data/shapes/train/a/20.png"
    times = image.stat()
    write_image(image, seed=1000)
    os.utime(image, ns=(times.st_atime_ns, times.st_mtime_ns))
    expected = TRAINING | {"prepare_dataset": 1, "partition_dataset": 1}
    assert would_run(again, BASE) == expected
    assert would_run(again, tiny(BASE, {"keep_old_results": True})) == expected


def test_new_weight_content_reruns_everything_that_used_it(again):
    write_weights(again.path / "start.safetensors", seed=1)
    assert would_run(again, BASE) == TRAINING | {"fetch_weights": 1}


def test_plotting_code_reruns_figures(again):
    again.append("report/partition.py", "EDITED = True")
    assert would_run(again, BASE) == {"plot_partition": 1, "report": 1}


def test_one_methods_code_reruns_that_method(again):
    again.append("methods/nn.py", "EDITED = True")
    assert would_run(again, BASE) == {"train_aggregator": 1} | VIEWS


def test_comments_costs_and_unused_readers_rerun_nothing(again):
    again.append("training/optimizers.py", '# why\n\n"""Other words."""')
    for module in ("stages/client.py", "methods/nn.py"):
        again.append(module, "def _only_planned(load):\n    return 2 * load.held")
    for module in ("data/catalog.py", "data/readers/svhn.py", "stages/cost.py"):
        again.append(module, "EDITED = True")
    assert would_run(again, BASE) == {}
    again.append("report/metrics.py", "EDITED = True")
    assert would_run(again, BASE) == VIEWS  # which show each method's costs


def test_training_code_reruns_clients_and_drops_their_states(again):
    state = again.stored("clients/*/client00-*")[0] / "state.safetensors"
    state.write_text("from the old code")
    again.append("training/optimizers.py", "COSINE_FLOOR = 0.5")
    assert would_run(again, BASE) == TRAINING
    assert "2 train_client: the code changed" in again.cli("plan")
    keep = {"keep_old_results": True}
    assert would_run(again, tiny(BASE, keep)) == {}
    assert would_run(again, tiny(BASE, keep, lr=0.1)) == TRAINING
    again.save(BASE)
    again.python("-c", "import commands; commands.run_here()")
    assert not state.exists()


def test_a_deleted_intermediate_is_remade_only_for_the_jobs_that_need_it(again):
    before = again.metrics()
    shutil.rmtree(again.path / "results/store/datasets")
    assert again.jobs(BASE) == {}
    more = tiny(BASE, {"studies": {"mine": {"vary": {"seed": [90, 91]}}}})
    assert again.jobs(more) == TRAINING | {"prepare_dataset": 1, "partition_dataset": 1}

    for pattern in ("clients/*/client01-*", "ensembles/*", "aggregators/average-*"):
        shutil.rmtree(again.stored(pattern)[0])
    (again.path / METRICS).unlink()
    rules = ("prepare_dataset", "train_client", "ensemble_checkpoints", "train_aggregator")
    counts = job_counts(again.run(BASE, targets=[METRICS]))
    assert counts == dict.fromkeys([*rules, "collect_metrics"], 1)
    assert again.metrics() == before


def computed(checkout, rule):
    return sum(log.count("Finished in") for log in checkout.logs(rule))


def test_damage_inside_a_result_is_named_and_then_rebuilt(again):
    (ensemble,) = again.stored("ensembles/*/*/result.safetensors")
    whole = Result(ensemble)["final/test"].tobytes()
    with ensemble.open("r+b") as file:
        file.seek(ensemble.read_bytes().index(whole))
        file.write(bytes(64))
    more = tiny(BASE, {"studies": {"mine": {"methods": ["average", "nn", "size_weighted"]}}})
    again.save(more)
    assert not forked(again)
    output = (again.path / "console.txt").read_text()
    assert f"{ensemble.relative_to(again.path)} is cut off or damaged" in output
    counts = job_counts(again.run(more, targets=[METRICS]))
    assert counts == {"ensemble_checkpoints": 1, "train_aggregator": 1, "collect_metrics": 1}
    assert Result(ensemble)["final/test"].tobytes() == whole


def test_touching_deletes_nothing_and_forces_nothing(again):
    def files():
        found = (path for path in again.path.glob("results/**/*") if path.is_file())
        return {path: path.read_bytes() for path in found}

    before = files()
    again.run(BASE, "--touch", "--forceall")
    assert files().items() >= before.items()
    assert again.jobs(BASE) == {}


def test_an_interrupted_forced_run_loses_nothing_and_the_plain_command_finishes_it(again):
    before, rows = again.numbers(), again.metrics()
    process = again.start(BASE, "--cores", "1", "--forcerun", "train_client")
    wait_for(lambda: computed(again, "train_client") == 3, "one client")
    os.killpg(process.pid, signal.SIGINT)
    process.wait()
    assert again.numbers() == before
    again.run(BASE, targets=[METRICS])
    assert [computed(again, rule) for rule in ("train_client", "train_aggregator")] == [4, 2]
    assert (again.numbers(), again.metrics()) == (before, rows)


def test_a_job_that_dies_before_its_script_starts_counts_as_failed(again):
    (again.path / "workflow/scripts/run_job.py").write_text("exit(3)")
    again.run(tiny(BASE, nn={"hidden": 8}), fails=True)
    status = again.cli("status")
    assert "1 train_aggregator job failed. It stopped before its work began" in status
    assert "log: results/logs/train_aggregator/nn-" in status


def test_a_constant_or_a_default_under_config_reruns_what_uses_it(again):
    again.append("config/datasets.py", "MAX_PIXELS = 300_000_000")
    edited = "class TrainingSettings(TrainingSettings):\n    freeze: Real = Field(0.5, ge=0, lt=1)"
    again.append("config/settings.py", edited)
    assert would_run(again, tiny(BASE, freeze=0)) == {}
    assert would_run(again, BASE) == TRAINING
    again.append("config/datasets.py", "MIN_CLIENT_SAMPLES = 12")
    data = {"prepare_dataset": 1, "partition_dataset": 1}  # both use constants of that file
    assert would_run(again, tiny(BASE, freeze=0)) == TRAINING | data


def test_forcing_a_rule_reruns_it_and_what_follows(again):
    assert again.jobs(BASE, "--forcerun", "train_client") == TRAINING
    os.utime(again.stored("datasets/*/*/result.safetensors")[0])
    assert again.jobs(BASE, "--forcerun", "report") == {"report": 1}
    on_gpus = tiny(BASE, {"device": "auto"})
    jobs = again.jobs(on_gpus, "--profile", "profiles/slurm", "--forcerun", "train_aggregator")
    assert jobs == {"check_torch_build": 1, "train_aggregator": 2} | VIEWS
    before = again.stored("aggregators/average-*/*/done")[0]
    again.run(BASE, "--force", targets=[before.relative_to(again.path)])
    assert computed(again, "train_aggregator") == 3


def test_a_late_duplicate_of_a_finished_job_trains_nothing(again):
    before = again.numbers()
    (result,) = again.stored("clients/*/client00-*/result.safetensors")
    result.unlink()
    again.run(BASE, targets=[result.with_name("done").relative_to(again.path)])
    assert "An earlier attempt finished this job" in again.logs("train_client")[0]
    assert again.numbers() == before


def test_old_clients_are_never_combined_with_a_remade_split(again):
    again.append("data/partition.py", "hold_out = lambda indices, *_: (indices[3:], indices[:3])")
    again.run(BASE, "--until", "partition_dataset")
    for stage in ("ensembles", "aggregators"):
        shutil.rmtree(again.path / "results/store" / stage)
    output = again.run(tiny(BASE, {"keep_old_results": True}), fails=True)
    assert "come from different versions of the split" in output


def test_every_job_left_a_log_and_a_benchmark_and_snakemakes_report_works(again):
    for folder, suffix in (("logs", "log"), ("benchmarks", "tsv")):
        files = list((again.path / "results" / folder).rglob(f"*.{suffix}"))
        assert len(files) == sum(TRAINING.values()) + 3
    again.run(BASE, "--report", "provenance.html")
    assert "accuracy.png" in (again.path / "provenance.html").read_text()


def test_status_and_report_show_what_is_missing(again):
    again.save(tiny(BASE, {"studies": {"mine": {"vary": {"alpha": [0.5, 1]}}}}))
    assert again.cli("status").splitlines()[-1].split() == ["mine", "2/4", "8/14", "0", "6", "0"]
    assert again.cli("report").strip().endswith("results/partial/report.html")
    partial = again.metrics("results/partial/mine/metrics.csv")
    assert partial == [row | {"run_id": str(int(row["run_id"]) + 2)} for row in again.metrics()]
    assert "not finished yet" in (again.path / "results/partial/report.html").read_text()


WAITING_JOBS = """
include: "workflow/Snakefile"

rule waits:
    input: "results/mine/metrics.csv"
    output: touch("waited{number}")
    shell: "sleep 1.5"
"""


def test_the_scheduler_sleeps_until_a_job_ends_unless_a_rate_limit_is_chosen(again):
    """Under a limit, each round sets a timer for another, so that the rounds pile up."""
    (again.path / "host.smk").write_text(WAITING_JOBS)

    def rounds(*limit):
        for file in again.path.glob("waited*"):
            file.unlink()
        flags = "--snakefile", "host.smk", "--cores", "1", "--verbose", *limit
        output = again.run(BASE, *flags, targets=[f"waited{number}" for number in range(3)])
        return output.count("Resources before job selection")

    assert rounds() == 3
    assert rounds("--max-jobs-per-timespan", "99/1s") > 3, "common.smk need not lift the default"
