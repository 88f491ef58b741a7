"""The real configs in ../shared/corpus, whose SOURCES.md gives each one's size."""

import math

import pytest
from support.dialects import SHRUNK, corpus, metrics_of, plan
from support.program import ROOT, hone, refusal

SIZES = {
    "cerebras/gpt2/params_gpt2_small.yaml": 125_226_240,
    "cerebras/gpt3/111m.yaml": 111_050_496,
    "cerebras/gpt3/111m_mup.yaml": 111_050_496,
    "cerebras/gpt3/params_gpt3_xl.yaml": 1_315_723_264,
    "cerebras/gpt3/params_gpt3_125m_rigl75.yaml": 125_226_240,
    "cerebras/llama/params_llama2_7b.yaml": 6_738_415_616,
    "cerebras/llama/params_llama3p2_1b_msl_8k.yaml": 1_235_814_400,
    "cerebras/llama/params_llama3p1_70b_msl_8k.yaml": 70_553_706_496,
    "cerebras/mistral/params_mistral_7B_msl128k.yaml": 7_241_732_096,
    "cerebras/gemma2/params_gemma2_9b_msl8k.yaml": 9_241_705_984,
    "cerebras/mixtral/params_moe_111M_base.yaml": 251_222_272,  # By the Model Zoo's layers.
    "maxtext/base.yml": 1_104_218_112,
    "maxtext/models/llama2-7b.yml": 6_738_415_616,
    "maxtext/models/llama3.1-8b.yml": 8_030_261_248,
    "maxtext/models/mistral-7b.yml": 7_241_732_096,
    "maxtext/models/gemma-2b.yml": 2_506_434_560,
    "maxtext/models/gemma2-2b.yml": 2_614_636_800,
    "maxtext/models/gemma3-4b.yml": 3_880_099_328,
    "maxtext/models/qwen2.5-1.5b.yml": 1_543_714_304,
    "maxtext/models/qwen3-0.6b.yml": 596_049_920,
    "maxtext/models/mixtral-8x7b.yml": 46_702_792_704,
    "maxtext/models/qwen3-30b-a3b.yml": 30_532_122_624,
    "tunix/base_config.yaml": 8_030_261_248,
    "tunix/sft/gemma2_2b.yaml": 2_614_636_800,
    "tunix/grpo/llama3.2_1b.yaml": 1_235_814_400,
    "tunix/grpo/gemma2_2b.yaml": 2_614_636_800,
    "tunix/grpo/gemma3_1b.yaml": 999_885_952,
}
OFFLINE = {"HF_HUB_OFFLINE": "1"}


def words_for(name):
    if "/models/" in name:
        return [corpus("maxtext/base.yml"), f"model_name={corpus(name).stem}"]
    if name.startswith("tunix/") and "base" not in name:
        return [corpus("tunix/base_config.yaml"), f"override_config_file={corpus(name)}"]
    return [corpus(name)]


@pytest.mark.parametrize(("name", "size"), SIZES.items())
def test_it_plans_offline_and_trains_when_shrunk(name, size, tmp_path):
    words = words_for(name)
    assert plan(*words, env=OFFLINE, cwd=tmp_path)["parameters"] == size
    small = [*SHRUNK, "output_dir=run"]
    if "/grpo/" in name:
        small += ["grpo.max_new_tokens=4"]
    hone("train", *words, *small, env=OFFLINE, cwd=tmp_path)
    losses = [line["loss"] for line in metrics_of(tmp_path / "run")]
    assert len(losses) == 2 and all(map(math.isfinite, losses))


@pytest.mark.parametrize("name", [name for name in SIZES if "/models/" in name or "tunix/" in name])
def test_the_base_files_and_the_table_of_models_are_built_in(name, tmp_path):
    words = words_for(name)
    extra = ["run_name=a"] * ("maxtext" in name)
    with_files = hone("convert", *words, *extra).stdout
    without = hone("convert", words[0].name, *words[1:], *extra, cwd=tmp_path).stdout
    assert without == with_files


def test_an_encoder_is_refused_by_name():
    assert "encoder" in refusal("plan", corpus("cerebras/bert/bert_base_MSL128.yaml"))


@pytest.mark.parametrize("name", ["cerebras/gpt3/111m_mup.yaml", "tunix/grpo/gemma2_2b.yaml"])
def test_the_converted_file_is_the_same_config(name, tmp_path):
    hone("convert", *words_for(name), "-o", "native.yaml", cwd=tmp_path)
    native = plan("native.yaml", cwd=tmp_path)
    assert native["config"] == plan(*words_for(name), cwd=tmp_path)["config"]
    assert "dialect" not in native
    assert "--force" in refusal("convert", *words_for(name), "-o", "native.yaml", cwd=tmp_path)


def test_the_page_of_keys_is_current():
    assert (ROOT / "docs/reference/dialect-keys.md").read_text() == hone(
        "schema", "--dialects"
    ).stdout
