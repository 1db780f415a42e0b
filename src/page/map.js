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
    if (blocks.length > most && best.length > 3) break;
    best = blocks;
  }
  return best;
}

function drawMap(canvas, columns) {
  const palette = Object.fromEntries(["card", "calm", "cool", "warm", "loud", "a", "dim", "line", "text"].map((name) => [name, colour(name)]));
  const rows = data.errors;
  const width = canvas.clientWidth;
  const left = data.hasSteps ? 64 : 4;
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
      context.fillStyle = error === 0 ? palette.line : palette.card;
      if (gap && (error === 0 || isOver(error, floor))) context.fillRect(x + cell.w / 2 - 2, y + cell.h / 2 - (error ? 2 : 1), 3, error ? 3 : 1);
    }
    context.fillStyle = r === map.row ? palette.text : palette.dim;
    context.textAlign = "right";
    if (data.hasSteps && r % Math.ceil(13 / cell.h) === 0) context.fillText(`step ${row.first}`, left - 8, (r + 0.5) * cell.h + (r ? 0 : 1));
  });
  context.textAlign = "left";
  context.fillStyle = palette.dim;
  let free = 0;
  for (const { name, first } of blocksOf(columns, width / 70)) {
    const x = left + first * cell.w;
    if (x < free || x + context.measureText(name).width + 4 > width) continue;
    context.fillRect(Math.floor(x), bottom + 2, 1, 16);
    context.fillText(name, x + 4, bottom + 12);
    free = x + context.measureText(name).width + 12;
  }
  context.strokeStyle = palette.text;
  context.lineWidth = 1.5;
  const chosen = columns.indexOf(map.module);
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
  section("map", "Error map", "the floor is what rounding explains; it rises as the weights drift apart", buttons).append(
    make("div", { class: "panel" }, make("h4", {}, "Modules, in the order they run", reading), canvas, scale),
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
    const file = columns.map((module, c) => [c + 0.5, decades(errorAt(map.row, map.layer, module)), floor > 0 ? decades(floor) : null]);
    const when = data.hasSteps ? " in " + stepsText(data.errors[map.row]) : "";
    title.replaceChildren(`Relative error of the ${LAYERS[map.layer]}${when}`, make("span", { class: "reading" }, floor > 0 ? `dotted: the floor, ${digits(floor, 2)}` : ""));
    profile ??= plot(area, file, ["gap", "dim"], digits, {
      valueRange: [-10, 1],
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
