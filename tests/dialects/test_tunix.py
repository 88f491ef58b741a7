import json

import pytest
import torch
from safetensors.torch import load_file
from support import agents, oracle
from support.dialects import SHRUNK, converted, corpus, metrics_of, note_on, plan
from support.program import hone, refusal
from support.runs import write_rows

PEFT = ["tunix", "peft_main", "base_config.yaml"]
DOCUMENTED = [
    *["model_config.model_name=qwen2.5-0.5b", "model_config.model_id=Qwen/Qwen2.5-0.5B"],
    *["model_config.model_source=huggingface", "model_config.mesh.shape=(2,2)"],
    *["model_config.mesh.axis_names=('fsdp','tp')", "model_config.lora_config.rank=16"],
    *["model_config.lora_config.alpha=2.0", "model_config.lora_config.weight_qtype=nf4"],
    "model_config.lora_config.tile_size=256",
    "model_config.lora_config.module_path=.*q_proj|.*gate_proj",
    *["tokenizer_config.tokenizer_path=Qwen/Qwen2.5-0.5B", "dataset_name=Helsinki-NLP/opus-100"],
]


def gemma_lora(pattern):
    words = ["model_config.model_id=google/gemma-2-2b-it", "model_config.model_name=gemma2-2b-it"]
    keys = {"rank": 2, "alpha": 4, "module_path": pattern}
    return words + [f"model_config.lora_config.{key}={value}" for key, value in keys.items()]


def local_model(folder, family):
    oracle.make_model(folder / "base", family, vocab_size=257, max_position_embeddings=512)
    pairs = [{"translation": {"en": "cat " * (i % 5 + 1), "fr": f"chat {i}"}} for i in range(9)]
    pairs[1]["translation"]["en"] *= 99
    write_rows(folder / "pairs.jsonl", pairs)
    words = ["model.source=base", "tokenizer.source=base", "data.train=pairs.jsonl"]
    words += ["output_dir=run", "batch_size=3", "train.precision=fp32"]
    return oracle.make_tokenizer(folder / "base"), pairs, words


def test_the_documented_command_plans_without_a_download():
    planned = plan(*PEFT, *DOCUMENTED, env={"HF_HUB_OFFLINE": "1"})
    assert planned["parameters"] == 494_032_768
    assert planned["trainable_parameters"] == 24 * 16 * (896 + 896 + 896 + 4864)
    assert planned["config"]["model"]["quantize"]["block_size"] == 256
    note_on(planned, "mesh of 4 devices is replaced")


def test_the_documented_command_trains_another_model(tmp_path):
    *_, words = local_model(tmp_path, "qwen2")
    words += ["model_config.model_display=true", "model.quantize.block_size=16"]
    log = hone(*PEFT, *DOCUMENTED, *words, cwd=tmp_path).stderr
    assert "self_attn.q_proj" in log
    adapter = json.loads((tmp_path / "run/final/adapter_config.json").read_text())
    assert sorted(adapter["target_modules"]) == ["gate_proj", "q_proj"]


def test_rows_and_steps_are_tunixs(tmp_path):
    tokenizer, pairs, words = local_model(tmp_path, "llama")
    words += ["optimizer_config.opt_type=adamw", "optimizer_config.learning_rate=1e-2"]
    hone(*PEFT, *words, cwd=tmp_path)

    rows = []
    for pair in [pairs[0], *pairs[2:7]]:  # The long row and the short last batch are dropped.
        english, french = pair["translation"].values()
        prompt = tokenizer.encode(f"Translate this into French:\n{english}\n")
        answer = [*tokenizer.encode(french), tokenizer.eos_token_id]
        rows.append({"input_ids": prompt + answer, "labels": [-100] * len(prompt) + answer})
    model, losses = oracle.load_model(tmp_path / "base"), []
    optimizer = torch.optim.AdamW(model.parameters(), 1e-2, weight_decay=1e-4)
    for batch in (rows[:3], rows[3:]):
        loss = model(**oracle.padded(batch)).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    assert [it["loss"] for it in metrics_of(tmp_path / "run")] == pytest.approx(losses, rel=1e-4)


def test_gemmas_keys_and_values_share_one_a(tmp_path):
    words = gemma_lora(".*kv_einsum")
    assert plan(*PEFT, *words)["trainable_parameters"] == 26 * 2 * (2304 + 2 * 1024)
    hone(*PEFT, *words, *local_model(tmp_path, "gemma2")[2], "train.steps=4", cwd=tmp_path)
    saved = load_file(tmp_path / "run/final/adapter_model.safetensors")
    name = "base_model.model.model.layers.1.self_attn.{}_proj.lora_{}.weight".format
    assert len(saved) == 8 and torch.equal(saved[name("k", "A")], saved[name("v", "A")])
    assert saved[name("k", "B")].any() and saved[name("v", "B")].any()


def test_grpo_calls_every_function_of_a_reward_file(tmp_path):
    *_, words = local_model(tmp_path, "llama")
    write_rows(tmp_path / "sums.jsonl", [{"question": "1+1?", "answer": "So #### 1,002"}] * 6)
    (tmp_path / "mine.py").write_text(
        "def right(prompts, completions, answer, **_):\n"
        "    assert prompts[0].endswith('1+1?<end_of_turn>\\n<start_of_turn>model')\n"
        "    return [float(it) for it in answer]\n"
        "def more(prompts, completions, **_):\n"
        "    return [0.5] * len(completions)\n"
    )
    words += ["data.train=sums.jsonl", "reward_functions=[mine.py]", "train.steps=2"]
    words += ["rollout_config.total_generation_steps=4", "rollout_config.max_prompt_length=400"]
    words += [f"override_config_file={corpus('tunix/grpo/llama3.2_1b.yaml')}"]
    hone("tunix", "grpo_main", "base_config.yaml", *words, cwd=tmp_path)
    assert [line["reward"] for line in metrics_of(tmp_path / "run")] == [1002.5] * 2


def test_the_plan_names_the_override_that_gives_the_codes_behaviour():
    planned = plan(*PEFT)
    assert planned["config"]["optimizer"]["max_grad_norm"] == 0.1
    assert "optimizer.max_grad_norm=0" in note_on(planned, "max_grad_norm")
    assert "schedule.name=constant optimizer.learning_rate=1e-05" in note_on(
        planned, "schedule_type:"
    )
    literal = ["optimizer.max_grad_norm=0", "schedule.name=constant"]
    assert not [note for note in plan(*PEFT, *literal)["notes"] if "docs say" in note]


def test_an_empty_source_is_a_local_folder(tmp_path):
    oracle.make_model(tmp_path / "base")
    planned = plan(
        *PEFT,
        "model_config.model_source=",
        "model_config.model_path=base",
        "max_target_length=32",
        cwd=tmp_path,
    )
    assert planned["config"]["model"]["source"] == "base"
    note_on(planned, "model_source", "docs say")


def test_an_orbax_gemma_becomes_its_safetensors():
    planned = plan(*PEFT, f"override_config_file={corpus('tunix/sft/gemma2_2b.yaml')}")
    assert planned["config"]["model"]["source"].startswith("kaggle://google/gemma-2/transformers/")
    note_on(planned, "Orbax")


def test_layers(tmp_path):
    (tmp_path / ".env").write_text("# sizes\nT_BATCH_SIZE=4\nT_MAX_TARGET_LENGTH=50\n")
    (tmp_path / "own.yaml").write_text("optimizer_config: {opt_type: sgd, learning_rate: 1}\n")
    words = [*PEFT, "override_config_file=own.yaml", "optimizer_config.learning_rate=2"]
    native = converted(*words, cwd=tmp_path, env={"T_MAX_TARGET_LENGTH": "60"})
    assert (native["data"]["batch_size"], native["data"]["max_length"]) == (4, 60)
    # The section is replaced whole, so the base file's schedule and clipping are gone.
    expected = {"name": "sgd", "learning_rate": 2, "max_grad_norm": 0}
    assert native["optimizer"].items() >= expected.items()
    assert "T_BATCH_SIZE" in refusal("plan", *words, "batch_size=2", cwd=tmp_path)
    assert "T_BATCH" in refusal("plan", *PEFT, env={"T_BATCH": "2"})


def test_an_unknown_key_is_an_error_only_at_the_top():
    assert "did you mean `batch_size`" in refusal(*PEFT, "batchsize=2")
    note_on(plan(*PEFT, "model_config.use_flash_attn=true"), "use_flash_attn:", "unknown key")
    assert "matches no module" in refusal(*PEFT, *gemma_lora("q_einsum"))


def test_ppo_main_plans_offline_and_trains_a_critic_of_its_own(tmp_path):
    (tmp_path / "ppo.yaml").write_text(
        "model_config: {model_name: llama3.2-1b, model_id: meta-llama/Llama-3.2-1B}\n"
        "critic_model_config:\n  lora_config: {rank: 2, alpha: 4, module_path: .*q_proj}\n"
        "ppo_config: {gamma: 0.9, gae_lambda: 0.8, epsilon_c: 3, entropy_coef: 0.1}\n"
        "dataset_name: gsm8k\ndata_source: tfds\nbatch_size: 2\n"
        "rl_training_config:\n  max_steps: 2\n  eval_every_n_steps: 9\n"
        "  actor_optimizer_config: {opt_type: adamw, learning_rate: 1e-6}\n"
        "  critic_optimizer_config: {opt_type: sgd, learning_rate: 1e-3}\n"
    )
    words = ["tunix", "ppo_main", "base_config.yaml", "override_config_file=ppo.yaml"]
    ppo = plan(*words, env={"HF_HUB_OFFLINE": "1"}, cwd=tmp_path)["config"]["ppo"]
    assert (ppo["gamma"], ppo["gae_lambda"], ppo["dual_clip"]) == (0.9, 0.8, 3)
    assert ppo["entropy_weight"] == 0.1
    assert (ppo["critic"]["lora"]["rank"], ppo["critic_optimizer"]["name"]) == (2, "sgd")
    hone(*words, *SHRUNK, "ppo.max_new_tokens=4", "output_dir=run", cwd=tmp_path)
    assert all("value_loss" in line for line in metrics_of(tmp_path / "run"))


def test_an_agentic_config_plays_its_environment_on_the_rows_of_its_module(tmp_path):
    agents.make_agent(tmp_path / "base", ["x", "y"])
    (tmp_path / "game.py").write_text(
        "def create_dataset(count):\n"
        "    return [{'prompts': '', 'prize': 3}] * count\n"
        "class Game:\n"
        "    def __init__(self, task, rounds):\n"
        "        self.prize, self.left = task['prize'], rounds\n"
        "    def reset(self):\n"
        "        return 'Go', {}\n"
        "    def step(self, action):\n"
        "        self.left -= 1\n"
        "        return 'More', self.prize, self.left == 0, {}\n"
    )
    words = ["data_module=game", "data_config.count=4", "env_class_path=game.Game"]
    words += ["env_kwargs.rounds=2", "batch_size=2", "num_batches=2", "train_fraction=1.0"]
    words += ["rl_training_config.max_steps=2", "reward_functions=[]", "output_dir=run"]
    words += ["training_mode=agentic_grpo", "rl_training_config.eval_every_n_steps=9"]
    words += ["rl_training_config.actor_optimizer_config={opt_type: sgd, learning_rate: 0.1}"]
    words += ["model.source=base", "tokenizer.source=base", "grpo.max_new_tokens=200"]
    hone("tunix", "grpo_main", "base_agentic_config.yaml", *words, cwd=tmp_path)
    assert [(it["turns"], it["reward"]) for it in metrics_of(tmp_path / "run")] == [(2, 6)] * 2
