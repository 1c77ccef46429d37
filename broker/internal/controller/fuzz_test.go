package controller

import (
	"slices"
	"strings"
	"testing"

	"github.com/ottla/ottla/broker/internal/store"
)

// FuzzStoreEntries shows a node one entry of any key and value, beside those of a small cluster.
func FuzzStoreEntries(f *testing.F) {
	topic := Topic{Name: "orders", ID: [16]byte{1}}
	var cluster []store.Entry
	for key, value := range map[string]any{
		controllerKey:                 0,
		nodeKey(brokersDir, 0):        Broker{Host: "localhost", Port: 9092, Epoch: 1},
		nodeKey(membersDir, 0):        member{Rack: "east"},
		settingsDir + "/" + AllNodes:  map[string]string{"log.retention.ms": "1"},
		deletedDir + "/" + topic.Name: tombstone{},
		topicKey(topic.Name):          topicRecord{ID: topic.ID, Partitions: 2, Configs: map[string]string{"retention.ms": "1"}},
		topic.partitionKey(0):         Partition{Replicas: []int32{0, 1}, ISR: []int32{0}, Adding: []int32{1}},
	} {
		cluster = append(cluster, store.Entry{Key: key, Value: put(key, 0, value).Value, Version: 1})
	}
	slices.SortFunc(cluster, func(a, b store.Entry) int { return strings.Compare(a.Key, b.Key) })
	for _, e := range cluster {
		f.Add(e.Key, e.Value, false)
		f.Add(e.Key, []byte{}, true)
	}
	f.Add(topicKey("huge"), []byte(`{"partitions":2147483647}`), false)

	f.Fuzz(func(t *testing.T, key string, value []byte, deleted bool) {
		view := NewView()
		delta, err := view.change(cluster, true)
		if err != nil {
			t.Fatal(err)
		}
		view.Publish(delta)
		e := store.Entry{Key: key, Value: value, Version: 2}
		if deleted {
			e = store.Entry{Key: key}
		}
		if delta, err = view.change([]store.Entry{e}, false); err != nil {
			return
		}
		view.Publish(delta)
		total := 0
		for _, topic := range view.Topics() {
			total += len(topic.Partitions)
			topic.ReplicationFactor()
			topic.WithoutLeader(0)
		}
		if total != view.partitionCount() {
			t.Fatalf("the view counts %d partitions and has %d", view.partitionCount(), total)
		}
	})
}
