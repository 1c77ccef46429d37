package share

import (
	"context"
	"fmt"
	"time"

	"github.com/ottla/ottla/broker/internal/coordinator"
	"github.com/ottla/ottla/broker/internal/replica"
	"github.com/ottla/ottla/protocol"
)

// storeTimeout is how long an acknowledgement waits to be replicated.
const storeTimeout = 10 * time.Second

// Request is what ShareFetch and ShareAcknowledge have in common.
type Request struct {
	Group, Member string
	Epoch         int32
	IsRenewAck    bool
	Partitions    []Listed
	Forgotten     []Key

	Connection *Connection
	// Refuse, unless nil, returns the error for a topic that the client may not read.
	Refuse func(topic [16]byte) error
	// Park is called before a wait for records.
	Park func()
}

// Listed is a partition that a request names.
type Listed struct {
	Key
	Acknowledgements []Acknowledgement
}

// Result is what a response says of one partition.
type Result struct {
	Key
	Err, AcknowledgeErr error
	Records             []byte
	Acquired            []Acquired
}

// Response has the results in no order, each partition once.
type Response struct {
	Results      []*Result
	LockDuration time.Duration
}

// write is a version of a partition that is on its way to the coordinator.
type write struct {
	partition *partition
	version   int64
	result    *Result // Unless nil, it is told of a failure.
}

// call is a request while it is served.
type call struct {
	*Request
	session  *session
	settings coordinator.ShareSettings
	epoch    int32 // The session has this epoch until its next request.
	results  []*Result
	byKey    map[Key]*Result
}

// Acknowledge serves ShareAcknowledge. Its error is for the request as a whole.
func (m *Manager) Acknowledge(ctx context.Context, req *Request) (Response, error) {
	if req.Epoch == openEpoch {
		return Response{}, fmt.Errorf("only a fetch opens a share session: %w", protocol.ErrInvalidShareSessionEpoch)
	}
	c, err := m.begin(req, m.find)
	if err != nil {
		return Response{}, err
	}
	for _, listed := range req.Partitions {
		c.resultFor(listed.Key)
	}
	c.acknowledge(ctx)
	return c.response(), nil
}

// Fetch serves ShareFetch. Its error is for the request as a whole.
func (m *Manager) Fetch(ctx context.Context, req *Request, limits Limits) (Response, error) {
	deadline := time.Now().Add(limits.MaxWait)
	find := m.find
	if req.Epoch == openEpoch {
		find = m.open
		for _, listed := range req.Partitions {
			if len(listed.Acknowledgements) > 0 {
				return Response{}, fmt.Errorf("the fetch that opens a share session cannot acknowledge: %w", protocol.ErrInvalidRequest)
			}
		}
	}
	c, err := m.begin(req, find)
	if err != nil {
		return Response{}, err
	}
	if err := c.session.update(req); err != nil {
		c.session.end()
		return Response{}, err
	}
	c.acknowledge(ctx)
	if b := (&budget{Limits: limits}); req.Epoch != closeEpoch && !b.isSpent() {
		err = c.fetch(ctx, b, deadline)
	}
	return c.response(), err
}

func (m *Manager) begin(req *Request, find func(*Request) (*session, error)) (*call, error) {
	s, err := find(req)
	if err != nil {
		return nil, err
	}
	epoch, err := s.advance(req.Epoch)
	return &call{Request: req, session: s, settings: m.Settings(req.Group), epoch: epoch, byKey: map[Key]*Result{}}, err
}

func (c *call) response() Response {
	return Response{Results: c.results, LockDuration: c.settings.LockDuration}
}

func (c *call) resultFor(key Key) *Result {
	result := c.byKey[key]
	if result == nil {
		result = &Result{Key: key}
		c.byKey[key], c.results = result, append(c.results, result)
	}
	return result
}

func (c *call) refusal(key Key) error {
	if c.Refuse == nil {
		return nil
	}
	return c.Refuse(key.Topic)
}

// acknowledge applies the request's acknowledgements, ends the session if it asks for that, and waits until all of that is stored.
func (c *call) acknowledge(ctx context.Context) {
	var writes []write
	for _, listed := range c.Partitions {
		if len(listed.Acknowledgements) == 0 {
			continue
		}
		w := write{result: c.resultFor(listed.Key)}
		err := c.refusal(listed.Key)
		if err == nil {
			w.partition, err = c.session.manager.loaded(c.session.group, listed.Key)
		}
		if err == nil {
			w.version, err = w.partition.acknowledge(c.session, listed.Acknowledgements, c.IsRenewAck, &c.settings)
		}
		if err != nil {
			w.result.AcknowledgeErr = err
		} else if w.version > 0 {
			writes = append(writes, w)
		}
	}
	if c.Epoch == closeEpoch {
		writes = append(writes, c.session.end()...)
	}
	if len(writes) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	for _, w := range writes {
		if err := w.partition.awaitStored(ctx, w.version); err != nil && w.result != nil {
			w.result.AcknowledgeErr = err
			c.session.mayRepeat.Store(true)
		}
	}
}

// fetch acquires records, and waits until the deadline while there are none.
func (c *call) fetch(ctx context.Context, b *budget, deadline time.Time) error {
	changed := replica.NewWaiter()
	if earlier := c.session.parked.Swap(&changed); earlier != nil {
		earlier.Wake()
	}
	var timeout <-chan time.Time
	for all := true; ; all = false {
		ready, err := c.visit(b, all)
		if ready || err != nil || !time.Now().Before(deadline) {
			return err
		}
		if timeout == nil {
			timer := time.NewTimer(time.Until(deadline))
			defer timer.Stop()
			timeout = timer.C
			c.Park()
		}
		select {
		case <-changed:
		case <-timeout:
			return nil
		case <-ctx.Done():
		}
		if ctx.Err() != nil {
			return nil
		}
	}
}

// visit gives a turn to all targets or to the stale ones, until the budget is spent. It reports whether the response should go now.
func (c *call) visit(b *budget, all bool) (ready bool, err error) {
	s := c.session
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.epoch != c.epoch || s.ended.Load() {
		return false, fmt.Errorf("a later request has overtaken this one: %w", protocol.ErrInvalidShareSessionEpoch)
	}
	first, failures := s.turn, 0
	for i := range s.targets {
		at := (first + i) % len(s.targets)
		t := s.targets[at]
		if !t.stale.Swap(false) && !all {
			continue
		}
		got := Result{Key: t.key}
		if !b.isSpent() {
			got.Err = c.takeTurn(t, b, &got)
		}
		if len(got.Acquired) > 0 {
			s.turn = at + 1
		}
		if got.Err != nil {
			failures++
		}
		if t.mustReport || got.Err != nil || len(got.Acquired) > 0 {
			result := c.resultFor(t.key)
			got.AcknowledgeErr = result.AcknowledgeErr
			*result = got
			t.mustReport = got.Err != nil
		}
		// A client that hears of a new leader at once loses no time in moving there.
		ready = ready || replica.Code(got.Err) == protocol.ErrNotLeaderOrFollower
	}
	return ready || b.hasRecords || failures == len(s.targets), nil
}

// takeTurn finds a target's partition if need be, and acquires from it. The caller holds the session's mu.
func (c *call) takeTurn(t *target, b *budget, result *Result) error {
	m := c.session.manager
	if err := c.refusal(t.key); err != nil {
		return err
	}
	if m.Deposed() {
		return protocol.ErrNotLeaderOrFollower
	}
	if t.partition == nil {
		p, err := m.load(c.session.group, t.key, c.settings.ReadCommitted)
		if err != nil {
			return err
		}
		t.attach(p)
	}
	more, err := t.partition.acquire(t, &c.settings, b, result)
	if err != nil {
		t.detach()
	}
	if isSuperseded(err) {
		return c.takeTurn(t, b, result) // The closed partition has left its group, so this finds another or fails.
	}
	if more {
		t.Wake()
	}
	return err
}
