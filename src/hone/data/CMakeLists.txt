add_subdirectory(readers)

find_package(Threads REQUIRED)

hone_layer(data
  SOURCES batching.cpp cache.cpp column_watch.cpp columns.cpp combine.cpp content.cpp dataset.cpp
          derive.cpp direct_rows.cpp documents.cpp encode.cpp labels.cpp lanes.cpp packer.cpp paths.cpp preferences.cpp preview.cpp
          prompting.cpp prompts.cpp python_rows.cpp questions.cpp sampler.cpp settings.cpp source.cpp splits.cpp store.cpp
          tokenizers.cpp user_prompt.cpp
          stream/shard_cache.cpp stream/shard_stream.cpp stream/stream.cpp
  PUBLIC hone::base hone::config hone::text
  PRIVATE hone::data_readers hone::hub Threads::Threads)

hone_embed(hone_data python_rows.py)
