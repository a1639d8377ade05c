#!/usr/bin/env python3
"""Verifies a Seamgate audit export. It follows README.md, and shares no code with Seamgate.

Needs `pip install cryptography blake3`. Prints one JSON object, and exits 0 if the export is ok.
Start reading at `check`.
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

Json = dict[str, Any]
MIB = 1 << 20
BOM = b"\xef\xbb\xbf"
NUMBER = "(0|[1-9][0-9]{0,19})"
HASH = "[0-9a-f]{64}"
KEY = r"([^+\s]+)\+([0-9a-f]{8})\+(\S+)"
CHECKPOINT = rf"((.+)\n{NUMBER}\n(\S+)\n(?:.+\n)*)\n((?:.+\n)+)"
MANIFEST = (
    r'\{"format":1,"keys":\["[^"\\]+"(,"[^"\\]+")*\],"payloads":(true|false)'
    rf'(,"start":\{{"size":{NUMBER},"edge":\[("{HASH}"(,"{HASH}")*)?\],'
    rf'"last":"{HASH}","root":"{HASH}"\}})?\}}\n'
)
PAYLOAD = rf'\{{"seq":{NUMBER},(?:"salt":"({HASH})","body":(.+)|"erased_by":{NUMBER})}}'
LINKS = ("v", "seq", "prev", "payload", "bundle", "erased", "new_key", "handover")
LOG_KEY, WITNESS_KEY = 1, 4
mended: set[str] = set()  # The files that had a byte-order mark or CRLF.


def require(condition: object, problem: str) -> None:
    if not condition:
        raise ValueError(problem)


def parse(pattern: str, text: str, what: str) -> Sequence[str]:
    if match := re.fullmatch(pattern, text):
        return match.groups()
    raise ValueError(f"{what} is malformed")


def sha256(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()


def unbase64(text: str) -> bytes:
    data = base64.b64decode(text, validate=True)
    require(base64.b64encode(data).decode() == text, "base64 has unused bits set")
    return data


def mend(path: Path, found: bytes, start: bool = True) -> bytes:
    data = found.removeprefix(BOM if start else b"").replace(b"\r\n", b"\n")
    if data != found:
        mended.add(path.name)
    return data


def read(path: Path, limit: int = MIB) -> bytes:
    require(path.stat().st_size <= limit, f"{path.name} is too large")
    return path.read_bytes()


def lines(path: Path, limit: int) -> Iterator[bytes]:
    with path.open("rb") as file:
        start = True
        while line := mend(path, file.readline(limit + 5), start):
            require(len(line) <= limit + 1, f"{path.name} has a line that is too long")
            require(line.endswith(b"\n"), f"{path.name} stops in the middle of a line")
            start = False
            yield line[:-1]


class Key:
    def __init__(self, text: str, kind: int = LOG_KEY) -> None:
        self.name, hex_id, encoded = parse(KEY, text, "a key")
        self.id, data = bytes.fromhex(hex_id), unbase64(encoded)
        require(len(data) == 33 and data[0] == kind, f"a key is not of type {kind}")
        digest = sha256(self.name.encode() + b"\n" + data)
        require(digest[:4] == self.id, "a key's id is wrong")
        self.material = data[1:]
        self.public = Ed25519PublicKey.from_public_bytes(self.material)


class Checkpoint:
    def __init__(self, path: Path) -> None:
        note = mend(path, read(path)).decode()
        require(re.fullmatch("[^\0-\t\v-\x1f]*", note), "a checkpoint is not text")
        self.text, self.origin, size, root, rest = parse(CHECKPOINT, note, path.name)
        self.size, self.root = int(size), unbase64(root)
        self.signatures: dict[tuple[str, bytes], bytes] = {}
        for line in rest.split("\n")[:-1]:
            name, encoded = parse("\u2014 ([^+\\s]+) (\\S+)", line, "a signature line")
            data = unbase64(encoded)
            require(len(data) > 4, "a signature is too short")
            self.signatures.setdefault((name, data[:4]), data[4:])

    def signed_by(self, key: Key) -> bool:
        try:
            key.public.verify(self.signatures[key.name, key.id], self.text.encode())
        except (KeyError, InvalidSignature):
            return False
        return key.name == self.origin

    def cosigned_by(self, key: Key) -> bool:
        data = self.signatures.get((key.name, key.id), b"")
        header = f"cosignature/v1\ntime {int.from_bytes(data[:8])}\n"
        try:
            key.public.verify(data[8:], (header + self.text).encode())
        except InvalidSignature:
            return False
        return True


@dataclass
class Witnesses:
    """The witnesses that the auditor trusts. With no quorum, all must cosign."""

    keys: Sequence[str] = ()
    quorum: int | None = None

    def check(self, head: Checkpoint) -> list[str]:
        keys = [Key(text.strip(), WITNESS_KEY) for text in self.keys]
        distinct = len({key.name for key in keys}), len({key.material for key in keys})
        require(min(distinct) == len(keys), "a witness is given twice")
        in_range = self.quorum is None or 1 <= self.quorum <= len(keys)
        require(in_range, "the quorum is not from 1 to the number of witnesses")
        names = [key.name for key in keys if head.cosigned_by(key)]
        require(len(names) >= (self.quorum or len(keys)), "too few witnesses cosigned")
        return names


class Tree:
    """The right edge of an RFC 6962 tree: the roots of its complete subtrees, largest first."""

    def __init__(self, start: Json | None) -> None:
        self.size, self.last = 0, bytes(32)
        self.edge = [bytes.fromhex(node) for node in start["edge"]] if start else []
        if start:
            self.size = start["size"] - 1
            fits = self.size >= 0 and len(self.edge) == self.size.bit_count()
            require(fits, "start is not a tree")
            self.add(bytes.fromhex(start["last"]))
            require(self.root().hex() == start["root"], "start has the wrong root")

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


def read_record(line: bytes, seq: int, prev: bytes) -> Json:
    require(line.startswith(b"{"), f"record {seq} is not a JSON object")
    fields = json.loads(line.decode(), object_pairs_hook=tuple)
    record, names = dict(fields), [name for name, _ in fields]
    require(max(map(names.count, LINKS)) <= 1, f"record {seq} repeats a field")
    for name, value in (("v", 1), ("seq", seq), ("prev", prev.hex())):
        # As text, since in Python 1 == 1.0 == True.
        require(repr(record.get(name)) == repr(value), f"record {seq}: wrong {name}")
    for name in record.keys() & {"payload", "bundle"}:
        parse(HASH, str(record[name]), f"the {name} of record {seq}")
    pairs = json.dumps(record.get("erased", []))
    parse(r"\[(\[\d+, \d+\](, )?)*\]", pairs, f"the erasure in record {seq}")
    return record


def with_contents(folder: Path, records: Iterator[Json]) -> Iterator[Json]:
    """Passes each record on once its payload, its bundle and what it erased are checked."""
    payloads = lines(folder / "payloads.jsonl", 256 * MIB + 128)
    bundles: set[str] = set()
    erased: dict[int, list[int]] = {}  # By the record that must account for them.
    for record in records:
        seq = record["seq"]
        for gone in erased.pop(seq, []):
            covered = any(a <= gone <= b for a, b in record.get("erased", []))
            require(covered, f"record {seq} did not erase payload {gone}")
        if (digest := record.get("bundle")) and digest not in bundles:
            path = folder / "bundles" / f"{digest}.json"
            found = read(path, 256 * MIB)
            tries = (found, mend(path, found), mend(path, found.removesuffix(b"\r\n")))
            require(bytes.fromhex(digest) in map(sha256, tries), f"{path.name} changed")
            bundles.add(digest)
        if "payload" in record:
            line = next(payloads, b"").decode()
            number, salt, body, erased_by = parse(PAYLOAD, line, f"payload {seq}")
            require(int(number) == seq, f"payload {seq} is missing")
            if erased_by:
                erased.setdefault(int(erased_by), []).append(seq)
            else:
                commitment = blake3(body.encode(), key=bytes.fromhex(salt)).hexdigest()
                require(commitment == record["payload"], f"payload {seq} has changed")
        yield record
    require(next(payloads, None) is None, "a payload belongs to no record")
    require(not erased, "a payload is gone, and no later record erased it")


def check(
    folder: Path, key: str | None, earlier: Sequence[Path], witnesses: Witnesses
) -> Json:
    """Follows "Verifying" in README.md, and says which records it checked."""
    path = folder / "manifest.json"
    text = mend(path, read(path)).decode()
    parse(MANIFEST, text, "the manifest, read as format 1,")
    manifest = json.loads(text)
    keys, head = list(map(Key, manifest["keys"])), Checkpoint(folder / "checkpoint")
    require(any(map(head.signed_by, keys)), "none of the manifest's keys signed")
    if key is not None:
        require(head.signed_by(Key(key.strip())), "the key given did not sign")
    cosigners = witnesses.check(head)
    held = list(map(Checkpoint, earlier))
    for old in held:
        require(old.origin == head.origin, "a checkpoint given names another log")
        require(any(map(old.signed_by, keys)), "a checkpoint given has a foreign key")

    tree = Tree(manifest.get("start"))
    first = tree.size
    sizes = {old.size for old in held if old.size >= first}
    require(sizes or not held, "every checkpoint given is from before this increment")
    roots, new_key = {first: tree.root()}, None

    def chained() -> Iterator[Json]:
        for line in lines(folder / "records.jsonl", MIB):
            record = read_record(line, tree.size, tree.last)
            tree.add(sha256(b"\x00" + line))
            yield record

    present = (folder / "payloads.jsonl").exists() or (folder / "bundles").exists()
    require(manifest["payloads"] or not present, "the manifest denies the payloads")
    records = with_contents(folder, chained()) if manifest["payloads"] else chained()
    for record in records:
        new_key = record.get("new_key", new_key)
        if tree.size in sizes:
            roots[tree.size] = tree.root()

    require(tree.size == head.size, f"{head.size} records were signed, not {tree.size}")
    require(tree.root() == head.root, "the records are not those that were signed")
    if new_key is not None:
        require(head.signed_by(Key(str(new_key))), "a retired key signed")
    continues = (roots.get(old.size) == old.root for old in held if old.size in sizes)
    require(all(continues), "the log does not continue a checkpoint given")
    return {"first": first, "records": tree.size - first, "witnesses": cosigners}


def verify(
    folder: Path,
    key: str | None = None,
    earlier: Sequence[Path] = (),
    witnesses: Witnesses | None = None,
) -> Json:
    mended.clear()
    try:
        checked = check(folder, key, earlier, witnesses or Witnesses())
    except (ValueError, OSError, RecursionError) as problem:
        return {"ok": False, "trusted": False, "message": str(problem)}
    notices = [f"undid a byte-order mark or CRLF in {name}" for name in sorted(mended)]
    return {"ok": True, "trusted": key is not None, **checked, "notices": notices}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the export")
    parser.add_argument("--key", help="the verifier key that you trust")
    parser.add_argument("--checkpoint", type=Path, action="append", help="one you hold")
    parser.add_argument("--witness", action="append", help="a witness's key")
    parser.add_argument("--witness-quorum", type=int, help="how many must cosign")
    args = parser.parse_args()
    trusted = Witnesses(args.witness or (), args.witness_quorum)
    report = verify(args.folder, args.key, args.checkpoint or (), trusted)
    print(json.dumps(report))
    sys.exit(0 if report["ok"] else 1)
