hone_layer(dialects
  SOURCES dialects.cpp key_table.cpp load.cpp modules.cpp rates.cpp section.cpp translation.cpp
          cerebras/cerebras.cpp cerebras/legacy.cpp cerebras/model.cpp cerebras/optimizer.cpp
          cerebras/sparsity.cpp maxtext/data.cpp maxtext/families.cpp maxtext/layers.cpp maxtext/maxtext.cpp
          maxtext/model.cpp maxtext/named_models.cpp maxtext/optimizer.cpp
          maxtext/packaged.cpp maxtext/post_train.cpp maxtext/rl.cpp pax/pax.cpp tunix/layers.cpp tunix/model.cpp
          tunix/named_models.cpp tunix/optax.cpp tunix/prompts.cpp tunix/reinforcement.cpp
          tunix/tunix.cpp
          axolotl/axolotl.cpp axolotl/data.cpp llamafactory/llamafactory.cpp transformers/datasets.cpp
          transformers/trainer.cpp trl/trl.cpp
  PUBLIC hone::config)
# It runs once, on a page of text.
target_compile_options(hone_dialects PRIVATE -O1)

hone_embed(hone_dialects axolotl/keys.yaml cerebras/keys.yaml llamafactory/keys.yaml maxtext/keys.yaml
           pax/keys.yaml transformers/keys.yaml trl/keys.yaml tunix/keys.yaml)
