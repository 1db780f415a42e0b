// The curves. They share one range of steps, and a line marks each finding.
const charts = [];
const rescales = [];  // called with whether the scale is logarithmic
// Beside a value this many times the usual ones, the rest of a curve would be a flat line.
const BLOW_UP = 20;

function markZeroAndFindings(context, area, chart) {
  context.save();
  const zero = chart.toDomYCoord(0);
  context.fillStyle = colour("dim");
  if (chart.getLabels()[1] === "gap" && zero > area.y && zero < area.y + area.h) context.fillRect(area.x, Math.round(zero), area.w, 0.5);
  context.strokeStyle = context.fillStyle = colour("bad");
  context.setLineDash([2, 3]);
  for (const { step, isNote } of data.findings) {
    const x = chart.toDomXCoord(step);
    if (isNote || step === null || x < area.x || x > area.x + area.w) continue;
    context.beginPath();
    context.moveTo(x, area.y);
    context.lineTo(x, area.y + area.h);
    context.stroke();
    context.fill(new Path2D(`M${x - 4} ${area.y} h8 l-4 7 z`));
  }
  context.restore();
}

// `series` are the names of colours. b is dashed, so that the two can be told apart without them,
// and a is wider, so that it shows under an equal b.
function plot(element, rows, series, format, options) {
  const axisNumber = (value) => (format === bytes && value ? bytes(value) : digits(value, 4));
  const width = rows.length > 1500 ? 1 : rows.length > 200 ? 1.25 : 1.75;
  const chart = new Dygraph(element, rows, {
    labels: ["x", ...series],
    series: { a: { strokeWidth: series.length > 1 ? 1.6 * width : width }, b: { strokePattern: [5, 4] }, dim: { strokePattern: [2, 3] } },
    legend: "never",
    strokeWidth: width,
    drawPoints: rows.length < 30,
    pointSize: 2,
    connectSeparatedPoints: true,
    xRangePad: 8,
    yRangePad: 8,
    ...options,
    axes: {
      x: { drawGrid: false, pixelsPerLabel: 55, axisLabelFormatter: (step) => (Number.isInteger(step) ? String(step) : ""), ...options.axes?.x },
      y: { axisLabelWidth: format === bytes ? 66 : 56, pixelsPerLabel: 24, labelsKMG2: format === bytes, axisLabelFormatter: axisNumber, ...options.axes?.y },
    },
  });
  const paint = () =>
    chart.updateOptions({ colors: series.map(colour), gridLineColor: colour("line"), axisLineColor: colour("line") });
  paint();
  redraws.push(paint);
  return chart;
}

function showSteps(range) {
  for (const chart of charts) chart.updateOptions({ dateWindow: range });
}

// The top of an axis that leaves a blow-up out, or null.
function ceilingOf(rows) {
  const valuesOf = (some) => some.flatMap((row) => row.slice(1)).filter(Number.isFinite).sort((x, y) => x - y);
  const early = valuesOf(rows.slice(0, Math.ceil(rows.length / 2)));
  const usual = Math.max(early[Math.floor(0.9 * early.length)], ...valuesOf(rows.slice(0, 1)));
  return early[0] >= 0 && usual > 0 && valuesOf(rows).at(-1) > BLOW_UP * usual ? 2.5 * usual : null;
}

function addChart(grid, title, rows, series, { span, tall = false, fromZero = false, format = (value) => digits(value, 7) }) {
  const reading = make("span", { class: "reading" });
  const area = make("div", { class: "plot", role: "img", "aria-label": title + " by step" });
  const attributes = { class: "panel" + (tall ? " tall" : ""), style: `grid-column: span ${span}` };
  grid.append(make("div", attributes, make("h4", {}, title, reading), area));
  const lost = rows.find((row) => row.some((value) => value !== null && !Number.isFinite(value)));
  const keys = series.length > 1 ? series.map((name) => make("span", {}, " ", make("i", { class: "key " + name }), name + " ")) : [];
  const isLevel = series[0] !== "gap" && format !== bytes;
  const ceiling = isLevel ? ceilingOf(rows) : null;
  let isCut = ceiling !== null;
  const remarks = () => [isCut && "top cut off", lost && `not finite at step ${lost[0]}`].filter(Boolean).join("; ");
  const rest = () => reading.replaceChildren(remarks(), ...keys);
  const read = (event, step, points, row) => {
    const values = series.map((name, i) => (series.length > 1 ? name + " " : "") + format(rows[row][i + 1]));
    reading.textContent = [`step ${step}`, ...values].join("  \u00B7  ");
  };
  rest();
  const finite = rows.map((row) => row.map((value) => (value === null || Number.isFinite(value) ? value : NaN)));
  // Once the grid has all its panels, and so its widths.
  return () => {
    const zoomCallback = (from, to) => showSteps([from, to]);
    const options = { underlayCallback: markZeroAndFindings, highlightCallback: read, unhighlightCallback: rest, zoomCallback };
    const scale = (logscale) => ({ logscale, includeZero: fromZero && !logscale, valueRange: isCut ? [0, ceiling] : [null, null] });
    const chart = plot(area, finite, series, format, { ...options, ...scale(false) });
    charts.push(chart);
    if (!isLevel) return;
    rescales.push((logscale) => {
      isCut = ceiling !== null && !logscale;
      chart.updateOptions(scale(logscale));
      rest();
    });
  };
}

function addCurves() {
  const { loss, rate, norm, memory } = data.curves;
  if (!loss) return;
  const series = ["a", "b"].slice(0, data.runs);
  const rowsOf = (curve) => curve.rows.map((row) => row.slice(0, data.runs + 1).map(real));
  const logarithm = make("button", { "aria-pressed": false }, "log scale");
  const thinned = loss.count > loss.rows.length ? `; of ${loss.count.toLocaleString("en")} steps, the extremes are drawn` : "";
  const reset = make("button", { onclick: () => showSteps(null) }, "all steps");
  const grid = make("div", { class: "charts" });
  const summed = data.ranks.length > data.runs ? "; a step's loss is the sum over its micro-batches" : "";
  section("curves", "Curves", "drag to zoom" + thinned + summed, logarithm, reset).append(grid);
  const gaps = rowsOf(loss).filter((row) => data.runs > 1 && !row.includes(null)).map(([step, a, b]) => [step, b - a]);
  const title = data.lossName === "loss" ? "Loss" : data.lossName;
  const starts = [addChart(grid, title, rowsOf(loss), series, { span: gaps.length ? 3 : 6, tall: true })];
  if (gaps.length) starts.push(addChart(grid, "Difference, b \u2212 a", gaps, ["gap"], { span: 3, tall: true, format: digits }));
  const others = [["Learning rate", rate, digits], ["Gradient norm", norm, digits], ["Memory", memory, bytes]].filter(([, curve]) => curve);
  for (const [name, curve, format] of others) starts.push(addChart(grid, name, rowsOf(curve), series, { span: 6 / others.length, fromZero: true, format }));
  starts.forEach((start) => start());
  logarithm.addEventListener("click", () => {
    const logscale = logarithm.getAttribute("aria-pressed") !== "true";
    logarithm.setAttribute("aria-pressed", logscale);
    rescales.forEach((rescale) => rescale(logscale));
  });
}

function showStep(step) {
  const rows = data.curves.loss.rows;
  const at = Math.max(0, rows.findIndex((row) => row[0] >= step));
  showSteps([rows[Math.max(0, at - 40)][0], rows[Math.min(rows.length - 1, at + 40)][0]]);
  document.getElementById("curves").scrollIntoView();
}
