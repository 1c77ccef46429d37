package coordinator

import (
	"context"
	"iter"
	"slices"
	"sync"
	"testing"

	"go.uber.org/goleak"

	"github.com/ottla/ottla/internal/wire"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// FakeTopics is a view that a test edits.
type FakeTopics struct {
	mu      sync.Mutex
	topics  []Topic
	created byte
}

// Resize creates a topic, grows it or, with no partitions, deletes it.
func (f *FakeTopics) Resize(name string, partitions int32) Topic {
	f.mu.Lock()
	defer f.mu.Unlock()
	topic := Topic{Name: name}
	if i := slices.IndexFunc(f.topics, func(t Topic) bool { return t.Name == name }); i >= 0 {
		topic = f.topics[i]
		f.topics = slices.Delete(f.topics, i, i+1)
	} else {
		f.created++
		topic.ID[0] = f.created
	}
	if topic.Partitions = partitions; partitions > 0 {
		f.topics = append(f.topics, topic)
	}
	return topic
}

func (f *FakeTopics) find(match func(Topic) bool) (Topic, bool) {
	for topic := range f.All() {
		if match(topic) {
			return topic, true
		}
	}
	return Topic{}, false
}

func (f *FakeTopics) ByName(name string) (Topic, bool) {
	return f.find(func(t Topic) bool { return t.Name == name })
}

func (f *FakeTopics) ByID(id [16]byte) (Topic, bool) {
	return f.find(func(t Topic) bool { return t.ID == id })
}

func (f *FakeTopics) All() iter.Seq[Topic] {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Values(slices.Clone(f.topics))
}

// FakeLog is a partition in memory, whose faults a test chooses.
type FakeLog struct {
	mu      sync.Mutex
	batches []wire.Batch
	end     int64
	faults  LogFaults
}

// LogFaults are in force until the next call of SetFaults.
type LogFaults struct {
	Append, Commit         error
	HoldReplay, HoldCommit chan struct{} // the call waits until this is closed
}

func (l *FakeLog) SetFaults(faults LogFaults) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.faults = faults
}

func (l *FakeLog) state() ([]wire.Batch, LogFaults) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.batches), l.faults
}

func (l *FakeLog) Batches() []wire.Batch {
	batches, _ := l.state()
	return batches
}

func pass(ctx context.Context, gate chan struct{}) error {
	if gate == nil {
		return nil
	}
	select {
	case <-gate:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (l *FakeLog) Replay(ctx context.Context, each func(wire.Batch) error) error {
	batches, faults := l.state()
	if err := pass(ctx, faults.HoldReplay); err != nil {
		return err
	}
	for _, batch := range batches {
		scratch := slices.Clone(batch)
		if err := each(scratch); err != nil {
			return err
		}
		clear(scratch) // a real log reuses its buffer
	}
	return nil
}

func (l *FakeLog) Append(batch wire.Batch) (int64, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.faults.Append != nil {
		return 0, l.faults.Append
	}
	batch.Place(l.end, 0)
	l.batches, l.end = append(l.batches, batch), l.end+int64(batch.Header().Count)
	return l.end, nil
}

func (l *FakeLog) AwaitCommit(ctx context.Context, _ int64) error {
	_, faults := l.state()
	if err := pass(ctx, faults.HoldCommit); err != nil {
		return err
	}
	return faults.Commit
}

// Compact keeps the last record of each key, and no tombstones.
func (l *FakeLog) Compact(t testing.TB) {
	l.mu.Lock()
	defer l.mu.Unlock()
	var records []record
	for _, batch := range l.batches {
		if err := decodeBatch(batch, func(r record) { records = append(records, r) }); err != nil {
			t.Fatal(err)
		}
	}
	l.batches = nil
	for _, r := range compact(records, len(records)) {
		l.batches = append(l.batches, encodeBatches([]record{r})...)
	}
}

// compact cleans the first n records as the log's cleaner would, and leaves the rest.
func compact(records []record, n int) (kept []record) {
	last := map[recordKey]int{}
	for i, r := range records[:n] {
		last[r.key] = i
	}
	for i, r := range records[:n] {
		if last[r.key] == i && r.value != nil {
			kept = append(kept, r)
		}
	}
	return append(kept, records[n:]...)
}

func (*FakeTopics) GroupSettings(string) map[string]string { return nil }
