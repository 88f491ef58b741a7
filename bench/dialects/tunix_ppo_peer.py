"""Runs Tunix's PPO learner as ppo_main does: `tunix_ppo_peer.py FOLDER METRICS`.

FOLDER/peer.json has the model, the prompts and the keys. If it has `samples` too, they take the
place of Tunix's own, and their rewards that of the length's.
"""

import dataclasses
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
import optax
import transformers
from flax import nnx
from tunix.cli.utils import model as model_utils
from tunix.rl import rl_cluster
from tunix.rl.ppo import ppo_learner
from tunix.rl.rollout import base_rollout
from tunix.utils import mesh as meshes
from tunix_peer import load_model


def make_critic(model: Any) -> Any:
    """With a head of zeros, as hone's. Tunix's own makers need an untied head, or a Gemma."""
    model.config = dataclasses.replace(model.config, weight_tying=False)
    zeros = nnx.initializers.zeros_init()
    model.lm_head = nnx.Linear(
        model.config.embed_dim, 1, use_bias=False, kernel_init=zeros, rngs=nnx.Rngs(0)
    )
    return model


def replay(rollouts: Iterator[Any], keys: Any, tokenizer: Any, prompts: list[str]) -> Any:
    samples = next(rollouts)
    ids = [tokenizer(str(prompt))["input_ids"] for prompt in np.ravel(prompts)]
    padded = [[tokenizer.pad_token_id] * (keys["prompt_length"] - len(it)) + it for it in ids]
    return base_rollout.RolloutOutput(
        text=[str(sample["reward"]) for sample in samples],
        logits=None,
        tokens=[np.array(sample["ids"]) for sample in samples],
        left_padded_prompt_tokens=np.array(padded),
        logprobs=None,
    )


def watch(trainer: Any, log: Any, figures: dict[str, float], name: str) -> None:
    """Logs a line once both models have taken their step."""
    buffer = trainer._buffer_metrics

    def note(*arguments: Any, **named: Any) -> Any:
        loss = named["loss"]
        figures[name] = float(loss.compute() if hasattr(loss, "compute") else loss)
        jax.block_until_ready(nnx.state(trainer.model))
        log.write(json.dumps({**figures, "tokens": 1}) + "\n" if name == "value_loss" else "")
        return buffer(*arguments, **named)

    trainer._buffer_metrics = note


def main() -> None:
    keys = json.loads(Path(sys.argv[1], "peer.json").read_text())
    source, mesh = Path(keys["source"]), meshes.create_mesh((1, 1), ("fsdp", "tp"))
    tokenizer = transformers.AutoTokenizer.from_pretrained(source)
    with mesh:
        reference, actor, critic = (load_model(source, mesh) for _ in range(3))
        critic = make_critic(critic)
        if lora := keys.get("lora"):
            actor = model_utils.apply_lora_to_model(reference, mesh, lora)
            critic = model_utils.apply_lora_to_model(critic, mesh, lora)
    rule, size = getattr(optax, keys["optimizer"]), keys["batch_size"]
    training = rl_cluster.RLTrainingConfig(
        actor_optimizer=rule(keys["rate"]),
        critic_optimizer=rule(keys["critic_rate"]),
        eval_every_n_steps=1000,
        max_steps=keys["steps"],
        mini_batch_size=size,
        train_micro_batch_size=size,
    )
    rollout = base_rollout.RolloutConfig(
        max_tokens_to_generate=keys["new_tokens"],
        max_prompt_length=keys["prompt_length"],
        kv_cache_size=keys["prompt_length"] + keys["new_tokens"],
        temperature=1.0,
        top_p=1.0,
    )
    roles = [getattr(rl_cluster.Role, it) for it in ("ACTOR", "CRITIC", "REFERENCE", "ROLLOUT")]
    cluster = rl_cluster.ClusterConfig(
        role_to_mesh=dict.fromkeys(roles, mesh), training_config=training, rollout_config=rollout
    )
    engine = rl_cluster.RLEngine(
        actor=actor, critic=critic, reference=reference, tokenizer=tokenizer, cluster_config=cluster
    )
    if "samples" in keys:
        rollouts = iter(keys["samples"])
        engine.generate = lambda prompts, **_: replay(rollouts, keys, tokenizer, prompts)

    def reward(completions: list[str], **_: Any) -> list[float]:
        return [float(text) if "samples" in keys else len(text) % 7 for text in completions]

    learner = ppo_learner.PPOLearner(engine, ppo_learner.PPOConfig(**keys["ppo"]), reward)
    prompts = keys["prompts"]
    with Path(sys.argv[2]).open("w", buffering=1) as log, mesh:
        figures: dict[str, float] = {}
        watch(engine.actor_trainer, log, figures, "loss")
        watch(engine.critic_trainer, log, figures, "value_loss")
        learner.train([{"prompts": prompts[i : i + size]} for i in range(0, len(prompts), size)])
    if "samples" in keys:
        final = np.asarray(engine.actor_trainer.model.final_norm.w[...]).tolist()
        Path(sys.argv[1], "final_norm.json").write_text(json.dumps(final))


if __name__ == "__main__":
    main()
