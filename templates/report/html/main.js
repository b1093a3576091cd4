// The controls change the address, and everything is drawn from the address.

const controls = Object.fromEntries(
  [...document.querySelectorAll("form [name]")].map((control) => [control.name, control]),
);

const actions = {
  sort(title) {
    const { sort, descending } = currentView();
    go({ sort: title, descending: sort === title && !descending });
    table.querySelector("[aria-sort] button").focus();
  },
  plot(row) {
    go({ plot: row.name });
    controls.plot.focus({ preventScroll: true });
    byId("plots").scrollIntoView();
  },
};

// Sets a control from the view. A value that it does not offer is dropped from the view too.
function show(view, name) {
  if (controls[name].value !== view[name]) controls[name].value = view[name];
  view[name] = controls[name].value;
  if (controls[name].selectedIndex < 0) controls[name].selectedIndex = 0;
}

function drawResults(view) {
  for (const name of ["text", "kind", "format", "measure", "against"]) show(view, name);
  const cause = causeItems.get(view.cause);
  byId("cause").hidden = !cause;
  byId("cause").textContent = `Cause: ${cause?.title} ✕`;
  const matched = matching({ ...view, cause: cause && view.cause });
  const listed = drawMatrix(view, matched, actions);
  byId("count").value = `${counted(matched.size, "cell")} in ${counted(listed.length, "model")}`;
  drawCauses(matched);
  controls.plot.replaceChildren(new Option("Each model in the table", ""));
  for (const { name } of listed) controls.plot.add(new Option(name, name));
  show(view, "plot");
  const plotted = listed.filter((row) => !view.plot || row.name === view.plot);
  controls.against.value = drawPlots(plotted, matched, view);
}

// What lies behind an open cell is not drawn again, so the focus can go back to it.
let drawn;
function draw() {
  const view = currentView();
  const behind = `${addressOf(cellFields())} ${document.body.clientWidth}`;
  if (behind !== drawn) drawResults(view);
  drawn = behind;
  drawCell(cells.find(({ row, column }) => row.name === view.model && column.name === view.column));
}

for (const format of new Set(columns.map((column) => column.format))) {
  controls.format.add(new Option(format, format));
}
for (const [name, { title }] of Object.entries(MEASURES)) {
  const measured = cells.some((cell) => cell[name] !== undefined);
  if (measured) controls.measure.add(new Option(title, name));
  if (AGAINST[name] && (measured || name === "snr")) controls.against.add(new Option(title, name));
}

addEventListener("hashchange", draw);
addEventListener("resize", () => dialog.open || draw());
addEventListener("submit", (event) => event.preventDefault());
addEventListener("input", ({ target: { name, value } }) => {
  go({ [name]: value }, { typing: name === "text" });
});
addEventListener("reset", (event) => {
  event.preventDefault();
  go(Object.fromEntries(FIELDS.map((name) => [name, ""])));
});

byId("cause").addEventListener("click", () => {
  go({ cause: "" });
  controls.text.focus();
});
byId("more").addEventListener("click", () => {
  const first = table.tBodies[0].rows.length;
  go({ rows: first + 4 * PAGE });
  table.tBodies[0].rows[first].querySelector("button").focus();
});
byId("more-plots").addEventListener("click", () => {
  go({ plots: byId("chart").childElementCount + 4 * PLOTS });
});

for (const [number, { item }] of causeItems) {
  item.querySelector("button").addEventListener("click", () => {
    go({ cause: number });
    table.querySelector("td:is(.no, .caveat, .other):not(.unmatched) button").focus();
    byId("cells").scrollIntoView();
  });
}

// A link to a section scrolls there, and leaves the view in the address.
for (const link of document.querySelectorAll('header a[href^="#"]')) {
  link.addEventListener("click", (event) => {
    event.preventDefault();
    byId(link.hash.slice(1)).scrollIntoView();
  });
}

addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target.matches("input, select") || dialog.open) return;
  event.preventDefault();
  controls.text.focus();
});

draw();
