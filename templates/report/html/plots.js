// A plot for each model: the size of its files against their noise, their metric or their latency.

const SVG = byId("chart").firstElementChild.namespaceURI;
const shape = (tag, attributes, ...children) =>
  filled(document.createElementNS(SVG, tag), attributes, children);

const PLOTS = 12;
const [LEFT, TOP, BOTTOM, LINE, CHARACTER, SPACING] = [52, 24, 36, 18, 6.7, 12];
// The signal-to-noise ratio of equal outputs. Drawn to scale, it would squeeze the others.
const EQUAL_DB = 300;

// An axis has ticks, their words, and a value's place on it from 0 to 1.
function linearAxis(values, show) {
  const [least, most] = [Math.min(...values), Math.max(...values)];
  const margin = (most - least) / 8 || Math.abs(most) / 10 || 1;
  const [low, span] = [least - margin, most - least + 2 * margin];
  const unit = 10 ** Math.floor(Math.log10(span / 7));
  const step = unit * [1, 2, 5, 10].find((factor) => factor * unit >= span / 7);
  const ticks = [...Array(8).keys()].map((count) => (Math.ceil(low / step) + count) * step);
  const at = (value) => (value - low) / span;
  return { ticks: ticks.filter((tick) => at(tick) <= 1), show, at };
}

function logAxis(values, show) {
  const [low, high] = [Math.min(...values) / 1.3, Math.max(...values) * 1.3];
  const decades = Math.log10(high / low);
  const factors = decades < 0.6 ? [1, 1.5, 2, 3, 4, 5, 7] : decades < 1.3 ? [1, 2, 5] : [1];
  const ticks = [];
  for (let power = Math.floor(Math.log10(low)); 10 ** power <= high; ) {
    ticks.push(...factors.map((f) => f * 10 ** power).filter((t) => t >= low && t <= high));
    power += Math.ceil(decades / 4);
  }
  return { ticks, show, at: (value) => Math.log10(value / low) / decades };
}

function decibelAxis(values) {
  const noisy = values.filter((value) => value < EQUAL_DB).map((v) => Math.max(v, -EQUAL_DB));
  const axis = noisy.length ? linearAxis(noisy, number) : { ticks: [] };
  const equal = noisy.length < values.length ? [EQUAL_DB] : [];
  const room = equal.length ? 0.82 : 1;
  return {
    ticks: [...axis.ticks, ...equal],
    show: (value) => (value < EQUAL_DB ? number(value) : "equal"),
    at: (value) => (value < EQUAL_DB ? room * axis.at(Math.max(value, -EQUAL_DB)) : 0.95),
  };
}

// What size can be plotted against. The first that has the most points is the default.
const AGAINST = {
  metric: { title: (cell) => cell.metricName, axis: linearAxis },
  snr: { title: () => "Signal to noise, dB", axis: decibelAxis },
  latency: { title: () => "Latency", axis: logAxis },
};
const canPlot = (cell, measure) =>
  cell.size > 0 && (measure === "latency" ? cell.latency > 0 : cell[measure] !== undefined);

// The nearest place to (x, y), within the plot, at which a point covers none of those before it.
function freePlace(x, y, points, [width, height]) {
  for (let turn = 0; ; turn++) {
    const [radius, angle] = [3 * Math.sqrt(turn), 2.4 * turn];
    const [cx, cy] = [x + radius * Math.cos(angle), y + radius * Math.sin(angle)];
    const inside = (cx > 0 && cx < width && cy > 0 && cy < height) || radius > height;
    if (inside && points.every((p) => Math.hypot(p.cx - cx, p.cy - cy) >= SPACING)) {
      return { cx, cy };
    }
  }
}

// The labels stand in a column, each as near to the height of its point as the others allow.
function labelled(points, height) {
  const ordered = points.toSorted((a, b) => a.cy - b.cy || b.cx - a.cx);
  let last = -LINE;
  return ordered.map((point, index) => {
    const lowest = height - (ordered.length - 1 - index) * LINE;
    last = Math.min(Math.max(point.cy, last + LINE), lowest);
    return { ...point, y: last };
  });
}

function drawPlot(own, measure, outerWidth) {
  const longest = Math.floor((0.42 * outerWidth) / CHARACTER);
  const cut = (name) => `${name.slice(0, longest / 2 - 1)}…${name.slice(-longest / 2)}`;
  const label = ({ column: { name } }) => (name.length > longest ? cut(name) : name);
  const labels = Math.max(...own.map((cell) => label(cell).length)) * CHARACTER + 16;
  const [width, height] = [outerWidth - LEFT - labels, Math.max(150, own.length * LINE)];
  const limits = measure === "metric" ? [...new Set(own.map((cell) => cell.metricLimit))] : [];
  const values = (name) => own.map((cell) => cell[name]);
  const across = logAxis(values("size"), MEASURES.size.show);
  const up = AGAINST[measure].axis([...values(measure), ...limits], MEASURES[measure].show);
  const [x, y] = [(size) => across.at(size) * width, (value) => (1 - up.at(value)) * height];
  const text = (x, y, anchor, said) => shape("text", { x, y, "text-anchor": anchor }, said);
  const points = [];
  for (const cell of own) {
    points.push({ cell, ...freePlace(x(cell.size), y(cell[measure]), points, [width, height]) });
  }
  const placed = labelled(points, height);
  const point = ({ cell, cx, cy, y }) =>
    shape(
      "g",
      {
        role: "button",
        tabindex: 0,
        click: () => openCell(cell),
        keypress: (event) => {
          event.preventDefault(); // The key would go on to the cell's button "Close".
          if (["Enter", " "].includes(event.key)) openCell(cell);
        },
      },
      shape("title", {}, `${place(cell)}: ${figure(cell, "size")}, ${figure(cell, measure)}`),
      shape("circle", { cx, cy, r: 4.5, class: cell.kind }),
      text(width + 14, y + 4, "start", label(cell)),
    );
  const parts = [
    text(-LEFT, -10, "start", AGAINST[measure].title(own[0])),
    text(width / 2, height + 31, "middle", "Size"),
    shape("path", { d: `M0 0h${width}v${height}H0z` }),
    ...across.ticks.flatMap((tick) => [
      shape("path", { d: `M${x(tick)} 0v${height}` }),
      text(x(tick), height + 15, "middle", across.show(tick)),
    ]),
    ...up.ticks.flatMap((tick) => [
      shape("path", { d: `M0 ${y(tick)}h${width}` }),
      text(-6, y(tick) + 4, "end", up.show(tick)),
    ]),
    ...limits.flatMap((limit) => [
      shape("path", { d: `M0 ${y(limit)}h${width}`, class: "limit" }),
      text(4, y(limit) - 4, "start", "limit"),
    ]),
    ...placed.map(({ cx, cy, y }) =>
      shape("path", { d: `M${cx} ${cy}L${width + 10} ${y}`, class: "leader" }),
    ),
    ...placed.map(point),
  ];
  const plot = shape("g", { transform: `translate(${LEFT} ${TOP})` }, parts);
  return shape("svg", { width: outerWidth, height: TOP + height + BOTTOM }, plot);
}

// Draws the plots of the listed rows, says what is not in them, and returns the measure.
function drawPlots(listed, matched, view) {
  const wanted = listed.map((row) => row.cells.filter((cell) => matched.has(cell)));
  const count = (measure) => wanted.flat().filter((cell) => canPlot(cell, measure)).length;
  const measure = view.against || (count("metric") >= (count("snr") || 1) ? "metric" : "snr");
  const plots = wanted
    .map((own) => own.filter((cell) => canPlot(cell, measure)))
    .filter((own) => own.length);
  const shown = plots.slice(0, Number(view.plots) > PLOTS ? Number(view.plots) : PLOTS);
  const captions = shown.map(([{ row }]) => element("figcaption", {}, row.name));
  const figures = captions.map((caption) => element("figure", {}, caption));
  byId("chart").replaceChildren(...figures);
  const width = figures[0]?.clientWidth;
  figures.forEach((each, index) => each.append(drawPlot(shown[index], measure, width)));

  const missing = wanted.flat().filter((cell) => !canPlot(cell, measure));
  const [named, later] = [missing.slice(0, 3).map(place), plots.slice(shown.length)];
  const lack = `no size or no ${MEASURES[measure].title.toLowerCase()}`;
  const sentences = [
    missing.length &&
      `Not plotted, with ${lack}: ${counted(missing.length, "cell")} ` +
        `(${named.join(", ")}${missing.length > named.length ? " and more" : ""}).`,
    later.length &&
      `Not plotted yet: ${counted(later.flat().length, "cell")} ` +
        `of ${counted(later.length, "model")}.`,
  ];
  byId("unplotted").textContent = sentences.filter(Boolean).join(" ");
  byId("more-plots").hidden = !later.length;
  return measure;
}
