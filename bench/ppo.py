"""PPO on GSM8K with hone and with Tunix in turns: adapters on a policy and on a critic."""

import argparse
import json
from pathlib import Path

from alignment import rows_for
from dialects import PEERS, WARM_STEPS, environment, install_tunix, smollm_for_tunix
from results import Findings, Result
from turns import Contender, alternate
from workloads import BETA, LEARNING_RATE, LORA_RANK, NEW_TOKENS, SAMPLES

WORKS = ("ppo",)


def measure(_: str, args: argparse.Namespace, folder: Path) -> Findings:
    import transformers

    if args.device != "cpu" or args.precision != "fp32":
        return
    python = environment(args.peers_folder / "tunix", install_tunix)
    source, steps = smollm_for_tunix(args), WARM_STEPS + args.turns
    tokenizer = transformers.AutoTokenizer.from_pretrained(source)
    prompts = [
        tokenizer.apply_chat_template(row["prompt"], tokenize=False, add_generation_prompt=True)
        for row in rows_for("ppo", args.gsm8k, steps * SAMPLES)
    ]
    keys = {"source": str(source), "prompts": prompts, "steps": steps, "batch_size": SAMPLES}
    keys |= {"optimizer": "adamw", "rate": LEARNING_RATE, "critic_rate": LEARNING_RATE}
    keys |= {"ppo": {"beta": BETA["grpo"]}, "new_tokens": NEW_TOKENS}
    # Tunix pads every prompt to one length, after adding its own special tokens.
    keys |= {"prompt_length": max(map(len, tokenizer(prompts)["input_ids"])) + 8}
    keys |= {"lora": {"rank": LORA_RANK, "alpha": 2 * LORA_RANK, "module_path": ".*_proj"}}
    (folder / "peer.json").write_text(json.dumps(keys))
    (folder / "rows.jsonl").write_text("".join(json.dumps({"prompt": it}) + "\n" for it in prompts))
    (folder / "reward.py").write_text(
        "def size(completions):\n    return [len(text) % 7 for text in completions]\n"
    )
    ppo = {"rewards": str(folder / "reward.py"), "max_new_tokens": NEW_TOKENS, "critic": {}}
    data = {"train": str(folder / "rows.jsonl"), "batch_size": SAMPLES}
    config = {
        "task": "ppo",
        "output_dir": str(folder / "run"),
        "ppo": ppo | {"beta": BETA["grpo"]},
        "model": {"source": str(source), "lora": {"rank": LORA_RANK}},
        "data": data | {"shuffle": False, "chat": False},
        "optimizer": {"learning_rate": LEARNING_RATE},
        "schedule": {"name": "constant"},
        "train": {"steps": steps, "precision": "fp32", "threads": args.threads},
    }
    (folder / "config.yaml").write_text(json.dumps(config))
    metrics = folder / "peer/metrics.jsonl"
    metrics.parent.mkdir()
    own = [str(args.build / "bin/hone"), "train", str(folder / "config.yaml")]
    peer = [python, str(PEERS / "tunix_ppo_peer.py"), str(folder), str(metrics)]
    with Contender(own, folder / "run/metrics.jsonl") as ours:
        ours.take_turn(WARM_STEPS)
        with Contender(peer, metrics, {"JAX_PLATFORMS": "cpu"}) as theirs:
            theirs.take_turn(WARM_STEPS)
            seconds = alternate(ours, theirs, args.turns)
    yield Result("Tunix", seconds, (ours.peak_bytes, theirs.peak_bytes))
