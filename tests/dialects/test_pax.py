import re

import pytest
from support.dialects import SMALL_SHAPE, metrics_of, plan
from support.program import hone, refusal

EXP = "--exp=tasks.lm.params.lm_cloud.LmCloud"


@pytest.mark.parametrize(
    ("name", "size", "rows"),
    [
        ("SpmdTest", 2_179_600, 4),
        ("Spmd2BLimitSteps", 2_137_273_856, 32),
        ("SpmdMultislice2B", 2_137_273_856, 128),
        ("Spmd32B", 32_477_401_344, 512),
        ("Spmd64B", 64_505_290_368, 512),
        ("Spmd128B", 129_048_825_984, 1024),
        ("Spmd256B", 258_234_197_248, 2048),
        ("Spmd512B", 514_057_056_256, 4096),
        ("Spmd1024B", 1_029_999_477_760, 4096),
        ("TransformerAdam", 435_752_192, 16),
        ("TransformerAdamTest", 57_986_432, 16),
        ("TransformerAdamLimitSteps", 158_723_968, 16),
    ],
)
def test_sizes(name, size, rows):
    planned = plan(EXP + name)
    assert (planned["parameters"], planned["config"]["data"]["batch_size"]) == (size, rows)


def test_the_documented_command_shrunk(tmp_path):
    words = ["pax", EXP + "Spmd2BLimitSteps", "--job_log_dir", "logs", SMALL_SHAPE]
    words += ["data.batch_size=2", "data.max_length=8", "train.threads=1"]
    log = hone(*words, cwd=tmp_path).stderr
    losses = dict(re.findall(r"summary tensor at step=(\d+) loss (\S+)", log))
    speeds = dict(re.findall(r"summary tensor at step=(\d+) Steps/sec (\S+)", log))
    assert list(losses) == list(speeds) == ["100", "200", "300"]
    lines = metrics_of(tmp_path / "logs")
    assert float(losses["300"]) == pytest.approx(lines[-1]["loss"], rel=1e-5)
    assert lines[-1]["loss"] < lines[0]["loss"]
    assert [line["learning_rate"] for line in lines] == pytest.approx(
        [2.5e-4 * step / 4000 for step in range(300)]
    )
    assert list((tmp_path / "logs/summaries").glob("events.*"))
    assert "step-300" in hone(*words, "--mode=eval", cwd=tmp_path).stdout


def test_a_run_that_cannot_fit_stops_at_once(tmp_path):
    message = refusal("pax", EXP + "Spmd1024B", "--job_log_dir=logs", cwd=tmp_path)
    assert "it would fit with" in message and "mesh.fsdp=" in message
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ([EXP + "LargeMlp"], "not a dense language model"),
        ([EXP + "SpmdTest", "--fdl.NUM_LAYERS=2"], "--fdl"),
        ([EXP + "SpmdTest", "--mode=decode"], "--mode"),
        ([EXP + "SpmdTest", "--job_logdir=x"], "did you mean `job_log_dir`"),
        ([], "--exp: missing"),
    ],
)
def test_refusals(words, cause):
    assert cause in refusal("pax", *words)
