// Nests modules by their paths, and adds each one's children to its own time and memory. Gives a root for each model.
function nestModules(modules) {
  const blank = (name) => ({ name, type: "", forward: 0, backward: 0, bytes: 0, children: new Map() });
  const roots = new Map();
  for (const { path, type, shapes, forward, backward, bytes } of modules) {
    const names = path ? path.split(".") : [];
    const model = /^model\d+$/.test(names[0]) ? names.shift() : "";
    const line = [roots.get(model) ?? roots.set(model, blank(model)).get(model)];
    for (const name of names) {
      const { children } = line.at(-1);
      line.push(children.get(name) ?? children.set(name, blank(name)).get(name));
    }
    Object.assign(line.at(-1), { type, shapes });
    for (const node of line) Object.assign(node, { forward: node.forward + forward, backward: node.backward + backward, bytes: node.bytes + bytes });
  }
  // Of many trials, only the first may have been traced.
  const all = [...roots.values()].sort((a, b) => a.name.localeCompare(b.name, "en", { numeric: true }));
  const timed = all.filter((root) => root.forward + root.backward > 0);
  return timed.length ? timed : all;
}

function moduleTree(modules, stepNs) {
  const showShapes = (shapes = []) => shapes.map((shape) => shape.join("\u00d7") || "scalar").join(", ");
  const cells = (...texts) => texts.map((text) => element("span", {}, text));
  const width = (ns) => `width:${Math.min((100 * ns) / (stepNs || Infinity), 100)}%`;
  // Small models are shown whole, and of large ones, the heavy branches.
  const isOpen = (node, depth) => depth === 0 || modules.length <= 25 || node.forward + node.backward > 0.3 * stepNs;
  function branch(node, depth) {
    const { name, type, forward, backward, bytes, shapes, children } = node;
    const row = element(children.size ? "summary" : "div", { class: "module" },
      element("span", { style: `padding-left:${depth * 16}px` }, element("code", {}, name), " ", type),
      element("span", { class: "bar" },
        element("span", { style: `${width(forward)};background:${shareColours.forward}` }),
        element("span", { style: `${width(backward)};background:${shareColours.backward}` })),
      cells(stepNs ? percent((forward + backward) / stepNs) : "", showTime(forward), showTime(backward), bytes ? showBytes(bytes) : "",
        shapes ? `${showShapes(shapes.inputs)} \u2192 ${showShapes(shapes.outputs)}` : ""));
    if (!children.size) return row;
    const inOrder = [...children.values()].sort((a, b) => a.name.localeCompare(b.name, "en", { numeric: true }));
    return element("details", isOpen(node, depth) ? { open: "" } : {}, row, inOrder.map((child) => branch(child, depth + 1)));
  }
  return element("div", { class: "scroll tree" },
    element("div", { class: "module heading" }, cells("Module", "", "Share", "Forward", "Backward", "Memory", "Shapes")),
    nestModules(modules).map((root) => branch(root, 0)));
}
