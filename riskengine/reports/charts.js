"use strict";
// Draws what charts.py describes. As SVG, so that it prints sharply.

const BLUE = "#3b76b5", RED = "#c4392f", AMBER = "#d08a1d", INK = "#1c2430", FAINT = "#566070";
const LINES = [BLUE, AMBER, "#2e7d32", "#7b52a8", "#178a94", RED, "#8a6d3b", FAINT];
const FONT = "system-ui, sans-serif";

function newPlot(options = {}) {
  const plot = Bokeh.Plotting.figure({
    height: 250, sizing_mode: "stretch_width", output_backend: "svg", tools: [],
    toolbar_location: null, outline_line_color: null, min_border_right: 40, ...options,
  });
  for (const axis of [...plot.xaxes, ...plot.yaxes]) {
    axis.setv({
      axis_line_color: null, major_tick_line_color: null, minor_tick_line_color: null,
      major_label_text_color: FAINT, major_label_text_font: FONT, major_label_text_font_size: "11px",
    });
  }
  plot.xgrid.grid_line_color = null;
  return plot;
}

// Bokeh's own formatters would need `eval` to be given a function.
function formatter(format) {
  const made = new Bokeh.BasicTickFormatter();
  made.doFormat = ticks => ticks.map(format);
  return made;
}

const roundAmount = amount => brief(amount).replace(/\.0+(?!\d)|(?<=\.\d)0/, "");
const source = data => new Bokeh.ColumnDataSource({data});
const field = name => ({field: name});

// Bokeh escapes what it takes from a column.
function onHover(plot, renderers, mode = "mouse") {
  plot.add_tools(new Bokeh.HoverTool({renderers, mode, tooltips: "<div>@tip</div>"}));
}

// A legend of our own wraps, where Bokeh's would be cut off.
function addLegend(figure, entries) {
  const keys = entries.map(([name, colour]) => element("span", {className: "key"},
    element("span", {style: `color: ${colour}`}, "■\u00a0"), name));
  figure.querySelector("figcaption").after(element("p", {className: "note"}, ...keys));
}

function rule(plot, levels, dimension) {
  return levels.map(([name, location], n) => {
    const colour = [AMBER, RED, INK][n % 3];
    plot.add_layout(new Bokeh.Span({
      location, dimension, line_color: colour, line_width: 1.5, line_dash: n % 2 ? [] : [5, 3],
    }));
    return [`${name}: ${brief(-location)}`, colour];
  });
}

const CHARTS = {
  byDate({dates, lines, bars, marks, levels, percent}, figure) {
    const format = percent ? share => `${+(100 * share).toFixed(1)}%` : brief;
    const plot = newPlot({x_range: [-0.6, dates.length - 0.4]}), legend = [];
    const x = dates.map((_, n) => n), step = Math.ceil(dates.length / 5);
    const columns = ([, values]) => ({source: source({x, y: values.map(value => value ?? NaN)})});
    bars.forEach((series, n) => {
      const color = lines.length ? ["#a9b6c6", FAINT][n % 2] : LINES[n % LINES.length];
      const width = 0.8 / bars.length;
      const own = columns(series);
      own.source.data.x = x.map(place => place - 0.4 + (n + 0.5) * width);
      plot.vbar({x: field("x"), top: field("y"), width, fill_color: color, line_color: color, line_width: 0.3, ...own});
      legend.push([series[0], color]);
    });
    lines.forEach((series, n) => {
      const color = LINES[n % LINES.length], own = {x: field("x"), y: field("y"), color, ...columns(series)};
      plot.line({...own, line_width: 2});
      if (dates.length <= 40) plot.scatter({...own, size: 5});
      legend.push([series[0], color]);
    });
    for (const series of marks) {
      plot.scatter({x: field("x"), y: field("y"), size: 8, color: RED, ...columns(series)});
      legend.push([series[0], RED]);
    }
    const all = [...bars, ...lines, ...marks];
    const tip = dates.map((date, n) => [date, ...all.filter(([, values]) => values[n] !== null)
      .map(([name, values]) => `${name} ${format(values[n])}`)].join(" · "));
    // An unseen bar for each date takes the pointer, and keeps zero in view.
    onHover(plot, [plot.vbar({x: field("x"), top: 0, width: 1, alpha: 0, source: source({x, tip})})], "vline");
    plot.xaxis.ticker = new Bokeh.FixedTicker({ticks: x.filter(n => n % step === step >> 1)});
    plot.xaxis.formatter = formatter(n => dates[n]);
    plot.yaxis.formatter = formatter(percent ? format : roundAmount);
    addLegend(figure, [...legend, ...rule(plot, levels, "width")]);
    return plot;
  },

  histogram({counts, edges, levels}, figure) {
    const plot = newPlot({y_range: [0, 1.05 * Math.max(...counts)]});
    const [left, right] = [edges.slice(0, -1), edges.slice(1)];
    const tip = counts.map((count, n) => `${count} from ${brief(left[n])} to ${brief(right[n])}`);
    onHover(plot, [plot.quad({
      left: field("left"), right: field("right"), top: field("counts"), bottom: 0,
      fill_color: BLUE, line_color: "white", source: source({left, right, counts, tip}),
    })], "vline");
    plot.xaxis.formatter = formatter(roundAmount);
    plot.yaxis.ticker = new Bokeh.BasicTicker({min_interval: 1});
    addLegend(figure, [["Scenarios", BLUE], ...rule(plot, levels, "height")]);
    return plot;
  },

  waterfall({steps, total}) {
    let sum = 0;
    const bars = steps.map(([name, size]) => [name, sum, sum += size, size < 0 ? RED : BLUE]);
    bars.push([total, 0, sum, FAINT]);
    const [names, from, to, colours] = [0, 1, 2, 3].map(n => bars.map(bar => bar[n]));
    const low = Math.min(0, ...to), high = Math.max(0, ...to), room = 0.16 * (high - low || 1);
    const plot = newPlot({x_range: [low - room / 8, high + room], y_range: [bars.length - 0.4, -0.6]});
    const own = source({
      from, to, colours, y: names.map((_, n) => n), end: to.map((end, n) => Math.max(end, from[n])),
      sizes: to.map((end, n) => brief(end - from[n])),
    });
    plot.hbar({y: field("y"), left: field("from"), right: field("to"), height: 0.6, color: field("colours"), source: own});
    plot.text({
      x: field("end"), y: field("y"), text: field("sizes"), x_offset: 5, text_baseline: "middle",
      text_color: INK, text_font: {value: FONT}, text_font_size: "11px", source: own,
    });
    plot.yaxis.ticker = new Bokeh.FixedTicker({ticks: own.data.y});
    plot.yaxis.formatter = formatter(n => names[n]);
    plot.xaxis.formatter = formatter(roundAmount);
    plot.ygrid.grid_line_color = null;
    plot.xgrid.grid_line_color = "#e5e5e5";
    return plot;
  },
};

Promise.all([...document.querySelectorAll("figure.chart")].map(figure => {
  const chart = JSON.parse(figure.querySelector("script").textContent);
  return Bokeh.Plotting.show(CHARTS[chart.kind](chart, figure), figure.querySelector("div"));
})).then(() => { document.body.dataset.charts = "drawn"; });
