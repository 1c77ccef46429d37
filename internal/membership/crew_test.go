package membership_test

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/group"
	"github.com/ottla/ottla/internal/membership"
	"github.com/ottla/ottla/metadata"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type (
	partition = metadata.TopicPartition
	offsets   = map[partition]ottla.Offset
)

// patience bounds every wait. It only matters when something is broken.
const patience = time.Minute

// A crew is the members of one group. It fails the test if two of them ever
// hold the same partition.
type crew struct {
	t      *testing.T
	config ottla.Config
	group  string

	mu      sync.Mutex // guards holders, and the fields of every worker
	holders map[partition]*worker
}

func newCrew(t *testing.T, config ottla.Config, name string) *crew {
	config.Logger = slog.New(slog.DiscardHandler)
	return &crew{t: t, config: config, group: name, holders: map[partition]*worker{}}
}

// A worker takes its member's changes as they come, and remembers them.
type worker struct {
	*membership.Member
	name   string
	crew   *crew
	client *ottla.Client
	stop   func()

	changes  []membership.Change
	clinging bool // revoked partitions wait in pending
	pending  []partition
}

// connect returns a client whose id is name.
func (c *crew) connect(name string) *ottla.Client {
	c.t.Helper()
	config := c.config
	config.ClientID = name
	client, err := ottla.Connect(testContext(c.t), config)
	if err != nil {
		c.t.Fatal(err)
	}
	c.t.Cleanup(func() { client.Close() })
	return client
}

// member returns a member that nothing drives.
func (c *crew) member(name string, cfg group.Config) (*membership.Member, *ottla.Client) {
	c.t.Helper()
	client := c.connect(name)
	member, err := membership.NewMember(client, c.group, cfg)
	if err != nil {
		c.t.Fatal(err)
	}
	return member, client
}

func (c *crew) hire(name string, cfg group.Config, topics ...string) *worker {
	c.t.Helper()
	w := &worker{name: name, crew: c}
	w.Member, w.client = c.member(name, cfg)
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		for {
			select {
			case <-w.Changed():
				w.take()
			case <-ctx.Done():
				return
			}
		}
	})
	w.stop = func() {
		cancel()
		running.Wait()
		c.mu.Lock()
		defer c.mu.Unlock()
		maps.DeleteFunc(c.holders, func(_ partition, holder *worker) bool { return holder == w })
	}
	c.t.Cleanup(w.stop)
	w.Subscribe(topics)
	return w
}

func (w *worker) take() {
	c := w.crew
	c.mu.Lock()
	defer c.mu.Unlock()
	change, ok := w.Take()
	if !ok {
		return
	}
	w.changes = append(w.changes, change)
	w.drop(change.Lost)
	w.pending = slices.DeleteFunc(w.pending, func(tp partition) bool { return slices.Contains(change.Lost, tp) })
	if w.pending = append(w.pending, change.Revoked...); !w.clinging {
		w.releasePending()
	}
	for _, tp := range change.Assigned {
		// A loss is signalled in time, but its worker may not have run yet.
		if other := c.holders[tp]; other != nil && other.Status().State != group.Joining && other.Err() == nil {
			c.t.Errorf("%s was given %v while %s held it", w.name, tp, other.name)
		}
		c.holders[tp] = w
	}
}

// Commit commits each partition in the latest tenure that the worker has been given.
func (w *worker) Commit(ctx context.Context, committed offsets) error {
	tenures := map[partition]uint64{}
	w.crew.mu.Lock()
	for _, change := range w.changes {
		for _, tp := range change.Assigned {
			tenures[tp] = change.Tenure
		}
	}
	w.crew.mu.Unlock()
	return w.CommitTenures(ctx, committed, nil, tenures)
}

func (w *worker) drop(partitions []partition) {
	for _, tp := range partitions {
		if w.crew.holders[tp] == w {
			delete(w.crew.holders, tp)
		}
	}
}

func (w *worker) releasePending() {
	w.drop(w.pending)
	w.Release(w.pending)
	w.pending = nil
}

// cling has the worker keep revoked partitions until letGo.
func (w *worker) cling() {
	w.crew.mu.Lock()
	defer w.crew.mu.Unlock()
	w.clinging = true
}

func (w *worker) letGo() {
	w.crew.mu.Lock()
	defer w.crew.mu.Unlock()
	w.clinging = false
	w.releasePending()
}

// leave stops the worker cleanly.
func (w *worker) leave() {
	w.crew.t.Helper()
	w.stop()
	if err := w.Close(testContext(w.crew.t)); err != nil {
		w.crew.t.Fatal(err)
	}
}

// die stops the worker without a word to the group.
func (w *worker) die() {
	w.stop()
	w.client.Close()
}

func (w *worker) holds() []partition {
	w.crew.mu.Lock()
	defer w.crew.mu.Unlock()
	var held []partition
	for tp, holder := range w.crew.holders {
		if holder == w {
			held = append(held, tp)
		}
	}
	slices.SortFunc(held, func(a, b partition) int { return strings.Compare(fmt.Sprint(a), fmt.Sprint(b)) })
	return held
}

// history returns all the worker's changes as one.
func (w *worker) history() (all membership.Change) {
	w.crew.mu.Lock()
	defer w.crew.mu.Unlock()
	for _, change := range w.changes {
		all.Lost = append(all.Lost, change.Lost...)
		all.Revoked = append(all.Revoked, change.Revoked...)
		all.Assigned = append(all.Assigned, change.Assigned...)
		all.Eager = all.Eager || change.Eager
		if change.Cause != nil {
			all.Cause = change.Cause
		}
	}
	return all
}

func (w *worker) awaitRevoked() []partition {
	w.crew.t.Helper()
	eventually(w.crew.t, w.name+" to be asked for partitions", func() bool { return len(w.history().Revoked) > 0 })
	return w.history().Revoked
}

func (w *worker) awaitLoss() (cause error) {
	w.crew.t.Helper()
	eventually(w.crew.t, w.name+" to lose its partitions", func() bool { return len(w.history().Lost) > 0 })
	return w.history().Cause
}

func (w *worker) awaitErr() error {
	w.crew.t.Helper()
	eventually(w.crew.t, w.name+" to stop", func() bool { return w.Err() != nil })
	return w.Err()
}

// settle waits until the workers are stable and share total partitions evenly.
func (c *crew) settle(total int, workers ...*worker) {
	c.t.Helper()
	var report string
	settled := func() bool {
		ok, sum := true, 0
		report = ""
		for _, w := range workers {
			status, held := w.Status(), len(w.holds())
			ok = ok && status.State == group.Stable && held >= total/len(workers) && held <= (total+len(workers)-1)/len(workers)
			sum += held
			report += fmt.Sprintf("\n%s holds %d: %+v", w.name, held, status)
		}
		return ok && sum == total
	}
	if !await(settled) {
		c.t.Fatalf("the group did not share out %d partitions:%s", total, report)
	}
}

func await(condition func() bool) bool {
	deadline := time.Now().Add(patience)
	for !condition() {
		if time.Now().After(deadline) {
			return false
		}
		time.Sleep(2 * time.Millisecond)
	}
	return true
}

func eventually(t *testing.T, what string, condition func() bool) {
	t.Helper()
	if !await(condition) {
		t.Fatalf("waited in vain for %s", what)
	}
}

func testContext(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return ctx
}

func at(offset int64, partitions ...partition) offsets {
	all := offsets{}
	for _, tp := range partitions {
		all[tp] = ottla.Offset{Offset: offset}
	}
	return all
}

func mustMention(t *testing.T, err error, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if err == nil || !strings.Contains(err.Error(), phrase) {
			t.Errorf("the error %q does not mention %q", err, phrase)
		}
	}
}
