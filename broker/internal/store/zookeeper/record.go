package zookeeper

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"io"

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
	Key       string        `json:"key"`
	Version   store.Version `json:"version"`
	Text      string        `json:"value,omitempty"`
	Bytes     []byte        `json:"bytes,omitempty"` // for a value that is not UTF-8
	Ephemeral string        `json:"lease,omitempty"`
}

func marshal(value any) []byte {
	data, err := json.Marshal(value)
	if err != nil {
		panic(err) // The types of this package always encode.
	}
	return data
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
		entries[i] = entry{store.Entry{Key: e.Key, Version: e.Version, Value: append(e.Bytes, e.Text...)}, e.Ephemeral}
	}
	return entries, nil
}

func malformed(path string, err error) error {
	return fmt.Errorf("the znode %s is malformed: %w", path, err)
}
