"""A short run of each task that has a head, a critic, labels or tools, for every back end."""

from support import agents, policies
from support.runs import Run, merged

NAMES = ["kto", "reward", "classifier", "value head", "critic", "tools"]
JUDGED = [{"prompt": "p" * i, "completion": "c" * (5 - i), "label": i % 2} for i in range(1, 5)]
PAIRS = [{"prompt": "p" * i, "chosen": "c" * i, "rejected": "rr"} for i in range(1, 5)]
TEXTS = [{"text": "t" * i, "label": i % 3} for i in range(1, 5)]


def make_run(task, folder, policy, name, **sections):
    sections = merged(sections, {"train": {"steps": 2}})
    if task == "tools":
        agent = folder / "agent"
        source = agent if agent.exists() else agents.make_agent(agent)
        grpo = {"max_turns": 2, "beta": 0}
        return agents.agent_run(folder, source, name=name, grpo=grpo, **sections)
    if task in ("value head", "critic"):
        (folder / "rewards.py").write_text(policies.SHARE_OF_LETTERS)
        ppo = {"rewards": str(folder / "rewards.py"), "max_new_tokens": 6, "dual_clip": 3}
        ppo |= {"critic": {"lora": {"rank": 2}}} if task == "critic" else {"entropy_weight": 0.5}
        return Run(folder, name, policy, policies.PROMPTS, task="ppo", ppo=ppo, **sections)
    rows = {"kto": JUDGED, "reward": PAIRS, "classifier": TEXTS}[task]
    return Run(folder, name, policy, rows, task="kto" if task == "kto" else "reward", **sections)
