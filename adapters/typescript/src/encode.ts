/**
 * From a program's values to JSON. `JSON.stringify` writes a `Map` as `{}` and `NaN` as `null`,
 * which would hide them from policy. Here a value is written in full, or refused.
 */

import { types } from "node:util";
import type { Json } from "./json.js";

/** The gate reads 64 levels. This also stops a value that contains itself. */
const DEEPEST = 100;

export function isPlainObject(value: unknown): value is Record<string, unknown> {
  if (typeof value !== "object" || value === null) return false;
  const prototype = Object.getPrototypeOf(value);
  // Not compared with `Object.prototype`, of which each realm has its own.
  return (prototype === null || Object.getPrototypeOf(prototype) === null) && !hasToJson(value);
}

/**
 * Throws a `TypeError` that names the place, but not the value.
 *
 * An instance of a class, such as a database row, may be a result: only its own properties are
 * released. As an argument it needs `toJSON`, or the tool could read fields that policy never saw.
 */
export function encode(root: unknown, name: "args" | "result" | "request"): Json {
  function visit(value: unknown, path: string, depth: number): Json {
    const refuse = (what: string, remedy = "convert it to a string, a number, an array or a plain object") =>
      new TypeError(`\`${path}\` is ${what}, which cannot be sent to the gate as JSON; ${remedy}`);
    const members = (entries: [string, unknown][]) =>
      Object.fromEntries(
        entries
          .filter(([, member]) => member !== undefined)
          .map(([key, member]) => [key.toWellFormed(), visit(member, `${path}.${key}`, depth + 1)]),
      );

    if (depth > DEEPEST)
      throw new TypeError(`\`${name}\` contains itself or is nested too deeply; flatten it`);
    if (value === undefined || value === null) return null;
    if (typeof value === "boolean" || typeof value === "bigint") return value;
    // The gate refuses half of a surrogate pair, as is left by cutting a string.
    if (typeof value === "string") return value.toWellFormed();
    if (typeof value === "number") {
      if (!Number.isFinite(value)) throw refuse(String(value), "give a finite number or null");
      return value;
    }
    if (typeof value !== "object") throw refuse(`a ${typeof value}`);
    if (types.isDate(value) && Number.isNaN(value.getTime())) throw refuse("an invalid Date", "correct it");
    if (ArrayBuffer.isView(value)) throw refuse("binary data", "decode it, or write it as base64");
    if (hasToJson(value)) return visit(value.toJSON(), path, depth + 1);
    if (Array.isArray(value) || types.isSet(value)) {
      return Array.from(value as Iterable<unknown>, (item, at) => visit(item, `${path}[${at}]`, depth + 1));
    }
    if (types.isMap(value)) {
      const keys = [...value.keys()];
      const areNames = keys.every((key) => ["string", "number", "bigint"].includes(typeof key));
      if (!areNames || new Set(keys.map(String)).size < keys.length) {
        throw refuse("a Map whose keys are not distinct strings or numbers", "give an array of its entries");
      }
      return members([...value].map(([key, member]) => [String(key), member]));
    }
    // Promises, errors, generators and the like keep their contents out of their properties.
    const kind = Object.prototype.toString.call(value).slice("[object ".length, -1);
    if (kind !== "Object") throw refuse(`of type ${kind}`);
    if (name === "args" && !isPlainObject(value)) {
      throw refuse("an instance of a class", "give a plain object, or add a toJSON method");
    }
    return members(Object.entries(value));
  }
  return visit(root, name, 0);
}

function hasToJson(value: object): value is { toJSON(): unknown } {
  return "toJSON" in value && typeof value.toJSON === "function";
}
