// Checks a checkpoint or a proof on stdin with Go's sumdb packages, and none of Seamgate's code.
//
//	check checkpoint|proof VERIFIER_KEY
package main

import (
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"

	"golang.org/x/mod/sumdb/note"
	"golang.org/x/mod/sumdb/tlog"
)

type proof struct {
	Kind, Record, From, Checkpoint string
	Hashes                         []string
}

// tlog.ParseTree takes only the Go checksum database's origin, so the lines are split here.
func open(checkpoint string, key note.Verifier) (tree tlog.Tree, err error) {
	opened, err := note.Open([]byte(checkpoint), note.VerifierList(key))
	if err != nil {
		return tree, err
	}
	lines := strings.Split(opened.Text, "\n")
	if len(lines) != 4 || lines[0] != key.Name() {
		return tree, errors.New("not a checkpoint of this log")
	}
	if tree.N, err = strconv.ParseInt(lines[1], 10, 64); err != nil {
		return tree, err
	}
	tree.Hash, err = tlog.ParseHash(lines[2])
	return tree, err
}

func checkProof(input []byte, key note.Verifier) (string, error) {
	var p proof
	if err := json.Unmarshal(input, &p); err != nil {
		return "", err
	}
	tree, err := open(p.Checkpoint, key)
	if err != nil {
		return "", err
	}
	hashes := make([]tlog.Hash, len(p.Hashes))
	for i, text := range p.Hashes {
		bytes, err := hex.DecodeString(text)
		if err != nil || len(bytes) != tlog.HashSize {
			return "", errors.New("not a hash")
		}
		copy(hashes[i][:], bytes)
	}
	if p.Kind == "consistency" {
		old, err := open(p.From, key)
		if err != nil {
			return "", err
		}
		return fmt.Sprintf("%d continues %d", tree.N, old.N), tlog.CheckTree(hashes, tree.N, tree.Hash, old.N, old.Hash)
	}
	var record struct{ Seq int64 }
	if err := json.Unmarshal([]byte(p.Record), &record); err != nil {
		return "", err
	}
	leaf := tlog.RecordHash([]byte(p.Record))
	return fmt.Sprintf("%d includes %d", tree.N, record.Seq), tlog.CheckRecord(hashes, tree.N, tree.Hash, record.Seq, leaf)
}

func check(what, verifierKey string) (string, error) {
	key, err := note.NewVerifier(verifierKey)
	if err != nil {
		return "", err
	}
	input, err := io.ReadAll(os.Stdin)
	if err != nil {
		return "", err
	}
	if what == "proof" {
		return checkProof(input, key)
	}
	tree, err := open(string(input), key)
	return fmt.Sprintf("%d records", tree.N), err
}

func main() {
	found, err := check(os.Args[1], os.Args[2])
	if err != nil {
		fmt.Println("refused:", err)
		os.Exit(1)
	}
	fmt.Println(found)
}
