// Draws each chart as it nears the screen, so that a page of hundreds of tasks opens at once.

const sectionData = new Map();
const drawn = new Set();

function dataOf(element) {
  const section = element.closest("section");
  if (!sectionData.has(section)) {
    sectionData.set(section, JSON.parse(section.querySelector("script").textContent));
  }
  const charts = sectionData.get(section);
  const { chart, index } = element.dataset;
  if (element.closest(".courses")) return charts.courses[section.querySelector("select").selectedIndex][chart];
  return index ? charts[chart][index] : charts[chart];
}

function themed(layout) {
  // Fixed ranges leave a finger's drag to scroll the page.
  const axis = { automargin: true, fixedrange: true, zeroline: false, gridcolor: colour("line") };
  return {
    paper_bgcolor: "transparent",
    plot_bgcolor: "transparent",
    font: { color: colour("ink"), family: "system-ui, sans-serif", size: 12 },
    margin: { l: 4, r: 8, t: 8, b: 8 },
    showlegend: false,
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom" },
    hovermode: "closest",
    hoverlabel: { bgcolor: colour("card"), font: { color: colour("ink") } },
    dragmode: false,
    ...layout,
    xaxis: { ...axis, ...layout.xaxis },
    yaxis: { ...axis, ...layout.yaxis },
  };
}

async function draw(element) {
  drawn.add(element);
  const data = dataOf(element);
  Plotly.purge(element);
  element.textContent = data ? "" : "Too few timed configs at this workload.";
  if (!data) return;
  const figure = CHARTS[element.dataset.chart](data);
  element.style.height = `${figure.layout.height}px`;
  element.style.minWidth = `${figure.leastWidth ?? 0}px`;
  await Plotly.newPlot(element, figure.data, themed(figure.layout), { displayModeBar: false, responsive: true });
  element.on("plotly_click", ({ points: [{ customdata: kernel }] }) => {
    if (kernel) reveal(`${element.closest("section").id}-${kernel}`);
  });
}

function reveal(id) {
  const target = document.getElementById(id);
  if (target?.matches("details")) {
    target.open = true;
    target.scrollIntoView();
  }
}

const nearing = new IntersectionObserver(
  (sightings) => sightings.filter((each) => each.isIntersecting && !drawn.has(each.target)).forEach((each) => draw(each.target)),
  { rootMargin: "800px" },
);
const charts = [...document.querySelectorAll(".chart")];
charts.forEach((element) => nearing.observe(element));
addEventListener("beforeprint", () => charts.filter((element) => !drawn.has(element)).forEach(draw));
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => [...drawn].forEach(draw));
document.addEventListener("change", ({ target }) => target.closest("section").querySelectorAll(".courses .chart").forEach(draw));
document.addEventListener("click", ({ target }) => reveal(target.closest("a")?.hash?.slice(1)));
reveal(location.hash.slice(1));
