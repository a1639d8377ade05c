#!/usr/bin/env python3
"""Verifies a Seamgate audit export. It follows README.md, and shares no code with Seamgate.

Needs `pip install cryptography blake3`. Prints one JSON object, and exits 0 if the export is ok.
"""

import argparse
import base64
import hashlib
import json
import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from blake3 import blake3
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

MIB = 1 << 20
BOM = b"\xef\xbb\xbf"
NUMBER = "(0|[1-9][0-9]{0,19})"
HASH = "[0-9a-f]{64}"
MANIFEST = (
    r'\{"format":1,"keys":\["[^"\\]+"(,"[^"\\]+")*\],"payloads":(true|false)'
    rf'(,"start":\{{"size":{NUMBER},"edge":\[("{HASH}"(,"{HASH}")*)?\],'
    rf'"last":"{HASH}","root":"{HASH}"\}})?\}}\n'
)
PAYLOAD = (
    rf'\{{"seq":{NUMBER},(?:"salt":"({HASH})","body":(.+)|"erased_by":{NUMBER})\}}'
)


def require(condition: object, problem: str) -> None:
    if not condition:
        raise ValueError(problem)


def parse(pattern: str, text: str, what: str) -> re.Match[str]:
    match = re.fullmatch(pattern, text)
    if match is None:
        raise ValueError(f"{what} is malformed")
    return match


def sha256(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()


def unbase64(text: str) -> bytes:
    data = base64.b64decode(text, validate=True)
    require(base64.b64encode(data).decode() == text, "base64 has unused bits set")
    return data


class Reader:
    """Reads files within their limits, and notes which had passed through Windows."""

    def __init__(self) -> None:
        self.mended: set[str] = set()

    def raw(self, path: Path, limit: int) -> bytes:
        require(path.stat().st_size <= limit, f"{path.name} is too large")
        return path.read_bytes()

    def text(self, path: Path) -> str:
        found = self.raw(path, MIB)
        data = found.removeprefix(BOM).replace(b"\r\n", b"\n")
        if data != found:
            self.mended.add(path.name)
        return data.decode()

    def lines(self, path: Path, limit: int) -> Iterator[bytes]:
        with path.open("rb") as file:
            if file.read(len(BOM)) == BOM:
                self.mended.add(path.name)
            else:
                file.seek(0)
            while found := file.readline(limit + 2):
                line = found.removesuffix(b"\n").removesuffix(b"\r")
                require(len(line) <= limit, f"{path.name} has a line that is too long")
                require(
                    found.endswith(b"\n"), f"{path.name} stops in the middle of a line"
                )
                if found.endswith(b"\r\n"):
                    self.mended.add(path.name)
                yield line

    def check_bundle(self, folder: Path, digest: str) -> None:
        found = self.raw(folder / "bundles" / f"{digest}.json", 256 * MIB)
        if sha256(found).hex() != digest:
            tries = (
                found.removeprefix(BOM),
                found.removeprefix(BOM).removesuffix(b"\r\n"),
            )
            digests = (sha256(data.replace(b"\r\n", b"\n")).hex() for data in tries)
            require(digest in digests, f"bundle {digest} has changed")
            self.mended.add(f"{digest}.json")


@dataclass(frozen=True)
class Key:
    name: str
    id: bytes
    public: bytes

    @staticmethod
    def read(text: str) -> "Key":
        name, key_id, encoded = parse(
            r"([^+\s]+)\+([0-9a-f]{8})\+(\S+)", text, "a key"
        ).groups()
        data = unbase64(encoded)
        require(len(data) == 33 and data[0] == 1, "a key is not Ed25519")
        require(
            sha256(name.encode() + b"\n" + data)[:4].hex() == key_id,
            "a key's id is wrong",
        )
        return Key(name, bytes.fromhex(key_id), data[1:])


class Checkpoint:
    def __init__(self, note: str) -> None:
        require(
            not re.search("[\x00-\x09\x0b-\x1f]", note),
            "a checkpoint has a control character",
        )
        match = parse(
            rf"((.+)\n{NUMBER}\n(\S+)\n(?:.+\n)*)\n((?:.+\n)+)", note, "a checkpoint"
        )
        self.text, self.origin = match[1].encode(), match[2]
        self.size, self.root = int(match[3]), unbase64(match[4])
        self.signatures: list[tuple[str, bytes]] = []
        for line in match[5].split("\n")[:-1]:
            name, encoded = parse(
                "\u2014 ([^+\\s]+) (\\S+)", line, "a signature line"
            ).groups()
            signature = unbase64(encoded)
            require(len(signature) > 4, "a signature is too short")
            self.signatures.append((name, signature))

    def signed_by(self, keys: list[Key]) -> bool:
        return any(self.has_signature(key) for key in keys if key.name == self.origin)

    def has_signature(self, key: Key) -> bool:
        claimed = (
            s[4:] for name, s in self.signatures if (name, s[:4]) == (key.name, key.id)
        )
        try:
            Ed25519PublicKey.from_public_bytes(key.public).verify(
                next(claimed, b""), self.text
            )
        except InvalidSignature:
            return False
        return True


class Tree:
    """The right edge of an RFC 6962 tree: the roots of its complete subtrees, largest first."""

    def __init__(self, start: dict[str, Any] | None) -> None:
        self.size, self.last = 0, bytes(32)
        self.edge: list[bytes] = []
        if start is not None:
            self.size, self.edge = (
                start["size"] - 1,
                [bytes.fromhex(h) for h in start["edge"]],
            )
            require(
                self.size >= 0 and len(self.edge) == self.size.bit_count(),
                "start is wrong",
            )
            self.add(bytes.fromhex(start["last"]))
            require(
                self.root().hex() == start["root"], "start does not lead to its root"
            )

    def add(self, leaf: bytes) -> None:
        node, size = leaf, self.size
        while size & 1:
            node, size = sha256(b"\x01" + self.edge.pop() + node), size >> 1
        self.edge.append(node)
        self.size, self.last = self.size + 1, leaf

    def root(self) -> bytes:
        node = self.edge[-1] if self.edge else sha256(b"")
        for left in reversed(self.edge[:-1]):
            node = sha256(b"\x01" + left + node)
        return node


def read_record(line: bytes, tree: Tree) -> dict[str, Any]:
    seq = tree.size
    try:
        fields = json.loads(line.decode(), object_pairs_hook=tuple)
    except (ValueError, RecursionError):
        fields = None
    require(isinstance(fields, tuple), f"record {seq} is not a JSON object")
    record, names = dict(fields), [name for name, _ in fields]
    for name in (
        "v",
        "seq",
        "prev",
        "payload",
        "bundle",
        "erased",
        "new_key",
        "handover",
    ):
        require(names.count(name) <= 1, f"record {seq} repeats {name}")
    for name, value in (("v", 1), ("seq", seq), ("prev", tree.last.hex())):
        found = record.get(name)
        require(
            found == value and type(found) is type(value),
            f"record {seq} has the wrong {name}",
        )
    for name in record.keys() & {"payload", "bundle"}:
        parse(HASH, str(record[name]), f"the {name} of record {seq}")
    pairs = json.dumps(record.get("erased", []))
    parse(r"\[(\[\d+, \d+\](, )?)*\]", pairs, f"the erasure in record {seq}")
    return record


class Payloads:
    def __init__(self, folder: Path, reader: Reader) -> None:
        self.folder, self.reader = folder, reader
        self.lines = reader.lines(folder / "payloads.jsonl", 256 * MIB + 128)
        self.bundles: set[str] = set()
        self.awaiting: dict[
            int, list[int]
        ] = {}  # Erased payloads, by the record that they cite.

    def check(self, record: dict[str, Any]) -> None:
        seq = record["seq"]
        for erased in self.awaiting.pop(seq, []):
            covered = any(
                first <= erased <= last for first, last in record.get("erased", [])
            )
            require(covered, f"record {seq} did not erase payload {erased}")
        if "bundle" in record and record["bundle"] not in self.bundles:
            self.reader.check_bundle(self.folder, record["bundle"])
            self.bundles.add(record["bundle"])
        if "payload" in record:
            line = next(self.lines, b"").decode()
            number, salt, body, erased_by = parse(
                PAYLOAD, line, f"payload {seq}"
            ).groups()
            require(int(number) == seq, f"payload {seq} is missing")
            if erased_by is not None:
                self.awaiting.setdefault(int(erased_by), []).append(seq)
            else:
                commitment = blake3(body.encode(), key=bytes.fromhex(salt)).hexdigest()
                require(commitment == record["payload"], f"payload {seq} has changed")

    def finish(self) -> None:
        require(next(self.lines, None) is None, "a payload belongs to no record")
        require(not self.awaiting, "a payload is gone, and no later record erased it")


def check(
    folder: Path, key: str | None, earlier: Sequence[Path], reader: Reader
) -> int:
    """Follows "Verifying" in README.md, and returns how many records it checked."""
    text = reader.text(folder / "manifest.json")
    manifest = json.loads(parse(MANIFEST, text, "the manifest")[0])
    keys = [Key.read(text) for text in manifest["keys"]]
    head = Checkpoint(reader.text(folder / "checkpoint"))
    require(head.signed_by(keys), "none of the manifest's keys signed the checkpoint")
    if key is not None:
        require(head.signed_by([Key.read(key.strip())]), "the key given did not sign")
    held = [Checkpoint(reader.text(path)) for path in earlier]
    for old in held:
        require(old.origin == head.origin, "a checkpoint given names another log")
        require(old.signed_by(keys), "this log's keys did not sign a checkpoint given")

    payloads = Payloads(folder, reader) if manifest["payloads"] else None
    present = (folder / "payloads.jsonl").exists() or (folder / "bundles").exists()
    require(payloads or not present, "the manifest says that there are no payloads")

    tree = Tree(manifest.get("start"))
    first = tree.size
    sizes = {old.size for old in held if old.size >= first}
    require(sizes or not held, "every checkpoint given is from before this increment")
    roots, new_key = {first: tree.root()}, None
    for line in reader.lines(folder / "records.jsonl", MIB):
        record = read_record(line, tree)
        tree.add(sha256(b"\x00" + line))
        new_key = record.get("new_key", new_key)
        if tree.size in sizes:
            roots[tree.size] = tree.root()
        if payloads:
            payloads.check(record)
    require(tree.size == head.size, f"{head.size} records were signed, not {tree.size}")
    require(tree.root() == head.root, "the records are not those that were signed")
    if new_key is not None:
        require(head.signed_by([Key.read(str(new_key))]), "a retired key signed")
    continues = all(
        roots.get(old.size) == old.root for old in held if old.size in sizes
    )
    require(continues, "the log does not continue a checkpoint given")
    if payloads:
        payloads.finish()
    return tree.size - first


def verify(
    folder: Path, key: str | None = None, earlier: Sequence[Path] = ()
) -> dict[str, Any]:
    reader = Reader()
    try:
        records = check(folder, key, earlier, reader)
    except (ValueError, OSError) as problem:
        return {"ok": False, "trusted": False, "message": str(problem)}
    notices = [
        f"undid a byte-order mark or CRLF in {name}" for name in sorted(reader.mended)
    ]
    return {
        "ok": True,
        "trusted": key is not None,
        "records": records,
        "notices": notices,
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the export")
    parser.add_argument("--key", help="the verifier key that you trust")
    parser.add_argument(
        "--checkpoint",
        type=Path,
        action="append",
        default=[],
        help="an earlier checkpoint; may be repeated",
    )
    args = parser.parse_args()
    report = verify(args.folder, args.key, args.checkpoint)
    print(json.dumps(report))
    return 0 if report["ok"] else 1


if __name__ == "__main__":
    sys.exit(main())
