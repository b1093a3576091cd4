// The table of models by converter: which cells match, in what order, and moving among them.

const PAGE = 100;
const GRAVITY = { no: 0, other: 1, caveat: 2, yes: 3 };
const table = byId("matrix");

// Sorts rows by a value of theirs. Those without it stay last in either direction.
function sorted(some, { value, descending }) {
  const compare = (a, b) =>
    typeof a === "string" ? a.localeCompare(b, "en", { numeric: true }) : a - b;
  return some.toSorted((one, other) => {
    const [a, b] = [value(one), value(other)];
    if (a === undefined || b === undefined) return (a === undefined) - (b === undefined);
    return descending ? compare(b, a) : compare(a, b);
  });
}

// What a search looks through: the names, and the text of the cell's errors, findings and notes.
function searched(cell) {
  const about = unpack(cell.blocks).filter(([kind]) => ["message", "text", "table"].includes(kind));
  const texts = about.map(([kind, , content]) => (kind === "table" ? content.slice(1) : content));
  return [cell.row.name, cell.column.name, cell.status, texts]
    .flat(Infinity)
    .join("\n")
    .toLowerCase();
}

function matching({ text, kind, format, cause }) {
  const terms = text.toLowerCase().split(/\s+/).filter(Boolean);
  const matches = (cell) =>
    (!kind || (kind === "changed" ? cell.changed : cell.kind === kind)) &&
    (!format || cell.column.format === format) &&
    (!cause || cell.causes?.includes(cause)) &&
    terms.every((term) => (cell.searched ??= searched(cell)).includes(term));
  return new Set(rows.flatMap((row) => row.cells.filter(matches)));
}

function best(title, name, measure) {
  const chosen = (row) => row.cells[row[name]?.column];
  function draw(row) {
    const cell = chosen(row);
    if (!cell) return element("td");
    const remark = (row[name].tied ? ", tied" : "") + (cell.kind === "caveat" ? ", caveat" : "");
    const which = element("small", {}, cell.column.name + remark);
    const button = element(
      "button",
      { click: () => openCell(cell) },
      figure(cell, measure),
      " ",
      which,
    );
    return element("td", { class: "lead" }, button);
  }
  return rows.some(chosen) ? [{ title, value: (row) => chosen(row)?.[measure], draw }] : [];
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
      draw: (row) => element("td", { class: "where" }, row.where),
    },
    ...best("Smallest", "smallest", "size"),
    ...best("Fastest", "fastest", "latency"),
  ];
  function draw(cell) {
    const text = (view.measure && figure(cell, view.measure)) || cell.mark;
    const label = `${place(cell)}: ${cell.mark}${text === cell.mark ? "" : `, ${text}`}${cell.changed ? ", changed" : ""}`;
    const classes = [cell.kind, cell.changed && "changed", !matched.has(cell) && "unmatched"];
    const button = element("button", { "aria-label": label, click: () => openCell(cell) }, text);
    return element("td", { class: classes.filter(Boolean).join(" ") }, button);
  }
  const used = new Set([...matched].map((cell) => cell.column));
  const converters = columns.map((column, index) => ({
    column,
    title: column.name,
    value: ({ cells }) => (view.measure ? cells[index][view.measure] : GRAVITY[cells[index].kind]),
    draw: (row) => draw(row.cells[index]),
  }));
  return [...leading, ...converters]
    .map((each, key) => ({ ...each, key }))
    .filter(({ column }) => !column || used.has(column));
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
  const order = shown.find(({ key }) => key === view.sort?.key);
  const found = rows.filter((row) => row.cells.some((cell) => matched.has(cell)));
  const listed = order ? sorted(found, { ...order, ...view.sort }) : found;
  function heading({ key, title }) {
    const direction = view.sort?.descending ? "descending" : "ascending";
    const pieces = title
      .split(/(?=[_+@])/)
      .flatMap((text, i) => (i ? [element("wbr"), text] : text));
    const button = element("button", { "data-key": key, click: () => actions.sort(key) }, pieces);
    return element(
      "th",
      { scope: "col", "aria-sort": key === order?.key ? direction : undefined },
      button,
    );
  }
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
    element("tbody", {}, listed.slice(0, view.limit).map(line)),
  );
  for (const button of table.querySelectorAll("button")) button.tabIndex = -1;
  table.querySelector("button").tabIndex = 0;
  byId("more").hidden = listed.length <= view.limit;
  byId("more").textContent = `Show more (${counted(listed.length - view.limit, "model")} left)`;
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
