"""Gives MaxText, Tunix and hone the same command line, weights and batches, and compares them.

Each peer gets a virtual environment of its own, which is made on first use.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from importlib import metadata
from pathlib import Path

import yaml
from huggingface_hub import hf_hub_download
from turns import Contender
from workloads import LORA_RANK, SMOLLM

LOSS_TOLERANCE = {"fp32": 1e-3, "bf16": 2e-2}
PEERS = Path(__file__).with_name("dialects")
# MaxText lists its dependencies under the extra `tpu`. These of them are for TPUs or developers.
UNNEEDED = ("libtpu", "nvidia", "pynvml", "pytype", "xprof", "tensorboard-plugin", "keras")

MAXTEXT = (
    "dataset_type=synthetic reuse_example_batch=1 enable_checkpointing=false run_name=run "
    "attention=dot_product skip_jax_distributed_system=true hardware=cpu learning_rate=1e-3 "
    "enable_tensorboard=false"
)
TINY = (
    "per_device_batch_size=2 max_target_length=32 base_emb_dim=64 base_mlp_dim=96 head_dim=16 "
    "base_num_query_heads=4 base_num_kv_heads=2 base_num_decoder_layers=2 vocab_size=128 "
    "scan_layers=false override_model_config=true"
)
BLOCKS = {
    "llama2": "",
    "llama3.1": "model_name=llama3.1-8b",
    "mistral": "model_name=mistral-7b opt_type=adam_pax lr_schedule_type=wsd",
    "gemma": "model_name=gemma-2b",
    "gemma2": "model_name=gemma2-2b sliding_window_size=8 attn_logits_soft_cap=2",
    "gemma3": "model_name=gemma3-4b sliding_window_size=8 base_num_decoder_layers=6",
    "qwen2": "model_name=qwen2.5-1.5b adamw_mask=[bias,norm]",
    "qwen3": "model_name=qwen3-0.6b",
    "gpt3": "model_name=gpt3-52k base_num_kv_heads=4",
}
# MaxText's default model with an eighth of its layers' size.
TIMED = (
    "per_device_batch_size=2 max_target_length=1024 base_emb_dim=1024 base_mlp_dim=3584 "
    "base_num_query_heads=8 base_num_kv_heads=8 base_num_decoder_layers=8"
)
MAXTEXT_MODES = {
    "scanned": "remat_policy=minimal",
    "unrolled": "remat_policy=none scan_layers=false",
}


def environment(folder: Path, install: Callable[[list[str], Path], None]) -> str:
    python = folder / "bin/python"
    if not (folder / "ready").exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        install([str(python), "-m", "pip", "install", "--quiet"], folder)
        (folder / "ready").touch()
    return str(python)


def install_maxtext(pip: list[str], folder: Path) -> None:
    subprocess.run([*pip, "--no-deps", "maxtext==0.2.7"], check=True)
    (package,) = metadata.distributions(
        name="maxtext", path=[str(path) for path in folder.glob("lib/*/site-packages")]
    )
    needs = [line.split(";")[0] for line in package.requires or [] if line.endswith("'tpu'")]
    needs = [need for need in needs if not need.startswith(UNNEEDED)]
    subprocess.run([*pip, *needs, "jax==0.12.0.1", "jaxlib==0.12.0.1"], check=True)


def install_tunix(pip: list[str], _: Path) -> None:
    subprocess.run([*pip, "google-tunix==0.1.8"], check=True)


def last_wins(*texts: str) -> list[str]:
    return list({word.split("=")[0]: word for word in " ".join(texts).split()}.values())


class Bench:
    def __init__(self, args: argparse.Namespace) -> None:
        self.args = args
        self.hone = str(args.build / "bin/hone")

    def play(
        self, name: str, folder: Path, peer: list[str], start: Callable[[], list[str]], steps: int
    ) -> None:
        """The peer goes first, since hone starts from what it writes."""
        metrics = folder / "peer/metrics.jsonl"
        metrics.parent.mkdir()
        command = [*peer[:2], str(folder), str(metrics), *peer[2:]]
        with Contender(command, metrics) as theirs:
            theirs.take_turn(2)
            own = [self.hone, *start(), f"output_dir={folder}/run"]
            with Contender(own, folder / "run/metrics.jsonl") as ours:
                ours.take_turn(2)
                is_timed = steps == 2 + self.args.turns
                turns = self.args.turns if is_timed else 0
                seconds = [(ours.take_turn(1), theirs.take_turn(1)) for _ in range(turns)]
                theirs.finish()
                ours.finish()
        pairs = [(a["loss"], b["loss"]) for a, b in zip(ours.lines(), theirs.lines(), strict=True)]
        gap = max(abs(a / b - 1) for a, b in pairs)
        line = f"{name:<20}loss {pairs[0][1]:.4f} to {pairs[-1][1]:.4f}, within {gap:.1e}"
        if gap > LOSS_TOLERANCE[self.args.precision]:
            raise SystemExit(f"{line}; the losses differ: {pairs}")
        if seconds:
            medians = [statistics.median(side) for side in zip(*seconds, strict=True)]
            line += f"; {medians[0]:.2f} s a step against {medians[1]:.2f}, "
            line += f"{statistics.median(b / a for a, b in seconds):.2f}x; "
            line += f"{ours.peak_bytes / 2**30:.2f} GiB against {theirs.peak_bytes / 2**30:.2f}"
        print(line, flush=True)

    def maxtext(self, name: str, keys: str, steps: int) -> None:
        python = environment(self.args.peers / "maxtext", install_maxtext)
        kind = "float32" if self.args.precision == "fp32" else "bfloat16"
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            words = last_wins(MAXTEXT, keys, f"steps={steps} dtype={kind}")
            words.append(f"base_output_directory={folder}")

            def start() -> list[str]:
                native = yaml.safe_load(
                    subprocess.check_output([self.hone, "convert", "maxtext", *words])
                )
                (folder / "config.json").write_text(json.dumps(native["model"]["architecture"]))
                return [
                    *["maxtext", *words, f"model.source={folder}"],
                    *[f"data.train={folder}/rows.jsonl", "data.pack=false", "data.shuffle=false"],
                    f"data.max_length={native['data']['max_length'] + 1}",
                    f"train.precision={self.args.precision}",
                ]

            self.play(name, folder, [python, str(PEERS / "maxtext_peer.py"), *words], start, steps)

    def tunix(self, name: str, steps: int, rows: int) -> None:
        python = environment(self.args.peers / "tunix", install_tunix)
        source = self.args.peers.resolve() / "smollm"
        for file in ("config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"):
            hf_hub_download(SMOLLM, file, local_dir=source)
        # Tunix's Llama takes this base for RoPE whatever its config says.
        shape = json.loads((source / "config.json").read_text()) | {"rope_theta": 1_000_000}
        (source / "config.json").write_text(json.dumps(shape))
        words = [
            *["model_config.mesh.shape=(1,1)", "model_config.lora_config.module_path=.*_proj"],
            *[f"model_config.lora_config.rank={LORA_RANK}", "model_config.lora_config.alpha=32"],
            *[f"tokenizer_config.tokenizer_path={source}", f"batch_size={rows}"],
            *["optimizer_config.opt_type=adamw", "optimizer_config.learning_rate=2e-4"],
            *[f"training_config.max_steps={steps}", "training_config.eval_every_n_steps=1000"],
        ]
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            # GSM8K's questions and answers stand where peft_main has English and French.
            # transformers 5 cuts a run of spaces otherwise than SmolLM2's tokenizer.json does.
            lines = re.sub(" +", " ", self.args.gsm8k.read_text()).splitlines()
            problems = map(json.loads, lines[: 2 * steps * rows])
            pairs = [{"translation": {"en": it["question"], "fr": it["answer"]}} for it in problems]
            (folder / "pairs.jsonl").write_text("".join(json.dumps(it) + "\n" for it in pairs))
            own = ["tunix", "peft_main", "base_config.yaml", *words, "train.precision=fp32"]
            own += [f"model.source={folder}/adapter", f"data.train={folder}/pairs.jsonl"]
            peer = [python, str(PEERS / "tunix_peer.py"), *words]
            self.play(name, folder, peer, lambda: own, steps)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["blocks", "maxtext", "tunix"])
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--peers", type=Path, default=Path(".toolchain/peers"))
    parser.add_argument("--precision", choices=LOSS_TOLERANCE, default="fp32", help="of MaxText")
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--gsm8k", type=Path, default=Path("../shared/data/gsm8k/train.jsonl"))
    args = parser.parse_args()
    if unknown := set(args.parts) - {"blocks", "maxtext", "tunix", *BLOCKS}:
        parser.error(f"no part is named {', '.join(unknown)}")
    os.environ["JAX_PLATFORMS"] = "cpu"
    bench = Bench(args)
    for name, keys in BLOCKS.items():
        if {name, "blocks"} & set(args.parts):
            bench.maxtext(f"MaxText, {name}", f"{TINY} {keys}", 20 + args.turns)
    for mode, keys in MAXTEXT_MODES.items() if "maxtext" in args.parts else ():
        bench.maxtext(f"MaxText, {mode}", f"{TIMED} {keys}", 2 + args.turns)
    if "tunix" in args.parts:
        bench.tunix("Tunix", 2 + args.turns, 8)


if __name__ == "__main__":
    main()
