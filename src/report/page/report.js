"use strict";
// Draws the JSON beside it. Whatever comes from the data enters the page as text nodes, never as markup.
const data = JSON.parse(document.getElementById("data").textContent);
const inOrder = [...data.layers].sort((a, b) => a.position - b.position);

function fill(element, attributes, children) {
  for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
  for (const child of children.flat(3)) if (child) element.append(child);
  return element;
}
const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const note = (text) => html("p", { class: "note" }, text);
const section = (id, title, ...children) => html("section", { id }, html("h2", {}, title), children);
const label = (x, y, text, anchor, kind = "") => svg("text", { x, y, "text-anchor": anchor, class: kind }, text);

const known = (db) => db !== null && db < 200;
const dB = (db) => (known(db) ? db.toFixed(1) : "");
const percent = (share, digits = 1) => (100 * share).toFixed(digits) + "%";
const short = (value) => (value === null ? "not finite" : String(Number(value.toPrecision(3))));
const fileName = (path) => path.slice(path.lastIndexOf("/") + 1);
const tail = (name) => (name.length > 36 ? "…" + name.slice(-35) : name);
const scale = (from, to, start, end) => (value) => start + ((value - from) / (to - from || 1)) * (end - start);

function cause(layer) {
  const [word, part] = Object.entries(layer.from).reduce((a, b) => (b[1] > a[1] ? b : a));
  return part > 0 ? `${word === "fp16" && layer.activation?.overflows ? "overflow" : word} ${percent(part, 0)}` : "";
}

// Lines and labels at round values. Returns them with the scale.
function valueAxis(values, top, bottom, right, unit) {
  const least = Math.min(...values), most = Math.max(...values);
  const step = [0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50, 100].find((size) => (most - least) / size <= 5);
  const low = Math.floor(least / step), high = Math.max(Math.ceil(most / step), low + 1);
  const y = scale(low * step, high * step, bottom, top);
  const marks = Array.from({ length: high - low + 1 }, (_, i) => (low + i) * step).map((value) => [
    svg("line", { x1: 50, x2: right, y1: y(value), y2: y(value), class: "grid" }),
    label(45, y(value) + 4, short(value) + unit, "end"),
  ]);
  return [y, marks];
}

function verdict() {
  const worst = data.outputs.reduce((a, b) => (b.measured && b.sqnr_db < a.sqnr_db ? b : a));
  const outcome = !data.checked ? "" : data.passed ? "Passed. " : "Failed. ";
  const share = data.int8_share === null ? "" : `, with ${percent(data.int8_share, 0)} of the multiply-adds in INT8`;
  const level = known(worst.sqnr_db) ? `is at ${dB(worst.sqnr_db)} dB` : "is the same";
  return html("div", { id: "verdict", class: data.passed ? "" : "failed" },
    html("p", {}, html("b", {}, `${outcome}The output '${worst.name}' ${level}${share}.`)),
    [...data.failures, ...data.diagnosis].map((line) => html("p", {}, line)),
    data.remedy && [note("To mend it:"), html("code", {}, data.remedy)]);
}

function pictures({ width, height, expected, actual }, shift) {
  const [want, got] = [expected, actual].map((text) => Uint8Array.from(atob(text), (c) => c.charCodeAt(0)));
  const spread = Math.sqrt(want.reduce((sum, value, i) => sum + (got[i] - value) ** 2, 0) / want.length);
  const gain = Math.max(1, Math.min(32, 2 ** Math.round(Math.log2(32 / spread))));
  const draw = (caption, value) => {
    const canvas = html("canvas", { width, height, role: "img", "aria-label": caption });
    const image = new ImageData(width, height);
    for (let i = 0; i < 4 * width * height; ++i) image.data[i] = i % 4 === 3 ? 255 : value(i - (i >> 2));
    canvas.getContext("2d").putImageData(image, 0, 0);
    return html("figure", {}, canvas, html("figcaption", {}, caption));
  };
  return html("div", { class: "row" },
    draw("Float: the worst part of the worst sample", (i) => want[i]),
    draw("Quantized" + (shift ? `, which turns ${shift}` : ""), (i) => got[i]),
    draw(`Difference × ${gain}; mid-grey is none`, (i) => 128 + gain * (got[i] - want[i])));
}

function output(entry) {
  const shift = entry.mean_shift.reduce((a, b) => (Math.abs(b) > Math.abs(a) ? b : a), 0);
  const figures = [
    ["SQNR", known(entry.sqnr_db) ? dB(entry.sqnr_db) + " dB" : "equal"],
    known(entry.psnr_db) && ["PSNR", dB(entry.psnr_db) + " dB"],
    entry.agreement !== null && [entry.kind === "classes" ? "same top-1" : "same boxes", percent(entry.agreement)],
    entry.kl !== null && ["KL divergence", short(entry.kl)],
    ["cosine", entry.cosine?.toFixed(5) ?? "not finite"],
    ["largest error", short(entry.largest_error)],
    entry.channel_shift.length > 0
      ? ["shift of each channel, in levels", entry.channel_shift.map((x) => x.toFixed(1).replace("-0.0", "0.0")).join(" / ")]
      : ["largest shift of a channel", short(shift)],
  ].filter(Boolean);
  const worst = entry.worst_samples.map((w) => `${fileName(w.sample)} (${w.sqnr_db.toFixed(1)} dB)`);
  return html("section", { class: "output" },
    html("h2", {}, `Output '${entry.name}' (${entry.measured ? entry.kind : "decoded"})`),
    html("div", { class: "figures" },
      figures.map(([name, value]) => html("div", {}, html("b", {}, value), html("span", { class: "note" }, name)))),
    note("Worst samples: " + worst.join(", ")),
    entry.picture && pictures(entry.picture, entry.colour_shift));
}

function alongNetwork() {
  const width = 1130, slot = (width - 60) / inOrder.length;
  const x = (layer) => 50 + slot * (layer.position + 0.5);
  const [height, shareMarks] = valueAxis([0, 100 * data.layers[0].share], 18, 110, width - 10, "%");
  const thickness = Math.max(1.5, Math.min(0.7 * slot, 24));
  const bars = inOrder.map((layer) => {
    const top = height(100 * layer.share);
    return svg("rect", { x: x(layer) - thickness / 2, y: top, width: thickness, height: 110 - top, class: "bar" },
      svg("title", {}, `${layer.name}: ${percent(layer.share)}`));
  });
  const named = [];
  for (const layer of data.layers.slice(0, 4)) {
    if (layer.share > 0.02 && named.every((other) => Math.abs(x(other) - x(layer)) > 260)) named.push(layer);
  }
  const names = named.map((layer) => label(x(layer), height(100 * layer.share) - 5, tail(layer.name),
    x(layer) < 170 ? "start" : x(layer) > width - 130 ? "end" : "middle", "named"));

  const shown = (db) => Math.max(-20, Math.min(80, db));
  const levels = inOrder.flatMap((layer) => [layer.accumulated_db, layer.added_db]).filter(known).map(shown);
  const [y, levelMarks] = valueAxis(levels.length > 0 ? levels : [0], 135, 255, width - 10, " dB");
  const points = inOrder.filter((l) => known(l.accumulated_db)).map((l) => `${x(l)},${y(shown(l.accumulated_db))}`);
  const dots = inOrder.filter((layer) => known(layer.added_db)).map((layer) =>
    svg("circle", { cx: x(layer), cy: y(shown(layer.added_db)), r: slot < 3 ? 1 : 2.5, class: "dot" },
      svg("title", {}, `${layer.name}: adds ${dB(layer.added_db)} dB`)));
  return section("along", "Error along the network",
    note("Bars: each layer's share of the output error. Line: SQNR accumulated so far. Rings: SQNR of the layer's own rounding."),
    svg("svg", { viewBox: `0 0 ${width} 275`, role: "img", "aria-label": "Error of each layer, in running order" },
      shareMarks, bars, names, levelMarks, dots, svg("polyline", { points: points.join(" "), class: "curve" }),
      label(50, 272, "first layer", "start"), label(width - 10, 272, "last layer", "end")));
}

function tradeOff() {
  const points = [...data.trade_off].filter((point) => known(point.sqnr_db)).sort((a, b) => a.share - b.share);
  if (points.length === 0) return null;
  const own = Math.min(80, ...data.outputs.filter((entry) => entry.measured).map((entry) => entry.sqnr_db));
  const x = scale(0, 1, 60, 1100);
  const [y, marks] = valueAxis([own, ...points.map((point) => point.sqnr_db)], 20, 160, 1120, " dB");
  return section("trade-off", "INT8 share against fidelity",
    note("Filled points were measured, rings are estimated. Choose another point with --int8-share."),
    svg("svg", { viewBox: "0 0 1130 182", role: "img", "aria-label": "SQNR for each share of multiply-adds in INT8" }, marks,
      [0, 0.25, 0.5, 0.75, 1].map((share) => label(x(share), 178, percent(share, 0), "middle")),
      svg("polyline", { points: points.map((p) => `${x(p.share)},${y(p.sqnr_db)}`).join(" "), class: "curve" }),
      points.map((p) => svg("circle", { cx: x(p.share), cy: y(p.sqnr_db), r: 4, class: p.measured ? "dot solid" : "dot" },
        svg("title", {}, `${percent(p.share)}: ${dB(p.sqnr_db)} dB`))),
      svg("line", { x1: x(data.int8_share), x2: x(data.int8_share), y1: 14, y2: 160, class: "limit" }),
      label(x(data.int8_share), 10, "this model", "middle", "named")));
}

const hasHistogram = (layer) => layer.activation?.histogram.length > 0;

function histogram(layer) {
  const { name, range, values, clipped, histogram: counts } = layer.activation;
  const low = Math.min(range[0], values[0]), high = Math.max(range[1], values[1]), fixed = range[1] > range[0];
  const x = scale(low, high, 4, 266), step = (high - low) / counts.length;
  const y = scale(0, Math.log1p(Math.max(...counts)), 80, 6);
  const bars = counts.map((count, i) => {
    const middle = low + (i + 0.5) * step, top = y(Math.log1p(count));
    const beyond = fixed && (middle + step / 2 < range[0] || middle - step / 2 > range[1]);
    return count > 0 && svg("rect", { x: x(middle) - 2.2, y: top, width: 4.4, height: 80 - top, class: beyond ? "beyond" : "bar" });
  });
  const chosen = fixed ? `range ${short(range[0])} to ${short(range[1])}, ${Number((100 * clipped).toPrecision(2))}% clipped` : "no single range";
  return html("figure", {}, html("h3", {}, layer.name),
    svg("svg", { viewBox: "0 0 270 96", role: "img", "aria-label": "Histogram of " + name }, bars,
      svg("line", { x1: 4, x2: 266, y1: 80, y2: 80, class: "grid" }),
      fixed && range.map((limit) => svg("line", { x1: x(limit), x2: x(limit), y1: 0, y2: 83, class: "limit" })),
      label(4, 94, short(low), "start"), label(266, 94, short(high), "end")),
    html("figcaption", {}, `${name}: ${chosen}`));
}

function histograms() {
  const worst = data.layers.filter(hasHistogram).slice(0, 4);
  return worst.length > 0 && section("histograms", "What the worst layers read",
    note("Counts on a logarithmic scale. Dashed lines: the range. Hollow bars are clipped. Click a row below for any other layer."),
    html("div", { class: "row" }, worst.map(histogram)));
}

// Title, kind of cell, value to sort by, and text.
const level = (title, key) => [title, "number", (layer) => layer[key] ?? 999, (layer) => dB(layer[key])];
const columns = [
  ["#", "number", (layer) => layer.position, (layer) => String(layer.position + 1)],
  ["Layer", "long", (layer) => layer.name],
  ["Operator", "word", (layer) => layer.op],
  ["Precision", "word", (layer) => layer.precision],
  ["Share", "number", (layer) => layer.share, (layer) => (layer.confirmed ? "✓ " : "") + percent(layer.share)],
  ["Mostly from", "word", cause],
  level("Activation", "activation_db"),
  level("Weights", "weights_db"),
  level("Accumulated", "accumulated_db"),
  ["Reason", "long", (layer) => layer.reason],
].map(([title, kind, value, text = value]) => ({ title, kind, value, text }))
  .filter((column) => data.layers.some(column.text));

function layerRow(layer) {
  const cells = columns.map((column) => html("td", { class: column.kind }, column.text(layer)));
  const row = html("tr", { class: "layer" }, cells);
  const entry = { layer, row, words: cells.map((cell) => cell.textContent).join(" ").toLowerCase() };
  if (!hasHistogram(layer)) return entry;
  row.tabIndex = 0;
  row.onkeydown = (event) => event.key === "Enter" && row.click();
  row.onclick = () => {
    if (row.nextSibling?.className === "detail") row.nextSibling.remove();
    else row.after(html("tr", { class: "detail" }, html("td", { colspan: columns.length }, histogram(layer))));
  };
  return entry;
}

function layerTable() {
  const entries = data.layers.map(layerRow), body = html("tbody"), count = html("span", { class: "note" });
  const search = html("input", { type: "search", placeholder: "Search any column", "aria-label": "Search" });
  const show = () => {
    const found = entries.filter((entry) => entry.words.includes(search.value.toLowerCase()));
    body.replaceChildren(...found.map((entry) => entry.row));
    count.textContent = `${found.length} of ${entries.length}`;
  };
  const heads = columns.map(({ title, kind, value }) => {
    const head = html("th", { class: kind, "aria-sort": title === "Share" ? "descending" : "none" }, html("button", {}, title));
    head.onclick = () => {
      const sign = head.ariaSort === "ascending" ? -1 : 1;
      for (const other of heads) other.setAttribute("aria-sort", other !== head ? "none" : sign > 0 ? "ascending" : "descending");
      entries.sort((a, b) => sign * ((value(a.layer) > value(b.layer)) - (value(a.layer) < value(b.layer))));
      show();
    };
    return head;
  });
  search.oninput = show;
  show();
  return section("layers", "Layers",
    note("Levels are SQNR in dB: 3 dB more is half the squared error. ✓: confirmed by real runs; other shares are estimates."),
    search, count, html("div", { class: "scroll" }, html("table", {}, html("thead", {}, html("tr", {}, heads)), body)));
}

function notes() {
  const lines = [
    `Reference: ${data.reference}. Compared: ${data.other}.`,
    ...data.preprocessing,
    data.probed_samples > 0 && `Layers were judged on ${data.probed_samples} of the samples, chosen in proportion to their error.`,
    data.rescaled && "Channels were equalized, so tensors are compared after fitting a gain and an offset to each.",
    data.unpaired.reference.length > 0 && "Only in the reference: " + data.unpaired.reference.join(", "),
    data.unpaired.other.length > 0 && "Only in the other: " + data.unpaired.other.join(", "),
    ...data.warnings.map((warning) => "Warning: " + warning),
  ];
  return section("notes", "How this was measured", lines.filter(Boolean).map(note));
}

document.title = `${fileName(data.other)}: Tare report`;
fill(document.body, {}, [
  html("h1", {}, fileName(data.other)),
  note(`against ${fileName(data.reference)}, on ${data.samples} sample${data.samples === 1 ? "" : "s"}`),
  verdict(),
  data.outputs.map(output),
  data.layers.length > 0 && [alongNetwork(), tradeOff(), histograms(), layerTable()],
  notes(),
]);
