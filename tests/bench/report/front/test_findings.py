from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from sewa.bench import load_results
from sewa.bench.records.loading import load_views
from sewa.bench.report.front.findings import AVERAGING, SOLVING, Findings

RESULTS = Path(__file__).parents[4] / "results"


def test_the_findings_have_the_intervals_of_a_paired_t_test():
    committed = RESULTS / "table2"
    (view,) = (view for view in load_views(committed) if "builtin-v2" in view.data)
    returns = load_results(committed).query("data == 'builtin-v2'")
    returns = returns.pivot(index="seed", columns=["method", "task"], values="return")
    rows = Findings([view]).sheet.rows
    for column, (method, base) in {5: ("lawa", "sgd"), 6: ("sewa", "lawa")}.items():
        for row in rows:
            a, b = (returns[name][row[0].text] for name in (method, base))
            low, high = 100 * np.array(stats.ttest_rel(a, b).confidence_interval()) / b.mean()
            assert row[column].text.endswith(f"[{low:+.2f}, {high:+.2f}]")
    assert len(rows) == 6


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


def test_a_gain_from_another_run_names_its_own_seeds():
    views = [
        view for name in ("trial-builtin", "confirm-first") for view in load_views(RESULTS / name)
    ]
    row = Findings(views).sheet.rows[0]
    assert (row[4].text, row[7].aside) == ("200", "30 seeds")
