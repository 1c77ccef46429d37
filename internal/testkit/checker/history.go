package checker

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/ottla/ottla/consumer"
	"github.com/ottla/ottla/metadata"
)

// kind is what an event reports.
type kind string

const (
	sent    kind = "sends"
	acked   kind = "is acknowledged"
	refused kind = "has certainly not written"
	unsure  kind = "may have written"

	committing kind = "asks to commit"
	committed  kind = "has committed"
	aborted    kind = "has aborted"
	undecided  kind = "may have committed"

	assigned kind = "is assigned"
	ready    kind = "is ready on"
	read     kind = "reads"
	handled  kind = "has handled"
	rejected kind = "cannot handle"
	stored   kind = "has the committed offset"
	expired  kind = "no longer has a committed offset for"

	tried          kind = "tries"
	beganToStop    kind = "begins to read up to a Stop"
	beganToCatchUp kind = "begins to catch up"
	reachedEnd     kind = "has read to the end of"

	locked      kind = "is granted the lock on"
	lockedTwice kind = "IS GRANTED A LIVE LOCK ON"
	redelivered kind = "IS GRANTED THE ACCEPTED JOB"
	holding     kind = "begins the job"
	letGo       kind = "ends the job"
	killedWith  kind = "is killed with the job"

	struck  kind = "FAULT"
	stalled kind = "STALLED"
	noted   kind = "notes"
)

// event is one thing that happened. Each kind uses the fields that it needs.
type event struct {
	index int // in the history
	time  time.Duration
	actor string // with its incarnation, as in "writer1.3"
	kind  kind
	group string
	place
	key, value string // no two records have the same value
	txn        string
	attempt    int
	mode       mode
	text       string
}

// place is where a record is. Its offset is -1 if that is not known.
type place struct {
	metadata.TopicPartition
	offset int64
}

func placeOf(m consumer.Message) place { return place{m.TopicPartition(), m.Offset} }

func (p place) String() string {
	if p.offset < 0 {
		return p.TopicPartition.String()
	}
	return fmt.Sprintf("%v@%d", p.TopicPartition, p.offset)
}

func (e event) String() string {
	parts := []string{fmt.Sprintf("%5d %8.3fs %-10s %s", e.index, e.time.Seconds(), e.actor, e.kind), e.value}
	if e.Topic != "" {
		parts = append(parts, e.place.String())
	}
	if e.group != "" && e.group != e.actor {
		parts = append(parts, "for "+e.group)
	}
	if e.txn != "" {
		parts = append(parts, "["+e.txn+"]")
	}
	parts = append(parts, e.text)
	return strings.Join(slices.DeleteFunc(parts, func(s string) bool { return s == "" }), " ")
}

// history is all that happened in one run, in the order in which it was seen.
type history struct {
	mu     sync.Mutex
	began  time.Time
	events []event
}

func (h *history) add(e event) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.began.IsZero() {
		h.began = time.Now()
	}
	e.index, e.time = len(h.events), time.Since(h.began)
	h.events = append(h.events, e)
}

func (h *history) say(actor string, k kind, format string, args ...any) {
	h.add(event{actor: actor, kind: k, text: fmt.Sprintf(format, args...)})
}

func (h *history) all() []event {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clip(h.events)
}

// diary turns the lines of an actor's log into events.
type diary struct {
	*history
	actor string
}

func (d diary) Write(line []byte) (int, error) {
	d.say(d.actor, noted, "%s", strings.TrimSpace(string(line)))
	return len(line), nil
}
