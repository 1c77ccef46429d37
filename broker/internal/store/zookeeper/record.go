package zookeeper

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"unicode/utf8"

	"github.com/go-zookeeper/zk"

	"github.com/ottla/ottla/broker/internal/store"
)

const (
	// maxInline is the most that a record holds as plain JSON, for people to read.
	maxInline = 32 << 10
	// partSize stays well below ZooKeeper's limit of 1 MB a request.
	partSize = 256 << 10
)

// record is the data of a write's znode, or of the snapshot's.
type record struct {
	Number int32  `json:"number"`
	ID     string `json:"id"`
	// The entries are either here, or gzipped and cut into so many znodes.
	Entries json.RawMessage `json:"entries,omitempty"`
	Parts   int             `json:"parts,omitempty"`
}

type storedEntry struct {
	Key     string        `json:"key"`
	Version store.Version `json:"version"`
	Text    string        `json:"value,omitempty"`
	Bytes   []byte        `json:"bytes,omitempty"` // for a value that is not UTF-8
	Lease   string        `json:"lease,omitempty"`
}

func marshal(value any) []byte {
	data, err := json.Marshal(value)
	if err != nil {
		panic(err) // the types of this package always encode
	}
	return data
}

// stage stores the parts that entries need, if any, and returns the record that
// stands for them. Nobody looks at the parts until the record is stored.
func (c *session) stage(number int32, id string, entries []entry) ([]byte, error) {
	stored := make([]storedEntry, len(entries))
	for i, e := range entries {
		stored[i] = storedEntry{Key: e.Key, Version: e.Version, Lease: e.lease}
		if utf8.Valid(e.Value) {
			stored[i].Text = string(e.Value)
		} else {
			stored[i].Bytes = e.Value
		}
	}
	r, plain := record{Number: number, ID: id}, marshal(stored)
	if len(plain) <= maxInline {
		r.Entries = plain
		return marshal(r), nil
	}
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, _ = w.Write(plain) // a buffer takes everything
	_ = w.Close()
	for part := range slices.Chunk(packed.Bytes(), partSize) {
		if err := c.link.multi(create(c.paths.part(r, r.Parts), part)); err != nil && !errors.Is(err, zk.ErrNodeExists) {
			return nil, err
		}
		r.Parts++
	}
	return marshal(r), nil
}

// read returns the record in a znode and its entries, or zk.ErrNoNode if any of it is gone.
func (c *session) read(path string) (r record, entries []entry, err error) {
	data, _, err := c.link.get(path)
	if err != nil {
		return r, nil, err
	}
	if err := json.Unmarshal(data, &r); err != nil {
		return r, nil, malformed(path, err)
	}
	var packed []byte
	for i := range r.Parts {
		part, _, err := c.link.get(c.paths.part(r, i))
		if err != nil {
			return r, nil, err
		}
		packed = append(packed, part...)
	}
	entries, err = decodeEntries(r.Entries, packed)
	if err != nil {
		return r, nil, malformed(path, err)
	}
	return r, entries, nil
}

func decodeEntries(plain, packed []byte) ([]entry, error) {
	if packed != nil {
		r, err := gzip.NewReader(bytes.NewReader(packed))
		if err != nil {
			return nil, err
		}
		plain, err = io.ReadAll(r)
		if err != nil {
			return nil, err
		}
	}
	var stored []storedEntry
	if err := json.Unmarshal(plain, &stored); err != nil {
		return nil, err
	}
	entries := make([]entry, len(stored))
	for i, e := range stored {
		entries[i] = entry{store.Entry{Key: e.Key, Version: e.Version, Value: append(e.Bytes, e.Text...)}, e.Lease}
	}
	return entries, nil
}

func malformed(path string, err error) error {
	return fmt.Errorf("the znode %s is malformed: %w", path, err)
}
