for (const heading of document.querySelectorAll("th")) {
  heading.addEventListener("click", () => {
    const body = heading.closest("table").tBodies[0];
    const sign = heading.ariaSort === "descending" ? 1 : -1;
    for (const other of heading.parentNode.cells) other.ariaSort = null;
    heading.ariaSort = sign > 0 ? "ascending" : "descending";
    const order = (a, b) =>
      a.dataset.value - b.dataset.value || a.textContent.localeCompare(b.textContent, "en", { numeric: true });
    const rows = [...body.rows];
    rows.sort((a, b) => sign * order(a.cells[heading.cellIndex], b.cells[heading.cellIndex]));
    body.replaceChildren(...rows);
  });
}

document.getElementById("filter")?.addEventListener("input", ({ target }) => {
  const wanted = target.value.trim().toLowerCase();
  for (const row of document.getElementById("actors").tBodies[0].rows) {
    row.hidden = !row.cells[0].textContent.toLowerCase().includes(wanted);
  }
});
