def test_a_reproduction_ends_on_its_table_and_verdict_within_the_terminal(
    sewa, inline, no_figures, monkeypatch
):
    monkeypatch.setenv("COLUMNS", "80")
    out = sewa("reproduce table2 --scale smoke --seeds 2 --tasks halfcheetah-medium-expert").out
    end = out[out.index("Table 2") :].splitlines()
    assert max(map(len, end)) <= 80
    assert len(end) < 45
    assert ["task", "SGD", "SWA", "EMA", "LAWA", "Random", "SeWA"] in map(str.split, end)
    assert "SeWA beats every baseline" in " ".join(end)
