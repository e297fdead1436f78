"use strict";
// Tabs, and tables that sort, filter and open. Users' text only ever becomes a text node.

function element(name, properties = {}, ...children) {
  const made = Object.assign(document.createElement(name), properties);
  made.append(...children);
  return made;
}

function fixed(number, decimals) {
  return number.toLocaleString("en-US", {
    minimumFractionDigits: decimals, maximumFractionDigits: decimals,
  });
}

// As in text.py.
function brief(amount) {
  const units = [[1e12, "tn"], [1e9, "bn"], [1e6, "m"], [1e3, "k"]];
  if (Math.abs(amount) < 0.005) return "0";
  const [unit, suffix] = Math.abs(amount) < 9999.5
    ? [1, ""] : units.find(([least]) => Math.abs(amount) >= 0.9995 * least);
  const size = Math.abs(amount) / unit;
  return fixed(amount / unit, (size < 9.995) + (size < 99.95)) + suffix;
}

function cell(value, style) {
  if (value === null) return element("td");
  if (style === "text") {
    const parts = value.split(/(?<=[/_;:=|])(?=\S)|(?<=\.)(?=\p{L})/u).flatMap(part => [element("wbr"), part]);
    return element("td", {className: style}, ...parts.slice(1));
  }
  if (style === "move") return element("td", {}, `${value > 0 ? "+" : ""}${fixed(100 * value, 1)}%`);
  return element("td", {className: value < 0 ? "loss" : "", title: fixed(value, 2)}, brief(value));
}

function innerRow(inner, place, span) {
  const headings = inner.fields.map(([name, style]) => element("th", {className: style}, name));
  const rows = inner.rows[place].map(
    row => element("tr", {}, ...row.map((value, n) => cell(value, inner.fields[n][1]))));
  const table = element("table", {},
    element("thead", {}, element("tr", {}, ...headings)), element("tbody", {}, ...rows));
  return element("tr", {className: "inner"},
    element("td", {colSpan: span}, element("div", {className: "scroll"}, table)));
}

const collator = new Intl.Collator("en", {numeric: true});

function sorted(rows, column, isText, descending) {
  const keyed = rows.map(row => {
    const {title, textContent} = row.cells[column];
    return [isText ? textContent : parseFloat((title || textContent).replaceAll(",", "")), row];
  });
  const compare = isText ? collator.compare : (a, b) => a - b;
  // Blanks stay last either way.
  keyed.sort(([a], [b]) => Number.isNaN(a) - Number.isNaN(b) || compare(a, b) * (descending ? -1 : 1));
  return keyed.map(([, row]) => row);
}

function setUpTable(figure) {
  const table = figure.querySelector("table"), body = table.tBodies[0];
  const inner = JSON.parse(figure.querySelector("script")?.textContent ?? "null");
  const headings = [...table.tHead.rows[0].cells], opened = new Map();
  const filter = element("input", {type: "search", placeholder: "Filter", ariaLabel: "Filter the rows"});
  const count = element("span"), more = element("button", {className: "more"});
  const first = Number(figure.dataset.first);
  let rows = [...body.rows], showsAll = false;
  const names = new Map(rows.map(row => [row, [...row.querySelectorAll(".text, .prose, .day")]
    .map(own => own.textContent).join("\n").toLowerCase()]));

  function draw() {
    const wanted = filter.value.trim().toLowerCase();
    const matching = rows.filter(row => names.get(row).includes(wanted));
    const shown = showsAll ? matching : matching.slice(0, first);
    body.replaceChildren(...shown.flatMap(row => opened.has(row) ? [row, opened.get(row)] : [row]));
    const total = (wanted ? matching : rows).length.toLocaleString("en-US");
    count.textContent = wanted ? `${shown.length} of ${total} that match “${filter.value.trim()}”. `
      : rows.length > first ? `${shown.length} of ${total} rows. ` : "";
    more.textContent = showsAll ? "Show fewer" : "Show all";
    more.hidden = matching.length <= first;
    figure.classList.toggle("long", body.rows.length > 20);
  }

  headings.forEach((heading, column) => {
    const isText = heading.matches(".text, .prose, .day");
    heading.append(element("button", {}, ...heading.childNodes));
    heading.onclick = () => {
      const descending = heading.ariaSort ? heading.ariaSort === "ascending" : !isText;
      for (const other of headings) other.removeAttribute("aria-sort");
      heading.ariaSort = descending ? "descending" : "ascending";
      rows = sorted(rows, column, isText, descending);
      draw();
    };
  });
  rows.forEach((row, place) => {
    if (!inner?.rows[place].length) return;
    Object.assign(row, {className: "opens", tabIndex: 0, ariaExpanded: "false"});
    row.onclick = () => {
      if (!opened.delete(row)) opened.set(row, innerRow(inner, place, headings.length));
      row.ariaExpanded = String(opened.has(row));
      draw();
      row.focus({preventScroll: true});
    };
    row.onkeydown = event => { if (event.key === "Enter") row.click(); };
  });
  filter.oninput = draw;
  more.onclick = () => { showsAll = !showsAll; draw(); };
  if (rows.length > 5) figure.querySelector("figcaption").append(filter);
  figure.querySelector(".rest").prepend(count, more);
  draw();
}

function setUpTabs(group) {
  const panels = [...group.children];
  const buttons = panels.map((panel, place) =>
    element("button", {role: "tab", onclick: () => show(place)}, panel.dataset.tab));
  function show(chosen) {
    panels.forEach((panel, place) => {
      panel.classList.toggle("aside", place !== chosen);
      buttons[place].ariaSelected = String(place === chosen);
    });
  }
  if (panels.length > 1) group.prepend(element("div", {role: "tablist"}, ...buttons));
  show(0);
}

document.querySelectorAll("figure[data-first]").forEach(setUpTable);
document.querySelectorAll(".tabs").forEach(setUpTabs);
