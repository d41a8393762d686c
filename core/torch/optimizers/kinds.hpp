// The classes of LibTorch's own optimizers.
#pragma once

#include <torch/optim/adagrad.h>
#include <torch/optim/adam.h>
#include <torch/optim/adamw.h>
#include <torch/optim/lbfgs.h>
#include <torch/optim/rmsprop.h>
#include <torch/optim/sgd.h>

namespace looptap {

template <class ClassType, class OptionsType, class StateType>
struct OptimizerKind {
  using Class = ClassType;
  using Options = OptionsType;
  using State = StateType;
  const char* name;
};

/// Calls `visit` with each of LibTorch's, until it returns true.
template <class Visit>
bool visit_kinds(const Visit& visit) {
  using namespace torch::optim;
  return visit(OptimizerKind<SGD, SGDOptions, SGDParamState>{"SGD"}) ||
         visit(OptimizerKind<Adam, AdamOptions, AdamParamState>{"Adam"}) ||
         visit(OptimizerKind<AdamW, AdamWOptions, AdamWParamState>{"AdamW"}) ||
         visit(OptimizerKind<RMSprop, RMSpropOptions, RMSpropParamState>{"RMSprop"}) ||
         visit(OptimizerKind<Adagrad, AdagradOptions, AdagradParamState>{"Adagrad"}) ||
         visit(OptimizerKind<LBFGS, LBFGSOptions, LBFGSParamState>{"LBFGS"});
}

inline bool is_libtorchs(const torch::optim::Optimizer& optimizer) {
  return visit_kinds(
      [&]<class Kind>(const Kind&) { return typeid(optimizer) == typeid(typename Kind::Class); });
}

/// Whether it is one of LibTorch's own, or derives from one.
inline bool can_save(const torch::optim::Optimizer& optimizer) {
  return visit_kinds([&]<class Kind>(const Kind&) {
    return dynamic_cast<const typename Kind::Class*>(&optimizer) != nullptr;
  });
}

}  // namespace looptap
