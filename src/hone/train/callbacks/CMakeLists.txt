target_sources(hone_train PRIVATE answers.cpp best_score.cpp check_loss.cpp early_stopping.cpp keep_best.cpp
               norms.cpp optimizer_values.cpp profile.cpp rates.cpp registry.cpp samples.cpp
               python_file.cpp python_hooks.cpp shared_adapters.cpp show_model.cpp)
