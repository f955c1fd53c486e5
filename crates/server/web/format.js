// Numbers and times, for people.

export const NONE = "–";

const WHOLE = new Intl.NumberFormat("en");
const SHORT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const CLOCK = new Intl.DateTimeFormat("en-GB", { timeStyle: "medium" });

/** @param {number} value */
export function whole(value) {
  return WHOLE.format(Math.round(value));
}

/** @param {number} value */
export function short(value) {
  return value > 0 && value < 0.01 ? "<0.01" : SHORT.format(value < 10 ? Math.round(value * 100) / 100 : value);
}

/** @param {number} value */
export function rate(value) {
  return `${short(value)}/s`;
}

/**
 * @param {number} count
 * @param {string} one
 * @param {string} [many]
 */
export function counted(count, one, many = `${one}s`) {
  return `${short(count)} ${count === 1 ? one : many}`;
}

/** @param {number} value */
export function bytes(value) {
  const power = Math.min(4, Math.max(0, Math.floor(Math.log10(Math.max(value, 1)) / 3)));
  return `${Number((value / 1000 ** power).toPrecision(3))} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

/** @type {[number, string, number][]} Each unit's length, its name, and the length of time from which it is used. */
const UNITS = [
  [31_557_600, "y", 63_115_200],
  [86_400, "d", 172_800],
  [3_600, "h", 7_200],
  [60, "min", 120],
  [1, "s", 1],
  [0.001, "ms", 0],
];

/** @param {number | null | undefined} seconds */
export function duration(seconds) {
  if (seconds === null || seconds === undefined) return NONE;
  const [length, name] = UNITS.find(([, , from]) => Math.abs(seconds) >= from) ?? [1, "s"];
  const value = seconds / length;
  return seconds === 0 ? "0" : `${Math.abs(value) < 10 ? Number(value.toPrecision(2)) : whole(value)} ${name}`;
}

/**
 * The time of day where the reader is.
 * @param {number} seconds
 */
export function clock(seconds) {
  return CLOCK.format(seconds * 1000);
}

/**
 * An event time, in UTC.
 * @param {number | null} seconds
 */
export function instant(seconds) {
  const date = new Date((seconds ?? NaN) * 1000);
  return Number.isNaN(date.getTime())
    ? NONE
    : date
        .toISOString()
        .replace("T", " ")
        .replace(/\.\d+Z/, " UTC");
}
