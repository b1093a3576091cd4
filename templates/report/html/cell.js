// The dialog of one cell. reports/html/details.py says what stands in it.

function copyable(text) {
  const block = element("pre", {}, text);
  async function copy({ target }) {
    getSelection().selectAllChildren(block);
    try {
      await navigator.clipboard.writeText(text);
      target.textContent = "Copied";
    } catch {
      target.textContent = "Selected"; // A page served without TLS has no clipboard.
    }
  }
  const button = element("button", { type: "button", click: copy, "aria-live": "polite" }, "Copy");
  return element("div", { class: "command" }, block, button);
}

// On a narrow screen the cells of a line are stacked, each under its `data-label`.
function dataTable([heads, ...lines]) {
  const used = [...heads.keys()].filter((index) => lines.some((line) => line[index]));
  const line = (tag, texts) =>
    element(
      "tr",
      {},
      used.map((index) => element(tag, { "data-label": heads[index] }, texts[index])),
    );
  return element(
    "table",
    {},
    line("th", heads),
    lines.map((texts) => line("td", texts)),
  );
}

const links = (download) => (found) =>
  element(
    "nav",
    {},
    found.map(([text, href]) => element("a", { href, download }, text)),
  );

const fact = ([name, value]) =>
  element("div", {}, element("dt", {}, name), element("dd", {}, value));

const LAYOUTS = {
  text: (text) => element("p", {}, text),
  phrase: (pieces) => element("p", {}, phrase(pieces)),
  message: (text) => element("pre", {}, text),
  command: copyable,
  table: dataTable,
  facts: (facts) => element("dl", {}, facts.map(fact)),
  links: links(),
  downloads: links(""),
};

function block([kind, title, content]) {
  if (kind === "folded") {
    return element("details", {}, element("summary", {}, title), LAYOUTS.message(content));
  }
  return element("section", {}, title ? element("h3", {}, title) : [], LAYOUTS[kind](content));
}

const dialog = byId("cell");
const openCell = (cell) => go(cellFields(cell));

function drawCell(cell) {
  if (!cell) return dialog.close();
  const { format, precision, runtime } = cell.column;
  const about = [...new Set([format, precision, runtime]), cell.status].filter(Boolean);
  const said = [cell.mark, ...tags(cell)].join(", ");
  const mark = element("span", { class: `mark ${cell.kind}` }, said);
  byId("cell-title").replaceChildren(mark, " ", place(cell));
  byId("cell-body").replaceChildren(
    element("p", { class: "hint" }, about.join(" · ")),
    ...unpack(cell.blocks).map(block),
  );
  if (!dialog.open) dialog.showModal();
  dialog.scrollTop = 0;
}

const closeCell = () => go(cellFields());

function isOnBackdrop({ clientX: x, clientY: y }) {
  const { left, right, top, bottom } = dialog.getBoundingClientRect();
  return x < left || x > right || y < top || y > bottom;
}

// A selection may be dragged onto the backdrop, and the click that opened the cell may have a
// second. Neither closes it.
let pressedBackdrop = false;
dialog.addEventListener("pointerdown", (event) => (pressedBackdrop = isOnBackdrop(event)));
dialog.addEventListener("click", (event) => {
  const onBackdrop = event.target === dialog && pressedBackdrop && isOnBackdrop(event);
  if (event.detail > 1) event.preventDefault();
  else if (onBackdrop || event.target.id === "close") closeCell();
});
dialog.addEventListener("cancel", closeCell);
