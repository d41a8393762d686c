#include "config/yaml_reader.hpp"

#include <fmt/format.h>
#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/exceptions.h>
#include <yaml-cpp/parser.h>

#include <looptap/run/error.hpp>
#include <map>
#include <sstream>

#include "config/source_text.hpp"

namespace looptap::config {
namespace {

void flag(Node& node, const Origin& where, std::string problem) {
  if (problem.empty() || !node.problem.empty()) return;
  node.problem = std::move(problem);
  node.problem_origin = where;
}

/// Expands `<<`. The map's own keys win, and then the earlier source.
void apply_merge_key(Node& map) {
  const std::optional<Node> merge = map.take("<<");
  if (!merge) return;
  flag(map, merge->problem_origin, merge->problem);
  for (const Node& source : merge->is_list() ? merge->children : std::vector{*merge}) {
    if (!source.is_map()) {
      flag(map, merge->key_origin, "'<<' takes a map or a list of maps, such as '<<: *defaults'");
      continue;
    }
    for (const Node& child : source.children) {
      if (map.find(child.key) == nullptr) map.children.push_back(child);
    }
  }
}

class TreeBuilder final : public YAML::EventHandler {
 public:
  TreeBuilder(const SourceText& text, Origin file) : text_(text), file_(std::move(file)) {}

  Node take_root() { return std::move(root_); }
  Origin at(const YAML::Mark& mark) const { return {file_.source, mark.line + 1, mark.column + 1}; }

  void OnDocumentStart(const YAML::Mark& /*mark*/) override {}
  void OnDocumentEnd() override {}

  void OnNull(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    add(Node::of(Node::Kind::null, at(mark)), anchor);
  }

  void OnAlias(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    const auto found = anchors_.find(anchor);
    if (found == anchors_.end()) fail(at(mark), "this alias refers to a value that contains it");
    count(found->second, open_.size(), at(mark));
    add(found->second, YAML::NullAnchor);
  }

  void OnScalar(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                const std::string& value) override {
    Node node = Node::plain(value, at(mark));
    node.quoted = tag == "!" || tag == "tag:yaml.org,2002:str";
    flag(node, node.origin, scalar_problem(value, node.quoted, expects_key()));
    check_tag(node, tag);
    add(std::move(node), anchor);
  }

  void OnSequenceStart(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                       YAML::EmitterStyle::value style) override {
    open(Node::of(Node::Kind::list, at(mark)), tag, anchor, style);
  }
  void OnMapStart(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                  YAML::EmitterStyle::value style) override {
    open(Node::of(Node::Kind::map, at(mark)), tag, anchor, style);
  }
  void OnSequenceEnd() override { close(); }
  void OnMapEnd() override { close(); }

 private:
  struct Open {
    Node node;
    YAML::anchor_t anchor;
    bool is_block;
    std::optional<Node> key{};
  };

  [[noreturn]] static void fail(const Origin& origin, const std::string& message) {
    throw ConfigError(origin.str() + ": " + message);
  }

  static void check_tag(Node& node, const std::string& tag) {
    if (tag.size() > 1 && (!tag.starts_with("tag:yaml.org,2002:") || tag.find('/') != tag.npos)) {
      flag(node, node.origin, fmt::format("the tag '{}' is not supported; remove it", tag));
    }
  }

  bool expects_key() const {
    return !open_.empty() && open_.back().node.is_map() && !open_.back().key;
  }

  void count(const Node& node, std::size_t depth, const Origin& origin) {
    bytes_ += node.text.size() + node.key.size();
    if (++nodes_ > max_config_nodes || bytes_ > 4 * max_config_bytes) {
      fail(origin, fmt::format("the config is too large: the limit is {} values and {} MiB, with "
                               "aliases expanded",
                               max_config_nodes, (4 * max_config_bytes) >> 20));
    }
    if (depth > max_config_depth) {
      fail(origin, fmt::format("the config nests more than {} levels deep", max_config_depth));
    }
    for (const Node& child : node.children) count(child, depth + 1, origin);
  }

  void open(Node node, const std::string& tag, YAML::anchor_t anchor,
            YAML::EmitterStyle::value style) {
    count(node, open_.size(), node.origin);
    check_tag(node, tag);
    open_.push_back({std::move(node), anchor, style != YAML::EmitterStyle::Flow});
  }

  void close() {
    Open done = std::move(open_.back());
    open_.pop_back();
    apply_merge_key(done.node);
    add(std::move(done.node), done.anchor);
  }

  void add(Node node, YAML::anchor_t anchor) {
    if (node.children.empty()) count(node, open_.size(), node.origin);
    if (anchor != YAML::NullAnchor) anchors_[anchor] = node;
    if (open_.empty()) {
      if (node.is_null()) return;
      if (!root_.is_null()) fail(node.origin, "a second document starts here; remove its '---'");
      root_ = std::move(node);
      return;
    }
    Open& parent = open_.back();
    if (parent.node.is_list()) {
      parent.node.children.push_back(std::move(node));
    } else if (parent.key) {
      add_entry(parent, *parent.key, std::move(node));
      parent.key.reset();
    } else {
      parent.key = std::move(node);
    }
  }

  void add_entry(Open& parent, const Node& key, Node value) const {
    constexpr std::size_t max_keys = 5000;
    if (parent.node.children.size() >= max_keys) {
      fail(key.origin, fmt::format("a map may have at most {} keys", max_keys));
    }
    if (parent.is_block) {
      // Every key after this one may have landed in the wrong block.
      const std::string problem = text_.indentation_problem(key.origin.line - 1);
      if (!problem.empty()) fail(key.origin, problem);
    }
    if (value.is_null()) value.origin = key.origin;  // yaml-cpp points at the next token
    flag(value, key.origin, key.problem);
    if (!key.is_scalar()) flag(value, key.origin, "a key must be a name, but is " + key.describe());
    if (Node* first = parent.node.find(key.text)) {
      flag(*first, key.origin,
           fmt::format("'{}' is given twice, first on line {}; join the two or remove one",
                       key.text, first->key_origin.line));
      return;
    }
    value.key = key.text;
    value.key_origin = key.origin;
    parent.node.children.push_back(std::move(value));
  }

  const SourceText& text_;
  Origin file_;
  Node root_;
  std::vector<Open> open_;
  std::map<YAML::anchor_t, Node> anchors_;
  std::size_t nodes_ = 0;
  std::size_t bytes_ = 0;
};

}  // namespace

Node read_yaml(std::string bytes, const std::string& source) {
  const SourceText text(std::move(bytes), source);
  const Origin file = Origin::named(source);
  TreeBuilder builder(text, file);
  std::istringstream stream(text.text());
  try {
    YAML::Parser parser(stream);
    // Counting nodes also ends this loop on the inputs where yaml-cpp never advances.
    while (parser.HandleNextDocument(builder)) {
    }
  } catch (const YAML::Exception& error) {
    const std::string hint = error.msg == YAML::ErrorMsg::EOF_IN_SCALAR
                                 ? "a quote is opened and never closed"
                                 : text.syntax_hint(error.mark.line);
    throw ConfigError(fmt::format("{}: this is not valid YAML ({}){}{}",
                                  builder.at(error.mark).str(), error.msg, hint.empty() ? "" : ": ",
                                  hint));
  }
  Node root = builder.take_root();
  if (root.is_null()) root.origin = {file.source, 1, 1};
  return root;
}

void report_problems(const Node& node, Diagnostics& diagnostics) {
  if (!node.problem.empty()) diagnostics.error(node.problem_origin, node.problem);
  for (const Node& child : node.children) report_problems(child, diagnostics);
}

}  // namespace looptap::config
