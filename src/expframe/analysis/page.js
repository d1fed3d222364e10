// The gallery of samples. Every text goes in through textContent, so that none becomes markup.
const element = (id) => document.getElementById(id);
const { columns, rows, pictures, ranking } = JSON.parse(element("content").textContent);
const PAGE = 24;
const worstSign = ranking[1] === "higher" ? 1 : -1;
const view = { column: columns.indexOf(ranking[0]), sign: worstSign, where: {}, shown: PAGE };
const COMPARISONS = { "<": (a, b) => a < b, ">": (a, b) => a > b, "=": (a, b) => a == b };

function typedFilter() {
  const text = element("filter").value.trim();
  const [, name, sign, value] = text.match(/^(.+?)\s*([<>=])\s*(.+)$/) ?? [];
  const column = columns.indexOf(name);
  if (column >= 0) return (row) => row[column] !== null && COMPARISONS[sign](row[column], value);
  const sought = text.toLowerCase();
  return (row) => row.some((cell) => typeof cell === "string" && cell.toLowerCase().includes(sought));
}

function selected() {
  const linked = Object.entries(view.where).map(([name, value]) => [columns.indexOf(name), value]);
  const passes = typedFilter();
  const kept = [...rows.keys()].filter(
    (n) => linked.every(([column, value]) => rows[n][column] === value) && passes(rows[n]),
  );
  return kept.sort((m, n) => {
    const [a, b] = [rows[m][view.column], rows[n][view.column]];
    return (a === null) - (b === null) || view.sign * ((a > b) - (a < b)) || !pictures[m] - !pictures[n];
  });
}

function add(parent, tag, properties) {
  return parent.appendChild(Object.assign(document.createElement(tag), properties));
}

function addCard(gallery, n) {
  const card = add(gallery, "figure", {});
  const onclick = () => card.classList.toggle("large");
  if (pictures[n]) add(card, "img", { src: pictures[n], alt: rows[n][0], onclick });
  const caption = add(card, "figcaption", {});
  add(caption, "b", { textContent: rows[n][0] });
  const all = [...new Set([view.column, ...columns.keys()])].filter((c) => c && rows[n][c] !== null);
  for (const c of all) add(caption, "span", { textContent: `${columns[c]} ${rows[n][c]}` });
}

function show(changes) {
  Object.assign(view, { shown: PAGE }, changes);
  const found = selected();
  element("gallery").replaceChildren();
  for (const n of found.slice(0, view.shown)) addCard(element("gallery"), n);
  const where = Object.entries(view.where).map((pair) => pair.join(": ")).join(", ");
  Object.assign(element("where"), { hidden: !where, textContent: `${where} \u00d7` });
  element("count").textContent = `${found.length} of ${rows.length}`;
  element("more").hidden = found.length <= view.shown;
  element("sort").selectedIndex = view.column;
}

for (const name of columns) add(element("sort"), "option", { textContent: name });
const ranked = (sign) => ({ column: columns.indexOf(ranking[0]), sign });
element("worst").onclick = () => show(ranked(worstSign));
element("best").onclick = () => show(ranked(-worstSign));
element("sort").onchange = () => show({ column: element("sort").selectedIndex, sign: 1 });
element("reverse").onclick = () => show({ sign: -view.sign });
element("filter").oninput = () => show({});
element("where").onclick = () => show({ where: {} });
element("more").onclick = () => show({ shown: view.shown + 2 * PAGE });
for (const button of document.querySelectorAll("[data-where]")) {
  button.onclick = () => {
    element("filter").value = "";
    show({ where: JSON.parse(button.dataset.where), ...ranked(worstSign) });
    element("samples").scrollIntoView();
  };
}
show({});
