"""PPO against real Tunix, whose figures on the same samples are in tunix_ppo.json.

To write that file again, run this one with a Python that has Tunix as its argument, and with the
folder `tests` in PYTHONPATH.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from support import agents, oracle, policies
from support.meshes import compare
from support.policies import DESCENT, PROMPTS, completions
from support.program import ROOT, hone, refusal
from support.runs import Run, contents, merged

RECORD = Path(__file__).with_name("tunix_ppo.json")
# Tunix rounds a reward down to a whole number.
WHOLE = "def size(completions, **_):\n    return [len(text) % 4 for text in completions]"
# Our keys, and Tunix's for the same.
CASES = {
    "one step a rollout": ({"beta": 0.3}, {"beta": 0.3}),
    "a bonus for entropy": ({"entropy_weight": 0.5}, {"entropy_coef": 0.5}),
    "clipped": (
        {"num_iterations": 3, "gamma": 0.9, "gae_lambda": 0.8, "kl": "plain", "beta": 0.2}
        | {"epsilon": 0.1, "epsilon_high": 0.15, "value_clip": 0.05, "dual_clip": 1.05},
        {"num_iterations": 3, "gamma": 0.9, "gae_lambda": 0.8, "kl_method": "kl", "beta": 0.2}
        | {"epsilon": 0.1, "epsilon_high": 0.15, "clip_range_value": 0.05, "epsilon_c": 1.05},
    ),
}


def make_base(folder):
    """Tunix's Llama has this RoPE."""
    policies.make_policy(folder)
    rope = {"rope_type": "default", "rope_theta": 1e6}
    oracle.edit_json(folder / "config.json", rope_parameters=rope, rope_theta=1e6)
    return folder


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return make_base(tmp_path_factory.mktemp("base"))


def ppo_run(folder, source, code=WHOLE, name="run", rows=PROMPTS, **sections):
    (folder / "rewards.py").write_text(code)
    defaults = {
        "task": "ppo",
        "ppo": {"rewards": [str(folder / "rewards.py")], "max_new_tokens": 12},
        "data": {"batch_size": 3, "shuffle": False},
        "optimizer": DESCENT | {"learning_rate": 0.05},
        "schedule": {"name": "constant", "warmup_steps": 0},
        "train": {"steps": 6},
    }
    return Run(folder, name, source=source, rows=rows, **merged(defaults, sections))


def run_case(case, folder, base):
    critic = {"critic": {}, "critic_optimizer": DESCENT | {"learning_rate": 0.02}}
    run = ppo_run(folder, base, ppo=CASES[case][0] | critic).train()
    steps = sorted({line["step"] for line in completions(run)})
    keys = ("ids", "reward")
    return run, [[{key: it[key] for key in keys} for it in completions(run, s)] for s in steps]


@pytest.mark.parametrize("case", CASES)
def test_losses_and_weights_are_tunixs(case, base, tmp_path):
    run, samples = run_case(case, tmp_path, base)
    theirs = json.loads(RECORD.read_text())[case]
    assert samples == theirs["samples"]
    for name in ("loss", "value_loss"):
        assert run.column(name) == pytest.approx(theirs[name], rel=1e-3, abs=1e-5), name
    start, end = (
        load_file(it / "model.safetensors")["model.norm.weight"] for it in (base, run.final)
    )
    change = torch.tensor(theirs["final_norm"]) - start
    torch.testing.assert_close(end - start, change, rtol=0, atol=1e-3 * change.abs().max())
    assert (max(run.column("clip_share")) > 0) == (case == "clipped")


def test_a_value_head_gives_the_policy_its_share_of_the_gradient(base, tmp_path):
    """The head starts at zero, so two steps on one rollout show both gradients."""
    ppo = {"beta": 0, "gae_lambda": 1, "num_iterations": 2, "value_weight": 0.5, "value_clip": 9}
    run = ppo_run(tmp_path, base, ppo=ppo | {"epsilon": 9}).train("train.steps=2")
    model, tokenizer = oracle.load_model(base), policies.tokenizer_of(base)
    head = torch.zeros(model.config.hidden_size, requires_grad=True)
    lines = completions(run)
    returns = torch.tensor([float(line["reward"]) for line in lines for _ in line["ids"]])
    advantages, old = (returns - returns.mean()) / returns.std(), None
    for step in range(2):
        states, chances = [], []
        for line in lines:
            prompt = tokenizer(line["prompt"])["input_ids"]
            hidden = model.model(torch.tensor([prompt + line["ids"]]))[0][0, len(prompt) - 1 : -1]
            states.append(hidden)
            chances.append(model.lm_head(hidden).log_softmax(1)[range(len(hidden)), line["ids"]])
        old = torch.cat(chances).detach() if old is None else old
        value_loss = ((torch.cat(states) @ head - returns) ** 2).mean() / 2
        assert run.column("value_loss")[step] == pytest.approx(value_loss.item(), rel=1e-4)
        (-((torch.cat(chances) - old).exp() * advantages).mean() + 0.5 * value_loss).backward()
        head.grad *= 2
        for parameter in (head, *model.parameters()):
            parameter.data -= 0.05 * parameter.grad
            parameter.grad = None
    policies.assert_same_change(run.final, model, base)


CRITICS = {
    "a head": {},
    "a copy": {"ppo": {"critic": {}}},
    "adapters": {"ppo": {"critic": {}}, "model": {"lora": {"rank": 4}}},
}


@pytest.mark.parametrize("critic", CRITICS)
def test_a_resume_within_a_rollout_repeats_the_bytes(critic, base, tmp_path):
    sections = merged(CRITICS[critic], {"ppo": {"num_iterations": 2}})
    words = ["optimizer={name: adamw, learning_rate: 0.003}"]
    whole = ppo_run(tmp_path, base, name="whole", **sections)
    broken = ppo_run(tmp_path, base, name="broken", **sections)
    for run in (whole, broken):
        run.file.write_text(run.file.read_text().replace("  momentum: 0\n", ""))
    whole.train(*words)
    broken.train(*words, "train.steps=3").train(*words)
    assert broken.curve() == whole.curve()
    assert contents(broken.final) == contents(whole.final)
    assert not any("score" in name for name in load_file(next(whole.final.glob("*.safetensors"))))


@pytest.mark.parametrize(
    ("critic", "mesh"), [("a head", "{dp: 2}"), ("a copy", "{fsdp: 2, tp: 2}")]
)
def test_a_mesh_gives_the_same_numbers_and_another_resumes_it(critic, mesh, base, tmp_path):
    sections = merged(CRITICS[critic], {"optimizer": {"momentum": 0.5}, "train": {"steps": 3}})
    runs = compare(lambda name: ppo_run(tmp_path, base, name=name, **sections), mesh)
    alone, spread = (run.train("train.steps=5").column("value_loss") for run in runs)
    assert spread == pytest.approx(alone, rel=1e-3)


def test_it_learns_with_tools_and_is_evaluated(tmp_path):
    base = agents.make_agent(tmp_path / "base")
    (tmp_path / "tools.py").write_text(agents.LOOK)
    code = "def calls(completions, **_):\n    return [float(len(it) > 1) for it in completions]"
    ppo = {"tools": str(tmp_path / "tools.py"), "max_turns": 2, "max_new_tokens": 64}
    data = {"eval": str(tmp_path / "run.jsonl"), "batch_size": 6}
    run = ppo_run(
        tmp_path, base, code, rows=agents.ROWS, ppo=ppo | {"num_generations": 4}, data=data
    )
    run.train("train.steps=20")
    assert run.column("reward")[0] < 0.7 < 0.9 < run.metrics()[-1]["eval_reward"]
    assert max(run.column("sampler_gap")) < 1e-4
    (scores,) = json.loads(hone("eval", run.file, "--json").stdout)
    assert scores["reward"] == run.metrics()[-1]["eval_reward"]


def test_a_critic_with_other_tokens_is_refused(base, tmp_path):
    run = ppo_run(tmp_path, base, ppo={"critic": str(oracle.make_model(tmp_path / "other"))})
    assert "ppo.critic: " in refusal("train", run.file)
    assert not run.path.exists()


def ask_tunix(python, case, folder):
    base = make_base(folder / "base")
    _, samples = run_case(case, folder, base)
    # Tunix takes the padding token for no token, so it must be one that nothing here has.
    tokenizer = policies.tokenizer_of(base)
    used = {token for step in samples for sample in step for token in sample["ids"]}
    tokenizer.pad_token_id = min(set(range(100, 256)) - used)
    tokenizer.save_pretrained(base)
    keys = {"source": str(base), "samples": samples, "ppo": CASES[case][1], "steps": 6}
    keys |= {"optimizer": "sgd", "rate": 0.05, "critic_rate": 0.02, "batch_size": 3}
    keys |= {"new_tokens": 12, "prompt_length": 16}
    keys |= {"prompts": [row["prompt"] for row in PROMPTS * 3][: 3 * len(samples)]}
    (folder / "peer.json").write_text(json.dumps(keys))
    peer = ROOT / "bench/dialects/tunix_ppo_peer.py"
    subprocess.run([python, peer, folder, folder / "log"], check=True)
    lines = [json.loads(line) for line in (folder / "log").read_text().splitlines()]
    figures = {name: [line[name] for line in lines] for name in ("loss", "value_loss")}
    final = json.loads((folder / "final_norm.json").read_text())
    return {"samples": samples, **figures, "final_norm": final}


if __name__ == "__main__":
    record = {}
    for each in CASES:
        with tempfile.TemporaryDirectory() as scratch:
            record[each] = ask_tunix(sys.argv[1], each, Path(scratch))
    RECORD.write_text(json.dumps(record) + "\n")
