package node

import (
	"cmp"
	"context"
	"crypto/ed25519"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/ottla/ottla/broker/internal/auth"
	"github.com/ottla/ottla/broker/internal/cluster"
	"github.com/ottla/ottla/broker/internal/config"
	"github.com/ottla/ottla/broker/internal/controller"
	"github.com/ottla/ottla/broker/internal/replica"
	"github.com/ottla/ottla/broker/internal/store"
	"github.com/ottla/ottla/protocol"
)

// handOverTimeout bounds how long a stopping node waits for others to take over.
const handOverTimeout = 10 * time.Second

// membership is a node's tie to the cluster store: its latest session, and the view that follows that.
// It implements cluster.Membership, and is safe for concurrent use.
type membership struct {
	lifetime
	id         int32
	view       *controller.View
	settings   *config.Settings
	refreshAll func() // It refreshes every live node of the process.

	brokerEpoch atomic.Int64
	latest      atomic.Pointer[session] // It is nil until the node has first taken its roles.
	refreshing  *semaphore.Weighted     // It is held while a change to the view is applied.
	viewChanged broadcast               // It fires after that.
}

// session is one that the node has registered in.
type session struct {
	store.Session
	editor  *controller.Editor
	changes <-chan struct{} // It receives when the view may be behind.
	// apply gets the node ready for a change, and publishes it in the view.
	apply func(controller.Delta) error

	controlling *semaphore.Weighted    // It guards controller.
	controller  *controller.Controller // It is nil unless the node holds that role.
}

// isLive takes nil for a node that has not joined yet, whose coordinators may be at work already.
func (s *session) isLive() bool {
	if s == nil {
		return false
	}
	select {
	case <-s.Done():
		return false
	default:
		return true
	}
}

func newMembership(life lifetime, id int32, view *controller.View, settings *config.Settings, refreshAll func()) *membership {
	return &membership{lifetime: life, id: id, view: view, settings: settings, refreshAll: refreshAll, refreshing: semaphore.NewWeighted(1)}
}

func (m *membership) Joined() bool { return m.ctx.Err() == nil && m.latest.Load().isLive() }

func (m *membership) Editor() *controller.Editor { return m.latest.Load().editor }

func (m *membership) closeSession() {
	if s := m.latest.Load(); s != nil {
		s.Close()
	}
}

// withStillView runs f while no change to the view is applied.
func (m *membership) withStillView(f func() error) error {
	if err := m.refreshing.Acquire(m.ctx, 1); err != nil {
		return err
	}
	defer m.refreshing.Release(1)
	return f()
}

// follow takes up the roles that the store gives the node, in a session that it has registered in.
func (m *membership) follow(registered store.Session, apply func(controller.Delta) error) error {
	editor := controller.NewEditor(registered, m.view, func(context.Context) error { return m.Refresh() })
	editor.CheckRoom = cluster.PartitionLimit(m.settings.MaxPartitions)
	return m.withStillView(func() error {
		changes, err := m.view.Follow(m.ctx, registered)
		if err != nil {
			return err
		}
		if err := m.catchUp(apply); err != nil {
			return err
		}
		m.latest.Store(&session{Session: registered, editor: editor, changes: changes, apply: apply, controlling: semaphore.NewWeighted(1)})
		return nil
	})
}

func (m *membership) Refresh() error {
	return m.withStillView(func() error { return m.catchUp(m.latest.Load().apply) })
}

// catchUp needs the refreshing lock. A change is taken only once, so a node that cannot apply one stops.
func (m *membership) catchUp(apply func(controller.Delta) error) error {
	delta, err := m.view.Next(m.ctx)
	if err == nil && !delta.Empty() {
		err = apply(delta)
		m.viewChanged.fire()
	}
	if err != nil && !errors.Is(err, store.ErrExpired) {
		m.fail(err)
	}
	return err
}

func (m *membership) Applied(err error) error {
	if err == nil {
		m.refreshAll()
		err = m.Refresh()
	}
	switch {
	case errors.Is(err, store.ErrExpired):
		return cluster.ErrNotJoined
	case replica.Code(err) != protocol.ErrUnknownServerError:
		return err
	}
	m.logger.Error("could not store a change to the cluster", "error", err)
	return fmt.Errorf("%w: %w", err, protocol.ErrKafkaStorageError)
}

func (m *membership) AwaitView(limit time.Duration, holds func() bool) bool {
	timer := time.NewTimer(limit)
	defer timer.Stop()
	for {
		changed := m.viewChanged.next()
		if holds() {
			return true
		}
		select {
		case <-changed:
		case <-timer.C:
			return false
		case <-m.ctx.Done():
			return false
		}
	}
}

// alterISR stores a leader's changes, and returns once its replicas have been
// told. Each has a refusal, which is nil if it was stored. After an error it is
// unknown whether any was.
func (m *membership) alterISR(ctx context.Context, changes []controller.ISRChange) ([]error, error) {
	s := m.latest.Load()
	if s == nil {
		return nil, cluster.ErrNotJoined
	}
	refusals, err := s.editor.AlterISR(ctx, m.id, changes)
	return refusals, cmp.Or(err, m.Refresh())
}

// handOver is Kafka's controlled shutdown. It gives the node's leaderships to others, and takes it out of the ISRs.
func (m *membership) handOver() {
	s := m.latest.Load()
	if !m.settings.ControlledShutdown || !m.Joined() {
		return
	}
	// Closing the session ends any wait for a store that is away.
	overdue := time.AfterFunc(handOverTimeout, s.Close)
	defer overdue.Stop()
	err := s.editor.Drain(m.ctx, m.id)
	if err != nil || !m.AwaitView(handOverTimeout, func() bool { return !s.isLive() || m.view.Drained(m.id) }) {
		m.logger.Warn("stopping without having handed over; the controller will elect new leaders", "error", err)
	}
}

// beginNodeLogin checks another node's login against the key that it has registered.
func (m *membership) beginNodeLogin() auth.Conversation {
	return auth.BeginNode(m.id, func(id int32) ed25519.PublicKey {
		_ = m.Refresh() // The peer may have registered a moment ago.
		peer, _ := m.view.Broker(id)
		return peer.Key
	})
}
