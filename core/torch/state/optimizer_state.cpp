#include "torch/state/optimizer_state.hpp"

#include "torch/optimizers/kinds.hpp"

namespace looptap::state {
namespace {

using torch::optim::Optimizer;

/// The accessors that are not const would count as the program's use of the optimizer.
struct Members : Optimizer {
  static auto& groups(Optimizer& optimizer) { return optimizer.*(&Members::param_groups_); }
  static auto& states(Optimizer& optimizer) { return optimizer.*(&Members::state_); }
};

/// Calls `use` with the OptimizerKind of the optimizer's class, or of its base.
template <class Use>
void with_kind(const torch::optim::Optimizer& optimizer, const Use& use) {
  const bool is_known = visit_kinds([&]<class Kind>(const Kind& kind) {
    const bool matches = dynamic_cast<const typename Kind::Class*>(&optimizer) != nullptr;
    if (matches) use(kind);
    return matches;
  });
  if (is_known) return;
  throw Error(
      "a checkpoint cannot hold a " + c10::demangle(typeid(optimizer).name()) +
      ", which is none of LibTorch's optimizers; give its state to looptap::watch_state instead");
}

/// Calls `visit(name, field)` for each field of an optimizer's options or state, under Python's
/// name. No two of the classes mean different things by one name.
template <class Owner, class Visit>
void visit_fields(Owner& owner, const Visit& visit) {
#define LOOPTAP_FIELD(name) \
  if constexpr (requires { owner.name(); }) visit(#name, owner.name());
  // clang-format off
  LOOPTAP_FIELD(lr) LOOPTAP_FIELD(momentum) LOOPTAP_FIELD(dampening) LOOPTAP_FIELD(weight_decay)
  LOOPTAP_FIELD(nesterov) LOOPTAP_FIELD(betas) LOOPTAP_FIELD(eps) LOOPTAP_FIELD(amsgrad)
  LOOPTAP_FIELD(alpha) LOOPTAP_FIELD(centered) LOOPTAP_FIELD(lr_decay)
  LOOPTAP_FIELD(initial_accumulator_value) LOOPTAP_FIELD(max_iter) LOOPTAP_FIELD(max_eval)
  LOOPTAP_FIELD(tolerance_grad) LOOPTAP_FIELD(tolerance_change) LOOPTAP_FIELD(history_size)
  LOOPTAP_FIELD(line_search_fn)

  LOOPTAP_FIELD(step) LOOPTAP_FIELD(momentum_buffer) LOOPTAP_FIELD(exp_avg) LOOPTAP_FIELD(exp_avg_sq)
  LOOPTAP_FIELD(max_exp_avg_sq) LOOPTAP_FIELD(square_avg) LOOPTAP_FIELD(grad_avg) LOOPTAP_FIELD(sum)
  LOOPTAP_FIELD(func_evals) LOOPTAP_FIELD(n_iter) LOOPTAP_FIELD(t) LOOPTAP_FIELD(prev_loss)
  LOOPTAP_FIELD(d) LOOPTAP_FIELD(H_diag) LOOPTAP_FIELD(prev_flat_grad) LOOPTAP_FIELD(old_dirs)
  LOOPTAP_FIELD(old_stps) LOOPTAP_FIELD(ro) LOOPTAP_FIELD(al)
  // clang-format on
#undef LOOPTAP_FIELD
}

template <class T>
c10::IValue field_to_value(const T& field) {
  if constexpr (requires { field.has_value(); }) {
    return field ? field_to_value(*field) : c10::IValue();
  } else if constexpr (requires { field.front().defined(); }) {
    return std::vector<at::Tensor>(field.begin(), field.end());
  } else {
    return field;
  }
}

/// Tensors go to the device of `like`.
template <class T>
void field_from_value(T& field, const c10::IValue& value, const at::Tensor& like) {
  if constexpr (requires { field.has_value(); }) {
    field.reset();
    if (!value.isNone()) field_from_value(field.emplace(), value, like);
  } else if constexpr (std::is_same_v<T, at::Tensor>) {
    if (value.isNone()) return;
    field =
        loaded(value.toTensor())
            .to(like.device(), like.scalar_type(), false, /*copy=*/!is_deferred(value.toTensor()));
  } else if constexpr (requires { field.front().defined(); }) {
    for (const c10::IValue& item : value.toListRef())
      field_from_value(field.emplace_back(), item, like);
  } else {
    field = value.to<T>();
  }
}

template <class Owner>
Dict fields_to_dict(Owner& owner) {
  Dict dict = make_dict();
  visit_fields(owner, [&](const char* name, const auto& field) {
    const c10::IValue value = field_to_value(field);
    if (!value.isTensor() || value.toTensor().defined()) dict.insert(name, value);
  });
  return dict;
}

template <class Owner>
void fields_from_dict(Owner& owner, const c10::IValue& dict, const at::Tensor& like) {
  visit_fields(owner, [&](const char* name, auto& field) {
    field_from_value(field, entry_of(dict, name), like);
  });
}

/// Those that the run does not know go by their place.
std::vector<std::pair<std::string, at::Tensor>> named_group(
    const torch::optim::OptimizerParamGroup& group, const NameOf& name_of, std::int64_t& place) {
  std::vector<std::pair<std::string, at::Tensor>> named;
  for (const at::Tensor& parameter : group.params()) {
    const std::string name = name_of(parameter);
    named.emplace_back(name.empty() ? std::to_string(place) : name, parameter);
    ++place;
  }
  return named;
}

template <class Kind>
Dict dict_for(const Kind& kind, Optimizer& optimizer, const NameOf& name_of) {
  Dict states = make_dict();
  List groups = make_list();
  std::int64_t place = 0;
  for (torch::optim::OptimizerParamGroup& group : Members::groups(optimizer)) {
    std::vector<std::int64_t> places;
    std::vector<std::string> names;
    std::int64_t next = place;
    for (const auto& [name, parameter] : named_group(group, name_of, place)) {
      const auto state = Members::states(optimizer).find(parameter.unsafeGetTensorImpl());
      if (state != Members::states(optimizer).end()) {
        states.insert(next, fields_to_dict(dynamic_cast<typename Kind::State&>(*state->second)));
      }
      places.push_back(next++);
      names.push_back(name);
    }
    Dict entry = fields_to_dict(dynamic_cast<typename Kind::Options&>(group.options()));
    entry.insert("params", places);
    entry.insert("param_names", names);
    groups.push_back(entry);
  }
  Dict dict = make_dict();
  dict.insert("state", states);
  dict.insert("param_groups", groups);
  dict.insert("type", kind.name);
  return dict;
}

template <class State>
void plan_state(Restoration& restoration, const c10::IValue& saved, Optimizer& optimizer,
                const std::string& name, const at::Tensor& parameter) {
  if (saved.isNone()) return;
  for (const auto& entry : saved.toGenericDict()) {
    // L-BFGS keeps one state for all its parameters.
    if (!entry.value().isTensor() || std::is_same_v<State, torch::optim::LBFGSParamState>) continue;
    if (!restoration.fits(entry.value(), parameter,
                          c10::str("the optimizer's ", entry.key(), " for '", name, "'")))
      return;
  }
  restoration.plan([&optimizer, parameter, saved] {
    auto state = std::make_unique<State>();
    fields_from_dict(*state, saved, parameter);
    Members::states(optimizer)[parameter.unsafeGetTensorImpl()] = std::move(state);
  });
}

template <class Kind>
void plan_for(const Kind& kind, Restoration& restoration, const c10::IValue& saved,
              Optimizer& optimizer, const NameOf& name_of, GroupsRestored restored) {
  const std::size_t first_group = restored.state;
  const std::string type = entry_of(saved, "type").toStringRef();
  const List groups = entry_of(saved, "param_groups").toList();
  // Groups that come late may arrive together with ones that are new in this step.
  const bool has_too_many =
      restored.options == 0 && groups.size() < Members::groups(optimizer).size();
  if (type != kind.name || has_too_many) {
    restoration.refuse(c10::str("the file's optimizer is ", type, " with ", groups.size(),
                                " groups, and the program's is ", kind.name, " with ",
                                Members::groups(optimizer).size()));
    return;
  }
  if (first_group == 0) restoration.plan([&optimizer] { Members::states(optimizer).clear(); });
  std::int64_t place = 0;
  for (std::size_t i = 0; i < first_group; ++i)
    place += std::ssize(Members::groups(optimizer)[i].params());
  for (std::size_t i = first_group; i < std::min(groups.size(), Members::groups(optimizer).size());
       ++i) {
    auto& options = dynamic_cast<typename Kind::Options&>(Members::groups(optimizer)[i].options());
    auto changed = options;
    fields_from_dict(changed, groups[i], {});
    if (i >= restored.options) restoration.plan([&options, changed] { options = changed; });

    std::map<std::string, c10::IValue> states;
    const List names = entry_of(groups[i], "param_names").toList();
    const List places = entry_of(groups[i], "params").toList();
    for (std::size_t j = 0; j < names.size(); ++j) {
      states[names.get(j).toStringRef()] = entry_of(entry_of(saved, "state"), places.get(j));
    }
    for (const auto& [name, parameter] :
         named_group(Members::groups(optimizer)[i], name_of, place)) {
      if (const auto state = states.extract(name)) {
        plan_state<typename Kind::State>(restoration, state.mapped(), optimizer, name, parameter);
      } else {
        restoration.refuse("the file's optimizer does not update '" + name + "'");
      }
    }
    for (const auto& [name, state] : states)
      restoration.refuse("the program's optimizer does not update '" + name + "'");
  }
}

}  // namespace

Dict optimizer_dict(Optimizer& optimizer, const NameOf& name_of) {
  Dict dict = make_dict();
  with_kind(optimizer, [&](const auto& kind) { dict = dict_for(kind, optimizer, name_of); });
  return dict;
}

void plan_optimizer(Restoration& restoration, const c10::IValue& saved, Optimizer& optimizer,
                    const NameOf& name_of, GroupsRestored restored) {
  with_kind(optimizer, [&](const auto& kind) {
    plan_for(kind, restoration, saved, optimizer, name_of, restored);
  });
}

std::size_t restore_options(const c10::IValue& saved, Optimizer& optimizer) {
  const std::size_t count = std::min(group_count(saved), Members::groups(optimizer).size());
  with_kind(optimizer, [&]<class Kind>(const Kind&) {
    for (std::size_t i = 0; i < count; ++i) {
      fields_from_dict(
          dynamic_cast<typename Kind::Options&>(Members::groups(optimizer)[i].options()),
          entry_of(saved, "param_groups").toListRef()[i], {});
    }
  });
  return count;
}

std::size_t group_count(const c10::IValue& saved) {
  return entry_of(saved, "param_groups").toListRef().size();
}

}  // namespace looptap::state
