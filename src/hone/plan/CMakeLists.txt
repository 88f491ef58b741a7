hone_layer(plan
  SOURCES activations.cpp budget.cpp fit.cpp forecast.cpp hosts.cpp notes.cpp planner.cpp
          resources.cpp
  PUBLIC hone::formats hone::backends hone::data)
target_precompile_headers(hone_plan REUSE_FROM hone_ops)
