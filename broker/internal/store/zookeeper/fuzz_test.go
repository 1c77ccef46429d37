package zookeeper

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"slices"
	"testing"
)

// FuzzZnodeRecords reads the data of a znode, and the gzipped parts that it may refer to.
func FuzzZnodeRecords(f *testing.F) {
	entries := marshal([]storedEntry{{Key: "topics/a", Version: 2, Text: "{}"}, {Key: "brokers/1", Version: 1, Bytes: []byte{0xff}, Ephemeral: "7"}})
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, _ = w.Write(entries)
	_ = w.Close()
	f.Add(marshal(record{Number: 1, ID: "id", Entries: entries}), []byte{})
	f.Add(marshal(record{Number: 1, ID: "id", Parts: 1}), packed.Bytes())
	f.Fuzz(func(t *testing.T, data, parts []byte) {
		var r record
		if json.Unmarshal(data, &r) != nil {
			return
		}
		if r.Parts <= 0 {
			parts = nil
		}
		read, err := decodeEntries(r.Entries, parts)
		// JSON may write a byte as six, and without a server the entries must stay inline.
		if err != nil || len(fmt.Sprint(values(read))) > maxInline/10 {
			return
		}
		if data, err = new(session).stage(r.Number, r.ID, read); err == nil {
			err = json.Unmarshal(data, &r)
		}
		again, errAgain := decodeEntries(r.Entries, nil)
		if err != nil || errAgain != nil || !slices.Equal(values(again), values(read)) {
			t.Fatalf("%v came back as %v: %v, %v", read, again, err, errAgain)
		}
	})
}

func values(entries []entry) (all [][4]any) {
	for _, e := range entries {
		all = append(all, [4]any{e.Key, e.Version, string(e.Value), e.ephemeral})
	}
	return all
}
