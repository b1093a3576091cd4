// The view lives in the address, after its `#`: a bucket's signature may stand before that.

const FIELDS = [
  ...["text", "kind", "format", "cause", "measure", "sort", "descending", "rows"],
  ...["plot", "against", "plots", "model", "column"],
];

function currentView() {
  const given = new URLSearchParams(location.hash.slice(1));
  return Object.fromEntries(FIELDS.map((name) => [name, given.get(name) ?? ""]));
}

function addressOf(changes) {
  const fields = Object.entries({ ...currentView(), ...changes });
  return `#${new URLSearchParams(fields.filter(([, value]) => value))}`;
}

// The fields that open a cell, or without one close it.
const cellFields = (cell) => ({ model: cell?.row.name, column: cell?.column.name });

// Changes the view, as a step that Back undoes. The keys that are typed in a row make one step.
function go(changes, { typing = false } = {}) {
  const step = typing && history.state?.typing ? "replaceState" : "pushState";
  if (addressOf(changes) !== addressOf({})) history[step]({ typing }, "", addressOf(changes));
  dispatchEvent(new Event("hashchange"));
}
