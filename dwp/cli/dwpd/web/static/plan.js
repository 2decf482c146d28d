// The pictures of a large plan scroll, and open where the work is.
for (const graph of document.querySelectorAll(".graph")) {
  const task = graph.querySelector(".running, .landing, .needs_parent");
  if (task) graph.scrollTop = task.getBBox().y - graph.clientHeight / 3;
}
const timeline = document.querySelector(".timeline:has(.launched)");
timeline?.scrollTo(timeline.scrollWidth, 0);

// Pointing at a task in the graph picks out its arrows and its neighbours.
let pointed;

function trace() {
  for (const graph of document.querySelectorAll(".graph")) {
    const near = new Set([pointed]);
    for (const arrow of graph.querySelectorAll("path")) {
      const { from, to } = arrow.dataset;
      if (arrow.classList.toggle("traced", from === pointed || to === pointed)) near.add(from).add(to);
    }
    for (const task of graph.querySelectorAll("a")) task.classList.toggle("traced", near.has(task.dataset.task));
    graph.classList.toggle("tracing", near.size > 1);
  }
}

document.addEventListener("pointerover", ({ target }) => {
  const task = target.closest(".graph a")?.dataset.task;
  if (task === pointed) return;
  pointed = task;
  trace();
});
document.addEventListener("merged", () => pointed && trace());
