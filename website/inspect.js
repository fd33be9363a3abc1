// Runs in a page, with every fold open, and returns what a reader would find broken.
() => {
  const main = document.querySelector("main") ?? document.body;
  const all = (selector) => [...main.querySelectorAll(selector)];
  const start = (element) => `"${element.textContent.trim().replace(/\s+/g, " ").slice(0, 50)}"`;
  all("details").forEach((fold) => (fold.open = true));

  const faults = [];
  const page = document.documentElement;
  if (page.scrollWidth > page.clientWidth) faults.push(`the page is ${page.scrollWidth} px wide`);

  const scrolls = (element) =>
    element !== main &&
    (/auto|scroll/.test(getComputedStyle(element).overflowX) || scrolls(element.parentElement));
  const edge = main.getBoundingClientRect().right + 2;
  for (const element of all("table, pre, img, math, code")) {
    if (element.getBoundingClientRect().right > edge && !scrolls(element.parentElement)) {
      faults.push(`the ${element.localName} ${start(element)} sticks out and does not scroll`);
    }
  }
  for (const picture of all("img")) {
    if (!picture.naturalWidth) faults.push(`the picture ${picture.getAttribute("src")} is broken`);
  }
  for (const picture of all("img:not(a img)")) {
    faults.push(`the picture ${picture.getAttribute("src")} does not open on a tap`);
  }
  for (const box of all(".table-box").filter((box) => box.scrollWidth > box.clientWidth + 2)) {
    box.scrollLeft = 50;
    const first = box.querySelector("tbody tr > *").getBoundingClientRect();
    if (box.matches(".words") && page.clientWidth < 768) {
      faults.push(`the table ${start(box)} does not wrap`);
    } else if (box.matches(".numbers") && first.left < box.getBoundingClientRect().left - 2) {
      faults.push(`the table ${start(box)} loses its first column`);
    }
  }
  // Pandoc leaves a formula that it cannot turn into MathML as TeX, in a span.
  for (const formula of all("span.math")) faults.push(`the formula ${start(formula)} is not drawn`);
  return faults;
}
