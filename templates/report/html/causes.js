// "What to do": the causes that the matching cells have.

const CAUSES_SHOWN = 10;
const causeItems = new Map(
  [...document.querySelectorAll("[data-cause]")].map((item) => {
    const title = item.querySelector("b").textContent;
    const advice = [...item.querySelector("p").childNodes];
    return [item.dataset.cause, { item, title, advice, total: 0 }];
  }),
);
for (const number of cells.flatMap((cell) => Object.keys(cell.causes ?? {}))) {
  causeItems.get(number).total += 1;
}

function drawCause(number, own) {
  const { item, advice, total } = causeItems.get(number);
  const some = own.length < total ? `${own.length.toLocaleString("en")} of ` : "";
  item.querySelector("button").textContent = `Show ${some}${counted(total, "cell")}`;
  // The advice for all the cells may not be the best for those that match.
  const alike = some && new Set(own.map((cell) => `${cell.causes[number]}`)).size === 1;
  const said = alike ? phrase(unpack(own[0].causes[number])) : advice;
  item.querySelector("p").replaceChildren(...said);
  return item;
}

function drawCauses(matched) {
  if (!causeItems.size) return;
  const found = new Map([...causeItems.keys()].map((number) => [number, []]));
  for (const cell of matched) {
    for (const number in cell.causes) found.get(number).push(cell);
  }
  const items = [...found].filter(([, own]) => own.length).map((each) => drawCause(...each));
  const [first, folded] = document.querySelectorAll(".causes");
  first.replaceChildren(...items.slice(0, CAUSES_SHOWN));
  folded.replaceChildren(...items.slice(CAUSES_SHOWN));
  folded.parentElement.hidden = !folded.childElementCount;
  folded.previousElementSibling.textContent = counted(folded.childElementCount, "more cause");
  const others = causeItems.size - items.length;
  byId("other-causes").textContent = others ? `The filter hides ${counted(others, "cause")}.` : "";
}
