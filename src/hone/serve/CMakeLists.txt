# OpenAI's HTTP API on the batching engine.
