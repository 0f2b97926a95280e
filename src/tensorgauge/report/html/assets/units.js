// Figures in the words of the text report.

function twoDecimals(number) {
  // Python rounds an exact half to the even digit.
  return ((number * 8) % 4 === 1 ? number - 0.001 : number).toFixed(2);
}

function scaled(count, step, units) {
  let value = Number(count);
  if (value < step) return `${Math.round(value)} ${units[0]}`.trimEnd();
  for (const unit of units.slice(1)) {
    value /= step;
    if (value < step) return `${twoDecimals(value)} ${unit}`;
  }
  return `${Number(count).toExponential(2)} ${units[0]}`.trimEnd();
}

const formatCount = (count) => scaled(count, 1000, ["", "k", "M", "G", "T", "P", "E"]);
const formatBytes = (count) => scaled(count, 1024, ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"]);
const formatShare = (share) => `${(100 * share).toFixed(1)}%`;
const withoutZeros = (text) => text.replace(/(\.\d*?)0+\b/, "$1").replace(/\.(?!\d)/, "");

function formatMs(ms) {
  if (ms >= 1000) return `${(ms / 1000).toFixed(2)} s`;
  return ms >= 0.1 ? `${ms.toFixed(3)} ms` : `${(ms * 1000).toFixed(2)} µs`;
}

function describe([lo, hi], format = formatCount) {
  if (lo === hi) return format(lo);
  if (hi === Infinity) return lo > 0 ? `at least ${format(lo)}` : "unknown";
  return `${format(lo)} to ${format(hi)}`;
}

/** Reads "24GiB" (binary) or "24GB" (decimal). Gives null for anything else. */
function parseAmount(text) {
  const match = /^(\d{1,30})(?:\.(\d{0,30}))?\s*(?:([kmgtpe])(i?))?b?$/.exec(
    text.trim().toLowerCase(),
  );
  if (!match) return null;
  const [, whole, fraction = "", prefix, binary] = match;
  const unit = (binary ? 1024n : 1000n) ** BigInt(prefix ? "kmgtpe".indexOf(prefix) + 1 : 0);
  return (BigInt(whole + fraction) * unit) / 10n ** BigInt(fraction.length);
}
