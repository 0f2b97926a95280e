// The page of any command. DATA holds its rows, the header first.

const SAMPLED_ROWS = 500; // for the widths of columns

function cellText(cell) {
  if (typeof cell !== "number")
    return /^\d{16,}$/.test(cell) ? withCommas(cell) : String(cell ?? "");
  return Number.isInteger(cell) ? withCommas(cell) : String(Number(cell.toPrecision(6)));
}

function rowColumn(rows, title, index) {
  const numeric = rows.some((row) => typeof row[index] === "number");
  const text = (row) => cellText(rows[row][index]);
  const stride = Math.ceil(rows.length / SAMPLED_ROWS);
  let width = String(title).length + 2;
  for (let row = 0; row < rows.length; row += numeric ? 1 : stride) {
    width = Math.max(width, text(row).length + 1);
  }
  const key = (row) => {
    const cell = rows[row][index];
    if (cell == null || cell === "") return null;
    if (!numeric) return String(cell).toLowerCase();
    // A range sorts by its lower end, and a formula has no place in the order.
    return /^-?[\d.]+(e[-+]?\d+)?(\.\..*)?$/.test(cell) ? parseFloat(cell) : null;
  };
  const kind = numeric ? "number" : "text";
  return { title: String(title), kind, width: Math.min(width, 44), text, key };
}

function showRows([header, ...rows]) {
  new LongTable(byId("rows"), {
    count: rows.length,
    columns: header.map((title, index) => rowColumn(rows, title, index)),
    searchText: (row) => rows[row].join("\n"),
  });
}

function addDrawingControls(card) {
  const drawing = card.querySelector(".drawing").shadowRoot?.querySelector("svg");
  if (!drawing?.hasAttribute("viewBox")) return;
  const button = html("button", { type: "button" }, "Fit to width");
  const fit = (on) => {
    button.setAttribute("aria-pressed", on);
    Object.assign(drawing.style, { maxWidth: on ? "100%" : "", height: on ? "auto" : "" });
  };
  button.addEventListener("click", () => fit(button.getAttribute("aria-pressed") !== "true"));
  fit(drawing.getBoundingClientRect().width < 2 * card.clientWidth);
  addToolbar(card, button);
}

if (byId("rows")) showRows(DATA);
if (byId("drawing")) addDrawingControls(byId("drawing"));
