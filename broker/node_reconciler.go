package broker

// What a node does, unasked, about changes to the cluster: it stands for
// controller, governs if elected, reports its failed replicas and clears away
// deleted topics. The view wakes it. Clocks serve only for retries, and for the
// return of preferred leaders.

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/ottla/ottla/broker/internal/controller"
	"github.com/ottla/ottla/broker/internal/store"
	"github.com/ottla/ottla/internal/backoff"
	"github.com/ottla/ottla/metadata"
)

// reopenInterval is how often a node tries again for a log that it could not make, as on a full disk.
const reopenInterval = 5 * time.Second

// duties is what has changed since the node last looked.
type duties struct {
	ready chan struct{}

	mu      sync.Mutex
	pending agenda
}

type agenda struct {
	allTopics bool
	topics    map[string]bool
	leftovers bool
}

// names returns nil for all topics.
func (a agenda) names() []string {
	if a.allTopics {
		return nil
	}
	return slices.AppendSeq([]string{}, maps.Keys(a.topics))
}

func (d *duties) update(change func(*agenda)) {
	d.mu.Lock()
	defer d.mu.Unlock()
	change(&d.pending)
	select {
	case d.ready <- struct{}{}:
	default:
	}
}

func (d *duties) noteAll() {
	d.update(func(a *agenda) { *a = agenda{allTopics: true, leftovers: true} })
}

func (d *duties) note(delta controller.Delta) {
	d.update(func(a *agenda) {
		a.allTopics = a.allTopics || delta.NodesChanged || delta.SettingsChanged
		a.leftovers = a.leftovers || delta.LeftoversChanged
		if a.topics == nil {
			a.topics = map[string]bool{}
		}
		for _, topic := range delta.Changed {
			a.topics[topic.Name] = true
		}
	})
}

func (d *duties) take() agenda {
	d.mu.Lock()
	defer d.mu.Unlock()
	taken := d.pending
	d.pending = agenda{}
	return taken
}

// startDuties does the first round itself, so that a cluster which has started has a controller and leaders.
func (n *node) startDuties() error {
	if err := n.attend(n.duties.take()); err != nil {
		n.duties.noteAll()
	}
	n.background(n.stayJoined)
	n.background(n.attendAlways)
	if s := n.settings; s.rebalanceLeaders {
		interval := time.Duration(s.rebalanceSeconds) * time.Second
		n.scheduler.Every("preferred-leaders", interval, interval, func(context.Context) { n.restorePreferredLeaders() })
	}
	return nil
}

func (n *node) attendAlways() {
	pause := backoff.Backoff{Min: 10 * time.Millisecond, Max: time.Second}
	var warnings backoff.Throttle
	for failures := 0; ; {
		var again <-chan time.Time
		if n.reportedOffline && len(n.offlineDirs()) == 0 {
			again = time.After(reopenInterval)
		}
		select {
		case <-n.duties.ready:
		case <-again:
			n.duties.noteAll()
		case <-n.ctx.Done():
		}
		// While all nodes stop together, those that go first have not failed.
		if n.host.ctx.Err() != nil || n.ctx.Err() != nil {
			return
		}
		err := n.attend(n.duties.take())
		if err == nil || errors.Is(err, store.ErrExpired) || n.ctx.Err() != nil { // a new session starts from scratch
			failures = 0
			continue
		}
		if warnings.Allow() {
			n.logger.Error("could not store a change to the cluster; trying again", "error", err)
		}
		n.sleep(pause.Delay(failures))
		failures++
		n.duties.noteAll()
	}
}

func (n *node) attend(a agenda) error {
	m, topics := n.membership.Load(), a.names()
	err := n.govern(m, topics)
	if _, offline := n.replicas.Count(); err == nil && (offline > 0 || n.reportedOffline) {
		err = m.editor.ReportOffline(n.ctx, n.id, topics, func(tp metadata.TopicPartition) bool {
			_, _ = n.replicas.Partition(tp.Topic, tp.Partition) // opens the log, if it can by now
			return n.replicas.IsOffline(tp)
		})
		n.reportedOffline = offline > 0 || err != nil || topics != nil
	}
	if a.leftovers {
		n.finishDeletions()
	}
	return err
}

// govern takes the controller's role if it is vacant, and does its work if the node holds it.
func (n *node) govern(m *membership, topics []string) error {
	return m.governing.take(n.ctx, func() (err error) {
		if m.controller == nil {
			if err := n.refresh(); err != nil || n.view.Controller() != controller.NoNode {
				return err
			}
			m.controller, err = m.editor.Campaign(n.ctx, n.id)
			if errors.Is(err, store.ErrConflict) {
				return nil
			} else if err != nil {
				return err
			}
			n.logger.Info("elected controller", "epoch", m.controller.Epoch())
			topics = nil
		}
		elections, err := m.controller.Settle(n.ctx, topics, func(t *controller.Topic) bool { return n.topicConfig(t).UncleanElection })
		if errors.Is(err, store.ErrFenced) {
			n.logger.Warn("another node has become the controller")
			m.controller = nil
			return nil
		} else if err == nil {
			n.logElections(elections)
		}
		return err
	})
}

func (n *node) logElections(elections []controller.Election) {
	leaderless := 0
	for _, e := range elections {
		if e.Unclean {
			n.logger.Warn("elected a leader that was not in sync; records may be lost", "topic", e.Topic, "partition", e.Index, "leader", e.To)
		} else if e.To == controller.NoNode {
			leaderless++
		}
	}
	if leaderless > 0 {
		n.logger.Warn("partitions have no leader until a replica that was in sync returns", "partitions", leaderless)
	}
	if moved := len(elections) - leaderless; moved > 0 {
		n.logger.Info("elected leaders", "partitions", moved)
	}
}

func (n *node) restorePreferredLeaders() {
	m := n.membership.Load()
	err := m.governing.take(n.ctx, func() error {
		if m.controller == nil {
			return nil
		}
		return m.controller.RestorePreferredLeaders(n.ctx)
	})
	if err != nil && n.ctx.Err() == nil && m.live() {
		n.logger.Warn("could not restore the preferred leaders", "error", err)
	}
}
