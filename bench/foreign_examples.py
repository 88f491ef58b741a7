"""Counts the shipped examples of Axolotl or LLaMA-Factory that become a config of hone's.

The models and data sets that they name are not fetched, so their sizes are not planned.
"""

import argparse
import re
import subprocess
from pathlib import Path

OTHER_FAMILIES = (
    "falcon-h1|falcon-e|jamba|llama-4|mamba|nemotron|kimi-linear|granite4|apertus|arcee|hunyuan|"
    "seed-oss|trinity|minimax|mimo|deepseek-v4|glm_moe_dsa|glm47|mistral4|gemma3n"
)
NOT_TEXT = (
    "unified|vision|[-_]vl|vl[-_]|llava|pixtral|vlm|internvl|ocr|glm46v|voxtral|orpheus|omni|audio"
)
NOT_TRAINING = "/cloud/|accelerate|inference/|merge_lora|tokens_cfg|nlg_eval"
OTHER_ENGINES = "archived|/v1/|megatron|ktransformers"
LEFT_OUT = re.compile("|".join([OTHER_FAMILIES, NOT_TEXT, NOT_TRAINING, OTHER_ENGINES]))
NO_MODEL = "/no-such-model"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("--hone", type=Path, default=Path("build/bin/hone"))
    args = parser.parse_args()
    found = (it.relative_to(args.checkout) for it in args.checkout.glob("examples/**/*.y*ml"))
    files = sorted(it for it in found if not LEFT_OUT.search(str(it)))
    taken = 0
    for file in files:
        # The whole config is read before the model is looked for.
        command = [args.hone.resolve(), "data", file, f"model.source={NO_MODEL}"]
        result = subprocess.run(
            command, cwd=args.checkout, capture_output=True, text=True, check=False
        )
        error = result.stderr.partition("error: ")[2].strip()
        if error.startswith(NO_MODEL):
            taken += 1
        else:
            print(error)
    print(f"{taken} of {len(files)}")


if __name__ == "__main__":
    main()
