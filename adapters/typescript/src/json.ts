/** JSON text with exact integers. `JSON.parse` would round a 64-bit id to that of another record. */

import { randomUUID } from "node:crypto";

/** A JSON value. An integer that a `number` cannot hold exactly is a `bigint`. */
export type Json = null | boolean | number | bigint | string | Json[] | JsonObject;
export type JsonObject = { [key: string]: Json };

export function isObject(value: unknown): value is JsonObject {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

export function stringify(value: Json): string {
  if (typeof value === "bigint") return value.toString();
  if (Array.isArray(value)) return `[${value.map(stringify).join(",")}]`;
  if (!isObject(value)) return JSON.stringify(value);
  const members = Object.entries(value).map(([key, member]) => `${JSON.stringify(key)}:${stringify(member)}`);
  return `{${members.join(",")}}`;
}

/** The value of `text`, or `undefined` if it is not JSON. */
export function parse(text: string): Json | undefined {
  try {
    return /\d{16}/.test(text) ? parseWithBigInts(text) : JSON.parse(text);
  } catch {
    return undefined;
  }
}

/** Node 20 shows a reviver no source text, so large integers pass through it as marked strings. */
function parseWithBigInts(text: string): Json {
  const mark = randomUUID();
  let inString = false;
  const marked = text.replace(/\\.|"|-?\d[\d.eE+-]*/g, (token) => {
    if (token === '"') inString = !inString;
    const isLarge = !inString && /^-?\d+$/.test(token) && !Number.isSafeInteger(Number(token));
    return isLarge ? `"${mark}${token}"` : token;
  });
  return JSON.parse(marked, (_, value) =>
    typeof value === "string" && value.startsWith(mark) ? BigInt(value.slice(mark.length)) : value,
  );
}
