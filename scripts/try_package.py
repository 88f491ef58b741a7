"""What a wheel could lack: Parquet, a mesh, callables and jobs. check-install runs this."""

import importlib
import os
import tempfile
from typing import Any

import hone

torch = importlib.import_module("torch")
pyarrow = importlib.import_module("pyarrow")
parquet = importlib.import_module("pyarrow.parquet")

os.chdir(tempfile.mkdtemp(dir="."))
os.environ["XDG_STATE_HOME"] = os.path.abspath("state")  # For the job's record.
rows = [{"text": f"{number} and {number + 1}"} for number in range(16)]
parquet.write_table(pyarrow.Table.from_pylist(rows), "rows.parquet")
shape = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1}
config: dict[str, Any] = {
    "model": {"architecture": shape | {"model_type": "llama", "num_attention_heads": 2}},
    "tokenizer": {"source": "bytes"},
    "train": {"steps": 3, "precision": "fp32"},
}

alone = hone.Trainer(config, data={"train": "rows.parquet"}, output_dir="alone").fit()
losses: list[float] = []
hone.Trainer(
    config,
    data={"train": rows},
    output_dir="mesh",
    mesh={"dp": 2},
    loggers=[lambda run, metrics: losses.append(metrics["loss"])],
).fit()
torch.testing.assert_close(losses, [line["loss"] for line in alone.metrics], rtol=1e-5, atol=0)

hone.jobs.submit(config, data={"train": rows}, output_dir="job").wait(timeout=300)
assert hone.Result("job").metrics[-1]["loss"] == alone.metrics[-1]["loss"]

weight = torch.ones(3, requires_grad=True)
weight.square().sum().backward()
assert weight.grad.tolist() == [2, 2, 2]
