// Everything from a run goes into the page as text nodes, never as markup.

const byId = (id) => document.getElementById(id);
const plural = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

// All digits before the point are kept, so 1234.5 stays 1234.5.
const number = (value, digits = 4) => String(Number(Math.abs(value) < 1 ? value.toPrecision(digits) : value.toFixed(digits)));
const signed = (value, digits) => (value > 0 ? "+" : "") + number(value, digits);

function html(tag, className, ...children) {
  const element = document.createElement(tag);
  element.className = className;
  element.append(...children.filter(Boolean));
  return element;
}

function button(text, onClick, properties = {}) {
  const element = Object.assign(html("button", "", text), { type: "button" }, properties);
  element.addEventListener("click", onClick);
  return element;
}

const remark = (text) => html("p", "remark", text);

// A cell is a text, an element, or {text, note}. The first cell of a row names it.
// On a narrow screen, a table of many columns shows each row as a block, with its headers beside its cells.
function table(head, rows, { stacks = head.length > 3 } = {}) {
  const content = (cell) => (typeof cell === "string" || cell instanceof Node ? [cell] : [html("b", "", cell.text), cell.note && " ", cell.note && html("span", "soft note", cell.note)]);
  const toRow = ([name, ...cells]) => {
    const data = cells.map((cell, column) => {
      const element = html("td", "", html("span", "", ...content(cell)));
      element.dataset.label = head[column + 1];
      return element;
    });
    return html("tr", "", html("th", "", ...content(name)), ...data);
  };
  const header = html("thead", "", html("tr", "", ...head.map((text) => html("th", "", text))));
  return html("div", "scrolls", html("table", stacks ? "stacks" : "", header, html("tbody", "", ...rows.map(toRow))));
}

const section = (title, ...content) => html("section", "", html("h2", "", title), ...content);

// Both pages begin alike: what they are about, the verdict, and what a reader should not miss.
function showVerdict([first, ...others], remarks) {
  byId("verdict").textContent = first;
  byId("remarks").replaceChildren(...others.map((text) => html("p", "also", text)), ...remarks.map(remark));
}
