package membership

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/ottla/ottla/internal/core"
)

// run drives the machine until it is done or the member is aborted.
func (m *Member) run() {
	var requests sync.WaitGroup
	lease := m.client.NewLease()
	defer func() {
		m.abort()
		requests.Wait()
		m.membership.Close()
		m.offsets.Close()
		lease.Close()
		close(m.ended)
	}()

	main, side := callRunner{pool: m.membership}, callRunner{pool: m.offsets}
	refreshed := m.client.Changed()
	requests.Go(m.dialOffsetsAhead)
	var leased [2][]string
	for {
		var current, probing *call
		var topics [2][]string
		var wake time.Time
		var done bool
		m.apply(func(now time.Time) {
			wake, done = m.machine.advance(now), m.machine.done()
			current, probing = m.machine.current, m.machine.probing
			topics = [2][]string{m.machine.topics, m.machine.proto.watched()}
		})
		if done {
			return
		}
		if !slices.Equal(topics[0], leased[0]) || !slices.Equal(topics[1], leased[1]) {
			lease.Set(core.SortedDistinct(slices.Concat(topics[0], topics[1])))
			leased = topics
		}
		m.keepRunning(&main, current, &requests)
		m.keepRunning(&side, probing, &requests)

		var timeout <-chan time.Time
		if !wake.IsZero() {
			timeout = time.After(time.Until(wake))
		}
		select {
		case <-m.wake:
		case <-timeout:
		case <-refreshed:
			refreshed = m.observeCluster()
		case <-m.ctx.Done():
			return
		}
	}
}

// dialOffsetsAhead opens the connection for commits during the first join, so that loading them need not wait for its handshakes.
func (m *Member) dialOffsetsAhead() {
	select {
	case <-m.answered:
		_, _ = m.coordinator.Conn(m.ctx, m.offsets) // The first request meets a failure again, and reports it.
	case <-m.ctx.Done():
	}
}

// observeCluster passes the client's news on, and returns when to do so again.
func (m *Member) observeCluster() <-chan struct{} {
	next := m.client.Changed()
	cluster, err := m.client.Cluster(), m.client.Err()
	if err != nil {
		m.apply(func(time.Time) { m.machine.fail(err) })
		return nil
	}
	m.apply(func(time.Time) { m.machine.proto.observe(cluster) })
	return next
}

// A callRunner carries out one call at a time. It belongs to the loop.
type callRunner struct {
	pool   *core.Pool
	call   *call
	cancel context.CancelFunc
	free   chan struct{} // It is closed when the last call's goroutine is off the connection.
}

// keepRunning makes c, which may be nil, the call that the callRunner works on.
func (m *Member) keepRunning(l *callRunner, c *call, requests *sync.WaitGroup) {
	if l.call == c {
		return
	}
	if l.call != nil {
		l.cancel()
	}
	l.call = c
	if c == nil {
		return
	}
	ctx, cancel := context.WithCancel(m.ctx)
	pool := l.pool
	previous := l.free
	free := make(chan struct{})
	l.cancel, l.free = cancel, free
	requests.Go(func() {
		defer close(free)
		if previous != nil {
			<-previous
		}
		m.perform(ctx, pool, c)
	})
}

func (m *Member) perform(ctx context.Context, pool *core.Pool, c *call) {
	response, err := m.send(ctx, pool, c)
	if ctx.Err() != nil {
		return // The machine has moved on.
	}
	if err == nil {
		core.Signal(m.answered)
	}
	m.update(func(now time.Time) {
		if err != nil {
			m.machine.unanswered(now, c, err)
		} else if m.machine.answered(now, c, response) {
			m.coordinator.Forget()
		}
	})
}
