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

function dataTable([heads, ...lines]) {
  const used = heads.map((_, index) => lines.some((line) => line[index]));
  const line = (tag, texts) =>
    element(
      "tr",
      {},
      texts.filter((_, index) => used[index]).map((t) => element(tag, {}, t)),
    );
  return element(
    "table",
    {},
    line("th", heads),
    lines.map((texts) => line("td", texts)),
  );
}

const fact = ([name, value]) =>
  element("div", {}, element("dt", {}, name), element("dd", {}, value));

const LAYOUTS = {
  text: (text) => element("p", {}, text),
  phrase: (pieces) =>
    element(
      "p",
      {},
      pieces.map((t, i) => (i % 2 ? element("code", {}, t) : t)),
    ),
  message: (text) => element("pre", {}, text),
  command: copyable,
  table: dataTable,
  facts: (facts) => element("dl", {}, facts.map(fact)),
  links: (links) =>
    element(
      "nav",
      {},
      links.map(([text, href]) => element("a", { href }, text)),
    ),
};

function block([kind, title, content]) {
  if (kind === "folded") {
    return element("details", {}, element("summary", {}, title), LAYOUTS.message(content));
  }
  return element("section", {}, title ? element("h3", {}, title) : [], LAYOUTS[kind](content));
}

function openCell(cell) {
  const { format, precision, runtime } = cell.column;
  const about = [...new Set([format, precision, runtime]), cell.status].filter(Boolean);
  const mark = element("span", { class: `mark ${cell.kind}` }, cell.mark);
  byId("cell-title").replaceChildren(mark, " ", place(cell));
  byId("cell-body").replaceChildren(
    element("p", { class: "hint" }, about.join(" · ")),
    ...unpack(cell.blocks).map(block),
  );
  byId("cell").showModal();
  byId("cell").scrollTop = 0;
}

// The dialog has no padding, so only a click on its backdrop has it as the target.
byId("cell").addEventListener("click", ({ target }) => target === byId("cell") && target.close());
