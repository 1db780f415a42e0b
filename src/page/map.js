// The error of each module in each step, against what rounding explains. Brightness alone carries the size.
const LAYERS = ["outputs", "gradients", "weights"];
const map = { layer: 0, row: 0, module: null, draw: () => {} };

const errorAt = (row, layer, module) => real(data.errors[row].layers[layer].errors[module] ?? null);
const floorAt = (row, layer) => real(data.errors[row].layers[layer].floor);
const isOver = (error, floor) => floor > 0 && error > floor;
const stepsText = ({ first, last }) => (first === last ? `step ${first}` : `steps ${first}\u2013${last}`);

function mixed(from, to, share) {
  const part = (hex, i) => parseInt(hex.slice(1 + 2 * i, 3 + 2 * i), 16);
  const clamped = Math.min(1, Math.max(0, share));
  return `rgb(${[0, 1, 2].map((i) => Math.round(part(from, i) + (part(to, i) - part(from, i)) * clamped))})`;
}

// Three decades under the floor, and four over it. Drifting weights have no floor, and go by their size.
function shade(error, floor, palette) {
  if (error === 0) return palette.card;
  if (!(floor > 0)) return mixed(palette.calm, palette.a, Math.log10(error) / 8 + 1);
  const decades = Math.log10(error / floor);
  return decades <= 0 ? mixed(palette.calm, palette.cool, decades / 3 + 1) : mixed(palette.warm, palette.loud, decades / 4);
}

// Spans of columns that are one block of the model, at the finest depth whose names have room.
function blocksOf(columns, most) {
  let best = [];
  for (let depth = 1; depth < 8; depth++) {
    const blocks = [];
    columns.forEach((module, i) => {
      const name = moduleName(module).split(".").slice(0, depth).join(".");
      if (blocks.at(-1)?.name === name) blocks.at(-1).end = i + 1;
      else blocks.push({ name, first: i, end: i + 1 });
    });
    if (blocks.length > most && best.length && best.every(({ first, end }) => end - first <= columns.length / 2)) break;
    best = blocks;
  }
  // A container finishes after its children, and would be named a second time.
  return best.filter(({ name }, i) => !best[i - 1]?.name.startsWith(name + "."));
}

function drawMap(canvas, columns) {
  const palette = Object.fromEntries(["card", "calm", "cool", "warm", "loud", "a", "dim", "line", "text"].map((name) => [name, colour(name)]));
  const rows = data.errors;
  const width = canvas.clientWidth;
  const left = 64;  // as the chart under it has
  const cell = { w: (width - left - 8) / columns.length, h: Math.max(5, Math.min(26, Math.floor(260 / rows.length))) };
  const bottom = cell.h * rows.length;
  canvas.style.height = bottom + 24 + "px";
  canvas.width = width * devicePixelRatio;
  canvas.height = (bottom + 24) * devicePixelRatio;
  const context = canvas.getContext("2d");
  context.scale(devicePixelRatio, devicePixelRatio);
  context.font = "11px system-ui, sans-serif";
  context.textBaseline = "middle";
  const gap = cell.w > 6 && cell.h > 6 ? 1 : 0;
  rows.forEach((row, r) => {
    const floor = floorAt(r, map.layer);
    // The worst last, so that it shows where several share a pixel.
    const cells = columns.map((module, c) => [errorAt(r, map.layer, module), c]).filter(([error]) => error !== null);
    for (const [error, c] of cells.sort((x, y) => x[0] - y[0])) {
      const [x, y] = [left + c * cell.w, r * cell.h];
      context.fillStyle = shade(error, floor, palette);
      context.fillRect(Math.floor(x), y, Math.max(1, Math.floor(x + cell.w) - Math.floor(x) - gap), cell.h - gap);
      context.strokeStyle = palette.line;
      if (gap && error === 0) context.strokeRect(Math.floor(x) + 0.5, y + 0.5, Math.floor(x + cell.w) - Math.floor(x) - 2, cell.h - 2);
      context.fillStyle = palette.card;
      if (gap && isOver(error, floor)) context.fillRect(Math.round(x + cell.w / 2 - 2), Math.round(y + cell.h / 2 - 2), 3, 3);
    }
    context.fillStyle = r === map.row ? palette.text : palette.dim;
    context.textAlign = "right";
    if (data.hasSteps && r % Math.ceil(13 / cell.h) === 0) context.fillText(`step ${row.first}`, left - 8, (r + 0.5) * cell.h + (r ? 0 : 1));
  });
  context.textAlign = "left";
  context.fillStyle = palette.dim;
  const taken = [];
  const chosen = columns.indexOf(map.module);
  const claim = ({ first, end }) => (first <= chosen && chosen < end ? columns.length : end - first);
  for (const { name, first } of blocksOf(columns, width / 70).sort((x, y) => claim(y) - claim(x))) {
    const x = left + first * cell.w;
    const end = x + context.measureText(name).width + 20;
    if (end > width + 16 || taken.some(([from, to]) => from < end && x < to)) continue;
    context.fillRect(Math.floor(x), bottom + 2, 1, 16);
    context.fillText(name, x + 4, bottom + 12);
    taken.push([x, end]);
  }
  context.strokeStyle = palette.text;
  context.lineWidth = 1.5;
  if (chosen >= 0) context.strokeRect(left + chosen * cell.w - 1, map.row * cell.h + 0.5, cell.w + 1, cell.h - 1);
  return (event) => [Math.floor(event.offsetY / cell.h), columns[Math.floor((event.offsetX - left) / cell.w)]];
}

function scaleKeys() {
  const key = (background, text) => make("span", {}, make("i", { style: `background: ${background}` }), text);
  const ramp = (from, to) => `linear-gradient(90deg, var(--${from}), var(--${to})); width: 44px`;
  const same = key("var(--card)", "same bits");
  if (!(floorAt(0, map.layer) > 0)) return [same, key(ramp("calm", "a"), "1e-8 to 1 of the weight's size")];
  return [same, key(ramp("calm", "cool"), "under the floor"), key(ramp("warm", "loud"), "\u25AA over the floor, up to 10,000 times")];
}

function addMap() {
  const columnsOf = (layer) => [...data.modules.keys()].filter((module) => data.errors.some((row, r) => errorAt(r, layer, module) !== null));
  const layers = [...LAYERS.keys()].filter((layer) => columnsOf(layer).length);
  if (!layers.length) return;
  map.layer = layers[0];
  const choose = (layer) => () => { map.layer = layer; map.draw(); drawTree(); };
  const buttons = layers.map((layer) => make("button", { onclick: choose(layer) }, LAYERS[layer]));
  const canvas = make("canvas", { role: "img", "aria-label": "relative error by module and step" });
  const [reading, scale, title, area] = [make("span", { class: "reading" }), make("div", { class: "scale" }), make("h4"), make("div", { class: "plot" })];
  const hint = "the floor is what rounding explains" + (data.hasSteps ? "; it rises as the weights drift apart" : "");
  const order = data.hasSteps ? "Modules, in the order they run" : "Modules, in the order they are stored";
  section("map", "Error map", hint, layers.length > 1 ? buttons : []).append(
    make("div", { class: "panel" }, make("h4", {}, order, reading), canvas, scale),
    make("div", { class: "panel" }, title, area),
  );
  let columns, cellAt, profile;
  const describe = (row, module) => {
    const error = data.errors[row] && module !== undefined ? errorAt(row, map.layer, module) : null;
    reading.textContent = error === null ? "" : `${moduleName(module)}${data.hasSteps ? ", " + stepsText(data.errors[row]) : ""}: ${errorText(error)}`;
  };
  const pick = (row, module) => data.errors[row] && module !== undefined && showModule(module, { row, reveal: true });
  canvas.addEventListener("mousemove", (event) => describe(...cellAt(event)));
  canvas.addEventListener("click", (event) => pick(...cellAt(event)));
  map.draw = () => {
    columns = columnsOf(map.layer);
    buttons.forEach((button, i) => button.setAttribute("aria-pressed", layers[i] === map.layer));
    scale.replaceChildren(...scaleKeys());
    cellAt = drawMap(canvas, columns);
    const floor = floorAt(map.row, map.layer);
    // Decades, with the same bits at the foot of the axis.
    const decades = (error) => (error === null ? null : Math.min(1, Math.max(-10, Math.log10(error))));
    const level = (module) => [decades(errorAt(map.row, map.layer, module)), floor > 0 ? decades(floor) : null];
    const file = columns.flatMap((module, c) => [[c, ...level(module)], [c + 0.999, ...level(module)]]);
    const when = data.hasSteps ? " in " + stepsText(data.errors[map.row]) : "";
    title.replaceChildren(`Relative error of the ${LAYERS[map.layer]}${when}`, make("span", { class: "reading" }, floor > 0 ? `dotted: the floor, ${digits(floor, 2)}` : ""));
    profile ??= plot(area, file, ["gap", "dim"], digits, {
      valueRange: [-11.5, 1.2],
      strokeWidth: 1.75,
      yRangePad: 0,
      xRangePad: 0,
      drawPoints: false,
      interactionModel: {},
      highlightCallback: (event, x) => describe(map.row, columns[Math.floor(x)]),
      axes: { x: { drawAxis: false }, y: { ticker: () => [-10, -8, -6, -4, -2, 0].map((v) => ({ v, label: v === -10 ? "same" : v ? "1e" + v : "1" })) } },
    });
    profile.updateOptions({ file, dateWindow: [0, columns.length] });
  };
  map.draw();
  redraws.push(map.draw);
}
