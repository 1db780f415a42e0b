// What every part of the page uses. Text from the runs enters the page only as text nodes.
const data = JSON.parse(document.getElementById("data").textContent);
const redraws = [];  // called when the theme or the width changes

function make(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else element.setAttribute(name, value);
  }
  element.append(...children.flat(2).filter((child) => child !== null && child !== false));
  return element;
}

function section(id, title, hint, ...tools) {
  document.querySelector("nav").append(make("a", { href: "#" + id }, title));
  const heading = make("div", { class: "heading" }, make("h2", {}, title), make("span", { class: "dim" }, hint), tools);
  return document.querySelector("main").appendChild(make("section", { id }, heading));
}

function table(names, rows) {
  const cells = (tag, row) => row.map((cell) => make(tag, {}, cell));
  const line = (row) => (row instanceof Element ? row : make("tr", {}, cells("td", row)));
  return make("table", {}, make("tr", {}, cells("th", names)), rows.map(line));
}

const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue("--" + name).trim();

// JSON has NaN and Inf as strings.
const real = (value) => (typeof value === "string" ? Number(value.replace("Inf", "Infinity")) : value);

function digits(value, count = 4) {
  value = real(value);
  if (value === null) return "\u2013";
  if (!Number.isFinite(value)) return String(value).replace("Infinity", "Inf");
  const size = Math.abs(value);
  const rounded = Number(value.toPrecision(count));
  return size !== 0 && (size < 1e-3 || size >= 1e6) ? rounded.toExponential() : String(rounded);
}

function bytes(count) {
  if (!(count > 0)) return "\u2013";
  return count >= 2 ** 30 ? digits(count / 2 ** 30, 4) + " GiB" : digits(count / 2 ** 20, 4) + " MiB";
}

const errorText = (error) => (error === 0 ? "same bits" : real(error) === Infinity ? "unlike" : digits(error, 2));
const moduleName = (index) => data.modules[index][0] || "(root)";
