#include "torch/origins/places.hpp"

#include <ATen/core/dispatch/Dispatcher.h>

#include <ranges>
#include <set>

#include "stacks/frames.hpp"
#include "support/text/module_names.hpp"
#include "torch/hooks/forward_frames.hpp"

namespace looptap::origins {
namespace {

using hooks::ModuleNode;

/// "aten::softmax" for "at::_ops::softmax_int::call"; "" for a function that is no operator.
std::string operator_of(const std::string& function) {
  static const auto* const by_function = [] {
    auto* const names = new std::unordered_map<std::string, std::string>;  // used during exit()
    for (const auto& [name, overload] : c10::Dispatcher::singleton().getAllOpNames()) {
      if (!name.starts_with("aten::")) continue;
      const std::string suffix = overload.empty() ? "" : "_" + overload;
      names->emplace("at::_ops::" + name.substr(6) + suffix + "::call", name);
    }
    return names;
  }();
  const auto found = by_function->find(function);
  return found != by_function->end() ? found->second : "";
}

/// The operator that the program's innermost frame has called, and that frame.
void name_call(const stacks::Site& site, PlaceNames& names) {
  for (const stacks::Address address : site.addresses) {
    for (const stacks::Frame& frame : *stacks::frames_at(address)) {
      if (std::string name = operator_of(frame.function); !name.empty()) {
        names.operator_name = std::move(name);
      } else if (frame.is_programs) {
        names.function = frame.function;
        names.line = frame.source_line();
        return;
      }
    }
  }
}

/// Tells which module an operator ran in. A stack shows only the classes of the program's own
/// modules; the parameters and modules that the same call has used show the instance.
class ModuleFinder {
 public:
  ModuleFinder(const Places& places, const std::vector<NamedModel>& models)
      : places_(places), models_(models) {}

  std::string label_of(const Place& place) {
    const std::vector<hooks::ForwardFrame>& frames = frames_of(place);
    Module module = find(place.module);
    if (!frames.empty() && (module.node == nullptr ||
                            (module.node->is_own && module.node->class_name != frames.back().type)))
      module = instance_of(place, frames.size() - 1);
    if (module.node == nullptr) return frames.empty() ? "" : frames.back().type;
    return module_label(join_path(module.model->name, module.node->path), module.node->type);
  }

 private:
  struct Module {
    const NamedModel* model = nullptr;
    const ModuleNode* node = nullptr;
  };

  Module find(const void* module, const void* parameter = nullptr) const {
    for (const NamedModel& model : models_) {
      const ModuleNode* node = model.tree->owner_of(parameter);
      if (node == nullptr) node = model.tree->find(module);
      if (node != nullptr) return {&model, node};
    }
    return {};
  }

  const std::vector<hooks::ForwardFrame>& frames_of(const Place& place) {
    const auto [entry, is_new] = frames_.try_emplace(place.site);
    if (is_new && place.site != nullptr) {
      stacks::name_addresses_aside(place.site->addresses);
      entry->second = hooks::forward_frames(place.site->addresses).frames;
    }
    return entry->second;
  }

  /// The operators of the call that is at `depth` in this place's stack.
  std::vector<Place> call_around(const Place& place, std::size_t depth) {
    constexpr NodeId reach = 4096;
    const hooks::ForwardFrame call = frames_of(place)[depth];
    const auto is_outside = [&](const Place& other) {
      const auto& frames = frames_of(other);
      return frames.size() <= depth || frames[depth].site != call.site ||
             frames[depth].type != call.type;
    };
    // A loop may call one instance after another from one line. Each call begins as the first did.
    std::vector<Place> before{place};
    for (NodeId back = 1; back < std::min(reach, place.node); ++back) {
      const Place other = places_.find(place.node - back);
      if (other.site != nullptr && is_outside(other)) break;
      if (other.site != nullptr) before.push_back(other);
    }
    const stacks::Site* first = before.back().site;
    std::vector<Place> all(before.begin(), std::ranges::find(before, first, &Place::site) + 1);
    for (NodeId on = 1; on < reach; ++on) {
      const Place other = places_.find(place.node + on);
      if (other.site == first || (other.site != nullptr && is_outside(other))) break;
      if (other.site != nullptr) all.push_back(other);
    }
    return all;
  }

  Module instance_of(const Place& place, std::size_t depth) {
    const std::string type = frames_of(place)[depth].type;
    std::vector<Module> candidates;
    for (const NamedModel& model : models_) {
      for (const ModuleNode& node : model.tree->nodes()) {
        if (node.class_name == type) candidates.push_back({&model, &node});
      }
    }
    if (candidates.size() > 1 && place.node != 0) {
      std::set<const ModuleNode*> used;
      for (const Place& other : call_around(place, depth)) {
        const ModuleNode* node = find(other.module, other.parameter).node;
        while (node != nullptr && node->class_name != type) node = node->parent;
        if (node != nullptr) used.insert(node);
      }
      const Module parent = used.empty() && depth > 0 ? instance_of(place, depth - 1) : Module();
      std::erase_if(candidates, [&](const Module& each) {
        return parent.node != nullptr ? !parent.node->descendants.contains(each.node)
                                      : !used.contains(each.node);
      });
    }
    return candidates.size() == 1 ? candidates.front() : Module();
  }

  const Places& places_;
  const std::vector<NamedModel>& models_;
  std::map<const stacks::Site*, std::vector<hooks::ForwardFrame>> frames_;
};

}  // namespace

PlaceNames name_place(const Place& place, const Places& places,
                      const std::vector<NamedModel>& models) {
  PlaceNames names;
  names.module = ModuleFinder(places, models).label_of(place);  // this names the addresses too
  if (place.site != nullptr) name_call(*place.site, names);
  return names;
}

}  // namespace looptap::origins
