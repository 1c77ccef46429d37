package broker

// A node is live for as long as its session with the store lasts. When that
// ends, others may lead its partitions at any moment, so it resigns them all,
// connects again and returns as it would after a restart.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ottla/ottla/broker/internal/controller"
	"github.com/ottla/ottla/broker/internal/logdir"
	"github.com/ottla/ottla/broker/internal/replica"
	"github.com/ottla/ottla/broker/internal/store"
	"github.com/ottla/ottla/internal/backoff"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/protocol"
)

// drainTimeout bounds how long a stopping node waits for others to take over.
const drainTimeout = 10 * time.Second

// membership is one session of a node.
type membership struct {
	session store.Session
	editor  *controller.Editor
	changes <-chan struct{} // receives when the view may be behind; set by follow

	governing  turn // guards controller
	controller *controller.Controller
}

// live takes nil for a node that has not joined yet, whose coordinators may be at work already.
func (m *membership) live() bool {
	if m == nil {
		return false
	}
	select {
	case <-m.session.Done():
		return false
	default:
		return true
	}
}

// editor fails with store.ErrExpired while the node has no session.
func (n *node) editor() *controller.Editor { return n.membership.Load().editor }

func (n *node) connect() (err error) {
	connect := n.host.store.Connect
	if n.seams.Connect != nil {
		connect = func(ctx context.Context) (store.Session, error) { return n.seams.Connect(ctx, n.slot, n.host.store) }
	}
	session, err := connect(n.ctx)
	if err == nil {
		n.session = session
	}
	return err
}

// enlist waits for the node's old registration to go: at a start for a while, and later for ever.
func (n *node) enlist() (err error) {
	var patience <-chan time.Time
	if n.membership.Load() == nil {
		timer := time.NewTimer(n.host.registrationWait())
		defer timer.Stop()
		patience = timer.C
	}
	n.self.Epoch, err = controller.Enlist(n.ctx, n.session, n.self, patience)
	return err
}

// returnTogether takes nodes that are about to register out of the ISRs that they have no right to.
func returnTogether(group []*node) error {
	var ids []int32
	byID := map[int32]*node{}
	onDisk := map[int32]map[metadata.TopicPartition]logdir.Partition{}
	for _, n := range group {
		ids, byID[n.id], onDisk[n.id] = append(ids, n.id), n, n.partitionsOnDisk()
	}
	editor, _ := controller.Snapshot(group[0].session)
	err := editor.Return(group[0].ctx, ids, func(node int32, topic *controller.Topic, index int32) controller.Copy {
		found := onDisk[node][metadata.TopicPartition{Topic: topic.Name, Partition: index}]
		if found.TopicID != topic.ID && found.TopicID != (metadata.TopicID{}) {
			found = logdir.Partition{}
		}
		return describeCopy(found, byID[node].suspect)
	})
	if err != nil {
		return err
	}
	for _, n := range group {
		n.suspect = false
	}
	return nil
}

func describeCopy(found logdir.Partition, suspect bool) controller.Copy {
	if found.Log == nil {
		return controller.Copy{End: -1, LastEpoch: -1, NewestEpoch: -1}
	}
	end := found.Log.EndOffset()
	return controller.Copy{Intact: !suspect, End: end, LastEpoch: found.Log.EpochAt(end - 1), NewestEpoch: found.Log.LatestEpoch()}
}

func (n *node) register() error {
	n.brokerEpoch.Store(n.self.Epoch)
	return controller.Register(n.ctx, n.session, n.self)
}

// follow takes up the roles that the store gives the node, in a session that it has registered in.
func (n *node) follow() error {
	m := &membership{session: n.session, governing: newTurn()}
	m.editor = controller.NewEditor(m.session, n.view, func(context.Context) error { return n.refresh() })
	m.editor.CheckRoom = n.checkRoom
	return n.refreshing.take(n.ctx, func() (err error) {
		m.changes, err = n.view.Follow(n.ctx, m.session)
		if err != nil {
			return err
		}
		if err := n.catchUp(); err != nil {
			return err
		}
		n.membership.Store(m)
		return nil
	})
}

// stayJoined applies the changes that no request waits for, through one session after another.
func (n *node) stayJoined() {
	for n.ctx.Err() == nil {
		m := n.membership.Load()
		select {
		case <-m.changes:
			_ = n.refresh() // it fails only with the session or the node
		case <-m.session.Done():
			if n.host.ctx.Err() != nil {
				return
			}
			n.logger.Warn("the session with the cluster store has ended; leading nothing until it is back")
			n.resign()
			n.rejoin()
		case <-n.ctx.Done():
		}
	}
}

// resign gives up every leadership, without waiting to hear who has it now.
func (n *node) resign() {
	_ = n.refreshing.take(n.ctx, func() error {
		var led []*controller.Topic
		for _, topic := range n.view.Topics() {
			if resigned := topic.WithoutLeader(n.id); resigned != nil {
				led = append(led, resigned)
			}
		}
		n.applyTopics(led, false)
		n.coordinatorsChanged(controller.Delta{Changed: led})
		return nil
	})
}

func (n *node) rejoin() {
	pause := backoff.Backoff{Min: 10 * time.Millisecond, Max: 250 * time.Millisecond}
	var warnings backoff.Throttle
	for attempt := 0; n.ctx.Err() == nil; attempt++ {
		var err error
		for _, step := range []func() error{n.connect, n.enlist, func() error { return returnTogether([]*node{n}) }, n.register, n.follow} {
			err = step()
			if err != nil {
				break
			}
		}
		if err == nil {
			n.logger.Info("back in the cluster")
			n.duties.noteAll()
			return
		}
		n.session.Close()
		if !errors.Is(err, store.ErrUnreachable) && !errors.Is(err, store.ErrExpired) && !errors.Is(err, controller.ErrIDTaken) {
			n.fail(fmt.Errorf("rejoin the cluster: %w", err))
			return
		}
		if warnings.Allow() {
			n.logger.Warn("cannot rejoin the cluster yet", "error", err)
		}
		n.sleep(pause.Delay(attempt))
	}
}

func (n *node) sleep(d time.Duration) {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-n.ctx.Done():
	}
}

// drain hands the node's leaderships over, and takes it out of the ISRs, before it stops.
func (n *node) drain() {
	m := n.membership.Load()
	if !n.settings.controlledShutdown || n.ctx.Err() != nil || !m.live() {
		return
	}
	// Closing the session ends any wait for a store that is away.
	overdue := time.AfterFunc(drainTimeout, m.session.Close)
	defer overdue.Stop()
	err := m.editor.Drain(n.ctx, n.id)
	if err != nil || !n.awaitView(drainTimeout, func() bool { return !m.live() || n.view.Drained(n.id) }) {
		n.logger.Warn("stopping without having handed over; the controller will elect new leaders", "error", err)
	}
}

// awaitView reports whether a condition on the view came to hold in time.
func (n *node) awaitView(limit time.Duration, holds func() bool) bool {
	timer := time.NewTimer(limit)
	defer timer.Stop()
	for {
		changed := n.viewChanged.next()
		if holds() {
			return true
		}
		select {
		case <-changed:
		case <-timer.C:
			return false
		case <-n.ctx.Done():
			return false
		}
	}
}

// errNotJoined is for requests that need the store while the node has no session.
var errNotJoined = fmt.Errorf("this node is out of touch with its cluster: %w", protocol.ErrNotController)

// refresh returns once the replicas and the view reflect every write to the store.
func (n *node) refresh() error { return n.refreshing.take(n.ctx, n.catchUp) }

// catchUp needs the refreshing turn. A change is taken only once, so a node that cannot apply one stops.
func (n *node) catchUp() error {
	delta, err := n.view.Next(n.ctx)
	if err == nil && !delta.Empty() {
		err = n.apply(delta)
	}
	if err != nil && !errors.Is(err, store.ErrExpired) {
		n.fail(err)
	}
	return err
}

// decided takes the result of an edit, and returns once every live node of the process serves it.
func (n *node) decided(err error) error {
	if err == nil {
		n.host.refreshAll()
		err = n.refresh()
	}
	switch {
	case errors.Is(err, store.ErrExpired):
		return errNotJoined
	case replica.Code(err) != protocol.ErrUnknownServerError:
		return err
	}
	n.logger.Error("could not store a change to the cluster", "error", err)
	return fmt.Errorf("%w: %w", err, protocol.ErrKafkaStorageError)
}

// alterISR stores a leader's changes, and returns once its replicas have been
// told. Each has a refusal, which is nil if it was stored. After an error it is
// unknown whether any was.
func (n *node) alterISR(ctx context.Context, changes []controller.ISRChange) ([]error, error) {
	m := n.membership.Load()
	if m == nil {
		return nil, errNotJoined
	}
	refusals, err := m.editor.AlterISR(ctx, n.id, changes)
	return refusals, cmp.Or(err, n.refresh())
}
