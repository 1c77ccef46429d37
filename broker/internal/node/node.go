// Package node starts and stops the nodes of one process, and keeps each a member of its cluster.
//
// A [Host] has the data directory, the cluster store and a slot for each node. A node is put together
// in start.go and node.go from parts that each have one job:
//
//   - storage holds its log directories.
//   - registrar enters it in the store, again after each lost session.
//   - membership is its present session, and keeps its view of the cluster up to date.
//   - roles makes its replicas and coordinators follow that view.
//   - reconciler does what a change asks of it besides, such as acting as the controller.
//   - The server of package server answers requests with the handlers of package api.
//
// In this package a session is always one with the cluster store.
package node

import (
	"context"

	"github.com/ottla/ottla/broker/internal/api"
	"github.com/ottla/ottla/broker/internal/cluster"
	"github.com/ottla/ottla/broker/internal/controller"
	"github.com/ottla/ottla/broker/internal/metrics"
	"github.com/ottla/ottla/broker/internal/server"
)

// node is one member of the cluster, for one run.
type node struct {
	planned
	controller.Identity
	// addr is where clients reach its first listener.
	addr  string
	ended chan struct{} // It is closed once the node has stopped.

	view       *controller.View
	listeners  []*server.Listener
	storage    *storage
	member     *membership
	registrar  *registrar
	roles      *roles
	reconciler *reconciler
	partitions *cluster.Partitions
	server     *server.Server
}

// newNode gives a registered node its roles. It is then ready to serve.
func (h *Host) newNode(l loaded) (*node, error) {
	registry := newRegistry(l, h.config.Meters)
	sensors := &metrics.Node{}
	if registry != nil {
		sensors = metrics.NewNode(registry)
	}
	env := cluster.Env{
		NodeID: l.NodeID, Member: l.member, View: l.view, Replicas: l.replicas, Settings: l.settings, Logger: l.logger,
		Partitions:  cluster.NewPartitions(l.NodeID, l.view, l.replicas, l.logger),
		Topics:      cluster.NewTopics(l.member, l.view, l.settings, h.config.Topics, l.logger, l.fail),
		ProducerIDs: cluster.NewProducerIDs(l.member, l.logger),
	}
	coordinators := cluster.NewCoordinators(l.ctx, env)
	l.onStop(coordinators.Close)

	reconciler := newReconciler(l, env.Topics)
	settings := &dynamicSettings{
		lifetime: l.lifetime, id: l.NodeID, settings: l.settings, storage: l.storage, listeners: l.listeners,
	}
	roles := &roles{
		lifetime: l.lifetime, id: l.NodeID, view: l.view, settings: settings, storage: l.storage,
		replicas: l.replicas, topics: env.Topics, coordinators: coordinators, sensors: sensors, pending: reconciler.pending,
	}
	apis := api.Table(&api.Services{
		Env: env, ClusterID: l.ClusterID, Coordinators: coordinators, Logs: l.storage.logs, Metrics: sensors,
		InOneProcess: h.store.isEmbedded(), FinishDeletions: reconciler.finishDeletions, CheckStores: settings.checkStores,
	})
	srv := server.New(l.ctx, server.Config{
		NodeID: l.NodeID, Listeners: l.listeners, APIs: apis, Settings: l.settings, Seams: h.seams,
		BeginNodeLogin: l.member.beginNodeLogin, RequestTime: sensors.RequestTime, Logger: l.logger, Fail: l.fail,
	})
	if registry != nil {
		if err := addGauges(registry, l, srv); err != nil {
			return nil, err
		}
	}
	if err := l.member.follow(l.session, roles.apply); err != nil {
		return nil, err
	}
	l.background(roles.watchStorage)
	n := &node{
		planned: l.planned, Identity: l.Identity, addr: l.registrar.self.Listeners[l.listeners[0].Name].String(), ended: make(chan struct{}),
		view: l.view, listeners: l.listeners, storage: l.storage, member: l.member, registrar: l.registrar,
		roles: roles, reconciler: reconciler, partitions: env.Partitions, server: srv,
	}
	return n, addInitialUsers(l)
}

// startBackgroundWork does the reconciler's first round itself, so that a cluster which has started has a controller and leaders.
func (n *node) startBackgroundWork() error {
	s, logs := n.settings.Static, n.storage.logs
	n.scheduler.Every("retention", s.FirstTaskDelay, s.RetentionInterval, func(context.Context) { n.roles.replicas.EnforceRetention() })
	n.scheduler.Every("checkpoint", s.FirstTaskDelay, s.CheckpointInterval, func(context.Context) { logs.Checkpoint() })
	if err := n.reconciler.reconcile(); err != nil {
		n.reconciler.pending.addAll()
	}
	n.background(func() { n.registrar.stayJoined(n.roles) })
	n.background(n.reconciler.run)
	if s.RebalanceLeaders {
		n.scheduler.Every("preferred-leaders", s.RebalanceInterval, s.RebalanceInterval, func(context.Context) { n.reconciler.restorePreferredLeaders() })
	}
	return nil
}
