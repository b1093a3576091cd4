// The state of the view, and the controls that change it.

const form = byId("filters");
const plotted = byId("plotted");
const state = { sort: undefined, cause: undefined, limit: PAGE, matched: new Set() };

const actions = {
  sort(key) {
    state.sort = { key, descending: state.sort?.key === key && !state.sort.descending };
    draw();
    table.querySelector(`[data-key="${key}"]`).focus();
  },
  plot(row) {
    plotted.value = row.index;
    plot();
    plotted.focus({ preventScroll: true });
    byId("plots").scrollIntoView();
  },
};

function plot() {
  const row = rows[plotted.value];
  drawPlots([...state.matched].filter((cell) => !row || cell.row === row));
}

function draw() {
  const view = { ...Object.fromEntries(new FormData(form)), ...state };
  state.matched = matching(view);
  const listed = drawMatrix(view, state.matched, actions);
  const cause = state.cause ? " of one cause" : "";
  byId("count").value =
    `${counted(state.matched.size, "cell")}${cause} in ${counted(listed.length, "model")}`;
  const chosen = rows[plotted.value];
  const option = (row) => new Option(row.name, row.index, false, row === chosen);
  plotted.replaceChildren(new Option("Every model in the table", ""));
  filled(plotted, {}, listed.map(option));
  plot();
}

for (const format of new Set(columns.map((column) => column.format))) {
  form.elements.format.add(new Option(format, format));
}
for (const [name, { title }] of Object.entries(MEASURES)) {
  const measured = rows.some((row) => row.cells.some((cell) => cell[name] !== undefined));
  if (measured) form.elements.measure.add(new Option(title, name));
}

form.addEventListener("input", draw);
form.addEventListener("submit", (event) => event.preventDefault());
form.addEventListener("reset", () => {
  Object.assign(state, { sort: undefined, cause: undefined, limit: PAGE });
  setTimeout(draw); // The fields are cleared only after this event.
});
plotted.addEventListener("change", plot);
addEventListener("resize", plot);

byId("more").addEventListener("click", () => {
  const first = state.limit;
  state.limit += 4 * PAGE;
  draw();
  table.tBodies[0].rows[first].querySelector("button").focus();
});

byId("to-do")?.addEventListener("click", ({ target }) => {
  if (!target.dataset.cause) return;
  for (const name of ["text", "kind", "format"]) form.elements[name].value = "";
  state.cause = Number(target.dataset.cause);
  draw();
  table.querySelector("td:is(.no, .caveat, .other):not(.unmatched) button").focus();
  byId("cells").scrollIntoView();
});

addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target.matches("input, select") || byId("cell").open) return;
  event.preventDefault();
  form.elements.text.focus();
});

draw();
