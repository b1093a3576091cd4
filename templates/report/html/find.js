// Which cells match the filters.

const plain = (texts) => texts.flat(Infinity).join("\n").normalize("NFKC").toLowerCase();
// As parts of other words, these would match nearly every cell.
const VERDICTS = { yes: ["yes", "caveat"], "yes?": ["caveat"], no: ["no"] };

// A block's words that are the cell's own, without the labels and commands that most cells have.
const OWN_WORDS = {
  facts: (facts) => facts.map(([, value]) => value),
  table: ([, ...lines]) => lines,
  phrase: (pieces) => pieces.join(""),
  downloads: (files) => files.map(([name]) => name),
  command: () => [],
  links: () => [],
  folded: () => [],
};

function ownWords(cell) {
  const names = [cell.row.name, Object.values(cell.column), cell.mark, tags(cell)];
  const status = [cell.status, cell.status.replace("_", " ")];
  const causes = Object.keys(cell.causes ?? {}).map((number) => causeItems.get(number).title);
  const texts = unpack(cell.blocks).map(([kind, , found]) => OWN_WORDS[kind]?.(found) ?? found);
  return plain([names, status, causes, texts]);
}

const allWords = (cell) => plain([ownWords(cell), cell.row.where, unpack(cell.blocks)]);

function matching({ text, kind, format, cause }) {
  const terms = plain([text]).split(/\s+/).filter(Boolean);
  const among = cells.filter(
    (cell) =>
      (!kind || (kind === "changed" ? cell.changed : cell.kind === kind)) &&
      (!format || cell.column.format === format) &&
      (!cause || cell.causes?.[cause]),
  );
  const isVerdict = terms.length === 1 && Object.hasOwn(VERDICTS, terms[0]);
  if (isVerdict) return new Set(among.filter((cell) => VERDICTS[terms[0]].includes(cell.kind)));
  const having = (words) =>
    among.filter((cell) => terms.every((t) => (cell[words.name] ??= words(cell)).includes(t)));
  const found = having(ownWords);
  return new Set(found.length ? found : having(allWords));
}
