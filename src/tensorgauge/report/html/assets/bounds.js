// A layer's least time on a device. What it demands, and the rates that apply, come from Python.

const msAt = (amount, rate) => (rate ? (1000 * amount) / rate : 0);

function memoryMs({ bandwidth, cache, cacheBandwidth }, traffic, passes) {
  return Math.max(msAt(traffic - passes * cache, bandwidth), msAt(traffic, cacheBandwidth));
}

function timeBound(demand, device, floors) {
  if (demand.options) {
    const options = demand.options.map((parts) =>
      fusedBound(parts.map((at) => timeBound(DATA.demands[at], device, floors))),
    );
    return options.reduce((best, option) => (option.ms < best.ms ? option : best));
  }
  const [matrix, vector] = device.peaks[demand.dtypes];
  const matrixFlops = 2 * floors[demand.macs];
  const vectorFlops = floors[demand.vector];
  const traffic = floors[demand.traffic];
  const [matrixMs, vectorMs] = [msAt(matrixFlops, matrix.rate), msAt(vectorFlops, vector.rate)];
  const terms = [
    [matrixFlops, matrix],
    [vectorFlops, vector],
    [traffic, { name: "bandwidth", rate: device.bandwidth }],
  ];
  return withLimit({
    flops: matrixFlops + vectorFlops,
    traffic,
    matrixMs,
    vectorMs,
    memoryMs: memoryMs(device, traffic, floors[demand.passes]),
    peak: matrixFlops && (matrixMs >= vectorMs || !matrixMs) ? matrix : vectorFlops ? vector : null,
    missing: terms.filter(([amount, { rate }]) => amount && !rate).map(([, { name }]) => name),
    partial: demand.partial,
  });
}

function fusedBound(parts) {
  const keys = ["flops", "traffic", "matrixMs", "memoryMs"];
  return withLimit({
    ...Object.fromEntries(
      keys.map((key) => [key, parts.reduce((sum, part) => sum + part[key], 0)]),
    ),
    vectorMs: most([0, ...parts.map((part) => part.vectorMs)]),
    peak: parts.find((part) => part.peak)?.peak ?? null,
    missing: parts.flatMap((part) => part.missing),
    partial: parts.some((part) => part.partial),
  });
}

/** Adds the bound, `ms`, and what sets it, `limit`. */
function withLimit(bound) {
  const ms = Math.max(bound.matrixMs, bound.vectorMs, bound.memoryMs);
  const unknown = bound.partial || bound.missing.some((name) => !ms || !name.startsWith("vector."));
  const slowest = bound.memoryMs > Math.max(bound.matrixMs, bound.vectorMs) ? "memory" : "compute";
  return { ...bound, ms, limit: unknown ? "unknown" : ms ? slowest : "none" };
}

/** The sum over layers, or the time to read every stored tensor once if that is more. */
function totalBound(model) {
  const reading = memoryMs(model.device, model.floors[DATA.readOnce], 1);
  return Math.max(model.sums("time").all, reading);
}
