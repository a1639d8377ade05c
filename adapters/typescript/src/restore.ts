/** From the arguments that the gate permitted back to the types that the caller gave. */

import { isDeepStrictEqual, types } from "node:util";
import { encode, isPlainObject } from "./encode.js";
import { DidNotHappen } from "./errors.js";
import { isObject, type Json, parse, stringify } from "./json.js";

/**
 * The value `judged`, with the types of `original`. A policy or an approver may have changed it.
 * If a change does not fit the type, the tool must not run, so this throws `DidNotHappen`.
 */
export function restore(original: unknown, judged: Json, path = "args"): unknown {
  if (typeof original === "number" && typeof judged === "bigint") return Number(judged);
  if (typeof original === "bigint") {
    if (typeof judged === "bigint" || (typeof judged === "number" && Number.isInteger(judged))) {
      return BigInt(judged);
    }
  } else if (typeof original !== "object" || original === null) {
    return judged;
  } else if (types.isDate(original)) {
    if (typeof judged === "string" && /^\d{4}-\d\d-\d\d/.test(judged) && !Number.isNaN(Date.parse(judged))) {
      return new Date(judged);
    }
    if (judged === original.toJSON()) return new Date(original);
  } else if (Array.isArray(original)) {
    return Array.isArray(judged) ? restoreItems(original, judged, path) : judged;
  } else if (types.isSet(original)) {
    if (Array.isArray(judged)) return new Set(restoreItems([...original], judged, path));
  } else if (types.isMap(original)) {
    if (isObject(judged)) {
      const keys = new Map([...original.keys()].map((key) => [String(key), key]));
      return new Map(
        Object.entries(judged).map(([name, member]) => {
          const key = keys.get(name) ?? name;
          return [key, restore(original.get(key), member, `${path}.${name}`)];
        }),
      );
    }
  } else if (isPlainObject(original)) {
    if (!isObject(judged)) return judged;
    const given = new Map(Object.entries(original));
    return Object.fromEntries(
      Object.entries(judged).map(([key, member]) => [key, restore(given.get(key), member, `${path}.${key}`)]),
    );
  } else if (isDeepStrictEqual(parse(stringify(encode(original, "args"))), judged)) {
    // Only its own class could make another, so it serves only while it is unchanged.
    return original;
  }
  throw new DidNotHappen(
    `\`${path}\` was changed to a value that cannot be given its original type; pass it as plain JSON`,
  );
}

function restoreItems(original: unknown[], judged: Json[], path: string): unknown[] {
  // An item that was added takes the type of the last one.
  return judged.map((item, at) =>
    restore(original[Math.min(at, original.length - 1)], item, `${path}[${at}]`),
  );
}
