// The totals, as tiles.

function totalsView(model, section) {
  function tile(key, label, figure, detail, formula, tone = "") {
    return html(
      "div",
      { class: "card tile", "data-total": key },
      html("h2", {}, label),
      html("div", { class: `figure ${tone}` }, figure),
      html("div", { class: "detail", title: detail }, detail),
      formula && html("code", { title: formula }, formula),
    );
  }

  function total({ key, label, bytes, quantity, formula }) {
    const range = model.quantities[quantity];
    const figure = describe(range, bytes ? formatBytes : formatCount);
    return tile(
      key,
      label,
      figure,
      describe(range, withCommas),
      formula,
      isExact(range) ? "" : "warning",
    );
  }

  function timeTile() {
    const unknown = model.bounds.some((bound) => bound.limit === "unknown");
    const detail = unknown ? "some work has no rate or size" : "a lower bound";
    return tile(
      "bound_ms",
      "Time, at least",
      formatMs(totalBound(model)),
      detail,
      null,
      unknown ? "warning" : "",
    );
  }

  const measuredTile = () =>
    tile(
      "measured_ms",
      "Measured",
      formatMs(model.sums("measured").all),
      "kernels that match a layer",
    );

  function draw() {
    section.replaceChildren();
    fill(
      section,
      {},
      DATA.totals.map(total),
      model.device && timeTile(),
      DATA.measured && measuredTile(),
    );
  }

  model.on("figures", draw);
  draw();
}
