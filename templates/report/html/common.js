// The run's data, its figures in words, and the one way in which elements are made.

const { columns, rows, strings } = JSON.parse(document.getElementById("data").textContent);
const byId = (id) => document.getElementById(id);
const unpack = (packed) => (Array.isArray(packed) ? packed.map(unpack) : strings[packed]);

for (const row of rows) {
  row.cells = row.cells.map((found, position) => {
    const [kind, mark, status, blocks] = found?.texts ?? [];
    const said = found
      ? { kind: strings[kind], mark: strings[mark], status: strings[status], blocks }
      : { kind: "other", mark: "no result", status: "no result", blocks: [] };
    return { ...found, ...said, row, column: columns[position] };
  });
}

const cells = rows.flatMap((row) => row.cells);

// Children that are strings become text nodes, so nothing from the data is ever parsed as markup.
function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else if (value !== undefined) node.setAttribute(name, value);
  }
  for (const child of children.flat()) node.append(child);
  return node;
}

const element = (tag, attributes = {}, ...children) =>
  filled(document.createElement(tag), attributes, children);

// Our own words and pieces of code in turn.
const phrase = (pieces) => pieces.map((text, i) => (i % 2 ? element("code", {}, text) : text));

const digits = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });

function number(value) {
  const plain = value === 0 || (Math.abs(value) >= 1e-3 && Math.abs(value) < 1e7);
  return plain ? digits.format(value) : value.toExponential(0);
}

const scaled = (units) => (value) => {
  const [scale, unit] = units.find(([least]) => value >= 0.9995 * least) ?? units.at(-1);
  return `${number(value / scale)} ${unit}`;
};

// The keys are those of a cell's figures.
const MEASURES = {
  size: {
    title: "Size",
    show: scaled([
      [1e9, "GB"],
      [1e6, "MB"],
      [1e3, "kB"],
      [1, "B"],
    ]),
  },
  latency: {
    title: "Latency",
    show: scaled([
      [1, "s"],
      [1e-3, "ms"],
      [1e-6, "µs"],
    ]),
  },
  error: { title: "Error over tolerance", show: number },
  snr: { title: "Signal to noise", show: (value) => `${number(value)} dB` },
  metric: { title: "Metric", show: (value) => `${Number(value.toPrecision(5))}` },
};

const figure = (cell, measure) =>
  cell[measure] === undefined ? "" : MEASURES[measure].show(cell[measure]);
const place = (cell) => `${cell.row.name} with ${cell.column.name}`;
const tags = (cell) => ["lossy", "slow"].filter((tag) => cell[tag]);
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
