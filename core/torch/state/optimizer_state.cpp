#include "torch/state/optimizer_state.hpp"

#include "torch/state/optimizer_fields.hpp"

namespace looptap::state {
namespace {

using torch::optim::Optimizer;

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
    if (!value.isNone())
      field = value.toTensor().to(like.device(), like.scalar_type(), false, /*copy=*/true);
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
  for (torch::optim::OptimizerParamGroup& group : optimizer.param_groups()) {
    std::vector<std::int64_t> places;
    std::vector<std::string> names;
    std::int64_t next = place;
    for (const auto& [name, parameter] : named_group(group, name_of, place)) {
      const auto state = optimizer.state().find(parameter.unsafeGetTensorImpl());
      if (state != optimizer.state().end()) {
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
  State state;
  fields_from_dict(state, saved, parameter);
  restoration.plan([&optimizer, parameter, state] {
    optimizer.state()[parameter.unsafeGetTensorImpl()] = std::make_unique<State>(state);
  });
}

template <class Kind>
void plan_for(const Kind& kind, Restoration& restoration, const c10::IValue& saved,
              Optimizer& optimizer, const NameOf& name_of, std::size_t first_group) {
  const std::string type = entry_of(saved, "type").toStringRef();
  const List groups = entry_of(saved, "param_groups").toList();
  // Groups that come late may arrive together with ones that are new in this step.
  const bool has_too_many = first_group == 0 && groups.size() < optimizer.param_groups().size();
  if (type != kind.name || has_too_many) {
    restoration.refuse(c10::str("the file's optimizer is ", type, " with ", groups.size(),
                                " groups, and the program's is ", kind.name, " with ",
                                optimizer.param_groups().size()));
    return;
  }
  if (first_group == 0) restoration.plan([&optimizer] { optimizer.state().clear(); });
  std::int64_t place = 0;
  for (std::size_t i = 0; i < first_group; ++i)
    place += std::ssize(optimizer.param_groups()[i].params());
  for (std::size_t i = first_group; i < std::min(groups.size(), optimizer.param_groups().size());
       ++i) {
    auto& options = dynamic_cast<typename Kind::Options&>(optimizer.param_groups()[i].options());
    auto restored = options;
    fields_from_dict(restored, groups[i], {});
    restoration.plan([&options, restored] { options = restored; });

    std::map<std::string, c10::IValue> states;
    const List names = entry_of(groups[i], "param_names").toList();
    const List places = entry_of(groups[i], "params").toList();
    for (std::size_t j = 0; j < names.size(); ++j) {
      states[names.get(j).toStringRef()] = entry_of(entry_of(saved, "state"), places.get(j));
    }
    for (const auto& [name, parameter] : named_group(optimizer.param_groups()[i], name_of, place)) {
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
                    const NameOf& name_of, std::size_t first_group) {
  with_kind(optimizer, [&](const auto& kind) {
    plan_for(kind, restoration, saved, optimizer, name_of, first_group);
  });
}

std::size_t group_count(const c10::IValue& saved) {
  return entry_of(saved, "param_groups").toListRef().size();
}

bool can_save(Optimizer& optimizer) {
  return visit_kind(optimizer, [](const auto&) {});
}

}  // namespace looptap::state
