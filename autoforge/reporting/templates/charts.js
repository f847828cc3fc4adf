// Each chart turns its data into Plotly's traces and layout. Labels arrive escaped.
"use strict";

const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
const column = (rows, key) => rows.map((row) => row[key]);
const hovering = (rows) => ({ hovertext: column(rows, "hover"), hoverinfo: "text" });
const named = (labels) => ({ tickvals: labels.map((_, at) => at), ticktext: labels, showgrid: false });
const titled = (text) => ({ title: { text, standoff: 8 } });

// Plotly's own ticks on a log axis are bare digits, which read as the wrong numbers.
function logAxis(title, values) {
  const decades = Math.log10(Math.max(...values) / Math.min(...values));
  const ticks = decades > 2.5 ? { dtick: 1 } : decades > 0.8 ? { dtick: "D2" } : {};
  return { ...titled(title), type: "log", minorloglabels: "complete", ...ticks };
}

function barChart(labels, trace, xaxis) {
  return {
    data: [{ type: "bar", orientation: "h", y: labels.map((_, at) => at), ...trace }],
    layout: {
      height: 30 * labels.length + 36,
      yaxis: { ...named(labels), range: [labels.length - 0.5, -0.5], ticklabelstandoff: 6 },
      xaxis,
    },
  };
}

// Beside the whiskers' ends, where a bar's own text would lie under them.
function withLabels(figure, ends, texts) {
  const label = { xanchor: "left", xshift: 4, showarrow: false };
  figure.layout.annotations = texts.map((text, y) => ({ ...label, x: ends[y], y, text }));
  return figure;
}

function markers(points, role, name, symbol) {
  const own = points.filter((point) => point.role === role);
  const marker = { color: colour(role) || colour("baseline"), size: role === "winner" ? 11 : 8, symbol };
  const place = { x: column(own, "x"), y: column(own, "y"), customdata: column(own, "kernel") };
  return { mode: "markers", name, marker, ...place, ...hovering(own) };
}

function underCeilings(points, ceilings, xTitle, yTitle) {
  const line = { color: colour("ink"), width: 1.5 };
  const lines = ceilings.map((ceiling) => ({ mode: "lines", line, hoverinfo: "name", ...ceiling }));
  return {
    data: [markers(points, "winner", "winner"), markers(points, "baseline", "fastest baseline", "diamond-open"), ...lines],
    layout: {
      height: 320,
      showlegend: true,
      xaxis: logAxis(xTitle, column(ceilings, "x").flat()),
      yaxis: logAxis(yTitle, [...column(points, "y"), ...column(ceilings, "y").flat()]),
    },
  };
}

function descent({ axis, steps, end, dots, baseline }) {
  const best = steps.at(-1).us;
  const line = { shape: "hv", color: colour("winner") };
  const dot = { color: colour("baseline"), size: 4, opacity: 0.55 };
  const data = [
    { name: "trials", mode: "markers", x: column(dots, 0), y: column(dots, 1), marker: dot, hoverinfo: "skip" },
    { name: "best so far", mode: "lines+markers", x: column(steps, "x"), y: column(steps, "us"), line, ...hovering(steps) },
    { mode: "lines", x: [steps.at(-1).x, end], y: [best, best], line, hoverinfo: "skip", showlegend: false },
  ];
  if (baseline) {
    const dashes = { dash: "dash", color: colour("ink"), width: 1 };
    data.push({ name: baseline.label, mode: "lines", x: [0, end], y: [baseline.us, baseline.us], line: dashes, hoverinfo: "y" });
  }
  const yaxis = logAxis("µs", column(data, "y").flat());
  return { data, layout: { height: 300, showlegend: true, xaxis: { ...titled(axis), rangemode: "tozero" }, yaxis } };
}

const CHARTS = {
  bars(rows) {
    const whiskers = {
      array: rows.map((row) => row.high - row.us),
      arrayminus: rows.map((row) => row.us - row.low),
      color: colour("ink"),
      thickness: 1.2,
    };
    const trace = { x: column(rows, "us"), error_x: whiskers, marker: { color: column(rows, "role").map(colour) } };
    const xaxis = { range: [0, 1.45 * Math.max(...column(rows, "high"))], visible: false };
    const figure = barChart(column(rows, "label"), { ...trace, ...hovering(rows) }, xaxis);
    figure.layout.height -= 20;
    return withLabels(figure, column(rows, "high"), column(rows, "text"));
  },

  roofline({ points, roofs }) {
    const ceilings = roofs.map(({ label, gb_per_s, tflops }) => {
      const ridge = (1000 * tflops) / gb_per_s;
      const x = [Math.min(ridge, ...column(points, "x")) / 3, ridge, Math.max(ridge, ...column(points, "x")) * 3];
      const name = `${Math.round(gb_per_s)} GB/s, ${Math.round(tflops)} TFLOPS ${label}`;
      return { name, x, y: [(x[0] * gb_per_s) / 1000, tflops, tflops] };
    });
    return underCeilings(points, ceilings, "flops per byte", "TFLOPS");
  },

  bandwidth({ points, roofs: [{ gb_per_s }] }) {
    const x = [Math.min(...column(points, "x")) / 2, Math.max(...column(points, "x")) * 2];
    const ceiling = { name: `${Math.round(gb_per_s)} GB/s`, x, y: [gb_per_s, gb_per_s] };
    const figure = underCeilings(points, [ceiling], "bytes moved", "GB/s");
    figure.layout.xaxis.exponentformat = "SI";
    return figure;
  },

  progress: descent,
  cost: descent,

  cells({ rows, columns, cells }) {
    const grid = (read) =>
      rows.map((_, y) =>
        columns.map((_, x) => {
          const cell = cells.find((each) => each.row === y && each.column === x);
          return cell ? read(cell) : null;
        }),
      );
    const values = { z: grid((cell) => cell.merit ?? 0.7), hovertext: grid((cell) => cell.hover) };
    const shades = { zmin: 0.4, zmax: 1, colorscale: [[0, colour("faint")], [1, colour("strong")]], showscale: false };
    const map = { type: "heatmap", xgap: 3, ygap: 3, hoverongaps: false, hoverinfo: "text" };
    return {
      leastWidth: 66 * columns.length + 70,
      data: [{ ...map, ...values, ...shades, customdata: grid((cell) => cell.kernel) }],
      layout: {
        height: Math.max(130, 46 * rows.length + 60),
        xaxis: { ...named(columns), tickangle: 0 },
        yaxis: named(rows),
        annotations: cells.map((cell) => ({ x: cell.column, y: cell.row, text: cell.text, showarrow: false })),
      },
    };
  },

  effects({ caption, bars }) {
    const ratios = column(bars, "ratio");
    const trace = { base: 1, x: ratios.map((ratio) => ratio - 1), marker: { color: colour("winner") }, ...hovering(bars) };
    const xaxis = { ...titled(caption), range: [1, 1 + 2 * Math.max(ratios[0] - 1, 0.1)], ticksuffix: "×" };
    const figure = barChart(column(bars, "label"), trace, xaxis);
    figure.layout.height += 24;
    return withLabels(figure, ratios, column(bars, "text"));
  },

  lineage({ timed, nodes, edges }) {
    const along = (key) => edges.flatMap(([from, to]) => [nodes[from][key], nodes[to][key], null]);
    const line = { color: colour("baseline"), width: 1 };
    const lines = { mode: "lines", x: along("x"), y: along("y"), line, opacity: 0.5, hoverinfo: "skip", showlegend: false };
    const roles = { passed: "circle", unchecked: "circle-open", skipped: "circle-open", rejected: "x", winner: "star" };
    const generations = { ...titled("generation"), autorange: "reversed", tickformat: "d" };
    const whole = (values) => (Math.max(...values) < 10 ? { dtick: 1 } : {});
    return {
      data: [lines, ...Object.entries(roles).map(([role, symbol]) => markers(nodes, role, role, symbol))],
      layout: {
        height: 340,
        showlegend: true,
        xaxis: { ...titled("kernels, in the order written"), ...whole(column(nodes, "x")) },
        yaxis: timed
          ? { ...logAxis("time over the best", column(nodes, "y")), ticksuffix: "×" }
          : { ...generations, ...whole(column(nodes, "y")) },
      },
    };
  },

  failures(stages) {
    const counts = column(stages, 1);
    const trace = { x: counts, marker: { color: colour("rejected") }, hoverinfo: "skip" };
    const figure = barChart(column(stages, 0), trace, { range: [0, 1.25 * counts[0]], visible: false });
    figure.layout.height -= 20;
    return withLabels(figure, counts, counts.map((count) => count.toLocaleString("en")));
  },
};
