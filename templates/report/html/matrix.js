// The table of models by converter: its order, its best files, and moving among its cells.

const PAGE = 100;
const GRAVITY = { no: 0, other: 1, caveat: 2, yes: 3 };
const table = byId("matrix");

// Sorts rows by a value of theirs. Those without it stay last in either direction.
function sorted(some, value, descending) {
  const compare = (a, b) =>
    typeof a === "string" ? a.localeCompare(b, "en", { numeric: true }) : a - b;
  return some.toSorted((one, other) => {
    const [a, b] = [value(one), value(other)];
    if (a === undefined || b === undefined) return (a === undefined) - (b === undefined);
    return descending ? compare(b, a) : compare(a, b);
  });
}

// The best of a row's matching cells that pass. One with a caveat counts only if all have one.
function best(title, measure, matched) {
  const passes = (cell) => ["yes", "caveat"].includes(cell.kind) && cell[measure] !== undefined;
  const ranked = (row) =>
    row.cells
      .filter((cell) => matched.has(cell) && passes(cell))
      .sort((a, b) => GRAVITY[b.kind] - GRAVITY[a.kind] || a[measure] - b[measure]);
  function draw(row) {
    const [cell, ...others] = ranked(row);
    if (!cell) return element("td", { class: "lead" });
    const ties = (other) => measure === "latency" && other.p25 <= cell.p75 && cell.p25 <= other.p75;
    const remarks = [others.some(ties) && "tied", cell.kind === "caveat" && "caveat"];
    const which = [cell.column.name, ...remarks, cell.lossy && "lossy"].filter(Boolean).join(", ");
    const text = [figure(cell, measure), " ", element("small", {}, which)];
    const button = element("button", { click: () => openCell(cell) }, text);
    return element("td", { class: "lead", "data-label": title }, button);
  }
  const value = (row) => ranked(row)[0]?.[measure];
  return cells.some(passes) ? [{ title, value, draw }] : [];
}

function verdict(cell, view, matched) {
  const text = (view.measure && figure(cell, view.measure)) || cell.mark;
  const said = new Set([cell.mark, text, ...tags(cell), cell.changed && "changed"]);
  const label = `${place(cell)}: ${[...said].filter(Boolean).join(", ")}`;
  const classes = [cell.kind, cell.changed && "changed", !matched.has(cell) && "unmatched"];
  const button = element(
    "button",
    { "aria-label": label, "data-label": cell.column.name, click: () => openCell(cell) },
    text,
    tags(cell).flatMap((tag) => [" ", element("small", {}, tag)]),
  );
  return element("td", { class: classes.filter(Boolean).join(" ") }, button);
}

// The table's columns. Each has a title, the value by which it sorts a row, and that row's cell.
function tableColumns(view, matched, actions) {
  const name = (row) => element("button", { click: () => actions.plot(row) }, row.name);
  const leading = [
    {
      title: "Model",
      value: (row) => row.name,
      draw: (row) => element("th", { scope: "row" }, name(row)),
    },
    {
      title: "Ships in",
      value: (row) => row.outlook,
      draw: (row) => element("td", { class: "where", "data-label": "Ships in" }, row.where),
    },
    ...best("Smallest", "size", matched),
    ...best("Fastest", "latency", matched),
  ];
  const used = new Set([...matched].map((cell) => cell.column));
  const converters = columns.map((column, index) => ({
    column,
    title: column.name,
    value: ({ cells }) => (view.measure ? cells[index][view.measure] : GRAVITY[cells[index].kind]),
    draw: (row) => verdict(row.cells[index], view, matched),
  }));
  return [...leading, ...converters.filter(({ column }) => used.has(column))];
}

// A line of headings, each over a run of columns that have the same title and `within`.
function spanning(shown, title, within = () => "") {
  const runs = [];
  for (const { column } of shown) {
    const [text, key] = column ? [title(column), `${within(column)}\n${title(column)}`] : ["", ""];
    if (runs.at(-1)?.key === key) runs.at(-1).colspan += 1;
    else runs.push({ key, text, colspan: 1 });
  }
  const head = ({ text, colspan }) => element(text ? "th" : "td", { colspan }, text);
  return element("tr", { class: "groups" }, runs.map(head));
}

function drawMatrix(view, matched, actions) {
  const shown = tableColumns(view, matched, actions);
  const order = shown.find(({ title }) => title === view.sort);
  const found = rows.filter((row) => row.cells.some((cell) => matched.has(cell)));
  const listed = order ? sorted(found, order.value, view.descending) : found;
  function heading({ title }) {
    const direction = view.descending ? "descending" : "ascending";
    const pieces = title
      .split(/(?=[_+@])/)
      .flatMap((text, i) => (i ? [element("wbr"), text] : text));
    const button = element("button", { click: () => actions.sort(title) }, pieces);
    return element(
      "th",
      { scope: "col", "aria-sort": title === order?.title ? direction : undefined },
      button,
    );
  }
  const limit = Number(view.rows) > PAGE ? Number(view.rows) : PAGE;
  const groups = [spanning(shown, (column) => column.format)];
  if (shown.some(({ column }) => column?.precision)) {
    groups.push(
      spanning(
        shown,
        (column) => column.precision || "float",
        (column) => column.format,
      ),
    );
  }
  const line = (row) =>
    element(
      "tr",
      {},
      shown.map(({ draw }) => draw(row)),
    );
  table.replaceChildren(
    element("thead", {}, groups, element("tr", {}, shown.map(heading))),
    element("tbody", {}, listed.slice(0, limit).map(line)),
  );
  for (const button of table.querySelectorAll("button")) button.tabIndex = -1;
  table.querySelector("button").tabIndex = 0;
  byId("more").hidden = listed.length <= limit;
  byId("more").textContent = `Show more (${counted(listed.length - limit, "model")} left)`;
  return listed;
}

// The table is one stop for the Tab key: the button that last had the focus.
table.addEventListener("focusin", ({ target }) => {
  table.querySelector('[tabindex="0"]').tabIndex = -1;
  target.tabIndex = 0;
});

const MOVES = {
  ArrowLeft: [0, -1],
  ArrowRight: [0, 1],
  ArrowUp: [-1, 0],
  ArrowDown: [1, 0],
  Home: [0, -Infinity],
  End: [0, Infinity],
  PageUp: [-10, 0],
  PageDown: [10, 0],
};

table.addEventListener("keydown", (event) => {
  if (!MOVES[event.key] || event.altKey || event.metaKey) return;
  event.preventDefault();
  const [down, across] = MOVES[event.key];
  const here = event.target.parentElement;
  const [line, at, by] = down
    ? [
        [...table.rows].map((row) => (row.matches(".groups") ? null : row.cells[here.cellIndex])),
        here.parentElement.rowIndex,
        down,
      ]
    : [[...here.parentElement.cells], here.cellIndex, across];
  const ahead = by > 0 ? line.slice(at + 1) : line.slice(0, at).reverse();
  const buttons = ahead.map((cell) => cell?.querySelector("button")).filter(Boolean);
  const next = buttons[Math.min(Math.abs(by), buttons.length) - 1];
  next?.focus({ preventScroll: true });
  next?.scrollIntoView({ block: "nearest", inline: "nearest" });
});
