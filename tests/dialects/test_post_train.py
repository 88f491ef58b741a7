"""MaxText's programs for SFT, DPO, distillation and RL."""

import json
import math

import pytest
from support import oracle, policies
from support.dialects import converted, metrics_of, note_on, plan
from support.outside import wheel_of
from support.program import hone, refusal
from support.runs import write_rows

OFFLINE = {"HF_HUB_OFFLINE": "1"}
TEACHER = "teacher_overrides.load_parameters_path=gs://bucket/teacher/0/items"
PROGRAMS = {
    "sft.yml": ("train_sft", "sft", []),
    "dpo.yml": ("train_dpo", "dpo", []),
    "distillation.yml": ("train_distill", "distill", [TEACHER]),
    "rl.yml": ("maxtext.trainers.post_train.rl.train_rl", "grpo", ["model_name=qwen3-0.6b"]),
}


@pytest.fixture(scope="module")
def packaged(tmp_path_factory):
    folder = tmp_path_factory.mktemp("maxtext")
    with wheel_of("maxtext==0.2.7") as wheel:
        wheel.extractall(
            folder, [it for it in wheel.namelist() if it.endswith((".yml", "rl.json"))]
        )
    return folder / "maxtext/configs/post_train"


@pytest.mark.parametrize("file", PROGRAMS)
def test_a_packaged_file_is_built_in_and_plans_as_its_own_job(file, packaged, tmp_path):
    program, task, words = PROGRAMS[file]
    words = [*words, "run_name=a"]
    # From there, the file's path leads to the packaged template.
    theirs = converted(packaged / file, *words, cwd=packaged.parents[2])
    assert theirs["task"] == task
    assert converted("maxtext", program, *words, cwd=tmp_path) == theirs
    assert plan(f"post_train/{file}", *words, cwd=tmp_path, env=OFFLINE)["config"]["task"] == task


def test_no_packaged_file_becomes_another_job(packaged):
    for file in packaged.glob("*.yml"):
        if file.name.startswith(("sft-", "rl_", "lora")):
            refusal("plan", "maxtext", file)
    assert converted(packaged / "distillation-sft.yml", TEACHER)["task"] == "distill"
    assert "distill_beta" in refusal("plan", packaged / "distillation_qwen3_30b_base.yml")
    assert "load_parameters_path" in refusal("plan", packaged / "distillation.yml")
    assert "no config for train_sft" in refusal("maxtext", "train_sft", packaged / "dpo.yml")


def test_the_values_of_rl():
    words = ["model_name=llama3.1-8b", "num_batches=50", "rl.num_iterations=2", "num_epoch=3"]
    native = converted("maxtext", "train_rl", *words, "batch_size=4", "train_fraction=0.5")
    assert native["model"]["source"] == "meta-llama/Llama-3.1-8B"
    assert (native["train"]["steps"], native["data"]["max_rows"]) == (150, 100)
    assert (native["grpo"]["max_new_tokens"], native["grpo"]["beta"]) == (768, 0.08)
    assert (native["optimizer"]["learning_rate"], native["schedule"]["warmup_steps"]) == (3e-6, 15)
    note_on(plan("maxtext", "train_rl", *words, "steps=5", env=OFFLINE), "no effect", "steps")


def test_rl_trains_on_its_template(tmp_path):
    policy = policies.make_policy(tmp_path / "policy")
    (policy / "chat_template.jinja").write_text(
        "{% for m in messages %}{{ m.content }}:{% endfor %}"
    )
    rows = [{"problem": f"{i}+1", "answer": f"So #### {i + 1}"} for i in range(8)]
    for row in rows[::2]:  # As verl has them.
        row["prompt"] = [{"role": "user", "content": row.pop("problem")}]
    rows[0] |= {"prompt": "unasked", "extra_info": {"raw_problem": "0+1"}}
    texts = {
        "SYSTEM_PROMPT": "{{% '\\ {solution_end_token}",
        "TEMPLATE": "{system_prompt}\n{question}",
    }
    (tmp_path / "own.json").write_text(json.dumps(texts))
    words = [
        f"load_parameters_path={policy}",
        f"dataset_name={write_rows(tmp_path / 'a.jsonl', rows)}",
    ]
    words += ["eval_dataset_name=", "data_template_path=own.json", "solution_end_token=]"]
    words += [
        "max_target_length=48",
        "max_prefill_predict_length=40",
        "run_name=a",
        "num_batches=2",
    ]
    hone("maxtext", "train_rl", *words, cwd=tmp_path)
    assert len(metrics_of(tmp_path / "maxtext_output/a")) == 2
    for line in (tmp_path / "maxtext_output/a/completions.jsonl").read_bytes().splitlines():
        prompt = json.loads(line)["prompt"]
        assert prompt[:-3] == "{% '\\ ]\n" and prompt.endswith("+1")


def test_dpo_trains_on_two_whole_texts(tmp_path):
    oracle.make_tokenizer(oracle.make_model(tmp_path / "base", vocab_size=257))
    write_rows(tmp_path / "a.json", [{"good": f"Q{i}: yes", "bad": f"Q{i}: no"} for i in range(8)])
    words = "load_parameters_path=base tokenizer_path=base hf_path=json hf_train_files=a.json "
    words += "hf_eval_files=a.json train_data_columns=[good,bad] max_target_length=32 steps=3 "
    words += "run_name=a dpo.dpo_beta=0.5 learning_rate=1e-3"
    assert converted("maxtext", "train_dpo", *words.split(), cwd=tmp_path)["dpo"]["beta"] == 0.5
    hone("maxtext", "train_dpo", *words.split(), cwd=tmp_path)
    first, *_, last = (line["loss"] for line in metrics_of(tmp_path / "maxtext_output/a"))
    assert first == pytest.approx(math.log(2)) and last < first


def test_lora_takes_the_modules_of_its_pattern():
    words = [
        "maxtext",
        "train_sft",
        "lora.enable_lora=true",
        "lora.lora_rank=8",
        "lora.lora_alpha=4",
    ]
    assert len(converted(*words, "model_name=qwen3-0.6b")["model"]["lora"]["targets"]) == 7
    assert len(converted(*words, "model_name=qwen3-30b-a3b")["model"]["lora"]["targets"]) == 4
    lora = converted(*words, "lora.lora_module_path=.*(query|wo)")["model"]["lora"]
    assert (lora["rank"], lora["alpha"], lora["targets"]) == (8, 4, ["q_proj", "down_proj"])
