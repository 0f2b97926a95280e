// The inputs for dimensions, device and capacity.

const DIMENSIONS_IN_SIGHT = 4;

function controlsView(model, bar) {
  const message = html("span", { id: "message", role: "status" });
  const field = (label, input) => html("label", {}, html("span", { title: label }, label), input);
  const inputs = new Map(
    DATA.dimensions.map((dimension) => [dimension, dimensionInput(dimension)]),
  );

  function dimensionInput({ name, lo, hi }) {
    const value = model.dims.get(name);
    return html("input", {
      type: "number",
      name,
      value,
      min: lo,
      max: hi,
      placeholder: "any",
      oninput: applyDims,
    });
  }

  function sizeIn(input, { name, lo, hi }) {
    if (!/^\d{1,30}$/.test(input.value)) throw new SizeError(`${name} must be a whole number`);
    const size = BigInt(input.value);
    if (size < BigInt(lo)) throw new SizeError(`${name} must be ${lo} or more`);
    if (hi !== null && size > BigInt(hi)) throw new SizeError(`${name} must be ${hi} or less`);
    return size;
  }

  function applyDims() {
    try {
      const given = [...inputs].filter(([, input]) => input.value || input.validity.badInput);
      model.setDims(
        new Map(given.map(([dimension, input]) => [dimension.name, sizeIn(input, dimension)])),
      );
      showHint();
    } catch (error) {
      if (!(error instanceof SizeError)) throw error;
      show(
        "bad",
        `Not applied: ${error.message}. The figures are for ${describeDims(model.dims) || "any size"}.`,
      );
    }
  }

  function show(tone, text) {
    message.className = tone;
    message.textContent = text;
  }

  function showHint() {
    const past = DATA.dimensions.find(
      ({ name, madeFor }) => madeFor && model.dims.get(name) > BigInt(madeFor),
    );
    if (past)
      show("warning", `The model is made for ${past.name} up to ${withCommas(past.madeFor)}.`);
    else show("quiet", inputs.size ? "The model leaves these sizes open. Try others." : "");
  }

  function capacityText() {
    if (model.capacity === null) return "";
    const rounded = withoutZeros(formatBytes(model.capacity));
    return parseAmount(rounded) === model.capacity ? rounded : `${model.capacity} B`;
  }

  const capacity = html("input", { id: "capacity", value: capacityText(), placeholder: "24 GiB" });
  capacity.addEventListener("input", () => {
    const bytes = parseAmount(capacity.value);
    model.setDevice(model.device, bytes);
    if (bytes === null && capacity.value)
      show("bad", "Memory must be a size such as 512MiB or 24GB.");
    else showHint();
  });

  const options = DATA.devices.map(({ title }, at) => html("option", { value: at }, title));
  const device = html("select", { id: "device" }, html("option", { value: "" }, "None"), options);
  device.value = DATA.device ?? "";
  device.addEventListener("change", () => {
    const chosen = DATA.devices[device.value] ?? null;
    model.setDevice(chosen, chosen?.memory ? BigInt(chosen.memory) : null);
    capacity.value = capacityText();
  });

  const fields = [...inputs].map(([{ name }, input]) => field(name, input));
  const others = fields.splice(DIMENSIONS_IN_SIGHT);
  const more =
    others.length > 0 &&
    html("details", {}, html("summary", {}, `${others.length} more`), html("div", {}, others));
  fill(bar, {}, fields, more, message, field("Device", device), field("Memory", capacity));
  showHint();
}
