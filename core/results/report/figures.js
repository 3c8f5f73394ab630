// A chart with its controls: reading a step, hiding a line, smoothing and enlarging.
// A chart's `axis` names what stands in for the step, if anything does.

const WINDOWS = [1, 5, 11, 25, 51, 101, 251];

// How each chart is being looked at, by its title. This outlives the redrawing of a live run.
const views = new Map();

function viewOf(title) {
  if (!views.has(title)) views.set(title, { step: null, hidden: new Set(), window: 1, large: false });
  return views.get(title);
}

function swatch(index) {
  const line = html("i", "swatch");
  line.style.borderTop = `3px ${["solid", "dashed", "dotted"][Math.min(2, index % DASHES.length)]} ${colourOf(index)}`;
  return line;
}

// A line's own value at a step, or at its last step before that. It is never smoothed.
function readout({ lines, share, axis = "step" }, index, step) {
  const line = lines[index];
  const [at, value] = line.points.findLast(([x]) => x <= step) ?? [];
  const [, low, high] = line.band.find(([x]) => x === at) ?? [];
  const twin = lines.slice(0, index).find((other) => areEqual(other, line));
  const remarks = [
    low < high && `[${exact(low, share)}, ${exact(high, share)}]`,
    at !== undefined && at !== step && `at ${axis} ${Math.round(at)}`,
    twin && `equal to ${twin.name}`,
  ];
  const shown = html("b", "", at === undefined ? "-" : exact(value, share));
  return [shown, html("span", "soft", remarks.filter(Boolean).map((text) => ` ${text}`).join(""))];
}

function smoother(entry, view, onChange) {
  const longest = Math.max(...entry.lines.map(({ points }) => points.length));
  if (longest <= FEW_POINTS) return null;
  const windows = WINDOWS.filter((window) => window < longest / 2);
  const select = html("select", "", ...windows.map((window) => new Option(window > 1 ? `mean of ${window}` : "no smoothing", window)));
  Object.assign(select, { value: view.window, ariaLabel: `${entry.title}: smoothing` });
  select.addEventListener("change", () => ((view.window = Number(select.value)), onChange()));
  return select;
}

function chart(entry, steps, parent) {
  const view = viewOf(entry.title);
  const known = [...new Set(entry.lines.flatMap(({ points }) => points.map(([step]) => step)))].sort((a, b) => a - b);
  const canvas = html("canvas", "");
  const plot = html("div", "plot", canvas);
  Object.assign(plot, { tabIndex: 0, role: "slider", ariaLabel: `${entry.title}: the step to read` });
  Object.assign(plot, { ariaValueMin: known[0], ariaValueMax: known.at(-1) });

  const place = html("div", "soft");
  const values = entry.lines.map(() => html("span", ""));
  const legend = entry.lines.map(({ name }, index) => {
    const toggle = button("", () => (view.hidden.delete(name) || view.hidden.add(name), redraw()), { className: "line", title: "Hide or show" });
    toggle.append(swatch(index), `${name} `, values[index]);
    return toggle;
  });
  const caption = html("figcaption", "", place, ...legend);
  const enlarge = button("", () => ((view.large = !view.large), redraw(), figure.scrollIntoView({ block: "nearest" })), { className: "enlarge" });
  const title = html("div", "title", html("h3", "", entry.title), smoother(entry, view, redraw), enlarge);
  const figure = html("figure", "", title, html("p", "soft meaning", entry.meaning), plot, caption);
  parent.append(figure);

  let drawn;
  function redraw() {
    figure.classList.toggle("large", view.large);
    enlarge.textContent = view.large ? "Shrink" : "Enlarge";
    legend.forEach((toggle, index) => (toggle.ariaPressed = !view.hidden.has(entry.lines[index].name)));
    drawn?.destroy();
    drawn = draw(canvas, entry, steps, view);
  }
  function showValues() {
    const step = (plot.ariaValueNow = view.step ?? known.at(-1));
    place.textContent = `${entry.axis ?? "step"} ${Math.round(step)}`;
    values.forEach((value, index) => value.replaceChildren(...readout(entry, index, step)));
  }
  function read(step) {
    view.step = step;
    showValues();
    plot.ariaValueText = caption.innerText;
    drawn.draw();
  }
  view.step = null;
  showValues();
  redraw();

  const point = ({ clientX }) => {
    const wanted = drawn.scales.x.getValueForPixel(clientX - canvas.getBoundingClientRect().left);
    read(known.reduce((best, step) => (Math.abs(step - wanted) < Math.abs(best - wanted) ? step : best)));
  };
  plot.addEventListener("pointermove", point);
  plot.addEventListener("pointerdown", point);
  plot.addEventListener("keydown", (event) => {
    const move = { ArrowLeft: -1, ArrowRight: 1, PageDown: -50, PageUp: 50, Home: -Infinity, End: Infinity }[event.key];
    if (move === undefined) return;
    event.preventDefault();
    const next = known.indexOf(view.step ?? known.at(-1)) + move;
    read(known[Math.max(0, Math.min(known.length - 1, next))]);
  });
}
