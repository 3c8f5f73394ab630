// Everything from the run goes into the page as text nodes, never as markup.

const byId = (id) => document.getElementById(id);
const number = (value, digits = 3) => String(Number(value.toPrecision(digits)));
const signed = (value) => (value > 0 ? "+" : "") + number(value);

function html(tag, className, ...children) {
  const element = document.createElement(tag);
  element.className = className;
  element.append(...children.filter(Boolean));
  return element;
}

function table(head, rows) {
  return html("div", "matrix", html("table", "", html("tr", "", ...head.map((text) => html("th", "", text))), ...rows));
}
