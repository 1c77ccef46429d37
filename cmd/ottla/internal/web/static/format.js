// Numbers, times and bytes as text.

const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });
const deepestIndent = 32;

/** @param {number} n negative if it is not known */
export const count = (n) => (n < 0 ? "–" : whole.format(n));

/** @param {number} n */
export const short = (n) => compact.format(n);

/** @param {number} n @param {string} noun */
export const plural = (n, noun) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;

/** Marks a total that lacks a part. @param {boolean} partial @param {string} total */
export const atLeast = (partial, total) => (partial ? `at least ${total}` : total);

/** @param {number[]} numbers */
export const sum = (numbers) => numbers.reduce((a, b) => a + b, 0);

/** @param {number} n @param {number} width @param {number} [radix] */
const padded = (n, width, radix) => n.toString(radix).padStart(width, "0");

/** @param {number} ms since 1970 @returns {string} in the browser's time zone */
export function time(ms) {
  const at = new Date(ms);
  if (ms < 0 || Number.isNaN(at.getTime())) return "no time";
  const day = [at.getFullYear(), at.getMonth() + 1, at.getDate()].map((n) => padded(n, 2)).join("-");
  const clock = [at.getHours(), at.getMinutes(), at.getSeconds()].map((n) => padded(n, 2)).join(":");
  return `${day} ${clock}.${padded(at.getMilliseconds(), 3)}`;
}

/** @param {number} ms negative if it is not known @returns {string} in its two largest units, such as 2 h 5 min */
export function duration(ms) {
  if (ms < 0) return "–";
  const seconds = Math.floor(ms / 1000);
  const amounts = [Math.floor(seconds / 86400), Math.floor(seconds / 3600) % 24, Math.floor(seconds / 60) % 60, seconds % 60];
  const first = amounts.findIndex(Boolean);
  return first < 0 ? "0 s" : ["d", "h", "min", "s"].map((unit, i) => `${count(amounts[i])} ${unit}`).slice(first, first + 2).join(" ");
}

/** @param {Date} at @returns {string} the browser's time zone at that time, such as UTC+05:30 */
export function zone(at) {
  const ahead = -at.getTimezoneOffset();
  return ahead ? `UTC${ahead < 0 ? "−" : "+"}${padded(Math.floor(Math.abs(ahead) / 60), 2)}:${padded(Math.abs(ahead) % 60, 2)}` : "UTC";
}

/**
 * Spells out the characters that would hide text or reorder it.
 * @param {string} text
 */
export function visible(text) {
  return text.replace(/(?![\n\t])[\p{Cc}\p{Bidi_Control}\u200b\ufeff]/gu, (c) =>
    c === "\r" ? "\\r" : "\\u" + padded(c.charCodeAt(0), 4, 16));
}

/** @param {string} format as the registry names it */
export const formatName = (format) => ({ AVRO: "Avro", PROTOBUF: "Protobuf", JSON: "JSON Schema" })[format] ?? visible(format);

/** @param {string} base64 */
export function fromBase64(base64) {
  return Uint8Array.from(atob(base64), (c) => c.charCodeAt(0));
}

/** @param {Uint8Array} bytes */
export function toBase64(bytes) {
  return btoa(Array.from(bytes, (b) => String.fromCharCode(b)).join(""));
}

/**
 * @param {Uint8Array} bytes
 * @param {boolean} cut whether more follows, so that the last character may be incomplete
 * @returns {string | undefined} undefined unless the bytes are UTF-8 without a NUL
 */
export function asText(bytes, cut) {
  try {
    return bytes.includes(0) ? undefined : new TextDecoder("utf-8", { fatal: true, ignoreBOM: true }).decode(bytes, { stream: cut });
  } catch {
    return undefined;
  }
}

/** @param {Uint8Array} bytes */
export const hex = (bytes) => Array.from(bytes, (b) => padded(b, 2, 16)).join(" ");

/** @param {Uint8Array} bytes */
export function hexDump(bytes) {
  const lines = [];
  for (let at = 0; at < bytes.length; at += 16) {
    const line = bytes.subarray(at, at + 16);
    const letters = Array.from(line, (b) => (b >= 32 && b < 127 ? String.fromCharCode(b) : ".")).join("");
    lines.push(`${padded(at, 8, 16)}  ${hex(line).padEnd(47)}  ${letters}`);
  }
  return lines.join("\n");
}

/** @param {string} text pairs of digits, with any spaces */
export function fromHex(text) {
  const digits = text.replace(/\s/g, "");
  if (digits.length % 2 || /[^\da-f]/i.test(digits)) throw new Error("Write hex as pairs of digits, such as 00 ff 1a.");
  return Uint8Array.from(digits.match(/../g) ?? [], (pair) => parseInt(pair, 16));
}

/**
 * Indents JSON token by token. Printing the parsed value would round large
 * numbers, reorder keys and drop repeated ones.
 * @param {string} text
 * @returns {{kind: string, text: string}[] | undefined} undefined if it is not JSON
 */
export function jsonTokens(text) {
  try {
    JSON.parse(text);
  } catch {
    return undefined;
  }
  const tokens = text.match(/"[^"\\]*(?:\\.[^"\\]*)*"|\{\s*\}|\[\s*\]|[{}[\],:]|[^\s{}[\],:"]+/g) ?? [];
  let depth = 0;
  const newline = () => "\n" + "  ".repeat(Math.min(depth, deepestIndent));
  return tokens.map((token, i) => {
    if (token === "{" || token === "[") depth++;
    if (token === "}" || token === "]") depth--;
    if ("{[,".includes(token) && token.length === 1) return { kind: "", text: token + newline() };
    if (token === "}" || token === "]") return { kind: "", text: newline() + token };
    if (token === ":") return { kind: "", text: ": " };
    if (token[0] === '"') return { kind: tokens[i + 1] === ":" ? "name" : "string", text: token };
    return { kind: "literal", text: token };
  });
}
