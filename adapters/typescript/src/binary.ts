import { createRequire } from "node:module";

export const PLATFORM_PACKAGE = `seamgate-${process.platform}-${process.arch}`;

/** The `seamgate` binary in the package for this platform, if that is installed. */
export function bundledBinary(): string | undefined {
  try {
    return createRequire(import.meta.url).resolve(`${PLATFORM_PACKAGE}/seamgate`);
  } catch {
    return undefined;
  }
}
