from pathlib import Path

from scipy import stats

from sewa.bench import load_results
from sewa.bench.records.loading import load_views
from sewa.bench.report.front.findings import Findings

RESULTS = Path(__file__).parents[4] / "results"


def test_the_findings_count_the_tasks_as_a_paired_t_test_does():
    committed = RESULTS / "table2"
    (view,) = (view for view in load_views(committed) if "builtin-v1" in view.data)
    returns = load_results(committed).query("data == 'builtin-v1'")
    returns = returns.pivot(index="seed", columns=["method", "task"], values="return")
    answers = list(Findings([view]).answers().values())
    for answer, (method, base) in zip(answers, [("lawa", "sgd"), ("sewa", "lawa")], strict=False):
        low, high = stats.ttest_rel(returns[method], returns[base]).confidence_interval()
        gains = 100 * (returns[method].mean() / returns[base].mean() - 1)
        assert f"better on {sum(low > 0)} of 6 tasks" in answer
        assert f"worse on {sum(high < 0)}" in answer
        assert f"median gain is {gains.median():+.1f}%" in answer
    assert answers[3].startswith("Not measured")
