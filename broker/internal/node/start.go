package node

import (
	"cmp"
	"net"
	"time"

	"github.com/ottla/ottla/broker/internal/config"
	"github.com/ottla/ottla/broker/internal/controller"
	"github.com/ottla/ottla/broker/internal/replica"
	"github.com/ottla/ottla/broker/internal/server"
	"github.com/ottla/ottla/broker/internal/store"
)

// A node starts in three stages, each of which returns a finished value: opened, loaded and node.
// Nodes that start together all end one stage before any begins the next. So a busy port is
// not found out after a long recovery, and none registers before all have loaded their logs,
// which lets leaders stay where they were, or go to the longest log.

// planned is a node before its start.
type planned struct {
	lifetime
	slot     int
	settings *config.Live
}

// opened is a node that holds its log directories, its ports and a session with the store.
type opened struct {
	planned
	view      *controller.View
	storage   *storage
	listeners []*server.Listener
	session   store.Session
}

// loaded is a node that knows its id and has read its logs, but is not in the cluster yet.
type loaded struct {
	opened
	controller.Identity
	member    *membership
	registrar *registrar
	replicas  *replica.Manager
}

// Progress is told how many partitions have been loaded, of those found so far.
type Progress func(recovering bool, loaded, found int)

// startTogether leaves it to the caller to close the nodes' lifetimes if it fails.
func (h *Host) startTogether(plans []planned, progress Progress) ([]*node, error) {
	allOpened, err := advance(plans, h.open)
	if err != nil {
		return nil, err
	}
	total := progressSum{report: progress}
	allLoaded, err := advance(allOpened, func(o opened) (loaded, error) { return h.load(o, total.next()) })
	if err != nil {
		return nil, err
	}
	if err := h.register(allLoaded); err != nil {
		return nil, err
	}
	nodes, err := advance(allLoaded, h.newNode)
	if err != nil {
		return nil, err
	}
	for _, n := range nodes {
		n.background(n.server.Run)
	}
	return nodes, forEach(nodes, (*node).startBackgroundWork)
}

// stage is any of the forms that a node takes.
type stage interface{ stopping() error }

// forEach ends at the first node that fails or is told to stop.
func forEach[S stage](group []S, step func(S) error) error {
	for _, n := range group {
		if err := cmp.Or(step(n), n.stopping()); err != nil {
			return err
		}
	}
	return nil
}

// advance takes each node to its next stage.
func advance[From stage, To any](group []From, step func(From) (To, error)) (advanced []To, err error) {
	err = forEach(group, func(n From) error {
		next, err := step(n)
		advanced = append(advanced, next)
		return err
	})
	return advanced, err
}

func (h *Host) open(p planned) (opened, error) {
	disk := h.dir.disk
	if h.seams.NodeDisk != nil {
		disk = h.seams.NodeDisk(p.slot)
	}
	storage, err := openStorage(p, disk, h.dir.path)
	if err != nil {
		return opened{}, err
	}
	view := controller.NewView()
	listeners, err := h.listen(p, accounts{view})
	if err != nil {
		return opened{}, err
	}
	session, err := h.connect(p)
	if err != nil {
		return opened{}, err
	}
	p.onStop(session.Close)
	return opened{planned: p, view: view, storage: storage, listeners: listeners, session: session}, nil
}

// connect opens a session with the store.
func (h *Host) connect(p planned) (store.Session, error) {
	if h.seams.Connect != nil {
		return h.seams.Connect(p.ctx, p.slot, h.store.Store)
	}
	return h.store.Connect(p.ctx)
}

func (h *Host) load(o opened, progress Progress) (loaded, error) {
	identity, err := identify(o, h.dir, h.store)
	if err != nil {
		return loaded{}, err
	}
	o.lifetime = o.withID(identity.NodeID)
	credentials, err := newCredentials(identity.NodeID, o.listeners)
	if err != nil {
		return loaded{}, err
	}
	self, err := describeSelf(o, credentials)
	if err != nil {
		return loaded{}, err
	}
	member := newMembership(o.lifetime, identity.NodeID, o.view, o.settings.Static, h.refreshAll)
	o.onStop(member.closeSession)

	dial := h.seams.Dial
	if dial == nil {
		dial = new(net.Dialer).DialContext
	}
	peers := replica.Cluster{Dial: dial, Secure: credentials.secure, BrokerEpoch: member.brokerEpoch.Load, AlterISR: member.alterISR}
	replicas := replica.NewManager(o.ctx, identity.NodeID, o.storage.logs, peers, o.settings.Static.Replication, o.logger)
	o.onStop(replicas.Close)

	registrar := &registrar{
		lifetime: o.lifetime, connect: func() (store.Session, error) { return h.connect(o.planned) },
		member: member, storage: o.storage, session: o.session, self: self,
	}
	return loaded{opened: o, Identity: identity, member: member, registrar: registrar, replicas: replicas}, o.storage.load(o.lifetime, progress)
}

// register enters nodes in the store as live.
func (h *Host) register(group []loaded) error {
	registrars, err := advance(group, func(n loaded) (*registrar, error) {
		patience := time.NewTimer(h.store.registrationWait())
		defer patience.Stop()
		return n.registrar, n.registrar.claimEpoch(patience.C)
	})
	if err != nil {
		return err
	}
	mayImport := h.store.isEmbedded() && len(group) == h.config.Nodes
	if err := importTopics(group, mayImport, h.config.Logger); err != nil {
		return err
	}
	if h.dir.isTemporary() {
		// A producer may have kept its id from the last run. If a new one got the same, its first batches could pass for repeats.
		editor, _ := controller.Snapshot(group[0].session)
		if err := editor.AvoidProducerIDs(group[0].ctx, time.Now().UnixMicro()); err != nil {
			return err
		}
	}
	if err := returnTogether(registrars); err != nil {
		return err
	}
	return forEach(registrars, (*registrar).register)
}

// progressSum adds up the progress of nodes that load one after another.
type progressSum struct {
	report    Progress
	recovered bool
	found     int
}

// next returns the function for the next node to report to.
func (s *progressSum) next() Progress {
	before := s.found
	return func(recovering bool, loaded, found int) {
		s.recovered, s.found = s.recovered || recovering, before+found
		s.report(s.recovered, before+loaded, s.found)
	}
}
