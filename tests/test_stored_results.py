import json

import pytest
import stored_results

from sewa.bench.engine.code_versions import PINS
from sewa.methods.ema import EMA

STORED = stored_results.read()


@pytest.mark.parametrize("case", stored_results.CASES)
def test_a_result_moves_only_with_its_version(case):
    assert STORED[case]["versions"] == stored_results.versions(case), "run scripts/pin_versions.py"
    assert not stored_results.moved(case, stored_results.compute(case), STORED[case]["values"])


def test_an_edit_that_moves_a_result_is_pinned_only_with_a_higher_version(monkeypatch):
    case, pins = "method ema", json.loads(PINS.read_text())
    monkeypatch.setattr(stored_results, "CASES", {case: stored_results.CASES[case]})
    assert stored_results.updated(STORED, pins) == {case: STORED[case]}
    monkeypatch.setattr(EMA, "share", lambda self, count: 0.101 if count else 1.0)
    with pytest.raises(ValueError, match=r"raise engine or methods\.ema"):
        stored_results.updated(STORED, pins)
    pins["methods.ema"]["version"] += 1
    assert stored_results.updated(STORED, pins)[case]["values"] != STORED[case]["values"]
