// Size, latency and accuracy side by side, with a line for each converter.

const chart = byId("chart").firstElementChild;
const shape = (tag, attributes, ...children) =>
  filled(document.createElementNS(chart.namespaceURI, tag), attributes, children);

const [LINE, TOP, GAP, CHARACTER] = [22, 52, 44, 7.3];
// Equal outputs have no noise. Drawn where they belong, they would squeeze all the others.
const TOP_DB = 160;

function logAxis(values, show) {
  const low = values.reduce((a, b) => Math.min(a, b)) / 1.3;
  const high = values.reduce((a, b) => Math.max(a, b)) * 1.3;
  const decades = Math.log10(high / low);
  const factors = decades < 0.6 ? [1, 1.5, 2, 3, 4, 5, 6, 8] : decades < 2 ? [1, 2, 5] : [1];
  const ticks = [];
  for (
    let power = Math.floor(Math.log10(low));
    10 ** power <= high;
    power += Math.ceil(decades / 5)
  ) {
    ticks.push(...factors.map((f) => f * 10 ** power).filter((t) => t >= low && t <= high));
  }
  return { ticks, show, at: (value) => Math.log10(value / low) / decades };
}

const decibelAxis = () => ({
  ticks: [0, 40, 80, 120, TOP_DB],
  show: (value) => (value === TOP_DB ? `≥${value}` : `${value}`),
  at: (value) => (Math.max(Math.min(value, TOP_DB), -8) + 12) / (TOP_DB + 20),
});

function medianSize(row) {
  const sizes = row.cells
    .map((cell) => cell.size)
    .filter(Boolean)
    .sort((a, b) => a - b);
  return sizes[sizes.length >> 1];
}

// Models differ more than converters do, so several are each plotted against their own measure.
function panels(single) {
  const times = (values) => logAxis(values, (value) => `${number(value)}×`);
  const own = (measure) => ({
    title: MEASURES[measure].title,
    value: (cell) => cell[measure] || undefined,
    axis: (values) => logAxis(values, MEASURES[measure].show),
  });
  const size = {
    title: "Size over the model's median",
    value: (cell) =>
      cell.size ? cell.size / (cell.row.median ??= medianSize(cell.row)) : undefined,
    axis: times,
  };
  const latency = {
    title: "Latency over jitted JAX's",
    value: (c) => c.overJax || undefined,
    axis: times,
  };
  return [
    { measure: "size", ...(single ? own("size") : size) },
    { measure: "latency", ...(single ? own("latency") : latency) },
    {
      measure: "snr",
      title: "Signal to noise, in dB",
      value: (cell) => cell.snr,
      axis: decibelAxis,
    },
  ];
}

function drawPanel({ title, measure, value, axis }, cells, lines, width, single) {
  const { ticks, show, at } = axis(cells.map(value));
  const x = (amount) => Math.round(at(amount) * width);
  const parts = [shape("text", { y: -34, class: "title" }, title)];
  lines.forEach((_, line) =>
    parts.push(shape("path", { d: `M0 ${(line + 0.5) * LINE}h${width}`, class: "faint" })),
  );
  for (const tick of ticks) {
    parts.push(shape("path", { d: `M${x(tick)} -4v${lines.length * LINE + 4}` }));
    parts.push(shape("text", { x: x(tick), y: -10, class: "tick" }, show(tick)));
  }
  // Points that would cover each other are drawn once, and failures on top.
  const points = new Map();
  for (const cell of cells.toSorted((a, b) => GRAVITY[b.kind] - GRAVITY[a.kind])) {
    const [cx, cy] = [x(value(cell)), (lines.indexOf(cell.column) + 0.5) * LINE];
    points.set(`${cx >> 1} ${cy} ${cell.kind}`, { cell, cx, cy });
  }
  for (const { cell, cx, cy } of points.values()) {
    const tip = shape("title", {}, `${place(cell)}: ${figure(cell, measure)}`);
    parts.push(
      shape("circle", { cx, cy, r: 4.5, class: cell.kind, click: () => openCell(cell) }, tip),
    );
    if (!single) continue;
    const [dx, side] = cx > width / 2 ? [-9, "end"] : [9, "start"];
    const beside = { x: cx + dx, y: cy + 4, "text-anchor": side, class: "value" };
    parts.push(shape("text", beside, figure(cell, measure)));
  }
  return parts;
}

function drawPlots(cells) {
  const single = new Set(cells.map((cell) => cell.row)).size === 1;
  const all = panels(single).map((p) => [p, cells.filter((cell) => p.value(cell) !== undefined)]);
  const drawn = all.filter(([, some]) => some.length);
  const used = new Set(drawn.flatMap(([, some]) => some.map((cell) => cell.column)));
  const lines = columns.filter((column) => used.has(column));
  const names = lines.map(({ name }) => (name.length > 36 ? `${name.slice(0, 35)}…` : name));
  const left = Math.max(0, ...names.map((name) => name.length)) * CHARACTER + 16;
  const step = Math.max(
    290,
    Math.min(560, (byId("chart").clientWidth - left) / (drawn.length || 1)),
  );
  const labels = names.map((name, line) =>
    shape("text", { x: left - 12, y: TOP + (line + 0.5) * LINE + 4, class: "name" }, name),
  );
  const groups = drawn.map(([panel, some], index) => {
    const where = {
      transform: `translate(${left + index * step} ${TOP})`,
      "data-measure": panel.measure,
    };
    return shape("g", where, drawPanel(panel, some, lines, step - GAP, single));
  });
  chart.replaceChildren(...labels, ...groups);
  filled(
    chart,
    {
      width: Math.floor(left + drawn.length * step),
      height: drawn.length ? TOP + lines.length * LINE + 8 : 0,
      "aria-label": `${drawn.map(([panel]) => panel.title).join("; ")}. Show puts these figures in the table.`,
    },
    [],
  );
  const timed = drawn.some(([panel]) => panel.measure === "latency");
  byId("unmeasured").textContent = !drawn.length
    ? "Nothing was measured for these cells."
    : timed
      ? ""
      : "These cells were not timed. --benchmark measures latency, but never on a software GPU.";
}
