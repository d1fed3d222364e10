// A click on a column's head sorts by it, and another reverses the order. Empty cells stay last.
for (const button of document.querySelectorAll("th button")) {
  button.addEventListener("click", () => {
    const head = button.parentElement;
    const sign = head.getAttribute("aria-sort") === "ascending" ? -1 : 1;
    for (const other of head.parentElement.children) other.removeAttribute("aria-sort");
    head.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");

    const isEmpty = (cell) => !cell.dataset.number && !cell.textContent;
    const compare = (a, b) =>
      a.dataset.number && b.dataset.number
        ? a.dataset.number - b.dataset.number
        : a.textContent.localeCompare(b.textContent, undefined, { numeric: true });
    const body = head.closest("table").tBodies[0];
    const cells = [...body.rows].map((row) => row.cells[head.cellIndex]);
    cells.sort((a, b) => isEmpty(a) - isEmpty(b) || sign * compare(a, b));
    body.append(...cells.map((cell) => cell.parentElement));
  });
}
