"""Teaches a model to be brief, by policy gradients: `python own_loop.py [key=value ...]`."""

import statistics
import sys

import hone

QUESTIONS = ["What is a dog?", "What is rain?", "What is a chair?", "What is music?"]
CONFIG = {
    "output_dir": "runs/brief",
    "model": {"source": "HuggingFaceTB/SmolLM2-135M-Instruct", "lora": {"rank": 8}},
    "data": {"chat": True, "max_length": 128},
    "optimizer": {"learning_rate": 1e-3},
    "schedule": {"name": "constant"},
    "train": {"steps": 12},
    "loggers": [],
}

with hone.Loop(CONFIG, *sys.argv[1:]) as loop:
    for step in loop.steps():
        groups = loop.sample(QUESTIONS, 4, max_tokens=24)
        samples = [sample for group in groups for sample in group]
        # A sample that is shorter than its group's mean becomes likelier.
        advantages = [
            statistics.mean(len(other.ids) for other in group) - len(sample.ids)
            for group in groups
            for sample in group
        ]
        loop.forward_backward(samples, weights=advantages)
        loop.step()
        print(f"step {step}: {statistics.mean(len(sample.ids) for sample in samples):.1f} tokens")
