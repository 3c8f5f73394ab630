// The charts. A line has points [step, value], and may have a band of [step, low, high].
// A chart's `axis` names what stands in for the step, if anything does.

const COLOURS = ["#2a78d6", "#e0701a", "#1a9e74", "#c04fa0", "#8a6fdf", "#a88a12", "#d6453d", "#1aa3b8"];
const DASHES = [[], [7, 4], [2, 3], [10, 3, 2, 3]];
const MARKERS = ["circle", "rectRot", "triangle", "rect"];
const FEW_POINTS = 20;
const dark = matchMedia("(prefers-color-scheme: dark)");

// Beyond the list, hues at the golden angle never repeat.
const colourOf = (index) => COLOURS[index] ?? `hsl(${Math.round((index * 137.5) % 360)}, 55%, 50%)`;
const faint = (colour) => Chart.helpers.color(colour).alpha(0.14).rgbString();
const exact = (value, share) => (share ? `${number(100 * value, 5)}%` : number(value, 5));

function datasets(lines) {
  const curves = lines.map(({ name, points }, index) => {
    // Earlier lines are wider and lie below, so that equal ones stay visible.
    const above = Math.min(3, lines.slice(index + 1).filter((other) => areEqual(other, lines[index])).length);
    return {
      label: name,
      data: points.map(([x, y]) => ({ x, y })),
      borderColor: colourOf(index),
      backgroundColor: colourOf(index),
      borderWidth: (points.length > 300 ? 1 : 1.8) + 2.2 * above,
      borderDash: DASHES[index % DASHES.length],
      pointStyle: MARKERS[index % MARKERS.length],
      pointRadius: points.length > FEW_POINTS ? 0 : 2.5 + 1.2 * above,
      order: -index,
    };
  });
  const bands = lines.flatMap(({ band }, index) =>
    band.length < 2
      ? []
      : [1, 2].map((side) => ({
          data: band.map((point) => ({ x: point[0], y: point[side] })),
          borderWidth: 0,
          pointRadius: 0,
          backgroundColor: faint(colourOf(index)),
          fill: side === 1 ? "+1" : false,
          order: 1,
        })),
  );
  return [...curves, ...bands];
}

const areEqual = (a, b) =>
  a.points.length === b.points.length && a.points.every(([x, y], n) => x === b.points[n][0] && y === b.points[n][1]);

// The step that is being read, and the interval of a line that has only one.
function drawMarks({ ctx, scales: { x, y }, chartArea }, lines, readStep) {
  const stroke = (colour, step, top, bottom) => {
    ctx.beginPath();
    ctx.strokeStyle = colour;
    ctx.lineWidth = 1;
    ctx.moveTo(x.getPixelForValue(step), top);
    ctx.lineTo(x.getPixelForValue(step), bottom);
    ctx.stroke();
  };
  if (readStep !== null) stroke("#888", readStep, chartArea.top, chartArea.bottom);
  lines.forEach(({ band }, index) => {
    if (band.length !== 1) return;
    const [[step, low, high]] = band;
    stroke(colourOf(index), step, y.getPixelForValue(low), y.getPixelForValue(high));
  });
}

function scales({ lines, share }, steps) {
  const look = {
    grid: { color: () => (dark.matches ? "#343942" : "#e6e9ee") },
    border: { display: false },
  };
  const ticks = { color: () => (dark.matches ? "#a3abb8" : "#59616d"), font: { size: 10 }, includeBounds: false };
  const ends = lines.flatMap(({ band }) => (band.length === 1 ? band[0].slice(1) : []));
  const isNeverNegative = lines.every(({ points, band }) => [...points, ...band].every(([, value]) => value >= 0));
  const isZero = lines.every(({ points, band }) => !band.length && points.every(([, value]) => value === 0));
  return {
    x: { ...look, type: "linear", min: 0, max: Math.max(1, steps), ticks: { ...ticks, precision: 0, maxTicksLimit: 6, maxRotation: 0 } },
    y: {
      ...look,
      beginAtZero: isNeverNegative,
      suggestedMin: ends.length ? Math.min(...ends) : undefined,
      suggestedMax: ends.length ? Math.max(...ends) : isZero ? 1 : undefined,
      ticks: { ...ticks, maxTicksLimit: 6, callback: (value) => exact(value, share) },
    },
  };
}

function swatch(index) {
  const line = html("i", "swatch");
  line.style.borderTop = `3px ${["solid", "dashed", "dotted"][Math.min(2, index % DASHES.length)]} ${colourOf(index)}`;
  return line;
}

// Each line's value at a step, or at its last step before that.
function readout({ lines, share, axis = "step" }, step) {
  const place = (x) => `${axis} ${Math.round(x)}`;
  const rows = lines.map((line, index) => {
    const [own, value] = line.points.findLast(([x]) => x <= step) ?? [];
    const [, low, high] = line.band.find(([x]) => x === own) ?? [];
    const twin = lines.slice(0, index).find((other) => areEqual(other, line));
    const remarks = [
      low !== undefined && `[${exact(low, share)}, ${exact(high, share)}]`,
      own !== undefined && own !== step && `at ${place(own)}`,
      twin && `equal to ${twin.name}`,
    ];
    const shown = html("b", "", own === undefined ? "-" : exact(value, share));
    return html("div", "", swatch(index), `${line.name} `, shown, html("span", "soft", remarks.filter(Boolean).map((text) => ` ${text}`).join("")));
  });
  return [html("div", "soft", place(step)), ...rows];
}

function chart(entry, steps, parent) {
  const known = [...new Set(entry.lines.flatMap(({ points }) => points.map(([step]) => step)))].sort((a, b) => a - b);
  const canvas = html("canvas", "");
  const plot = html("div", "plot", canvas);
  const caption = html("figcaption", "", ...readout(entry, known.at(-1)));
  Object.assign(plot, { tabIndex: 0, role: "slider", ariaLabel: `${entry.title}: the step to read` });
  Object.assign(plot, { ariaValueMin: known[0], ariaValueMax: known.at(-1), ariaValueNow: known.at(-1) });
  parent.append(html("figure", "", html("h3", "", entry.title), html("p", "soft meaning", entry.meaning), plot, caption));

  const at = { step: null };
  const drawn = new Chart(canvas, {
    type: "line",
    data: { datasets: datasets(entry.lines) },
    plugins: [{ id: "marks", afterDatasetsDraw: (own) => drawMarks(own, entry.lines, at.step) }],
    options: {
      animation: false,
      parsing: false,
      events: [],
      maintainAspectRatio: false,
      clip: 8,
      layout: { padding: { right: 8, top: 4 } },
      plugins: { legend: { display: false }, tooltip: { enabled: false } },
      scales: scales(entry, steps),
    },
  });
  dark.addEventListener("change", () => drawn.update());

  const read = (step) => {
    at.step = plot.ariaValueNow = step;
    caption.replaceChildren(...readout(entry, step));
    plot.ariaValueText = caption.innerText;
    drawn.draw();
  };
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
    const place = known.indexOf(at.step ?? known.at(-1)) + move;
    read(known[Math.max(0, Math.min(known.length - 1, place))]);
  });
}
