import json

import pytest
from support.program import hone
from support.runs import Run


def test_it_counts_the_models_products_and_changes_no_result(tmp_path):
    sections = {"data": {"train": "synthetic", "max_length": 33}, "train": {"steps": 3}}
    plain, run = Run(tmp_path, "plain", **sections).train(), Run(tmp_path, **sections)
    table = hone("train", run.file, "--profile").stdout
    assert run.curve() == plain.curve()

    events = json.loads((run.path / "profile.json").read_text())["traceEvents"]
    assert {event["ph"] for event in events} == {"X"}
    assert all(event["dur"] >= 0 and f"\n{event['name']} " in table for event in events)
    # Two steps of 4 rows, of which 32 tokens predict; two layers of q, k, v, o and the MLP.
    each_pass = 2 * (2 * 4 * 32) * 2 * 32 * (32 + 16 + 16 + 32 + 3 * 48)
    for name in ("linear", "linear, input gradient", "linear, weight gradient"):
        assert sum(it["args"]["flops"] for it in events if it["name"] == name) == each_pass
    shares = [float(line[38:45]) for line in table.splitlines()[1:-2]]
    assert sum(shares) == pytest.approx(100, abs=1) and "2 steps" in table
