// The modules as a tree to search, and the tensors of the one that is chosen.
const root = { name: "", label: "(root)", children: new Map(), parent: null, isOpen: true };
const nodes = new Map([["", root]]);
const MOST_ROWS = 1500;
let chosenNode = root;
let chosenTensor;

function nodeFor(name) {
  if (!nodes.has(name)) {
    const dot = name.lastIndexOf(".");
    const parent = nodeFor(name.slice(0, Math.max(dot, 0)));
    const node = { name, label: name.slice(dot + 1), children: new Map(), parent, isOpen: false };
    parent.children.set(name, node);
    nodes.set(name, node);
  }
  return nodes.get(name);
}

const tensors = data.tensors.map(([module, name, role, step, phase, error, ...runs]) => ({ module, name, role, step, phase, error: real(error), runs }));
data.modules.forEach(([name, type], module) => Object.assign(nodeFor(name), { module, type, tensors: [] }));
for (const tensor of tensors) nodeFor(data.modules[tensor.module][0]).tensors.push(tensor);

const isLost = (tensor) => tensor.runs.some((values) => values && values[6] > 0);

function measureNodes(node) {
  node.worst = node.module !== undefined && data.errors.length ? errorAt(map.row, map.layer, node.module) : null;
  // A NaN soon reaches every module, so only those of the chosen tensor's moment show where it began.
  node.hasNan = (node.tensors ?? []).some((each) => isLost(each) && each.step === chosenTensor?.step && each.phase === chosenTensor.phase);
  for (const child of node.children.values()) {
    measureNodes(child);
    if (child.worst !== null) node.worst = Math.max(node.worst ?? 0, child.worst);
    node.hasNan ||= child.hasNan;
  }
}

function nodeRow(node, depth, label) {
  const over = data.errors.length > 0 && isOver(node.worst, floorAt(map.row, map.layer));
  const size = node.hasNan ? "NaN" : node.worst === null ? "" : (over ? "\u25B2 " : "") + errorText(node.worst);
  const choose = () => {
    node.isOpen = node === chosenNode ? !node.isOpen : true;
    showNode(node);
    document.querySelector(".node[aria-selected=true]")?.focus({ preventScroll: true });
  };
  const attributes = { class: "node", role: "treeitem", tabindex: 0, "aria-selected": node === chosenNode, style: `padding-left: ${depth * 14}px` };
  return make(
    "div",
    { ...attributes, onclick: choose, onkeydown: (event) => event.key === "Enter" && choose() },
    make("span", { class: "twist" }, label || !node.children.size ? "" : node.isOpen ? "\u25BE" : "\u25B8"),
    make("span", { class: "mono" }, label ?? node.label),
    make("span", { class: "dim" }, node.type ?? ""),
    make("span", { class: "size" + (over || node.hasNan ? " over" : "") }, size),
  );
}

function drawTree() {
  const tree = document.getElementById("tree");
  if (!tree) return;
  measureNodes(root);
  const sought = document.getElementById("search").value.trim().toLowerCase();
  const rows = [];
  const walk = (node, depth) => {
    if (rows.length >= MOST_ROWS) return;
    if (!sought) rows.push(nodeRow(node, depth));
    else if (`${node.name} ${node.type ?? ""}`.toLowerCase().includes(sought)) rows.push(nodeRow(node, 0, node.name || node.label));
    if (sought || node.isOpen) node.children.forEach((child) => walk(child, depth + 1));
  };
  walk(root, 0);
  if (rows.length >= MOST_ROWS) rows.push(make("p", { class: "dim" }, "Search to see the rest."));
  tree.replaceChildren(...(rows.length ? rows : [make("p", { class: "dim" }, "No module fits.")]));
}

const tensorTitle = (tensor) => (tensor.name && [tensor.name, "stored", "buffer", "weight"].includes(tensor.role) ? tensor.name : [tensor.name, tensor.role].filter(Boolean).join(": "));

function tensorPanel(tensor) {
  const runs = tensor.runs.slice(0, data.runs);
  const row = (name, read) => {
    const cells = runs.map((values) => (values ? read(values) : "\u2013"));
    return [name, ...cells.map((cell, run) => make("span", run && cell !== cells[0] ? { style: "font-weight: 700" } : {}, cell))];
  };
  const gap = tensor.error !== null && (tensor.error && Number.isFinite(tensor.error) ? "relative error " : "") + errorText(tensor.error);
  const facts = [data.hasSteps && `step ${tensor.step}`, runs.includes(null) ? `only in ${runs[0] ? "a" : "b"}` : gap];
  const probes = (runs.find(Boolean)?.[8] ?? []).map((probe, i) => row(i ? "" : "some values", (values) => digits(values[8][i] ?? null, 7)));
  return make(
    "div",
    { id: "tensor" },
    make("h4", {}, make("span", { class: "mono" }, moduleName(tensor.module)), tensorTitle(tensor), make("span", { class: "reading" }, facts.filter(Boolean).join("  \u00B7  "))),
    table(["", ...(data.runs > 1 ? ["a", "b"] : [""])], [
      row("type and shape", (values) => `${values[0]} [${values[1].join(", ")}]`),
      row("norm", (values) => digits(values[2], 7)),
      row("range", (values) => `${digits(values[3], 6)} to ${digits(values[4], 6)}`),
      row("zeros, NaN, Inf", (values) => values.slice(5, 8).join(", ")),
      ...probes,
    ]),
  );
}

function worstOf(candidates) {
  const weight = (tensor) => (tensor.error ?? 0) + (isLost(tensor) ? 1e9 : 0);
  return candidates.reduce((worst, each) => (weight(each) > weight(worst) ? each : worst), candidates[0]);
}

// Those that fit, if any does.
function preferring(list, fits) {
  return list.some(fits) ? list.filter(fits) : list;
}

function showNode(node, tensor) {
  chosenNode = node;
  map.module = node.module;
  const own = node.tensors ?? [];
  const step = data.errors[map.row]?.first;
  const isOfLayer = (each) => [each.role.startsWith("output"), each.phase === "backward", each.phase === "setup"][map.layer];
  tensor ??= worstOf(preferring(preferring(own, (each) => each.step === step), isOfLayer));
  chosenTensor = tensor ?? chosenTensor;
  const line = (each) => {
    const cells = [tensorTitle(each), data.hasSteps ? String(each.step) : "", `[${each.runs.find(Boolean)[1].join(", ")}]`, isLost(each) ? "NaN" : each.error === null ? "" : errorText(each.error)];
    const choose = () => showNode(node, each);
    const attributes = { class: "choice" + (each === tensor ? " chosen" : ""), tabindex: 0, onclick: choose, onkeydown: (event) => event.key === "Enter" && choose() };
    return make("tr", attributes, cells.map((cell) => make("td", {}, cell)));
  };
  const list = table(["its tensors", data.hasSteps ? "step" : "", "shape", data.runs > 1 ? "error" : ""], own.slice(0, 200).map(line));
  const parts = tensor ? [tensorPanel(tensor), make("div", { class: "scroll" }, list)] : [make("p", { class: "dim" }, `${node.name || node.label} has no tensors of its own here.`)];
  document.getElementById("inspector").replaceChildren(...parts);
  const listed = list.querySelector(".chosen");
  if (listed) list.parentElement.scrollTop = listed.offsetTop - list.parentElement.clientHeight / 2;
  drawTree();
  map.draw();
}

function showModule(module, { row = map.row, tensor, reveal = false }) {
  const node = nodeFor(data.modules[module][0]);
  for (let above = node.parent; above; above = above.parent) above.isOpen = true;
  map.row = row;
  document.getElementById("search").value = "";
  showNode(node, tensor);
  const tree = document.getElementById("tree");
  tree.scrollTop = (tree.querySelector("[aria-selected=true]")?.offsetTop ?? 0) - tree.clientHeight / 2;
  if (reveal) document.getElementById("inspector").scrollIntoView({ block: "nearest" });
}

// A finding names a module or a parameter.
function tensorOf({ where, step, phase }) {
  if (where === null) return phase === "data" ? worstOf(preferring(root.tensors?.filter((each) => each.phase === "data") ?? [], (each) => each.step === step)) : undefined;
  const dot = where.lastIndexOf(".");
  const parameter = (nodes.get(where.slice(0, Math.max(dot, 0)))?.tensors ?? []).filter((each) => each.name && each.name === where.slice(dot + 1));
  const own = parameter.length ? parameter : (nodes.get(where)?.tensors ?? []);
  const then = preferring(preferring(own, (each) => each.step === step), (each) => each.phase === phase);
  return worstOf(preferring(then, (each) => each.role.startsWith(phase === "backward" ? "gradient of input" : "output")));
}

function showFinding(finding, tensor, reveal) {
  const layer = { forward: 0, loss: 0, data: 0, backward: 1 }[finding.phase] ?? 2;
  if (data.errors.some((row) => row.layers[layer].errors.length)) map.layer = layer;
  showModule(tensor.module, { row: Math.max(0, data.errors.findIndex((row) => row.last >= tensor.step)), tensor, reveal });
}

function addModules() {
  if (!tensors.length) return;
  const search = make("input", { id: "search", type: "search", placeholder: "Search by name or class", "aria-label": "Search the modules", oninput: drawTree });
  const nans = data.hasSteps && tensors.some(isLost) ? "NaN is marked in the step and phase of the chosen tensor" : "";
  const hint = data.errors.length ? "each with the worst error in it; \u25B2 is over the floor" : nans;
  const tree = make("div", { class: "panel" }, search, make("div", { id: "tree", role: "tree" }));
  section("modules", "Modules", hint).append(make("div", { class: "modules" }, tree, make("div", { class: "panel", id: "inspector", "aria-live": "polite" })));
  const first = data.findings.find((finding) => !finding.isNote && tensorOf(finding));
  if (first) showFinding(first, tensorOf(first), false);
  else showModule(worstOf(preferring(tensors, (each) => each.role.startsWith("output"))).module, {});
}
