"""An edit of the test rows' groups reaches groups.csv, and trains nothing."""

import pytest
from digit_files import write_digits
from pipeline import REPORT_RULES, Plan, make_figures, parse_config, run_plan, tiny

from oneshot_fl.api import load_study
from oneshot_fl.plan.report_jobs import plan_report_jobs
from oneshot_fl.store.results import Result


@pytest.mark.parametrize("kind", ["manifest", "table"])
def test_only_the_dataset_is_made_again(tmp_path, kind):
    write_digits(tmp_path, [0, 1], 8)
    own = {"path": tmp_path / "rows.csv"} | ({"label": "label"} if kind == "table" else {})
    top = {"results_dir": tmp_path / "out", "datasets": {"own": own}}
    top["studies"] = {"mine": {"methods": ["average"], "set": {"label_noise": 0.1}}}
    small = {"dataset": "own", "model": "mlp", "partition": "natural", "epochs": 1}
    config = parse_config(tiny(top, **small, train_size=None, test_size=None))

    def run(tested_at):
        rows = ["path,label,client,split"]
        for label in (0, 1):
            for n in range(8):
                first = f"{label}/{n:03}.png" if kind == "manifest" else label + n / 10
                rest = f"{'ab'[n % 2]},train" if n < 6 else f"{tested_at[n % 2]},test"
                rows.append(f"{first},{label},{rest}")
        own["path"].write_text("\n".join(rows))
        plan = run_plan(Plan(config))
        recipe = plan_report_jobs(plan, plan.root)[0].drawing.recipe
        make_figures(plan, *REPORT_RULES.keys() - {"collect_metrics"})
        assert list(load_study(plan.root / "mine").groups["group"]) == list(tested_at)
        assert not Plan(config).pending()
        return recipe, {job.result: Result(job.result).info for job in plan.jobs()}

    (recipe, before), (other_recipe, after) = run("ab"), run("ac")
    assert recipe != other_recipe and before.keys() == after.keys()
    assert ["/datasets/" in path for path in after if after[path] != before[path]] == [True]
