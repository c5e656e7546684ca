from pathlib import Path

import pytest
from scipy import stats

from sewa.bench import load_results
from sewa.bench.records.loading import load_views
from sewa.bench.report.front.findings import AVERAGING, SOLVING, Findings

RESULTS = Path(__file__).parents[4] / "results"


def test_the_findings_count_the_tasks_as_a_paired_t_test_does():
    committed = RESULTS / "table2"
    (view,) = (view for view in load_views(committed) if "builtin-v2" in view.data)
    returns = load_results(committed).query("data == 'builtin-v2'")
    returns = returns.pivot(index="seed", columns=["method", "task"], values="return")
    answers = list(Findings([view]).answers().values())
    for answer, (method, base) in zip(answers, [("lawa", "sgd"), ("sewa", "lawa")], strict=False):
        low, high = stats.ttest_rel(returns[method], returns[base]).confidence_interval()
        gains = 100 * (returns[method].mean() / returns[base].mean() - 1)
        assert f"better in {sum(low > 0)} of 6 cases" in answer
        assert f"worse in {sum(high < 0)}" in answer
        assert f"median gain is {gains.median():+.1f}%" in answer
    assert answers[3].startswith("Not measured")


def test_each_source_of_data_is_a_case_and_a_missing_method_comes_from_the_next_run():
    names = ("table2", "trial-builtin", "confirm-first")
    cases = Findings([view for name in names for view in load_views(RESULTS / name)]).cases
    assert [case.seeds for case in cases] == 12 * [200]
    built_in = next(case for case in cases if "builtin-v1" in case.view.data)
    for name, pair in (("confirm-first", AVERAGING), ("trial-builtin", SOLVING)):
        results = load_results(RESULTS / name).query("data == 'builtin-v1'")
        means = results[results["task"] == built_in.task].groupby("method")["return"].mean()
        expected = 100 * (means[pair[0]] / means[pair[1]] - 1)
        assert built_in.gain(pair).estimate == pytest.approx(expected)
